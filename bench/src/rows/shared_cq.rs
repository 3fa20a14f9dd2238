//! Polling a completion queue that several QPs share, where no two CQEs in a row are for the same one.

use anyhow::Result;
use mlx5dv::Request;
use mlx5dv::prm_layouts::cqe::{Cqe, OpOwn};
use mlx5dv::prm_layouts::values::CqeOpcode;
use mlx5dv::prm_layouts::wqe::BLOCK;
use mlx5dv::raw::{SendRing, SendRingParts};

use super::Row;
use super::raw_queue::{DOORBELL, Rings, send_parts};
use crate::baseline::{Baseline, Queue};
use crate::work::{BATCH, ROUND, Work, check_tags, in_steps, need};

const QUEUES: usize = 8;

pub(super) const ROWS: &[Row] = &[Row::new("poll_shared_x32", SharedCq::start)
    .against("poll_x32")
    .beside(|baseline| super::many_queues::libmlx5_writes(baseline, QUEUES))];

struct SharedCq(Rings<Vec<SendRing>>);

impl SharedCq {
    fn start(queue: Queue) -> Result<Box<dyn Work>> {
        let (whole, blocks) = (send_parts(&queue.view(), DOORBELL)?, ROUND / QUEUES);
        // SAFETY: each ring is its own part of an unused one, and no adapter reads the record that they share.
        let part = |nth: usize| unsafe {
            let ring = whole.ring.add(nth * blocks * BLOCK);
            SendRing::from_raw_parts(SendRingParts { ring, blocks: blocks as u32, ..whole })
        };
        let queues = (0..QUEUES).map(part).collect::<Result<_, _>>()?;
        Ok(Box::new(Self(Rings::new(&queue, DOORBELL, queues)?)))
    }
}

impl Work for SharedCq {
    fn sample(&mut self, baseline: &Baseline) -> Result<f64> {
        let rings = &mut self.0;
        let owner = !(rings.completions.consumed() as usize / ROUND).is_multiple_of(2);
        for nth in 0..ROUND {
            let (queue, mut cqe) = (&mut rings.extra[nth % QUEUES], Cqe::default());
            cqe.set_srqn_uidx((nth % QUEUES) as u32)?.set_wqe_counter(queue.next_index());
            cqe.set_op_own(OpOwn::new().with_opcode(CqeOpcode::REQ).with_owner(owner));
            // SAFETY: no adapter reads the ring, and the completion ring has a free slot for each of a round.
            unsafe {
                queue.post(Request::write(rings.local, rings.remote).tag(nth as u64))?;
                rings.completions.parts().ring.cast().add(nth).write(cqe);
            }
        }
        rings.tag_sum = 0;
        let ns = baseline.time(poll_batches, rings);
        check_tags(rings.tag_sum).map(|()| ns)
    }
}

extern "C" fn poll_batches(rings: &mut Rings<Vec<SendRing>>) {
    in_steps::<BATCH, _>(rings, |rings, _| {
        let (queues, mut sum) = (rings.extra.as_mut_slice(), 0);
        let count = rings.completions.poll(BATCH, |entry| {
            let tag = queues[entry.srqn_uidx() as usize].complete(entry);
            need(tag.is_ok());
            sum += tag.unwrap_or_default();
        });
        need(count == BATCH);
        rings.tag_sum += sum;
    });
}
