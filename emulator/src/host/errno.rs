//! The error numbers that the kernel and libmlx5 return.

pub(super) use devx_cmds::Errno;
use prm_layouts::values::Status;

pub(super) type Result<T = ()> = std::result::Result<T, Errno>;

/// The error number of a system call that failed.
pub(super) fn from_system(errno: rustix::io::Errno) -> Errno {
    Errno(errno.raw_os_error())
}

/// The error number that Linux returns for a failed command whose reply it does not hand over.
pub(super) fn from_status(status: Status) -> Errno {
    match status {
        Status::RES_BUSY => Errno::EBUSY,
        Status::NOT_READY | Status::NO_RES => Errno::EAGAIN,
        Status::LIM_ERR => Errno::ENOMEM,
        Status::BAD_OP
        | Status::BAD_PARAM
        | Status::BAD_RES
        | Status::BAD_RES_STATE
        | Status::IX_ERR
        | Status::BAD_QP_STATE
        | Status::BAD_PKT
        | Status::BAD_SIZE_OUTS_CQES => Errno::EINVAL,
        _ => Errno::EIO,
    }
}
