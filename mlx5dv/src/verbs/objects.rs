//! Contexts, protection domains and memory regions, in both directions.

use std::ptr::NonNull;

use devx_cmds::Errno;
use prm_layouts::ifc::NopIn;

use super::Pointer;
use super::pointer::not_null;
use crate::backend::libmlx5::{Libmlx5, keys_of, sys};
use crate::backend::{Handle, Kind, Resource};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::memory::{Extent, Mr, Pd};
use crate::values::Access;

pub(crate) fn libmlx5(device: &Device) -> Result<&Libmlx5> {
    device.backend().libmlx5().ok_or_else(|| {
        Error::unsupported("the emulator in this process has no verbs objects")
            .with_advice("use an adapter, or the emulator under a real kernel")
    })
}

/// Checks that the object named `name` is of the device's context.
pub(super) fn check_context<'a>(
    device: &'a Device,
    context: *mut sys::ibv_context,
    name: &str,
) -> Result<&'a Libmlx5> {
    let backend = libmlx5(device)?;
    if backend.context != context {
        let message = format!("the {name} was made on another context than this {}", device.name());
        return Err(Error::invalid(message).with_advice("adopt its context, with `verbs::adopt_context`"));
    }
    Ok(backend)
}

/// A device on an `ibv_context` of an mlx5 adapter. libmlx5 asks for DevX on every context that it opens;
/// [`Device::check_devx`] tells whether it was granted. Adopting queues does not need it.
///
/// # Errors
/// `InvalidInput` for a null pointer, `Unsupported` if it is not of an mlx5 adapter or the kernel has no DevX for that,
/// and `MissingLibrary` if libmlx5 cannot be loaded.
///
/// # Safety
/// The context is open, and stays so until the device and all that is made on it have been dropped. It is of
/// the `libibverbs.so.1` that the dynamic linker finds, and not of a copy that is linked statically.
pub unsafe fn adopt_context(context: impl Pointer<Device>) -> Result<Device> {
    // SAFETY: the caller vouches for the context.
    let backend = std::sync::Arc::new(unsafe { Libmlx5::adopt(not_null(context, "ibv_context")?)? });
    let device = Device::on_context(backend.clone(), None)?;
    // Without DevX the kernel still passes a few queries, but not this command.
    // SAFETY: it does nothing.
    match unsafe { device.command(NopIn::default()) } {
        Err(error) if error.errno() == Some(Errno::EINVAL) => Device::on_context(backend, error.errno()),
        _ => Ok(device),
    }
}

/// A protection domain on an `ibv_pd` of the device's context.
///
/// # Errors
/// `InvalidInput` for a null pointer or an object of another context, and `Unsupported` on the emulator in this
/// process.
///
/// # Safety
/// The `ibv_pd` lives until the result and all that is made on it have been dropped.
pub unsafe fn adopt_pd(device: &Device, pd: impl Pointer<Pd>) -> Result<Pd> {
    let pd = not_null::<sys::ibv_pd>(pd, "ibv_pd")?;
    // SAFETY: the caller vouches for the PD.
    unsafe {
        let number = check_context(device, pd.as_ref().context, "ibv_pd")?.pdn(pd.as_ptr());
        let resource = Resource::borrowed(device.backend(), Kind::Pd, Handle::of_pointer(pd));
        Ok(Pd::of(device, resource, number.map_err(|refusal| refusal.of("look into the ibv_pd"))?))
    }
}

/// A registration on an `ibv_mr` of that protection domain.
///
/// # Errors
/// As for [`adopt_pd`]; `InvalidInput` also if it is of another protection domain.
///
/// # Safety
/// The `ibv_mr` lives until the result and all that is made on it have been dropped. Its key counts addresses as
/// the process does, as after `ibv_reg_mr`. Verbs does not tell its rights, so no
/// [indirect key](crate::IndirectKey) over it may be given more.
pub unsafe fn adopt_mr(pd: &Pd, mr: impl Pointer<Mr>) -> Result<Mr> {
    let mr = not_null::<sys::ibv_mr>(mr, "ibv_mr")?;
    // SAFETY: the caller vouches for the MR, and that keeps its PD.
    unsafe {
        let (fields, (handle, keys)) = (mr.as_ref(), keys_of(mr));
        let number = check_context(pd.device(), fields.context, "ibv_mr")?.pdn(fields.pd);
        if number != Ok(pd.number()) {
            return Err(Error::invalid(format!("the ibv_mr is not of protection domain {}", pd.number())));
        }
        let resource = Resource::borrowed(pd.device().backend(), Kind::Mr, handle);
        let extent = match NonNull::new(fields.addr.cast()) {
            Some(first) => Extent::host(NonNull::slice_from_raw_parts(first, fields.length)),
            None => Extent::zero_based(fields.length),
        };
        Ok(Mr::of(pd, resource, keys, Access::all(), extent))
    }
}

/// The device's `ibv_context`, which is valid for as long as the device and must not be closed.
///
/// # Errors
/// `Unsupported` on the emulator in this process.
pub fn context_of<P: Pointer<Device>>(device: &Device) -> Result<P> {
    Ok(P::typed(libmlx5(device)?.context.cast()))
}

/// The domain's `ibv_pd`, which is valid for as long as the domain and must not be deallocated.
///
/// # Errors
/// As for [`context_of`].
pub fn pd_of<P: Pointer<Pd>>(pd: &Pd) -> Result<P> {
    libmlx5(pd.device()).map(|_| P::typed(pd.handle().pointer()))
}

/// The registration's `ibv_mr`, which is valid for as long as the registration and must not be deregistered.
///
/// # Errors
/// As for [`context_of`]; `Unsupported` also for a key that was made through DevX, as a pinned dma-buf's is.
pub fn mr_of<P: Pointer<Mr>>(mr: &Mr) -> Result<P> {
    libmlx5(mr.pd().device())?;
    let handle = mr
        .verbs_handle()
        .ok_or_else(|| Error::unsupported("the key was made through DevX, and has no ibv_mr"))?;
    Ok(P::typed(handle.pointer()))
}
