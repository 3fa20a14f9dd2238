//! What the adapter may do with memory.

use crate::backend::libmlx5::sys;

bitflags::bitflags! {
    /// What the adapter may do with memory, beyond reading it for this process's own requests.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Access: u32 {
        /// Receives, READs and atomic replies may land in it. Remote writes and atomics imply this.
        const LOCAL_WRITE = sys::IBV_ACCESS_LOCAL_WRITE;
        /// Peers may write it.
        const REMOTE_WRITE = sys::IBV_ACCESS_REMOTE_WRITE;
        /// Peers may read it.
        const REMOTE_READ = sys::IBV_ACCESS_REMOTE_READ;
        /// Peers may run atomics on it.
        const REMOTE_ATOMIC = sys::IBV_ACCESS_REMOTE_ATOMIC;
        /// Peers may do all three.
        const REMOTE = Self::REMOTE_WRITE.bits() | Self::REMOTE_READ.bits() | Self::REMOTE_ATOMIC.bits();
        /// Writes to it may land out of order, which is faster on some hosts.
        const RELAXED_ORDERING = sys::IBV_ACCESS_RELAXED_ORDERING;
    }
}

impl Access {
    /// With what the kernel demands beside the rights that were asked for, and without unknown bits.
    pub(crate) fn completed(self) -> Self {
        let is_written = self.intersects(Self::REMOTE_WRITE | Self::REMOTE_ATOMIC);
        (self & Self::all()) | if is_written { Self::LOCAL_WRITE } else { Self::empty() }
    }

    /// The flags of a region whose addresses count from 0.
    pub(crate) fn zero_based_bits(self) -> u32 {
        self.bits() | sys::IBV_ACCESS_ZERO_BASED
    }
}
