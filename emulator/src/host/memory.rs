//! Protection domains, and the registration of memory for rings (UMEMs) and for data (memory regions).

#![allow(unsafe_code)]

use std::os::fd::BorrowedFd;
use std::ptr::NonNull;

use prm_layouts::ids::{MemoryKey, Pdn, Qpn, UmemId};
use prm_layouts::ifc::{CreateMkeyIn, CreateUmemIn, Mtt};
use prm_layouts::values::{AccessMode, Opcode};
use zerocopy::IntoBytes;

use super::bus::LOG_LARGEST_PAGE;
use super::context::{Context, Handle, Resource};
use super::errno::{Errno, Result};
use super::kernel::{Kernel, page_count, with_pages};
use super::mappings;
use crate::device::memory::mkey::OCTWORD;
use crate::device::memory::region::LOG_PAGE;
use crate::device::objects::KERNEL_UID;
use crate::syndrome::require;

// The bits of `enum ibv_access_flags`.
pub(super) const LOCAL_WRITE: u32 = 1 << 0;
const REMOTE_WRITE: u32 = 1 << 1;
const REMOTE_READ: u32 = 1 << 2;
const REMOTE_ATOMIC: u32 = 1 << 3;
pub(super) const MW_BIND: u32 = 1 << 4;
const ZERO_BASED: u32 = 1 << 5;
pub(super) const ON_DEMAND: u32 = 1 << 6;
pub(super) const RELAXED_ORDERING: u32 = 1 << 20;
pub(super) const RIGHTS: u32 = LOCAL_WRITE | REMOTE_WRITE | REMOTE_READ | REMOTE_ATOMIC;

/// The first Linux whose `devx_umem_get` takes a dma-buf.
const DMA_BUF_UMEM_SINCE: (u16, u16) = (6, 1);
/// The first Linux whose `ib_umem_get` does not force a write, which a shared read-only mapping cannot take (commit
/// b40656aa7d55).
const READ_ONLY_PIN_SINCE: (u16, u16) = (6, 2);
/// The first Linux with `writable_file_mapping_allowed`, in `mm/gup.c`.
const FILE_PIN_REFUSED_SINCE: (u16, u16) = (6, 5);

/// What a memory region lies in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Backing {
    /// By its bus address.
    Host(u64),
    Device(Handle),
    OnDemand,
}

pub(super) fn check_access(access: u32, allowed: u32) -> Result {
    let peers_write = access & (REMOTE_WRITE | REMOTE_ATOMIC) != 0;
    require(access & !allowed == 0 && (access & LOCAL_WRITE != 0 || !peers_write), Errno::EINVAL)
}

/// The start of a CREATE_MKEY. The key's variant comes from `serial`, so that a reused index gives another key.
pub(super) fn new_key(
    pd: Pdn,
    mode: AccessMode,
    start: u64,
    length: usize,
    access: u32,
    serial: Handle,
) -> Result<CreateMkeyIn> {
    let mut input = CreateMkeyIn::default();
    let context = input.set_opcode(Opcode::CREATE_MKEY).memory_key_mkey_entry_mut();
    context.set_access_mode_1_0(mode.0 & 3)?.set_access_mode_4_2(mode.0 >> 2)?;
    context.set_pd(pd).set_qpn(Qpn::MAX).set_mkey_7_0(serial.into_raw() as u8);
    context.set_start_addr(start).set_len(length as u64);
    context.set_lr(true).set_lw(access & LOCAL_WRITE != 0).set_rr(access & REMOTE_READ != 0);
    context.set_rw(access & REMOTE_WRITE != 0).set_a(access & REMOTE_ATOMIC != 0);
    Ok(input)
}

impl Kernel {
    /// Takes from the adapter what the key at `index` stood on.
    pub(super) fn free_backing(&mut self, index: u32, backing: Backing) -> Result {
        match backing {
            Backing::Host(address) => self.bus().map(|bus| bus.unmap(address)),
            Backing::Device(_) => Ok(()),
            Backing::OnDemand => self.forget_on_demand(index),
        }
    }

    /// Whether this byte lies in a mapping of a file that this Linux would not pin.
    fn refuses_file_at(&self, address: usize, access: u32) -> bool {
        let mapping = || mappings::shared_at(address);
        if access & LOCAL_WRITE != 0 {
            self.version() >= FILE_PIN_REFUSED_SINCE && mapping().is_some_and(|it| it.is_on_disk)
        } else {
            self.version() < READ_ONLY_PIN_SINCE && mapping().is_some_and(|it| !it.is_writable)
        }
    }

    /// Opens memory to the adapter and has `register` make an object of it. If that fails, it is closed again.
    ///
    /// # Safety
    /// As for [`ProcessBus::map`](super::bus::ProcessBus::map).
    unsafe fn pin<T>(
        &mut self,
        first: NonNull<u8>,
        length: usize,
        access: u32,
        register: impl FnOnce(&mut Self, u64) -> Result<T>,
    ) -> Result<T> {
        require(length > 0, Errno::EINVAL)?;
        let ends = [first.as_ptr(), first.as_ptr().wrapping_add(length - 1)];
        require(
            ends.iter().all(|&byte| mappings::is_mapped(byte, 1, access & LOCAL_WRITE != 0)),
            Errno::EFAULT,
        )?;
        require(!ends.iter().any(|&byte| self.refuses_file_at(byte.addr(), access)), Errno::EFAULT)?;
        // SAFETY: the caller's promise is the one that `map` needs.
        let address =
            unsafe { self.bus()?.map(first, length, access & LOCAL_WRITE != 0) }.ok_or(Errno::ENOMEM)?;
        let outcome = register(self, address);
        if outcome.is_err() {
            self.bus()?.unmap(address);
        }
        outcome
    }
}

impl Context {
    /// `ibv_alloc_pd`, and its number as `mlx5dv_init_obj` gives it.
    pub fn alloc_pd(&self) -> Result<(Handle, Pdn)> {
        let mut kernel = self.adapter.lock();
        let number = kernel.allocate(self.uid(), Opcode::ALLOC_PD)?;
        Ok((self.adopt(&mut kernel, Resource::Pd(number)), Pdn::new(number)?))
    }

    /// `ibv_dealloc_pd`.
    pub fn dealloc_pd(&self, pd: Handle) -> Result {
        self.destroy(pd, |resource| matches!(resource, Resource::Pd(_)))
    }

    /// `mlx5dv_devx_umem_reg`. `access` holds `IBV_ACCESS_*` bits, of which `REMOTE_ATOMIC` is refused.
    ///
    /// # Safety
    /// Until the UMEM is deregistered or the context is dropped, the adapter may read the memory from any thread
    /// at any time, and with `LOCAL_WRITE` write it.
    pub unsafe fn umem_reg(
        &self,
        first: NonNull<u8>,
        length: usize,
        access: u32,
    ) -> Result<(Handle, UmemId)> {
        let register = |kernel: &mut Kernel, address| self.create_umem(kernel, address, length, access);
        self.check_umem(access)?;
        // SAFETY: the caller's promise lasts until `Context::release` or `drop` unmaps the memory.
        unsafe { self.adapter.lock().pin(first, length, access, register) }
    }

    /// `mlx5dv_devx_umem_reg_ex` with `MLX5DV_UMEM_MASK_DMABUF`. In place of a dma-buf, `file` may be what
    /// `/dev/udmabuf` makes one of: a memfd that is sealed against shrinking, and not against writes.
    pub fn umem_reg_dmabuf(
        &self,
        file: BorrowedFd<'_>,
        offset: u64,
        length: usize,
        access: u32,
    ) -> Result<(Handle, UmemId)> {
        let kernel = &mut *self.adapter.lock();
        // An older kernel does not know the attribute, which libmlx5 marks as mandatory.
        require(kernel.version() >= DMA_BUF_UMEM_SINCE, Errno::EPROTONOSUPPORT)?;
        self.check_umem(access)?;
        let mapping = mappings::map_dma_buf(file, offset, length).ok_or(Errno::EINVAL)?;
        let first = NonNull::new(mapping.as_mut_ptr()).ok_or(Errno::EINVAL)?;
        let register = |kernel: &mut Kernel, address| {
            let umem = self.create_umem(kernel, address, length, access)?;
            kernel.bus()?.keep(address, mapping);
            Ok(umem)
        };
        // SAFETY: the window keeps the mapping, whose file cannot shrink.
        unsafe { kernel.pin(first, length, access, register) }
    }

    fn check_umem(&self, access: u32) -> Result {
        self.require_devx()?;
        check_access(access, RIGHTS & !REMOTE_ATOMIC | RELAXED_ORDERING)
    }

    fn create_umem(
        &self,
        kernel: &mut Kernel,
        address: u64,
        length: usize,
        access: u32,
    ) -> Result<(Handle, UmemId)> {
        let mut input = CreateUmemIn::default();
        let umem = input.set_opcode(Opcode::CREATE_UMEM).umem_mut();
        umem.set_page_offset((address % (1 << LOG_PAGE)) as u32);
        umem.set_num_of_mtt(page_count(address, length, LOG_PAGE));
        let mut rights = Mtt::default();
        rights.set_rd_en(true).set_wr_en(access & LOCAL_WRITE != 0);
        let flags = u64::from_be_bytes(zerocopy::transmute!(rights));
        let number = kernel.create(self.uid(), &mut with_pages(&input, address, length, LOG_PAGE, flags))?;
        Ok((self.adopt(kernel, Resource::Umem { number, address }), UmemId::new(number)))
    }

    /// `mlx5dv_devx_umem_dereg`. It fails while a queue or a key lies in the UMEM.
    pub fn umem_dereg(&self, umem: Handle) -> Result {
        self.destroy(umem, |resource| matches!(resource, Resource::Umem { .. }))
    }

    /// `ibv_reg_mr`, which with `IBV_ACCESS_ON_DEMAND` pins nothing. The key is both `lkey` and `rkey`.
    ///
    /// # Safety
    /// As for [`umem_reg`](Self::umem_reg).
    pub unsafe fn reg_mr(
        &self,
        pd: Handle,
        first: NonNull<u8>,
        length: usize,
        access: u32,
    ) -> Result<(Handle, MemoryKey)> {
        if access & ON_DEMAND != 0 {
            // SAFETY: the caller makes the same promise.
            return unsafe { self.reg_explicit_mr(pd, first, length, access) };
        }
        check_access(access, RIGHTS | MW_BIND | RELAXED_ORDERING)?;
        let register = |kernel: &mut Kernel, address: u64| {
            let (start, serial) = (first.addr().get() as u64, kernel.new_handle());
            let mut input =
                new_key(self.pd_number(kernel, pd)?, AccessMode::MTT, start, length, access, serial)?;
            let octwords = page_count(address, length, LOG_LARGEST_PAGE).div_ceil(2) as u32;
            let context = input.set_translations_octword_actual_size(octwords).memory_key_mkey_entry_mut();
            context.set_translations_octword_size(octwords).set_log_page_size(LOG_LARGEST_PAGE)?;
            let mut command = with_pages(&input, address, length, LOG_LARGEST_PAGE, 0);
            command.resize(size_of::<CreateMkeyIn>() + octwords as usize * OCTWORD, 0);
            self.create_region(kernel, &mut command, serial, pd, Backing::Host(address))
        };
        // SAFETY: the caller's promise lasts until `Context::release` or `drop` unmaps the memory.
        unsafe { self.adapter.lock().pin(first, length, access, register) }
    }

    /// `ibv_reg_dm_mr`, which needs `IBV_ACCESS_ZERO_BASED`: addresses under the key count from `offset`.
    pub fn reg_dm_mr(
        &self,
        pd: Handle,
        dm: Handle,
        offset: usize,
        length: usize,
        access: u32,
    ) -> Result<(Handle, MemoryKey)> {
        require(access & ZERO_BASED != 0, Errno::EINVAL)?;
        check_access(access, RIGHTS | ZERO_BASED)?;
        let kernel = &mut *self.adapter.lock();
        let (address, size) = self.device_memory(kernel, dm)?;
        require(offset.checked_add(length).is_some_and(|end| end <= size), Errno::EINVAL)?;
        let (start, serial) = (address + offset as u64, kernel.new_handle());
        let mut input =
            new_key(self.pd_number(kernel, pd)?, AccessMode::MEMIC, start, length, access, serial)?;
        self.create_region(kernel, input.as_mut_bytes(), serial, pd, Backing::Device(dm))
    }

    /// `ibv_dereg_mr`.
    pub fn dereg_mr(&self, mr: Handle) -> Result {
        self.destroy(mr, |resource| matches!(resource, Resource::Mr { .. }))
    }

    pub(super) fn pd_number(&self, kernel: &Kernel, pd: Handle) -> Result<Pdn> {
        match self.find(kernel, pd)? {
            &Resource::Pd(number) => Ok(Pdn::new(number)?),
            _ => Err(Errno::EINVAL),
        }
    }

    fn create_region(
        &self,
        kernel: &mut Kernel,
        command: &mut [u8],
        serial: Handle,
        pd: Handle,
        backing: Backing,
    ) -> Result<(Handle, MemoryKey)> {
        let index = kernel.create(KERNEL_UID, command)?;
        let key = MemoryKey::from_parts(index, serial.into_raw() as u8)?;
        Ok((self.adopt(kernel, Resource::Mr { index, pd, backing }), key))
    }
}
