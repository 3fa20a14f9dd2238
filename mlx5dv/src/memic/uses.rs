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

/// What works on some bytes without asking the [`State`] each time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    Counter,
    Variable,
    Flag,
    Lock,
}

impl Role {
    fn is_flag(self) -> bool {
        matches!(self, Self::Flag | Self::Lock)
    }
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
    /// The offset and width of each operand since there was last no window or variable.
    operands: BTreeSet<(usize, usize, Role)>,
}

impl State {
    pub(super) fn new(contents: Contents) -> Self {
        let [windows, rdma_atomics, regions, writable_regions] = std::array::from_fn(|_| Token::default());
        let (was_writable, is_shared, operands) = (false, false, BTreeSet::new());
        Self { contents, windows, rdma_atomics, regions, writable_regions, was_writable, is_shared, operands }
    }

    /// Whether another use keeps `new` from changing the byte order. A single byte has none, so it is in the way only
    /// if a number in its word would have to be rewritten.
    pub(super) fn conflicts_with(&self, new: Use) -> bool {
        let is_in_the_way = |bytes| self.contents.has_numbers_in(&words_of(&bytes)) || bytes.len() > 1;
        self.is_shared
            || new != Use::RdmaAtomics && is_held(&self.rdma_atomics)
            || self.operands_in(0..usize::MAX).any(|(bytes, _)| is_in_the_way(bytes))
    }

    /// Begins a use that counts in the byte order `order`. If the memory cannot take that order, only RDMA atomics are
    /// refused: the others still have single bytes. `adapter` is the name for error messages.
    pub(super) fn begin(&mut self, new: Use, order: Option<ByteOrder>, adapter: &str) -> Result<Token> {
        let present = self.contents.order();
        if order != present {
            if !self.conflicts_with(new) {
                self.contents.forget_replaced(self.was_writable);
                self.contents.change_order(order, new != Use::RdmaAtomics)?;
                self.forget_locks();
            } else if new == Use::RdmaAtomics {
                return Err(self.with_cure(cannot_mix(adapter, [present, order])));
            }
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

    /// A lock's word is its own, so what it holds was not left by RDMA atomics.
    fn forget_locks(&mut self) {
        let locks = self.operands_in(0..usize::MAX).filter(|&(_, role)| role == Role::Lock);
        for (lock, _) in Vec::from_iter(locks) {
            self.contents.forget(&words_of(&lock));
        }
    }

    /// Advises to register earlier, where that would have let RDMA atomics in.
    fn with_cure(&self, error: Error) -> Error {
        let first = "register it for RDMA atomics before";
        if self.is_shared {
            return error
                .with_advice(format_args!("{first} it is shared, as `devx memic serve --listen` does"));
        }
        let mut wide = self.operands_in(0..usize::MAX).filter(|(bytes, _)| bytes.len() > 1);
        match wide.next() {
            Some((bytes, Role::Variable)) if wide.all(|(_, role)| role == Role::Variable) => {
                error.with_advice(format_args!("{first} the variable at offset {} is made", bytes.start))
            }
            _ => error,
        }
    }

    pub(super) fn begin_region(&mut self, access: Access) -> (Token, Option<Token>) {
        self.was_writable |= access.intersects(Access::LOCAL_WRITE | Access::REMOTE_WRITE);
        let is_writable = access.completed().contains(Access::LOCAL_WRITE);
        (self.regions.clone(), is_writable.then(|| self.writable_regions.clone()))
    }

    /// Notes that an operand works on these bytes.
    pub(super) fn add_operand(&mut self, bytes: &Range<usize>, role: Role) -> Result<()> {
        self.check_locks_are_alone(bytes, role)?;
        if bytes.len() > 1 && self.contents.is_unconverted(bytes) {
            self.check_rest_is_idle(bytes)?;
            self.contents.convert(bytes)?;
        }
        self.contents.note_number(bytes, None);
        self.operands.insert((bytes.start, bytes.len(), role));
        Ok(())
    }

    /// A lock is released by clearing its whole word, so nothing else may lie there.
    fn check_locks_are_alone(&self, bytes: &Range<usize>, role: Role) -> Result<()> {
        let is_same_flag = |(other, theirs): &(_, Role)| other == bytes && theirs.is_flag() && role.is_flag();
        let mut others = self.operands_in(words_of(bytes)).filter(|other| !is_same_flag(other));
        let obstacle = match others.find(|&(_, theirs)| role == Role::Lock || theirs == Role::Lock) {
            Some((other, Role::Lock)) => format!("a {}-byte lock at offset {}", other.len(), other.start),
            Some((other, Role::Variable)) => format!("a variable at offset {}", other.start),
            Some((other, _)) => format!("a counter or flag at offset {}", other.start),
            None if role == Role::Lock && !self.contents.is_rest_zero(bytes) => {
                "other bytes that are not 0".into()
            }
            None => return Ok(()),
        };
        Err(Error::invalid(format!(
            "a lock needs a {ACCESS}-byte word of its own, and that of offset {} holds {obstacle}",
            bytes.start
        )))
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
        for (operand, _) in Vec::from_iter(self.operands_in(bytes.clone())) {
            self.contents.note_number(&operand, None);
        }
    }

    fn operands_in(&self, bytes: Range<usize>) -> impl Iterator<Item = (Range<usize>, Role)> {
        let near = (bytes.start - bytes.start % WIDEST, 0, Role::Counter)..(bytes.end, 0, Role::Counter);
        let is_live = is_held(&self.windows);
        let near = self.operands.range(near).map(|&(start, width, role)| (start..start + width, role));
        near.filter(move |(it, _)| is_live && it.end > bytes.start)
    }

    /// Refuses to write part of a word whose rest could change while it is read and written back. What peers and other
    /// processes use cannot be known, so a flag is taken to have its word to itself if the rest is 0.
    pub(super) fn check_rest_is_idle(&self, bytes: &Range<usize>) -> Result<()> {
        let words = words_of(bytes);
        if words == *bytes {
            return Ok(());
        }
        let is_beside = |(it, _): &(Range<usize>, Role)| it.start < bytes.start || it.end > bytes.end;
        let is_flag = self.operands_in(words.clone()).any(|(it, role)| it == *bytes && role.is_flag());
        let user = match self.operands_in(words).find(is_beside) {
            Some((operand, _)) => format!("there is a counter or flag at offset {}", operand.start),
            None if !self.is_shared && !is_held(&self.writable_regions) => return Ok(()),
            None if is_flag && self.contents.is_rest_zero(bytes) => return Ok(()),
            None if self.is_shared => "other processes share the memory".into(),
            None => "a region lets the adapter write to the memory".into(),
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
pub(super) fn cannot_mix(adapter: &str, orders: [Option<ByteOrder>; 2]) -> Error {
    let [local, remote] = orders.map(|order| order.map_or("in no known order".into(), |it| it.to_string()));
    Error::unsupported(format!(
        "MEMIC operations on more than one byte and RDMA atomics cannot share device memory on {adapter}: a probe \
         shows that the first count {local} and the second {remote}"
    ))
    .with_advice(
        "use operations of one byte, give each kind an allocation of its own, or change the firmware setting \
         MEMIC_ATOMIC_ENDIANESS",
)
}
