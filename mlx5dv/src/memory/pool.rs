//! A pool of registered buffers.

use std::sync::Arc;

use crossbeam_queue::ArrayQueue;
use prm_layouts::wqe::MAX_SEGMENT_BYTES;

use super::buffer::Descriptor;
use super::{Buffer, Mr, Pd};
use crate::error::{Error, ErrorKind, Result};
use crate::values::Access;

/// Buffers start on cache lines, so that no two threads share one. That also leaves room for an atomic's reply.
const ALIGNMENT: usize = 64;

#[derive(Debug)]
pub(super) struct Shelf {
    pub(super) free: ArrayQueue<Box<Descriptor>>,
    _mr: Mr,
}

/// Registered buffers of one size. Clones share them, also between threads.
///
/// A [`Buffer`] returns to its pool when it is dropped. Peers cannot reach a pool's memory.
#[derive(Clone, Debug)]
pub struct Pool {
    shelf: Arc<Shelf>,
    capacity: usize,
}

impl Pool {
    /// The most buffers in one pool.
    pub const MAX_BUFFERS: usize = 1 << 24;

    /// Allocates and registers `count` zeroed buffers of `capacity` bytes, which is raised to 8 if it is less.
    pub fn new(pd: &Pd, count: usize, capacity: usize) -> Result<Self> {
        if !(1..=Self::MAX_BUFFERS).contains(&count) {
            return Err(Error::invalid(format!(
                "a pool has 1 to {} buffers, not {count}",
                Self::MAX_BUFFERS
            )));
        }
        if capacity >= MAX_SEGMENT_BYTES as usize {
            return Err(Error::invalid(format!(
                "a buffer of {capacity} bytes is too long: it must be under 2 GiB"
            )));
        }
        let capacity = capacity.max(size_of::<u64>());
        let stride = capacity.next_multiple_of(ALIGNMENT);
        let (mr, first) = Mr::of_new_pages(pd, count * stride, Access::LOCAL_WRITE)?;
        let free = ArrayQueue::new(count);
        for index in 0..count {
            // SAFETY: each buffer is its own part of the pages, which the shelf keeps and every buffer keeps that.
            let descriptor =
                unsafe { Descriptor::new(first.add(index * stride), capacity as u32, mr.local_key()) };
            free.force_push(Box::new(descriptor));
        }
        Ok(Self { shelf: Arc::new(Shelf { free, _mr: mr }), capacity })
    }

    /// An empty buffer, unless all are in use.
    #[inline]
    pub fn try_take(&self) -> Option<Buffer> {
        Some(Buffer::new(self.shelf.free.pop()?, self.shelf.clone()))
    }

    /// An empty buffer, as for a receive or an atomic's reply.
    #[inline]
    pub fn take(&self) -> Result<Buffer> {
        self.try_take().ok_or_else(|| {
            Error::new(ErrorKind::Exhausted, format!("all {} buffers of the pool are in use", self.count()))
                .with_advice("poll the completion queue and drop the buffers that it returns")
        })
    }

    /// A buffer that is `len` bytes long, as for a READ. It holds what it last held.
    pub fn take_len(&self, len: usize) -> Result<Buffer> {
        let mut buffer = self.take()?;
        buffer.set_len(len).map(|()| buffer)
    }

    /// A buffer that holds a copy of `bytes`.
    pub fn take_copy(&self, bytes: &[u8]) -> Result<Buffer> {
        let mut buffer = self.take()?;
        buffer.extend_from_slice(bytes).map(|()| buffer)
    }

    /// How many buffers there are.
    pub fn count(&self) -> usize {
        self.shelf.free.capacity()
    }

    /// How many of them are not in use.
    pub fn available(&self) -> usize {
        self.shelf.free.len()
    }

    /// The capacity of each in bytes.
    pub fn buffer_capacity(&self) -> usize {
        self.capacity
    }
}
