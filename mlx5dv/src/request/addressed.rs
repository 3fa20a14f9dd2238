//! The address of a UD or DC request.

use zerocopy::IntoBytes;

use super::writer::{Segments, Writer};
use super::{ADDRESS_UNITS, Request, op};
use crate::address::{DcKey, Peer, PeerKey, QKey};

/// The operations that a transport allows.
#[diagnostic::on_unimplemented(message = "UD carries only SENDs, and `{Op}` is not one")]
pub trait Carries<Op>: PeerKey {}

impl Carries<op::Send> for QKey {}
impl Carries<op::Nop> for QKey {}
impl Carries<op::Custom> for QKey {}
impl<Op> Carries<Op> for DcKey {}

impl<K: PeerKey> Segments for &Peer<K> {
    #[inline(always)]
    fn max_units(&self) -> usize {
        ADDRESS_UNITS
    }

    #[inline(always)]
    fn write(&self, writer: &mut Writer) {
        writer.put_bytes(self.vector().as_bytes());
    }
}

impl<Op, D> Request<Op, D> {
    /// Addresses it, for the [raw ring](crate::raw::SendRing) of a UD queue pair or a DC initiator.
    #[doc(alias("ibv_wr_set_ud_addr", "mlx5dv_wr_set_dc_addr"))]
    #[inline(always)]
    pub fn to<K: Carries<Op>>(self, peer: &Peer<K>) -> Request<Op, D, &Peer<K>> {
        self.with_address(peer)
    }
}
