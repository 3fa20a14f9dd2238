//! RC requests and completions on the raw layer. No adapter reads the rings, so any request is sound to post.

use mlx5dv::{Inline, Request};

use super::Row;
use super::raw_queue::{BLUEFLAME, DOORBELL, Polling, Posting, Rings};
use crate::work::{BATCH, STRIDE, die, in_steps, need};

pub(super) const ROWS: &[Row] = &[
    Row::new("write_x32", |queue| Posting::start(queue, DOORBELL, (), write_batches)),
    Row::new("write_x1_db", |queue| Posting::start(queue, DOORBELL, (), write_singly)),
    Row::new("write_x1_bf", |queue| Posting::start(queue, BLUEFLAME, (), write_singly)),
    Row::new("inline32_x1_bf", |queue| Posting::start(queue, BLUEFLAME, (), send_inline)),
    Row::new("recv_x32", |queue| Posting::start(queue, DOORBELL, (), receive_batches)),
    Row::new("poll_x32", |queue| Polling::start(queue, Some(write_batches), poll_batches)),
    Row::new("poll_empty", |queue| Polling::start(queue, None, poll_empty)),
];

extern "C" fn write_batches(rings: &mut Rings) {
    in_steps::<BATCH, _>(rings, |rings, first| {
        let (local, remote) = (rings.local, rings.remote);
        rings.send.batch(|batch| {
            for nth in first..first + BATCH as u64 {
                let request = Request::write(local.offset(STRIDE * nth), remote.offset(STRIDE * nth));
                // SAFETY: no adapter reads the ring.
                need(unsafe { batch.push(request.tag(nth)) }.is_ok());
            }
        });
    });
}

extern "C" fn write_singly(rings: &mut Rings) {
    in_steps::<1, _>(rings, |rings, nth| {
        let request = Request::write(rings.local.offset(STRIDE * nth), rings.remote.offset(STRIDE * nth));
        // SAFETY: no adapter reads the ring.
        need(unsafe { rings.send.post(request.tag(nth)) }.is_ok());
    });
}

extern "C" fn send_inline(rings: &mut Rings) {
    in_steps::<1, _>(rings, |rings, nth| {
        let address = rings.local.offset(STRIDE * nth).address() as usize;
        // SAFETY: the payload has `STRIDE` bytes for each request, which nothing writes to.
        let bytes = unsafe { &*std::ptr::with_exposed_provenance::<[u8; 32]>(address) };
        // SAFETY: no adapter reads the ring.
        need(unsafe { rings.send.post(Request::send(Inline(bytes)).tag(nth)) }.is_ok());
    });
}

extern "C" fn receive_batches(rings: &mut Rings) {
    in_steps::<BATCH, _>(rings, |rings, first| {
        let local = rings.local;
        rings.receive.batch(|batch| {
            for nth in first..first + BATCH as u64 {
                // SAFETY: no adapter reads the ring.
                need(unsafe { batch.push(nth, local.offset(STRIDE * nth)) }.is_ok());
            }
        });
    });
}

#[inline(always)]
fn poll(rings: &mut Rings, expected: usize) {
    let mut sum = 0;
    match rings.completions.poll_queue(&mut rings.send, BATCH, |tag, _| sum += tag) {
        Ok(0) => need(expected == 0),
        Ok(count) => {
            need(count == expected);
            rings.tag_sum += sum;
        }
        Err(_) => die(),
    }
}

extern "C" fn poll_batches(rings: &mut Rings) {
    in_steps::<BATCH, _>(rings, |rings, _| poll(rings, BATCH));
}

extern "C" fn poll_empty(rings: &mut Rings) {
    in_steps::<1, _>(rings, |rings, _| poll(rings, 0));
}
