//! What the processor writes to tell the adapter of new work, and the barriers around it.

pub mod barrier;
mod record;
mod register;

pub(crate) use record::RecordWord;
pub(crate) use register::Register;
pub use register::RegisterKind;
