//! UAR pages. Here they are plain memory, which the adapter's thread watches.

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use prm_layouts::doorbell::uar;
use prm_layouts::ids::UarPage;
use prm_layouts::values::Opcode;

use super::context::{Context, Handle, Resource};
use super::errno::{Errno, Result};
use super::kernel::Kernel;
use crate::syndrome::require;

const WORD: usize = size_of::<u64>();
/// How many places on a page take a send doorbell. A BlueFlame register has two, its halves.
const SEND_PLACES: usize = 4;
/// How often the pages are searched in one go, while doorbells keep coming.
const MOST_SEARCHES: usize = 16;

/// What the second word of a register holds until a BlueFlame copy overwrites it. No control segment ends so.
const NO_COPY: u64 = u64::MAX;

/// The kinds of register that `mlx5dv_devx_alloc_uar` offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum UarKind {
    /// `MLX5DV_UAR_ALLOC_TYPE_BF`: two halves of 256 bytes.
    BlueFlame,
    /// `MLX5DV_UAR_ALLOC_TYPE_NC_DEDICATED`.
    Dedicated,
    /// `MLX5DV_UAR_ALLOC_TYPE_NC`: the one of the context, however often it is asked for.
    Shared,
}

/// A doorbell register. Its page, which others may share, can be written until the context is dropped.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Uar {
    /// Frees it.
    pub handle: Handle,
    /// What a queue's `uar_page` must be.
    pub page: UarPage,
    /// The start of the page.
    pub base: NonNull<u8>,
    /// Where send doorbells go.
    pub register: NonNull<u8>,
}

/// A register, by its page and its offset there.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slot(u32, usize);

#[derive(Debug)]
#[repr(C, align(4096))]
struct Registers([AtomicU64; uar::PAGE_SIZE / WORD]);

fn send_places() -> impl Iterator<Item = usize> {
    (uar::SEND..).step_by(uar::SEND_STRIDE).take(SEND_PLACES)
}

impl Registers {
    fn new() -> Self {
        let registers = Self([const { AtomicU64::new(0) }; uar::PAGE_SIZE / WORD]);
        send_places().for_each(|offset| registers.0[offset / WORD + 1].store(NO_COPY, Ordering::Relaxed));
        registers
    }

    /// Whether more than a doorbell has been written at `offset` since the last call.
    fn take_copy(&self, offset: usize) -> bool {
        let second = &self.0[offset / WORD + 1];
        second.load(Ordering::Relaxed) != NO_COPY && second.swap(NO_COPY, Ordering::SeqCst) != NO_COPY
    }

    /// Takes the doorbell at `offset`. None is all zeros, as each names a queue.
    fn take(&self, offset: usize) -> Option<[u8; WORD]> {
        let register = &self.0[offset / WORD];
        (register.load(Ordering::Relaxed) != 0).then(|| register.swap(0, Ordering::SeqCst).to_ne_bytes())
    }
}

#[derive(Debug)]
struct Page {
    /// A mapping for each register that has been handed out, by its offset. A doorbell with no record cannot be
    /// recovered, so those of two registers must not share a word. The user has pointers to them.
    mappings: BTreeMap<usize, Arc<Registers>>,
    owner: Handle,
    is_blueflame: bool,
    /// The offsets of the registers that nobody has, last first.
    free: Vec<usize>,
}

#[derive(Debug, Default)]
pub(super) struct Pages(BTreeMap<u32, Page>);

impl Pages {
    pub(super) fn give_back(&mut self, Slot(page, offset): Slot) {
        self.0.entry(page).and_modify(|page| page.free.push(offset));
    }
}

impl Kernel {
    /// Hands the doorbells that have rung to the adapter, and says whether there were any.
    ///
    /// On PCIe they arrive in order. So a search that finds one is repeated, for any earlier one that it had passed.
    pub(super) fn take_doorbells(&mut self) -> bool {
        (0..MOST_SEARCHES).take_while(|_| self.search_for_doorbells()).count() > 0
    }

    /// One may have overwritten another, so the doorbell records of the page's queues are read as well.
    fn search_for_doorbells(&mut self) -> bool {
        let mut any = false;
        let mappings = self
            .pages
            .0
            .iter()
            .flat_map(|(&number, page)| page.mappings.values().map(move |it| (number, it)));
        for (number, registers) in mappings {
            if let Some(doorbell) = registers.take(uar::SEND_WITHOUT_RECORD) {
                self.device.uar_write(number, uar::SEND_WITHOUT_RECORD, &doorbell);
                any = true;
            }
            let mut rung = false;
            for offset in send_places() {
                // A copy is written in ascending order, so its doorbell is found next, if it has not been before.
                let is_copy = registers.take_copy(offset);
                if let Some(doorbell) = registers.take(offset) {
                    self.device.uar_write(number, offset, &doorbell);
                    self.device.release_doorbell();
                    rung = true;
                }
                if is_copy {
                    self.device.count_copy(number, offset);
                }
            }
            if rung {
                self.device.recover_send_doorbells(number);
            }
            let armed = registers.take(uar::CQ_ARM);
            if let Some(doorbell) = armed {
                self.device.uar_write(number, uar::CQ_ARM, &doorbell);
                self.device.recover_cq_doorbells(number);
            }
            any |= rung || armed.is_some();
        }
        any
    }

    fn take_register(&mut self, owner: Handle, uid: u16, is_blueflame: bool) -> Result<Slot> {
        let mut suitable = self
            .pages
            .0
            .iter_mut()
            .filter(|(_, page)| page.owner == owner && page.is_blueflame == is_blueflame);
        if let Some(slot) = suitable.find_map(|(&number, page)| Some(Slot(number, page.free.pop()?))) {
            return Ok(slot);
        }
        let number = self.allocate(uid, Opcode::ALLOC_UAR)?;
        let places = if is_blueflame { 2 } else { 1 };
        let mut free: Vec<_> =
            (places..SEND_PLACES).step_by(places).map(|at| uar::SEND + at * uar::SEND_STRIDE).collect();
        free.reverse();
        self.pages.0.insert(number, Page { mappings: BTreeMap::new(), owner, is_blueflame, free });
        Ok(Slot(number, uar::SEND))
    }

    pub(super) fn free_pages(&mut self, owner: Handle, uid: u16) {
        let numbers: Vec<_> =
            self.pages.0.iter().filter(|(_, page)| page.owner == owner).map(|(&number, _)| number).collect();
        for number in numbers {
            self.pages.0.remove(&number);
            if let Err(errno) = self.run_on(uid, Opcode::DEALLOC_UAR, number) {
                tracing::warn!(%errno, "a UAR page outlives its owner");
            }
        }
    }
}

impl Context {
    /// `mlx5dv_devx_alloc_uar`. BlueFlame gives `EOPNOTSUPP` with `blueflame=off`.
    pub fn alloc_uar(&self, kind: UarKind) -> Result<Uar> {
        let kernel = &mut *self.adapter.lock();
        require(kind != UarKind::BlueFlame || kernel.device.config.blueflame, Errno::EOPNOTSUPP)?;
        let shared = |(&handle, (owner, resource)): (&Handle, &(Handle, Resource))| match resource {
            &Resource::SharedUar(slot) if *owner == self.id => Some((handle, slot)),
            _ => None,
        };
        let existing = if kind == UarKind::Shared { kernel.resources.iter().find_map(shared) } else { None };
        let (handle, Slot(number, offset)) = match existing {
            Some(found) => found,
            None => {
                let slot = kernel.take_register(self.id, self.uid(), kind == UarKind::BlueFlame)?;
                let resource = if kind == UarKind::Shared { Resource::SharedUar } else { Resource::Uar };
                (self.adopt(kernel, resource(slot)), slot)
            }
        };
        let words = &kernel
            .pages
            .0
            .get_mut(&number)
            .ok_or(Errno::EIO)?
            .mappings
            .entry(offset)
            .or_insert_with(|| Arc::new(Registers::new()))
            .0;
        let base = NonNull::from(words).cast::<u8>();
        let register = base.map_addr(|address| address | offset);
        Ok(Uar { handle, page: UarPage::new(number)?, base, register })
    }

    /// `mlx5dv_devx_free_uar`, which does nothing to the shared register.
    pub fn free_uar(&self, uar: Handle) -> Result {
        if matches!(self.find(&self.adapter.lock(), uar)?, Resource::SharedUar(_)) {
            return Ok(());
        }
        self.destroy(uar, |resource| matches!(resource, Resource::Uar(_)))
    }
}
