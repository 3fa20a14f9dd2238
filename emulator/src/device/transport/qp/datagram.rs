//! Receiving on UD queue pairs.

use prm_layouts::FieldError;
use prm_layouts::cqe::Cqe;
use prm_layouts::values::{CqeOpcode, EventType, QpType};

use super::Qp;
use crate::device::fault::Fault;
use crate::device::function::counters::sets::QueueCounter;
use crate::device::port::DEFAULT_PKEY;
use crate::device::transport::Context;
use crate::device::transport::responder::{Failure, describe};
use crate::syndrome::require;
use crate::wire::packet::{Extra, Network, Operation, Packet, Part, Route};
use crate::wire::roce::{self, GRH_SIZE};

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

impl Qp {
    /// Fails with what was dropped and why, or else says whether the queue pair has failed.
    pub(super) fn receive_datagram(
        &mut self,
        cx: &mut Context,
        packet: &Packet,
        source: u32,
    ) -> Result<Result<(), Failure>, &'static str> {
        let is_send =
            matches!(packet.header.operation, Operation::Send(Part::ONLY, Extra::None | Extra::Immediate(_)));
        require(is_send, "a datagram that is not a whole send")?;
        require(
            packet.payload.len() <= self.target.mtu,
            "a datagram that is larger than the queue pair's MTU",
        )?;
        let stored = match self.responder.take_receive(cx, &mut self.target, packet.header.service) {
            Ok(false) => {
                cx.count(self.target.counter_set, QueueCounter::OutOfBuffer);
                return Err("a datagram, as no receive is posted");
            }
            Ok(true) => self.store_datagram(cx, packet),
            Err(fault) => Err(fault),
        };
        if let Err(fault) = stored {
            return Ok(Err(self.responder.fail_receive(
                cx,
                &mut self.target,
                fault,
                EventType::WQ_CATAS_ERROR,
            )));
        }
        let (cqn, mut cqe) = self
            .responder
            .release_receive(cx, &self.target)
            .ok_or("a datagram, as its receive queue is gone")?;
        describe(&mut cqe, packet, source, GRH_SIZE + packet.payload.len());
        describe_route(&mut cqe, &packet.route).map_err(|_| "a datagram with an impossible service level")?;
        if self.context.st() == QpType::QP1 && cqe.opcode() == CqeOpcode::RESP_SEND {
            cqe.set_imm_inval_pkey(DEFAULT_PKEY.into());
        }
        cx.data.complete(self.responder.receive().scope, cqn, cqe);
        Ok(Ok(()))
    }

    /// The payload follows room for a GRH, whether or not one came.
    fn store_datagram(&self, cx: &mut Context, packet: &Packet) -> Result<(), Fault> {
        let receive = self.responder.receive();
        if packet.route.network != Network::InfiniBand {
            let grh = roce::received_grh(packet, &mut cx.scratch.headers);
            cx.data.scatter_header(receive.scope, &receive.list, &grh, packet.payload.len())?;
        }
        cx.data.scatter(receive.scope, &receive.list, GRH_SIZE, &packet.payload)
    }
}
