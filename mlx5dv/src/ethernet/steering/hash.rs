//! The RSS hash: what goes into it, and its prediction in software.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use prm_layouts::ifc::RxHashFieldSelect;
use prm_layouts::values::hash_field;

use super::Protocol;
use crate::error::{Error, Result};

/// The 40 bytes of a Toeplitz key.
#[doc(alias("rx_hash_key", "Toeplitz"))]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HashKey(pub [u8; 40]);

impl Default for HashKey {
    /// The key of Microsoft's verification suite. It is public, so a sender can aim all its traffic at one queue.
    fn default() -> Self {
        Self([
            0x6d, 0x5a, 0x56, 0xda, 0x25, 0x5b, 0x0e, 0xc2, 0x41, 0x67, 0x25, 0x3d, 0x43, 0xa3, 0x8f, 0xb0,
            0xd0, 0xca, 0x2b, 0xcb, 0xae, 0x7b, 0x30, 0xb4, 0x77, 0xcb, 0x2d, 0xa3, 0x80, 0x30, 0xf2, 0x0c,
            0x6a, 0x42, 0xb7, 0x3b, 0xbe, 0xac, 0x01, 0xfa,
        ])
    }
}

impl fmt::Display for HashKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

/// Reads 80 hex digits: in a row, between colons as `ethtool -x` prints them, or as a C array's `0x6d, 0x5a`.
impl FromStr for HashKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let groups = text.split(|c: char| c.is_whitespace() || ":,-{}".contains(c));
        let digits: String = groups
            .map(|group| group.strip_prefix("0x").or(group.strip_prefix("0X")).unwrap_or(group))
            .collect();
        let mut key = [0; 40];
        match digits.chars().find(|c| !c.is_ascii_hexdigit()) {
            Some(odd) => Err(Error::invalid(format!("{odd:?} in the key is not a hex digit"))),
            None => hex::decode_to_slice(&digits, &mut key).map(|()| Self(key)).map_err(|_| {
                Error::invalid(format!("a key has 40 bytes, which is 80 hex digits, not {}", digits.len()))
            }),
        }
    }
}

bitflags::bitflags! {
    /// The fields that are hashed where a frame has them. All are by default.
    #[doc(alias("ibv_rx_hash_fields", "rx_hash_fields_mask"))]
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct HashFields: u8 {
        /// The source address of IPv4.
        const IPV4_SOURCE = 1 << 0;
        /// The destination address of IPv4.
        const IPV4_DESTINATION = 1 << 1;
        /// The source address of IPv6.
        const IPV6_SOURCE = 1 << 2;
        /// The destination address of IPv6.
        const IPV6_DESTINATION = 1 << 3;
        /// The source port of TCP.
        const TCP_SOURCE = 1 << 4;
        /// The destination port of TCP.
        const TCP_DESTINATION = 1 << 5;
        /// The source port of UDP.
        const UDP_SOURCE = 1 << 6;
        /// The destination port of UDP.
        const UDP_DESTINATION = 1 << 7;
        /// Both addresses of both versions.
        const ADDRESSES = 0x0f;
    }
}

impl Default for HashFields {
    fn default() -> Self {
        Self::all()
    }
}

/// The kinds of frame that are hashed differently. A TIR knows one of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TrafficType {
    /// TCP over IPv4.
    Ipv4Tcp,
    /// UDP over IPv4.
    Ipv4Udp,
    /// TCP over IPv6.
    Ipv6Tcp,
    /// UDP over IPv6.
    Ipv6Udp,
    /// Other IPv4.
    Ipv4,
    /// Other IPv6.
    Ipv6,
    /// What is not IP, and so is not hashed.
    Other,
}

impl TrafficType {
    /// The most specific first.
    pub(super) const ALL: [Self; 7] =
        [Self::Ipv4Tcp, Self::Ipv4Udp, Self::Ipv6Tcp, Self::Ipv6Udp, Self::Ipv4, Self::Ipv6, Self::Other];

    /// Whether it is IPv6; `None` if it is not IP.
    pub(super) fn is_ipv6(self) -> Option<bool> {
        (self != Self::Other).then_some(matches!(self, Self::Ipv6Tcp | Self::Ipv6Udp | Self::Ipv6))
    }

    pub(super) fn protocol(self) -> Option<Protocol> {
        match self {
            Self::Ipv4Tcp | Self::Ipv6Tcp => Some(Protocol::TCP),
            Self::Ipv4Udp | Self::Ipv6Udp => Some(Protocol::UDP),
            _ => None,
        }
    }

    /// Its fields in the order in which they are hashed, with their bits in a TIR.
    fn fields(self) -> impl Iterator<Item = (HashFields, u32)> {
        use HashFields as F;
        let addresses = self.is_ipv6().map(|is_ipv6| match is_ipv6 {
            true => [F::IPV6_SOURCE, F::IPV6_DESTINATION],
            false => [F::IPV4_SOURCE, F::IPV4_DESTINATION],
        });
        let ports = self.protocol().map(|protocol| match protocol {
            Protocol::TCP => [F::TCP_SOURCE, F::TCP_DESTINATION],
            _ => [F::UDP_SOURCE, F::UDP_DESTINATION],
        });
        let bits = [
            hash_field::SOURCE_IP,
            hash_field::DESTINATION_IP,
            hash_field::SOURCE_PORT,
            hash_field::DESTINATION_PORT,
        ];
        addresses.into_iter().chain(ports).flatten().zip(bits)
    }

    pub(super) fn selector(self, wanted: HashFields) -> Result<RxHashFieldSelect> {
        let bits =
            self.fields().filter(|&(field, _)| wanted.contains(field)).fold(0, |bits, (_, bit)| bits | bit);
        let mut selector = RxHashFieldSelect::default();
        selector.set_l3_prot_type(self.is_ipv6() == Some(true));
        Ok(*selector.set_l4_prot_type(self.protocol() == Some(Protocol::UDP)).set_selected_fields(bits)?)
    }

    pub(super) fn selected(self, selector: &RxHashFieldSelect) -> HashFields {
        self.fields()
            .filter(|&(_, bit)| selector.selected_fields() & bit != 0)
            .map(|(field, _)| field)
            .collect()
    }
}

/// The fields of a packet that can be hashed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tuple {
    kind: TrafficType,
    source: SocketAddr,
    destination: SocketAddr,
}

impl Tuple {
    /// A packet of this protocol. The ports count only for TCP and UDP.
    ///
    /// # Errors
    /// `InvalidInput` if the addresses are of different IP versions.
    pub fn new(protocol: Protocol, source: SocketAddr, destination: SocketAddr) -> Result<Self> {
        let fits = |kind: &TrafficType| {
            [source, destination].iter().all(|end| kind.is_ipv6() == Some(end.is_ipv6()))
                && kind.protocol().is_none_or(|own| own == protocol)
        };
        let kind = TrafficType::ALL.into_iter().find(fits).ok_or_else(|| {
            Error::invalid(format!("{} and {} are not of one IP version", source.ip(), destination.ip()))
        })?;
        Ok(Self { kind, source, destination })
    }

    /// A packet without ports: a fragment, or neither TCP nor UDP.
    ///
    /// # Errors
    /// As for [`new`](Self::new).
    pub fn of_addresses(source: IpAddr, destination: IpAddr) -> Result<Self> {
        Self::new(Protocol::ICMP, (source, 0).into(), (destination, 0).into())
    }
}

/// How frames are hashed: Toeplitz, with this key, over these fields.
#[doc(alias = "ibv_rx_hash_conf")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct HashConfig {
    /// The key.
    pub key: HashKey,
    /// The fields.
    pub fields: HashFields,
}

impl HashConfig {
    /// Toeplitz with this key, over these fields.
    pub fn new(key: HashKey, fields: HashFields) -> Self {
        Self { key, fields }
    }

    /// The hash that the adapter will give such a packet.
    ///
    /// ```
    /// use mlx5dv::ethernet::{HashConfig, Protocol, Tuple};
    ///
    /// let tuple = Tuple::new(Protocol::TCP, "66.9.149.187:2794".parse()?, "161.142.100.80:1766".parse()?)?;
    /// assert_eq!(HashConfig::default().hash(&tuple), 0x51cc_c178);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn hash(&self, tuple: &Tuple) -> u32 {
        let address = |end: SocketAddr| match end.ip() {
            IpAddr::V4(address) => (address.to_bits().into(), u32::BITS),
            IpAddr::V6(address) => (address.to_bits(), u128::BITS),
        };
        let port = |end: SocketAddr| (end.port().into(), u16::BITS);
        let Tuple { kind, source, destination } = *tuple;
        let values =
            kind.fields().zip([address(source), address(destination), port(source), port(destination)]);
        let values = values.filter(|((field, _), _)| self.fields.contains(*field)).map(|(_, value)| value);

        // Each set bit of the input adds the 32 bits of the key that start at its own position.
        let mut key = self.key.0.into_iter().flat_map(|byte| bits_of((byte.into(), u8::BITS)));
        let shift = |window: u32, bit: bool| window << 1 | u32::from(bit);
        let mut window = key.by_ref().take(u32::BITS as usize).fold(0, shift);
        values.flat_map(bits_of).zip(key).fold(0, |hash, (is_set, next)| {
            let added = if is_set { window } else { 0 };
            window = shift(window, next);
            hash ^ added
        })
    }
}

/// The bits of a value of this width, the most significant first.
fn bits_of((value, width): (u128, u32)) -> impl Iterator<Item = bool> {
    (0..width).rev().map(move |bit| value >> bit & 1 == 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_read_as_people_paste_them() {
        let key = HashKey::default();
        let bytes = |prefix: &str| key.0.map(|byte| format!("{prefix}{byte:02X}"));
        let array = format!("{{ {} }}\r\n", bytes("0x").join(",\n"));
        for text in [key.to_string(), format!("0x{key}"), bytes("").join(":"), bytes("").join(" "), array] {
            assert_eq!(text.parse::<HashKey>().unwrap(), key, "{text}");
        }
        assert!("6d5a".parse::<HashKey>().unwrap_err().to_string().contains("not 4"));
        assert!("é".parse::<HashKey>().unwrap_err().to_string().contains("not a hex digit"));
    }
}
