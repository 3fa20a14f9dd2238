//! Which queue pair or DC target a doorbell, a turn, a timer or a packet goes to.

use std::time::Duration;

use super::caps::Modes;
use super::dct::DcTargets;
use super::multicast::MulticastGroups;
use super::page_fault::Resume;
use super::qp::QueuePairs;
use super::{Context, Transports};
use crate::device::command::Command;
use crate::device::data_path::DataPath;
use crate::device::function::counters::{Counted, Counters};
use crate::device::port::Port;
use crate::device::queues::send_ring::Doorbell;
use crate::device::schedule::Schedule;
use crate::syndrome::{Outcome, require};
use crate::wire::Wire;
use crate::wire::packet::{MULTICAST_QPN, Notification, Packet, Service};

/// The transports, together with what they borrow to move data.
pub(in crate::device) struct Engine<'a> {
    qps: &'a mut QueuePairs,
    dcts: &'a mut DcTargets,
    groups: &'a MulticastGroups,
    cx: Context<'a>,
}

impl<'a> Engine<'a> {
    #[inline]
    pub(crate) fn new(
        transports: &'a mut Transports,
        data: DataPath<'a>,
        port: &'a Port,
        wire: &'a mut Wire,
        schedule: &'a mut Schedule,
        counters: &'a mut Counters,
        modes: Modes,
    ) -> Self {
        let Transports { qps, dcts, srqs, groups, page_faults, scratch, last_dc_session } = transports;
        let cx = Context {
            data,
            port,
            wire,
            schedule,
            srqs,
            page_faults,
            scratch,
            last_dc_session,
            counters,
            modes,
        };
        Self { qps, dcts, groups, cx }
    }

    pub(crate) fn modify_qp(&mut self, command: &mut Command) -> Outcome {
        self.qps.modify(command, &mut self.cx)
    }

    pub(crate) fn drain_dct(&mut self, command: &mut Command) -> Outcome {
        self.dcts.drain(command, &mut self.cx)
    }

    pub(crate) fn resume_page_fault(&mut self, command: &Command) -> Outcome {
        let resume = Resume::parse(command, self.cx.modes)?;
        if let Some(queue) = self.cx.page_faults.take(resume) {
            self.qps.resume(&mut self.cx, queue, resume);
            self.dcts.resume(&mut self.cx, queue, resume);
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn doorbell(&mut self, number: u32, doorbell: Doorbell) {
        self.qps.doorbell(&mut self.cx, number, doorbell);
    }

    /// Gives a queue its turn if it is a transport's, and says whether it sent anything.
    #[inline]
    pub(crate) fn serve(&mut self, number: u32) -> bool {
        self.qps.serve(&mut self.cx, number) | self.dcts.serve(&mut self.cx, number)
    }

    /// Lets the queues go on whose WAIT is over, and says whether there were any.
    pub(crate) fn end_waits(&mut self) -> bool {
        self.qps.end_waits(&mut self.cx)
    }

    /// Says whether the timer that was due at `due` had any effect.
    pub(crate) fn timer(&mut self, number: u32, due: Duration) -> bool {
        self.qps.timer(&mut self.cx, number, due)
            | self.dcts.timer(&mut self.cx, number, due, |qp| self.qps.is_held_up(qp))
    }

    /// Fails with what was dropped, and why.
    #[inline]
    pub(crate) fn receive(&mut self, packet: &Packet) -> Result<(), &'static str> {
        let (route, counted) = (&packet.route, self.cx.measure(packet));
        let is_own = route.is_loopback() || route.is_multicast() && self.cx.port.is_source_of(route);
        if !is_own {
            require(self.cx.port.is_up(), "a packet, as the port is down")?;
            self.cx.counters.port.count_received(counted);
        }
        require(self.cx.port.is_destination_of(route), "a packet for a MAC or GID that is not the port's")?;
        let mut members = route.is_multicast().then(|| self.groups.members(route.to.gid).peekable());
        let is_wanted = members.as_mut().is_none_or(|members| members.peek().is_some());
        require(is_wanted, "a packet for a multicast group that has no queue pair here")?;
        self.cx.counters.vport.count_received(counted, is_own);
        if route.has_met_congestion() {
            self.cx.counters.congestion.count_marked_packet();
        }
        match (packet.header.service, members) {
            (Service::Datagram { source, .. }, Some(members))
                if packet.header.destination == MULTICAST_QPN =>
            {
                let sender = is_own.then_some(source);
                members.for_each(|member| self.qps.receive_multicast(&mut self.cx, member, sender, packet));
                Ok(())
            }
            (_, Some(_)) => Err("a multicast packet that is not a datagram for QP 0xffffff"),
            (Service::Dynamic(session), None) if packet.header.operation.is_request() => {
                self.dcts.receive(&mut self.cx, session, packet)
            }
            _ => self.qps.receive(&mut self.cx, packet, |dct| self.dcts.take_failure(dct)),
        }
    }

    /// Counts a congestion notification, and does nothing about it. Fails as [`receive`](Self::receive) does.
    pub(crate) fn receive_notification(&mut self, notification: &Notification) -> Result<(), &'static str> {
        let counted = Counted::rdma_packet(false, notification.bytes);
        require(self.cx.port.is_up(), "a CNP, as the port is down")?;
        self.cx.counters.port.count_received(counted);
        require(
            self.cx.port.is_destination_of(&notification.route),
            "a CNP for a MAC or GID that is not the port's",
        )?;
        self.cx.counters.vport.count_received(counted, false);
        self.cx.counters.congestion.count_notification();
        Ok(())
    }

    /// Fails a queue pair because one of its completion queues has failed.
    pub(crate) fn fail_with_cq(&mut self, number: u32) {
        self.qps.fail_with_cq(&mut self.cx, number);
    }
}
