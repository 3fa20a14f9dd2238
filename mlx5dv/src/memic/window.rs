//! The windows through which the host runs MEMIC operations.
//!
//! A load here has an effect, so no reference to these addresses ever exists, and each operation is exactly
//! one volatile access of the operand's width.

use std::marker::PhantomData;
use std::sync::Arc;

use devx_cmds::caps::{Feature, MemicOp};

use super::Word;
use super::contents::needs_swap;
use super::data::ACCESS;
use super::memory::Allocation;
use super::uses::{Token, Use};
use crate::backend::OpWindow;
use crate::error::{Error, Result};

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

    fn place<T: Word>(&self, offset: usize) -> Result<Place<'_, T>> {
        let (op, width, widths) = (self.op, size_of::<T>(), self.memory.caps.widths(self.op));
        if !widths.contains(width) {
            let name = self.memory.device.name();
            return Err(Error::unsupported(format!("{name} has no {width}-byte {op}: it offers {widths}")));
        }
        let (bytes, mut state) = (self.memory.place_of::<T>(offset)?, self.memory.state_mut());
        let swap = needs_swap::<T>(state.contents.order())?;
        if !self.mapping.covers(offset + width) {
            return Err(Error::unsupported(format!(
                "libmlx5 has not mapped the {op} address of offset {offset}"
            )));
        }
        state.add_operand(&bytes)?;
        Ok(Place { mapping: &self.mapping, offset, swap, _word: PhantomData })
    }
}

/// A checked place in a window.
#[derive(Clone, Copy, Debug)]
struct Place<'window, T> {
    mapping: &'window OpWindow,
    offset: usize,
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
    /// `InvalidInput` if it is misaligned or lies outside the memory. `Unsupported` if the adapter lacks this width,
    /// the byte order is unknown, or libmlx5 has not mapped this offset.
    pub fn at<T: Word>(&self, offset: usize) -> Result<Counter<'_, T>> {
        self.0.place(offset).map(Counter)
    }
}

/// A counter in device memory, to which any number of threads can add. Read it with
/// [`DeviceMemory::load`](super::DeviceMemory::load).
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
        self.0.place(offset).map(Flag)
    }
}

/// A value in device memory that any number of threads can test and set. Clear it with
/// [`DeviceMemory::store`](super::DeviceMemory::store); for that, one of 1 or 2 bytes needs a 4-byte word to itself.
#[derive(Clone, Copy, Debug)]
pub struct Flag<'window, T>(Place<'window, T>);

impl<T: Word> Flag<'_, T> {
    /// Returns the value and leaves 1, with one load. An adapter that has failed returns all ones.
    #[inline]
    pub fn test_and_set(self) -> T {
        let Place { mapping, offset, swap, .. } = self.0;
        // SAFETY: `Window::place` has checked the place.
        unsafe { mapping.load::<T>(offset) }.swapped_if(swap)
    }
}
