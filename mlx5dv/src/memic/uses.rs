//! What is done with an allocation. That decides its byte order, and whether part of a word can be written.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use super::ByteOrder;
use super::contents::{Contents, words_of};
use super::data::{ACCESS, WIDEST};
use crate::error::{Error, Result};
use crate::values::Access;

/// What does arithmetic on an allocation, and so needs it in a certain byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Use {
    Operations,
    RdmaAtomics,
    /// Other processes may run operations, for as long as they like.
    Sharing,
}

/// A use lasts while a clone of its token lives.
pub(super) type Token = Arc<()>;

fn is_held(token: &Token) -> bool {
    Arc::strong_count(token) > 1
}

/// An allocation's contents and uses, which change together.
#[derive(Debug)]
pub(super) struct State {
    pub(super) contents: Contents,
    windows: Token,
    rdma_atomics: Token,
    regions: Token,
    writable_regions: Token,
    /// A region has let the adapter write to it, other than by atomics.
    was_writable: bool,
    is_shared: bool,
    /// The offset and width of each counter and flag since there was last no window.
    operands: BTreeSet<(usize, usize)>,
}

impl State {
    pub(super) fn new(contents: Contents) -> Self {
        let [windows, rdma_atomics, regions, writable_regions] = std::array::from_fn(|_| Token::default());
        let (was_writable, is_shared, operands) = (false, false, BTreeSet::new());
        Self { contents, windows, rdma_atomics, regions, writable_regions, was_writable, is_shared, operands }
    }

    /// Whether `new` would mix RDMA atomics with MEMIC operations.
    pub(super) fn conflicts_with(&self, new: Use) -> bool {
        match new {
            Use::RdmaAtomics => self.is_shared || is_held(&self.windows),
            Use::Operations | Use::Sharing => is_held(&self.rdma_atomics),
        }
    }

    /// Begins a use that needs the byte order `order`. `adapter` is the name for error messages.
    pub(super) fn begin(&mut self, new: Use, order: Option<ByteOrder>, adapter: &str) -> Result<Token> {
        let present = self.contents.order();
        if order != present {
            if self.conflicts_with(new) {
                let orders = if new == Use::RdmaAtomics { [present, order] } else { [order, present] };
                return Err(cannot_mix(adapter, orders));
            }
            self.contents.forget_replaced(self.was_writable);
            self.contents.change_order(order, new != Use::RdmaAtomics)?;
        }
        if new == Use::Sharing {
            if let Some(offset) = self.contents.first_unconverted() {
                return Err(Error::unsupported(format!(
                    "other processes would misread what RDMA atomics may have left at offset {offset} of the device \
                     memory, in another byte order"
                ))
                .with_advice("first `load` and `store` each such number, and `read` and `write` any other bytes; or share a new \
                     allocation"));
            }
            self.is_shared = true;
        }
        if !is_held(&self.windows) {
            self.operands.clear();
        }
        Ok(if new == Use::RdmaAtomics { &self.rdma_atomics } else { &self.windows }.clone())
    }

    pub(super) fn begin_region(&mut self, access: Access) -> (Token, Option<Token>) {
        self.was_writable |= access.intersects(Access::LOCAL_WRITE | Access::REMOTE_WRITE);
        let is_writable = access.completed().contains(Access::LOCAL_WRITE);
        (self.regions.clone(), is_writable.then(|| self.writable_regions.clone()))
    }

    /// Notes that a counter or flag works on these bytes.
    pub(super) fn add_operand(&mut self, bytes: &Range<usize>) -> Result<()> {
        if bytes.len() > 1 && self.contents.is_unconverted(bytes) {
            self.check_rest_is_idle(bytes)?;
            self.contents.convert(bytes)?;
        }
        self.contents.note_number(bytes, None);
        self.operands.insert((bytes.start, bytes.len()));
        Ok(())
    }

    /// Notes that these bytes have been overwritten with a number.
    pub(super) fn note_number(&mut self, bytes: &Range<usize>, stored: &[u8]) {
        self.contents.note_number(bytes, Some(stored));
        self.note_operands(bytes);
    }

    /// Notes that these bytes have been overwritten with no number.
    pub(super) fn forget(&mut self, bytes: &Range<usize>) {
        self.contents.forget(bytes);
        self.note_operands(bytes);
    }

    /// A counter or flag goes on counting in its own width, however its bytes were written.
    fn note_operands(&mut self, bytes: &Range<usize>) {
        for operand in Vec::from_iter(self.operands_in(bytes.clone())) {
            self.contents.note_number(&operand, None);
        }
    }

    fn operands_in(&self, bytes: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let near = self.operands.range((bytes.start - bytes.start % WIDEST, 0)..(bytes.end, 0));
        let is_live = is_held(&self.windows);
        near.map(|&(start, width)| start..start + width).filter(move |it| is_live && it.end > bytes.start)
    }

    /// Refuses to write part of a word whose rest could change while it is read and written back.
    pub(super) fn check_rest_is_idle(&self, bytes: &Range<usize>) -> Result<()> {
        let words = words_of(bytes);
        if words == *bytes {
            return Ok(());
        }
        let is_beside = |it: &Range<usize>| it.start < bytes.start || it.end > bytes.end;
        let user = match self.operands_in(words).find(is_beside) {
            _ if self.is_shared => "other processes share the memory".into(),
            _ if is_held(&self.writable_regions) => "a region lets the adapter write to the memory".into(),
            Some(operand) => format!("there is a counter or flag at offset {}", operand.start),
            None => return Ok(()),
        };
        Err(Error::invalid(format!(
            "cannot write {} bytes at offset {}: device memory takes whole {ACCESS}-byte words, and a change to the \
             rest of the word could be lost, as {user}",
            bytes.len(),
            bytes.start
        ))
        .with_advice(format_args!("give the value a word of its own, and write all {ACCESS} bytes")))
    }

    /// Eight aligned bytes of the first `len` that nothing can see or change while the state is locked.
    pub(super) fn idle_word(&self, len: usize) -> Option<usize> {
        let is_private = !self.is_shared && !is_held(&self.regions);
        let mut words = (0..len / WIDEST).map(|index| index * WIDEST).take_while(|_| is_private);
        words.find(|&start| self.operands_in(start..start + WIDEST).next().is_none())
    }
}

/// `orders` are those of the host's operations and of RDMA atomics.
fn cannot_mix(adapter: &str, orders: [Option<ByteOrder>; 2]) -> Error {
    let [local, remote] = orders.map(|order| order.map_or("in no known order".into(), |it| it.to_string()));
    Error::unsupported(format!(
        "MEMIC operations and RDMA atomics cannot share device memory on {adapter}: a probe shows that the first \
         count {local} and the second {remote}"
    ))
    .with_advice("give each an allocation of its own, or change the firmware setting MEMIC_ATOMIC_ENDIANESS")
}
