//! A send doorbell register.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::__m128i;
use std::ptr::NonNull;

use prm_layouts::wqe::BLOCK;
use volatile_register::WO;

use super::barrier;

/// How a send doorbell register is mapped, which decides how it is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RegisterKind {
    /// Non-cached: one 8-byte store. Any number of queues and threads may share it.
    Uncached,
    /// Write-combining, but never given more than the 8-byte doorbell.
    WriteCombining {
        /// The size in bytes of each of the two halves that are written in turn, or 0 not to alternate.
        half: usize,
    },
    /// Write-combining and owned by one queue: a lone WQE is copied to it, which saves the adapter a fetch.
    BlueFlame {
        /// The size in bytes of each of the two halves that are written in turn; the limit of a copy.
        half: usize,
    },
}

#[derive(Debug)]
pub(crate) struct Register {
    /// The half to write next.
    next: *mut WO<u64>,
    half: usize,
    /// The largest WQE to copy, in blocks; 0 without BlueFlame.
    copy_limit: usize,
    is_combining: bool,
}

impl Register {
    /// # Safety
    /// `address` is a register of that kind, aligned to both its halves, that outlives the result.
    pub(crate) unsafe fn new(address: NonNull<u8>, kind: RegisterKind) -> Self {
        let (half, copy_limit) = match kind {
            RegisterKind::Uncached => (0, 0),
            RegisterKind::WriteCombining { half } => (half, 0),
            RegisterKind::BlueFlame { half } => (half, half / BLOCK),
        };
        Self { next: address.as_ptr().cast(), half, copy_limit, is_combining: kind != RegisterKind::Uncached }
    }

    pub(crate) fn address(&self) -> *mut u8 {
        self.next.map_addr(|address| address & !self.half).cast()
    }

    pub(crate) fn kind(&self) -> RegisterKind {
        match (self.is_combining, self.copy_limit) {
            (false, _) => RegisterKind::Uncached,
            (true, 0) => RegisterKind::WriteCombining { half: self.half },
            (true, _) => RegisterKind::BlueFlame { half: self.half },
        }
    }

    /// Whether a lone WQE of this size can go by BlueFlame.
    #[inline(always)]
    pub(crate) fn takes_copy(&self, blocks: usize) -> bool {
        blocks <= self.copy_limit
    }

    /// Rings with the first eight bytes of the last WQE, as they lie in the ring.
    #[inline(always)]
    pub(crate) fn ring(&mut self, doorbell: u64) {
        let register = self.next;
        // SAFETY: `new` was promised a live register, and `toggle` stays within it.
        let store = || unsafe { (*register).write(doorbell) };
        if self.is_combining {
            // The doorbell must not pass the record, which the adapter reads when it arrives.
            barrier::flush();
            store();
            self.toggle(register);
        } else {
            barrier::to_device();
            store();
        }
    }

    /// Rings by copying a WQE of `blocks` blocks, which `block` finds in the ring.
    ///
    /// # Safety
    /// [`takes_copy`](Self::takes_copy) holds for the WQE, and each block is aligned and readable.
    #[inline(always)]
    pub(crate) unsafe fn copy(&mut self, blocks: usize, block: impl Fn(usize) -> *const u64) {
        let register = self.next;
        // The copy must not pass the record or the ring: the adapter may drop it and read those.
        barrier::flush();
        for index in 0..blocks {
            // SAFETY: the WQE fits one half of the register.
            unsafe { copy_block(register.byte_add(index * BLOCK), block(index)) };
        }
        self.toggle(register);
    }

    #[inline(always)]
    fn toggle(&mut self, written: *mut WO<u64>) {
        // Sends the stores on their way now, and keeps the next doorbell from merging with them.
        barrier::flush();
        self.next = written.map_addr(|address| address ^ self.half);
    }
}

/// Writes one block in ascending order, so that it leaves as one PCIe packet. `memcpy` promises no order.
///
/// # Safety
/// Both blocks are valid and aligned.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn copy_block(register: *mut WO<u64>, block: *const u64) {
    // Stores of 16 bytes, as UCX makes. The WQE has just been written in words, and a wider load would wait for those.
    // As floats, they are loaded straight into the halves of a vector.
    for unit in 0..BLOCK / size_of::<__m128i>() {
        // SAFETY: the unit lies within both blocks, and any two words are a vector.
        unsafe {
            let words = [0, 1].map(|word| block.add(2 * unit + word).cast::<f64>().read_volatile());
            (*register.cast::<WO<__m128i>>().add(unit))
                .write(std::mem::transmute::<[f64; 2], __m128i>(words));
        }
    }
}

/// Writes one block with one instruction: aarch64 cores do not reliably combine smaller stores.
///
/// # Safety
/// Both blocks are valid and aligned.
#[cfg(target_arch = "aarch64")]
#[inline(always)]
unsafe fn copy_block(register: *mut WO<u64>, block: *const u64) {
    // SAFETY: each instruction touches exactly one block, and the vector registers are declared as changed.
    unsafe {
        std::arch::asm!(
            "ld1 {{v0.2d-v3.2d}}, [{block}]",
            "st1 {{v0.2d-v3.2d}}, [{register}]",
            block = in(reg) block,
            register = in(reg) register,
            out("v0") _, out("v1") _, out("v2") _, out("v3") _,
            options(nostack, preserves_flags),
        );
    }
}
