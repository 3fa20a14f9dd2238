//! The receive-side scaling hash of a frame, as a TIR's context defines it.

use prm_layouts::ifc::Tirc;
use prm_layouts::values::{HashFunction, hash_field};
use zerocopy::IntoBytes;

use super::headers::{Headers, octets};

/// A hash, and the headers that went into it, coded as a CQE codes them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Hash {
    pub(super) value: u32,
    /// 0 none, 1 IPv4, 2 IPv6.
    pub(super) l3: u8,
    /// 0 none, 1 TCP, 2 UDP.
    pub(super) l4: u8,
}

/// A TIR hashes one IP version and one transport. Of another kind of frame it hashes what does fit, or nothing.
pub(super) fn hash(tir: &Tirc, headers: &Headers) -> Hash {
    let selector = tir.rx_hash_field_selector_outer();
    let selected = |field: u32| selector.selected_fields() & field != 0;
    let ip = headers.ip.as_ref().filter(|ip| ip.source.is_ipv6() == selector.l3_prot_type());
    let Some(ip) = ip.filter(|_| tir.rx_hash_fn() == HashFunction::TOEPLITZ) else { return Hash::default() };
    let transport =
        headers.transport.as_ref().filter(|found| found.tcp_flags.is_none() == selector.l4_prot_type());

    let mut toeplitz = Toeplitz { key: tir.rx_hash_toeplitz_key().as_bytes(), position: 0, value: 0 };
    let mut add_pair = |fields: [u32; 2], source: &[u8], destination: &[u8]| {
        let pairs = || source.iter().zip(destination);
        // The symmetric form is the one that Linux documents for mlx5: the OR of the pair, then its XOR.
        let symmetric = tir.rx_hash_symmetric();
        if selected(fields[0]) {
            toeplitz.add(pairs().map(|(&a, &b)| if symmetric { a | b } else { a }));
        }
        if selected(fields[1]) {
            toeplitz.add(pairs().map(|(&a, &b)| if symmetric { a ^ b } else { b }));
        }
        selected(fields[0] | fields[1])
    };
    let ((source, length), (destination, _)) = (octets(ip.source), octets(ip.destination));
    let has_l3 =
        add_pair([hash_field::SOURCE_IP, hash_field::DESTINATION_IP], &source[..length], &destination);
    let has_l4 = transport.is_some_and(|ports| {
        let fields = [hash_field::SOURCE_PORT, hash_field::DESTINATION_PORT];
        add_pair(fields, &ports.source_port.to_be_bytes(), &ports.destination_port.to_be_bytes())
    });
    let code = |used: bool, second_kind: bool| u8::from(used) << u8::from(second_kind);
    Hash {
        value: toeplitz.value,
        l3: code(has_l3, selector.l3_prot_type()),
        l4: code(has_l4, selector.l4_prot_type()),
    }
}

struct Toeplitz<'a> {
    key: &'a [u8],
    position: usize,
    value: u32,
}

impl Toeplitz<'_> {
    /// Each set bit of the input adds the 32 bits of the key that start at its own position.
    fn add(&mut self, bytes: impl Iterator<Item = u8>) {
        for byte in bytes {
            let window = self
                .key
                .iter()
                .skip(self.position)
                .take(5)
                .fold(0, |bits, &next| bits << 8 | u64::from(next));
            for bit in (0..u8::BITS).filter(|bit| byte << bit & 0x80 != 0) {
                self.value ^= (window >> (u8::BITS - bit)) as u32;
            }
            self.position += 1;
        }
    }
}
