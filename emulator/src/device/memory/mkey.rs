//! Memory keys: the commands that make them, and what they point at.

use prm_layouts::Layout;
use prm_layouts::ids::{MemoryKey, Qpn};
use prm_layouts::ifc::{CreateMkeyIn, Klm, Mkc, Mtt, QueryMkeyOut, QuerySpecialContextsOut};
use prm_layouts::signature::Bsf;
use prm_layouts::umr::LIST_ALIGNMENT;
use prm_layouts::values::AccessMode;
use zerocopy::{FromBytes, IntoBytes};

use super::Memory;
use super::indirect::Pieces;
use super::memic::Memic;
use super::region::{LOG_PAGE, Region, TOO_FEW_PAGES, page_entries};
use super::signature::Signatures;
use crate::description::Description;
use crate::device::command::{Command, INPUT_TOO_SHORT};
use crate::device::objects::{Kind, Objects};
use crate::syndrome::{Outcome, refusals, require};

refusals! {
    MODE = 0x0501, BAD_PARAM, "the key's access mode is not one of PA, MTT, KLM, MEMIC and, with fixed_buffer_size, KSM";
    MODE_ON_UMEM = 0x0502, BAD_PARAM, "a key on a UMEM must have access mode MTT";
    BOUND = 0x0503, BAD_PARAM, "a new key's qpn must be 0xffffff";
    NO_LOCAL_READ = 0x0504, BAD_PARAM, "a key's lr must be 1";
    PAGE_SIZE = 0x0505, BAD_PARAM, "a key's log_page_size is a plain logarithm, and at least 12";
    LIST_SIZE = 0x0506, BAD_PARAM, "translations_octword_actual_size exceeds translations_octword_size";
    KLM_LIST = 0x0507, BAD_PARAM, "a KLM list has room for a multiple of 4 entries, from 4 to what log_max_klm_list_size allows";
    KLM_LENGTH = 0x0508, BAD_PARAM, "the key is longer than its KLM or KSM entries together";
    READ_ONLY_UMEM = 0x0509, BAD_PARAM, "a writable key needs a UMEM registered with LOCAL_WRITE";
    OUTSIDE_MEMIC = 0x050a, BAD_PARAM, "the key does not lie within one allocation of device memory";
    WRAPS = 0x050b, BAD_PARAM, "the key's range passes the end of the address space";
    SIGNATURE = 0x050c, BAD_PARAM, "bsf_en needs the capability sho, a free indirect key with umr_en, and a bsf_octword_size of 4";
    TOO_LONG = 0x050e, BAD_PARAM, "the key is longer than log_max_mrw_sz allows";
    PATTERN = 0x050d, BAD_PARAM, "a pattern needs an adapter without repeated_block_disabled, and a header that agrees with its entries";
}

/// The size of the unit in which a translation list is counted.
pub(crate) const OCTWORD: usize = 16;
/// What Linux fills the gaps of an implicit on-demand key with. Any access through it is a page fault.
pub(crate) const NULL_KEY: MemoryKey = MemoryKey::new(0x200);
/// A KLM list has room for a multiple of this many entries.
const KLM_LIST_STEP: u32 = LIST_ALIGNMENT as u32;

/// Every check reads `context`, so whatever changes a key need only change that and its `translation`.
#[derive(Debug)]
pub(super) struct Mkey {
    pub(super) context: Mkc,
    pub(super) translation: Translation,
    /// In use only while the context has `bsf_en`.
    pub(super) signatures: Option<Box<Signatures>>,
}

#[derive(Debug)]
pub(super) enum Translation {
    /// Addresses are bus addresses.
    Physical,
    /// Pages of the context's size, each with its rights. The key starts in the first, as far in as `start_addr` does.
    Pages(Vec<Mtt>),
    Umem(Region),
    /// Addresses count from 0, which stands for `start_addr` in the BAR.
    Memic,
    /// Pieces of other keys, end to end.
    Indirect(Pieces),
    /// The same, with pieces of the context's page size: KSM.
    Uniform(Vec<Klm>),
}

pub(crate) fn access_mode(context: &Mkc) -> AccessMode {
    AccessMode(context.access_mode_4_2() << 2 | context.access_mode_1_0())
}

/// Whether so many pages cover a key. A free key is filled in later, by a work request, so any number does.
fn is_covered(context: &Mkc, pages: usize) -> Outcome<bool> {
    if context.free() {
        return Ok(true);
    }
    require(context.log_page_size() >= LOG_PAGE, PAGE_SIZE)?;
    let page_size = 1 << context.log_page_size();
    let end = (context.start_addr() % page_size).saturating_add(context.len());
    Ok(end.div_ceil(page_size) <= pages as u64)
}

/// Whether the adapter can follow them.
pub(super) fn is_usable(pieces: &Pieces, adapter: &Description) -> bool {
    pieces.is_consistent() && !(adapter.general.repeated_block_disabled() && pieces.is_pattern())
}

fn translation(
    input: &CreateMkeyIn,
    list: &[u8],
    memic: &Memic,
    adapter: &Description,
) -> Outcome<Translation> {
    let context = input.memory_key_mkey_entry();
    let pieces = || <[Klm]>::ref_from_bytes(list).map_err(|_| INPUT_TOO_SHORT);
    match access_mode(context) {
        AccessMode::PA => Ok(Translation::Physical),
        AccessMode::MEMIC => {
            require(memic.holds(context.start_addr(), context.len()), OUTSIDE_MEMIC)?;
            Ok(Translation::Memic)
        }
        AccessMode::MTT => {
            let mut pages: Vec<_> = page_entries(list).collect();
            if !input.pg_access() {
                pages.iter_mut().for_each(|page| _ = page.set_rd_en(true).set_wr_en(true));
            }
            require(is_covered(context, pages.len())?, TOO_FEW_PAGES)?;
            Ok(Translation::Pages(pages))
        }
        AccessMode::KLM => {
            let room = context.translations_octword_size();
            require(
                room.is_multiple_of(KLM_LIST_STEP)
                    && (KLM_LIST_STEP..=1 << adapter.general.log_max_klm_list_size()).contains(&room),
                KLM_LIST,
            )?;
            let pieces = Pieces::new(pieces()?.to_vec());
            require(is_usable(&pieces, adapter), PATTERN)?;
            require(context.free() || context.len() <= pieces.len(), KLM_LENGTH)?;
            Ok(Translation::Indirect(pieces))
        }
        AccessMode::KSM if adapter.general.fixed_buffer_size() => {
            let entries = pieces()?;
            // Firmware checks as it does for pages, though addresses count from the first piece's start. UCX adds
            // an entry for that.
            require(is_covered(context, entries.len())?, KLM_LENGTH)?;
            Ok(Translation::Uniform(entries.to_vec()))
        }
        _ => Err(MODE),
    }
}

impl Memory {
    pub(crate) fn create_mkey(
        &mut self,
        command: &mut Command,
        objects: &mut Objects,
        memic: &Memic,
    ) -> Outcome {
        let input = command.input::<CreateMkeyIn>()?;
        let context = input.memory_key_mkey_entry();
        require(context.qpn() == Qpn::MAX, BOUND)?;
        require(context.lr(), NO_LOCAL_READ)?;
        let can_sign = self.adapter.general.sho()
            && matches!(access_mode(context), AccessMode::KLM | AccessMode::KSM)
            && (context.free() && context.umr_en())
            && context.bsf_octword_size() as usize * OCTWORD == Bsf::SIZE;
        require(!context.bsf_en() || can_sign, SIGNATURE)?;
        require(context.start_addr().checked_add(context.len().saturating_sub(1)).is_some(), WRAPS)?;
        let longest = 1u64.checked_shl(self.adapter.general.log_max_mrw_sz().into());
        require(longest.is_none_or(|longest| !context.length64() && context.len() <= longest), TOO_LONG)?;
        let mut uses = vec![(Kind::Pd, context.pd().get())];
        let translation = if input.mkey_umem_valid() {
            require(access_mode(context) == AccessMode::MTT, MODE_ON_UMEM)?;
            // The UMEM has a page size, and rdma-core's `test_mlx5_cuda_umem.py` leaves this one 0 on real adapters.
            require(context.log_page_size() == 0 || context.log_page_size() >= LOG_PAGE, PAGE_SIZE)?;
            let region = self.umem_slice(input.mkey_umem_id(), input.mkey_umem_offset(), context.len())?;
            require(region.writable || !(context.lw() || context.rw() || context.a()), READ_ONLY_UMEM)?;
            uses.push((Kind::Umem, input.mkey_umem_id().get()));
            Translation::Umem(region)
        } else {
            let octwords = input.translations_octword_actual_size();
            require(octwords <= context.translations_octword_size(), LIST_SIZE)?;
            let list =
                command.tail::<CreateMkeyIn>().get(..octwords as usize * OCTWORD).ok_or(INPUT_TOO_SHORT)?;
            translation(input, list, memic, &self.adapter)?
        };
        let index = objects.create(Kind::Mkey, command.uid, &uses)?;
        let signatures = context.bsf_en().then(Box::default);
        self.mkeys.insert(index, Mkey { context: *context, translation, signatures });
        command.reply_number(index)
    }

    pub(crate) fn query_mkey(&self, command: &mut Command, objects: &Objects) -> Outcome {
        let key = self.mkeys.get(command.named_object(objects, Kind::Mkey)?).ok_or(Kind::Mkey.missing())?;
        let mut head = QueryMkeyOut::default();
        *head.memory_key_mkey_entry_mut() = key.context;
        // The list starts where the create command's does. Linux reads it to resolve a page fault, and never
        // shows bus addresses to a program.
        let list = match &key.translation {
            Translation::Indirect(pieces) => pieces.entries().as_bytes(),
            Translation::Uniform(entries) => entries.as_bytes(),
            _ => &[],
        };
        command.reply_prefix(&[&head.as_bytes()[..CreateMkeyIn::SIZE], list].concat(), CreateMkeyIn::SIZE)
    }

    pub(crate) fn destroy_mkey(&mut self, command: &mut Command, objects: &mut Objects) -> Outcome {
        let index = command.destroy_object(objects, Kind::Mkey)?;
        self.mkeys.remove(index);
        Ok(())
    }
}

pub(in crate::device) fn query_special_keys(command: &mut Command) -> Outcome {
    let output = command.output::<QuerySpecialContextsOut>()?;
    output.set_null_mkey(NULL_KEY.get()).set_terminate_scatter_list_mkey(MemoryKey::END_OF_LIST.get());
    Ok(())
}
