//! Memory barriers between the processor and the adapter, named for their purpose.
//!
//! Rust's atomic fences will not do: they order accesses among processors, so on x86-64 they ignore
//! write-combining buffers and on aarch64 they stop at the inner shareable domain. The instructions are those
//! of rdma-core's `udma_barrier.h`, but for [`from_device`] on x86-64.

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("mlx5dv knows the memory barriers of x86-64 and aarch64 only");

/// Runs the instruction for this architecture. An empty one still stops the compiler from moving accesses.
macro_rules! barrier {
    (x86_64: $x86_64:literal, aarch64: $aarch64:literal) => {{
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a barrier changes no register, flag or memory.
        unsafe {
            std::arch::asm!($x86_64, options(nostack, preserves_flags))
        };
        #[cfg(target_arch = "aarch64")]
        // SAFETY: as above.
        unsafe {
            std::arch::asm!($aarch64, options(nostack, preserves_flags))
        };
    }};
}

/// Earlier stores to host memory reach the adapter before later stores to host memory or an uncached register.
///
/// x86-64 keeps such stores in order by itself.
#[doc(alias = "udma_to_device_barrier")]
#[inline(always)]
pub fn to_device() {
    barrier!(x86_64: "", aarch64: "dmb oshst");
}

/// Earlier loads are done before later loads and stores: a CQE is read after its owner bit, and before its slot
/// is handed back.
///
/// x86-64 never moves a load from cached memory past a later access, and DMA is coherent there. rdma-core
/// spends an `lfence` all the same; Linux's `dma_rmb`, UCX and DPDK do not.
#[doc(alias = "udma_from_device_barrier")]
#[inline(always)]
pub fn from_device() {
    barrier!(x86_64: "", aarch64: "dmb oshld");
}

/// Stands on both sides of stores to a write-combining mapping, which are otherwise free to pass earlier
/// stores, to linger in the processor and to merge with later ones.
#[doc(alias("mmio_flush_writes", "mmio_wc_start"))]
#[inline(always)]
pub fn flush() {
    barrier!(x86_64: "sfence", aarch64: "dsb st");
}

/// Stands on both sides of a load from a write-combining mapping, which is otherwise free to pass any other
/// access, a flushed store included.
#[inline(always)]
pub fn full() {
    barrier!(x86_64: "mfence", aarch64: "dsb sy");
}
