//! The InfiniBand transports: requesters turn WQEs into packets, and responders act on them.

pub(super) mod caps;
pub(crate) mod dct;
mod engine;
pub(crate) mod multicast;
mod page_fault;
pub(crate) mod qp;
mod responder;
pub(crate) mod srq;
pub(crate) mod target;

use std::time::{Duration, SystemTime};

use self::caps::Modes;
use self::dct::DcTargets;
pub(super) use self::engine::Engine;
use self::multicast::MulticastGroups;
use self::page_fault::OutstandingFaults;
use self::qp::QueuePairs;
use self::srq::SharedReceiveQueues;
use super::data_path::DataPath;
use super::function::counters::sets::QueueCounter;
use super::function::counters::{Counted, Counters};
use super::port::Port;
use super::schedule::Schedule;
use super::wqe::Wqe;
use crate::wire::packet::{Header, Operation, Packet, Part, Psn, Route, Service};
use crate::wire::{Wire, roce};

/// How many packets a queue sends in one turn.
const BURST: usize = 64;

/// The least time before a peer on the link is given up. Unlike an adapter, a process may just not be running.
const MIN_LINK_TIMEOUT: Duration = Duration::from_secs(2);

/// The transports' objects. Each kind has its own commands; what moves data goes through an [`Engine`].
#[derive(Debug, Default)]
pub(super) struct Transports {
    pub(super) qps: QueuePairs,
    pub(super) dcts: DcTargets,
    pub(super) srqs: SharedReceiveQueues,
    pub(super) groups: MulticastGroups,
    page_faults: OutstandingFaults,
    scratch: Scratch,
    /// The serial number of the last DC session.
    last_dc_session: u64,
}

/// Buffers that are kept so that the data path allocates nothing.
#[derive(Debug, Default)]
struct Scratch {
    wqe: Option<Box<Wqe>>,
    headers: Vec<u8>,
}

/// What a queue pair or a DC target uses beyond its own state.
struct Context<'a> {
    data: DataPath<'a>,
    port: &'a Port,
    wire: &'a mut Wire,
    schedule: &'a mut Schedule,
    srqs: &'a mut SharedReceiveQueues,
    page_faults: &'a mut OutstandingFaults,
    scratch: &'a mut Scratch,
    last_dc_session: &'a mut u64,
    counters: &'a mut Counters,
    modes: Modes,
}

impl Context<'_> {
    /// Runs `action` with the one buffer that WQEs are copied to.
    fn with_wqe<T>(&mut self, action: impl FnOnce(&mut Self, &mut Wqe) -> T) -> T {
        let mut wqe = self.scratch.wqe.take().unwrap_or_default();
        let result = action(self, &mut wqe);
        self.scratch.wqe = Some(wqe);
        result
    }

    /// Serial numbers start from the time of day, so that a target can tell a restarted peer's sessions as newer.
    fn next_dc_session(&mut self) -> u64 {
        if *self.last_dc_session == 0 {
            *self.last_dc_session = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        }
        *self.last_dc_session += 1;
        *self.last_dc_session
    }

    fn count(&mut self, set: u8, counter: QueueCounter) {
        self.counters.sets.count(set, counter);
    }

    fn measure(&mut self, packet: &Packet) -> Counted {
        Counted::rdma_packet(packet.route.is_multicast(), roce::wire_size(packet, &mut self.scratch.headers))
    }

    /// Sends a packet, unless the port cannot carry it.
    fn transmit(&mut self, queue: u32, packet: Packet) {
        let counted = self.measure(&packet);
        let reason = if self.port.active_mtu().bytes().is_some_and(|mtu| packet.payload.len() > mtu) {
            "a packet that is larger than the port's MTU"
        } else if !self.port.is_up() && packet.route != Default::default() {
            "a packet, as the port is down"
        } else {
            if !packet.route.is_loopback() && !packet.route.is_multicast() && !self.wire.has_link() {
                self.data
                    .note_drop(queue, "a packet for another MAC or LID, as nothing is attached to the port");
            }
            self.counters.vport.count_sent(counted);
            if !packet.route.is_loopback() {
                self.counters.port.count_sent(counted);
            }
            return self.wire.send(packet);
        };
        if !packet.route.is_loopback() {
            self.counters.port.count_discarded();
        }
        self.data.note_drop(queue, reason);
        self.wire.recycle(packet.payload);
    }
}

/// The other end of a requester or a responder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Peer {
    route: Route,
    destination: u32,
    service: Service,
}

impl Default for Peer {
    fn default() -> Self {
        Self { route: Route::default(), destination: 0, service: Service::Connected }
    }
}

impl Peer {
    fn packet(&self, psn: Psn, operation: Operation, payload: Vec<u8>) -> Packet {
        let Self { route, destination, service } = *self;
        let header = Header { service, operation, destination, psn, ack_request: false, solicited: false };
        Packet { route, header, payload }
    }
}

/// How many packets carry a message. An empty one takes one too.
fn packet_count(length: usize, mtu: usize) -> u32 {
    length.div_ceil(mtu.max(1)).max(1) as u32
}

/// The place of a message's packet `index`, and the offset and size of its payload.
fn segment(length: usize, mtu: usize, index: u32) -> (Part, usize, usize) {
    let offset = index as usize * mtu;
    let rest = length.saturating_sub(offset);
    (Part { first: index == 0, last: rest <= mtu }, offset, rest.min(mtu))
}
