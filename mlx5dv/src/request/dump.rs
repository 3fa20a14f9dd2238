//! DUMP, as gpunetio posts it on RC: a control segment and one data segment.

use prm_layouts::values::WqeOpcode;

use super::operation::Effect;
use super::{CompletionKind, Contiguous, Offloads, Operation, OperationError, Request};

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
            0 => Err(OperationError::EmptyDump),
            _ => Ok(()),
        }
    }
}

impl<D: Contiguous> Request<Dump, D> {
    /// Has the adapter read `from` and discard it, on RC. One byte is enough, and none is too few.
    ///
    /// It is a flush: on PCIe a read does not pass the writes before it, so its completion shows that what the
    /// adapter has written to the same memory, such as a GPU's, has arrived. It sends no packet.
    #[doc(alias("MLX5_OPCODE_DUMP", "flush"))]
    #[inline(always)]
    pub fn dump(from: D) -> Self {
        Self::of(WqeOpcode::DUMP, Dump, from)
    }
}
