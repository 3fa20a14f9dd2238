//! The emulator through its in-process front, driven by a small driver that shares nothing with `mlx5dv`.

#![allow(clippy::unwrap_used, clippy::undocumented_unsafe_blocks)]

mod bus;
mod chains;
mod counters;
mod device_memory;
mod driver;
mod faults;
mod kernel_rules;
mod offloads;
mod operations;
mod other_drivers;
mod page_faults;
mod recorded;
mod remapping;
mod signatures;
mod strictness;
mod unreliable;
