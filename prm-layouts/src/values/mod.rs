//! The named values of fields. Each enumeration keeps values that it does not know.
//!
//! Names and numbers are those of Linux's `mlx5_ifc.h` and `device.h` and of rdma-core's `mlx5dv.h`.

mod command;
mod context;
mod data_path;
mod ethernet;
mod function;
#[rustfmt::skip]
mod opcodes;
mod signature;

pub use command::*;
pub use context::*;
pub use data_path::*;
pub use ethernet::*;
pub use function::*;
pub use opcodes::Opcode;
pub use signature::*;
