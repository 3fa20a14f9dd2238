//! A number in device memory that is only loaded and stored.

use std::marker::PhantomData;
use std::sync::Arc;

use super::Word;
use super::contents::needs_swap;
use super::data::ACCESS;
use super::memory::Allocation;
use super::uses::{Role, Token, Use};
use crate::error::{Error, Result};

/// A plain number in device memory, such as one that a [`Lock`](super::Lock) guards.
///
/// The memory keeps its [byte order](super::DeviceMemory::byte_order) until all its variables and windows are dropped,
/// so [register](super::DeviceMemory::register) it for RDMA atomics first.
#[derive(Debug)]
pub struct Variable<'memory, T> {
    memory: &'memory Allocation,
    offset: usize,
    swap: bool,
    _use: Token,
    _word: PhantomData<T>,
}

impl<'memory, T: Word> Variable<'memory, T> {
    pub(super) fn new(memory: &'memory Arc<Allocation>, offset: usize) -> Result<Self> {
        let bytes = memory.place_of::<T>(offset)?;
        if bytes.len() < ACCESS {
            return Err(Error::invalid(format!(
                "a variable cannot have {} bytes: device memory takes whole {ACCESS}-byte words",
                bytes.len()
            )));
        }
        let (token, mut state) = (memory.begin(Use::Operations)?, memory.state_mut());
        let swap = needs_swap::<T>(state.contents.order())?;
        state.add_operand(&bytes, Role::Variable)?;
        Ok(Self { memory, offset, swap, _use: token, _word: PhantomData })
    }

    /// Reads it with one load.
    #[inline]
    pub fn load(&self) -> T {
        // SAFETY: `new` has checked the place, and the borrow keeps it mapped.
        unsafe { self.memory.data.load::<T>(self.offset) }.swapped_if(self.swap)
    }

    /// Writes it with one store, which does not wait for the adapter.
    #[inline]
    pub fn store(&self, value: T) {
        // SAFETY: as for `load`; `new` has checked the width too.
        unsafe { self.memory.data.store(self.offset, value.swapped_if(self.swap)) }
    }
}
