//! Device memory, and the windows through which a store increments it and a load tests and sets it.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use prm_layouts::FieldError;
use prm_layouts::ifc::{
    AllocMemicIn, AllocMemicOut, DeallocMemicIn, DeviceMemCap, ModifyMemicIn, ModifyMemicOut,
};
use prm_layouts::values::MemicOperation;

use crate::config::{Config, Endian, MemicWidths};
use crate::description::Description;
use crate::device::command::{BAD_OP_MOD, Command};
use crate::device::history::History;
use crate::device::{BusError, bar};
use crate::injection::{Event, Injector};
use crate::syndrome::{Outcome, refusals, require};

refusals! {
    SIZE = 0x0601, BAD_PARAM, "device memory comes in multiples of 64 bytes, aligned to what log_max_memic_addr_alignment allows";
    RANGE = 0x0602, BAD_PARAM, "the range to allocate from lies outside the device memory window";
    RANGE_TAKEN = 0x0603, NO_RES, "there is no room for the allocation in that range";
    EXHAUSTED = 0x0604, LIM_ERR, "the adapter's device memory (max_memic_size) is used up";
    NOT_ALLOCATED = 0x0605, BAD_RES, "no allocation of device memory has that address and size";
    NO_OPERATION = 0x0606, BAD_PARAM, "the adapter does not offer this operation on device memory";
    WINDOW_STATE = 0x0607, BAD_RES_STATE, "the operation's window is already open, or already closed";
    ABSENT = 0x0609, BAD_OP, "device memory needs the capabilities device_memory and memic";
    WINDOW_OPEN = 0x0608, BAD_RES_STATE, "an operation's window onto this device memory is still open";
}

/// What ConnectX-5, 6 and 6 Dx report.
pub(crate) const CAPACITY: u64 = 128 << 10;
pub(crate) const GRANULE: u64 = 64;
/// Counted from [`GRANULE`].
const LOG_MAX_ALIGNMENT: u8 = 6;
/// Bit n stands for operands of 2^n bytes.
pub(crate) const WIDTHS: u8 = 0b1111;
/// The values of MODIFY_MEMIC's `op_mod`.
pub(crate) const OPEN_WINDOW: u16 = 0;
pub(crate) const CLOSE_WINDOW: u16 = 1;

/// What new device memory holds, so that nobody comes to rely on zeros.
const UNINITIALISED: u8 = 0xa5;
const WORD: usize = size_of::<u64>();

pub(in crate::device) fn caps() -> Result<DeviceMemCap, FieldError> {
    let mut page = DeviceMemCap::default();
    page.set_memic(true).set_max_memic_size(CAPACITY as u32);
    page.set_memic_bar_start_addr(bar::MEMIC).set_memic_bar_size(bar::MEMIC_WINDOW as u32);
    page.set_log_min_memic_alloc_size(GRANULE.ilog2() as u8)?;
    page.set_log_max_memic_addr_alignment(LOG_MAX_ALIGNMENT);
    offer(&mut page, [WIDTHS; 2]);
    Ok(page)
}

/// Offers the operations that have any width.
pub(in crate::device) fn offer(page: &mut DeviceMemCap, [increment, test_and_set]: MemicWidths) {
    let bit = |operation: MemicOperation, widths: u8| u32::from(widths != 0) << operation.0;
    page.set_memic_operations(
        bit(MemicOperation::INCREMENT, increment) | bit(MemicOperation::TEST_AND_SET, test_and_set),
    );
    page.set_memic_increment_sizes(increment).set_memic_test_and_set_sizes(test_and_set);
}

/// The widths of the operations that `page` offers.
pub(crate) fn widths(page: &DeviceMemCap) -> MemicWidths {
    let of = |operation: MemicOperation, widths| {
        if page.memic_operations() >> operation.0 & 1 == 1 { widths } else { 0 }
    };
    [
        of(MemicOperation::INCREMENT, page.memic_increment_sizes()),
        of(MemicOperation::TEST_AND_SET, page.memic_test_and_set_sizes()),
    ]
}

/// The words of a whole window.
pub(crate) trait Storage: fmt::Debug + Send + Sync {
    fn words(&self) -> &[AtomicU64];
}

impl Storage for Vec<AtomicU64> {
    fn words(&self) -> &[AtomicU64] {
        self
    }
}

/// The memory behind the window. Any number of threads may use it at once; addresses are offsets into the BAR.
#[derive(Debug)]
pub(crate) struct Cells {
    words: OnceLock<Box<dyn Storage>>,
    endian: Endian,
    widths: MemicWidths,
    pub(crate) injector: Arc<Injector>,
}

impl Cells {
    /// Puts the memory where a front wants it. It has no effect once the memory has been used.
    pub(crate) fn place_in(&self, storage: impl Storage + 'static) {
        self.words.get_or_init(|| Box::new(storage));
    }

    fn window(&self) -> &[AtomicU64] {
        let zeroed = || (0..bar::MEMIC_WINDOW as usize / WORD).map(|_| AtomicU64::new(0)).collect::<Vec<_>>();
        self.words.get_or_init(|| Box::new(zeroed())).words()
    }

    /// The words from the one that holds `address` to the end of the window.
    pub(crate) fn words_from(&self, address: u64) -> Result<&[AtomicU64], BusError> {
        let index = address.checked_sub(bar::MEMIC).ok_or(BusError)? as usize / WORD;
        self.window().get(index..).ok_or(BusError)
    }

    /// Replaces `width` bytes within one word, read as little-endian, in one step. Gives what they held.
    pub(crate) fn update(
        &self,
        address: u64,
        width: usize,
        change: impl Fn(u64) -> u64,
    ) -> Result<u64, BusError> {
        let within = address as usize % WORD;
        require(width > 0 && within + width <= WORD, BusError)?;
        let word = self.words_from(address)?.first().ok_or(BusError)?;
        let (shift, mask) = (8 * within, u64::MAX >> (8 * (WORD - width)));
        let field = |word: u64| u64::from_le(word) >> shift & mask;
        let (Ok(old) | Err(old)) = word.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |old| {
            let new = old ^ ((change(field(old)) & mask ^ field(old)) << shift).to_le();
            (new != old).then_some(new)
        });
        Ok(field(old))
    }

    pub(crate) fn read(&self, address: u64, into: &mut [u8]) -> Result<(), BusError> {
        by_word(address, into.len()).try_for_each(|(address, piece)| {
            let value = self.update(address, piece.len(), |old| old)?.to_le_bytes();
            into[piece.clone()].copy_from_slice(&value[..piece.len()]);
            Ok(())
        })
    }

    pub(crate) fn write(&self, address: u64, from: &[u8]) -> Result<(), BusError> {
        by_word(address, from.len()).try_for_each(|(address, piece)| {
            let value = little_endian(&from[piece.clone()]);
            self.update(address, piece.len(), |_| value).map(drop)
        })
    }

    /// One store to an operation's window. Only the increment window takes it, and only if it is aligned.
    pub(crate) fn store(
        &self,
        operation: MemicOperation,
        address: u64,
        operand: &[u8],
    ) -> Result<(), BusError> {
        let width = operand.len();
        require(
            operation == MemicOperation::INCREMENT && self.is_operand(operation, address, width),
            BusError,
        )?;
        if self.injector.on_event(Event::Increment).is_some() {
            return Ok(());
        }
        let addend = self.in_own_order(little_endian(operand), width);
        self.update(address, width, |old| {
            self.in_own_order(self.in_own_order(old, width).wrapping_add(addend), width)
        })
        .map(drop)
    }

    /// One load from an operation's window. Only the test-and-set window takes it, and only if it is aligned.
    pub(crate) fn load(
        &self,
        operation: MemicOperation,
        address: u64,
        into: &mut [u8],
    ) -> Result<(), BusError> {
        let width = into.len();
        require(
            operation == MemicOperation::TEST_AND_SET && self.is_operand(operation, address, width),
            BusError,
        )?;
        let old = match self.injector.on_event(Event::TestAndSet) {
            Some(_) => 0,
            None => self.update(address, width, |_| self.in_own_order(1, width))?,
        };
        into.copy_from_slice(&old.to_le_bytes()[..width]);
        Ok(())
    }

    fn is_operand(&self, operation: MemicOperation, address: u64, width: usize) -> bool {
        // A width is its own bit in the mask.
        let is_offered =
            self.widths.get(usize::from(operation.0)).is_some_and(|&mask| usize::from(mask) & width != 0);
        width.is_power_of_two() && is_offered && address.is_multiple_of(width as u64)
    }

    /// Converts between `width` bytes read as little-endian and the number that the adapter takes them for.
    fn in_own_order(&self, value: u64, width: usize) -> u64 {
        match self.endian {
            Endian::Little => value,
            Endian::Big => value.swap_bytes() >> (8 * (WORD - width)),
        }
    }
}

fn little_endian(bytes: &[u8]) -> u64 {
    let mut word = [0; WORD];
    word[..bytes.len()].copy_from_slice(bytes);
    u64::from_le_bytes(word)
}

/// Splits a transfer at the boundaries of words.
fn by_word(address: u64, length: usize) -> impl Iterator<Item = (u64, Range<usize>)> {
    let lead = address as usize % WORD;
    (0..(lead + length).div_ceil(WORD)).filter(move |_| length > 0).map(move |word| {
        let start = (word * WORD).saturating_sub(lead);
        (address.saturating_add(start as u64), start..((word + 1) * WORD - lead).min(length))
    })
}

#[derive(Debug)]
struct Allocation {
    size: u64,
    /// Bit n is set while the window of operation n is open.
    windows: u32,
}

#[derive(Debug)]
pub(crate) struct Memic {
    pub(crate) cells: Arc<Cells>,
    caps: DeviceMemCap,
    /// By address.
    allocations: BTreeMap<u64, Allocation>,
}

impl Memic {
    pub(in crate::device) fn new(config: &Config, adapter: &Description, injector: Arc<Injector>) -> Self {
        let cells = Arc::new(Cells {
            words: OnceLock::new(),
            endian: config.memic_endian,
            widths: widths(&adapter.device_mem),
            injector,
        });
        Self { cells, caps: adapter.device_mem, allocations: BTreeMap::new() }
    }

    /// How many allocations and open windows there are.
    pub(crate) fn count(&self) -> usize {
        self.allocations.values().map(|allocation| 1 + allocation.windows.count_ones() as usize).sum()
    }

    /// Takes in an allocation that another process has made in the same storage.
    pub(crate) fn adopt(&mut self, address: u64, size: u64) {
        self.allocations.insert(address, Allocation { size, windows: 0 });
    }

    fn containing(&self, address: u64, length: u64) -> Option<&Allocation> {
        let (start, allocation) = self.allocations.range(..=address).next_back()?;
        (address.checked_add(length)? <= start + allocation.size).then_some(allocation)
    }

    pub(super) fn holds(&self, address: u64, length: u64) -> bool {
        self.containing(address, length).is_some()
    }

    pub(in crate::device) fn allocate(&mut self, command: &mut Command) -> Outcome {
        require(self.caps.memic(), ABSENT)?;
        let input = command.input::<AllocMemicIn>()?;
        let reply = command.output::<AllocMemicOut>()?;
        let (size, log_alignment) = (u64::from(input.memic_size()), input.log_memic_addr_alignment());
        require(
            size > 0 && size % GRANULE == 0 && log_alignment <= self.caps.log_max_memic_addr_alignment(),
            SIZE,
        )?;
        let (from, to) =
            (input.range_start_addr(), input.range_start_addr().saturating_add(input.range_size().into()));
        require(from >= bar::MEMIC && to <= bar::MEMIC + bar::MEMIC_WINDOW, RANGE)?;
        require(
            self.allocations.values().map(|other| other.size).sum::<u64>() + size
                <= self.caps.max_memic_size().into(),
            EXHAUSTED,
        )?;
        let mut start = from.next_multiple_of(GRANULE << log_alignment);
        for (&other, allocation) in &self.allocations {
            if other < start + size {
                start = start.max((other + allocation.size).next_multiple_of(GRANULE << log_alignment));
            }
        }
        require(start + size <= to, RANGE_TAKEN)?;
        self.cells.write(start, &vec![UNINITIALISED; size as usize]).map_err(|_| RANGE)?;
        self.allocations.insert(start, Allocation { size, windows: 0 });
        reply.set_memic_start_addr(start);
        Ok(())
    }

    pub(in crate::device) fn deallocate(&mut self, command: &mut Command) -> Outcome {
        let input = command.input::<DeallocMemicIn>()?;
        let allocation = self.allocations.get(&input.memic_start_addr());
        let allocation =
            allocation.filter(|found| found.size == u64::from(input.memic_size())).ok_or(NOT_ALLOCATED)?;
        require(allocation.windows == 0, WINDOW_OPEN)?;
        self.allocations.remove(&input.memic_start_addr());
        Ok(())
    }

    pub(in crate::device) fn modify(&mut self, command: &mut Command) -> Outcome {
        let input = command.input::<ModifyMemicIn>()?;
        require(matches!(command.op_mod, OPEN_WINDOW | CLOSE_WINDOW), BAD_OP_MOD)?;
        let opening = command.op_mod == OPEN_WINDOW;
        let (start, operation) = (input.memic_start_addr(), input.memic_operation_type());
        let bit = 1u32
            .checked_shl(operation.into())
            .filter(|bit| self.caps.memic_operations() & bit != 0)
            .ok_or(NO_OPERATION)?;
        let allocation = self.allocations.get_mut(&start).ok_or(NOT_ALLOCATED)?;
        require((allocation.windows & bit == 0) == opening, WINDOW_STATE)?;
        if opening {
            let window = start + (1 + u64::from(operation)) * bar::MEMIC_WINDOW;
            command.output::<ModifyMemicOut>()?.set_memic_operation_addr(window);
        }
        allocation.windows ^= bit;
        Ok(())
    }

    /// Which operation an access to the BAR asks for, if any, and at which address of the plain window.
    fn decode(&self, offset: u64, length: usize) -> Result<(Option<MemicOperation>, u64), BusError> {
        let from_start = offset.checked_sub(bar::MEMIC).filter(|_| offset < bar::SIZE).ok_or(BusError)?;
        let address = bar::MEMIC + from_start % bar::MEMIC_WINDOW;
        let allocation = self.containing(address, length as u64).ok_or(BusError)?;
        let operation =
            (from_start / bar::MEMIC_WINDOW).checked_sub(1).map(|number| MemicOperation(number as u8));
        require(operation.is_none_or(|operation| allocation.windows >> operation.0 & 1 == 1), BusError)?;
        Ok((operation, address))
    }

    /// A load from the BAR's device memory or operation windows. One that nothing answers reads as all ones.
    pub(in crate::device) fn read_bar(&self, history: &mut History, offset: u64, into: &mut [u8]) {
        let outcome = self.decode(offset, into.len()).and_then(|(operation, address)| match operation {
            Some(operation) => self.cells.load(operation, address, into),
            None => self.cells.read(address, into),
        });
        if outcome.is_err() {
            into.fill(u8::MAX);
            history.note_drop(
                0,
                "a load from device memory that is unallocated, misaligned or in the wrong window",
            );
        }
    }

    /// A store to the BAR's device memory or operation windows.
    pub(in crate::device) fn write_bar(&self, history: &mut History, offset: u64, from: &[u8]) {
        let outcome = self.decode(offset, from.len()).and_then(|(operation, address)| match operation {
            Some(operation) => self.cells.store(operation, address, from),
            None => self.cells.write(address, from),
        });
        if outcome.is_err() {
            history.note_drop(
                0,
                "a store to device memory that is unallocated, misaligned or in the wrong window",
            );
        }
    }
}
