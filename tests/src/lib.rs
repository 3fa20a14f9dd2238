//! Tests across crates, against outside references, and in the guest.

#[cfg(doctest)]
mod refused;

/// The device under test: `DEVX_TEST_DEVICE`, or else the emulator in this process.
pub fn device_name() -> String {
    std::env::var("DEVX_TEST_DEVICE").unwrap_or_else(|_| "emu".into())
}

/// The memory that this process holds now.
pub fn resident_kib() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let size =
        status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse().ok());
    size.unwrap_or_else(|| unreachable!("Linux reports the size of every process"))
}

/// The manual's Rust examples, as documentation tests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../README.md")]
    mod readme {}
    #[doc = include_str!("../../docs/library.md")]
    mod library {}
    #[doc = include_str!("../../docs/memory.md")]
    mod memory {}
    #[doc = include_str!("../../docs/architecture.md")]
    mod architecture {}
    #[doc = include_str!("../../docs/ethernet.md")]
    mod ethernet {}
    #[doc = include_str!("../../docs/memic.md")]
    mod memic {}
    #[doc = include_str!("../../docs/transports.md")]
    mod transports {}
    #[doc = include_str!("../../docs/connections.md")]
    mod connections {}
    #[doc = include_str!("../../docs/capabilities.md")]
    mod capabilities {}
    #[doc = include_str!("../../docs/counters.md")]
    mod counters {}
    #[doc = include_str!("../../docs/bus.md")]
    mod bus {}
    #[doc = include_str!("../../docs/experiments.md")]
    mod experiments {}
}
