//! Firmware objects that are made by commands of the caller's own.

use devx_cmds::route::{Create, Modify, Query};
use devx_cmds::{Command, Errno, Reply, Request, exchange, exchange_raw};

use crate::backend::{Handle, Kind, Refusal, Resource};
use crate::device::Device;
use crate::error::Result;

/// Any firmware (DevX) object. The kernel destroys it when this is dropped.
///
/// ```
/// use mlx5dv::prm_layouts::ifc::AllocTransportDomainIn;
/// use mlx5dv::{Device, raw::Object};
///
/// let device = Device::open("emu")?;
/// // SAFETY: a transport domain names no memory.
/// let (domain, reply) = unsafe { Object::create(&device, AllocTransportDomainIn::default())? };
/// println!("transport domain {}", reply.transport_domain());
/// domain.destroy()?;
/// # Ok::<(), mlx5dv::Error>(())
/// ```
#[doc(alias = "mlx5dv_devx_obj")]
#[derive(Debug)]
pub struct Object {
    resource: Resource,
    device: Device,
}

impl Object {
    /// Sends a command that creates an object.
    ///
    /// # Errors
    /// As for [`Device::check_devx`] and [`Device::ask`].
    ///
    /// # Safety
    /// For as long as the object lives, it must not make the adapter touch memory that it has not been lent.
    /// [`keep_alive`](Self::keep_alive) ties that memory to it.
    #[doc(alias = "mlx5dv_devx_obj_create")]
    pub unsafe fn create<C: Command<Route = Create>>(
        device: &Device,
        request: impl Into<Request<C>>,
    ) -> Result<(Self, Reply<C::Reply>)> {
        device.check_devx()?;
        // SAFETY: the caller vouches for the command.
        exchange(request, |inbox, outbox| unsafe { Self::send_create(device, inbox, outbox) })
            .map_err(|error| device.explain(error))
    }

    /// Like [`create`](Self::create), for any bytes. Returns an outbox of `reply_len` bytes.
    ///
    /// # Errors
    /// As for [`create`](Self::create).
    ///
    /// # Safety
    /// As for `create`.
    pub unsafe fn create_bytes(device: &Device, inbox: &[u8], reply_len: usize) -> Result<(Self, Vec<u8>)> {
        device.check_devx()?;
        // SAFETY: the caller vouches for the command.
        exchange_raw(inbox, reply_len, |inbox, outbox| unsafe { Self::send_create(device, inbox, outbox) })
            .map_err(|error| device.explain(error))
    }

    /// Sends a command that changes the object. The command must carry the object's number.
    ///
    /// # Errors
    /// As for [`Device::ask`].
    ///
    /// # Safety
    /// As for [`create`](Self::create).
    #[doc(alias = "mlx5dv_devx_obj_modify")]
    pub unsafe fn modify<C: Command<Route = Modify>>(
        &self,
        request: impl Into<Request<C>>,
    ) -> Result<Reply<C::Reply>> {
        // SAFETY: the caller vouches for the command.
        let sent = exchange(request, |inbox, outbox| unsafe { self.send_modify(inbox, outbox) });
        Ok(sent.map_err(|error| self.device.explain(error))?.1)
    }

    /// Like [`modify`](Self::modify), for any bytes. Returns an outbox of `reply_len` bytes.
    ///
    /// # Errors
    /// As for [`Device::ask`].
    ///
    /// # Safety
    /// As for [`create`](Self::create).
    pub unsafe fn modify_bytes(&self, inbox: &[u8], reply_len: usize) -> Result<Vec<u8>> {
        // SAFETY: the caller vouches for the command.
        let sent = exchange_raw(inbox, reply_len, |inbox, outbox| unsafe { self.send_modify(inbox, outbox) });
        Ok(sent.map_err(|error| self.device.explain(error))?.1)
    }

    /// Sends a command that reads the object. The command must carry the object's number.
    ///
    /// # Errors
    /// As for [`Device::ask`].
    #[doc(alias = "mlx5dv_devx_obj_query")]
    pub fn query<C: Command<Route = Query>>(
        &self,
        request: impl Into<Request<C>>,
    ) -> Result<Reply<C::Reply>> {
        let sent = exchange(request, |inbox, outbox| self.send_query(inbox, outbox));
        Ok(sent.map_err(|error| self.device.explain(error))?.1)
    }

    /// Like [`query`](Self::query), for any bytes. Returns an outbox of `reply_len` bytes.
    ///
    /// # Errors
    /// As for [`Device::ask`].
    pub fn query_bytes(&self, inbox: &[u8], reply_len: usize) -> Result<Vec<u8>> {
        let sent = exchange_raw(inbox, reply_len, |inbox, outbox| self.send_query(inbox, outbox));
        Ok(sent.map_err(|error| self.device.explain(error))?.1)
    }

    /// Keeps `used` alive until the object has been destroyed, and for ever if firmware refuses to destroy it.
    pub fn keep_alive(&mut self, used: impl Send + Sync + 'static) {
        self.resource.keep_alive(used);
    }

    /// Destroys the object, as dropping does, and reports a refusal. The object then lives until the process
    /// ends.
    ///
    /// # Errors
    /// `System` if the kernel refuses, as it does while another object uses this one.
    #[doc(alias = "mlx5dv_devx_obj_destroy")]
    pub fn destroy(self) -> Result<()> {
        self.resource
            .close()
            .map_err(|error| error.advice_for(Errno::EBUSY, "destroy the objects that use it first"))
    }

    /// Its device.
    pub fn device(&self) -> &Device {
        &self.device
    }

    pub(crate) fn into_resource(self) -> Resource {
        self.resource.using(self.device)
    }

    pub(crate) fn handle(&self) -> Handle {
        self.resource.handle()
    }

    /// # Safety
    /// As for [`create`](Self::create).
    unsafe fn send_create(device: &Device, inbox: &[u8], outbox: &mut [u8]) -> Result<Self, Errno> {
        // SAFETY: the caller vouches for the command, and the handle is new.
        unsafe {
            let handle = device.backend().create_object(inbox, outbox).map_err(Refusal::errno)?;
            Ok(Self {
                resource: Resource::new(device.backend(), Kind::Object, handle),
                device: device.clone(),
            })
        }
    }

    /// # Safety
    /// As for [`create`](Self::create).
    unsafe fn send_modify(&self, inbox: &[u8], outbox: &mut [u8]) -> Result<(), Errno> {
        // SAFETY: the handle is live, and the caller vouches for the command.
        unsafe { self.device.backend().modify_object(self.handle(), inbox, outbox) }.map_err(Refusal::errno)
    }

    fn send_query(&self, inbox: &[u8], outbox: &mut [u8]) -> Result<(), Errno> {
        // SAFETY: the handle is live, and the kernel passes only queries this way.
        unsafe { self.device.backend().query_object(self.handle(), inbox, outbox) }.map_err(Refusal::errno)
    }
}
