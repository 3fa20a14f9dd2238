//! An allocation of device memory.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use devx_cmds::Errno;
use devx_cmds::caps::{DeviceMemoryCaps, Feature, MemicOp};

use super::contents::{Contents, needs_swap};
use super::data::{ACCESS, DataWindow};
use super::uses::{State, Token, Use};
use super::window::Window;
use super::{ByteOrder, IncrementWindow, TestAndSetWindow, Variable, Word, probe};
use crate::backend::{Export, Handle, Imported, Kind, Resource};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::memory::{DeviceBuffer, Extent, Memory, Mr, Pd, Register, check_range};
use crate::values::Access;

const WHAT: &str = "the device memory";

#[derive(Debug)]
pub(super) struct Allocation {
    resource: Resource,
    pub(super) device: Device,
    pub(super) caps: DeviceMemoryCaps,
    /// What was asked for. Whole words beyond it are allocated.
    pub(super) len: usize,
    /// `None` if the probe could not tell.
    pub(super) operations_order: Option<ByteOrder>,
    /// For operands, which the state knows of. All else goes through the state.
    pub(super) data: DataWindow,
    state: RwLock<State>,
}

impl Allocation {
    /// # Safety
    /// `resource` keeps the words that hold `len` bytes mapped at `data`.
    unsafe fn new(
        resource: Resource,
        device: Device,
        data: NonNull<u8>,
        len: usize,
        order: Option<ByteOrder>,
    ) -> Result<Self> {
        let data = DataWindow::new(data);
        // SAFETY: the contents never leave the allocation, which keeps the resource.
        let state = State::new(unsafe { Contents::new(data, len, order) }).into();
        let caps = DeviceMemory::caps_of(&device)?;
        Ok(Self { resource, device, caps, len, operations_order: order, data, state })
    }

    pub(super) fn handle(&self) -> Handle {
        self.resource.handle()
    }

    fn state(&self) -> RwLockReadGuard<'_, State> {
        self.state.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn state_mut(&self) -> RwLockWriteGuard<'_, State> {
        self.state.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// The bytes of a `T`, if it is aligned and in bounds.
    pub(super) fn place_of<T: Word>(&self, offset: usize) -> Result<Range<usize>> {
        let width = size_of::<T>();
        check_range(WHAT, offset, width, self.len)?;
        if !offset.is_multiple_of(width) {
            return Err(Error::invalid(format!(
                "offset {offset} is not aligned to a value of {width} bytes"
            )));
        }
        Ok(offset..offset + width)
    }

    pub(super) fn store<T: Word>(&self, offset: usize, value: T) -> Result<()> {
        let (place, mut state) = (self.place_of::<T>(offset)?, self.state_mut());
        let value = value.swapped_if(needs_swap::<T>(state.contents.order())?);
        state.check_rest_is_idle(&place)?;
        state.contents.store(offset, value);
        state.note_number(&place, value.as_bytes());
        Ok(())
    }

    /// Brings the memory to the byte order of a new use, unless another forbids it. The use lasts until the result
    /// is dropped.
    pub(super) fn begin(self: &Arc<Self>, new: Use) -> Result<Token> {
        let mut state = self.state_mut();
        let order = match new {
            Use::RdmaAtomics if probe::has_rdma_atomics(&self.device) => {
                match ByteOrder::of_rdma_atomics_in(self, &mut state) {
                    // Peers may reach it where loopback does not. With no order, `load` and `store` refuse.
                    Err(_) if !state.contents.has_numbers() && !state.conflicts_with(new) => None,
                    found => found?,
                }
            }
            Use::Operations | Use::Sharing if probe::wide_operation(&self.caps).is_some() => {
                self.operations_order
            }
            _ => state.contents.order(),
        };
        state.begin(new, order, self.device.name())
    }

    /// Registers it whatever its uses are, and keeps `tokens` for as long as the result.
    pub(super) fn register(
        self: &Arc<Self>,
        pd: &Pd,
        access: Access,
        tokens: impl Send + Sync + 'static,
    ) -> Result<Mr> {
        let device = &self.device;
        device.check_same(pd.device(), "the protection domain")?;
        let access = access.completed() - Access::RELAXED_ORDERING;
        // SAFETY: both handles are live and of this device, and no reference to device memory ever exists.
        let made = unsafe { device.backend().register_dm(pd.handle(), self.handle(), self.len, access) };
        let (handle, keys) = made.map_err(|refusal| refusal.of("register device memory"))?;
        // SAFETY: the handle has just been made.
        let resource =
            unsafe { Resource::new(device.backend(), Kind::Mr, handle) }.using((self.clone(), tokens));
        Ok(Mr::of(pd, resource, keys, access, Extent::zero_based(self.len)))
    }
}

/// Zeroed memory on the adapter (MEMIC). It is freed when this and all its windows and regions are dropped.
///
/// The adapter takes whole, aligned 4-byte words. So anything can be read, and whole words can be written, from
/// any thread. To write less, the rest of the word is read and written back, which is refused if something else
/// could change it meanwhile: a counter or flag there, a writable region, or another process. A [`Flag`](super::Flag)
/// that has its word to itself can always be written.
#[doc(alias("ibv_dm", "MEMIC", "dm"))]
#[derive(Debug)]
pub struct DeviceMemory(pub(super) Arc<Allocation>);

impl DeviceMemory {
    /// Allocates `len` bytes.
    ///
    /// # Errors
    /// `Unsupported` if the adapter has no device memory, `InvalidInput` for 0 bytes or more than it has, and
    /// `Exhausted` if too little is free.
    #[doc(alias("ibv_alloc_dm", "mlx5dv_alloc_dm", "ALLOC_MEMIC"))]
    pub fn new(device: &Device, len: usize) -> Result<Self> {
        Self::with_alignment(device, len, 1)
    }

    /// Allocates `len` bytes at an address on the adapter that is a multiple of `alignment`, a power of two.
    ///
    /// # Errors
    /// As for [`new`](Self::new); `InvalidInput` also if `alignment` is no power of two, or above the adapter's limit.
    #[doc(alias = "log_align_req")]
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
        let order = ByteOrder::of_operations(device)?;
        probe::allocate_probing_if_full(device, || Self::allocate(device, len, alignment, order))
    }

    /// What the adapter's device memory offers.
    ///
    /// # Errors
    /// `Unsupported` if it has none.
    #[doc(alias = "max_dm_size")]
    pub fn caps_of(device: &Device) -> Result<DeviceMemoryCaps> {
        device.check_feature(Feature::Memic)?;
        device.caps().device_memory().ok_or_else(|| device.lacks(Feature::Memic.title(), "device_mem"))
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
        // SAFETY: the handle has just been made, and this much has been mapped for it.
        let allocation = unsafe {
            let resource = Resource::new(device.backend(), Kind::DeviceMemory, handle);
            Allocation::new(resource, device.clone(), data, len, order)?
        };
        // The kernel leaves in it whatever its last user did.
        allocation.state_mut().contents.overwrite(0, &vec![0; whole]);
        Ok(Self(Arc::new(allocation)))
    }

    /// Its numbers lie in `order`, which is that of the host's operations unless RDMA atomics have set it.
    pub(super) fn import(
        export: Export,
        len: usize,
        order: Option<ByteOrder>,
        operations_order: Option<ByteOrder>,
    ) -> Result<Self> {
        let Imported { backend, handle, data } = export.import(len.next_multiple_of(ACCESS))?;
        // SAFETY: the handle has just been made.
        let resource = unsafe { Resource::new(&backend, Kind::ImportedMemory, handle) };
        let device = Device::on_context(backend, None)?;
        // SAFETY: this much has been mapped for the handle.
        let allocation = unsafe { Allocation::new(resource, device, data, len, order)? };
        allocation.state_mut().begin(Use::Sharing, order, allocation.device.name())?;
        Ok(Self(Arc::new(Allocation { operations_order, ..allocation })))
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

    /// The order in which numbers lie in the memory now: that of the host's operations, or that of RDMA atomics
    /// once it has been [registered](Self::register) for them. `None` if no probe could tell.
    pub fn byte_order(&self) -> Option<ByteOrder> {
        self.0.state().contents.order()
    }

    /// Copies out as many bytes as `into` holds, from any offset.
    ///
    /// # Errors
    /// `InvalidInput` if they lie outside the memory.
    #[doc(alias = "ibv_memcpy_from_dm")]
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        check_range(WHAT, offset, into.len(), self.len())?;
        self.0.state().contents.read(offset, into);
        Ok(())
    }

    /// Copies in any bytes. If they are not whole words, the rest of those words must be [idle](Self).
    ///
    /// # Errors
    /// `InvalidInput` if they lie outside the memory, or the rest of a word is not idle.
    #[doc(alias = "ibv_memcpy_to_dm")]
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        check_range(WHAT, offset, bytes.len(), self.len())?;
        let (place, mut state) = (offset..offset + bytes.len(), self.0.state_mut());
        if !place.is_empty() {
            state.check_rest_is_idle(&place)?;
            state.contents.overwrite(offset, bytes);
            state.forget(&place);
        }
        Ok(())
    }

    /// Reads an aligned number with one load, so that it is whole even while the host or RDMA atomics add to it.
    ///
    /// # Errors
    /// `InvalidInput` if it is misaligned or lies outside the memory, and `Unsupported` if it is wider than a byte and
    /// the [byte order](Self::byte_order) is unknown.
    pub fn load<T: Word>(&self, offset: usize) -> Result<T> {
        let (place, state) = (self.0.place_of::<T>(offset)?, self.0.state());
        let swap = needs_swap::<T>(state.contents.order_at(&place))?;
        Ok(state.contents.load::<T>(offset).swapped_if(swap))
    }

    /// Like [`load`](Self::load), for bytes in the given order, such as those that a peer has written.
    ///
    /// # Errors
    /// `InvalidInput` if it is misaligned or lies outside the memory.
    pub fn load_in<T: Word>(&self, order: ByteOrder, offset: usize) -> Result<T> {
        self.0.place_of::<T>(offset)?;
        Ok(self.0.state().contents.load::<T>(offset).swapped_if(order != ByteOrder::HOST))
    }

    /// Writes an aligned number with one store. It keeps its value if the memory's [order](Self::byte_order)
    /// changes. If it has 1 or 2 bytes, the rest of its word must be [idle](Self).
    ///
    /// # Errors
    /// As for [`load`](Self::load); `InvalidInput` also if the rest of its word is not idle.
    pub fn store<T: Word>(&self, offset: usize, value: T) -> Result<()> {
        self.0.store(offset, value)
    }

    /// Like [`store`](Self::store), for bytes that stay in the given order.
    ///
    /// # Errors
    /// As for [`load_in`](Self::load_in); `InvalidInput` also if the rest of its word is not idle.
    pub fn store_in<T: Word>(&self, order: ByteOrder, offset: usize, value: T) -> Result<()> {
        let (place, mut state) = (self.0.place_of::<T>(offset)?, self.0.state_mut());
        state.check_rest_is_idle(&place)?;
        state.contents.store(offset, value.swapped_if(order != ByteOrder::HOST));
        state.forget(&place);
        Ok(())
    }

    /// The plain number of 4 or 8 bytes at `offset`, for many loads and stores. Unlike [`load`](Self::load) and
    /// [`store`](Self::store), they check nothing and never wait for another thread.
    ///
    /// # Errors
    /// As for [`load`](Self::load); `InvalidInput` also if it is narrower, or lies in a lock's word.
    pub fn at<T: Word>(&self, offset: usize) -> Result<Variable<'_, T>> {
        Variable::new(&self.0, offset)
    }

    /// Maps the addresses at which a store adds its value.
    ///
    /// # Errors
    /// `Unsupported` if the adapter or the kernel lacks the operation; `MissingLibrary` if rdma-core is too old.
    #[doc(alias = "mlx5dv_dm_map_op_addr")]
    pub fn map_increment(&self) -> Result<IncrementWindow> {
        Window::map(&self.0, MemicOp::Increment).map(IncrementWindow)
    }

    /// Maps the addresses at which a load returns the old value and leaves 1.
    ///
    /// # Errors
    /// As for [`map_increment`](Self::map_increment).
    #[doc(alias = "mlx5dv_dm_map_op_addr")]
    pub fn map_test_and_set(&self) -> Result<TestAndSetWindow> {
        Window::map(&self.0, MemicOp::TestAndSet).map(TestAndSetWindow)
    }

    /// Registers it, so that requests and peers can reach it. Addresses count from 0. For the safe layer, make a
    /// [`Region`](crate::Region::from_memory) or a [`Pool`](crate::Pool::from_memory) on it instead.
    ///
    /// For RDMA atomics the memory takes [their byte order](ByteOrder::of_rdma_atomics), and its numbers are
    /// converted. Where the host's operations count in another order, only those of one byte can be used beside
    /// them, in other 8-byte words, and the memory must be registered before it is [shared](super::Server). Whether
    /// the two kinds are atomic against each other is not known.
    ///
    /// # Errors
    /// `InvalidInput` if `pd` is of another device. For RDMA atomics, `Unsupported` if a wider operand or another
    /// process uses the memory in another byte order, and any error of [`ByteOrder::of_rdma_atomics`].
    #[doc(alias = "ibv_reg_dm_mr")]
    pub fn register(&self, pd: &Pd, access: Access) -> Result<Mr> {
        let token =
            access.contains(Access::REMOTE_ATOMIC).then(|| self.0.begin(Use::RdmaAtomics)).transpose()?;
        self.register_unchecked(pd, access, token)
    }

    /// Allows any mix, and keeps `token` for as long as the result.
    pub(crate) fn register_unchecked(&self, pd: &Pd, access: Access, token: Option<Arc<()>>) -> Result<Mr> {
        let region = self.0.state_mut().begin_region(access);
        self.0.register(pd, access, (token, region))
    }
}

impl Register for DeviceMemory {
    fn byte_len(&self) -> usize {
        self.len()
    }

    unsafe fn register(&mut self, pd: &Pd, access: Access) -> Result<Mr> {
        Self::register(self, pd, access)
    }
}

impl Memory for DeviceMemory {
    type Buffer = DeviceBuffer;
}
