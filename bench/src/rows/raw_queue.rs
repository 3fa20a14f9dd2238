//! Raw rings over a queue that libmlx5 has made, and the two kinds of row that run on them.

use anyhow::{Result, ensure};
use mlx5dv::prm_layouts::cqe::Cqe;
use mlx5dv::prm_layouts::doorbell::uar;
use mlx5dv::prm_layouts::ids::{MemoryKey, Qpn};
use mlx5dv::prm_layouts::wqe::{MAX_UNITS, UNIT};
use mlx5dv::raw::{
    CompletionRing, CompletionRingParts, ReceiveRing, ReceiveRingParts, RegisterKind, SendRing, SendRingParts,
};
use mlx5dv::{Remote, Sge};

use crate::baseline::{Baseline, Queue, View};
use crate::work::{ROUND, Work, check_tags};

/// The 8-byte doorbell as libmlx5 and the floor ring it: on a write-combining register, between two fences.
pub(super) const DOORBELL: RegisterKind = RegisterKind::WriteCombining { half: uar::SEND_STRIDE };
pub(super) const BLUEFLAME: RegisterKind = RegisterKind::BlueFlame { half: uar::SEND_STRIDE };

/// What a round works on. `extra` is whatever else its row needs.
pub(super) struct Rings<X = ()> {
    pub(super) send: SendRing,
    pub(super) receive: ReceiveRing,
    pub(super) completions: CompletionRing,
    pub(super) local: Sge,
    pub(super) remote: Remote,
    pub(super) tag_sum: u64,
    pub(super) extra: X,
}

pub(super) type Round<X = ()> = extern "C" fn(&mut Rings<X>);

pub(super) fn send_parts(view: &View, register_kind: RegisterKind) -> Result<SendRingParts> {
    Ok(SendRingParts {
        qpn: Qpn::new(view.qpn)?,
        ring: view.send_ring,
        blocks: view.send_blocks,
        max_wqe_bytes: MAX_UNITS * UNIT,
        record: view.record,
        register: view.doorbell,
        register_kind,
    })
}

impl<X> Rings<X> {
    pub(super) fn new(queue: &Queue, register_kind: RegisterKind, extra: X) -> Result<Self> {
        let (view, slots) = (queue.view(), ROUND as u32);
        let receive = ReceiveRingParts { ring: view.receive_ring, slots, stride: UNIT, record: view.record };
        let completions = CompletionRingParts {
            ring: view.cq_ring,
            slots,
            stride: size_of::<Cqe>(),
            record: view.cq_record,
        };
        // SAFETY: the queue is unused, is left to these rings, and is never destroyed.
        unsafe {
            Ok(Self {
                send: SendRing::from_raw_parts(send_parts(&view, register_kind)?)?,
                receive: ReceiveRing::from_raw_parts(receive)?,
                completions: CompletionRing::from_raw_parts(completions)?,
                local: Sge::new(view.local, view.len as usize, MemoryKey::new(view.lkey))?,
                remote: Remote { address: view.remote, key: MemoryKey::new(view.rkey) },
                tag_sum: 0,
                extra,
            })
        }
    }
}

/// Measures a round of posts, then completes them as the libmlx5 loops do.
pub(super) struct Posting<X = ()> {
    queue: Queue,
    rings: Rings<X>,
    round: Round<X>,
}

impl<X: 'static> Posting<X> {
    pub(super) fn start(
        queue: Queue,
        kind: RegisterKind,
        extra: X,
        round: Round<X>,
    ) -> Result<Box<dyn Work>> {
        Ok(Box::new(Self { queue, rings: Rings::new(&queue, kind, extra)?, round }))
    }
}

impl<X> Work for Posting<X> {
    fn sample(&mut self, baseline: &Baseline) -> Result<f64> {
        let ns = baseline.time(self.round, &mut self.rings);
        self.queue.fabricate();
        let (Rings { send, receive, completions, .. }, mut sum) = (&mut self.rings, 0);
        let count = if receive.room() == 0 {
            completions.poll_queue(receive, ROUND, |tag, _| sum += tag)?
        } else {
            completions.poll_queue(send, ROUND, |tag, _| sum += tag)?
        };
        ensure!(count == ROUND, "{count} requests of a round have completed");
        check_tags(sum).map(|()| ns)
    }

    fn queue(&self) -> Option<Queue> {
        Some(self.queue)
    }
}

/// Measures a round of polls, for the requests of `post` if there is one.
pub(super) struct Polling {
    queue: Queue,
    rings: Rings,
    post: Option<Round>,
    round: Round,
}

impl Polling {
    pub(super) fn start(queue: Queue, post: Option<Round>, round: Round) -> Result<Box<dyn Work>> {
        Ok(Box::new(Self { queue, rings: Rings::new(&queue, DOORBELL, ())?, post, round }))
    }
}

impl Work for Polling {
    fn sample(&mut self, baseline: &Baseline) -> Result<f64> {
        if let Some(post) = self.post {
            post(&mut self.rings);
            self.queue.fabricate();
        }
        self.rings.tag_sum = 0;
        let ns = baseline.time(self.round, &mut self.rings);
        self.post.map_or(Ok(()), |_| check_tags(self.rings.tag_sum)).map(|()| ns)
    }

    fn queue(&self) -> Option<Queue> {
        Some(self.queue)
    }
}
