//! A run between two processes.
//!
//! The client connects once. Over that [control] connection it asks for each size in turn, and both ends make the same
//! [measurement] of it. The requests themselves go over queues of their own.

mod client;
mod control;
mod greeting;
mod measurement;
mod server;

use std::net::{SocketAddr, ToSocketAddrs};

use clap::ValueEnum;
use mlx5dv::connection;

pub(super) use self::client::call;
pub(crate) use self::server::{Service, listen};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Carrier {
    /// A TCP connection, over any network
    Tcp,
    /// The kernel's connection manager, at an address of the adapter
    Rdmacm,
}

impl From<Carrier> for connection::Carrier {
    fn from(carrier: Carrier) -> Self {
        if carrier == Carrier::Tcp { Self::Tcp } else { Self::RdmaCm }
    }
}

/// Takes the first address that a name stands for.
pub(crate) fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let first = text
        .trim()
        .to_socket_addrs()
        .and_then(|mut all| all.next().ok_or(std::io::ErrorKind::NotFound.into()));
    first.map_err(|error| format!("{error}: expected HOST:PORT, such as 192.0.2.1:18515 or [::1]:18515"))
}
