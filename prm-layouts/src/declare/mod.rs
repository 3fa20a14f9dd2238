//! The macros that turn a declaration into a type, and what they stand on.

pub(crate) mod bits;
pub(crate) mod field;
#[macro_use]
mod layouts;
#[macro_use]
mod open_enum;
pub(crate) mod traits;
