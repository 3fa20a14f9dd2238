//! ACCESS_REG: the port's state, MTU, speed and counters, and the way to the other registers.

use prm_layouts::Layout;
use prm_layouts::ifc::{
    AccessRegisterIn, AccessRegisterOut, McqiReg, PaosReg, PfccReg, PmtuReg, PpcntReg, PtysReg, PvlcReg,
};
use prm_layouts::values::Register;
use zerocopy::{FromBytes, IntoBytes};

use super::counters::port::PortCounters;
use super::firmware;
use crate::config::LinkLayer;
use crate::device::Bus;
use crate::device::command::Command;
use crate::device::port::{self, Port};
use crate::device::queues::eq::EventQueues;
use crate::identity::Identity;
use crate::syndrome::{Outcome, refusals, require};

refusals! {
    UNKNOWN = 0x8201, BAD_PARAM, "the emulator does not model that register";
    SHORT = 0x8202, BAD_INP_LEN, "the command is too short for that register";
    PORT = 0x8203, BAD_PARAM, "local_port is not 1";
    VALUE = 0x8204, BAD_PARAM, "the register does not take that value";
    OP_MOD = 0x8205, BAD_PARAM, "op_mod is neither 0 (write) nor 1 (read)";
}

pub(super) const MAX_MTU: u16 = 10_000;
/// On Ethernet the register counts the header, one VLAN tag and the FCS as well.
pub(super) const FRAMING: u16 = 22;
const MIN_MTU: u16 = 64;
const INFINIBAND_MTU: u16 = 4096;

const WRITE: u16 = 0;
pub(crate) const READ: u16 = 1;
const PORT_UP: u8 = 1;
const PORT_DOWN: u8 = 2;
const PROTOCOL_INFINIBAND: u8 = 1 << 0;
const PROTOCOL_ETHERNET: u8 = 1 << 2;
const ETHERNET_100G_CR4: u32 = 1 << 20;
const INFINIBAND_EDR: u16 = 1 << 5;
const INFINIBAND_4X: u16 = 1 << 2;
const ONE_VIRTUAL_LANE: u8 = 1;
const BIG_ENDIAN_HOST: u8 = 0x80;

#[derive(Debug)]
pub(crate) struct Registers {
    identity: Identity,
    flow_control: PfccReg,
    node_description: [u8; 64],
}

/// Runs `access` on the register that the command carries, and replies with what it leaves there.
fn with_register<T: Layout>(cmd: &mut Command, access: impl FnOnce(&mut T) -> Outcome) -> Outcome {
    let (mut register, _) = T::read_from_prefix(cmd.tail::<AccessRegisterIn>()).map_err(|_| SHORT)?;
    let reply =
        cmd.output_bytes().get_mut(AccessRegisterOut::SIZE..).and_then(|rest| rest.get_mut(..T::SIZE));
    let reply = reply.ok_or(SHORT)?;
    access(&mut register).map(|()| reply.copy_from_slice(register.as_bytes()))
}

impl Registers {
    pub(super) fn new(identity: Identity) -> Self {
        Self { identity, flow_control: PfccReg::default(), node_description: [0; 64] }
    }

    pub(in crate::device) fn access(
        &mut self,
        cmd: &mut Command,
        port: &mut Port,
        counters: &mut PortCounters,
        bus: &mut dyn Bus,
        eqs: &mut EventQueues,
    ) -> Outcome {
        require(matches!(cmd.op_mod, READ | WRITE), OP_MOD)?;
        let write = cmd.op_mod == WRITE;
        match Register(cmd.input::<AccessRegisterIn>()?.register_id()) {
            Register::PAOS => with_register(cmd, |register| port_status(register, write, port, bus, eqs)),
            Register::PMTU => with_register(cmd, |register| port_mtu(register, write, port)),
            Register::PTYS => with_register(cmd, |register| port_speed(register, write, port)),
            Register::PFCC => with_register(cmd, |register| self.port_flow_control(register, write)),
            Register::PVLC => with_register(cmd, virtual_lanes),
            Register::PPCNT => with_register(cmd, |register: &mut PpcntReg| {
                require(register.local_port() == port::NUMBER, PORT)?;
                counters.read_group(register, port)
            }),
            Register::MCAM | Register::MCQS | Register::MCQI if write => Err(VALUE),
            Register::MCAM => with_register(cmd, firmware::management_capabilities),
            Register::MCQS => with_register(cmd, firmware::component_status),
            Register::MCQI => {
                let (register, _) =
                    McqiReg::ref_from_prefix(cmd.tail::<AccessRegisterIn>()).map_err(|_| SHORT)?;
                let version = firmware::component_version(register, &self.identity)?;
                let reply =
                    [AccessRegisterOut::default().as_bytes(), register.as_bytes(), version.as_bytes()]
                        .concat();
                cmd.reply_prefix(&reply, AccessRegisterOut::SIZE + McqiReg::SIZE)
            }
            Register::NODE_DESC => {
                let description = &mut self.node_description;
                if write {
                    *description = *cmd.tail::<AccessRegisterIn>().first_chunk().ok_or(SHORT)?;
                }
                let reply = cmd.output_bytes().get_mut(AccessRegisterOut::SIZE..).unwrap_or_default();
                description.write_to_prefix(reply).map_err(|_| SHORT)
            }
            Register::HOST_ENDIANNESS => {
                let order = cmd.tail::<AccessRegisterIn>().first().ok_or(SHORT)?;
                require(!write || (order & BIG_ENDIAN_HOST != 0) == cfg!(target_endian = "big"), VALUE)
            }
            _ => Err(UNKNOWN),
        }
    }

    /// Kept and read back; the wire has no pause frames.
    fn port_flow_control(&mut self, register: &mut PfccReg, write: bool) -> Outcome {
        require(register.local_port() == port::NUMBER, PORT)?;
        let stored = &mut self.flow_control;
        if write {
            *stored = *register;
        }
        *register = *stored.set_local_port(port::NUMBER);
        Ok(())
    }
}

fn port_status(
    register: &mut PaosReg,
    write: bool,
    port: &mut Port,
    bus: &mut dyn Bus,
    eqs: &mut EventQueues,
) -> Outcome {
    require(register.local_port() == port::NUMBER, PORT)?;
    if write && register.ase() {
        require(matches!(register.admin_status(), PORT_UP | PORT_DOWN), VALUE)?;
        port.set_up(bus, eqs, register.admin_status() == PORT_UP);
    }
    let status = if port.is_up() { PORT_UP } else { PORT_DOWN };
    register.set_admin_status(status)?.set_oper_status(status)?;
    Ok(())
}

fn port_mtu(register: &mut PmtuReg, write: bool, port: &mut Port) -> Outcome {
    require(register.local_port() == port::NUMBER, PORT)?;
    if port.link_layer() == LinkLayer::InfiniBand {
        register.set_max_mtu(INFINIBAND_MTU).set_admin_mtu(INFINIBAND_MTU).set_oper_mtu(INFINIBAND_MTU);
        return require(!write, VALUE);
    }
    if write {
        require((MIN_MTU..=MAX_MTU).contains(&register.admin_mtu()), VALUE)?;
        port.set_mtu(register.admin_mtu() - FRAMING);
    }
    let mtu = port.mtu().saturating_add(FRAMING);
    register.set_max_mtu(MAX_MTU).set_admin_mtu(mtu).set_oper_mtu(mtu);
    Ok(())
}

/// The port has one speed, 100 Gb/s, whatever it really achieves.
fn port_speed(register: &mut PtysReg, write: bool, port: &Port) -> Outcome {
    require(register.local_port() == port::NUMBER, PORT)?;
    match (port.link_layer(), register.proto_mask()) {
        (LinkLayer::Ethernet, PROTOCOL_ETHERNET) => {
            require(!write || register.eth_proto_admin() == ETHERNET_100G_CR4, VALUE)?;
            register.set_eth_proto_capability(ETHERNET_100G_CR4).set_eth_proto_admin(ETHERNET_100G_CR4);
            register.set_eth_proto_oper(if port.is_up() { ETHERNET_100G_CR4 } else { 0 });
        }
        (LinkLayer::InfiniBand, PROTOCOL_INFINIBAND) if !write => {
            register.set_ib_proto_capability(INFINIBAND_EDR).set_ib_link_width_capability(INFINIBAND_4X);
            register.set_ib_proto_admin(INFINIBAND_EDR).set_ib_link_width_admin(INFINIBAND_4X);
            register.set_ib_proto_oper(INFINIBAND_EDR).set_ib_link_width_oper(INFINIBAND_4X);
        }
        _ => return Err(VALUE),
    }
    Ok(())
}

fn virtual_lanes(register: &mut PvlcReg) -> Outcome {
    require(register.local_port() == port::NUMBER, PORT)?;
    register
        .set_vl_hw_cap(ONE_VIRTUAL_LANE)?
        .set_vl_admin(ONE_VIRTUAL_LANE)?
        .set_vl_operational(ONE_VIRTUAL_LANE)?;
    Ok(())
}
