//! Plain values that pass between the back end and the layers above it.

mod access;
mod adapter;
mod gid;
mod port;
mod uar;

pub use access::Access;
pub use adapter::Attributes;
pub use gid::{Gid, GidEntry, GidKind};
pub use port::{LinkLayer, PortAttributes, PortState};
pub use uar::UarKind;
