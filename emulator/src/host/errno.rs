//! The error numbers that the kernel and libmlx5 return.

use std::{fmt, io};

use prm_layouts::FieldError;
use prm_layouts::values::Status;

/// A positive Linux error number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Errno(pub i32);

pub(super) type Result<T = ()> = std::result::Result<T, Errno>;

macro_rules! errnos {
    ($($name:ident = $source:ident,)*) => {
        impl Errno {$(
            #[doc = concat!("`", stringify!($name), "`.")]
            pub const $name: Self = Self(rustix::io::Errno::$source.raw_os_error());
        )*}
    };
}

errnos! {
    EAGAIN = AGAIN,
    EBUSY = BUSY,
    EFAULT = FAULT,
    EINVAL = INVAL,
    EIO = IO,
    ENETUNREACH = NETUNREACH,
    ENODATA = NODATA,
    ENOENT = NOENT,
    ENOMEM = NOMEM,
    EOPNOTSUPP = OPNOTSUPP,
    EOVERFLOW = OVERFLOW,
    EPERM = PERM,
    EPROTONOSUPPORT = PROTONOSUPPORT,
    EREMOTEIO = REMOTEIO,
    ETIMEDOUT = TIMEDOUT,
}

impl Errno {
    pub(super) fn of_system(errno: rustix::io::Errno) -> Self {
        Self(errno.raw_os_error())
    }

    /// What Linux makes of a refusal, where it does not hand over the reply.
    pub(super) fn of_status(status: Status) -> Self {
        match status {
            Status::RES_BUSY => Self::EBUSY,
            Status::NOT_READY | Status::NO_RES => Self::EAGAIN,
            Status::LIM_ERR => Self::ENOMEM,
            Status::BAD_OP
            | Status::BAD_PARAM
            | Status::BAD_RES
            | Status::BAD_RES_STATE
            | Status::IX_ERR
            | Status::BAD_QP_STATE
            | Status::BAD_PKT
            | Status::BAD_SIZE_OUTS_CQES => Self::EINVAL,
            _ => Self::EIO,
        }
    }
}

impl fmt::Display for Errno {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        io::Error::from(*self).fmt(f)
    }
}

impl std::error::Error for Errno {}

impl From<Errno> for io::Error {
    fn from(errno: Errno) -> Self {
        Self::from_raw_os_error(errno.0)
    }
}

impl From<FieldError> for Errno {
    fn from(_: FieldError) -> Self {
        Self::EINVAL
    }
}
