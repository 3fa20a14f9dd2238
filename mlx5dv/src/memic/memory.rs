//! An allocation of device memory.

use std::sync::{Arc, Mutex, PoisonError};

use devx_cmds::Errno;
use devx_cmds::caps::{DeviceMemoryCaps, MemicOp};

use super::data::{ACCESS, DataWindow};
use super::mixing::{Use, Uses};
use super::window::Window;
use super::{ByteOrder, IncrementWindow, TestAndSetWindow, Word};
use crate::backend::{self, Export, Handle, Kind};
use crate::memory::check_range;
use crate::resource::Resource;
use crate::{Access, Device, Error, Mr, Pd, Result};

const WHAT: &str = "the device memory";

#[derive(Debug)]
pub(super) struct Allocation {
    resource: Resource,
    data: DataWindow,
    pub(super) device: Device,
    pub(super) caps: DeviceMemoryCaps,
    /// What was asked for. Whole words beyond it are allocated.
    pub(super) len: usize,
    /// `None` if the probe could not tell.
    pub(super) order: Option<ByteOrder>,
    pub(super) uses: Mutex<Uses>,
}

impl Allocation {
    pub(super) fn handle(&self) -> Handle {
        self.resource.handle()
    }

    /// Checks the place of a `T`, and says whether its bytes must be swapped.
    pub(super) fn check_place<T: Word>(&self, offset: usize) -> Result<bool> {
        self.check_place_in::<T>(offset, self.order)
    }

    fn check_place_in<T: Word>(&self, offset: usize, order: Option<ByteOrder>) -> Result<bool> {
        let width = size_of::<T>();
        check_range(WHAT, offset, width, self.len)?;
        if !offset.is_multiple_of(width) {
            return Err(Error::invalid(format!(
                "offset {offset} is not aligned to a value of {width} bytes"
            )));
        }
        match order {
            _ if width == 1 => Ok(false),
            Some(order) => Ok(order != ByteOrder::HOST),
            None => Err(Error::unsupported(format!(
                "the MEMIC operations of {} fit neither byte order, so only single bytes can be used",
                self.device.name()
            ))),
        }
    }
}

/// Zeroed memory on the adapter. It is freed when this and all its windows and regions are dropped.
///
/// The adapter takes whole, aligned 4-byte words. So anything can be read, and whole words can be written, from
/// any thread; to write less, the rest of the word is read and written back, which needs exclusive access.
#[derive(Debug)]
pub struct DeviceMemory(pub(super) Arc<Allocation>);

impl DeviceMemory {
    /// Allocates `len` bytes.
    pub fn new(device: &Device, len: usize) -> Result<Self> {
        Self::with_alignment(device, len, 1)
    }

    /// Allocates `len` bytes at an address on the adapter that is a multiple of `alignment`, a power of two.
    pub fn with_alignment(device: &Device, len: usize, alignment: usize) -> Result<Self> {
        let caps = Self::caps_of(device)?;
        if !(1..=caps.size).contains(&len) {
            let (name, size) = (device.name(), caps.size);
            return Err(Error::invalid(format!(
                "cannot allocate {len} bytes of device memory: {name} has {size}"
            )));
        }
        if !alignment.is_power_of_two() || alignment > caps.max_alignment {
            return Err(Error::invalid(format!(
                "device memory is aligned to a power of two up to {} bytes, not to {alignment}",
                caps.max_alignment
            )));
        }
        // Before the allocation, which may leave no memory for the probe.
        let order = ByteOrder::probed(device)?;
        Self::allocate(device, len, alignment, order)
    }

    /// What the adapter's device memory offers, or an error that says that it has none.
    pub fn caps_of(device: &Device) -> Result<DeviceMemoryCaps> {
        device.caps().device_memory().ok_or_else(|| {
            Error::unsupported(format!("{} has no device memory", device.name())).with_advice(
                "use a ConnectX-5 or later, and check the firmware settings MEMIC_SIZE_LIMIT and MEMIC_BAR_SIZE",
            )
        })
    }

    pub(super) fn allocate(
        device: &Device,
        len: usize,
        alignment: usize,
        order: Option<ByteOrder>,
    ) -> Result<Self> {
        let (caps, whole) = (Self::caps_of(device)?, len.next_multiple_of(ACCESS));
        let (handle, data) = device.backend().alloc_dm(whole, alignment.ilog2()).map_err(|refusal| {
            refusal.of(format_args!("allocate {len} bytes of device memory")).advice_for(
                Errno::ENOMEM,
                format_args!(
                    "free some: all processes share {} bytes, and each allocation also takes whole pages of a \
                     window of {} bytes",
                    caps.size, caps.window_size
                ),
            )
        })?;
        // SAFETY: the handle has just been made.
        let resource = unsafe { Resource::new(device.backend(), Kind::DeviceMemory, handle) };
        let data = DataWindow::new(data);
        // The kernel leaves in it whatever its last user did.
        // SAFETY: this much has been allocated.
        unsafe { data.write(0, &vec![0; whole]) };
        Ok(Self(Arc::new(Allocation {
            resource,
            data,
            device: device.clone(),
            caps,
            len,
            order,
            uses: Mutex::default(),
        })))
    }

    pub(super) fn import(
        export: Export,
        is_in_process: bool,
        len: usize,
        order: Option<ByteOrder>,
    ) -> Result<Self> {
        let (backend, handle, data) =
            backend::import_dm(export, is_in_process, len.next_multiple_of(ACCESS))?;
        // SAFETY: the handle has just been made.
        let resource = unsafe { Resource::new(&backend, Kind::ImportedMemory, handle) };
        let (device, data, uses) =
            (Device::on_context(backend, None)?, DataWindow::new(data), Mutex::default());
        let allocation =
            Allocation { resource, data, caps: Self::caps_of(&device)?, device, len, order, uses };
        allocation.begin(Use::Sharing)?;
        Ok(Self(Arc::new(allocation)))
    }

    /// Its device.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Its length in bytes.
    #[expect(clippy::len_without_is_empty, reason = "it is never empty")]
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// What the adapter's device memory offers.
    pub fn caps(&self) -> &DeviceMemoryCaps {
        &self.0.caps
    }

    /// The order in which values lie in the memory; `None` if the adapter's operations fit neither.
    pub fn byte_order(&self) -> Option<ByteOrder> {
        self.0.order
    }

    /// Copies out as many bytes as `into` holds, from any offset.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        check_range(WHAT, offset, into.len(), self.len())?;
        // SAFETY: the range has been checked, and whole words are allocated.
        unsafe { self.0.data.read(offset, into) };
        Ok(())
    }

    /// Copies in whole, aligned 4-byte words.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        check_range(WHAT, offset, bytes.len(), self.len())?;
        if !offset.is_multiple_of(ACCESS) || !bytes.len().is_multiple_of(ACCESS) {
            let message =
                format!("{} bytes at offset {offset} are not whole {ACCESS}-byte words", bytes.len());
            return Err(Error::invalid(message).with_advice("use `write_exclusive` or `store_exclusive`"));
        }
        // SAFETY: the range has been checked.
        unsafe { self.0.data.write(offset, bytes) };
        Ok(())
    }

    /// Copies in any bytes. If they are not whole words, no window or region of this memory may exist, nor may it
    /// have been shared: an operation on a neighbouring byte would be lost.
    pub fn write_exclusive(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        check_range(WHAT, offset, bytes.len(), self.len())?;
        let start = offset - offset % ACCESS;
        let mut words = vec![0; (offset + bytes.len()).next_multiple_of(ACCESS) - start];
        if words.len() != bytes.len() {
            if self.0.uses.lock().unwrap_or_else(PoisonError::into_inner).is_shared {
                return Err(Error::invalid(format!(
                    "memory that other processes share is written in whole {ACCESS}-byte words, not {} bytes at \
                     offset {offset}",
                    bytes.len()
                )));
            }
            if Arc::get_mut(&mut self.0).is_none() {
                let message =
                    format!("writing {} bytes at offset {offset} needs exclusive access", bytes.len());
                return Err(
                    Error::invalid(message).with_advice("drop the memory's windows and regions first")
                );
            }
            // SAFETY: the range has been checked, and whole words are allocated.
            unsafe { self.0.data.read(start, &mut words) };
        }
        words[offset - start..][..bytes.len()].copy_from_slice(bytes);
        // SAFETY: as above.
        unsafe { self.0.data.write(start, &words) };
        Ok(())
    }

    /// Reads an aligned value with one load, so that it is whole even while others add to it.
    ///
    /// It is read in the [order](Self::byte_order) of the host's operations. RDMA atomics may count in another:
    /// read their counters with [`load_in`](Self::load_in).
    pub fn load<T: Word>(&self, offset: usize) -> Result<T> {
        self.load_ordered(offset, self.0.order)
    }

    /// Like [`load`](Self::load), for a value in the given order, such as
    /// [that of RDMA atomics](ByteOrder::of_rdma_atomics).
    pub fn load_in<T: Word>(&self, order: ByteOrder, offset: usize) -> Result<T> {
        self.load_ordered(offset, Some(order))
    }

    fn load_ordered<T: Word>(&self, offset: usize, order: Option<ByteOrder>) -> Result<T> {
        let swap = self.0.check_place_in::<T>(offset, order)?;
        // SAFETY: the place has been checked, and whole words are allocated.
        Ok(unsafe { self.0.data.load::<T>(offset) }.swapped_if(swap))
    }

    /// Writes an aligned value of 4 or 8 bytes with one store.
    pub fn store<T: Word>(&self, offset: usize, value: T) -> Result<()> {
        self.store_ordered(offset, value, self.0.order)
    }

    /// Like [`store`](Self::store), in the given order: see [`load_in`](Self::load_in).
    pub fn store_in<T: Word>(&self, order: ByteOrder, offset: usize, value: T) -> Result<()> {
        self.store_ordered(offset, value, Some(order))
    }

    fn store_ordered<T: Word>(&self, offset: usize, value: T, order: Option<ByteOrder>) -> Result<()> {
        let value = value.swapped_if(self.0.check_place_in::<T>(offset, order)?);
        if size_of::<T>() < ACCESS {
            return self.write(offset, value.as_bytes());
        }
        // SAFETY: the place and the width have been checked.
        unsafe { self.0.data.store(offset, value) };
        Ok(())
    }

    /// Writes an aligned value of any width, on the terms of [`write_exclusive`](Self::write_exclusive).
    pub fn store_exclusive<T: Word>(&mut self, offset: usize, value: T) -> Result<()> {
        if size_of::<T>() >= ACCESS {
            return self.store(offset, value);
        }
        let value = value.swapped_if(self.0.check_place::<T>(offset)?);
        self.write_exclusive(offset, value.as_bytes())
    }

    /// Maps the addresses at which a store adds its value.
    pub fn map_increment(&self) -> Result<IncrementWindow> {
        Window::map(&self.0, MemicOp::Increment).map(IncrementWindow)
    }

    /// Maps the addresses at which a load returns the old value and leaves 1.
    pub fn map_test_and_set(&self) -> Result<TestAndSetWindow> {
        Window::map(&self.0, MemicOp::TestAndSet).map(TestAndSetWindow)
    }

    /// Registers it, so that requests and peers can reach it. Addresses count from 0.
    ///
    /// RDMA atomics are allowed beside windows and other processes only where a
    /// [probe](ByteOrder::of_rdma_atomics) shows that both count in one byte order. Whether they are atomic against
    /// each other is not known.
    pub fn register(&self, pd: &Pd, access: Access) -> Result<Mr> {
        let token =
            access.contains(Access::REMOTE_ATOMIC).then(|| self.0.begin(Use::RdmaAtomics)).transpose()?;
        self.register_unchecked(pd, access, token)
    }

    /// Allows any mix, and keeps `token` for as long as the result.
    pub(crate) fn register_unchecked(&self, pd: &Pd, access: Access, token: Option<Arc<()>>) -> Result<Mr> {
        let device = &self.0.device;
        device.check_same(pd.device(), "the protection domain")?;
        let access = access.completed() - Access::RELAXED_ORDERING;
        // SAFETY: both handles are live and of this device, and no reference to device memory ever exists.
        let made = unsafe { device.backend().register_dm(pd.handle(), self.0.handle(), self.len(), access) };
        let (handle, keys) = made.map_err(|refusal| refusal.of("register device memory"))?;
        // SAFETY: the handle has just been made.
        let resource =
            unsafe { Resource::new(device.backend(), Kind::Mr, handle) }.using((self.0.clone(), token));
        Ok(Mr::of(pd, resource, keys, access, 0, self.len()))
    }
}
