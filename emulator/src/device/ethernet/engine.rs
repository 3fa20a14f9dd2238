//! Which Ethernet queue a doorbell, a turn or a frame goes to.

use super::Ethernet;
use super::egress::Egress;
use super::ingress::Ingress;
use super::replay::Replay;
use super::sq::SendQueues;
use crate::device::command::Command;
use crate::device::data_path::DataPath;
use crate::device::function::counters::Counters;
use crate::device::function::vport::Vport;
use crate::device::port::Port;
use crate::device::queues::send_ring::Doorbell;
use crate::device::schedule::Schedule;
use crate::syndrome::Outcome;
use crate::wire::Wire;

/// Ethernet, together with what it borrows to move frames.
pub(in crate::device) struct Engine<'a> {
    sqs: &'a mut SendQueues,
    replay: Option<&'a mut Replay>,
    egress: Egress<'a>,
}

impl<'a> Engine<'a> {
    #[inline]
    pub(crate) fn new(
        ethernet: &'a mut Ethernet,
        data: DataPath<'a>,
        port: &'a Port,
        wire: &'a mut Wire,
        schedule: &'a mut Schedule,
        vport: &'a Vport,
        counters: &'a mut Counters,
    ) -> Self {
        let (demands_l2_inline, is_switchdev) = (ethernet.demands_l2_inline, ethernet.is_switchdev);
        let Ethernet { sqs, rqs, interfaces, flows, replay, .. } = ethernet;
        let ingress = Ingress { port, vport, counters, flows, interfaces, rqs };
        let egress = Egress { data, ingress, wire, schedule, demands_l2_inline, is_switchdev };
        Self { sqs, replay: replay.as_mut(), egress }
    }

    pub(crate) fn modify_sq(&mut self, command: &mut Command) -> Outcome {
        self.sqs.modify(command, &mut self.egress.data, self.egress.schedule)
    }

    pub(crate) fn modify_rq(&mut self, command: &mut Command) -> Outcome {
        self.egress.ingress.rqs.modify(command, &mut self.egress.data)
    }

    pub(crate) fn doorbell(&mut self, number: u32, doorbell: Doorbell) {
        self.sqs.doorbell(&mut self.egress.data, self.egress.schedule, number, doorbell);
    }

    /// Gives a queue its turn if it is an SQ, and says whether it took a WQE.
    #[inline]
    pub(crate) fn serve(&mut self, number: u32) -> bool {
        self.sqs.serve(&mut self.egress, number)
    }

    /// Takes a frame from the port.
    pub(crate) fn receive(&mut self, frame: &[u8]) {
        self.egress.ingress.receive_frame(&mut self.egress.data, frame, frame.len());
    }

    /// Lets some frames of a replay arrive, and says whether it made progress.
    #[inline]
    pub(crate) fn advance_replay(&mut self) -> bool {
        self.replay
            .as_mut()
            .is_some_and(|replay| replay.advance(&mut self.egress.data, &mut self.egress.ingress))
    }

    pub(crate) fn fail_sq(&mut self, number: u32) {
        self.sqs.fail(&mut self.egress.data, number);
    }

    pub(crate) fn fail_rq(&mut self, number: u32) {
        self.egress.ingress.rqs.fail(&mut self.egress.data, number);
    }
}
