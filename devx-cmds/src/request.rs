//! A command on its way out, and its reply.

use std::ops::{Deref, DerefMut};

use prm_layouts::{Layout, WithList};
use zerocopy::IntoBytes;

use crate::Command;
use crate::exchange::{MIN_MAILBOX_BYTES, set_opcode};

/// A command with its opcode filled in, what follows it, and the room for its reply.
///
/// Every function that sends takes `impl Into<Request<C>>`, so a plain layout will do where there is no list.
#[derive(Clone, Debug)]
#[doc(alias = "inbox")]
pub struct Request<C> {
    command: C,
    tail: Vec<u8>,
    reply_room: usize,
}

impl<C: Command> Request<C> {
    /// A request with nothing after the command, for a reply of just its layout.
    pub fn new(mut command: C) -> Self {
        set_opcode(command.as_mut_bytes(), C::OPCODE);
        Self { command, tail: Vec::new(), reply_room: 0 }
    }

    /// Appends entries to the trailing list.
    #[must_use]
    pub fn with_list(self, items: &[C::Item]) -> Self
    where
        C: WithList,
    {
        self.with_bytes(items.as_bytes())
    }

    /// Appends bytes, for a list whose entries are not those that the layout declares.
    #[must_use]
    pub fn with_bytes(mut self, bytes: &[u8]) -> Self {
        self.tail.extend_from_slice(bytes);
        self
    }

    /// Makes room for `count` entries in the reply's trailing list.
    #[must_use]
    pub fn with_reply_list(self, count: usize) -> Self
    where
        C::Reply: WithList,
    {
        self.with_reply_room(C::Reply::size_with(count) - C::Reply::SIZE)
    }

    /// Makes room for this many bytes after the reply's layout.
    #[must_use]
    pub fn with_reply_room(self, bytes: usize) -> Self {
        Self { reply_room: bytes, ..self }
    }

    /// The bytes that are sent.
    pub fn inbox(&self) -> Vec<u8> {
        let mut inbox = [self.command.as_bytes(), &self.tail].concat();
        inbox.resize(inbox.len().max(MIN_MAILBOX_BYTES), 0);
        // Again, so that no edit can turn a query into something else.
        set_opcode(&mut inbox, C::OPCODE);
        inbox
    }

    /// The length of the outbox in bytes.
    #[doc(alias = "outlen")]
    pub fn reply_len(&self) -> usize {
        C::Reply::SIZE.saturating_add(self.reply_room).max(MIN_MAILBOX_BYTES)
    }
}

impl<C: Command> From<C> for Request<C> {
    fn from(command: C) -> Self {
        Self::new(command)
    }
}

impl<C> Deref for Request<C> {
    type Target = C;

    fn deref(&self) -> &C {
        &self.command
    }
}

impl<C> DerefMut for Request<C> {
    fn deref_mut(&mut self) -> &mut C {
        &mut self.command
    }
}

/// The reply to a command that succeeded. It dereferences to its layout.
#[derive(Clone)]
#[doc(alias = "outbox")]
pub struct Reply<R> {
    reply: R,
    bytes: Vec<u8>,
}

impl<R: Layout> Reply<R> {
    pub(crate) fn new(bytes: Vec<u8>) -> Self {
        Self { reply: padded(&bytes), bytes }
    }

    /// The trailing list: as many entries as the request made room for.
    pub fn list(&self) -> &[R::Item]
    where
        R: WithList,
    {
        R::list(&self.bytes)
    }

    /// The whole outbox.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The layout alone.
    pub fn into_inner(self) -> R {
        self.reply
    }
}

impl<R> Deref for Reply<R> {
    type Target = R;

    fn deref(&self) -> &R {
        &self.reply
    }
}

impl<R: Layout> std::fmt::Debug for Reply<R> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        R::INFO.display(&self.bytes).fmt(f)
    }
}

/// The layout at the start of `bytes`, with zeros for whatever lies beyond them.
pub(crate) fn padded<L: Layout>(bytes: &[u8]) -> L {
    let mut layout = L::default();
    let shared = bytes.len().min(L::SIZE);
    layout.as_mut_bytes()[..shared].copy_from_slice(&bytes[..shared]);
    layout
}
