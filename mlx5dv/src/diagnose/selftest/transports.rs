//! Checks of UD, DC and shared receive queues.

use super::pair::{DEPTH, LONG, Pair};
use super::{Check, Fixture, expect, expect_bytes, pattern};
use crate::address::DcKey;
use crate::device::GidSelector;
use crate::error::{Error, Result};
use crate::memory::{Pd, Pool, Region};
use crate::queue::{CompletionQueue, SharedQueue};
use crate::request::{Inline, Request};
use crate::transport::{DcInitiator, DcTarget, RcQp, UdQp};
use crate::values::{Access, PortState};

pub(super) const CHECKS: &[Check] =
    &[("shared receive queue", shared_receives), ("UD send", datagrams), ("DC operations", dynamic)];

/// These transports address every packet, and cannot force loopback.
fn need_active_port(fixture: &Fixture<'_>) -> Result<()> {
    match fixture.device.local_address(None, GidSelector::Best)?.port.state {
        PortState::Active => Ok(()),
        state => Err(Error::unsupported(format!("it needs an active port, and this one is {state}"))),
    }
}

pub(super) fn need_datagrams(fixture: &Fixture<'_>) -> Result<()> {
    if fixture.device.caps().general().ud() {
        Ok(())
    } else {
        Err(Error::unsupported("the adapter has no UD transport"))
    }
}

/// Two queue pairs that take their receives from one queue, which has one posted for each of `tags`.
pub(super) fn sharing_pair(fixture: &Fixture<'_>, tags: std::ops::Range<u64>) -> Result<(Pair, SharedQueue)> {
    let pd = Pd::new(fixture.device)?;
    let mut shared = SharedQueue::new(&pd, DEPTH - 1)?;
    let pair = Pair::on(fixture, pd, |builder| builder.shared_receives(&shared), RcQp::connect_loopback)?;
    for tag in tags {
        shared.post(tag, pair.pool.take()?)?;
    }
    Ok((pair, shared))
}

fn shared_receives(fixture: &Fixture<'_>) -> Result<String> {
    const ROUNDS: usize = 3 * DEPTH;
    let (mut pair, mut shared) = sharing_pair(fixture, 0..4)?;
    for round in 0..ROUNDS {
        std::mem::swap(&mut pair.here, &mut pair.there);
        let data = pattern(round, 100 + round);
        let seen = pair.exchange(Request::send(pair.pool.take_copy(&data)?))?;
        expect("the queue pair that received", seen.qpn(), pair.there.number())?;
        expect_bytes("what was received", seen.data(), &data)?;
        shared.post(0, pair.pool.take()?)?;
    }
    Ok(format!("{ROUNDS} messages to two queue pairs"))
}

fn datagrams(fixture: &Fixture<'_>) -> Result<String> {
    need_datagrams(fixture).and_then(|()| need_active_port(fixture))?;
    let (pd, mut cq) = (Pd::new(fixture.device)?, CompletionQueue::new(fixture.device, 4 * DEPTH)?);
    let builder = UdQp::builder(&pd).send_depth(DEPTH).receive_depth(DEPTH);
    let (mut sender, mut receiver) = (builder.create(&mut cq)?, builder.create(&mut cq)?);
    let (pool, longest) = (Pool::new(&pd, DEPTH, receiver.receive_capacity())?, receiver.max_payload());
    let mut peer = sender.peer(&receiver.endpoint())?;
    // Each is the reply to the one before.
    for len in [1, 0, longest] {
        let data = pattern(len, len);
        receiver.post_receive(0, pool.take()?)?;
        sender.post(&peer, Request::send(pool.take_copy(&data)?))?;
        let seen = fixture.received(&mut cq)?;
        expect_bytes("what was received", seen.data(), &data)?;
        let source = receiver.sender(&seen).ok_or_else(|| super::wrong("a datagram has no sender"))?;
        expect("its sender", source.endpoint().qpn, sender.number())?;
        peer = receiver.reply_peer(&source)?;
        std::mem::swap(&mut sender, &mut receiver);
    }
    Ok(format!("0, 1 and {longest} bytes, with replies"))
}

fn dynamic(fixture: &Fixture<'_>) -> Result<String> {
    const KEYS: [DcKey; 2] = [DcKey(0x0102_0304_0506_0708), DcKey(9)];
    let (pd, mut cq) = (Pd::new(fixture.device)?, CompletionQueue::new(fixture.device, 4 * DEPTH)?);
    let mut initiator = DcInitiator::builder(&pd).send_depth(DEPTH).create(&mut cq)?;
    need_active_port(fixture)?;
    let mut shared = SharedQueue::new(&pd, DEPTH - 1)?;
    let (pool, region) = (Pool::new(&pd, DEPTH, LONG)?, Region::new(&pd, LONG, Access::REMOTE)?);
    let mut targets = Vec::new();
    for (seed, key) in KEYS.into_iter().enumerate() {
        let target = DcTarget::new(&pd, &mut cq, &shared, key)?;
        let (peer, data) = (initiator.peer(&target.endpoint(), key)?, pattern(seed, LONG));
        initiator.post(&peer, Request::write(pool.take_copy(&data)?, region.remote()))?;
        fixture.next(&mut cq)?;
        initiator.post(&peer, Request::read(pool.take_len(LONG)?, region.remote()))?;
        expect_bytes("what was written and read back", fixture.next(&mut cq)?.data(), &data)?;
        shared.post(0, pool.take()?)?;
        initiator.post(&peer, Request::send(Inline(&data[..8])))?;
        expect_bytes("what was received", fixture.received(&mut cq)?.data(), &data[..8])?;
        targets.push(target);
    }
    Ok(format!("write, read and send to {} targets", targets.len()))
}
