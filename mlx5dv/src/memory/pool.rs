//! A pool of registered buffers.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use crossbeam_queue::ArrayQueue;
use prm_layouts::wqe::MAX_SEGMENT_BYTES;

use super::pooled::{Descriptor, FreeList, PoolBuffer, Pooled};
use super::{Buffer, DeviceBuffer, HostMemory, Memory, Mr, NotRegistered, Pages, Pd};
use crate::error::{Error, ErrorKind, Result};
use crate::values::Access;

/// In new pages, buffers start on cache lines, so that no two threads share one.
const ALIGNMENT: usize = 64;
/// Every buffer can take the reply of an atomic.
const LEAST_CAPACITY: usize = size_of::<u64>();

/// Registered buffers of one size, in new pages or in any other [`Memory`]. Clones share them, also between threads.
///
/// A buffer returns to its pool when it is dropped. Peers cannot reach a pool's memory.
#[doc(alias = "mempool")]
pub struct Pool<M = Pages> {
    free_list: Arc<FreeList>,
    capacity: usize,
    _memory: PhantomData<fn(M) -> M>,
}

impl Pool {
    /// The most buffers in one pool.
    pub const MAX_BUFFERS: usize = 1 << 24;

    /// Allocates and registers `count` zeroed buffers of `capacity` bytes, which is raised to 8 if it is less.
    ///
    /// # Errors
    /// `InvalidInput` for no buffers, more than [`MAX_BUFFERS`](Self::MAX_BUFFERS), or a capacity of 2 GiB or more;
    /// `Exhausted` beyond the host's memory or the limit on locked memory.
    pub fn new(pd: &Pd, count: usize, capacity: usize) -> Result<Self> {
        let capacity = capacity.max(LEAST_CAPACITY);
        check_shape(count, capacity)?;
        let stride = capacity.next_multiple_of(ALIGNMENT);
        Ok(Self::with_stride(pd, Pages::new(count * stride)?, capacity, stride)?)
    }
}

fn check_shape(count: usize, capacity: usize) -> Result<()> {
    if !(1..=Pool::MAX_BUFFERS).contains(&count) {
        return Err(Error::invalid(format!("a pool has 1 to {} buffers, not {count}", Pool::MAX_BUFFERS)));
    }
    if capacity >= MAX_SEGMENT_BYTES as usize {
        return Err(Error::invalid(format!(
            "a buffer of {capacity} bytes is too long: it must be under 2 GiB"
        )));
    }
    Ok(())
}

impl<M: Memory> Pool<M> {
    /// Registers `memory`, and cuts it into as many buffers of `capacity` bytes as fit, end to end. They keep what
    /// they hold, and are first taken in order.
    ///
    /// ```
    /// use mlx5dv::{Device, Pd, Pool};
    ///
    /// let pd = Pd::new(&Device::open("emu")?)?;
    /// let pool = Pool::from_memory(&pd, b"the first 16 ...the second 16...".to_vec(), 16)?;
    /// assert_eq!(*pool.take_len(9)?, *b"the first");
    /// assert_eq!(pool.into_memory().expect("no buffer is out").len(), 32);
    /// # Ok::<(), mlx5dv::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`new`](Pool::new) and [`Region::from_memory`](crate::Region::from_memory); `InvalidInput` also for a
    /// capacity under 8, and for read-only memory. The error holds the memory.
    pub fn from_memory(pd: &Pd, memory: M, capacity: usize) -> Result<Self, NotRegistered<M>> {
        let len = memory.byte_len();
        let checked = match capacity {
            ..LEAST_CAPACITY => {
                Err(Error::invalid(format!("a buffer has at least {LEAST_CAPACITY} bytes, not {capacity}")))
            }
            _ if capacity > len => Err(Error::invalid(format!("{len} bytes hold no buffer of {capacity}"))),
            _ => check_shape(len / capacity, capacity),
        };
        match checked {
            Ok(()) => Self::with_stride(pd, memory, capacity, capacity),
            Err(error) => Err(NotRegistered { error, memory }),
        }
    }

    /// `capacity` has been [checked](check_shape), and is no more than `stride`.
    fn with_stride(pd: &Pd, memory: M, capacity: usize, stride: usize) -> Result<Self, NotRegistered<M>> {
        let mr = Mr::on(pd, memory, Access::LOCAL_WRITE)?;
        // Counted again, as nothing makes a user's type dereference to the same bytes twice.
        let count = (mr.len() / stride).min(Pool::MAX_BUFFERS);
        let free = ArrayQueue::new(count.max(1));
        for index in 0..count {
            // SAFETY: each buffer is its own part of memory that only the pool can reach.
            free.force_push(Box::new(unsafe { Descriptor::new(&mr, index * stride, capacity as u32) }));
        }
        pd.scatter_policy().note_pool();
        Ok(Self { free_list: Arc::new(FreeList { free, mr }), capacity, _memory: PhantomData })
    }

    /// Ends the registration, and gives the memory back.
    ///
    /// # Errors
    /// The pool itself, while it has a clone or a buffer is in use, or if the kernel refuses.
    pub fn into_memory(mut self) -> Result<M, Self> {
        Arc::get_mut(&mut self.free_list).and_then(|free_list| free_list.mr.take_memory()).ok_or(self)
    }

    /// An empty buffer, unless all are in use.
    #[inline]
    pub fn try_take(&self) -> Option<M::Buffer> {
        Pooled::take(&self.free_list).map(Self::typed)
    }

    /// An empty buffer, as for a receive or an atomic's reply.
    ///
    /// # Errors
    /// `Exhausted` if all are in use.
    #[inline]
    pub fn take(&self) -> Result<M::Buffer> {
        self.take_pooled().map(Self::typed)
    }

    /// A buffer that is `len` bytes long, as for a READ. It holds what it last held.
    ///
    /// # Errors
    /// `Exhausted` if all are in use, and `InvalidInput` if they are too short.
    pub fn take_len(&self, len: usize) -> Result<M::Buffer> {
        let mut pooled = self.take_pooled()?;
        pooled.set_len(len).map(|()| Self::typed(pooled))
    }

    #[inline]
    fn take_pooled(&self) -> Result<Pooled> {
        Pooled::take(&self.free_list).ok_or_else(|| {
            Error::new(ErrorKind::Exhausted, format!("all {} buffers of the pool are in use", self.count()))
                .with_advice("poll the completion queue and drop the buffers that it returns")
        })
    }

    #[inline(always)]
    fn typed(pooled: Pooled) -> M::Buffer {
        // SAFETY: the callers pass buffers of this pool.
        unsafe { M::Buffer::of(pooled) }
    }
}

impl<M> Pool<M> {
    /// How many buffers there are.
    pub fn count(&self) -> usize {
        self.free_list.free.capacity()
    }

    /// How many of them are not in use.
    pub fn available(&self) -> usize {
        self.free_list.free.len()
    }

    /// The capacity of each in bytes.
    pub fn buffer_capacity(&self) -> usize {
        self.capacity
    }
}

impl<M: HostMemory> Pool<M> {
    /// A buffer that holds a copy of `bytes`.
    ///
    /// # Errors
    /// As for [`take_len`](Self::take_len).
    pub fn take_copy(&self, bytes: &[u8]) -> Result<Buffer> {
        let mut buffer = self.take()?;
        buffer.extend_from_slice(bytes).map(|()| buffer)
    }
}

impl<M: Memory<Buffer = DeviceBuffer> + Sync> Pool<M> {
    /// The memory that it stands on, through which its bytes can be reached.
    pub fn memory(&self) -> &M {
        // SAFETY: the registration was made on an `M`.
        unsafe { self.free_list.mr.memory() }
    }
}

impl<M> Clone for Pool<M> {
    fn clone(&self) -> Self {
        Self { free_list: self.free_list.clone(), ..*self }
    }
}

impl<M> fmt::Debug for Pool<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Pool");
        fields.field("count", &self.count()).field("available", &self.available());
        fields.field("buffer_capacity", &self.capacity).finish()
    }
}
