//! What can be changed of a live queue pair's way out: its UDP source port, and its port of a bond. The commands are
//! those of libmlx5.

use prm_layouts::ifc::{Lagc, QueryLagIn, Rts2rtsQpIn};
use prm_layouts::values::{Opcode, QpState, more_optional_param, optional_param};

use super::Qp;
use crate::address::path::FIRST_SOURCE_PORT;
use crate::error::{Error, Result};
use crate::values::GidKind;

/// The physical port of a bond (LAG) by which a queue pair sends. Ports count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LagPort {
    /// The port that it was given.
    #[doc(alias = "lag_tx_port_affinity")]
    pub configured: u8,
    /// The port in use, which differs while the other is down. `None` if firmware does not say, as beyond port 2.
    #[doc(alias = "tx_remap_affinity")]
    pub active: Option<u8>,
}

impl Qp {
    /// Changes the UDP source port of its packets, by which switches choose among equal paths. Requests may be
    /// outstanding.
    ///
    /// # Errors
    /// - `InvalidInput` unless it is a connected RC or UC queue pair on RoCE v2, and `port` is 49,152 or more.
    /// - `Unsupported` without the capability `rts2rts_qp_udp_sport`.
    /// - `Command` if firmware refuses, as it does once the queue pair has failed; and any error of the hook.
    #[doc(alias("mlx5dv_modify_qp_udp_sport", "udp_sport", "RTS2RTS_QP"))]
    pub fn set_udp_source_port(&mut self, port: u16) -> Result<()> {
        let (device, number) = (self.pd.device(), self.number);
        if !self.is_connected_transport() || self.local.gid.kind != GidKind::RoceV2 {
            return Err(Error::invalid(format!(
                "QP {number} is of type {} on {}, and only RC and UC on RoCE v2 have a UDP source port",
                self.service(),
                self.local.gid.kind
            )));
        }
        if port < FIRST_SOURCE_PORT {
            let (first, last) = (FIRST_SOURCE_PORT, u16::MAX);
            return Err(Error::invalid(format!(
                "a UDP source port of RoCE v2 is {first} to {last}, not {port}"
            )));
        }
        let is_offered = device.caps().general().rts2rts_qp_udp_sport();
        device.require(true, is_offered, "a new UDP source port for a live QP", "rts2rts_qp_udp_sport")?;
        let mut command = Rts2rtsQpIn::default();
        command.set_opt_param_mask_95_32(more_optional_param::UDP_SPORT);
        command.qpc_mut().primary_address_path_mut().set_udp_sport(port);
        self.modify_live(command)
    }

    /// The port of the bond by which it sends; `None` until one has been [set](Self::set_lag_port), while the adapter
    /// chooses.
    ///
    /// # Errors
    /// `Unsupported` if the adapter's ports are not bonded, and `Command` if firmware or the kernel refuses a query.
    #[doc(alias("mlx5dv_query_qp_lag_port", "QUERY_LAG"))]
    pub fn lag_port(&self) -> Result<Option<LagPort>> {
        let (bond, configured) = (self.bond()?, self.query()?.lag_tx_port_affinity());
        let remapped = [bond.tx_remap_affinity_1(), bond.tx_remap_affinity_2()];
        Ok(configured.checked_sub(1).map(|index| LagPort {
            configured,
            active: remapped.get(usize::from(index)).copied().filter(|&port| port != 0),
        }))
    }

    /// Makes it send by this physical port of the bond, from 1. Requests may be outstanding.
    ///
    /// # Errors
    /// - `InvalidInput` if the bond has no such port, or the queue pair cannot send yet.
    /// - `Unsupported` if the ports are not bonded, or without the capability `rts2rts_lag_tx_port_affinity`.
    /// - `Command` if firmware refuses, as it does once the queue pair has failed; and any error of the hook.
    #[doc(alias("mlx5dv_modify_qp_lag_port", "lag_tx_port_affinity", "RTS2RTS_QP"))]
    pub fn set_lag_port(&mut self, port: u8) -> Result<()> {
        // Without a bond, firmware may accept the command and do nothing.
        self.bond()?;
        let device = self.pd.device();
        let (is_offered, ports) =
            (device.caps().general().rts2rts_lag_tx_port_affinity(), device.caps().general().num_lag_ports());
        device.require(true, is_offered, "a new LAG port for a live QP", "rts2rts_lag_tx_port_affinity")?;
        if !(1..=ports).contains(&port) {
            return Err(Error::invalid(format!(
                "the bond of {} has ports 1 to {ports}, not {port}",
                device.name()
            )));
        }
        let mut command = Rts2rtsQpIn::default();
        command.set_opt_param_mask(optional_param::LAG_TX_AFF).qpc_mut().set_lag_tx_port_affinity(port)?;
        self.modify_live(command)
    }

    fn bond(&self) -> Result<Lagc> {
        let device = self.pd.device();
        let caps = device.caps().general();
        // libmlx5 asks for less than `Feature::Lag` does.
        device.require(true, caps.num_lag_ports() > 1, "bonded ports", "num_lag_ports")?;
        let bond = *device.ask(QueryLagIn::default())?.ctx();
        // libmlx5 takes either as the sign of a bond.
        if bond.lag_state() == 0 && !caps.lag_tx_port_affinity() {
            let message =
                format!("the ports of {} are not bonded (lag_state, lag_tx_port_affinity)", device.name());
            return Err(Error::unsupported(message));
        }
        Ok(bond)
    }

    fn modify_live(&mut self, mut command: Rts2rtsQpIn) -> Result<()> {
        self.check_state(Opcode::RTS2RTS_QP, QpState::RTS)?;
        let mut optional = command.opt_param_mask();
        self.run_hook(Opcode::RTS2RTS_QP, command.qpc_mut(), &mut optional)?;
        // SAFETY: the command names no memory, and the caller of `QpBuilder::hook` has vouched for any edits.
        unsafe { self.object().modify(*command.set_qpn(self.number).set_opt_param_mask(optional)) }.map(drop)
    }
}
