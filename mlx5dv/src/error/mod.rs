//! The error of every call that is not on the data path.

pub(crate) mod completion;

use std::{fmt, io};

use devx_cmds::{CommandError, Errno};
use prm_layouts::FieldError;
use prm_layouts::values::Status;

pub use self::completion::CompletionError;

/// The advice for an adapter that no longer answers.
pub(crate) const ADAPTER_FAILED: &str = "the adapter has failed or was removed: see the kernel's log";

/// The result of a call that is not on the data path.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The class of an [`Error`].
///
/// Each call lists the kinds that are particular to it. Besides those, a firmware command can fail as `Command` or
/// `Exhausted`, and a call of the kernel with the kind of its [error number](Error::errno):
///
/// | Error number | Kind |
/// |---|---|
/// | `EPERM`, `EACCES` | `PermissionDenied` |
/// | `EOPNOTSUPP`, `EPROTONOSUPPORT`, `ENOSYS` | `Unsupported` |
/// | `ENOMEM`, `ENOSPC`, `EMFILE`, `ENFILE`; `EAGAIN` from rdma-core | `Exhausted` |
/// | `ETIMEDOUT`, `ECONNREFUSED`, `ECONNRESET` | `TimedOut`, `ConnectionRefused`, `ConnectionReset` |
/// | any other | `System` |
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument is malformed, out of range or misaligned. Nothing was asked of the adapter.
    InvalidInput,
    /// The host has no mlx5 adapter at all.
    NoAdapter,
    /// The adapter, port or address that was named does not exist, or is not ready for use.
    NotFound,
    /// rdma-core is not installed, or is too old for the call.
    MissingLibrary,
    /// The process lacks a permission or a capability.
    PermissionDenied,
    /// The adapter, its firmware or the kernel does not offer this.
    Unsupported,
    /// Something has run out: locked memory, device memory, doorbell pages, queues, buffers, room in a queue.
    Exhausted,
    /// A firmware command failed for another reason. [`Error::command`] has the details.
    Command,
    /// The kernel or the system refused a call.
    System,
    /// A work request failed. [`Error::completion`] has the details, if the adapter gave any.
    Completion,
    /// Nothing happened in the time allowed.
    TimedOut,
    /// Nobody listens there, or the peer has said no. [`Error::rejection`] has what it sent with that.
    ConnectionRefused,
    /// The peer has disconnected or died.
    ConnectionReset,
    /// The peer sent something that this library does not understand.
    Protocol,
}

#[derive(Clone)]
enum Detail {
    None,
    Errno(Errno),
    Command(CommandError),
    Completion(CompletionError),
    Rejection(Vec<u8>),
}

#[derive(Clone)]
struct Inner {
    kind: ErrorKind,
    message: String,
    advice: Option<String>,
    detail: Detail,
}

/// What failed, why, and where known what to try. `Debug` prints the same text as `Display`.
#[derive(Clone)]
pub struct Error(Box<Inner>);

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self(Box::new(Inner { kind, message: message.to_string(), advice: None, detail: Detail::None }))
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn unsupported(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    #[cold]
    pub(crate) fn out_of_bounds(what: &str, offset: u64, len: usize, size: u64) -> Self {
        Self::invalid(format!("{len} bytes at offset {offset} lie outside {what}, which has {size} bytes"))
    }

    /// The error for a call that failed with `errno`. `action` completes "cannot ...".
    pub(crate) fn system(action: impl fmt::Display, errno: Errno) -> Self {
        let kind = match errno {
            Errno::EPERM | Errno::EACCES => ErrorKind::PermissionDenied,
            Errno::EOPNOTSUPP | Errno::EPROTONOSUPPORT | Errno::ENOSYS => ErrorKind::Unsupported,
            Errno::ENOMEM | Errno::ENOSPC | Errno::EMFILE | Errno::ENFILE => ErrorKind::Exhausted,
            Errno::ETIMEDOUT => ErrorKind::TimedOut,
            Errno::ECONNREFUSED => ErrorKind::ConnectionRefused,
            Errno::ECONNRESET => ErrorKind::ConnectionReset,
            _ => ErrorKind::System,
        };
        let error = Self::new(kind, format!("cannot {action}: {errno}")).with_detail(Detail::Errno(errno));
        error.advice_for(Errno::EIO, ADAPTER_FAILED)
    }

    /// Like [`system`](Self::system), for a call of the standard library.
    pub(crate) fn io(action: impl fmt::Display, error: &io::Error) -> Self {
        match error.raw_os_error() {
            Some(errno) => {
                Self::new(Self::system("", Errno(errno)).kind(), format!("cannot {action}: {error}"))
                    .with_detail(Detail::Errno(Errno(errno)))
            }
            None if error.kind() == io::ErrorKind::PermissionDenied => {
                Self::new(ErrorKind::PermissionDenied, format!("cannot {action}: {error}"))
            }
            None => Self::new(ErrorKind::System, format!("cannot {action}: {error}")),
        }
    }

    pub(crate) fn rejected(peer: impl fmt::Display, private_data: Vec<u8>) -> Self {
        Self::new(ErrorKind::ConnectionRefused, format!("the peer at {peer} has rejected the connection"))
            .with_detail(Detail::Rejection(private_data))
    }

    pub(crate) fn silent(peer: impl fmt::Display, waited: std::time::Duration) -> Self {
        Self::new(ErrorKind::TimedOut, format!("the peer at {peer} has not answered in {waited:?}"))
    }

    fn with_detail(mut self, detail: Detail) -> Self {
        self.0.detail = detail;
        self
    }

    pub(crate) fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    /// Says what to try.
    pub(crate) fn with_advice(mut self, advice: impl fmt::Display) -> Self {
        self.0.advice = Some(advice.to_string());
        self
    }

    /// Says what to try, if this was the error number.
    pub(crate) fn advice_for(self, errno: Errno, advice: impl fmt::Display) -> Self {
        if self.errno() == Some(errno) { self.with_advice(advice) } else { self }
    }

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The error number, if the kernel or a library gave one.
    pub fn errno(&self) -> Option<Errno> {
        match &self.0.detail {
            Detail::Errno(errno) => Some(*errno),
            Detail::Command(error) => error.errno(),
            _ => None,
        }
    }

    /// The command that failed, with its layer, status and syndrome.
    pub fn command(&self) -> Option<&CommandError> {
        if let Detail::Command(error) = &self.0.detail { Some(error) } else { None }
    }

    /// The work request that failed.
    pub fn completion(&self) -> Option<&CompletionError> {
        if let Detail::Completion(error) = &self.0.detail { Some(error) } else { None }
    }

    /// The private data with which the peer has rejected a connection.
    pub fn rejection(&self) -> Option<&[u8]> {
        if let Detail::Rejection(data) = &self.0.detail { Some(data) } else { None }
    }

    /// What failed and why, without the [advice](Self::advice).
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// What to try, where the library knows more than the message says.
    pub fn advice(&self) -> Option<&str> {
        self.0.advice.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())?;
        self.advice().map_or(Ok(()), |advice| write!(f, "\ntry: {advice}"))
    }
}

// An error that `main` returns is printed with `Debug`.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

impl From<FieldError> for Error {
    fn from(error: FieldError) -> Self {
        Self::invalid(error)
    }
}

impl From<CommandError> for Error {
    fn from(error: CommandError) -> Self {
        let kind = match (error.status(), error.errno()) {
            _ if error.layer() == devx_cmds::Layer::Library => ErrorKind::InvalidInput,
            // Older kernels give these error numbers in place of the two statuses.
            (Some(Status::LIM_ERR | Status::NO_RES), _) | (_, Some(Errno::ENOMEM | Errno::EAGAIN)) => {
                ErrorKind::Exhausted
            }
            _ => ErrorKind::Command,
        };
        Self::new(kind, &error).with_detail(Detail::Command(error))
    }
}

impl From<CompletionError> for Error {
    fn from(error: CompletionError) -> Self {
        Self::new(ErrorKind::Completion, error).with_detail(Detail::Completion(error))
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::InvalidInput => io::ErrorKind::InvalidInput,
            ErrorKind::NoAdapter | ErrorKind::NotFound | ErrorKind::MissingLibrary => io::ErrorKind::NotFound,
            ErrorKind::PermissionDenied => io::ErrorKind::PermissionDenied,
            ErrorKind::Unsupported => io::ErrorKind::Unsupported,
            ErrorKind::TimedOut => io::ErrorKind::TimedOut,
            ErrorKind::ConnectionRefused => io::ErrorKind::ConnectionRefused,
            ErrorKind::ConnectionReset => io::ErrorKind::ConnectionReset,
            ErrorKind::Protocol => io::ErrorKind::InvalidData,
            _ => error.errno().map_or(io::ErrorKind::Other, |errno| Self::from(errno).kind()),
        };
        Self::new(kind, error)
    }
}
