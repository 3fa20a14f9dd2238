//! The memory that the adapter can reach, and the keys that guard it.

pub(crate) mod access;
pub(crate) mod memic;
pub(crate) mod mkey;
pub(crate) mod region;
mod umr;
