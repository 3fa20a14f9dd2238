//! WAIT, the ENABLEs and managed queues.

use std::time::Duration;

use prm_layouts::values::WqeOpcode;
use prm_layouts::wqe::{BLOCK, ControlOptions, ControlSegment, RemoteSegment, UNIT};

use super::looped::{Looped, failure};
use super::pair::Pair;
use super::{Check, Fixture, expect, expect_bytes, wrong};
use crate::error::Result;
use crate::memory::{Pd, Region};
use crate::queue::{CompletionQueue, CqError};
use crate::raw::{QpBuilder, RegisteredWqes};
use crate::request::{Inline, Request};
use crate::transport::RcQp;
use crate::values::Access;

pub(super) const CHECKS: &[Check] = &[
    ("WAIT", wait),
    ("SEND_ENABLE", send_enable),
    ("RECV_ENABLE", receive_enable),
    ("question: SEND_ENABLE count", enable_count),
    ("question: managed WQE rewritten", rewritten_before_enable),
    ("question: posted WQE rewritten", rewritten_after_doorbell),
    ("question: NOP with segments", long_nop),
];

/// A request that has not completed after this long is taken to be held back.
const QUIET: Duration = Duration::from_millis(50);
const WORD: &[u8; 8] = b"released";

/// Every public program waits on a CQ that ignores overrun. This one does not.
fn wait(fixture: &Fixture<'_>) -> Result<String> {
    let (mut other, mut cq) = (Pair::new(fixture)?, CompletionQueue::new(fixture.device, 512)?);
    let mut qp = RcQp::builder(&other.pd).waits_on(&other.cq).create(&mut cq)?;
    let mut peer_cq = CompletionQueue::new(fixture.device, 512)?;
    let mut peer = RcQp::new(&other.pd, &mut peer_cq)?;
    qp.connect_loopback(&mut peer)?;

    qp.post(Request::wait(other.cq.number(), 2).unsignalled())?;
    qp.post(Request::write(Inline(WORD), other.region.remote()))?;
    other.run(Request::nop())?;
    match cq.wait(QUIET) {
        Err(CqError::TimedOut { .. }) => {}
        Ok(_) => return Err(wrong("a WAIT for two CQEs has ended after one")),
        Err(error) => return Err(error.into()),
    }
    other.run(Request::nop())?;
    for _ in 0..2 {
        fixture.next(&mut cq)?;
    }
    expect_bytes("what was written", &other.region.to_vec(0, WORD.len())?, WORD).map(|()| String::new())
}

/// A queue pair that waits and enables, and one that it acts on.
struct Queues {
    master: Looped,
    other: Looped,
    /// Declared, and so dropped, after the queue pairs.
    region: Region,
    pd: Pd,
}

impl Queues {
    fn new(fixture: &Fixture<'_>, choose: impl FnOnce(QpBuilder<'_>) -> QpBuilder<'_>) -> Result<Self> {
        let pd = Pd::new(fixture.device)?;
        let master = Looped::new(fixture, &pd, |builder| builder.cross_channel())?;
        let (other, region) =
            (Looped::new(fixture, &pd, choose)?, Region::new(&pd, 2 * BLOCK, Access::REMOTE)?);
        Ok(Self { master, other, region, pd })
    }

    /// Posts a WRITE of `data` to the region's start, on the other queue pair.
    fn post_write(&mut self, tag: u64, data: &[u8]) -> Result<()> {
        // SAFETY: it has no local memory, and the region lends no reference.
        Ok(unsafe {
            self.other.rings.send.post(Request::write(Inline(data), self.region.remote()).tag(tag))
        }?)
    }

    /// # Safety
    /// The other queue pair has that many WQEs.
    unsafe fn enable_sends(&mut self, count: u16) -> Result<()> {
        // SAFETY: the caller makes the same promise.
        unsafe { self.master.rings.send.post(Request::send_enable(self.other.qp.number(), count))? };
        self.master.next().map(drop)
    }

    /// Has the master move the target of the other's WRITE `index` on by a word.
    ///
    /// # Safety
    /// That WRITE is from [`post_write`](Self::post_write), and is held back.
    unsafe fn redirect(&mut self, index: u16) -> Result<RegisteredWqes> {
        let moved: RemoteSegment = self.region.remote().at(WORD.len() as u64, WORD.len())?.segment();
        let moved: [u8; UNIT] = zerocopy::transmute!(moved);
        // SAFETY: `ds` stays, and either target lies in the region, whichever of them the adapter takes.
        let wqes = unsafe { self.other.rings.send.register_wqes(&self.pd)? };
        let place = wqes.remote(index, size_of::<ControlSegment>(), UNIT)?;
        // SAFETY: as above.
        unsafe { self.master.rings.send.post(Request::write(Inline(&moved), place))? };
        self.master.next().map(|_| wqes)
    }

    /// What has become of a WRITE that was [redirected](Self::redirect).
    fn outcome(&mut self) -> Result<String> {
        if let Some(answer) = failure(self.other.next())? {
            return Ok(answer);
        }
        let is_moved = self.region.to_vec(WORD.len(), WORD.len())? == WORD;
        Ok(format!("the adapter runs the {} bytes", if is_moved { "new" } else { "old" }))
    }
}

fn send_enable(fixture: &Fixture<'_>) -> Result<String> {
    let mut it = Queues::new(fixture, |builder| builder.managed_sends())?;
    (1..=2).try_for_each(|tag| it.post_write(tag, WORD))?;
    for count in 1..=2 {
        expect("what completes before it is enabled", it.other.next_within(QUIET)?, None)?;
        // SAFETY: it has two.
        unsafe { it.enable_sends(count)? };
        expect("the request that was enabled", it.other.next()?, count.into())?;
    }
    expect_bytes("what was written", &it.region.to_vec(0, WORD.len())?, WORD).map(|()| String::new())
}

fn receive_enable(fixture: &Fixture<'_>) -> Result<String> {
    let mut it = Queues::new(fixture, |builder| builder.managed_receives())?;
    let (into, managed) = (it.region.mr().sge(0, WORD.len())?, it.other.qp.number());
    let receives = it.other.rings.receive.as_mut().ok_or_else(|| wrong("it has no receive ring"))?;
    // SAFETY: the region outlives the queue pair, and lends no reference.
    unsafe {
        receives.post(1, into)?;
        it.other.rings.send.post(Request::send(Inline(WORD)).unsignalled())?;
    }
    expect("what completes before it is enabled", it.other.next_within(QUIET)?, None)?;
    // SAFETY: one receive has been posted.
    unsafe { it.master.rings.send.post(Request::receive_enable(managed, 1))? };
    it.master.next()?;
    expect("the receive that was enabled", it.other.next()?, 1)?;
    expect_bytes("what was received", &it.region.to_vec(0, WORD.len())?, WORD).map(|()| String::new())
}

/// MLNX_OFED 4's libmlx5 counts WQEs, a doorbell record counts blocks, and the other programs have only WQEs of one.
fn enable_count(fixture: &Fixture<'_>) -> Result<String> {
    let mut it = Queues::new(fixture, |builder| builder.managed_sends())?;
    it.post_write(1, &[0; BLOCK])?;
    it.post_write(2, WORD)?;
    // SAFETY: it has two WQEs, of which the first has two blocks.
    unsafe { it.enable_sends(2)? };
    it.other.next()?;
    Ok(format!("it counts {}", if it.other.next_within(QUIET)?.is_some() { "WQEs" } else { "blocks" }))
}

/// Whether the adapter fetches a WQE together with the one before it, which is enabled.
fn rewritten_before_enable(fixture: &Fixture<'_>) -> Result<String> {
    let mut it = Queues::new(fixture, |builder| builder.managed_sends())?;
    (1..=2).try_for_each(|tag| it.post_write(tag, WORD))?;
    // SAFETY: it has two WRITEs, and the second is changed before it is enabled.
    let _wqes = unsafe {
        it.enable_sends(1)?;
        it.other.next()?;
        let wqes = it.redirect(1)?;
        it.enable_sends(2)?;
        wqes
    };
    it.outcome()
}

/// Whether the adapter fetches past a WAIT on a queue that is not managed.
fn rewritten_after_doorbell(fixture: &Fixture<'_>) -> Result<String> {
    let mut it = Queues::new(fixture, |builder| builder.cross_channel())?;
    // SAFETY: a WAIT names no memory.
    unsafe { it.other.rings.send.post(Request::wait(it.master.cq.number(), 1).unsignalled())? };
    it.post_write(1, WORD)?;
    expect("what completes behind a WAIT", it.other.next_within(QUIET)?, None)?;
    // SAFETY: the WAIT holds it back until the change has completed.
    let _wqes = unsafe { it.redirect(1)? };
    it.outcome()
}

/// A conditional starts as such a NOP. RedN posts them, but with firmware's checks of WQEs turned off.
fn long_nop(fixture: &Fixture<'_>) -> Result<String> {
    let mut it = Queues::new(fixture, |builder| builder)?;
    let (to, from) = (it.region.remote().at(0, 1)?.segment(), it.region.mr().sge(1, 1)?.segment());
    let nop =
        Request::custom(WqeOpcode::NOP, 0).with_options(ControlOptions::new().with_imm(1)).signalled(true);
    // SAFETY: the region outlives the queue pair, and lends no reference.
    unsafe { it.other.rings.send.post(nop.segment(&to).segment(&from))? };
    Ok(failure(it.other.next())?.unwrap_or_else(|| "it completes".into()))
}
