//! DUMP, as gpunetio posts it on RC: a control segment and one data segment.

use prm_layouts::values::{Mtu, WqeOpcode};

use super::operation::Effect;
use super::{CompletionKind, Contiguous, Offloads, Operation, OperationError, Request};

/// Linux's kTLS cuts its DUMPs at the MTU. A flush needs one byte, so the smallest MTU serves for every path.
pub(super) const MAX_DUMP_BYTES: usize = Mtu::B256.bytes().unwrap();

/// A DUMP.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Dump;

without_segments!(Dump);

impl Operation for Dump {}

impl Effect for Dump {
    const KIND: CompletionKind = CompletionKind::Dump;

    #[inline(always)]
    fn admit(&mut self, data_len: usize, queue: &Offloads) -> Result<(), OperationError> {
        match data_len {
            _ if !queue.dumps => Err(OperationError::DumpNotOnRc),
            1..=MAX_DUMP_BYTES => Ok(()),
            _ => Err(OperationError::DumpLength { bytes: data_len as u32 }),
        }
    }
}

impl<D: Contiguous> Request<Dump, D> {
    /// Has the adapter read `from` and discard it, on RC. One byte is enough. A safe queue takes 1 to 256, and on a
    /// raw ring it must not be empty or exceed the path's MTU.
    ///
    /// It is a flush: on PCIe a read does not pass the writes before it, so its completion shows that what the
    /// adapter has written to the same memory, such as a GPU's, has arrived. It is [fenced](Request::fenced), so that
    /// includes what the READs and atomics before it fetch. It sends no packet.
    #[doc(alias("MLX5_OPCODE_DUMP", "flush"))]
    #[inline(always)]
    pub fn dump(from: D) -> Self {
        Self::of(WqeOpcode::DUMP, Dump, from).fenced()
    }
}
