//! Memory that peers and requests may read and write at any time.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

use super::words::{WORD, Words};
use super::{
    DeviceBuffer, HostMemory, Memory, Mr, NotRegistered, Pages, Pd, Prefetch, RegionRange, RemoteRegion, Sge,
    check_range, on_demand, resolve_range,
};
use crate::error::{Error, Result};
use crate::mmio::barrier;
use crate::values::Access;

const WHAT: &str = "the region";

/// Registered memory that peers may read and write, and whose [ranges](Self::range) can be the local data of
/// requests. It stands on new pages or on any other [`Memory`]. Clones share it.
///
/// The adapter may write to it at any time, so it never lends a slice. With a [host pointer](HostMemory) it is read
/// and written by copy, or a word at a time. A copy that overlaps a write of the adapter's may see part of that write.
///
/// ```
/// use std::time::Duration;
///
/// use mlx5dv::{Access, CompletionQueue, Device, Pd, RcQp, Region, Request};
///
/// let device = Device::open("emu")?;
/// let (pd, mut cq) = (Pd::new(&device)?, CompletionQueue::new(&device, 512)?);
/// let mut qp = RcQp::new(&pd, &mut cq)?;
/// qp.connect(&qp.endpoint())?;
///
/// let region = Region::from_memory(&pd, b"copy me -> ....".to_vec(), Access::REMOTE_WRITE)?;
/// qp.post(Request::write(region.range(..4)?, region.remote().slice(11..)?))?;
/// cq.wait(Duration::from_secs(5))?;
/// assert_eq!(region.into_memory().expect("nothing uses it"), b"copy me -> copy");
/// # Ok::<(), mlx5dv::Error>(())
/// ```
#[doc(alias("ibv_mr", "mr"))]
pub struct Region<M = Pages> {
    mr: Mr,
    _memory: PhantomData<fn(M) -> M>,
}

impl Region {
    /// Allocates and registers `len` zeroed bytes.
    ///
    /// # Errors
    /// `InvalidInput` for 0 bytes, and `Exhausted` beyond the host's memory or the limit on locked memory.
    pub fn new(pd: &Pd, len: usize, access: Access) -> Result<Self> {
        Ok(Self::from_memory(pd, Pages::new(len)?, access)?)
    }
}

impl<M: Memory> Region<M> {
    /// Registers `memory`, which keeps what it holds. READs and receives into its ranges need
    /// [`Access::LOCAL_WRITE`].
    ///
    /// # Errors
    /// The error holds the memory. Its kind is:
    /// - `InvalidInput`: it is empty, is of another device, or is read-only and `access` allows writes.
    /// - `Exhausted`: it exceeds the limit on locked memory.
    /// - `System`: the kernel cannot pin it, as with a shared, writable mapping of a file on disk.
    /// - `Unsupported`, `MissingLibrary`: the kernel or rdma-core is too old for a dma-buf.
    #[doc(alias("ibv_reg_mr", "ibv_reg_dm_mr", "ibv_reg_dmabuf_mr"))]
    pub fn from_memory(pd: &Pd, memory: M, access: Access) -> Result<Self, NotRegistered<M>> {
        Mr::on(pd, memory, access).map(Self::of)
    }

    fn of(mr: Mr) -> Self {
        if mr.access().contains(Access::LOCAL_WRITE) {
            mr.pd().disable_scatter_to_cqe();
        }
        Self { mr, _memory: PhantomData }
    }

    /// Ends the registration, after which no peer can reach the memory, and gives that back. An adopted verbs region
    /// stays registered.
    ///
    /// # Errors
    /// The region itself, if the kernel refuses or while anything else keeps it: a clone, a range, a request or a
    /// completion with one, an [`IndirectKey`](crate::IndirectKey), a [`Mapping`](crate::Mapping) or a key with one.
    #[doc(alias = "ibv_dereg_mr")]
    pub fn into_memory(mut self) -> Result<M, Self> {
        self.mr.take_memory().ok_or(self)
    }
}

impl<M> Region<M> {
    /// Its length in bytes.
    #[expect(clippy::len_without_is_empty, reason = "it is never empty")]
    #[inline]
    pub fn len(&self) -> usize {
        self.mr.len()
    }

    /// What a peer needs to reach it: its address and its `rkey`.
    #[doc(alias = "rkey")]
    pub fn remote(&self) -> RemoteRegion {
        self.mr.remote()
    }

    /// Its registration, through which the [raw](crate::raw) rings can use it.
    pub fn mr(&self) -> &Mr {
        &self.mr
    }

    /// These bytes as the local data of a request or a receive, with no copy.
    ///
    /// # Errors
    /// `InvalidInput` if they lie outside the region, or are 2 GiB or more. `Unsupported` if the region is
    /// [on demand](Self::on_demand), without [`Paging::local_data`](crate::Paging::local_data).
    #[inline]
    pub fn range(&self, range: impl RangeBounds<usize>) -> Result<RegionRange> {
        if self.mr.stalls_as_local_data() {
            return Err(on_demand::would_stall());
        }
        let range = resolve_range(WHAT, range, self.len() as u64, |&offset| offset as u64)?;
        let sge = Sge::new(
            self.mr.address() + range.start,
            (range.end - range.start) as usize,
            self.mr.local_key(),
        )?;
        Ok(RegionRange::new(sge, self.mr.clone()))
    }
}

impl<M: HostMemory> Region<M> {
    /// Like [`from_memory`](Self::from_memory), but pins nothing: a page is mapped when the adapter first touches it,
    /// and can be swapped out or written back later. So the region may exceed the limit on locked memory, or stand on
    /// a shared mapping of a file on disk.
    ///
    /// Peers can reach it over RC and DC. It has [ranges](Self::range) only where
    /// [`Paging::local_data`](crate::Paging::local_data) is set.
    ///
    /// # Errors
    /// The error holds the memory. It is as for [`Mr::on_demand`], and `InvalidInput` also for an adopted region, or
    /// for read-only memory if `access` allows writes.
    #[doc(alias("IBV_ACCESS_ON_DEMAND", "ODP"))]
    pub fn on_demand(pd: &Pd, memory: M, access: Access) -> Result<Self, NotRegistered<M>> {
        Mr::paging_in(pd, memory, access).map(Self::of)
    }

    /// Maps these bytes of an on-demand region for the adapter now, which spares it their page faults.
    ///
    /// # Errors
    /// As for [`Mr::prefetch`].
    #[doc(alias = "ibv_advise_mr")]
    pub fn prefetch(&self, range: impl RangeBounds<usize>, purpose: Prefetch) -> Result<()> {
        let range = resolve_range(WHAT, range, self.len() as u64, |&offset| offset as u64)?;
        self.mr.prefetch(range.start as usize, (range.end - range.start) as usize, purpose)
    }

    /// Copies out as many bytes as `into` holds.
    ///
    /// # Errors
    /// `InvalidInput` if they lie outside the region.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        check_range(WHAT, offset, into.len(), self.len())?;
        match self.words() {
            Some(words) => words.read(offset, into),
            // SAFETY: the bytes lie in memory that nothing writes.
            None => into.copy_from_slice(unsafe {
                NonNull::slice_from_raw_parts(self.first().add(offset), into.len()).as_ref()
            }),
        }
        barrier::from_device();
        Ok(())
    }

    /// Copies out `len` bytes.
    ///
    /// # Errors
    /// As for [`read`](Self::read).
    pub fn to_vec(&self, offset: usize, len: usize) -> Result<Vec<u8>> {
        check_range(WHAT, offset, len, self.len())?;
        let mut bytes = vec![0; len];
        self.read(offset, &mut bytes).map(|()| bytes)
    }

    /// Copies `bytes` in. Their neighbours are left alone, even if a peer is writing those.
    ///
    /// # Errors
    /// `InvalidInput` if they lie outside the region, or that is read-only.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        check_range(WHAT, offset, bytes.len(), self.len())?;
        let words = self.words().ok_or_else(read_only)?;
        barrier::to_device();
        words.write(offset, bytes);
        Ok(())
    }

    /// Reads the aligned word at `offset` whole, as the counter of RDMA atomics or a flag to wait on. What is
    /// read afterwards is at least as new.
    ///
    /// # Errors
    /// `InvalidInput` if it lies outside the region, or its address is not a multiple of 8.
    #[inline]
    pub fn load(&self, offset: usize) -> Result<u64> {
        check_range(WHAT, offset, WORD, self.len())?;
        let Some(words) = self.words() else {
            if !(self.first().addr().get() + offset).is_multiple_of(WORD) {
                return Err(misaligned(offset));
            }
            let mut bytes = [0; WORD];
            return self.read(offset, &mut bytes).map(|()| u64::from_ne_bytes(bytes));
        };
        let value = words.word(offset).ok_or_else(|| misaligned(offset))?.load(Relaxed);
        barrier::from_device();
        Ok(value)
    }

    /// Writes the aligned word at `offset` whole. A peer that sees it also sees what was written before.
    ///
    /// # Errors
    /// As for [`load`](Self::load); `InvalidInput` also if the region is read-only.
    #[inline]
    pub fn store(&self, offset: usize, value: u64) -> Result<()> {
        check_range(WHAT, offset, WORD, self.len())?;
        let word = self.words().ok_or_else(read_only)?.word(offset).ok_or_else(|| misaligned(offset))?;
        barrier::to_device();
        word.store(value, Relaxed);
        Ok(())
    }

    #[inline]
    fn first(&self) -> NonNull<u8> {
        // SAFETY: the registration of host memory has a host pointer.
        unsafe { self.mr.host_pointer().unwrap_unchecked() }
    }

    /// `None` if the memory is read-only.
    #[inline]
    fn words(&self) -> Option<Words<'_>> {
        // SAFETY: the registration keeps the memory, which was moved in, and this is the only way to it.
        (!M::IS_READ_ONLY).then(|| unsafe { Words::new(self.first(), self.len()) })
    }
}

#[cold]
fn read_only() -> Error {
    Error::invalid("the region stands on read-only memory")
}

#[cold]
fn misaligned(offset: usize) -> Error {
    Error::invalid(format!("offset {offset} is not aligned to a word of {WORD} bytes"))
}

impl<M: Memory<Buffer = DeviceBuffer> + Sync> Region<M> {
    /// The memory that it stands on, through which its bytes can be reached.
    pub fn memory(&self) -> &M {
        // SAFETY: the registration was made on an `M`.
        unsafe { self.mr.memory() }
    }
}

impl<M> Clone for Region<M> {
    fn clone(&self) -> Self {
        Self { mr: self.mr.clone(), _memory: PhantomData }
    }
}

impl<M> fmt::Debug for Region<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Region").field("len", &self.len()).field("access", &self.mr.access()).finish()
    }
}
