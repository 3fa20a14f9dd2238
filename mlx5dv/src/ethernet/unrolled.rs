//! The compiler does not unroll a loop that has two exits, and in a short one the counting would be a third of it.

/// The turns between two tests for the end.
const UNROLLED: usize = 8;

/// Calls `holds` with 0, 1 and so on, until it fails or `max` have held, and returns how many did.
#[inline(always)]
pub(super) fn count_while(max: usize, mut holds: impl FnMut(usize) -> bool) -> usize {
    let mut first = 0;
    while max - first >= UNROLLED {
        for nth in 0..UNROLLED {
            if !holds(first + nth) {
                crate::raw::rarely();
                return first + nth;
            }
        }
        first += UNROLLED;
    }
    while first < max && holds(first) {
        first += 1;
    }
    first
}
