//! Device memory of another process, reached through a copy of its command descriptor.

use std::os::fd::{BorrowedFd, IntoRawFd};
use std::sync::Arc;

use devx_cmds::Errno;

use super::{Libmlx5, Symbols, direct_view, made, sys};
use crate::backend::{Answer, Backend, Export, Exporter, Handle, Imported, Kind};

impl Libmlx5 {
    /// # Safety
    /// `dm` is live device memory of this context.
    pub(super) unsafe fn export(&self, dm: Handle) -> Answer<Export> {
        // SAFETY: the context's descriptor is open while it is, and the caller vouches for the memory.
        let (file, handle) = unsafe {
            (BorrowedFd::borrow_raw((*self.context).cmd_fd), (*dm.pointer::<sys::ibv_dm>()).handle)
        };
        let file = rustix::io::fcntl_dupfd_cloexec(file, 0).map_err(|errno| Errno(errno.raw_os_error()))?;
        Ok(Export { exporter: Exporter::KERNEL, file, handle })
    }

    /// The memory must have at least `len` bytes.
    pub(crate) fn import(symbols: &'static Symbols, export: Export, len: usize) -> Answer<Imported> {
        // SAFETY: the library checks what the descriptor is. A pointer that is not null is live.
        unsafe {
            // The context closes it, and so do some failures. Leaking it in the others is safer than closing twice.
            let context = made(symbols.ibv_import_device(export.file.into_raw_fd())?)?.as_ptr();
            let backend = Self::new(symbols, context, true);
            let dm = made(symbols.ibv_import_dm(context, export.handle)?)?;
            let view = direct_view!(symbols, dm, MLX5DV_OBJ_DM, mlx5dv_dm, dm.as_ptr());
            let data = view.and_then(|view| {
                if view.length < len as u64 { Err(Errno::ERANGE.into()) } else { made(view.buf.cast()) }
            });
            let handle = Handle::of_pointer(dm);
            let data = data.inspect_err(|_| _ = backend.release(Kind::ImportedMemory, handle))?;
            Ok(Imported { backend: Arc::new(backend), handle, data })
        }
    }
}
