//! The InfiniBand transports: requesters turn WQEs into packets, and responders act on them.

mod acknowledge;
pub(super) mod caps;
mod datagram;
mod local;
mod reply;
mod request;
mod requester;
mod responder;
pub(crate) mod xrc;

use std::time::Duration;

pub(super) use requester::Requester;
pub(super) use responder::{Receives, Responder, Rights, Target};

use crate::wire::packet::{Header, Operation, Packet, Part, Psn, Route, Service};

/// How many packets a queue sends in one turn.
const BURST: usize = 64;

/// The least time before a peer on the link is given up. Unlike an adapter, a process may just not be running.
pub(super) const LINK_PATIENCE: Duration = Duration::from_secs(2);

/// Whom a requester or responder is talking to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Peer {
    pub(super) route: Route,
    pub(super) destination: u32,
    pub(super) service: Service,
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
