//! The numbers in an allocation, and the byte order that they lie in.
//!
//! The host's operations and RDMA atomics may count in different orders. When an allocation goes from one to the
//! other, its numbers are converted and all other bytes stay as they are.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::data::{ACCESS, DataWindow, WIDEST};
use super::{ByteOrder, Word};
use crate::error::{Error, Result};

/// The smallest size that has a byte order.
const PAIR: usize = size_of::<u16>();

#[derive(Clone, Copy, Debug)]
struct Number {
    width: usize,
    /// Its bytes as the host has left them, and then zeros; `None` for a counter or flag, whose value changes.
    stored: Option<[u8; WIDEST]>,
}

/// The callers check bounds and alignment, and that a word of which only a part is written is otherwise idle.
#[derive(Debug)]
pub(super) struct Contents {
    data: DataWindow,
    len: usize,
    /// `None` if a probe could not tell.
    order: Option<ByteOrder>,
    /// By its offset, each value that has been stored, or given to a counter or flag.
    numbers: BTreeMap<usize, Number>,
    /// The other pairs of bytes that were not 0 when RDMA atomics ended. Only their next use tells whether they are
    /// numbers, and how wide; until then they stay in the `former` order.
    unconverted: BTreeSet<usize>,
    former: Option<ByteOrder>,
}

/// The whole words that hold `bytes`.
pub(super) fn words_of(bytes: &Range<usize>) -> Range<usize> {
    bytes.start - bytes.start % ACCESS..bytes.end.next_multiple_of(ACCESS)
}

/// Whether a `T` in this order must have its bytes swapped.
pub(super) fn needs_swap<T: Word>(order: Option<ByteOrder>) -> Result<bool> {
    if size_of::<T>() == 1 { Ok(false) } else { Ok(known(order)? != ByteOrder::HOST) }
}

fn known(order: Option<ByteOrder>) -> Result<ByteOrder> {
    order.ok_or_else(|| {
        Error::unsupported(
            "no probe has found the byte order in which the adapter counts in this device memory, so only single \
             bytes can be used as numbers",
        )
        .with_advice("run `devx selftest question`, or name the order with `load_in` and `store_in`")
    })
}

impl Contents {
    /// # Safety
    /// The words that hold `len` bytes stay mapped for as long as the result is used.
    pub(super) unsafe fn new(data: DataWindow, len: usize, order: Option<ByteOrder>) -> Self {
        let len = len.next_multiple_of(ACCESS);
        Self { data, len, order, numbers: BTreeMap::new(), unconverted: BTreeSet::new(), former: None }
    }

    pub(super) fn order(&self) -> Option<ByteOrder> {
        self.order
    }

    /// The order of the value in these bytes.
    pub(super) fn order_at(&self, bytes: &Range<usize>) -> Option<ByteOrder> {
        if self.is_unconverted(bytes) { self.former } else { self.order }
    }

    pub(super) fn is_unconverted(&self, bytes: &Range<usize>) -> bool {
        self.unconverted.range(bytes.clone()).next().is_some()
    }

    pub(super) fn first_unconverted(&self) -> Option<usize> {
        self.unconverted.first().copied()
    }

    pub(super) fn has_numbers(&self) -> bool {
        !self.numbers.is_empty()
    }

    pub(super) fn has_numbers_in(&self, bytes: &Range<usize>) -> bool {
        self.numbers_in(bytes).next().is_some()
    }

    /// Whether the word of an aligned value holds nothing else.
    pub(super) fn is_rest_zero(&self, bytes: &Range<usize>) -> bool {
        words_of(bytes).filter(|at| !bytes.contains(at)).all(|at| self.load::<u8>(at) == 0)
    }

    pub(super) fn read(&self, offset: usize, into: &mut [u8]) {
        assert!(offset + into.len() <= self.len);
        // SAFETY: the range lies in the mapped words.
        unsafe { self.data.read(offset, into) }
    }

    /// Writes any bytes, without updating `numbers` or `unconverted`. The rest of a word is read and written back.
    pub(super) fn overwrite(&mut self, offset: usize, bytes: &[u8]) {
        let span = words_of(&(offset..offset + bytes.len()));
        assert!(span.end <= self.len);
        let mut words = vec![0; span.len()];
        if span.len() != bytes.len() {
            self.read(span.start, &mut words);
        }
        words[offset - span.start..][..bytes.len()].copy_from_slice(bytes);
        // SAFETY: these are whole, mapped words.
        unsafe { self.data.write(span.start, &words) }
    }

    /// Reads a value with no byte swap, with one load.
    pub(super) fn load<T: Word>(&self, offset: usize) -> T {
        assert!(offset + size_of::<T>() <= self.len && offset.is_multiple_of(size_of::<T>()));
        // SAFETY: the value is mapped and aligned.
        unsafe { self.data.load(offset) }
    }

    /// Writes a value with no byte swap, with one store.
    pub(super) fn store<T: Word>(&mut self, offset: usize, value: T) {
        if size_of::<T>() < ACCESS {
            return self.overwrite(offset, value.as_bytes());
        }
        assert!(offset + size_of::<T>() <= self.len && offset.is_multiple_of(size_of::<T>()));
        // SAFETY: the value is mapped, aligned and a word wide.
        unsafe { self.data.store(offset, value) }
    }

    fn numbers_in(&self, bytes: &Range<usize>) -> impl Iterator<Item = usize> {
        let near = self.numbers.range(bytes.start - bytes.start % WIDEST..bytes.end);
        near.filter(|&(start, number)| start + number.width > bytes.start).map(|(&start, _)| start)
    }

    /// Notes that these bytes have been overwritten with something that is not to be converted.
    pub(super) fn forget(&mut self, bytes: &Range<usize>) {
        for start in Vec::from_iter(self.numbers_in(bytes)) {
            self.numbers.remove(&start);
        }
        let whole = self.unconverted.range(bytes.clone()).filter(|&pair| pair + PAIR <= bytes.end);
        for pair in Vec::from_iter(whole.copied()) {
            self.unconverted.remove(&pair);
        }
    }

    /// Notes that these bytes are a number in the present order, and no longer part of another. `stored` is what
    /// they hold, unless they are a counter or flag.
    pub(super) fn note_number(&mut self, bytes: &Range<usize>, stored: Option<&[u8]>) {
        self.forget(bytes);
        if bytes.len() > 1 {
            let stored = stored.map(|stored| std::array::from_fn(|at| stored.get(at).copied().unwrap_or(0)));
            self.numbers.insert(bytes.start, Number { width: bytes.len(), stored });
        }
    }

    /// Brings the number in these bytes from the former order to the present one.
    pub(super) fn convert(&mut self, bytes: &Range<usize>) -> Result<()> {
        known(self.former).map(|_| self.reverse(bytes.start, bytes.len()))
    }

    fn reverse(&mut self, offset: usize, width: usize) {
        let bytes = &mut [0; WIDEST][..width];
        self.read(offset, bytes);
        bytes.reverse();
        self.overwrite(offset, bytes);
        self.note_number(&(offset..offset + width), Some(bytes));
    }

    /// Forgets the numbers that may have become something else: any that has changed, if the adapter `could_write`;
    /// and otherwise those that a wider atomic may have changed.
    pub(super) fn forget_replaced(&mut self, could_write: bool) {
        for (offset, Number { width, stored }) in self.numbers.clone() {
            if let Some(stored) = stored.filter(|_| could_write || width < WIDEST) {
                let mut found = [0; WIDEST];
                self.read(offset, &mut found[..width]);
                if found != stored {
                    self.numbers.remove(&offset);
                }
            }
        }
    }

    /// Converts the numbers to another order. With `ends_rdma_atomics`, all other bytes that are not 0 are marked as
    /// unconverted.
    pub(super) fn change_order(&mut self, order: Option<ByteOrder>, ends_rdma_atomics: bool) -> Result<()> {
        if self.has_numbers() {
            known(self.order).and(known(order))?;
        }
        for (offset, number) in self.numbers.clone() {
            self.reverse(offset, number.width);
        }
        let mut bytes = vec![0; if ends_rdma_atomics { self.len } else { 0 }];
        self.read(0, &mut bytes);
        let is_left =
            |&pair: &usize| bytes[pair..][..PAIR] != [0; PAIR] && !self.has_numbers_in(&(pair..pair + PAIR));
        self.unconverted = (0..bytes.len()).step_by(PAIR).filter(is_left).collect();
        self.former = std::mem::replace(&mut self.order, order);
        Ok(())
    }
}
