//! Where requests go: endpoints, paths, peers, and the options of a connection.

mod endpoint;
mod group;
mod options;
pub(crate) mod path;
mod peer;
mod sender;

pub use endpoint::Endpoint;
pub(crate) use endpoint::PSN_MASK;
pub use group::MulticastGroup;
pub(crate) use options::ack_timeout_of;
pub use options::{ConnectOptions, PathOptions};
pub use peer::{DcKey, Peer, PeerKey, QKey};
pub use sender::{GRH_BYTES, Sender};
