//! The peer's side of a request, with as much of its bounds as is known.

use crate::memory::{Remote, RemoteRegion};

/// Where a WRITE, a READ or an atomic goes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Target {
    pub(super) place: Remote,
    /// The bytes from there on that may be touched.
    pub(super) len: u64,
}

// SAFETY: the type has no lifetime parameter.
unsafe impl castaway::LifetimeFree for RemoteRegion {}

impl Target {
    /// A [`RemoteRegion`] keeps its length. The choice is made by type, at compile time.
    #[inline(always)]
    pub(super) fn new(target: impl Into<Remote>) -> Self {
        match castaway::cast!(target, RemoteRegion) {
            Ok(region) => Self { place: region.into(), len: region.len },
            Err(other) => Self { place: other.into(), len: u64::MAX },
        }
    }
}
