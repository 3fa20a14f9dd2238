//! What the bytes of a ConnectX adapter mean: commands, contexts, capability pages, WQEs, CQEs and EQEs.
//!
//! One declaration gives a layout its typed accessors, its [reflection](reflect) and its printing.
//!
//! ```
//! use prm_layouts::{Layout, ids::Qpn, ifc::Qpc, reflect::Value, zerocopy::IntoBytes};
//!
//! let mut qpc = Qpc::default();
//! qpc.set_remote_qpn(Qpn::new(0x1234)?).set_retry_count(7)?;
//! qpc.primary_address_path_mut().set_rlid(5);
//! assert_eq!(Qpc::INFO.get(qpc.as_bytes(), "primary_address_path.rlid")?, Value::Number(5));
//!
//! let refused = qpc.set_retry_count(20).unwrap_err();
//! assert_eq!(refused.to_string(), "20 does not fit qpc.retry_count, which has 3 bits (at most 7)");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Accessors
//!
//! | Member | Read | Write |
//! |---|---|---|
//! | a number that fills its type | `x.field()` | `x.set_field(v)` |
//! | a narrower number | `x.field()` | `x.set_field(v)?`, which refuses a value that is too wide |
//! | a nested layout, array or byte string | `x.field()` | `x.field_mut()` |
//! | a trailing list | [`WithList::list`] | [`WithList::list_mut`] |
//!
//! No accessor can panic: a layout owns an array of its full size, and every offset is checked when the
//! crate is compiled. Offsets count bits from the most significant bit of byte 0, as the PRM does.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

#[macro_use]
mod declare;

pub mod cqe;
pub mod doorbell;
pub mod eqe;
pub mod ids;
#[rustfmt::skip]
pub mod ifc;
pub mod pci;
pub mod reflect;
pub mod signature;
pub mod striding;
pub mod umr;
pub mod values;
pub mod wqe;

pub use declare::field::FieldError;
pub use declare::traits::{Be16, Be32, Be64, Layout, WithList};
/// Its traits turn layouts into bytes and back.
pub use zerocopy;
