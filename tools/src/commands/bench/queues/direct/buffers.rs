//! The buffers that are not under way, with a host pointer or in a dma-buf.

use mlx5dv::{
    AtomicReply, Buffer, Completion, Destination, DeviceBuffer, DmaBuf, OwnedPayload, Pd, Pool, ReceiveBuffer,
};

use crate::commands::bench::ledger::{Batch, Ledger};
use crate::commands::bench::memory::{Backing, Bytes, MemoryKind};
use crate::failure::Outcome;

/// A buffer that any request can take.
pub(in crate::commands::bench::queues) trait Local:
    OwnedPayload + Destination + AtomicReply + ReceiveBuffer + Send + Sized + 'static
{
    /// What it takes to reach the bytes of one.
    type Reach: Send;

    /// Cuts `count` of `stride` bytes out of new memory, each `len` long.
    fn allocate(
        pd: &Pd,
        kind: MemoryKind,
        count: usize,
        stride: usize,
        len: usize,
    ) -> Outcome<(Vec<Self>, Self::Reach)>;

    fn of(completion: Completion) -> Option<Self>;

    fn with_bytes<R>(&mut self, reach: &Self::Reach, visit: impl FnOnce(&mut dyn Bytes) -> R) -> R;

    /// The same buffers, if their bytes can go inline.
    fn on_host(buffers: &[Self]) -> Option<&[Buffer]>;
}

impl Local for Buffer {
    type Reach = ();

    fn allocate(
        pd: &Pd,
        kind: MemoryKind,
        count: usize,
        stride: usize,
        len: usize,
    ) -> Outcome<(Vec<Self>, ())> {
        let pool = Pool::from_memory(pd, kind.pages(count * stride)?, stride)?;
        Ok(((0..count).map(|_| pool.take_len(len)).collect::<Result<_, _>>()?, ()))
    }

    #[inline(always)]
    fn of(completion: Completion) -> Option<Self> {
        completion.into_buffer()
    }

    fn with_bytes<R>(&mut self, (): &(), visit: impl FnOnce(&mut dyn Bytes) -> R) -> R {
        visit(self)
    }

    fn on_host(buffers: &[Self]) -> Option<&[Buffer]> {
        Some(buffers)
    }
}

impl Local for DeviceBuffer {
    type Reach = Backing;

    fn allocate(
        pd: &Pd,
        _: MemoryKind,
        count: usize,
        stride: usize,
        len: usize,
    ) -> Outcome<(Vec<Self>, Backing)> {
        let (memory, file) = DmaBuf::of_host_memory(pd.device(), count * stride)?;
        let pool = Pool::from_memory(pd, memory, stride)?;
        Ok(((0..count).map(|_| pool.take_len(len)).collect::<Result<_, _>>()?, Backing::File(file)))
    }

    #[inline(always)]
    fn of(completion: Completion) -> Option<Self> {
        completion.into_device_buffer()
    }

    fn with_bytes<R>(&mut self, backing: &Backing, visit: impl FnOnce(&mut dyn Bytes) -> R) -> R {
        visit(&mut backing.at(self.offset()))
    }

    fn on_host(_: &[Self]) -> Option<&[Buffer]> {
        None
    }
}

/// All the queue pairs of a thread take theirs from the end of one list.
pub(super) struct Buffers<B: Local> {
    pub(super) spare: Vec<B>,
    /// `None` if there are no buffers.
    reach: Option<B::Reach>,
}

impl<B: Local> Buffers<B> {
    pub(super) fn new(pd: &Pd, kind: MemoryKind, count: usize, stride: usize, len: usize) -> Outcome<Self> {
        let (spare, reach) =
            (count > 0).then(|| B::allocate(pd, kind, count, stride, len)).transpose()?.unzip();
        Ok(Self { spare: spare.unwrap_or_default(), reach })
    }

    #[inline(always)]
    pub(super) fn put(&mut self, buffer: Option<B>) {
        if let Some(buffer) = buffer {
            self.spare.push(buffer);
        }
    }

    pub(super) fn with_bytes(&self, buffer: &mut B, visit: impl FnOnce(&mut dyn Bytes)) {
        if let Some(reach) = &self.reach {
            buffer.with_bytes(reach, visit);
        }
    }

    /// Fills those that the batch will take.
    #[inline(never)]
    pub(super) fn prepare(&mut self, batch: Batch, ledger: &Ledger) -> Outcome {
        let (first, Some(reach)) = (self.spare.len() - batch.count, &self.reach) else { return Ok(()) };
        self.spare[first..].iter_mut().zip(batch.first..).try_for_each(|(buffer, request)| {
            buffer.with_bytes(reach, |bytes| ledger.prepare(batch.end, request, bytes))
        })
    }
}
