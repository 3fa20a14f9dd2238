//! What the adapter may do with memory.

bitflags::bitflags! {
    /// What the adapter may do with memory, beyond reading it for this process's own requests.
    #[doc(alias = "ibv_access_flags")]
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Access: u32 {
        /// Receives, READs and atomic replies may land in it. Remote writes and atomics imply this.
        #[doc(alias = "IBV_ACCESS_LOCAL_WRITE")]
        const LOCAL_WRITE = 1 << 0;
        /// Peers may write it.
        #[doc(alias = "IBV_ACCESS_REMOTE_WRITE")]
        const REMOTE_WRITE = 1 << 1;
        /// Peers may read it.
        #[doc(alias = "IBV_ACCESS_REMOTE_READ")]
        const REMOTE_READ = 1 << 2;
        /// Peers may run atomics on it.
        #[doc(alias = "IBV_ACCESS_REMOTE_ATOMIC")]
        const REMOTE_ATOMIC = 1 << 3;
        /// Peers may do all three.
        const REMOTE = Self::REMOTE_WRITE.bits() | Self::REMOTE_READ.bits() | Self::REMOTE_ATOMIC.bits();
        /// Writes to it may land out of order, which is faster on some hosts.
        #[doc(alias = "IBV_ACCESS_RELAXED_ORDERING")]
        const RELAXED_ORDERING = 1 << 20;
    }
}

impl Access {
    /// With what the kernel demands beside the rights that were asked for, and without unknown bits.
    pub(crate) fn completed(self) -> Self {
        let is_written = self.intersects(Self::REMOTE_WRITE | Self::REMOTE_ATOMIC);
        (self & Self::all()) | if is_written { Self::LOCAL_WRITE } else { Self::empty() }
    }
}
