//! Receiving on UD queue pairs.

use prm_layouts::FieldError;
use prm_layouts::cqe::Cqe;
use prm_layouts::values::{CqeOpcode, EventType, QpType};

use super::responder::{Failure, describe};
use crate::device::Device;
use crate::device::fault::Fault;
use crate::device::qp::Qp;
use crate::syndrome::require;
use crate::wire::packet::{Extra, Network, Operation, Packet, Part, Route};
use crate::wire::roce::{self, GRH_SIZE};

const DEFAULT_PKEY: u32 = 0xffff;

/// Says in a completion which headers the datagram had.
fn describe_route(cqe: &mut Cqe, route: &Route) -> Result<(), FieldError> {
    // On RoCE the service level's place holds the kind of network header, as in Linux's device.h.
    const GRH: u8 = 0;
    const IPV6: u8 = 1;
    const IPV4: u8 = 2;
    let level = match route.network {
        Network::InfiniBand | Network::InfiniBandGlobal => route.service_level,
        Network::RoceV1 => GRH,
        Network::RoceV2 if route.to.ipv4().is_some() => IPV4,
        Network::RoceV2 => IPV6,
    };
    cqe.set_grh((route.network != Network::InfiniBand).into())?.set_sl(level)?;
    Ok(())
}

impl Device {
    /// Fails with what was dropped and why, or else says whether the queue pair has failed.
    pub(in crate::device) fn receive_datagram(
        &mut self,
        qp: &mut Qp,
        packet: &Packet,
        source: u32,
    ) -> Result<Result<(), Failure>, &'static str> {
        let is_send =
            matches!(packet.header.operation, Operation::Send(Part::ONLY, Extra::None | Extra::Immediate(_)));
        require(is_send, "a datagram that is not a whole send")?;
        require(
            packet.payload.len() <= qp.target.mtu,
            "a datagram that is larger than the queue pair's MTU",
        )?;
        let stored = match self.take_receive(&mut qp.target, &mut qp.responder) {
            Ok(false) => return Err("a datagram, as no receive is posted"),
            Ok(true) => self.store_datagram(qp, packet),
            Err(fault) => Err(fault),
        };
        if let Err(fault) = stored {
            return Ok(Err(self.fail_receive(
                &mut qp.target,
                &mut qp.responder,
                fault,
                EventType::WQ_CATAS_ERROR,
            )));
        }
        let mut cqe = qp.target.release(&mut qp.responder);
        describe(&mut cqe, packet, source, GRH_SIZE + packet.payload.len());
        describe_route(&mut cqe, &packet.route).map_err(|_| "a datagram with an impossible service level")?;
        if qp.context.st() == QpType::QP1 && cqe.opcode() == CqeOpcode::RESP_SEND {
            cqe.set_imm_inval_pkey(DEFAULT_PKEY);
        }
        self.complete(qp.target.cqn, cqe);
        Ok(Ok(()))
    }

    /// The payload follows room for a GRH, whether or not one came.
    fn store_datagram(&mut self, qp: &Qp, packet: &Packet) -> Result<(), Fault> {
        let receive = &qp.responder.receive;
        if packet.route.network != Network::InfiniBand {
            let grh = roce::received_grh(packet, &mut self.scratch.bytes);
            self.memory.scatter_unspoilt(&*self.platform.bus, receive.scope, &receive.list, 0, &grh)?;
        }
        self.memory.scatter(&*self.platform.bus, receive.scope, &receive.list, GRH_SIZE, &packet.payload)
    }
}
