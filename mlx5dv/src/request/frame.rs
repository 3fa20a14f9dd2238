//! The request of an Ethernet send queue.

use prm_layouts::values::WqeOpcode;
use prm_layouts::wqe::{EthernetSegment, UNIT};
use zerocopy::IntoBytes;

use super::writer::{Segments, Writer};
use super::{Payload, Request};

/// The bytes of an inline header that lie in the Ethernet segment itself.
const HEADER_START: usize = 2;

bitflags::bitflags! {
    /// The checksums that the adapter fills in as it sends a frame.
    #[doc(alias = "IBV_SEND_IP_CSUM")]
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Checksums: u8 {
        /// That of the IPv4 header.
        const IP = 1 << 0;
        /// That of TCP or UDP.
        const TRANSPORT = 1 << 1;
    }
}

impl Checksums {
    #[inline(always)]
    pub(crate) fn segment(self) -> EthernetSegment {
        *EthernetSegment::default()
            .set_l3_csum(self.contains(Self::IP))
            .set_l4_csum(self.contains(Self::TRANSPORT))
    }
}

/// An Ethernet frame, for the raw ring of an Ethernet send queue.
// Not an `Operation`: any other queue would take its segment for an address.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    checksums: Checksums,
    header: &'a [u8],
    /// 0 but in a TSO.
    mss: u16,
}

impl<D: Payload> Request<Frame<'static>, D> {
    /// Sends `data` as one Ethernet frame, without its FCS.
    #[doc(alias = "mlx5dv_set_eth_seg")]
    #[inline(always)]
    pub fn frame(data: D) -> Self {
        Self::of(WqeOpcode::SEND, Frame { checksums: Checksums::empty(), header: &[], mss: 0 }, data)
    }
}

impl<'a, D: Payload> Request<Frame<'a>, D> {
    /// Has the adapter cut `data` into TCP segments of `mss` bytes, and send each behind a copy of `header`: exactly the
    /// Ethernet, IP and TCP headers. It adjusts their lengths, IPv4 identification, sequence number and flags, and fills
    /// in both checksums.
    ///
    /// The ring checks neither [the capability and its limit](crate::Device::max_tso_len) nor the MTU.
    #[doc(alias("IBV_WR_TSO", "ibv_wr_send_tso", "LSO"))]
    #[inline(always)]
    pub fn tso(header: &'a [u8], mss: u16, data: D) -> Self {
        Self::of(WqeOpcode::TSO, Frame { checksums: Checksums::all(), header, mss }, data)
    }
}

impl<D> Request<Frame<'_>, D> {
    /// Has the adapter fill in these checksums.
    #[inline(always)]
    pub fn with_checksums(self, checksums: Checksums) -> Self {
        Self { op: Frame { checksums, ..self.op }, ..self }
    }

    /// Starts the frame with `header`, which is copied into the WQE; the request's data follows it. An adapter
    /// may [demand](crate::Device::min_inline) one.
    #[inline(always)]
    pub fn with_header(self, header: &[u8]) -> Request<Frame<'_>, D> {
        let Self { opcode, opmod, options, tag, address, op, data } = self;
        let op = Frame { checksums: op.checksums, header, mss: op.mss };
        Request { opcode, opmod, options, tag, address, op, data }
    }
}

impl Segments for Frame<'_> {
    #[inline(always)]
    fn max_units(&self) -> usize {
        1 + self.header.len().saturating_sub(HEADER_START).div_ceil(UNIT)
    }

    #[inline(always)]
    fn write(&self, writer: &mut Writer) {
        let (start, rest) = self.header.split_at(self.header.len().min(HEADER_START));
        // The segment ends with the header's size and its start. The ring has refused anything longer than a
        // WQE, so the size needs no check.
        let mut segment = *self.checksums.segment().set_mss(self.mss);
        let (size, end) = ((self.header.len() as u16).to_be_bytes(), UNIT - HEADER_START);
        segment.as_mut_bytes()[end - size.len()..end].copy_from_slice(&size);
        segment.inline_hdr_start_mut()[..start.len()].copy_from_slice(start);
        writer.put(segment);
        writer.put_bytes(rest);
    }
}
