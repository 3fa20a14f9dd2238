//! The in-process front. It plays the part of the kernel and of libmlx5, with their rules and error numbers.
//!
//! An [`Adapter`] is the card, and a [`Context`] is one opening of it. Each method of a context stands for the
//! libmlx5 or libibverbs call of the same name, and fails with the [`Errno`](devx_cmds::Errno) that this call
//! would give. Rings, doorbell records and UAR pages are plain memory.
//!
//! A program on `mlx5dv` needs only the adapter, which `Device::open_emulated` takes. The context is for code that
//! takes the place of that crate, as a driver of its own does.

mod adapter;
mod bus;
mod clock;
mod context;
mod counters;
mod device_memory;
mod devx;
mod doorbells;
mod errno;
mod events;
mod flows;
mod inspect;
mod kernel;
mod mappings;
mod memory;
mod multicast;
mod on_demand;
mod opcodes;
mod page_faults;
mod port;
mod shared_window;

pub use adapter::Adapter;
pub use clock::ClockInfo;
pub use context::{Context, DeviceInfo, Handle};
pub use device_memory::{Export, OpMapping};
pub use doorbells::{Uar, UarKind};
pub use events::EventChannel;
pub use flows::FlowActions;
pub use multicast::IpMembership;
pub use port::{AddressRequest, GidEntry, GidKind, PortInfo};
