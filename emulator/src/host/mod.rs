//! The in-process front. It plays the part of the kernel and of libmlx5, with their rules and error numbers.
//!
//! An [`Adapter`] is the card, and a context is one opening of it. Each method of a context stands for the
//! libmlx5 or libibverbs call of the same name. Rings, doorbell records and UAR pages are plain memory.

mod adapter;
mod bus;
mod context;
mod device_memory;
mod devx;
mod doorbells;
mod errno;
mod events;
mod flows;
mod kernel;
mod memory;
mod opcodes;
mod port;
mod shared_window;

pub use adapter::Adapter;
// What follows is the kernel's interface as the back end of `mlx5dv` calls it, and no promise to anyone else.
#[doc(hidden)]
pub use context::{Context, DeviceInfo, Handle};
#[doc(hidden)]
pub use device_memory::{Export, OpMapping};
#[doc(hidden)]
pub use doorbells::{Uar, UarKind};
#[doc(hidden)]
pub use events::EventChannel;
#[doc(hidden)]
pub use port::{AddressRequest, GidEntry, GidKind, PortInfo};
