//! The client's and the server's side of the handshake over TCP.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsFd;

use super::message::{Message, Offer, ReadError, Reader, VERSION};
use super::socket;
use crate::connection::executor::Executor;
use crate::connection::handshake::{Established, Handshake};
use crate::connection::local_qp::LocalQp;
use crate::connection::parameters::Parameters;
use crate::deadline::Interest;
use crate::device::GidSelector;
use crate::error::{Error, ErrorKind, Result};
use crate::values::GidKind;

/// Waits for the next message. A rejection is returned as an error.
async fn receive(handshake: &Handshake<impl Executor>, stream: &TcpStream) -> Result<Message> {
    let mut reader = Reader::default();
    loop {
        match reader.read(stream).map_err(|error| failure(handshake, error))? {
            Some(Message::Reject(data)) => return Err(Error::rejected(handshake.peer, data)),
            Some(message) => return Ok(message),
            None => handshake.wait(stream.as_fd(), Interest::Readable).await?,
        }
    }
}

fn failure(handshake: &Handshake<impl Executor>, error: ReadError) -> Error {
    let (kind, what) = match error {
        ReadError::Closed => (ErrorKind::ConnectionReset, "hung up during the handshake".into()),
        ReadError::Io(error) => (ErrorKind::ConnectionReset, format!("broke off the handshake: {error}")),
        ReadError::Malformed => (ErrorKind::Protocol, "does not speak this library's handshake".into()),
        ReadError::Version(theirs) => {
            (ErrorKind::Protocol, format!("speaks version {theirs} of the handshake, and this end {VERSION}"))
        }
    };
    handshake.peer_error(kind, &what)
}

/// The client's side.
pub(in crate::connection) async fn connect(
    handshake: &Handshake<impl Executor>,
    mut local: LocalQp<'_>,
    parameters: &Parameters<'_>,
) -> Result<Established> {
    let Parameters { options, private_data, .. } = *parameters;
    let limits = local.limits(&options)?;
    let stream = socket::connect(handshake).await?;
    let send =
        |message: Message| message.send(&stream).map_err(|error| failure(handshake, ReadError::Io(error)));
    send(Message::Request(local.qp.service(), Offer::new(local.qp.endpoint(), limits, private_data)))?;
    let Message::Accept(offer) = receive(handshake, &stream).await? else {
        return Err(failure(handshake, ReadError::Malformed));
    };
    let terms = offer.negotiate(limits);
    let qp_guard = local.connect(handshake, &offer.endpoint, &options, terms).await?;
    send(Message::Ready)?;
    Ok(Established { qp_guard, channel: Box::new(stream), terms, private_data: offer.private_data })
}

/// The server's side, once a request has arrived. Dropping it unanswered rejects the request.
pub(in crate::connection) struct Responder {
    /// `None` once the request has been answered.
    stream: Option<TcpStream>,
    offer: Offer,
}

impl Responder {
    pub(super) fn new(stream: TcpStream, offer: Offer) -> Self {
        Self { stream: Some(stream), offer }
    }

    fn answer(&mut self, peer: SocketAddr, message: &Message) -> Result<TcpStream> {
        let stream = self.stream.take().ok_or_else(|| io::ErrorKind::NotConnected.into());
        stream.and_then(|stream| message.send(&stream).map(|()| stream)).map_err(|error| {
            Error::io(format_args!("answer {peer}"), &error).with_kind(ErrorKind::ConnectionReset)
        })
    }

    pub(in crate::connection) async fn accept(
        mut self,
        handshake: &Handshake<impl Executor>,
        mut local: LocalQp<'_>,
        parameters: &Parameters<'_>,
    ) -> Result<Established> {
        let Parameters { options, private_data, .. } = *parameters;
        let terms = self.offer.negotiate(local.limits(&options)?);
        let own = &local.qp.local_address().gid;
        // Both GIDs must be of one IP family, and the client has already chosen its own.
        if let Some(theirs) = self.offer.endpoint.gid.map(|gid| gid.ip())
            && own.kind == GidKind::RoceV2
            && own.gid.ip().is_ipv4() != theirs.is_ipv4()
        {
            local.qp.send_from(if theirs.is_ipv4() { GidSelector::Ipv4 } else { GidSelector::Ipv6 })?;
        }
        let qp_guard = local.connect(handshake, &self.offer.endpoint, &options, terms).await?;
        let acceptance = Message::Accept(Offer::new(local.qp.endpoint(), terms, private_data));
        let stream = self.answer(handshake.peer, &acceptance)?;
        if receive(handshake, &stream).await? != Message::Ready {
            return Err(failure(handshake, ReadError::Malformed));
        }
        let private_data = std::mem::take(&mut self.offer.private_data);
        Ok(Established { qp_guard, channel: Box::new(stream), terms, private_data })
    }

    pub(in crate::connection) fn reject(mut self, peer: SocketAddr, private_data: &[u8]) -> Result<()> {
        self.answer(peer, &Message::Reject(private_data.into())).map(drop)
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        // This fails only if the client has gone already.
        let _ = self.stream.as_ref().map(|stream| Message::Reject(Vec::new()).send(stream));
    }
}
