//! Checks of raw Ethernet.

use std::net::{Ipv4Addr, SocketAddrV4};

use etherparse::{PacketBuilder, SlicedPacket, TransportSlice};

use super::{Check, Fixture, expect, expect_bytes, pattern, wrong};
use crate::deadline::Deadline;
use crate::diagnose::doctor::net_raw;
use crate::error::{ErrorKind, Result};
use crate::ethernet::{
    Checksums, Compression, Details, Filter, Flow, FlowActions, FlowCounter, FlowTag, HashConfig, Mac,
    Priority, Protocol, ReceiveBuilder, ReceiveQueue, Rss, SendBuilder, SendQueue, Strides, Tir, TrafficType,
    Tuple,
};
use crate::memory::{Pd, Pool};

pub(super) const CHECKS: &[Check] = &[("Ethernet objects", objects)];

/// These attach a flow and send frames, which an adapter may put on the wire as well as loop back.
pub(super) const WIRE_CHECKS: &[Check] = &[
    ("Ethernet RSS", |fixture| spread(fixture, |it| it, |it| it)),
    ("Ethernet striding", |fixture| {
        spread(fixture, |it| it.buffers(2).striding(Strides::default()), |it| it)
    }),
    ("Ethernet compression", |fixture| spread(fixture, |it| it.compression(Compression::Basic), |it| it)),
    ("Ethernet enhanced compression", |fixture| {
        spread(fixture, |it| it.compression(Compression::Enhanced), |it| it)
    }),
    ("Ethernet multi-packet send", |fixture| spread(fixture, |it| it, |it| it.multi_packet(true))),
    ("Ethernet checksums", checksums),
    ("Ethernet TSO", tso),
    ("Ethernet drop, count and tag", actions),
    ("question: frames to self", to_self),
    ("question: frames of no hash", unhashed),
];

// Reserved for documentation, so the flows match nobody's traffic.
const SOURCE: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 1);
const DESTINATION: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(203, 0, 113, 1), 9);
const FRAMES: u16 = 32;
const QUEUES: usize = 4;

fn objects(fixture: &Fixture<'_>) -> Result<String> {
    net_raw(fixture.device)?;
    let (pd, config) = (Pd::new(fixture.device)?, HashConfig::default());
    expect(
        "the hash that firmware reports",
        Rss::new(&queues(&pd, |it| it)?, &config)?.query_hash()?,
        config,
    )?;
    SendQueue::new(&pd)
        .map(|_| format!("{QUEUES} receive queues under RSS, and a send queue; no frame is sent"))
}

fn queues(pd: &Pd, choose: fn(ReceiveBuilder<'_>) -> ReceiveBuilder<'_>) -> Result<Vec<ReceiveQueue>> {
    (0..QUEUES).map(|_| choose(ReceiveQueue::builder(pd).buffers(2 * usize::from(FRAMES))).create()).collect()
}

/// An adapter loops frames back from one of its users to another, so the sender is a second opening.
fn second_context_pd(fixture: &Fixture<'_>) -> Result<Pd> {
    net_raw(fixture.device)?;
    Pd::new(&fixture.device.reopen()?)
}

fn filter() -> Filter {
    Filter::any().source(SOURCE).destination(*DESTINATION.ip())
}

fn source(number: u16) -> SocketAddrV4 {
    SocketAddrV4::new(SOURCE, 1000 + number)
}

/// A datagram from the port to itself, with right checksums.
fn frame(mac: Mac, number: u16) -> Result<Vec<u8>> {
    let (mut frame, payload) = (Vec::new(), pattern(number.into(), 32 + 40 * usize::from(number)));
    let packet = PacketBuilder::ethernet2(mac.0, mac.0).ipv4(SOURCE.octets(), DESTINATION.ip().octets(), 1);
    packet.udp(source(number).port(), DESTINATION.port()).write(&mut frame, &payload).map_err(wrong)?;
    Ok(frame)
}

struct Arrival {
    queue: usize,
    bytes: Vec<u8>,
    details: Details,
}

/// Sends the frames under one doorbell, and waits for as many to arrive.
fn send_and_receive(
    fixture: &Fixture<'_>,
    from: &Pd,
    sender: SendBuilder<'_>,
    frames: &[Vec<u8>],
    queues: &mut [ReceiveQueue],
) -> Result<Vec<Arrival>> {
    let (mut sender, longest) = (sender.create()?, frames.iter().map(Vec::len).max().unwrap_or(0));
    let pool = Pool::new(from, frames.len(), longest)?;
    sender.batch(|batch| {
        frames.iter().try_for_each(|frame| Result::<()>::Ok(batch.push(pool.take_copy(frame)?)?))
    })?;
    sender.flush(fixture.options.timeout)?;
    receive(fixture, frames.len(), queues)
}

fn receive(fixture: &Fixture<'_>, count: usize, queues: &mut [ReceiveQueue]) -> Result<Vec<Arrival>> {
    let (deadline, mut arrivals) = (Deadline::after(fixture.options.timeout), Vec::new());
    while arrivals.len() < count {
        if deadline.has_passed() {
            let message = format!("{} of {count} frames came back", arrivals.len());
            return Err(wrong(message).with_kind(ErrorKind::TimedOut));
        }
        for (queue, receiver) in queues.iter_mut().enumerate() {
            receiver.receive(count, |it| {
                arrivals.push(Arrival { queue, bytes: it.to_vec(), details: it.details() })
            })?;
        }
    }
    Ok(arrivals)
}

fn spread(
    fixture: &Fixture<'_>,
    receiver: fn(ReceiveBuilder<'_>) -> ReceiveBuilder<'_>,
    sender: fn(SendBuilder<'_>) -> SendBuilder<'_>,
) -> Result<String> {
    let (far, mac, config) = (second_context_pd(fixture)?, fixture.device.mac()?, HashConfig::default());
    let mut queues = queues(&Pd::new(fixture.device)?, receiver)?;
    let rss = Rss::new(&queues, &config)?;
    let _flow = rss.steer(&filter(), Priority::FIRST)?;
    let frames = (0..FRAMES).map(|number| frame(mac, number)).collect::<Result<Vec<_>>>()?;
    let mut arrivals = send_and_receive(
        fixture,
        &far,
        sender(SendQueue::builder(&far).multi_packet(false)),
        &frames,
        &mut queues,
    )?;
    arrivals.sort_by_key(|arrival| arrival.bytes.len());
    for ((arrival, frame), number) in arrivals.iter().zip(&frames).zip(0..) {
        expect_bytes("a frame", &arrival.bytes, frame)?;
        let hash = config.hash(&Tuple::new(Protocol::UDP, source(number).into(), DESTINATION.into())?);
        expect(
            "a frame's hash and queue",
            (arrival.details.hash, arrival.queue),
            (hash, rss.table().queue_of(hash)),
        )?;
    }
    let compressed = arrivals.iter().filter(|arrival| arrival.details.timestamp.is_none()).count();
    Ok(format!(
        "{FRAMES} frames reach the queues that were predicted, {compressed} with compressed completions"
    ))
}

fn checksums(fixture: &Fixture<'_>) -> Result<String> {
    let (far, right) = (second_context_pd(fixture)?, frame(fixture.device.mac()?, 0)?);
    let mut queues = queues(&Pd::new(fixture.device)?, |it| it)?;
    let _flow = Flow::new(&Tir::direct(&queues[0])?, &filter(), Priority::FIRST)?;
    let mut changed = [right];
    changed[0].iter_mut().rev().take(1).for_each(|last| *last ^= 1);
    for (offload, is_right) in [(Checksums::empty(), false), (Checksums::all(), true)] {
        let arrivals = send_and_receive(
            fixture,
            &far,
            SendQueue::builder(&far).checksums(offload),
            &changed,
            &mut queues,
        )?;
        expect("whether a checksum is right", arrivals[0].details.transport_checksum_ok, Some(is_right))?;
    }
    Ok("a wrong one is found, and one that the adapter fills in is right".into())
}

fn tso(fixture: &Fixture<'_>) -> Result<String> {
    const MSS: u16 = 500;
    const FIRST_SEQUENCE: u32 = 1000;
    let (limit, far, mac) =
        (fixture.device.max_tso_len()?, second_context_pd(fixture)?, fixture.device.mac()?);
    let mut queues = queues(&Pd::new(fixture.device)?, |it| it)?;
    let _flow = Flow::new(&Tir::direct(&queues[0])?, &filter(), Priority::FIRST)?;
    let (mut packet, payload) = (Vec::new(), pattern(0, 8 * usize::from(MSS) + 100));
    let ip = PacketBuilder::ethernet2(mac.0, mac.0).ipv4(SOURCE.octets(), DESTINATION.ip().octets(), 1);
    let tcp = ip.tcp(source(0).port(), DESTINATION.port(), FIRST_SEQUENCE, u16::MAX);
    tcp.write(&mut packet, &payload).map_err(wrong)?;
    let (mut sender, pool) = (SendQueue::new(&far)?, Pool::new(&far, 1, packet.len())?);
    sender.send_tso(pool.take_copy(&packet)?, MSS)?;
    sender.flush(fixture.options.timeout)?;
    let parts = payload.chunks(MSS.into());
    let arrivals = receive(fixture, parts.len(), &mut queues)?;
    for ((arrival, part), sequence) in arrivals.iter().zip(parts).zip((FIRST_SEQUENCE..).step_by(MSS.into()))
    {
        let Some(TransportSlice::Tcp(segment)) =
            SlicedPacket::from_ethernet(&arrival.bytes).map_err(wrong)?.transport
        else {
            return Err(wrong("a segment is not TCP"));
        };
        expect_bytes("a segment's payload", segment.payload(), part)?;
        expect("a segment's sequence number", segment.sequence_number(), sequence)?;
        expect("whether its checksum is right", arrival.details.transport_checksum_ok, Some(true))?;
    }
    Ok(format!("one packet comes as {} segments; the adapter takes up to {limit} bytes", arrivals.len()))
}

/// The first frame is dropped, and the others are tagged by turns, so that compression meets a change of tag.
fn actions(fixture: &Fixture<'_>) -> Result<String> {
    let (device, far, mac) = (fixture.device, second_context_pd(fixture)?, fixture.device.mac()?);
    let compression =
        if device.caps().general().cqe_compression() { Compression::Basic } else { Compression::Off };
    let mut queue = [ReceiveQueue::builder(&Pd::new(device)?).compression(compression).create()?];
    let (tir, dropped, passed) =
        (Tir::direct(&queue[0])?, FlowCounter::new(device)?, FlowCounter::new(device)?);
    let from = |number| filter().protocol(Protocol::UDP).source_port(source(number).port());
    let mut flows = vec![Flow::dropping(device, &from(0), Priority::FIRST, &dropped)?];
    for number in [1, 2] {
        let actions = FlowActions::default().tag(FlowTag::new(number.into())?).count(&passed);
        flows.push(Flow::with_actions(&tir, &from(number), Priority::FIRST, actions)?);
    }
    let (mut sender, pool) = (SendQueue::new(&far)?, Pool::new(&far, 1, frame(mac, 0)?.len())?);
    sender.send(pool.take_copy(&frame(mac, 0)?)?)?;
    sender.flush(fixture.options.timeout)?;
    let numbers: Vec<u16> = (0..FRAMES).map(|count| 1 + count / 5 % 2).collect();
    let frames = numbers.iter().map(|&number| frame(mac, number)).collect::<Result<Vec<_>>>()?;
    let arrivals = send_and_receive(fixture, &far, SendQueue::builder(&far), &frames, &mut queue)?;
    let tags = arrivals.iter().map(|arrival| arrival.details.flow_tag.map_or(0, |tag| tag.get() as u16));
    expect("the list of tags", tags.collect(), numbers)?;
    let counts = passed.read()?;
    expect("the frames dropped and passed", (dropped.read()?.packets, counts.packets), (1, FRAMES.into()))?;
    let bytes = frames.iter().map(Vec::len).sum::<usize>();
    Ok(format!(
        "one frame is dropped; {FRAMES} of {bytes} bytes keep their tags, and count as {}",
        counts.bytes
    ))
}

/// The queue that a frame comes back to, in words.
fn receiving_queue(fixture: &Fixture<'_>, from: &Pd, queues: &mut [ReceiveQueue]) -> Result<String> {
    match send_and_receive(
        fixture,
        from,
        SendQueue::builder(from),
        &[frame(fixture.device.mac()?, 0)?],
        queues,
    ) {
        Ok(arrivals) => {
            Ok(format!("one comes to queue {} with hash {:#x}", arrivals[0].queue, arrivals[0].details.hash))
        }
        Err(error) if error.kind() == ErrorKind::TimedOut => Ok("none comes back".into()),
        Err(error) => Err(error),
    }
}

fn to_self(fixture: &Fixture<'_>) -> Result<String> {
    net_raw(fixture.device)?;
    let pd = Pd::new(fixture.device)?;
    let mut queues = queues(&pd, |it| it)?;
    let _flow = Flow::new(&Tir::direct(&queues[0])?, &filter(), Priority::FIRST)?;
    // The answer is most likely that nothing comes, which is not worth the whole timeout.
    let mut options = fixture.options.clone();
    options.timeout = options.timeout.min(super::LONGEST_LOAD);
    receiving_queue(&Fixture { options: &options, ..*fixture }, &pd, &mut queues)
}

/// A TIR that hashes TCP over IPv6 is given UDP over IPv4.
fn unhashed(fixture: &Fixture<'_>) -> Result<String> {
    let (far, config) = (second_context_pd(fixture)?, HashConfig::default());
    let mut queues = queues(&Pd::new(fixture.device)?, |it| it)?;
    let tir = Tir::hashed(Rss::new(&queues, &config)?.table(), &config, TrafficType::Ipv6Tcp)?;
    let _flow = Flow::new(&tir, &filter(), Priority::FIRST)?;
    receiving_queue(fixture, &far, &mut queues)
}
