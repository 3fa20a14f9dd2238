//! The transports of the safe layer, and the addresses and paths that they share with the raw one.

mod dc;
mod endpoint;
mod methods;
mod options;
pub(crate) mod path;
mod peer;
mod rc;
mod sender;
mod ud;

pub use dc::{DcBatch, DcInitiator, DcInitiatorBuilder, DcTarget, DcTargetBuilder};
pub use endpoint::Endpoint;
pub(crate) use endpoint::PSN_MASK;
pub(crate) use options::ack_timeout_of;
pub use options::{ConnectOptions, PathOptions};
pub use peer::{Carries, DcKey, Peer, PeerKey, QKey};
pub use rc::{RcBuilder, RcQp};
pub use sender::{GRH_BYTES, Sender};
pub use ud::{UdBatch, UdBuilder, UdQp};
