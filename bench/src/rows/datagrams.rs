//! UD sends on the raw layer. No adapter reads the rings, so any request is sound to post.

use anyhow::Result;
use mlx5dv::raw::RegisterKind;
use mlx5dv::{Peer, QKey, Request};

use super::Row;
use super::raw_queue::{BLUEFLAME, DOORBELL, Posting, Rings, Round};
use crate::baseline::Queue;
use crate::work::{BATCH, STRIDE, Work, in_steps, need};

pub(super) const ROWS: &[Row] = &[
    Row::new("ud_x32", |queue| start(queue, DOORBELL, send_batches)),
    Row::new("ud_x1_bf", |queue| start(queue, BLUEFLAME, send_singly)),
];

fn start(queue: Queue, kind: RegisterKind, round: Round<Peer<QKey>>) -> Result<Box<dyn Work>> {
    let vector = queue.view().address_vector;
    Posting::start(queue, kind, Peer::from_vector(vector, vector.dqp_dct(), QKey::new(vector.qkey())?), round)
}

extern "C" fn send_batches(rings: &mut Rings<Peer<QKey>>) {
    in_steps::<BATCH, _>(rings, |rings, first| {
        let (local, peer) = (rings.local, rings.extra);
        rings.send.batch(|batch| {
            for nth in first..first + BATCH as u64 {
                let request = Request::send(local.offset(STRIDE * nth)).to(&peer);
                // SAFETY: no adapter reads the ring.
                need(unsafe { batch.push(request.tag(nth)) }.is_ok());
            }
        });
    });
}

extern "C" fn send_singly(rings: &mut Rings<Peer<QKey>>) {
    in_steps::<1, _>(rings, |rings, nth| {
        let request = Request::send(rings.local.offset(STRIDE * nth)).to(&rings.extra);
        // SAFETY: no adapter reads the ring.
        need(unsafe { rings.send.post(request.tag(nth)) }.is_ok());
    });
}
