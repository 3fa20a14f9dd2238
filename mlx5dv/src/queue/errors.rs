//! What can go wrong on a safe queue. Each error hands back what it can.

use std::time::Duration;
use std::{fmt, io};

use prm_layouts::cqe::Cqe;
use prm_layouts::ids::Qpn;

use super::slot::Finished;
use crate::error::{CompletionError, Error, ErrorKind};
use crate::memory::{Buffer, Part};
use crate::raw::{PollError, PostError};

/// A request or buffer that a queue did not take, and why. The queue is unchanged.
///
/// With [`Inline`](crate::Inline) bytes it borrows them, so it cannot go into a `Box<dyn Error>` or an
/// `anyhow::Error`. Convert it first:
///
/// ```
/// use mlx5dv::{Error, Inline, RcQp, Request};
///
/// fn greet(qp: &mut RcQp, name: &[u8]) -> Result<(), Box<dyn std::error::Error>> {
///     Ok(qp.post(Request::send(Inline(name))).map_err(Error::from)?)
/// }
/// ```
#[doc(alias = "bad_wr")]
pub struct Refused<R> {
    error: PostError,
    request: R,
}

impl<R> Refused<R> {
    #[inline(always)]
    pub(crate) fn new(error: PostError, request: R) -> Self {
        Self { error, request }
    }

    /// Why it was not taken.
    pub fn error(&self) -> PostError {
        self.error
    }

    #[inline(always)]
    pub(crate) fn map<S>(self, map: impl FnOnce(R) -> S) -> Refused<S> {
        Refused { error: self.error, request: map(self.request) }
    }

    /// What was not taken, to be posted again later.
    pub fn into_inner(self) -> R {
        self.request
    }
}

impl<R> fmt::Debug for Refused<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Refused").field(&self.error).finish()
    }
}

impl<R> fmt::Display for Refused<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<R> std::error::Error for Refused<R> {}

impl<R> From<Refused<R>> for Error {
    fn from(refused: Refused<R>) -> Self {
        refused.error.into()
    }
}

impl<R> From<Refused<R>> for io::Error {
    fn from(refused: Refused<R>) -> Self {
        Error::from(refused).into()
    }
}

/// Why a completion queue gave no successful completion. Polling can go on after any of these.
#[derive(Debug)]
#[non_exhaustive]
pub enum CqError {
    /// A request failed.
    #[non_exhaustive]
    Failed {
        /// Which one, and why.
        error: CompletionError,
        /// Its buffer, whose bytes may have been partly written.
        buffer: Option<Buffer>,
        /// Its [`DeviceBuffer`](crate::DeviceBuffer), or the parts of its [`Gather`](crate::Gather).
        parts: Box<[Part]>,
    },
    /// The adapter wrote a CQE that matches no request that is due. It has been discarded, and has freed no buffer.
    ///
    /// If it names the right receive and only its length is impossible, that receive is over, and its buffer has
    /// returned to its pool.
    Unexpected(Cqe),
    /// A request is over, but its own CQE was lost or discarded, so what became of it is unknown.
    #[non_exhaustive]
    Unreported {
        /// Its queue pair.
        qpn: Qpn,
        /// Its tag.
        tag: u64,
        /// Its buffer, whose bytes may have been written.
        buffer: Option<Buffer>,
        /// Its [`DeviceBuffer`](crate::DeviceBuffer), or the parts of its [`Gather`](crate::Gather).
        parts: Box<[Part]>,
    },
    /// Nothing completed in time.
    #[non_exhaustive]
    TimedOut {
        /// How long was waited.
        waited: Duration,
        /// The sends and receives that are outstanding.
        outstanding: usize,
        /// Those of them that are unsignalled, with no signalled request after them to show that they are done.
        unsignalled: usize,
    },
    /// Nothing completed for a second, and the adapter answers no command either; or it cannot be slept
    /// on. All that was made on it can still be dropped.
    Lost(Error),
}

impl CqError {
    pub(super) fn unreported(qpn: Qpn, request: Finished) -> Self {
        let (buffer, parts) = request.held.into_returned();
        Self::Unreported { qpn, tag: request.tag, buffer, parts }
    }
}

impl fmt::Display for CqError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Failed { error, .. } => error.fmt(f),
            Self::Unexpected(cqe) => PollError::Unexpected(cqe).fmt(f),
            Self::Unreported { qpn, tag, .. } => {
                write!(f, "request {tag} of QP {qpn} is over, but its completion was lost or made no sense")
            }
            Self::Lost(ref error) => error.fmt(f),
            Self::TimedOut { waited, outstanding, unsignalled } => {
                write!(f, "nothing completed in {waited:?}: ")?;
                match (outstanding, unsignalled) {
                    (0, _) => f.write_str("no request is outstanding"),
                    (_, 0) => write!(f, "{outstanding} requests are outstanding"),
                    _ => write!(
                        f,
                        "{unsignalled} of {outstanding} outstanding requests are unsignalled, and complete only \
                         when a signalled one follows them, such as `Request::nop()`"
                    ),
                }
            }
        }
    }
}

impl std::error::Error for CqError {}

impl From<CqError> for Error {
    fn from(error: CqError) -> Self {
        match error {
            CqError::Failed { error, .. } => error.into(),
            CqError::Unexpected(_) | CqError::Unreported { .. } => Self::new(ErrorKind::Completion, error),
            CqError::Lost(error) => error,
            CqError::TimedOut { .. } => Self::new(ErrorKind::TimedOut, error),
        }
    }
}

impl From<CqError> for io::Error {
    fn from(error: CqError) -> Self {
        Error::from(error).into()
    }
}

#[cfg(test)]
mod tests {
    use prm_layouts::cqe::ErrorCqe;
    use prm_layouts::values::CqeSyndrome;

    use super::*;

    #[test]
    fn they_keep_their_kind_as_io_errors() {
        let late = CqError::TimedOut { waited: Duration::ZERO, outstanding: 0, unsignalled: 0 };
        assert_eq!(io::Error::from(late).kind(), io::ErrorKind::TimedOut);
        let early = Refused::new(PostError::NotConnected, ());
        assert_eq!(io::Error::from(early).kind(), io::ErrorKind::InvalidInput);
    }

    #[test]
    fn an_unwrapped_failure_explains_itself() {
        let cqe = *ErrorCqe::default().set_syndrome(CqeSyndrome::REMOTE_ACCESS_ERR);
        let failure =
            CqError::Failed { error: CompletionError { cqe, tag: 7 }, buffer: None, parts: Box::default() };
        assert!(format!("{failure:?}").contains("try: check the rkey"), "{failure:?}");
    }
}
