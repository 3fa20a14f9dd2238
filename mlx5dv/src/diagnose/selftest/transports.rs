//! Checks of UC, UD, multicast, DC and shared receive queues.

use std::net::{Ipv4Addr, Ipv6Addr};

use devx_cmds::caps::Feature;

use super::pair::{DEPTH, LONG, Pair};
use super::{Check, Fixture, expect, expect_bytes, pattern};
use crate::address::{DcKey, MulticastGroup, PathOptions};
use crate::device::GidSelector;
use crate::error::{Error, Result};
use crate::memory::{Pd, Pool, Region};
use crate::queue::{CompletionQueue, SharedQueue};
use crate::request::{Inline, Request};
use crate::transport::{DcInitiator, DcTarget, RcQp, UcQp, UdQp};
use crate::values::{Access, Gid, GidKind, PortState};

pub(super) const CHECKS: &[Check] = &[
    ("shared receive queue", shared_receives),
    ("UC operations", unreliable),
    ("UD send", datagrams),
    ("DC operations", dynamic),
];

/// The adapter sends a multicast onto the wire too.
pub(super) const WIRE_CHECKS: &[Check] = &[("UD multicast", multicast)];

// RFC 6676 keeps these groups for documentation. A subnet manager hands out this MLID last.
const IPV4_GROUP: Ipv4Addr = Ipv4Addr::new(233, 252, 0, 1);
const IPV6_GROUP: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0xdb8, 0, 1);
const LAST_MLID: u16 = 0xfffe;

/// These transports address every packet, and cannot force loopback.
fn need_active_port(fixture: &Fixture<'_>) -> Result<()> {
    match fixture.device.local_address(None, GidSelector::Best)?.port.state {
        PortState::Active => Ok(()),
        state => Err(Error::unsupported(format!("it needs an active port, and this one is {state}"))),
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

fn unreliable(fixture: &Fixture<'_>) -> Result<String> {
    let (pd, mut cq) = (Pd::new(fixture.device)?, CompletionQueue::new(fixture.device, 4 * DEPTH)?);
    let builder = UcQp::builder(&pd).send_depth(DEPTH).receive_depth(DEPTH);
    let (mut here, mut there) = (builder.create(&mut cq)?, builder.create(&mut cq)?);
    need_active_port(fixture)?;
    here.connect(&there.endpoint())?;
    there.connect(&here.endpoint())?;
    let (pool, region) = (Pool::new(&pd, DEPTH, LONG)?, Region::new(&pd, LONG, Access::REMOTE_WRITE)?);
    let (sent, written) = (pattern(0, LONG), pattern(1, LONG));
    there.post_receive(0, pool.take()?)?;
    here.post(Request::send(pool.take_copy(&sent)?))?;
    expect_bytes("what was received", fixture.received(&mut cq)?.data(), &sent)?;
    here.post_receive(0, pool.take()?)?;
    there.post(Request::write(pool.take_copy(&written)?, region.remote()).with_immediate(7))?;
    expect("the immediate value", fixture.received(&mut cq)?.immediate(), Some(7))?;
    expect_bytes("what was written", &region.to_vec(0, LONG)?, &written)?;
    Ok(format!("send, and write with an immediate value, of {LONG} bytes"))
}

fn multicast(fixture: &Fixture<'_>) -> Result<String> {
    const MEMBERS: usize = 2;
    fixture.device.check_feature(Feature::Ud).and_then(|()| need_active_port(fixture))?;
    let (pd, mut cq) = (Pd::new(fixture.device)?, CompletionQueue::new(fixture.device, 8 * DEPTH)?);
    let builder = UdQp::builder(&pd).send_depth(DEPTH).receive_depth(DEPTH);
    let mut sender = builder.create(&mut cq)?;
    let (own, pool) = (&sender.local_address().gid, Pool::new(&pd, DEPTH, sender.receive_capacity())?);
    let group = match own.kind {
        GidKind::InfiniBand => MulticastGroup::infiniband(Gid(IPV6_GROUP.octets()), LAST_MLID),
        GidKind::RoceV2 if own.gid.ip().is_ipv4() => MulticastGroup::roce(IPV4_GROUP),
        _ => MulticastGroup::roce(IPV6_GROUP),
    }?;
    let mut members = Vec::new();
    for _ in 0..MEMBERS {
        let mut member = builder.create(&mut cq)?;
        member.post_receive(0, pool.take()?)?;
        members.push((member.join(&group)?, member));
    }
    let (data, one_hop) = (pattern(0, 100), PathOptions { hop_limit: 1, ..PathOptions::default() });
    let peer = sender.peer_with(&group.endpoint(), sender.q_key(), &one_hop)?;
    sender.post(&peer, Request::send(pool.take_copy(&data)?))?;
    // The send's own completion has the same bytes.
    for _ in 0..=MEMBERS {
        expect_bytes("what a member received", fixture.next(&mut cq)?.data(), &data)?;
    }
    members.into_iter().try_for_each(|(membership, _qp)| membership.leave())?;
    Ok(format!("one datagram reaches {MEMBERS} members"))
}

fn datagrams(fixture: &Fixture<'_>) -> Result<String> {
    fixture.device.check_feature(Feature::Ud).and_then(|()| need_active_port(fixture))?;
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
