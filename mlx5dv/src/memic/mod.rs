//! Device memory (MEMIC), and the atomic operations that the host runs on it with one load or store.
//!
//! ```
//! use mlx5dv::{Device, memic::DeviceMemory};
//!
//! let memory = DeviceMemory::new(&Device::open("emu")?, 64)?;
//! let (increments, flags) = (memory.map_increment()?, memory.map_test_and_set()?);
//! let (counter, flag) = (increments.at::<u8>(0)?, flags.at::<u8>(0)?);
//! counter.add(1);
//! counter.add(1);
//! assert_eq!(flag.test_and_set(), 2);
//! assert_eq!(flag.test_and_set(), 1);
//! # Ok::<(), mlx5dv::Error>(())
//! ```
//!
//! Values are host integers: the library finds the adapter's [byte order](ByteOrder) by itself. A [`Server`] lets
//! other processes [attach](DeviceMemory::attach) to the same memory, and a [`Lock`] lets them take turns.

mod byte_order;
mod contents;
mod data;
mod lock;
mod memory;
mod probe;
mod share;
mod uses;
mod variable;
mod window;
mod word;

pub use byte_order::ByteOrder;
pub use devx_cmds::caps::{DeviceMemoryCaps, MemicOp, MemicWidths};
pub use lock::{Lock, LockGuard};
pub use memory::DeviceMemory;
pub use share::Server;
pub use variable::Variable;
pub use window::{Counter, Flag, IncrementWindow, TestAndSetWindow};
pub use word::Word;
