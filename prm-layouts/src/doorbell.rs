//! Doorbell records, the registers of a UAR page, and the words written to them.
//!
//! Every word is stored big-endian. Offsets are those of Linux's `doorbell.h` and rdma-core's mlx5 provider.

use bitfield_struct::bitfield;

use crate::ids::{Cqn, Eqn, Qpn};
use crate::values::WqeOpcode;

/// Byte offsets in a doorbell record.
pub mod record {
    /// The size of a record, and its alignment.
    pub const SIZE: usize = 8;
    /// A work queue's count of receive WQEs, modulo 2^16.
    pub const RECEIVE: usize = 0;
    /// A work queue's count of send blocks, modulo 2^16.
    pub const SEND: usize = 4;
    /// A CQ's count of consumed entries, modulo 2^24.
    pub const CQ_CONSUMED: usize = 0;
    /// A CQ's latest [`ArmRequest`](super::ArmRequest).
    pub const CQ_ARM: usize = 4;
    /// The bits of [`CQ_CONSUMED`] that count.
    pub const CQ_INDEX_MASK: u32 = 0xff_ffff;
}

/// Byte offsets in a UAR page.
pub mod uar {
    /// The size of a page, whatever the host's page size.
    pub const PAGE_SIZE: usize = 0x1000;
    /// Takes a [`CqDoorbell`](super::CqDoorbell).
    pub const CQ_ARM: usize = 0x20;
    /// Takes an [`EqDoorbell`](super::EqDoorbell), and arms the EQ.
    pub const EQ_ARM: usize = 0x40;
    /// Takes an [`EqDoorbell`](super::EqDoorbell).
    pub const EQ_UPDATE: usize = 0x48;
    /// Takes the [`SendDoorbell`](super::SendDoorbell) of a queue with no doorbell record, by rdma-core's tests.
    pub const SEND_WITHOUT_RECORD: usize = 0x600;
    /// The first register that takes a [`SendDoorbell`](super::SendDoorbell) or a BlueFlame copy.
    pub const SEND: usize = 0x800;
    /// The distance between send registers, and between the halves of a BlueFlame register.
    pub const SEND_STRIDE: usize = 0x100;
}

/// The first eight bytes of a send WQE, which ring its doorbell.
#[bitfield(u64, order = Msb)]
#[derive(PartialEq, Eq)]
pub struct SendDoorbell {
    /// Qualifies the opcode.
    #[inline]
    pub opmod: u8,
    /// The number of blocks posted before this WQE.
    #[inline]
    pub wqe_index: u16,
    /// What the WQE asks for.
    #[bits(8)]
    #[inline]
    pub opcode: WqeOpcode,
    /// The send queue.
    #[bits(24, into = Qpn::get, from = Qpn::from_bits)]
    #[inline]
    pub qpn: Qpn,
    /// The WQE's size in 16-byte units.
    #[inline]
    pub ds: u8,
}

/// Asks for one completion event. It goes to the CQ's record, then in a [`CqDoorbell`] to the UAR.
#[bitfield(u32, order = Msb)]
#[derive(PartialEq, Eq)]
pub struct ArmRequest {
    #[bits(2)]
    __: u8,
    /// The count of completion events received so far, modulo 4.
    #[bits(2)]
    #[inline]
    pub sequence: u8,
    #[bits(3)]
    __: u8,
    /// Only a solicited or failed completion raises the event.
    #[inline]
    pub solicited_only: bool,
    /// The count of consumed entries, modulo 2^24.
    #[bits(24)]
    #[inline]
    pub consumer_index: u32,
}

/// Arms a completion queue.
#[bitfield(u64, order = Msb)]
#[derive(PartialEq, Eq)]
pub struct CqDoorbell {
    /// What is asked for.
    #[bits(32)]
    #[inline]
    pub request: ArmRequest,
    __: u8,
    /// The queue.
    #[bits(24, into = Cqn::get, from = Cqn::from_bits)]
    #[inline]
    pub cqn: Cqn,
}

/// Tells the adapter how far an event queue has been read.
#[bitfield(u32, order = Msb)]
#[derive(PartialEq, Eq)]
pub struct EqDoorbell {
    /// The queue.
    #[bits(8, into = eqn_into_bits, from = eqn_from_bits)]
    #[inline]
    pub eqn: Eqn,
    /// The count of consumed entries, modulo 2^24.
    #[bits(24)]
    #[inline]
    pub consumer_index: u32,
}

const fn eqn_into_bits(eqn: Eqn) -> u8 {
    eqn.get() as u8
}

const fn eqn_from_bits(bits: u8) -> Eqn {
    Eqn::from_bits(bits as u32)
}
