//! Requests that wait for a completion queue, or let a managed queue go on. They count as MLNX_OFED 4's libmlx5 does.

use prm_layouts::doorbell::record::CQ_INDEX_MASK;
use prm_layouts::ids::{Cqn, Qpn};
use prm_layouts::values::WqeOpcode;
use prm_layouts::wqe::{EnableSegment, WaitSegment};

use super::operation::Effect;
use super::writer::{Segments, Writer};
use super::{CompletionKind, Offloads, Operation, OperationError, Request};

/// A WAIT.
#[derive(Clone, Copy, Debug)]
pub struct Wait(WaitSegment);

/// A SEND_ENABLE or RECV_ENABLE, for the raw rings.
#[derive(Clone, Copy, Debug)]
pub struct Enable(EnableSegment);

macro_rules! with_one_segment {
    ($($Type:ty),*) => {$(
        impl Segments for $Type {
            #[inline(always)]
            fn max_units(&self) -> usize {
                1
            }

            #[inline(always)]
            fn write(&self, writer: &mut Writer) {
                writer.put(self.0);
            }
        }
    )*};
}

with_one_segment!(Wait, Enable);

impl Operation for Wait {}

impl Effect for Wait {
    const KIND: CompletionKind = CompletionKind::Wait;

    #[inline(always)]
    fn admit(&mut self, _: usize, queue: &Offloads) -> Result<(), OperationError> {
        let cq = self.0.cqn();
        if queue.waits_on.contains(&cq) { Ok(()) } else { Err(OperationError::WaitNotEnabled { cq }) }
    }
}

impl Request<Wait, ()> {
    /// Holds back all later requests of its queue until `cq` has had `count` CQEs since it was made, polled or not.
    /// The count wraps at 2^24, so it must be within 2^23 of the queue's own when the WAIT runs.
    ///
    /// It needs a queue pair that [waits on](crate::RcBuilder::waits_on) that queue, or a raw one that is
    /// [cross-channel](crate::raw::QpBuilder::cross_channel).
    #[doc(alias("IBV_EXP_WR_CQE_WAIT", "MLX5_OPCODE_WAIT", "CORE-Direct"))]
    #[inline(always)]
    pub fn wait(cq: Cqn, count: u32) -> Self {
        let mut segment = *WaitSegment::default().set_cqn(cq);
        // The mask makes it fit.
        _ = segment.set_max_index(count.wrapping_sub(1) & CQ_INDEX_MASK);
        Self::of(WqeOpcode::WAIT, Wait(segment), ())
    }
}

impl Request<Enable, ()> {
    /// Lets the adapter fetch and run the first `count` WQEs of `qp`'s managed send queue. The count starts when the
    /// queue is made or reset, and wraps. No public source settles whether a WQE of several blocks counts once;
    /// `devx selftest` asks.
    ///
    /// It needs a [cross-channel](crate::raw::QpBuilder::cross_channel) queue pair. The adapter runs whatever lies in
    /// the managed ring when it gets there, so by then those WQEs must have been posted, and the count must not go
    /// back. That is part of [lending memory](crate::raw::SendRing#lending-memory), and why no safe queue takes it.
    #[doc(alias("IBV_EXP_WR_SEND_ENABLE", "MLX5_OPCODE_SEND_EN"))]
    #[inline(always)]
    pub fn send_enable(qp: Qpn, count: u16) -> Self {
        Self::enable(WqeOpcode::SEND_ENABLE, qp, count)
    }

    /// Like [`send_enable`](Self::send_enable), for the first `count` receives of a managed receive queue. Until then a
    /// message finds no receive.
    #[doc(alias("IBV_EXP_WR_RECV_ENABLE", "RECV_ENABLE"))]
    #[inline(always)]
    pub fn receive_enable(qp: Qpn, count: u16) -> Self {
        Self::enable(WqeOpcode::RECV_ENABLE, qp, count)
    }

    #[inline(always)]
    fn enable(opcode: WqeOpcode, qp: Qpn, count: u16) -> Self {
        Self::of(opcode, Enable(*EnableSegment::default().set_qpn(qp).set_max_index(count)), ())
    }
}
