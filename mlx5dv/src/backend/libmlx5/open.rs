//! Opens an adapter by its RDMA name.

use std::ffi::CStr;
use std::fs::OpenOptions;
use std::ptr::NonNull;
use std::sync::Arc;

use devx_cmds::Errno;

use super::symbols::Symbols;
use super::{Libmlx5, made, sys};
use crate::backend::Opened;
use crate::error::{Error, ErrorKind, Result};

/// The list of `ibv_get_device_list`. A device that has been opened outlives it.
struct DeviceList(&'static Symbols, NonNull<*mut sys::ibv_device>);

impl DeviceList {
    fn new(symbols: &'static Symbols) -> Result<Self> {
        // SAFETY: the count is optional.
        let list = unsafe { symbols.ibv_get_device_list(std::ptr::null_mut()) }.and_then(made);
        let list = list.map_err(|refusal| {
            refusal
                .of("list the RDMA devices")
                .advice_for(Errno::ENOSYS, "load the driver: modprobe ib_uverbs")
        })?;
        Ok(Self(symbols, list))
    }

    fn find(&self, name: &str) -> Option<NonNull<sys::ibv_device>> {
        // SAFETY: a null pointer ends the list, and the walk stops there.
        let mut devices = (0..).map_while(|index| NonNull::new(unsafe { self.1.add(index).read() }));
        devices.find(|device| {
            // SAFETY: the device is of the list, and its name is a terminated string that lives as long.
            unsafe {
                let found = self.0.ibv_get_device_name(device.as_ptr());
                found.is_ok_and(|found| {
                    !found.is_null() && CStr::from_ptr(found).to_bytes() == name.as_bytes()
                })
            }
        })
    }
}

impl Drop for DeviceList {
    fn drop(&mut self) {
        // SAFETY: the list is ours, and no device of it is used afterwards unless it was opened.
        let _ = unsafe { self.0.ibv_free_device_list(self.1.as_ptr()) };
    }
}

impl Libmlx5 {
    /// Uses a context that the caller has opened, and will close.
    ///
    /// # Safety
    /// The context outlives the result.
    pub(crate) unsafe fn adopt(context: NonNull<sys::ibv_context>) -> Result<Self> {
        let symbols = Symbols::get()?;
        // SAFETY: an open context keeps its device.
        let is_mlx5 = unsafe { symbols.mlx5dv_is_supported(context.as_ref().device) };
        if !is_mlx5.map_err(|refusal| refusal.of("adopt a context"))? {
            return Err(Error::unsupported("the ibv_context is not of an mlx5 adapter"));
        }
        Ok(Self::new(symbols, context.as_ptr(), false))
    }

    /// Opens the adapter for DevX; or, if only that is refused, without it, and then says why.
    pub(crate) fn open(name: &str) -> Result<Opened> {
        let symbols = Symbols::get()?;
        let list = DeviceList::new(symbols)?;
        let device = list.find(name).ok_or_else(|| {
            let message = format!("the kernel has {name}, but libibverbs finds no device node for it");
            Error::new(ErrorKind::NotFound, message).with_advice(
                "check that /dev/infiniband/uverbs* exists: modprobe ib_uverbs; in Docker, pass \
                 --device /dev/infiniband; under systemd, turn PrivateDevices off",
            )
        })?;
        let open = |flags| {
            let mut attributes = sys::mlx5dv_context_attr { flags, ..Default::default() };
            // SAFETY: the list keeps the device alive during the call.
            let context = unsafe { symbols.mlx5dv_open_device(device.as_ptr(), &raw mut attributes) };
            context.and_then(made).map(|context| Arc::new(Self::new(symbols, context.as_ptr(), true)))
        };
        let devx_refusal = match open(sys::MLX5DV_CONTEXT_FLAGS_DEVX) {
            Ok(backend) => return Ok(Opened { backend, devx_refusal: None }),
            Err(refusal) => refusal.errno(),
        };
        open(0).map(|backend| Opened { backend, devx_refusal: Some(devx_refusal) }).map_err(|refusal| {
            // SAFETY: the list keeps the device alive.
            let node = super::calls::text(unsafe { &device.as_ref().dev_name });
            let node = format!("/dev/infiniband/{node}");
            let access = format!(
                "give this user read and write access to {node}; in Docker, pass --device /dev/infiniband; \
                 under systemd, allow it with DeviceAllow"
            );
            // When the node does not open, libibverbs tries another path and reports that one's ENOENT.
            let error = match OpenOptions::new().read(true).write(true).open(&node) {
                Ok(_) => refusal.of(format_args!("open {name}")),
                Err(error) => Error::io(format_args!("open {name} at {node}"), &error),
            };
            error.advice_for(Errno::EACCES, &access).advice_for(Errno::EPERM, &access)
        })
    }
}
