//! Device memory, and the mappings through which its operations are reached.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::Arc;

use prm_layouts::ifc::{AllocMemicIn, AllocMemicOut, DeallocMemicIn, ModifyMemicIn, ModifyMemicOut};
use prm_layouts::values::{MemicOperation, Opcode};
use zerocopy::IntoBytes;

use super::adapter::Adapter;
use super::context::{Context, Handle, Resource};
use super::errno::{self, Errno, Result};
use super::kernel::Kernel;
use super::shared_window::SharedWindow;
use crate::config::{Config, Endian, MemicWidths};
use crate::device::bar;
use crate::device::memory::memic::{self, Cells};
use crate::device::objects::KERNEL_UID;
use crate::profile::Profile;
use crate::syndrome::require;

/// Each allocation takes whole pages of the window.
const PAGE: u64 = bar::UAR_SIZE as u64;

#[derive(Debug)]
struct Allocation {
    /// As asked for, before rounding.
    length: usize,
    /// Its handle is gone, and only mappings keep it.
    freed: bool,
    mappings: usize,
    windows: Vec<MemicOperation>,
}

impl Allocation {
    fn size(&self) -> u64 {
        (self.length as u64).next_multiple_of(memic::GRANULE)
    }
}

#[derive(Debug, Default)]
pub(super) struct DeviceMemories {
    /// By address in the BAR.
    allocations: BTreeMap<u64, Allocation>,
    /// What the window lies in, from its first use on.
    file: Option<OwnedFd>,
    /// Whether another process made the file, and so alone knows what is free in it.
    is_imported: bool,
}

/// What another process needs to reach an allocation: what `cmd_fd` and `ibv_dm.handle` are on hardware.
#[derive(Debug)]
pub struct Export {
    /// All of the adapter's device memory.
    pub file: OwnedFd,
    /// Which allocation is meant, and on what kind of adapter.
    pub ticket: u32,
}

/// The kinds of adapter. A ticket is an allocation's address plus a number below [`PAGE`]: see [`kind_of`].
const KINDS: [(Profile, Endian); 6] = [
    (Profile::Cx7, Endian::Big),
    (Profile::Cx7, Endian::Little),
    (Profile::Cx6Dx, Endian::Big),
    (Profile::Cx6Dx, Endian::Little),
    (Profile::Cx5, Endian::Big),
    (Profile::Cx5, Endian::Little),
];

/// How many masks of widths there are for one operation.
const MASKS: usize = memic::WIDTHS as usize + 1;

/// The bits in which `widths` differ from the profile's. Applied twice, it gives `widths` again.
fn difference(profile: Profile, widths: MemicWidths) -> MemicWidths {
    widths.map(|mask| if profile.is_newest() { mask ^ memic::WIDTHS } else { mask })
}

/// The number for all that an importer must know: an index into [`KINDS`], and how a snapshot changes the widths.
fn kind_of(config: &Config, widths: MemicWidths) -> Option<usize> {
    let [increment, test_and_set] = difference(config.profile, widths);
    let index = KINDS.iter().position(|&kind| kind == (config.profile, config.memic_endian))?;
    Some((usize::from(increment) * MASKS + usize::from(test_and_set)) * KINDS.len() + index)
}

/// The reverse of [`kind_of`].
fn config_of(kind: usize) -> Option<Config> {
    let ((profile, endian), widths) = (KINDS[kind % KINDS.len()], kind / KINDS.len());
    let masks = [widths / MASKS, widths % MASKS].map(|mask| mask as u8);
    (widths < MASKS * MASKS).then(|| Config::sharing_memic(profile, endian, difference(profile, masks)))
}

impl DeviceMemories {
    pub(super) fn mappings(&self) -> usize {
        self.allocations.values().map(|allocation| allocation.mappings).sum()
    }

    /// The first run of free pages that holds `size` bytes.
    fn find_room(&self, size: u64) -> Option<u64> {
        let mut start = bar::MEMIC;
        for (&address, allocation) in &self.allocations {
            if address < start + size {
                start = (address + allocation.size()).next_multiple_of(PAGE);
            }
        }
        (start + size <= bar::MEMIC + bar::MEMIC_WINDOW && !self.is_imported).then_some(start)
    }
}

/// The address of one operation on one allocation, as `mlx5dv_dm_map_op_addr` maps it.
///
/// Plain memory cannot notice a load, so accesses are calls. The allocation stays until its mappings are dropped.
#[derive(Debug)]
pub struct OpMapping {
    adapter: Adapter,
    cells: Arc<Cells>,
    operation: MemicOperation,
    address: u64,
    size: u64,
}

impl OpMapping {
    /// One store of 1, 2, 4 or 8 bytes to the increment address. Anything else, or a misaligned one, is `EINVAL`.
    pub fn store(&self, offset: usize, operand: &[u8]) -> Result {
        self.cells
            .store(self.operation, self.locate(offset, operand.len())?, operand)
            .map_err(|_| Errno::EINVAL)
    }

    /// One load of 1, 2, 4 or 8 bytes from the test-and-set address, under the same rules.
    pub fn load(&self, offset: usize, into: &mut [u8]) -> Result {
        self.cells.load(self.operation, self.locate(offset, into.len())?, into).map_err(|_| Errno::EINVAL)
    }

    fn locate(&self, offset: usize, length: usize) -> Result<u64> {
        require(offset.checked_add(length).is_some_and(|end| end as u64 <= self.size), Errno::EFAULT)?;
        Ok(self.address + offset as u64)
    }
}

impl Drop for OpMapping {
    fn drop(&mut self) {
        let mut kernel = self.adapter.lock();
        kernel.memories.allocations.entry(self.address).and_modify(|allocation| allocation.mappings -= 1);
        kernel.collect_device_memory(self.address);
    }
}

impl Kernel {
    fn place_window_in(&mut self, file: OwnedFd) -> Result {
        self.device.memic.cells.place_in(SharedWindow::map(&file).map_err(errno::from_system)?);
        self.memories.file = Some(file);
        Ok(())
    }

    fn set_window(&mut self, address: u64, operation: MemicOperation, op_mod: u16) -> Result {
        let mut input = ModifyMemicIn::default();
        input.set_opcode(Opcode::MODIFY_MEMIC).set_op_mod(op_mod);
        input.set_memic_start_addr(address).set_memic_operation_type(operation.0);
        self.query::<ModifyMemicOut>(KERNEL_UID, input.as_mut_bytes()).map(drop)
    }

    pub(super) fn free_device_memory(&mut self, address: u64) {
        self.memories.allocations.entry(address).and_modify(|allocation| allocation.freed = true);
        self.collect_device_memory(address);
    }

    /// Gives an allocation back to the adapter if nothing holds it.
    fn collect_device_memory(&mut self, address: u64) {
        if self
            .memories
            .allocations
            .get(&address)
            .is_none_or(|allocation| !allocation.freed || allocation.mappings > 0)
        {
            return;
        }
        let Some(allocation) = self.memories.allocations.remove(&address) else { return };
        let mut input = DeallocMemicIn::default();
        input
            .set_opcode(Opcode::DEALLOC_MEMIC)
            .set_memic_start_addr(address)
            .set_memic_size(allocation.size() as u32);
        let closed = allocation
            .windows
            .iter()
            .try_for_each(|&window| self.set_window(address, window, memic::CLOSE_WINDOW));
        if let Err(errno) = closed.and_then(|()| self.run(KERNEL_UID, input.as_mut_bytes())) {
            tracing::warn!(%errno, "device memory could not be given back");
        }
    }
}

impl Context {
    /// `ibv_alloc_dm`, and where the memory is mapped, as `mlx5dv_init_obj` gives it. It is not cleared.
    pub fn alloc_dm(&self, length: usize, log_align: u32) -> Result<(Handle, NonNull<u8>)> {
        let log_alignment = log_align.saturating_sub(memic::GRANULE.ilog2());
        let caps = self.adapter.lock().device.adapter.device_mem;
        require(caps.memic(), Errno::EOPNOTSUPP)?;
        require((1..=caps.max_memic_size() as usize).contains(&length), Errno::EINVAL)?;
        require(log_alignment <= caps.log_max_memic_addr_alignment().into(), Errno::EINVAL)?;
        let allocation = Allocation { length, freed: false, mappings: 0, windows: Vec::new() };
        let room = allocation.size().next_multiple_of(PAGE);
        let kernel = &mut *self.adapter.lock();
        if kernel.memories.file.is_none() {
            kernel.place_window_in(SharedWindow::create_file().map_err(errno::from_system)?)?;
        }
        let mut input = AllocMemicIn::default();
        input.set_opcode(Opcode::ALLOC_MEMIC).set_memic_size(allocation.size() as u32);
        input
            .set_range_start_addr(kernel.memories.find_room(room).ok_or(Errno::ENOMEM)?)
            .set_range_size(room as u32);
        input.set_log_memic_addr_alignment(log_alignment as u8);
        let address = kernel.query::<AllocMemicOut>(KERNEL_UID, input.as_mut_bytes())?.memic_start_addr();
        self.adopt_device_memory(kernel, address, allocation)
    }

    fn adopt_device_memory(
        &self,
        kernel: &mut Kernel,
        address: u64,
        allocation: Allocation,
    ) -> Result<(Handle, NonNull<u8>)> {
        let first =
            NonNull::from(kernel.device.memic.cells.words_from(address).map_err(|_| Errno::EIO)?).cast();
        kernel.memories.allocations.insert(address, allocation);
        Ok((self.adopt(kernel, Resource::Dm(address)), first))
    }

    /// What to pass to [`import_dm`](Self::import_dm) in another process.
    pub fn export_dm(&self, dm: Handle) -> Result<Export> {
        let kernel = self.adapter.lock();
        let (address, _) = self.device_memory(&kernel, dm)?;
        let kind = kind_of(&kernel.device.config, memic::widths(&kernel.device.adapter.device_mem))
            .ok_or(Errno::EIO)?;
        let file = kernel.memories.file.as_ref().ok_or(Errno::EIO)?;
        let faults = kernel.device.memic.cells.injector.memic_faults();
        SharedWindow::write_faults(file, &faults).map_err(errno::from_system)?;
        let file = rustix::io::fcntl_dupfd_cloexec(file, 0).map_err(errno::from_system)?;
        Ok(Export { file, ticket: address as u32 + kind as u32 })
    }

    /// `ibv_import_device`, then `ibv_import_dm` of an allocation of `length` bytes.
    ///
    /// The context is of a new adapter that shares only its device memory with the exporter's, and can allocate
    /// no more of that. Freeing the handle leaves the allocation to the exporter. It takes over the faults that
    /// the memory's operations had at the export, and counts their events on its own.
    pub fn import_dm(export: Export, length: usize) -> Result<(Self, Handle, NonNull<u8>)> {
        let kind = u64::from(export.ticket) % PAGE;
        let address = u64::from(export.ticket) - kind;
        let config = config_of(kind as usize).ok_or(Errno::EINVAL)?;
        require((1..=memic::CAPACITY).contains(&(length as u64)), Errno::EINVAL)?;
        let allocation = Allocation { length, freed: false, mappings: 0, windows: Vec::new() };
        require(
            address >= bar::MEMIC && address + allocation.size() <= bar::MEMIC + bar::MEMIC_WINDOW,
            Errno::EINVAL,
        )?;
        let adapter = Adapter::start(&config);
        let context = adapter.map_err(|_| Errno::ENOMEM)?.open()?;
        let mut kernel = context.adapter.lock();
        let faults = SharedWindow::read_faults(&export.file).map_err(|_| Errno::EINVAL)?;
        kernel.device.memic.cells.injector.set(&faults);
        kernel.place_window_in(export.file)?;
        kernel.memories.is_imported = true;
        kernel.device.memic.adopt(address, allocation.size());
        let (handle, first) = context.adopt_device_memory(&mut kernel, address, allocation)?;
        drop(kernel);
        Ok((context, handle, first))
    }

    /// `ibv_free_dm`. It gives `EBUSY` while a memory region lies in it.
    pub fn free_dm(&self, dm: Handle) -> Result {
        self.destroy(dm, |resource| matches!(resource, Resource::Dm(_)))
    }

    /// `mlx5dv_dm_map_op_addr`. An operation that the adapter does not offer gives `EOPNOTSUPP`.
    pub fn map_op_addr(&self, dm: Handle, operation: MemicOperation) -> Result<OpMapping> {
        let kernel = &mut *self.adapter.lock();
        let (address, _) = self.device_memory(kernel, dm)?;
        let offered = kernel.device.adapter.device_mem.memic_operations().checked_shr(operation.0.into());
        require(offered.is_some_and(|bits| bits & 1 == 1), Errno::EOPNOTSUPP)?;
        let is_open =
            kernel.memories.allocations.get(&address).is_some_and(|found| found.windows.contains(&operation));
        if !is_open {
            kernel.set_window(address, operation, memic::OPEN_WINDOW)?;
        }
        let allocation = kernel.memories.allocations.get_mut(&address).ok_or(Errno::ENOENT)?;
        allocation.windows.extend((!is_open).then_some(operation));
        allocation.mappings += 1;
        let cells = Arc::clone(&kernel.device.memic.cells);
        Ok(OpMapping { adapter: self.adapter.clone(), cells, operation, address, size: allocation.size() })
    }

    /// The address and length of an allocation.
    pub(super) fn device_memory(&self, kernel: &Kernel, dm: Handle) -> Result<(u64, usize)> {
        let &Resource::Dm(address) = self.find(kernel, dm)? else { return Err(Errno::EINVAL) };
        Ok((address, kernel.memories.allocations.get(&address).ok_or(Errno::ENOENT)?.length))
    }
}
