//! Memory regions that pin nothing, built of the same keys as in Linux's `odp.c`.
//!
//! Nothing tells this front when the process unmaps a page. Instead the bus looks before each access, and fails it.

#![allow(unsafe_code)]

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr::{NonNull, with_exposed_provenance_mut};

use prm_layouts::ids::{MemoryKey, Pdn};
use prm_layouts::ifc::{
    CreateMkeyIn, Klm, Mkc, Mtt, QuerySpecialContextsIn, QuerySpecialContextsOut, SetHcaCapIn,
};
use prm_layouts::umr::UmrSegment;
use prm_layouts::values::{AccessMode, CapType, Opcode};
use zerocopy::IntoBytes;

use super::context::{Context, Handle, Resource};
use super::errno::{Errno, Result};
use super::kernel::{Kernel, page_count};
use super::mappings::{self, is_mapped};
use super::memory::{
    Backing, LOCAL_WRITE, MW_BIND, ON_DEMAND, RELAXED_ORDERING, RIGHTS, check_access, new_key,
};
use crate::device::memory::mkey::OCTWORD;
use crate::device::memory::region::LOG_PAGE;
use crate::device::memory::umr::Umr;
use crate::device::objects::KERNEL_UID;
use crate::syndrome::require;

/// An implicit region has a key for each part of the address space of this size.
const LOG_CHILD: u8 = 30;
/// Its list has room for addresses of 48 bits.
const CHILDREN: u64 = 1 << (48 - LOG_CHILD);
/// A UMR's list is a multiple of this many bytes, and starts at such a multiple.
const LIST_ALIGNMENT: usize = 64;
/// The most bytes of a list that go in one UMR.
const LONGEST_LIST: usize = 1 << 16;
/// A region of more pages than this gets larger ones, so that its list stays small.
const LOG_MOST_PAGES: u8 = 20;
/// The first Linux that turns the memory scheme on.
const MEMORY_SCHEME_SINCE: (u16, u16) = (6, 12);

/// A key with an entry for each page.
#[derive(Debug)]
struct Leaf {
    key: MemoryKey,
    /// Its addresses, and where the first is in the process and on the bus.
    range: Range<u64>,
    host: usize,
    bus: u64,
    log_page: u8,
    /// The pages that the adapter has been given, counted from the first, and whether it may write them.
    present: HashMap<u64, bool>,
}

#[derive(Debug)]
enum Layout {
    Explicit(Leaf),
    Implicit {
        children: BTreeMap<u64, Leaf>,
        /// What stands in the list for a child that does not exist yet.
        placeholder: MemoryKey,
    },
}

#[derive(Debug)]
struct Region {
    key: MemoryKey,
    pd: Pdn,
    access: u32,
    layout: Layout,
}

#[derive(Debug, Default)]
pub(super) struct Paging {
    /// Whether a page fault names a key, and not a WQE or a peer's request.
    has_memory_scheme: bool,
    /// By the index of their keys.
    regions: HashMap<u32, Region>,
    /// The region of each key that a fault can name.
    owners: HashMap<MemoryKey, u32>,
}

impl Paging {
    pub(super) fn knows(&self, key: MemoryKey) -> bool {
        self.owners.contains_key(&key)
    }
}

/// The entries that must be written to change `changed`, each of `size` bytes.
fn aligned(changed: Range<u64>, size: usize) -> Range<u64> {
    let step = (LIST_ALIGNMENT / size) as u64;
    changed.start / step * step..changed.end.next_multiple_of(step)
}

impl Kernel {
    /// As `handle_hca_cap_odp`.
    pub(super) fn choose_paging_scheme(&mut self) -> Result {
        if !self.general.pg() || self.version() < MEMORY_SCHEME_SINCE {
            return Ok(());
        }
        let offered = *self.capabilities(CapType::ODP, false)?.capability().odp_cap();
        if !(offered.mem_page_fault() && offered.memory_page_fault_scheme_cap().page_prefetch()) {
            return Ok(());
        }
        let mut input = SetHcaCapIn::default();
        *input.capability_mut() = *self.capabilities(CapType::ODP, true)?.capability();
        input.set_opcode(Opcode::SET_HCA_CAP).set_op_mod(CapType::ODP.op_mod(false));
        input.capability_mut().odp_cap_mut().set_mem_page_fault(true);
        self.run(KERNEL_UID, input.as_mut_bytes()).map(|()| self.paging.has_memory_scheme = true)
    }

    /// Makes a key that a UMR can change, with `list` as its entries.
    fn create_paged_key(&mut self, mut input: CreateMkeyIn, log_page: u8, list: &[u8]) -> Result<MemoryKey> {
        let octwords = (list.len() / OCTWORD) as u32;
        input.set_pg_access(true).set_translations_octword_actual_size(octwords);
        let context = input.memory_key_mkey_entry_mut().set_umr_en(true);
        let variant = context.set_translations_octword_size(octwords).set_log_page_size(log_page)?.mkey_7_0();
        let index = self.create(KERNEL_UID, &mut [input.as_bytes(), list].concat())?;
        Ok(MemoryKey::from_parts(index, variant)?)
    }

    fn update_list(&mut self, key: MemoryKey, first_byte: u64, list: &[u8]) -> Result {
        (first_byte..).step_by(LONGEST_LIST).zip(list.chunks(LONGEST_LIST)).try_for_each(|(at, part)| {
            let (mut request, offset) = (UmrSegment::default(), at / OCTWORD as u64);
            request.set_inline(true).set_fail_if_free(true).set_translation_offset_en(true);
            request.set_xlt_offset(offset as u16).set_xlt_offset_47_16((offset >> u16::BITS) as u32);
            request.set_xlt_octowords((part.len() / OCTWORD) as u16);
            self.device
                .kernel_umr(Umr { key, request: &request, context: &Mkc::default(), rest: part })
                .map_err(|_| Errno::EFAULT)
        })
    }

    /// A key over `length` bytes at `host`, of which no page is present.
    ///
    /// # Safety
    /// Until the key is destroyed, the adapter may reach whatever is mapped there, with these rights.
    unsafe fn create_leaf(
        &mut self,
        pd: Pdn,
        start: u64,
        host: usize,
        length: usize,
        access: u32,
    ) -> Result<Leaf> {
        let first = NonNull::new(with_exposed_provenance_mut(host)).ok_or(Errno::EFAULT)?;
        let end = start.checked_add(length as u64).filter(|_| length > 0).ok_or(Errno::EINVAL)?;
        let input = new_key(pd, AccessMode::MTT, start, length, access, self.new_handle())?;
        // SAFETY: the caller lends the memory, and the bus checks that it is there.
        let bus = unsafe { self.bus()?.map_on_demand(first, length, access & LOCAL_WRITE != 0) }
            .ok_or(Errno::ENOMEM)?;
        let log_page = ((length.ilog2() + 1) as u8).saturating_sub(LOG_MOST_PAGES).max(LOG_PAGE);
        let pages = aligned(0..page_count(start, length, log_page), size_of::<Mtt>());
        let created = self.create_paged_key(input, log_page, &vec![0; pages.end as usize * size_of::<Mtt>()]);
        if created.is_err() {
            self.bus()?.unmap(bus);
        }
        Ok(Leaf { key: created?, range: start..end, host, bus, log_page, present: HashMap::new() })
    }

    fn destroy_leaf(&mut self, leaf: &Leaf) -> Result {
        self.paging.owners.remove(&leaf.key);
        // The adapter loses the memory even if firmware refuses.
        self.bus()?.unmap(leaf.bus);
        self.run_on(KERNEL_UID, Opcode::DESTROY_MKEY, leaf.key.index())
    }

    /// Gives the adapter the pages of `wanted`, which lies in the leaf.
    fn map_pages(&mut self, leaf: &mut Leaf, wanted: Range<u64>, is_writable: bool) -> Result {
        let host =
            |address: u64| with_exposed_provenance_mut(leaf.host + (address - leaf.range.start) as usize);
        let is_there =
            |is_writable| is_mapped(host(wanted.start), (wanted.end - wanted.start) as usize, is_writable);
        if !is_there(is_writable) {
            return Err(if is_there(false) { Errno::EPERM } else { Errno::EFAULT });
        }
        let (log_page, first) = (leaf.log_page, leaf.range.start >> leaf.log_page);
        let pages = (wanted.start >> log_page) - first..wanted.end.div_ceil(1 << log_page) - first;
        let first_on_bus = leaf.bus - leaf.range.start % (1 << log_page);
        pages.clone().for_each(|page| *leaf.present.entry(page).or_default() |= is_writable);
        let entry = |page| {
            let Some(&is_writable) = leaf.present.get(&page) else { return [0; size_of::<Mtt>()] };
            let rights = u64::from_be_bytes(zerocopy::transmute!(
                *Mtt::default().set_rd_en(true).set_wr_en(is_writable)
            ));
            ((first_on_bus + (page << log_page)) | rights).to_be_bytes()
        };
        let written = aligned(pages, size_of::<Mtt>());
        let list: Vec<_> = written.clone().flat_map(entry).collect();
        self.update_list(leaf.key, written.start * size_of::<Mtt>() as u64, &list)
    }

    /// The entries of an implicit region's list.
    fn child_list(
        &self,
        children: &BTreeMap<u64, Leaf>,
        placeholder: MemoryKey,
        indices: Range<u64>,
    ) -> Vec<Klm> {
        let entry = |index| {
            let child = children.get(&index);
            // The adapter's own null key has no addresses.
            let address =
                if child.is_some() || self.paging.has_memory_scheme { index << LOG_CHILD } else { 0 };
            let key = child.map_or(placeholder, |child| child.key);
            *Klm::default().set_byte_count(1 << LOG_CHILD).set_mkey(key).set_address(address)
        };
        indices.map(entry).collect()
    }

    fn map_in_region(&mut self, region: &mut Region, wanted: Range<u64>, is_writable: bool) -> Result {
        let (children, placeholder) = match &mut region.layout {
            Layout::Explicit(leaf) => {
                require(leaf.range.start <= wanted.start && wanted.end <= leaf.range.end, Errno::EFAULT)?;
                return self.map_pages(leaf, wanted, is_writable);
            }
            Layout::Implicit { children, placeholder } => (children, *placeholder),
        };
        require(wanted.start >> LOG_PAGE != 0 && wanted.end <= CHILDREN << LOG_CHILD, Errno::EFAULT)?;
        for index in wanted.start >> LOG_CHILD..wanted.end.div_ceil(1 << LOG_CHILD) {
            // No pointer can name the first page, so the first child starts after it.
            let (start, end) = ((index << LOG_CHILD).max(1 << LOG_PAGE), (index + 1) << LOG_CHILD);
            let part = wanted.start.max(start)..wanted.end.min(end);
            if let Entry::Vacant(place) = children.entry(index) {
                // A peer that names unmapped addresses must not make keys without end.
                require(
                    is_mapped(with_exposed_provenance_mut(part.start as usize), 1, false),
                    Errno::EFAULT,
                )?;
                // SAFETY: whoever made the region has lent the whole address space.
                let child = unsafe {
                    self.create_leaf(region.pd, start, start as usize, (end - start) as usize, region.access)?
                };
                self.paging.owners.insert(child.key, region.key.index());
                place.insert(child);
                let written = aligned(index..index + 1, size_of::<Klm>());
                let list = self.child_list(children, placeholder, written.clone());
                self.update_list(region.key, written.start * size_of::<Klm>() as u64, list.as_bytes())?;
            }
            self.map_pages(children.get_mut(&index).ok_or(Errno::EFAULT)?, part, is_writable)?;
        }
        Ok(())
    }

    /// Maps the addresses `wanted` of the region that has `key`, as `pagefault_mr` does.
    pub(super) fn page_in(&mut self, key: MemoryKey, mut wanted: Range<u64>, how: PageIn) -> Result {
        let index = *self.paging.owners.get(&key).ok_or(Errno::ENOENT)?;
        let mut region = self.paging.regions.remove(&index).ok_or(Errno::ENOENT)?;
        if let (PageIn::Around, Layout::Explicit(leaf)) = (how, &region.layout) {
            wanted = wanted.start.max(leaf.range.start)..wanted.end.min(leaf.range.end);
        }
        let is_writable = how != PageIn::ReadOnly && region.access & LOCAL_WRITE != 0;
        let mapped =
            if wanted.is_empty() { Ok(()) } else { self.map_in_region(&mut region, wanted, is_writable) };
        self.paging.regions.insert(index, region);
        mapped
    }

    /// Destroys all that the region at `index` has besides its own key, which is gone.
    pub(super) fn forget_on_demand(&mut self, index: u32) -> Result {
        let Region { key, layout, .. } = self.paging.regions.remove(&index).ok_or(Errno::ENOENT)?;
        self.paging.owners.remove(&key);
        match layout {
            Layout::Explicit(leaf) => self.bus().map(|bus| bus.unmap(leaf.bus)),
            Layout::Implicit { children, placeholder } => {
                let mut outcome = Ok(());
                if self.paging.owners.remove(&placeholder).is_some() {
                    outcome = self.run_on(KERNEL_UID, Opcode::DESTROY_MKEY, placeholder.index());
                }
                children.values().fold(outcome, |outcome, child| self.destroy_leaf(child).and(outcome))
            }
        }
    }

    /// Under the memory scheme, a key of the region's own, so that a fault tells whose it is.
    fn create_placeholder(&mut self, pd: Pdn) -> Result<MemoryKey> {
        /// Eight such pages are the whole address space.
        const LOG_EIGHTH: u8 = 61;
        if !self.paging.has_memory_scheme {
            let mut input = *QuerySpecialContextsIn::default().set_opcode(Opcode::QUERY_SPECIAL_CONTEXTS);
            let reply: QuerySpecialContextsOut = self.query(KERNEL_UID, input.as_mut_bytes())?;
            return Ok(MemoryKey::new(reply.null_mkey()));
        }
        let mut input = new_key(pd, AccessMode::MTT, 0, 0, RIGHTS, self.new_handle())?;
        input.memory_key_mkey_entry_mut().set_length64(true);
        self.create_paged_key(input, LOG_EIGHTH, &[0; LIST_ALIGNMENT])
    }
}

/// How [`Kernel::page_in`] maps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PageIn {
    /// With the region's rights.
    Exactly,
    /// The same, leaving out what lies outside the region.
    Around,
    ReadOnly,
}

impl Context {
    fn check_on_demand(&self, kernel: &Kernel, pd: Handle, access: u32) -> Result<Pdn> {
        check_access(access, RIGHTS | MW_BIND | ON_DEMAND | RELAXED_ORDERING)?;
        require(kernel.general.pg(), Errno::EOPNOTSUPP)?;
        self.pd_number(kernel, pd)
    }

    fn adopt_region(&self, kernel: &mut Kernel, pd: Handle, region: Region) -> (Handle, MemoryKey) {
        let (key, index) = (region.key, region.key.index());
        kernel.paging.owners.insert(key, index);
        kernel.paging.regions.insert(index, region);
        (self.adopt(kernel, Resource::Mr { index, pd, backing: Backing::OnDemand }), key)
    }

    /// # Safety
    /// As for [`reg_mr`](Self::reg_mr).
    pub(super) unsafe fn reg_explicit_mr(
        &self,
        pd: Handle,
        first: NonNull<u8>,
        length: usize,
        access: u32,
    ) -> Result<(Handle, MemoryKey)> {
        let (kernel, host) = (&mut *self.adapter.lock(), first.as_ptr().expose_provenance());
        let number = self.check_on_demand(kernel, pd, access)?;
        // SAFETY: the caller's promise lasts until the region is deregistered.
        let leaf = unsafe { kernel.create_leaf(number, host as u64, host, length, access)? };
        Ok(self.adopt_region(
            kernel,
            pd,
            Region { key: leaf.key, pd: number, access, layout: Layout::Explicit(leaf) },
        ))
    }

    /// `ibv_reg_mr` of a null pointer and `SIZE_MAX`, which needs `IBV_ACCESS_ON_DEMAND`.
    ///
    /// # Safety
    /// As for [`reg_mr`](Self::reg_mr), of whatever memory of the process is named under the key. That must not be
    /// unmapped in the middle of an access.
    pub unsafe fn reg_implicit_mr(&self, pd: Handle, access: u32) -> Result<(Handle, MemoryKey)> {
        require(access & ON_DEMAND != 0, Errno::EINVAL)?;
        let kernel = &mut *self.adapter.lock();
        let number = self.check_on_demand(kernel, pd, access)?;
        let (placeholder, children) = (kernel.create_placeholder(number)?, BTreeMap::new());
        let input = new_key(
            number,
            AccessMode::KSM,
            0,
            (CHILDREN << LOG_CHILD) as usize,
            access,
            kernel.new_handle(),
        )?;
        let list = kernel.child_list(&children, placeholder, 0..CHILDREN);
        let created = kernel.create_paged_key(input, LOG_CHILD, list.as_bytes());
        match created {
            _ if !kernel.paging.has_memory_scheme => {}
            Ok(key) => _ = kernel.paging.owners.insert(placeholder, key.index()),
            Err(_) => _ = kernel.run_on(KERNEL_UID, Opcode::DESTROY_MKEY, placeholder.index()),
        }
        let layout = Layout::Implicit { children, placeholder };
        Ok(self.adopt_region(kernel, pd, Region { key: created?, pd: number, access, layout }))
    }

    /// `ibv_reg_dmabuf_mr` with addresses from 0, which maps all pages at once. `file` is as for
    /// [`umem_reg_dmabuf`](Self::umem_reg_dmabuf), and `offset` is on a page.
    pub fn reg_dmabuf_mr(
        &self,
        pd: Handle,
        file: BorrowedFd<'_>,
        offset: u64,
        length: usize,
        access: u32,
    ) -> Result<(Handle, MemoryKey)> {
        check_access(access, RIGHTS | RELAXED_ORDERING)?;
        require(offset.is_multiple_of(1 << LOG_PAGE), Errno::EINVAL)?;
        let kernel = &mut *self.adapter.lock();
        let number = self.check_on_demand(kernel, pd, access)?;
        let mapping = mappings::map_dma_buf(file, offset, length).ok_or(Errno::EINVAL)?;
        // SAFETY: the window keeps the mapping, whose file cannot shrink.
        let mut leaf = unsafe {
            kernel.create_leaf(number, 0, mapping.as_mut_ptr().expose_provenance(), length, access)?
        };
        kernel.bus()?.keep(leaf.bus, mapping);
        let mapped = kernel.map_pages(&mut leaf, 0..length as u64, access & LOCAL_WRITE != 0);
        mapped.inspect_err(|_| _ = kernel.destroy_leaf(&leaf))?;
        Ok(self.adopt_region(
            kernel,
            pd,
            Region { key: leaf.key, pd: number, access, layout: Layout::Explicit(leaf) },
        ))
    }

    /// `ibv_advise_mr` with `IBV_ADVISE_MR_FLAG_FLUSH`: prefetches for reads, or for writes too.
    pub fn advise_mr(
        &self,
        pd: Handle,
        key: MemoryKey,
        address: u64,
        length: u32,
        is_for_writes: bool,
    ) -> Result {
        let kernel = &mut *self.adapter.lock();
        let region =
            kernel.paging.regions.get(&key.index()).filter(|it| it.key == key).ok_or(Errno::ENOENT)?;
        let may_write = region.access & LOCAL_WRITE != 0;
        require(region.pd == self.pd_number(kernel, pd)? && (may_write || !is_for_writes), Errno::EPERM)?;
        let end = address.checked_add(length.into()).ok_or(Errno::EFAULT)?;
        kernel.page_in(key, address..end, if is_for_writes { PageIn::Exactly } else { PageIn::ReadOnly })
    }
}
