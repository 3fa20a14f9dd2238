//! The RDMA atomics that an adapter offers.

use prm_layouts::values::{AtomicMode, WqeOpcode, atomic_operation};
use zerocopy::FromBytes;

use super::Device;

const MASKED: [WqeOpcode; 2] = [WqeOpcode::ATOMIC_MASKED_CS, WqeOpcode::ATOMIC_MASKED_FA];

/// The RDMA atomics that an adapter offers on one transport.
#[doc(alias("atomic_cap", "ibv_atomic_cap"))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Atomics {
    operations: u16,
    /// Bit n stands for 2^n bytes.
    sizes: u16,
    replies_in_host_order: bool,
}

impl Atomics {
    /// The byte order that Linux's `handle_hca_cap_atomic` chooses on every adapter that offers it.
    pub(crate) const HOST_ORDER: Self = Self { operations: 0, sizes: 0, replies_in_host_order: true };

    /// Whether an operation on this many bytes is offered. The unmasked ones are of 8 bytes.
    #[inline]
    pub fn supports(self, opcode: WqeOpcode, bytes: usize) -> bool {
        let is_plain_size = bytes == size_of::<u64>();
        let operation = match opcode {
            WqeOpcode::ATOMIC_CS if is_plain_size => atomic_operation::COMPARE_SWAP,
            WqeOpcode::ATOMIC_FA if is_plain_size => atomic_operation::FETCH_ADD,
            WqeOpcode::ATOMIC_MASKED_CS => atomic_operation::MASKED_COMPARE_SWAP,
            WqeOpcode::ATOMIC_MASKED_FA => atomic_operation::MASKED_FETCH_ADD,
            _ => return false,
        };
        self.operations & operation != 0 && bytes.is_power_of_two() && usize::from(self.sizes) & bytes != 0
    }

    /// The sizes in bytes, from 4 to 32, at which both masked operations are offered.
    #[doc(alias("atomic_size_qp", "atomic_size_dc"))]
    pub fn masked_sizes(self) -> impl Iterator<Item = usize> {
        let sizes = [size_of::<u32>(), size_of::<u64>(), size_of::<[u64; 2]>(), size_of::<[u64; 4]>()];
        sizes.into_iter().filter(move |&bytes| MASKED.iter().all(|&opcode| self.supports(opcode, bytes)))
    }

    /// The value in the reply of an 8-byte atomic, which is big-endian on some adapters. The safe queues do
    /// this themselves.
    #[inline]
    pub fn reply_u64(self, reply: [u8; 8]) -> u64 {
        if self.replies_in_host_order { u64::from_ne_bytes(reply) } else { u64::from_be_bytes(reply) }
    }

    /// An 8-byte reply from a CQE, as it would have been in memory. UCX's `rc_mlx5_iface.c` tells of the difference.
    pub(crate) fn reply_in_memory(self, in_cqe: [u8; 8]) -> [u8; 8] {
        if self.replies_in_host_order { u64::from_be_bytes(in_cqe).to_ne_bytes() } else { in_cqe }
    }

    /// The value in the reply of a 4-byte atomic, which is always big-endian.
    #[inline]
    pub fn reply_u32(self, reply: [u8; 4]) -> u32 {
        u32::from_be_bytes(reply)
    }

    /// The words in the reply of an atomic of 16 or 32 bytes, each of which is big-endian; `None` if `reply` has another
    /// length than they.
    #[inline]
    pub fn reply_words<const WORDS: usize>(self, reply: &[u8]) -> Option<[u64; WORDS]> {
        const { assert!(WORDS == 2 || WORDS == 4, "a wide atomic has 2 or 4 words") };
        Some(<[u64; WORDS]>::read_from_bytes(reply).ok()?.map(u64::from_be))
    }

    /// What a responder should accept, if anything. As in Linux, that is every size that is offered.
    pub(crate) fn mode(self) -> Option<AtomicMode> {
        // From 8 bytes on, a mode is the logarithm of its largest size.
        let is_offered = |&log: &u8| MASKED.iter().any(|&opcode| self.supports(opcode, 1 << log));
        if let Some(log) = (0..=AtomicMode::UP_TO_256B.0).rfind(is_offered) {
            return Some(AtomicMode(log).max(AtomicMode::UP_TO_8B));
        }
        let offers = |opcode| self.supports(opcode, size_of::<u64>());
        (offers(WqeOpcode::ATOMIC_CS) && offers(WqeOpcode::ATOMIC_FA)).then_some(AtomicMode::IB_SPEC)
    }
}

impl Device {
    /// The RDMA atomics that the adapter offers on DC.
    pub fn dc_atomics(&self) -> Atomics {
        Atomics { sizes: self.caps().atomic().map_or(0, |caps| caps.atomic_size_dc()), ..self.atomics() }
    }

    /// The RDMA atomics that the adapter offers on RC.
    pub fn atomics(&self) -> Atomics {
        self.caps().atomic().map_or_else(Atomics::default, |caps| Atomics {
            operations: caps.atomic_operations(),
            sizes: caps.atomic_size_qp(),
            replies_in_host_order: caps.atomic_req_8B_endianness_mode() != 0,
        })
    }
}
