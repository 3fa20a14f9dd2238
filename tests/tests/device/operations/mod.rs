//! The requests that verbs lacks: memcpy, DUMP, wide atomics, WAIT and the ENABLEs.

pub(crate) mod cross_channel;
pub(crate) mod dump;
pub(crate) mod lock_table;
pub(crate) mod memcpy;
pub(crate) mod wide_atomics;

use mlx5dv::raw::{CompletionRing, Cq, CqBuilder, PollError, Qp, QpBuilder, QpRings};
use mlx5dv::{CompletionQueue, ConnectOptions, DcInitiator, DcKey, DcTarget, Pd, Peer, SharedQueue};
use prm_layouts::values::CqeSyndrome;

/// A raw queue pair that is connected to itself, on a completion queue of its own.
struct Looped {
    qp: Qp,
    rings: QpRings,
    cq: Cq,
    completions: CompletionRing,
}

impl Looped {
    fn new(pd: &Pd, choose: impl FnOnce(QpBuilder<'_>) -> QpBuilder<'_>) -> Self {
        let mut it = Self::unconnected(pd, choose);
        it.qp.connect(&it.qp.endpoint(), &ConnectOptions::default()).unwrap();
        it
    }

    /// It has 64 send blocks.
    fn unconnected(pd: &Pd, choose: impl FnOnce(QpBuilder<'_>) -> QpBuilder<'_>) -> Self {
        let (cq, completions) = CqBuilder::new(pd.device(), 128).create().unwrap();
        let (qp, rings) = choose(QpBuilder::new(pd, &cq).send_blocks(64).receive_slots(8)).create().unwrap();
        Self { qp, rings, cq, completions }
    }

    /// The tag of the next completion; with its syndrome, if it has failed.
    fn next(&mut self) -> Result<u64, (u64, CqeSyndrome)> {
        match crate::raw::next(&mut self.completions, &mut self.rings) {
            Ok((tag, _)) => Ok(tag),
            Err(PollError::Failed(error)) => Err((error.tag(), error.syndrome())),
            Err(error) => panic!("{error}"),
        }
    }
}

/// A DC initiator and a target of the same domain.
struct DcLink {
    qp: DcInitiator,
    peer: Peer<DcKey>,
    cq: CompletionQueue,
    target: DcTarget,
}

impl DcLink {
    fn new(pd: &Pd) -> Self {
        let mut cq = CompletionQueue::new(pd.device(), 512).unwrap();
        let target = DcTarget::new(pd, &mut cq, &SharedQueue::new(pd, 1).unwrap(), DcKey(7)).unwrap();
        let qp = DcInitiator::new(pd, &mut cq).unwrap();
        Self { peer: qp.peer(&target.endpoint(), DcKey(7)).unwrap(), qp, cq, target }
    }
}
