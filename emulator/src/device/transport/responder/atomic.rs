//! Carrying out an atomic operation, on one word or on several.

use prm_layouts::values::AtomicMode;

use super::execute::Rejection;
use super::reply::Reply;
use super::{Responder, keyed};
use crate::device::fault::Fault;
use crate::device::function::counters::sets::QueueCounter;
use crate::device::limits;
use crate::device::memory::access::{Access, Scope};
use crate::device::transport::Context;
use crate::device::transport::page_fault::Cause;
use crate::device::transport::target::Target;
use crate::syndrome::require;
use crate::wire::packet::{Atomic, Packet, Remote};

const WORD: usize = size_of::<u64>();
const MOST_WORDS: usize = 4;

/// What the target of an atomic operation held.
#[derive(Clone, Copy, Debug)]
pub(super) struct Original {
    words: [u64; MOST_WORDS],
    count: usize,
}

impl Original {
    /// The word for a response's header, and the rest for its payload.
    pub(super) fn split(&self) -> (u64, Vec<u8>) {
        (self.words[0], self.words[1..self.count].iter().flat_map(|word| word.to_be_bytes()).collect())
    }
}

fn update(
    cx: &Context,
    scope: Scope,
    remote: Remote,
    atomic: Atomic,
    operands: &[u8],
) -> Result<Original, Fault> {
    let width = remote.length as usize;
    let mut original = Original { words: [0; MOST_WORDS], count: width.div_ceil(WORD) };
    let at = |nth: usize| keyed(scope, Access::Atomic, remote, nth * WORD);
    let Atomic::Wide(wide) = atomic else {
        original.words[0] = cx.data.update_keyed(at(0), width, |old| atomic.apply(old))?;
        return Ok(original);
    };
    let parts = (0..original.count).map_while(|nth| Some((nth, wide.on_word(operands, remote.length, nth)?)));
    // No word changes until all are known to be there and to match.
    for (nth, _) in parts.clone() {
        original.words[nth] = cx.data.update_keyed(at(nth), WORD, |old| old)?;
    }
    if parts.clone().all(|(nth, part)| part.matches(original.words[nth])) {
        for (nth, part) in parts {
            original.words[nth] = cx.data.update_keyed(at(nth), WORD, |old| part.apply(old))?;
        }
    }
    Ok(original)
}

impl Responder {
    pub(super) fn execute_atomic(
        &mut self,
        cx: &mut Context,
        target: &Target,
        scope: Scope,
        packet: &Packet,
        remote: Remote,
        atomic: Atomic,
    ) -> Result<(), Rejection> {
        let needed = match (atomic, remote.length) {
            (Atomic::Wide(wide), width) if packet.payload.len() != wide.operand_bytes(width) => {
                return Err(Rejection::Invalid(
                    "the operands of an atomic operation are not as wide as it says",
                ));
            }
            (Atomic::Wide(_), 16) => AtomicMode::UP_TO_16B,
            (Atomic::Wide(_), 32) => AtomicMode::UP_TO_32B,
            (_, 4) if atomic.is_masked() => AtomicMode::UP_TO_8B,
            (_, 8) if atomic.is_masked() => AtomicMode::ONLY_8B,
            (_, 8) => AtomicMode::IB_SPEC,
            _ => return Err(Rejection::Invalid("an atomic operation must be 4, 8, 16 or 32 bytes wide")),
        };
        require(
            target.rights.atomic >= needed,
            Rejection::Invalid("the responder's rae and atomic_mode do not allow this"),
        )?;
        let aligned = remote.address.is_multiple_of(u64::from(remote.length));
        require(
            aligned,
            Rejection::Invalid("the address of an atomic operation is not a multiple of its width"),
        )?;
        self.require_resources(target)?;
        let original = update(cx, scope, remote, atomic, &packet.payload).map_err(|fault| {
            self.reject(cx, target, fault, Cause::Remote { remote, access: Access::Atomic })
        })?;
        cx.data.count_atomic(keyed(scope, Access::Atomic, remote, 0));
        if self.results.len() >= 1 << limits::LOG_MAX_READS {
            self.results.pop_front();
        }
        cx.count(target.counter_set, QueueCounter::AtomicRequests);
        self.results.push_back((packet.header.psn, original));
        self.replies.push_back((packet.header.psn, Reply::Atomic { original, repeated: false }));
        Ok(())
    }
}
