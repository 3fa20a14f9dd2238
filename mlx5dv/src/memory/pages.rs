//! Whole private pages, which is what the kernel pins.

use std::fmt::Display;
use std::ptr::NonNull;

use devx_cmds::Errno;
use memmap2::{Advice, MmapOptions, MmapRaw};

use crate::backend::Refusal;
use crate::error::{Error, ErrorKind, Result};

/// Zeroed memory that starts on a page and shares none with anything else.
#[derive(Debug)]
pub(crate) struct Pages(MmapRaw);

impl Pages {
    pub(crate) fn new(len: usize) -> Result<Self> {
        if len == 0 || isize::try_from(len).is_err() {
            return Err(Error::invalid(format!("memory of {len} bytes cannot be registered")));
        }
        let failure = |error| Error::io(format_args!("allocate {len} bytes"), &error);
        let map = MmapRaw::from(MmapOptions::new().len(len).map_anon().map_err(failure)?);
        // Before Linux 5.12, a write after a fork would move the parent to a page that the adapter does not know.
        map.advise(Advice::DontFork).map_err(failure)?;
        Ok(Self(map))
    }

    pub(crate) fn memory(&self) -> NonNull<[u8]> {
        let start = NonNull::new(self.0.as_mut_ptr()).unwrap_or(NonNull::dangling());
        NonNull::slice_from_raw_parts(start, self.0.len())
    }
}

/// The error of a call that pins memory. `action` completes "cannot ...".
pub(crate) fn pinning_error(refusal: Refusal, action: impl Display) -> Error {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: the call writes one structure of this type.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &raw mut limit) };
    let error =
        refusal.of(action).advice_for(Errno::EFAULT, "check that all of the memory is mapped, and writable");
    // A limit of 0 gives EPERM, and any other ENOMEM.
    if limit.rlim_cur == libc::RLIM_INFINITY || !matches!(error.errno(), Some(Errno::ENOMEM | Errno::EPERM)) {
        return error;
    }
    error.with_kind(ErrorKind::Exhausted).with_advice(format!(
        "the limit on locked memory (RLIMIT_MEMLOCK) is {} KiB: raise it with `ulimit -l unlimited`, \
         `--ulimit memlock=-1` in Docker or `LimitMEMLOCK=infinity` under systemd, or grant CAP_IPC_LOCK",
        limit.rlim_cur >> 10
    ))
}
