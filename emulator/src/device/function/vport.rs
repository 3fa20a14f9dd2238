//! The function's one virtual port, as an Ethernet and as an InfiniBand driver see it.

use prm_layouts::ifc::{
    MacAddressLayout, ModifyHcaVportContextIn, ModifyNicVportContextIn, NicVportContext,
    QueryHcaVportContextOut, QueryHcaVportGidIn, QueryHcaVportGidOut, QueryHcaVportPkeyIn,
    QueryHcaVportPkeyOut, QueryNicVportContextIn, QueryNicVportContextOut, QueryVportStateIn,
    QueryVportStateOut,
};
use prm_layouts::values::{InlineDemand, InlineMode};
use prm_layouts::{Be64, WithList};
use zerocopy::IntoBytes;

use super::registers::{FRAMING, MAX_MTU};
use crate::config::{LinkLayer, Role};
use crate::description::Description;
use crate::device::command::Command;
use crate::device::port::{DEFAULT_PKEY, PKEY_TABLE_SIZE, Port};
use crate::identity::Identity;
use crate::syndrome::{Outcome, refusals, require};

refusals! {
    OTHER_VPORT = 0x8101, BAD_PARAM, "the adapter has no other vport";
    FIELD = 0x8102, BAD_PARAM, "field_select names a field of the vport that cannot be changed";
    LIST = 0x8103, BAD_PARAM, "the address list is of an unknown type, over the limit, or cut short";
    MTU = 0x8104, BAD_PARAM, "the vport's MTU is above the port's largest";
    INDEX = 0x8105, BAD_PARAM, "the index is beyond the table";
    NOT_INFINIBAND = 0x8106, BAD_OP, "the port is not InfiniBand";
    NO_ROOM = 0x8107, BAD_OUTP_LEN, "the outbox has no room for the entries asked for";
}

/// Of unicast addresses, of multicast addresses, and of VLANs.
pub(crate) const LOG_MAX_LIST: u8 = 10;
const LIST_TYPES: usize = 3;
const UNICAST_LIST: usize = 0;

const GIDS: usize = 8;
const WHOLE_TABLE: u16 = 0xffff;

const IB_PORT_DOWN: u8 = 1;
const IB_PORT_ACTIVE: u8 = 4;
const IB_LINK_DISABLED: u8 = 3;
const IB_LINK_UP: u8 = 5;
/// The port capabilities that a driver may announce: that it runs a connection manager (Linux's `IB_PORT_CM_SUP`).
const DRIVER_CAPABILITIES: u32 = 1 << 16;
/// The first of two linked adapters stands for the subnet manager.
const SUBNET_MANAGER_LID: u16 = 1;

#[derive(Debug)]
pub(crate) struct Vport {
    role: Role,
    identity: Identity,

    /// What a driver has set. Addresses and GUIDs come from the adapter's identity.
    context: NicVportContext,
    lists: [Vec<Be64>; LIST_TYPES],
    /// Those of [`DRIVER_CAPABILITIES`] that are set.
    capabilities: u32,
}

/// Every command on a vport starts as QUERY_VPORT_STATE does.
pub(super) fn own_vport(cmd: &Command) -> Outcome {
    require(!cmd.input::<QueryVportStateIn>()?.other_vport(), OTHER_VPORT)
}

/// The entries of a table of `size` that `index` asks for.
fn entries(index: u16, size: usize) -> Outcome<std::ops::Range<usize>> {
    match usize::from(index) {
        _ if index == WHOLE_TABLE => Ok(0..size),
        index if index < size => Ok(index..index + 1),
        _ => Err(INDEX),
    }
}

impl Vport {
    pub(super) fn new(role: Role, identity: Identity) -> Self {
        Self {
            role,
            identity,
            context: NicVportContext::default(),
            lists: Default::default(),
            capabilities: 0,
        }
    }

    /// Whether frames that the function sends are offered to its own receive queues too.
    pub(crate) fn loops_back(&self, multicast: bool) -> bool {
        !if multicast { self.context.disable_mc_local_lb() } else { self.context.disable_uc_local_lb() }
    }

    pub(crate) fn set_local_loopback(&mut self, adapter: &Description, on: bool) {
        self.context.set_disable_uc_local_lb(!on && adapter.general.disable_local_lb_uc());
        self.context.set_disable_mc_local_lb(!on && adapter.general.disable_local_lb_mc());
    }

    /// Whether the adapter's switch leads unicast frames for `mac` here. A VF gets those of its own list (Linux's
    /// `esw_update_vport_addr_list`). This one is trusted, so it may be promiscuous too.
    pub(crate) fn accepts_unicast(&self, mac: [u8; 6]) -> bool {
        let wanted = address_layout(mac);
        self.role != Role::Virtual
            || self.context.promisc_all()
            || self.lists[UNICAST_LIST].iter().any(|listed| listed.as_bytes() == wanted.as_bytes())
    }

    pub(crate) fn query_nic_context(&self, cmd: &mut Command, port: &Port, adapter: &Description) -> Outcome {
        own_vport(cmd)?;
        let list_type = cmd.input::<QueryNicVportContextIn>()?.allowed_list_type();

        let list = self.lists.get(usize::from(list_type)).ok_or(LIST)?;
        let context = cmd.output::<QueryNicVportContextOut>()?.nic_vport_context_mut();
        *context = self.context;
        // Until a driver sets it, it is the port's. Both count the header, a VLAN tag and the FCS (`mlx5e_set_mtu`).
        if self.context.mtu() == 0 {
            context.set_mtu(port.mtu().saturating_add(FRAMING));
        }
        if adapter.offloads.wqe_inline_mode() == InlineDemand::VPORT_CONTEXT {
            context.set_min_wqe_inline_mode(InlineMode::L2)?;
        }
        let guid = self.identity.node_guid;
        context.set_system_image_guid(guid).set_node_guid(guid).set_port_guid(guid);
        context.set_allowed_list_type(list_type)?.set_allowed_list_size(list.len() as u16);
        *context.permanent_address_mut() = address_layout(self.identity.permanent_mac);
        let room = QueryNicVportContextOut::list_mut(cmd.output_bytes());
        room.iter_mut().zip(list).for_each(|(slot, address)| *slot = *address);
        Ok(())
    }

    pub(crate) fn modify_nic_context(&mut self, cmd: &mut Command, adapter: &Description) -> Outcome {
        own_vport(cmd)?;
        let input = cmd.input::<ModifyNicVportContextIn>()?;
        let (select, new) = (input.field_select(), input.nic_vport_context());
        let fixed =
            [select.affiliation(), select.node_guid(), select.port_guid(), select.permanent_address()];
        require(!fixed.contains(&true) && !select.min_inline() && !select.change_event(), FIELD)?;
        require(!select.mtu() || new.mtu() <= MAX_MTU, MTU)?;
        let general = &adapter.general;
        // Linux's `mlx5_nic_vport_update_local_lb` selects only what is advertised.
        require(!select.disable_uc_local_lb() || general.disable_local_lb_uc(), FIELD)?;
        require(!select.disable_mc_local_lb() || general.disable_local_lb_mc(), FIELD)?;

        let Self { context, lists, .. } = self;
        if select.addresses_list() {
            let addresses = cmd.list::<ModifyNicVportContextIn>().get(..new.allowed_list_size().into());
            let limits: [u8; LIST_TYPES] = [
                general.log_max_current_uc_list(),
                general.log_max_current_mc_list(),
                general.log_max_vlan_list(),
            ];
            let log_limit = *limits.get(usize::from(new.allowed_list_type())).ok_or(LIST)?;
            let addresses = addresses.filter(|addresses| addresses.len() <= 1 << log_limit).ok_or(LIST)?;
            *lists.get_mut(usize::from(new.allowed_list_type())).ok_or(LIST)? = addresses.to_vec();
        }
        if select.mtu() {
            context.set_mtu(new.mtu());
        }
        if select.roce_en() {
            context.set_roce_en(new.roce_en());
        }
        if select.promisc() {
            context.set_promisc_uc(new.promisc_uc()).set_promisc_mc(new.promisc_mc());
            context.set_promisc_all(new.promisc_all());
        }
        if select.disable_uc_local_lb() {
            context.set_disable_uc_local_lb(new.disable_uc_local_lb());
        }
        if select.disable_mc_local_lb() {
            context.set_disable_mc_local_lb(new.disable_mc_local_lb());
        }
        Ok(())
    }

    pub(crate) fn query_hca_context(&self, cmd: &mut Command, port: &Port) -> Outcome {
        own_vport(cmd)?;
        require(port.link_layer() == LinkLayer::InfiniBand, NOT_INFINIBAND)?;
        let (state, link) =
            if port.is_up() { (IB_PORT_ACTIVE, IB_LINK_UP) } else { (IB_PORT_DOWN, IB_LINK_DISABLED) };
        let context = cmd.output::<QueryHcaVportContextOut>()?.hca_vport_context_mut();
        context.set_port_state(state)?.set_vport_state(state)?.set_port_physical_state(link)?;
        let guid = self.identity.node_guid;
        context.set_system_image_guid(guid).set_node_guid(guid).set_port_guid(guid);
        context.set_lid(self.identity.lid).set_sm_lid(SUBNET_MANAGER_LID);
        context.set_cap_mask1(self.capabilities).set_cap_mask1_field_select(DRIVER_CAPABILITIES);
        Ok(())
    }

    pub(crate) fn modify_hca_context(&mut self, cmd: &mut Command, port: &Port) -> Outcome {
        own_vport(cmd)?;
        require(port.link_layer() == LinkLayer::InfiniBand, NOT_INFINIBAND)?;
        let new = cmd.input::<ModifyHcaVportContextIn>()?.hca_vport_context();
        let selected = new.cap_mask1_field_select();
        require(new.field_select() == 0 && selected & !DRIVER_CAPABILITIES == 0, FIELD)?;
        self.capabilities = self.capabilities & !selected | new.cap_mask1() & selected;
        Ok(())
    }
}

pub(crate) fn address_layout([a, b, low @ ..]: [u8; 6]) -> MacAddressLayout {
    let mut layout = MacAddressLayout::default();
    layout.set_mac_addr_47_32(u16::from_be_bytes([a, b])).set_mac_addr_31_0(u32::from_be_bytes(low));
    layout
}

pub(in crate::device) fn query_state(cmd: &mut Command, port: &Port) -> Outcome {
    own_vport(cmd)?;
    cmd.output::<QueryVportStateOut>()?.set_admin_state(1)?.set_state(port.is_up().into())?;
    Ok(())
}

/// The table holds the default partition's key and nothing else.
pub(in crate::device) fn query_pkey(cmd: &mut Command) -> Outcome {
    own_vport(cmd)?;
    let wanted = entries(cmd.input::<QueryHcaVportPkeyIn>()?.pkey_index(), PKEY_TABLE_SIZE)?;
    let list = QueryHcaVportPkeyOut::list_mut(cmd.output_bytes()).get_mut(..wanted.len()).ok_or(NO_ROOM)?;
    if wanted.start == 0 {
        list[0].set_pkey(DEFAULT_PKEY);
    }
    Ok(())
}

/// The table holds the port's GUID under the default prefix and nothing else.
pub(in crate::device) fn query_gid(cmd: &mut Command, port: &Port) -> Outcome {
    own_vport(cmd)?;
    require(port.link_layer() == LinkLayer::InfiniBand, NOT_INFINIBAND)?;
    let wanted = entries(cmd.input::<QueryHcaVportGidIn>()?.gid_index(), GIDS)?;
    cmd.output::<QueryHcaVportGidOut>()?.set_gids_num(wanted.len() as u16);
    let list = QueryHcaVportGidOut::list_mut(cmd.output_bytes()).get_mut(..wanted.len()).ok_or(NO_ROOM)?;
    if wanted.start == 0 {
        *list[0].array128_auto_mut() = port.infiniband_gid();
    }
    Ok(())
}
