//! The other side of `devx bench --verbs`: a loopback connection that libibverbs makes and drives, by its fastest
//! calls and without locks. It serves that program, and is no part of this crate's API.

mod setup;

use std::mem::MaybeUninit;

use devx_cmds::explain::VerbsStatus;

use self::setup::Objects;
use crate::backend::libmlx5::{status, sys};
use crate::device::LocalAddress;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::{Region, Remote};

const POLLED_AT_ONCE: usize = 64;

/// What a request does with its local bytes.
#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Send,
    Write(Remote),
    Read(Remote),
    /// A fetch-add of 1.
    Increment(Remote),
}

/// A request, whose local bytes lie in the connection's region.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub operation: Operation,
    pub offset: usize,
    pub len: usize,
    pub is_inline: bool,
    pub is_signalled: bool,
    pub tag: u64,
}

/// The sizes of a connection's queues.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub sends: u32,
    pub receives: u32,
    pub inline_bytes: u32,
}

/// An initiator and a target on one completion queue.
#[expect(missing_debug_implementations, reason = "it holds only C structures")]
pub struct Loopback {
    objects: Objects,
    entries: Vec<sys::ibv_sge>,
    receives: Vec<sys::ibv_recv_wr>,
}

/// A function of a structure that libmlx5 has filled in.
fn offered<F>(function: Option<F>) -> Result<F> {
    function.ok_or_else(|| Error::unsupported("libmlx5 does not offer this operation through ibv_wr_*"))
}

impl Loopback {
    /// `region` holds the local bytes of both ends.
    pub fn new(region: &Region, local: &LocalAddress, sizes: Sizes) -> Result<Self> {
        let objects = Objects::new(region, local, sizes)?;
        Ok(Self { objects, entries: Vec::new(), receives: Vec::new() })
    }

    /// Posts the requests under one doorbell.
    #[inline]
    pub fn post(&mut self, mut transfers: impl Iterator<Item = Transfer>) -> Result<()> {
        let qp = self.objects.initiator;
        // SAFETY: the queue pair is live, and each entry lies in the region, which lends no reference and
        // outlives it.
        unsafe {
            offered((*qp).wr_start)?(qp);
            let written = transfers.try_for_each(|transfer| {
                let sge = self.objects.region.mr().sge(transfer.offset, transfer.len)?;
                (*qp).wr_id = transfer.tag;
                (*qp).wr_flags = if transfer.is_signalled { sys::IBV_SEND_SIGNALED } else { 0 };
                match transfer.operation {
                    Operation::Send => offered((*qp).wr_send)?(qp),
                    Operation::Write(to) => offered((*qp).wr_rdma_write)?(qp, to.key.get(), to.address),
                    Operation::Read(from) => offered((*qp).wr_rdma_read)?(qp, from.key.get(), from.address),
                    Operation::Increment(at) => {
                        offered((*qp).wr_atomic_fetch_add)?(qp, at.key.get(), at.address, 1)
                    }
                }
                if transfer.is_inline {
                    let bytes = std::ptr::with_exposed_provenance_mut(sge.address() as usize);
                    offered((*qp).wr_set_inline_data)?(qp, bytes, sge.len());
                } else {
                    offered((*qp).wr_set_sge)?(qp, sge.key().get(), sge.address(), sge.len() as u32);
                }
                Ok(())
            });
            if written.is_err() {
                offered((*qp).wr_abort)?(qp);
                return written;
            }
            status(offered((*qp).wr_complete)?(qp)).map_err(|refusal| refusal.of("post through verbs"))
        }
    }

    /// Posts a receive of `len` bytes at each offset.
    #[inline]
    pub fn post_receives(&mut self, offsets: impl Iterator<Item = usize>, len: usize) -> Result<()> {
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
        // SAFETY: as for `post`; the list stays in place, because its room was reserved.
        let code = unsafe { offered((*(*qp).context).ops.post_recv)?(qp, next, &raw mut refused) };
        status(code).map_err(|refusal| refusal.of("post receives through verbs"))
    }

    /// Hands `visit` the tag of each completed request, or the length of each receive as an `Err`.
    #[inline]
    pub fn poll(&mut self, mut visit: impl FnMut(Result<u64, usize>)) -> Result<usize> {
        let (cq, mut room) = (self.objects.cq, [MaybeUninit::<sys::ibv_wc>::uninit(); POLLED_AT_ONCE]);
        // SAFETY: the queue is live, and there is room for that many completions.
        let count = unsafe {
            offered((*(*cq).context).ops.poll_cq)?(cq, POLLED_AT_ONCE as i32, room.as_mut_ptr().cast())
        };
        let count = usize::try_from(count)
            .map_err(|_| Error::new(ErrorKind::Completion, "ibv_poll_cq has failed"))?;
        for completion in room.iter().take(count).map(MaybeUninit::as_ptr) {
            // SAFETY: verbs has filled in the tag and the status, and on a success the rest that is read.
            unsafe {
                if (*completion).status != sys::IBV_WC_SUCCESS {
                    let name = VerbsStatus((*completion).status as u8).name().unwrap_or("an unknown status");
                    return Err(Error::new(
                        ErrorKind::Completion,
                        format!("a request through verbs ended with {name}"),
                    ));
                }
                let is_receive = (*completion).opcode == sys::IBV_WC_RECV;
                visit(if is_receive {
                    Err((*completion).byte_len as usize)
                } else {
                    Ok((*completion).wr_id)
                });
            }
        }
        Ok(count)
    }
}
