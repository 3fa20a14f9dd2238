//! How a program starts the replay of the `replay` option and follows it, on either front.
//!
//! It takes a command of the emulator's own, in the range of opcodes that Linux passes on unread.

use prm_layouts::Layout;
use prm_layouts::cqe::Cqe;
use prm_layouts::ifc::NopIn;
use prm_layouts::values::Opcode;
use zerocopy::big_endian::U64;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

pub(crate) const OPCODE: Opcode = Opcode(0xcff);
pub(crate) const QUERY: u16 = 0;
pub(crate) const START: u16 = 1;

/// How far the replay of a capture has come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReplayProgress {
    /// The frames that have reached the port.
    pub frames: u64,
    /// Those among them of which the file holds only the start.
    pub cut_short: u64,
    /// Those of these that end before their IP addresses and ports do, and so were not steered as the whole frame.
    pub cut_before_ports: u64,
    /// Those that the port dropped as shorter than an Ethernet header.
    pub too_short: u64,
    /// Those that the port dropped as longer than its MTU allows.
    pub too_long: u64,
    /// The packets that were passed over, as their interface in the capture is not Ethernet.
    pub not_ethernet: u64,
    /// No more frames will come.
    pub finished: bool,
    /// Why it ended before the end of the file.
    pub error: Option<String>,
}

/// The length on the wire of a replayed frame that its capture has cut short; `None` for a whole one.
///
/// The emulator gives it as the frame's metadata, which Linux's `mlx5_cqe64` calls `ft_metadata`.
pub fn cut_frame_len(cqe: &Cqe) -> Option<usize> {
    Some(cqe.imm_inval_pkey() as usize).filter(|&len| len != 0)
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Reply {
    header: [u8; NopIn::SIZE],
    counts: [U64; 6],
    has_replay: u8,
    finished: u8,
    /// Padded with zeros.
    error: [u8; 206],
}

impl ReplayProgress {
    /// The length of the outbox that [`command`](Self::command) needs.
    pub const REPLY_LEN: usize = size_of::<Reply>();

    /// The general command that asks for the progress and, with `start`, starts the replay first.
    pub fn command(start: bool) -> NopIn {
        *NopIn::default().set_opcode(OPCODE).set_op_mod(if start { START } else { QUERY })
    }

    /// Reads the outbox of [`command`](Self::command). `None` if the adapter was given nothing to replay, or if
    /// the outbox does not have [`REPLY_LEN`](Self::REPLY_LEN) bytes.
    pub fn from_reply(reply: &[u8]) -> Option<Self> {
        let reply = Reply::ref_from_bytes(reply).ok().filter(|reply| reply.has_replay != 0)?;
        let [frames, cut_short, cut_before_ports, too_short, too_long, not_ethernet] =
            reply.counts.map(U64::get);
        let error = String::from_utf8_lossy(&reply.error).trim_end_matches('\0').to_owned();
        let error = Some(error).filter(|text| !text.is_empty());
        let finished = reply.finished != 0;
        Some(Self { frames, cut_short, cut_before_ports, too_short, too_long, not_ethernet, finished, error })
    }

    pub(crate) fn to_reply(&self) -> impl IntoBytes + Immutable + use<> {
        let mut reply = Reply::new_zeroed();
        let Self { frames, cut_short, cut_before_ports, too_short, too_long, not_ethernet, .. } = *self;
        reply.counts = [frames, cut_short, cut_before_ports, too_short, too_long, not_ethernet].map(U64::new);
        (reply.has_replay, reply.finished) = (1, self.finished.into());
        let text = self.error.as_deref().unwrap_or_default().bytes();
        reply.error.iter_mut().zip(text).for_each(|(to, from)| *to = from);
        reply
    }
}
