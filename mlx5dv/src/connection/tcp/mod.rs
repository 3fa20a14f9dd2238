//! The TCP carrier. The client sends a request, the server an acceptance or a rejection, and the client then
//! `Ready`. The socket stays open afterwards, so that each end learns when the other goes.

mod handshake;
mod listener;
mod message;
mod socket;

pub(super) use self::handshake::{Responder, connect};
pub(super) use self::listener::Listener;
