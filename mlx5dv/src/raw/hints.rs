//! Hints to the compiler, which cost no instruction.

/// Marks the branch that calls it as unlikely, so that the compiler lays it out of the way.
#[cold]
#[inline(always)]
pub(crate) fn rarely() {}

/// Hides where a value comes from. The compiler then neither splits a loop's one counter into several, nor makes a
/// constant anew in each round. At both ends of a rare path, it keeps that from sharing code with the common one.
#[inline(always)]
pub(crate) fn opaque(mut value: usize) -> usize {
    // SAFETY: there is no instruction.
    unsafe { std::arch::asm!("/* {} */", inout(reg) value, options(nomem, nostack, preserves_flags)) };
    value
}

/// Like [`opaque`], for a pointer.
#[inline(always)]
#[expect(clippy::pointers_in_nomem_asm_block, reason = "it is not followed")]
pub(crate) fn opaque_pointer<T>(mut pointer: *const T) -> *const T {
    // SAFETY: there is no instruction.
    unsafe { std::arch::asm!("/* {} */", inout(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}
