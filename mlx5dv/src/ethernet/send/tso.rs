//! What a safe send queue demands of a packet that the adapter is to segment.

use etherparse::{EtherType, LaxLinkExtSlice, LaxNetSlice, LaxSlicedPacket, TransportSlice};

use crate::raw::PostError;

/// Checks a packet of `len` bytes that starts with `first`, and returns the length of its headers.
pub(super) fn check(first: &[u8], len: usize, mss: u16, limit: Option<usize>) -> Result<usize, PostError> {
    let limit = limit.ok_or(PostError::NoTso)?;
    if len > limit {
        let [bytes, limit] = [len, limit].map(|count| count.try_into().unwrap_or(u32::MAX));
        return Err(PostError::TsoTooLong { bytes, limit });
    }
    if mss == 0 {
        return Err(PostError::ZeroMss);
    }
    header_len(first).filter(|&header| header < len).ok_or(PostError::NotTcp)
}

/// The parser is the lax one, as the length in the IP header is the adapter's to fill in.
fn header_len(first: &[u8]) -> Option<usize> {
    let packet = LaxSlicedPacket::from_ethernet(first).ok()?;
    // The parser knows more link headers than the adapter does, and takes either version of IP under either type.
    let mut ether_type = packet.link?.ether_payload()?.ether_type;
    for extension in packet.link_exts {
        ether_type = match (ether_type, extension) {
            (EtherType::VLAN_TAGGED_FRAME | EtherType::PROVIDER_BRIDGING, LaxLinkExtSlice::Vlan(tag)) => {
                tag.ether_type()
            }
            _ => return None,
        };
    }
    match ((ether_type, packet.net?), packet.transport?) {
        (
            (EtherType::IPV4, LaxNetSlice::Ipv4(_)) | (EtherType::IPV6, LaxNetSlice::Ipv6(_)),
            TransportSlice::Tcp(tcp),
        ) => Some(tcp.payload().as_ptr().addr() - first.as_ptr().addr()),
        _ => None,
    }
}
