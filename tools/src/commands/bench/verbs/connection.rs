//! A loopback RC connection that libibverbs creates and drives, by its fastest calls and without locks.

use std::mem::MaybeUninit;

use devx_cmds::explain::VerbsStatus;
use mlx5dv::{LocalAddress, Region, Remote};

use super::ffi::{failure, status};
use super::objects::Objects;
use super::sys;
use crate::failure::{Failure, Outcome};

const POLLED_AT_ONCE: usize = 64;

/// What a request does with its local bytes.
#[derive(Clone, Copy, Debug)]
pub(super) enum Operation {
    Send,
    Write(Remote),
    Read(Remote),
    /// A fetch-add of 1.
    Increment(Remote),
}

/// A request, whose local bytes lie in the connection's region.
#[derive(Clone, Copy, Debug)]
pub(super) struct Transfer {
    pub(super) operation: Operation,
    pub(super) offset: usize,
    pub(super) len: usize,
    pub(super) is_inline: bool,
    pub(super) is_signalled: bool,
    pub(super) tag: u64,
}

/// The sizes of a connection's queues.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sizes {
    pub(super) sends: u32,
    pub(super) receives: u32,
    pub(super) inline_bytes: u32,
}

/// A successful completion.
#[derive(Clone, Copy, Debug)]
pub(super) enum Completed {
    Request { tag: u64 },
    Receive { len: usize },
}

/// An initiator and a target on one completion queue.
pub(super) struct Connection {
    objects: Objects,
    entries: Vec<sys::ibv_sge>,
    receives: Vec<sys::ibv_recv_wr>,
}

/// Unwraps a function pointer that libmlx5 leaves null if it lacks the operation.
fn required<F>(function: Option<F>) -> Outcome<F> {
    function.ok_or_else(|| Failure::device("libmlx5 does not offer this operation through ibv_wr_*"))
}

impl Connection {
    /// `region` holds the local bytes of both ends.
    pub(super) fn new(region: &Region, local: &LocalAddress, sizes: Sizes) -> Outcome<Self> {
        let objects = Objects::new(region, local, sizes)?;
        Ok(Self { objects, entries: Vec::new(), receives: Vec::new() })
    }

    /// Posts the requests under one doorbell.
    #[inline]
    pub(super) fn post(&mut self, mut transfers: impl Iterator<Item = Transfer>) -> Outcome {
        let qp = self.objects.initiator;
        // SAFETY: the queue pair is live, and each entry lies in the region. The region outlives the queue pair,
        // and never hands out a reference to its bytes.
        unsafe {
            required((*qp).wr_start)?(qp);
            let written = transfers.try_for_each(|transfer| {
                let sge = self.objects.region.mr().sge(transfer.offset, transfer.len)?;
                (*qp).wr_id = transfer.tag;
                (*qp).wr_flags = if transfer.is_signalled { sys::IBV_SEND_SIGNALED } else { 0 };
                match transfer.operation {
                    Operation::Send => required((*qp).wr_send)?(qp),
                    Operation::Write(to) => required((*qp).wr_rdma_write)?(qp, to.key.get(), to.address),
                    Operation::Read(from) => required((*qp).wr_rdma_read)?(qp, from.key.get(), from.address),
                    Operation::Increment(at) => {
                        required((*qp).wr_atomic_fetch_add)?(qp, at.key.get(), at.address, 1)
                    }
                }
                if let Some(first) = self.objects.region.mr().host_pointer().filter(|_| transfer.is_inline) {
                    let bytes = first.add(transfer.offset).as_ptr().cast();
                    required((*qp).wr_set_inline_data)?(qp, bytes, sge.len());
                } else {
                    required((*qp).wr_set_sge)?(qp, sge.key().get(), sge.address(), sge.len() as u32);
                }
                Ok(())
            });
            if written.is_err() {
                required((*qp).wr_abort)?(qp);
                return written;
            }
            status(required((*qp).wr_complete)?(qp)).map_err(|errno| failure("post through verbs", errno))
        }
    }

    /// Posts a receive of `len` bytes at each offset.
    #[inline]
    pub(super) fn post_receives(&mut self, offsets: impl Iterator<Item = usize>, len: usize) -> Outcome {
        self.entries.clear();
        for offset in offsets {
            let sge = self.objects.region.mr().sge(offset, len)?;
            self.entries.push(sys::ibv_sge {
                addr: sge.address(),
                length: sge.len() as u32,
                lkey: sge.key().get(),
            });
        }
        self.receives.clear();
        self.receives.reserve(self.entries.len());
        let mut next = std::ptr::null_mut();
        for sg_list in self.entries.iter_mut().rev() {
            self.receives.push(sys::ibv_recv_wr { wr_id: 0, next, sg_list, num_sge: 1 });
            next = self.receives.as_mut_ptr().wrapping_add(self.receives.len() - 1);
        }
        let (qp, mut refused) = (self.objects.target, std::ptr::null_mut());
        // SAFETY: as for `post`. The `next` pointers are valid, as the vector had its capacity before they were taken.
        let code = unsafe { required((*(*qp).context).ops.post_recv)?(qp, next, &raw mut refused) };
        status(code).map_err(|errno| failure("post receives through verbs", errno))
    }

    /// Calls `visit` for each completion that is ready, and returns their number.
    #[inline]
    pub(super) fn poll(&mut self, mut visit: impl FnMut(Completed)) -> Outcome<usize> {
        let (cq, mut room) = (self.objects.cq, [MaybeUninit::<sys::ibv_wc>::uninit(); POLLED_AT_ONCE]);
        // SAFETY: the queue is live, and there is room for that many completions.
        let count = unsafe {
            required((*(*cq).context).ops.poll_cq)?(cq, POLLED_AT_ONCE as i32, room.as_mut_ptr().cast())
        };
        let count = usize::try_from(count).map_err(|_| Failure::device("ibv_poll_cq has failed"))?;
        for completion in room.iter().take(count).map(MaybeUninit::as_ptr) {
            // SAFETY: verbs has filled in the tag and the status, and on a success the rest that is read.
            unsafe {
                if (*completion).status != sys::IBV_WC_SUCCESS {
                    let name = VerbsStatus((*completion).status as u8).name().unwrap_or("an unknown status");
                    return Err(Failure::device(format_args!("a request through verbs ended with {name}")));
                }
                let is_receive = (*completion).opcode == sys::IBV_WC_RECV;
                visit(if is_receive {
                    Completed::Receive { len: (*completion).byte_len as usize }
                } else {
                    Completed::Request { tag: (*completion).wr_id }
                });
            }
        }
        Ok(count)
    }
}
