//! UMRs and copies on the raw layer. No adapter reads the rings, so any request is sound to post.

use anyhow::Result;
use mlx5dv::raw::DmaMemcpy;
use mlx5dv::{Access, MemoryKey, Request, Sge};

use super::Row;
use super::raw_queue::{DOORBELL, Posting, Rings};
use crate::baseline::{Queue, View};
use crate::work::{BATCH, STRIDE, Work, die, in_steps, need};

pub(super) const ROWS: &[Row] = &[Row::new("umr_x32", start_umrs), Row::new("memcpy_x32", start_copies)];

/// The second entry of a UMR's list, or the destination of a copy.
fn second_buffer(view: &View) -> Result<Sge> {
    Ok(Sge::new(view.remote, view.len as usize, MemoryKey::new(view.lkey))?)
}

fn start_umrs(queue: Queue) -> Result<Box<dyn Work>> {
    let view = queue.view();
    Posting::start(queue, DOORBELL, (MemoryKey::new(view.offload_key), second_buffer(&view)?), umr_batches)
}

extern "C" fn umr_batches(rings: &mut Rings<(MemoryKey, Sge)>) {
    const RIGHTS: Access = Access::LOCAL_WRITE.union(Access::REMOTE_READ).union(Access::REMOTE_WRITE);
    in_steps::<BATCH, _>(rings, |rings, first| {
        let (local, (key, second)) = (rings.local, rings.extra);
        rings.send.batch(|batch| {
            for nth in first..first + BATCH as u64 {
                let list = [local.offset(STRIDE * nth), second.offset(STRIDE * nth)];
                // SAFETY: no adapter reads the ring.
                need(unsafe { batch.push(Request::umr(key).access(RIGHTS).list(&list).tag(nth)) }.is_ok());
            }
        });
    });
}

fn start_copies(queue: Queue) -> Result<Box<dyn Work>> {
    let view = queue.view();
    let scratch = Sge::new(view.local, view.len as usize, MemoryKey::new(view.offload_key))?;
    Posting::start(
        queue,
        DOORBELL,
        (DmaMemcpy::new(scratch, usize::MAX)?, second_buffer(&view)?),
        copy_batches,
    )
}

extern "C" fn copy_batches(rings: &mut Rings<(DmaMemcpy, Sge)>) {
    in_steps::<BATCH, _>(rings, |rings, first| {
        let (from, (memcpy, to)) = (rings.local, rings.extra);
        rings.send.batch(|batch| {
            for nth in first..first + BATCH as u64 {
                let request =
                    Request::memcpy_sges(&memcpy, to.offset(STRIDE * nth), from.offset(STRIDE * nth));
                // SAFETY: no adapter reads the ring.
                need(unsafe { batch.push(request.unwrap_or_else(|_| die()).tag(nth)) }.is_ok());
            }
        });
    });
}
