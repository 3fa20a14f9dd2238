//! Host memory as a dma-buf, which Linux's `/dev/udmabuf` makes of a memfd.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use devx_cmds::Errno;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::ioctl::{Opcode, opcode};
use rustix::param::page_size;

use super::DmaBuf;
use crate::device::Device;
use crate::error::{Error, Result};

const UDMABUF: &str = "/dev/udmabuf";
// From Linux's `udmabuf.h`.
const UDMABUF_CREATE: Opcode = opcode::write::<Create>(b'u', 0x42);
const UDMABUF_FLAGS_CLOEXEC: u32 = 1;

#[repr(C)]
struct Create {
    memfd: i32,
    flags: u32,
    offset: u64,
    size: u64,
}

impl DmaBuf {
    /// `len` zeroed bytes of host memory, rounded up to pages, to try a program without a GPU. The file has the same
    /// bytes. The emulator in this process needs no `/dev/udmabuf` for it.
    ///
    /// ```
    /// use mlx5dv::{Access, Device, DmaBuf, Pd, Region};
    ///
    /// let device = Device::open("emu")?;
    /// let (memory, file) = DmaBuf::of_host_memory(&device, 1 << 16)?;
    /// let region = Region::from_memory(&Pd::new(&device)?, memory, Access::REMOTE)?;
    /// assert_eq!(file.metadata().unwrap().len(), region.len() as u64);
    /// # Ok::<(), mlx5dv::Error>(())
    /// ```
    ///
    /// # Errors
    /// `Unsupported` if `/dev/udmabuf` does not open, `InvalidInput` for 0 bytes or more than `isize::MAX`, and
    /// `System` or `Exhausted` if the kernel refuses that much.
    #[doc(alias = "udmabuf")]
    pub fn of_host_memory(device: &Device, len: usize) -> Result<(Self, File)> {
        let size =
            len.checked_next_multiple_of(page_size()).filter(|&it| it > 0 && isize::try_from(it).is_ok());
        let size =
            size.ok_or_else(|| Error::invalid(format!("a dma-buf of {len} bytes cannot be registered")))?;
        let file = sealed_memfd(size).map_err(|error| Error::io("make a memfd", &error))?;
        let memory =
            if device.has_kernel_driver() { Self::new(export(&file, size)?) } else { Self::new(&file) };
        Ok((memory?, file))
    }
}

fn sealed_memfd(size: usize) -> io::Result<File> {
    let file = File::from(memfd_create("devx-dma-buf", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
    file.set_len(size as u64)?;
    fcntl_add_seals(&file, SealFlags::SHRINK)?;
    Ok(file)
}

fn export(file: &File, size: usize) -> Result<OwnedFd> {
    let exporter = File::open(UDMABUF).map_err(|error| {
        Error::unsupported(format!("there is no dma-buf to try, as {UDMABUF} does not open: {error}"))
            .with_advice("modprobe udmabuf, and let this user open it")
    })?;
    let create =
        Create { memfd: file.as_raw_fd(), flags: UDMABUF_FLAGS_CLOEXEC, offset: 0, size: size as u64 };
    // SAFETY: the call reads one such structure.
    match unsafe { libc::ioctl(exporter.as_raw_fd(), UDMABUF_CREATE as _, &raw const create) } {
        ..0 => Err(Error::io(format_args!("make a dma-buf of {size} bytes"), &io::Error::last_os_error())
            .advice_for(Errno::EINVAL, "raise /sys/module/udmabuf/parameters/size_limit_mb")),
        // SAFETY: it has returned a new descriptor.
        exported => Ok(unsafe { OwnedFd::from_raw_fd(exported) }),
    }
}
