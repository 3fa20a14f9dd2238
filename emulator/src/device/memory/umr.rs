//! The UMR work request, which changes a memory key: how Linux registers memory, and how windows are bound.

use prm_layouts::ids::MemoryKey;
use prm_layouts::ifc::{Klm, Mkc, Mtt};
use prm_layouts::signature::Bsf;
use prm_layouts::umr::{LIST_ALIGNMENT, POINTER_ALIGNMENT, UmrSegment, mask};
use prm_layouts::values::CqeSyndrome;
use prm_layouts::wqe::DataSegment;
use zerocopy::{FromBytes, IntoBytes};

use super::Memory;
use super::access::Scope;
use super::indirect::{self, Pieces};
use super::mkey::{OCTWORD, Translation, is_usable};
use super::region::{LOG_PAGE, page_entries};
use super::signature::Formats;
use crate::device::Bus;
use crate::device::fault::Fault;
use crate::device::objects::{KERNEL_UID, Kind, Objects};
use crate::device::wqe::{Segments, Wqe};
use crate::syndrome::require;

const fn refused(reason: &'static str) -> Fault {
    Fault::new(CqeSyndrome::MW_BIND_ERR, reason)
}

const NOT_CHANGEABLE: Fault = refused("the UMR names no key that was created with umr_en");
const FOREIGN: Fault = refused("the UMR names a key of another protection domain or queue pair");
const PRIVILEGED: Fault =
    refused("only the kernel's UMRs may move a key to another PD or give it bus addresses");
const FREE_STATE: Fault = refused("the key is free and the UMR needs it in use, or the other way round");
const MASK: Fault = refused("mkey_mask selects a field that is not modelled");
const DISABLED: Fault = refused(
    "the UMR does what umr_indirect_mkey_disabled, umr_modify_atomic_disabled or umr_modify_entity_size_disabled forbids",
);
const FAR_OFFSET: Fault = refused("xlt_offset_47_16 needs the capability umr_extended_translation_offset");
const NO_ROOM: Fault = refused("the UMR's translations reach past the room that the key was created with");
const BAD_CONTEXT: Fault = refused("the UMR leaves the key with no such PD, or with pages below 4 KiB");
const NO_SIGNATURES: Fault =
    refused("only a key that was created with bsf_en takes a BSF, inline and of 64 bytes");
const BAD_PATTERN: Fault = refused(
    "a pattern needs an adapter without repeated_block_disabled, and a header that agrees with its entries",
);
const MISALIGNED_LIST: Fault =
    Fault::operation("the translations that a UMR points at must be aligned to 2 KiB");
const SHORT_LIST: Fault = Fault::operation("the UMR has fewer translations than xlt_octowords says");

/// Bounds the memory that a driver can make the emulator take: enough for 8 GiB in 4 KiB pages.
const MAX_OCTWORDS: u64 = 1 << 20;

/// `context` with the fields that `selected` names taken from `new`.
fn apply(mut context: Mkc, new: &Mkc, selected: u64) -> Result<Mkc, Fault> {
    let mut rest = selected;
    let mut copy = |bit: u64, set: fn(&mut Mkc, &Mkc)| {
        if selected & bit != 0 {
            set(&mut context, new);
        }
        rest &= !bit;
    };
    copy(mask::LEN, |to, from| _ = to.set_len(from.len()).set_length64(from.length64()));
    copy(mask::PAGE_SIZE, |to, from| _ = to.set_log_page_size(from.log_page_size()));
    copy(mask::START_ADDR, |to, from| _ = to.set_start_addr(from.start_addr()));
    copy(mask::PD, |to, from| _ = to.set_pd(from.pd()));
    copy(mask::EN_RINVAL, |to, from| _ = to.set_en_rinval(from.en_rinval()));
    copy(mask::SIG_ERR, |to, from| _ = to.set_expected_sigerr_count(from.expected_sigerr_count()));
    copy(mask::BSF_ENABLE, |to, from| _ = to.set_bsf_en(from.bsf_en()));
    copy(mask::KEY, |to, from| _ = to.set_mkey_7_0(from.mkey_7_0()));
    copy(mask::QPN, |to, from| _ = to.set_qpn(from.qpn()));
    copy(mask::LR, |to, from| _ = to.set_lr(from.lr()));
    copy(mask::LW, |to, from| _ = to.set_lw(from.lw()));
    copy(mask::RR, |to, from| _ = to.set_rr(from.rr()));
    copy(mask::RW, |to, from| _ = to.set_rw(from.rw()));
    copy(mask::A, |to, from| _ = to.set_a(from.a()));
    copy(mask::SMALL_FENCE, |to, from| {
        to.set_small_fence_on_rdma_read_response(from.small_fence_on_rdma_read_response());
    });
    copy(mask::FREE, |to, from| _ = to.set_free(from.free()));
    require(rest == 0, MASK).map(|()| context)
}

fn overwrite<T: Clone + Default>(entries: &mut Vec<T>, first: usize, new: &[T]) {
    entries.resize(entries.len().max(first + new.len()), T::default());
    entries[first..][..new.len()].clone_from_slice(new);
}

/// What a UMR asks for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Umr<'a> {
    pub(crate) key: MemoryKey,
    pub(crate) request: &'a UmrSegment,
    pub(crate) context: &'a Mkc,
    /// The translations and the BSF if they are inline, or else the data segment that points at the translations.
    pub(crate) rest: &'a [u8],
}

impl<'a> Umr<'a> {
    pub(crate) fn parse(wqe: &'a Wqe) -> Result<Self, Fault> {
        let mut segments = wqe.segments();
        let (request, context) = (segments.take()?, segments.take()?);
        tracing::trace!(target: "devx_emulator::wqe", ?request, ?context);
        Ok(Self { key: MemoryKey::new(wqe.control.imm()), request, context, rest: segments.0 })
    }
}

impl Memory {
    /// `privileged` says that the queue is the kernel's. A UMR that fails changes nothing.
    pub(crate) fn execute_umr(
        &mut self,
        bus: &dyn Bus,
        objects: &mut Objects,
        scope: Scope,
        privileged: bool,
        umr: Umr,
    ) -> Result<(), Fault> {
        let (index, Umr { request, context: new, rest, .. }) = (umr.key.index(), umr);
        let key = self.mkeys.get(index).filter(|key| key.context.umr_en()).ok_or(NOT_CHANGEABLE)?;
        let old = key.context;
        require(privileged || old.pd() == scope.pd, FOREIGN)?;
        require(
            !request.check_qpn() || old.qpn().get() == scope.queue || old.qpn() == prm_layouts::ids::Qpn::MAX,
            FOREIGN,
        )?;
        require(if old.free() { !request.fail_if_free() } else { !request.fail_unless_free() }, FREE_STATE)?;
        let context = apply(old, new, request.mkey_mask())?;

        let count = u64::from(request.xlt_octowords());
        let offset = u64::from(request.xlt_offset_47_16()) << u16::BITS | u64::from(request.xlt_offset());
        let first = if request.translation_offset_en() { offset } else { 0 };
        let indirect = matches!(key.translation, Translation::Indirect(_) | Translation::Uniform(_));
        let (general, selects) = (&self.adapter.general, |bit| request.mkey_mask() & bit != 0);
        require(!(general.umr_indirect_mkey_disabled() && indirect), DISABLED)?;
        require(!(general.umr_modify_atomic_disabled() && selects(mask::A)), DISABLED)?;
        require(!(general.umr_modify_entity_size_disabled() && selects(mask::PAGE_SIZE)), DISABLED)?;
        require(first <= u16::MAX.into() || general.umr_extended_translation_offset(), FAR_OFFSET)?;
        let only_frees = count == 0 && context.free();
        require(privileged || context.pd() == old.pd() && (indirect || only_frees), PRIVILEGED)?;
        // Lists are padded, even for a key that was created with less room.
        let room = u64::from(old.translations_octword_size()).next_multiple_of(LIST_ALIGNMENT as u64);
        require(first + count <= room.min(MAX_OCTWORDS), NO_ROOM)?;
        let paged = matches!(key.translation, Translation::Pages(_) | Translation::Uniform(_));
        require(count == 0 || paged || indirect, NO_ROOM)?;
        require(!paged || context.free() || context.log_page_size() >= LOG_PAGE, BAD_CONTEXT)?;

        let mut list = vec![0; count as usize * OCTWORD];
        if request.inline() {
            let length = list.len();
            list.copy_from_slice(rest.get(..length).ok_or(SHORT_LIST)?);
        } else if count > 0 {
            let pointer = Segments(rest).take::<DataSegment>()?;
            require(pointer.addr().is_multiple_of(POINTER_ALIGNMENT as u64), MISALIGNED_LIST)?;
            self.gather(bus, scope, pointer.as_bytes(), 0, &mut list)?;
        }
        let entries = <[Klm]>::ref_from_bytes(&list).unwrap_or_default();
        if indirect {
            indirect::trace(entries);
        }
        let pieces = match &key.translation {
            Translation::Indirect(old) if count > 0 => {
                let mut all = old.entries().to_vec();
                overwrite(&mut all, first as usize, entries);
                Some(
                    Some(Pieces::new(all))
                        .filter(|pieces| is_usable(pieces, &self.adapter))
                        .ok_or(BAD_PATTERN)?,
                )
            }
            _ => None,
        };
        let bsf_bytes =
            if request.translation_offset_en() { 0 } else { usize::from(request.bsf_octowords()) * OCTWORD };
        require(key.signatures.is_some() || !context.bsf_en() && bsf_bytes == 0, NO_SIGNATURES)?;
        let formats = (bsf_bytes > 0).then(|| {
            require(request.inline() && bsf_bytes == size_of::<Bsf>(), NO_SIGNATURES)?;
            Formats::parse(Segments(&rest[list.len()..]).take()?, &self.adapter)
        });
        let formats = formats.transpose()?;
        if context.pd() != old.pd() {
            let uses = [(Kind::Pd, context.pd().get())];
            objects.replace_uses(Kind::Mkey, index, KERNEL_UID, &uses).map_err(|_| BAD_CONTEXT)?;
        }

        let key = self.mkeys.get_mut(index).ok_or(NOT_CHANGEABLE)?;
        key.context = context;
        if let Some(signatures) = &mut key.signatures {
            signatures.formats = formats.or(signatures.formats);
        }
        match &mut key.translation {
            Translation::Pages(pages) => {
                let new: Vec<Mtt> = page_entries(&list).collect();
                overwrite(pages, first as usize * OCTWORD / size_of::<Mtt>(), &new);
            }
            Translation::Uniform(old) => overwrite(old, first as usize, entries),
            Translation::Indirect(old) => pieces.into_iter().for_each(|pieces| *old = pieces),
            _ => {}
        }
        Ok(())
    }
}
