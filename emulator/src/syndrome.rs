//! Why the emulator refuses a command: a status, a syndrome of its own, and the reason in words.

use prm_layouts::FieldError;
use prm_layouts::values::Status;

use crate::device::{self, objects::Kind};

/// The upper half of every syndrome of ours. Those of real firmware have 24 bits.
const MARK: u32 = 0xe000_0000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Refusal {
    pub(crate) status: Status,
    pub(crate) syndrome: u32,
    pub(crate) reason: &'static str,
}

pub(crate) type Outcome<T = ()> = Result<T, Refusal>;

impl Refusal {
    pub(crate) const fn new(code: u16, status: Status, reason: &'static str) -> Self {
        Self { status, syndrome: MARK | code as u32, reason }
    }
}

/// Declares a module's refusals, and the `REFUSALS` that [`MODULES`] lists.
macro_rules! refusals {
    ($($name:ident = $code:literal, $status:ident, $reason:literal;)*) => {
        $(pub(crate) const $name: $crate::syndrome::Refusal =
            $crate::syndrome::Refusal::new($code, prm_layouts::values::Status::$status, $reason);)*
        pub(crate) const REFUSALS: &[$crate::syndrome::Refusal] = &[$($name),*];
    };
}
pub(crate) use refusals;

refusals! {
    UNREPRESENTABLE = 0x0001, INT_ERR, "a value of the emulator's own does not fit its field";
}

const MODULES: &[&[Refusal]] = &[
    REFUSALS,
    device::caps::REFUSALS,
    device::command::REFUSALS,
    device::ethernet::flow_tables::REFUSALS,
    device::ethernet::flow_tables::counters::REFUSALS,
    device::ethernet::interfaces::REFUSALS,
    device::ethernet::wq::REFUSALS,
    device::function::counters::port::REFUSALS,
    device::function::lifecycle::REFUSALS,
    device::function::registers::REFUSALS,
    device::function::uctx::REFUSALS,
    device::function::vport::REFUSALS,
    device::injected::REFUSALS,
    device::memory::memic::REFUSALS,
    device::memory::mkey::REFUSALS,
    device::memory::region::REFUSALS,
    device::memory::signature::REFUSALS,
    device::memory::umem::REFUSALS,
    device::port::REFUSALS,
    device::queues::cq::commands::REFUSALS,
    device::queues::eq::REFUSALS,
    device::queues::memory::REFUSALS,
    device::transport::dct::REFUSALS,
    device::transport::multicast::REFUSALS,
    device::transport::qp::create::REFUSALS,
    device::transport::qp::modify::REFUSALS,
    device::transport::srq::rmp::REFUSALS,
    device::transport::srq::xrc::REFUSALS,
    device::transport::target::REFUSALS,
];

impl From<FieldError> for Refusal {
    fn from(_: FieldError) -> Self {
        UNREPRESENTABLE
    }
}

pub(crate) fn require<E>(condition: bool, otherwise: E) -> Result<(), E> {
    if condition { Ok(()) } else { Err(otherwise) }
}

fn all() -> impl Iterator<Item = Refusal> {
    MODULES.iter().copied().flatten().copied().chain(Kind::refusals())
}

/// The reason in words for a syndrome of the emulator's; `None` for any other number.
///
/// ```
/// assert!(devx_emulator::syndrome_reason(0xe000_0101).is_some());
/// assert!(devx_emulator::syndrome_reason(0x0065_b500).is_none());
/// ```
pub fn syndrome_reason(syndrome: u32) -> Option<&'static str> {
    all().find(|refusal| refusal.syndrome == syndrome).map(|refusal| refusal.reason)
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_syndrome_has_two_meanings() {
        let mut seen = std::collections::HashSet::new();
        for refusal in super::all() {
            assert!(seen.insert(refusal.syndrome), "{refusal:x?}");
        }
    }
}
