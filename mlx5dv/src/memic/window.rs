//! The windows through which the host runs MEMIC operations.
//!
//! A load here has an effect, so no reference to these addresses ever exists, and each operation is exactly
//! one volatile access of the operand's width.

use std::marker::PhantomData;
use std::sync::Arc;

use devx_cmds::caps::{Feature, MemicOp};

use super::contents::needs_swap;
use super::data::ACCESS;
use super::memory::Allocation;
use super::uses::{Role, Token, Use, cannot_mix};
use super::{Lock, Word};
use crate::backend::OpWindow;
use crate::error::{Error, Result};
use crate::mmio::barrier;

#[derive(Debug)]
pub(super) struct Window {
    // Declared first, so that it is unmapped before the memory is freed.
    mapping: OpWindow,
    memory: Arc<Allocation>,
    op: MemicOp,
    _use: Token,
}

impl Window {
    pub(super) fn map(memory: &Arc<Allocation>, op: MemicOp) -> Result<Self> {
        let device = &memory.device;
        if !memory.caps.supports(op) {
            let error = Error::unsupported(format!(
                "the device memory of {} has no {op} operation (memic_operations)",
                device.name()
            ));
            return Err(Feature::MemicAtomics.setting().into_iter().fold(error, Error::with_advice));
        }
        let token = memory.begin(Use::Operations)?;
        // SAFETY: the handle is live, and this is the length that it was allocated with.
        let mapping =
            unsafe { device.backend().map_op(memory.handle(), memory.len.next_multiple_of(ACCESS), op) };
        let mapping = mapping.map_err(|refusal| refusal.of(format_args!("map the {op} address")))?;
        Ok(Self { mapping, memory: memory.clone(), op, _use: token })
    }

    fn place<T: Word>(&self, offset: usize, role: Role) -> Result<Place<'_, T>> {
        let (op, width, widths) = (self.op, size_of::<T>(), self.memory.caps.widths(self.op));
        if !widths.contains(width) {
            let name = self.memory.device.name();
            return Err(Error::unsupported(format!("{name} has no {width}-byte {op}: it offers {widths}")));
        }
        let bytes = self.memory.place_of::<T>(offset)?;
        if width > 1 {
            // What held the memory in another order when it was mapped may have ended.
            self.memory.begin(Use::Operations)?;
        }
        let mut state = self.memory.state_mut();
        let orders = [self.memory.operations_order, state.contents.order()];
        if width > 1 && orders[0] != orders[1] {
            return Err(cannot_mix(self.memory.device.name(), orders));
        }
        let swap = needs_swap::<T>(state.contents.order())?;
        if !self.mapping.covers(offset + width) {
            return Err(Error::unsupported(format!(
                "libmlx5 has not mapped the {op} address of offset {offset}"
            )));
        }
        state.add_operand(&bytes, role)?;
        Ok(Place { mapping: &self.mapping, memory: &self.memory, offset, swap, _word: PhantomData })
    }
}

/// A checked place in a window.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place<'window, T> {
    mapping: &'window OpWindow,
    pub(super) memory: &'window Allocation,
    pub(super) offset: usize,
    swap: bool,
    _word: PhantomData<T>,
}

/// The addresses at which a store adds its value. They are unmapped on drop.
#[derive(Debug)]
pub struct IncrementWindow(pub(super) Window);

impl IncrementWindow {
    /// The counter at `offset`.
    ///
    /// # Errors
    /// `InvalidInput` if it is misaligned, or lies outside the memory or in a lock's word. `Unsupported` if the adapter
    /// lacks this width or libmlx5 has not mapped this offset; and for more than one byte, if the byte order is
    /// unknown or RDMA atomics use the memory in another.
    pub fn at<T: Word>(&self, offset: usize) -> Result<Counter<'_, T>> {
        self.0.place(offset, Role::Counter).map(Counter)
    }
}

/// A counter in device memory, to which any number of threads can add.
#[derive(Clone, Copy, Debug)]
pub struct Counter<'window, T>(Place<'window, T>);

impl<T: Word> Counter<'_, T> {
    /// Adds `value` with one store, which does not wait for the adapter. What hardware does on overflow is not
    /// known.
    ///
    /// It cannot return the old value. For that, [register](super::DeviceMemory::register) the memory and post a
    /// [`fetch_add`](crate::Request::fetch_add).
    #[inline]
    pub fn add(self, value: T) {
        let Place { mapping, offset, swap, .. } = self.0;
        // SAFETY: `Window::place` has checked the place.
        unsafe { mapping.store(offset, value.swapped_if(swap)) }
    }

    /// Reads it with one plain load.
    #[inline]
    pub fn load(self) -> T {
        let Place { memory, offset, swap, .. } = self.0;
        // SAFETY: `Window::place` has checked the place, and the borrow keeps it mapped.
        unsafe { memory.data.load::<T>(offset) }.swapped_if(swap)
    }
}

/// The addresses at which a load returns the old value and leaves 1. They are unmapped on drop.
#[derive(Debug)]
pub struct TestAndSetWindow(pub(super) Window);

impl TestAndSetWindow {
    /// The flag at `offset`.
    ///
    /// # Errors
    /// As for [`IncrementWindow::at`].
    pub fn at<T: Word>(&self, offset: usize) -> Result<Flag<'_, T>> {
        self.0.place(offset, Role::Flag).map(Flag)
    }

    /// The lock whose flag is the `T` at `offset`. All who share it must name the same `T`; `u8` is the only one
    /// that public sources show on hardware.
    ///
    /// # Errors
    /// As for [`IncrementWindow::at`]; `InvalidInput` also if the flag does not start a 4-byte word, or if anything
    /// else lies in that word.
    pub fn lock_at<T: Word>(&self, offset: usize) -> Result<Lock<'_, T>> {
        if !offset.is_multiple_of(ACCESS) {
            return Err(Error::invalid(format!(
                "a lock needs a {ACCESS}-byte word of its own, and offset {offset} does not start one"
            )));
        }
        self.0.place(offset, Role::Lock).map(|place| Lock(Flag(place)))
    }
}

/// A value in device memory that any number of threads can test and set.
#[derive(Clone, Copy, Debug)]
pub struct Flag<'window, T>(pub(super) Place<'window, T>);

impl<T: Word> Flag<'_, T> {
    /// Returns the value and leaves 1, with one load. An adapter that has failed returns all ones.
    #[inline]
    pub fn test_and_set(self) -> T {
        let Place { mapping, offset, swap, .. } = self.0;
        // SAFETY: `Window::place` has checked the place.
        unsafe { mapping.load::<T>(offset) }.swapped_if(swap)
    }

    /// Stores 0, after all that this thread has read and written before.
    ///
    /// The adapter takes whole 4-byte words, so a flag of 1 or 2 bytes needs one to itself. What other processes and
    /// peers put there is noticed only once it is not 0.
    ///
    /// # Errors
    /// `InvalidInput` if another counter or flag lies in its word, or if the rest of the word is not 0 and another
    /// process or a region could change it.
    pub fn clear(self) -> Result<()> {
        barrier::full();
        self.0.memory.store(self.0.offset, T::from(0))
    }
}
