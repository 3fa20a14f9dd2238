//! The messages of the handshake. Each is a header, and a body of the length that it gives.

use std::io::{self, Read};
use std::net::TcpStream;

use prm_layouts::values::QpType;
use rustix::net::SendFlags;
use zerocopy::big_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::address::Endpoint;
use crate::connection::parameters::{MAX_TCP_PRIVATE_DATA, Negotiated};

pub(super) const VERSION: u8 = 1;
const MAGIC: [u8; 4] = *b"DVXC";
const MAX_BODY: usize = size_of::<PackedOffer>() + MAX_TCP_PRIVATE_DATA;

/// The same in every version.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    magic: [u8; 4],
    version: u8,
    kind: u8,
    len: U16,
}

// The header's `kind`.
const REQUEST: u8 = 1;
const ACCEPT: u8 = 2;
const REJECT: u8 = 3;
const READY: u8 = 4;
const REQUEST_UC: u8 = 5;

/// Private data follows it.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct PackedOffer {
    endpoint: [u8; Endpoint::BYTES],
    initiator_depth: u8,
    responder_resources: u8,
}

/// The body of a request or an acceptance: the sender's endpoint, its limits and its private data.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Offer {
    pub(super) endpoint: Endpoint,
    initiator_depth: u8,
    responder_resources: u8,
    pub(super) private_data: Vec<u8>,
}

impl Offer {
    pub(super) fn new(endpoint: Endpoint, terms: Negotiated, private_data: &[u8]) -> Self {
        Self {
            endpoint: Endpoint { mtu: terms.mtu, ..endpoint },
            initiator_depth: terms.initiator_depth as u8,
            responder_resources: terms.responder_resources as u8,
            private_data: private_data.into(),
        }
    }

    /// Lowers this end's `limits` to fit the peer's offer.
    pub(super) fn negotiate(&self, limits: Negotiated) -> Negotiated {
        limits.within(self.endpoint.mtu, self.responder_resources, self.initiator_depth)
    }

    fn to_bytes(&self) -> Vec<u8> {
        let Self { initiator_depth, responder_resources, .. } = *self;
        let packed = PackedOffer { endpoint: self.endpoint.to_bytes(), initiator_depth, responder_resources };
        [packed.as_bytes(), &self.private_data].concat()
    }

    fn from_bytes(bytes: &[u8]) -> Result<Self, ReadError> {
        let (PackedOffer { endpoint, initiator_depth, responder_resources }, rest) =
            PackedOffer::read_from_prefix(bytes).map_err(|_| ReadError::Malformed)?;
        let endpoint = Endpoint::from_bytes(&endpoint).map_err(|_| ReadError::Malformed)?;
        Ok(Self { endpoint, initiator_depth, responder_resources, private_data: rest.into() })
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Message {
    /// For a connection of this transport: RC or UC.
    Request(QpType, Offer),
    Accept(Offer),
    Reject(Vec<u8>),
    /// The client's queue pair is connected, so the server may send.
    Ready,
}

impl Message {
    fn to_bytes(&self) -> Vec<u8> {
        let (kind, body) = match self {
            Self::Request(QpType::UC, offer) => (REQUEST_UC, offer.to_bytes()),
            Self::Request(_, offer) => (REQUEST, offer.to_bytes()),
            Self::Accept(offer) => (ACCEPT, offer.to_bytes()),
            Self::Reject(data) => (REJECT, data.clone()),
            Self::Ready => (READY, Vec::new()),
        };
        let header = Header { magic: MAGIC, version: VERSION, kind, len: (body.len() as u16).into() };
        [header.as_bytes(), &body].concat()
    }

    /// A whole handshake fits the smallest socket buffer, so this never has to wait.
    pub(super) fn send(&self, stream: &TcpStream) -> io::Result<()> {
        let bytes = self.to_bytes();
        let sent = rustix::net::send(stream, &bytes, SendFlags::NOSIGNAL)?;
        if sent == bytes.len() { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
    }
}

/// Why a message cannot be read.
#[derive(Debug)]
pub(super) enum ReadError {
    Closed,
    Malformed,
    Version(u8),
    Io(io::Error),
}

/// Collects one message from a non-blocking stream. It never reads beyond that message.
#[derive(Debug, Default)]
pub(super) struct Reader(Vec<u8>);

impl Reader {
    /// Takes what `stream` has, and returns the message once it is whole.
    pub(super) fn read(&mut self, mut stream: impl Read) -> Result<Option<Message>, ReadError> {
        loop {
            if !self.0.iter().zip(MAGIC).all(|(&found, expected)| found == expected) {
                return Err(ReadError::Malformed);
            }
            let missing = match Header::read_from_prefix(&self.0) {
                Err(_) => size_of::<Header>() - self.0.len(),
                Ok((header, _)) if header.version != VERSION => {
                    return Err(ReadError::Version(header.version));
                }
                Ok((header, _)) if usize::from(header.len) > MAX_BODY => return Err(ReadError::Malformed),
                Ok((header, body)) if body.len() < header.len.into() => usize::from(header.len) - body.len(),
                Ok((header, body)) => return parse(header.kind, body).map(Some),
            };
            let mut piece = [0; MAX_BODY];
            match stream.read(&mut piece[..missing]) {
                Ok(0) => return Err(ReadError::Closed),
                Ok(len) => self.0.extend_from_slice(&piece[..len]),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
                Err(error) => return Err(ReadError::Io(error)),
            }
        }
    }
}

fn parse(kind: u8, body: &[u8]) -> Result<Message, ReadError> {
    match kind {
        REQUEST => Ok(Message::Request(QpType::RC, Offer::from_bytes(body)?)),
        REQUEST_UC => Ok(Message::Request(QpType::UC, Offer::from_bytes(body)?)),
        ACCEPT => Offer::from_bytes(body).map(Message::Accept),
        REJECT => Ok(Message::Reject(body.into())),
        READY => Ok(Message::Ready),
        _ => Err(ReadError::Malformed),
    }
}

#[cfg(test)]
mod tests {
    use prm_layouts::ids::Qpn;
    use prm_layouts::values::Mtu;

    use super::*;

    /// Yields these bytes, and then `WouldBlock`.
    struct NonBlocking<'a>(&'a [u8]);

    impl Read for NonBlocking<'_> {
        fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
            if self.0.is_empty() { Err(io::ErrorKind::WouldBlock.into()) } else { self.0.read(into) }
        }
    }

    fn request(private_data: &[u8]) -> Message {
        let terms = Negotiated { mtu: Mtu::B512, initiator_depth: 4, responder_resources: 2 };
        Message::Request(
            QpType::RC,
            Offer::new(Endpoint::new(None, 3, Qpn::new(9).unwrap()), terms, private_data),
        )
    }

    #[test]
    fn a_message_arrives_in_any_pieces_and_takes_nothing_of_the_next() {
        let message = request(&[7; MAX_TCP_PRIVATE_DATA]);
        let (bytes, mut reader) = (message.to_bytes(), Reader::default());
        assert_eq!(&bytes[..8], b"DVXC\x01\x01\x04\x22");
        let (last, others) = bytes.split_last().unwrap();
        others.chunks(1).for_each(|byte| assert_eq!(reader.read(NonBlocking(byte)).unwrap(), None));
        let mut rest = &[*last, 42][..];
        assert_eq!((reader.read(&mut rest).unwrap(), rest), (Some(message), &[42][..]));
    }

    #[test]
    fn junk_is_known_from_its_first_wrong_byte() {
        let read = |bytes: &[u8]| Reader::default().read(NonBlocking(bytes)).unwrap_err();
        let mut bad_endpoint = request(b"").to_bytes();
        bad_endpoint[8] = 0;
        for bytes in
            [&b"G"[..], b"DVXC\x01\x01\x04\x23", b"DVXC\x01\x09\0\0", b"DVXC\x01\x01\0\x01x", &bad_endpoint]
        {
            assert!(matches!(read(bytes), ReadError::Malformed), "{bytes:?}");
        }
        assert!(matches!(read(b"DVXC\x02\x01\xff\xff"), ReadError::Version(2)));
        assert!(matches!(Reader::default().read(&b"DVX"[..]), Err(ReadError::Closed)));
    }
}
