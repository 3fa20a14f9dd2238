//! Two connected queue pairs of the safe layer, with memory for both.

use mlx5dv::{
    Access, Buffer, Completion, CompletionError, CompletionQueue, CqError, Device, Pd, Pool, RcBuilder, RcQp,
    Region,
};

use crate::harness::PATIENCE;

pub(crate) const BUFFERS: usize = 128;
pub(crate) const BUFFER_BYTES: usize = 4096;
pub(crate) const REGION_BYTES: usize = 64 << 10;

pub(crate) struct Link {
    pub(crate) pd: Pd,
    pub(crate) here: RcQp,
    pub(crate) here_cq: CompletionQueue,
    pub(crate) there: RcQp,
    pub(crate) there_cq: CompletionQueue,
    pub(crate) pool: Pool,
    pub(crate) region: Region,
}

impl Link {
    pub(crate) fn new(device: &Device) -> Self {
        Self::with(device, |builder| builder)
    }

    /// Rings of 16, unless `choose` says otherwise.
    pub(crate) fn with(device: &Device, choose: impl Fn(RcBuilder<'_>) -> RcBuilder<'_>) -> Self {
        Self::on(Pd::new(device).unwrap(), choose)
    }

    pub(crate) fn on(pd: Pd, choose: impl Fn(RcBuilder<'_>) -> RcBuilder<'_>) -> Self {
        let device = &pd.device().clone();
        let end = || {
            let mut cq = CompletionQueue::new(device, 900).unwrap();
            (choose(RcQp::builder(&pd).send_depth(16).receive_depth(16)).create(&mut cq).unwrap(), cq)
        };
        let ((mut here, here_cq), (mut there, there_cq)) = (end(), end());
        here.connect(&there.endpoint()).unwrap();
        there.connect(&here.endpoint()).unwrap();
        let pool = Pool::new(&pd, BUFFERS, BUFFER_BYTES).unwrap();
        let region = Region::new(&pd, REGION_BYTES, Access::REMOTE).unwrap();
        Self { pd, here, here_cq, there, there_cq, pool, region }
    }

    pub(crate) fn buffer(&self, bytes: &[u8]) -> Buffer {
        self.pool.take_copy(bytes).unwrap()
    }
}

#[track_caller]
pub(crate) fn next(cq: &mut CompletionQueue) -> Completion {
    cq.wait(PATIENCE).map_err(mlx5dv::Error::from).unwrap()
}

#[track_caller]
pub(crate) fn next_failure(cq: &mut CompletionQueue) -> (CompletionError, Option<Buffer>) {
    match cq.wait(PATIENCE) {
        Err(CqError::Failed { error, buffer, .. }) => (error, buffer),
        other => panic!("{other:?} in place of a failure"),
    }
}

/// Bytes that differ from one `seed` to the next, and along their length.
pub(crate) fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let word = (seed + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes();
    (0..len).map(|index| word[index % 8].wrapping_add((index / 8) as u8)).collect()
}
