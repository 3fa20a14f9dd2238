//! The commands that read and set the capability pages.

use std::collections::BTreeMap;

use prm_layouts::Layout;
use prm_layouts::ifc::{AtomicCaps, CmdHcaCap, GeneralObjOutCmdHdr, OdpCap, QueryHcaCapIn, SetHcaCapIn};
use prm_layouts::values::CapType;
use zerocopy::IntoBytes;

use super::command::Command;
use super::transport::caps::Modes;
use crate::description::Description;
use crate::syndrome::{Outcome, refusals, require};

refusals! {
    NO_SUCH_PAGE = 0x0201, BAD_PARAM, "the adapter has no capability page of this type; check its gate first";
    OTHER_FUNCTION = 0x0202, BAD_PARAM, "the adapter has no other function";
    READ_ONLY_PAGE = 0x0203, BAD_PARAM, "this capability page cannot be set";
    BEYOND_MAXIMUM = 0x0204, BAD_PARAM, "a capability was set beyond its maximum";
}

/// `atomic_req_8B_endianness_mode` for replies in the host's byte order.
pub(crate) const HOST_ORDER_REPLIES: u8 = 1;

#[derive(Clone, Debug)]
pub(super) struct Caps {
    /// The maximum values.
    pages: BTreeMap<CapType, Vec<u8>>,
    /// The current values of those pages that do not start at their maximum.
    at_power_on: BTreeMap<CapType, Vec<u8>>,
    /// What the driver has set.
    current: BTreeMap<CapType, Vec<u8>>,
    modes: Modes,
}

impl Caps {
    pub(super) fn new(adapter: &Description) -> Self {
        let pages = adapter.pages().map(|(kind, bytes)| (kind, bytes.to_vec())).collect();
        // The memory scheme is off until the driver turns it on.
        let paging =
            adapter.general.pg().then(|| adapter.odp.clone().set_mem_page_fault(false).as_bytes().to_vec());
        let at_power_on = paging.into_iter().map(|page| (CapType::ODP, page)).collect();
        Self { pages, at_power_on, current: BTreeMap::new(), modes: Modes::default() }
    }

    fn page(&self, kind: CapType, current: bool) -> Outcome<&[u8]> {
        let set = self.current.get(&kind).or(self.at_power_on.get(&kind)).filter(|_| current);
        set.or(self.pages.get(&kind)).map(Vec::as_slice).ok_or(NO_SUCH_PAGE)
    }

    fn maximum<T: Layout>(&self, kind: CapType) -> Outcome<T> {
        T::read_from_bytes(self.page(kind, false)?).map_err(|_| NO_SUCH_PAGE)
    }

    pub(super) fn modes(&self) -> Modes {
        self.modes
    }

    pub(super) fn query(&self, command: &mut Command) -> Outcome {
        require(!command.input::<QueryHcaCapIn>()?.other_function(), OTHER_FUNCTION)?;
        let (kind, current) = CapType::from_op_mod(command.op_mod);
        let page = self.page(kind, current)?;
        // rdma-core's tests ask real firmware for just the start of a page.
        let reply = &mut command.output_bytes()[GeneralObjOutCmdHdr::SIZE..];
        reply.iter_mut().zip(page).for_each(|(to, from)| *to = *from);
        Ok(())
    }

    /// Takes the few fields that a driver may choose, and leaves the rest as they are.
    pub(super) fn set(&mut self, command: &mut Command) -> Outcome {
        command.require_kernel()?;
        let input = command.input::<SetHcaCapIn>()?;
        require(!input.other_function(), OTHER_FUNCTION)?;
        let (kind, _) = CapType::from_op_mod(command.op_mod);
        let page = match kind {
            CapType::GENERAL => {
                let (wanted, mut page) = (input.capability().cmd_hca_cap(), self.maximum::<CmdHcaCap>(kind)?);
                require(wanted.log_max_qp() <= page.log_max_qp() && !wanted.uar_4k(), BEYOND_MAXIMUM)?;
                page.set_pkey_table_size(wanted.pkey_table_size())
                    .set_log_uar_page_sz(wanted.log_uar_page_sz());
                page.as_bytes().to_vec()
            }
            CapType::ATOMIC => {
                let mode = input.capability().atomic_caps().atomic_req_8B_endianness_mode();
                let mut page = self.maximum::<AtomicCaps>(kind)?;
                let offered = page.supported_atomic_req_8B_endianness_mode_1();
                require(mode == 0 || mode == HOST_ORDER_REPLIES && offered, BEYOND_MAXIMUM)?;
                self.modes.host_order_atomics = mode == HOST_ORDER_REPLIES;
                page.set_atomic_req_8B_endianness_mode(mode)?.as_bytes().to_vec()
            }
            CapType::ODP => {
                let (wanted, mut page) =
                    (input.capability().odp_cap().mem_page_fault(), self.maximum::<OdpCap>(kind)?);
                require(!wanted || page.mem_page_fault(), BEYOND_MAXIMUM)?;
                self.modes.memory_page_faults = wanted;
                page.set_mem_page_fault(wanted).as_bytes().to_vec()
            }
            _ => return Err(READ_ONLY_PAGE),
        };
        self.current.insert(kind, page);
        Ok(())
    }
}
