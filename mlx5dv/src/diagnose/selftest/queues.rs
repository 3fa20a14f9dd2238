//! Checks of the queues that GPU-initiated networking uses, and of changes to a live queue pair.

use prm_layouts::wqe::BLOCK;

use super::pair::{DEPTH, LONG, Pair};
use super::{Check, Fixture, expect, expect_bytes, pattern, wrong};
use crate::address::ConnectOptions;
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::{Pages, Pd, Region};
use crate::raw::{Cq, CqBuilder, PollError, Qp, QpBuilder, SendRing};
use crate::request::{Inline, Request};
use crate::transport::RcQp;
use crate::values::{Access, GidKind, PortState};

pub(super) const CHECKS: &[Check] = &[
    ("CQ that ignores overrun", overrun),
    ("collapsed CQ", collapsed),
    ("queues in the caller's memory", callers_memory),
    ("no doorbell record", without_record),
    ("live UDP source port", udp_source_port),
    ("live LAG port", lag_port),
    ("question: long WQE without record", long_wqe_without_record),
];

/// Enough WRITEs to go round every ring several times.
const WRITES: u64 = 4 * DEPTH as u64;
const WORD: usize = size_of::<u64>();

/// A queue pair that is connected to itself, and writes numbers to its own region.
struct Writer {
    _qp: Qp,
    ring: SendRing,
    region: Region,
}

impl Writer {
    fn new(fixture: &Fixture<'_>, cq: &Cq) -> Result<Self> {
        Self::of(Self::builder(&Pd::new(fixture.device)?, cq))
    }

    fn builder<'a>(pd: &'a Pd, cq: &'a Cq) -> QpBuilder<'a> {
        QpBuilder::new(pd, cq).send_blocks(DEPTH).receive_slots(0)
    }

    fn of(builder: QpBuilder<'_>) -> Result<Self> {
        let (mut qp, rings) = builder.create()?;
        let force_loopback = qp.local_address().port.state != PortState::Active;
        qp.connect(&qp.endpoint(), &ConnectOptions { force_loopback, ..ConnectOptions::default() })?;
        let region = Region::new(qp.pd(), WORD, Access::REMOTE_WRITE)?;
        Ok(Self { _qp: qp, ring: rings.send, region })
    }

    /// Writes `number`, which is also the tag.
    fn post(&mut self, number: u64) -> Result<()> {
        let bytes = number.to_ne_bytes();
        // SAFETY: the data is in the WQE, and the target is a region.
        Ok(unsafe { self.ring.post(Request::write(Inline(&bytes), self.region.remote()).tag(number)) }?)
    }

    /// Posts `burst` WRITEs at a time, and has `poll` give the latest tag until it is that of the last.
    fn run(
        &mut self,
        fixture: &Fixture<'_>,
        burst: usize,
        mut poll: impl FnMut(&mut SendRing) -> Result<Option<u64>, PollError>,
    ) -> Result<String> {
        for last in (0..=WRITES).step_by(burst).skip(1) {
            (last + 1 - burst as u64..=last).try_for_each(|number| self.post(number))?;
            wait(fixture, || Ok(poll(&mut self.ring)? == Some(last)))?;
            expect("what was written", self.region.load(0)?, last)?;
        }
        Ok(format!("{WRITES} writes"))
    }
}

fn wait(fixture: &Fixture<'_>, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let deadline = Deadline::after(fixture.options.timeout);
    while !is_done()? {
        if deadline.has_passed() {
            let message = format!("the writes have not completed in {:?}", fixture.options.timeout);
            return Err(Error::new(ErrorKind::TimedOut, message));
        }
        std::thread::yield_now();
    }
    Ok(())
}

fn overrun(fixture: &Fixture<'_>) -> Result<String> {
    const SLOTS: usize = DEPTH / 4;
    let (cq, mut completions) = CqBuilder::new(fixture.device, SLOTS - 1).ignore_overrun().create()?;
    let mut writer = Writer::new(fixture, &cq)?;
    let written = writer.run(fixture, SLOTS / 2, |ring| {
        let mut latest = None;
        completions.poll_queue(ring, SLOTS, |tag, _| latest = Some(tag)).map(|_| latest)
    })?;

    // The last WRITE lands after the others have gone round the ring twice.
    let last = 2 * SLOTS as u64 + 1;
    (1..=last).try_for_each(|number| writer.post(number))?;
    wait(fixture, || Ok(writer.region.load(0)? == last && is_lapped(&cq, last)?))?;
    expect("the status of the CQ", cq.query()?.status(), 0)?;
    match completions.poll(1, |_| ()) {
        Err(PollError::Lapped) => Ok(format!("{written}, and a lap is noticed")),
        other => Err(wrong(format_args!("a poll after a lap gives {other:?}"))),
    }
}

/// Whether the adapter has written `unread` CQEs beyond those of a [run](Writer::run).
fn is_lapped(cq: &Cq, unread: u64) -> Result<bool> {
    Ok(u64::from(cq.query()?.producer_counter()) >= WRITES + unread)
}

fn collapsed(fixture: &Fixture<'_>) -> Result<String> {
    let (cq, mut slot) = CqBuilder::new(fixture.device, 1).collapsed().create()?;
    Writer::new(fixture, &cq)?.run(fixture, DEPTH, |ring| slot.poll_queue(ring))
}

fn callers_memory(fixture: &Fixture<'_>) -> Result<String> {
    let (pd, builder) = (Pd::new(fixture.device)?, CqBuilder::new(fixture.device, DEPTH));
    let mut cq_pages = Pages::new(builder.memory_size()?)?;
    // SAFETY: the pages are declared before their queue, and so outlive it.
    let (cq, mut completions) = unsafe { builder.memory((&mut *cq_pages).into()) }.create()?;
    let builder = Writer::builder(&pd, &cq);
    let mut qp_pages = Pages::new(builder.memory_size()?)?;
    // SAFETY: likewise.
    let mut writer = Writer::of(unsafe { builder.memory((&mut *qp_pages).into()) })?;
    writer.run(fixture, DEPTH, |ring| {
        let mut latest = None;
        completions.poll_queue(ring, DEPTH, |tag, _| latest = Some(tag)).map(|_| latest)
    })
}

fn pair_without_record(fixture: &Fixture<'_>) -> Result<Pair> {
    Pair::with(fixture, |builder| builder.without_doorbell_record(), RcQp::connect_loopback)
}

fn write_and_compare(pair: &mut Pair, seed: usize) -> Result<()> {
    let data = pattern(seed, LONG);
    pair.run(Request::write(pair.pool.take_copy(&data)?, pair.region.remote()))?;
    expect_bytes("what was written", &pair.region.to_vec(0, LONG)?, &data)
}

fn without_record(fixture: &Fixture<'_>) -> Result<String> {
    let mut pair = pair_without_record(fixture)?;
    (0..WRITES as usize).try_for_each(|seed| write_and_compare(&mut pair, seed))?;
    Ok(format!("{WRITES} writes"))
}

/// The doorbell names a WQE's first block and its size. Public programs ring that way only for WQEs of one block.
fn long_wqe_without_record(fixture: &Fixture<'_>) -> Result<String> {
    let (mut pair, data) = (pair_without_record(fixture)?, pattern(0, 2 * BLOCK));
    Ok(match pair.run(Request::write(Inline(&data), pair.region.remote())) {
        Ok(_) if pair.region.to_vec(0, data.len())? == data => "it runs".into(),
        Ok(_) => "it completes, with wrong data".into(),
        Err(error) if error.kind() == ErrorKind::TimedOut => "it does not complete".into(),
        Err(error) => {
            format!("it fails with {}", error.completion().ok_or_else(|| wrong(&error))?.syndrome())
        }
    })
}

fn udp_source_port(fixture: &Fixture<'_>) -> Result<String> {
    const PORTS: [u16; 2] = [0xc123, 0xfedc];
    let mut pair = Pair::new(fixture)?;
    if pair.here.local_address().gid.kind != GidKind::RoceV2 {
        return Err(Error::unsupported("the port does not use RoCE v2"));
    }
    for port in PORTS {
        pair.here.set_udp_source_port(port)?;
        expect("the port in the context", pair.here.query()?.primary_address_path().udp_sport(), port)?;
        write_and_compare(&mut pair, port.into())?;
    }
    Ok(format!("{} changes", PORTS.len()))
}

fn lag_port(fixture: &Fixture<'_>) -> Result<String> {
    let (mut pair, ports) = (Pair::new(fixture)?, fixture.device.caps().general().num_lag_ports());
    for port in 1..=ports.max(1) {
        pair.here.set_lag_port(port)?;
        expect("the port in the context", pair.here.lag_port()?.map(|it| it.configured), Some(port))?;
        write_and_compare(&mut pair, port.into())?;
    }
    Ok(format!("{ports} ports"))
}
