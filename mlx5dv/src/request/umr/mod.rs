//! The UMR and SET_PSV requests of the raw rings, which change a memory key. The bytes are libmlx5's.

mod remap;

use prm_layouts::ids::{MemoryKey, Psvn, Qpn};
use prm_layouts::ifc::{Klm, Mkc};
use prm_layouts::signature::{Bsf, SetPsvSegment};
use prm_layouts::umr::{LIST_ALIGNMENT, POINTER_ALIGNMENT, RepeatBlock, UmrSegment, mask};
use prm_layouts::values::WqeOpcode;
use prm_layouts::wqe::UNIT;
use zerocopy::{Immutable, IntoBytes};

pub use self::remap::Remap;
use super::writer::{Segments, Writer};
use super::{Bytes, Request};
use crate::error::{Error, Result};
use crate::memory::{MAX_KEY_ENTRIES, Sge, Signature, Strided};
use crate::values::Access;

/// A UMR, which changes a key, for the raw rings.
#[derive(Clone, Copy, Debug)]
pub struct Umr {
    segment: UmrSegment,
    context: Mkc,
}

/// A UMR that frees a key, for the raw rings.
#[derive(Clone, Copy, Debug)]
pub struct Invalidate(Umr);

/// A SET_PSV, for the raw rings.
#[derive(Clone, Copy, Debug)]
pub struct SetPsv(SetPsvSegment);

/// The entries of a [list](Request::list) in a UMR.
#[derive(Clone, Copy, Debug)]
pub struct KeyList<'a>(&'a [Sge]);

/// The entries of a [pattern](Request::interleaved) in a UMR.
#[derive(Clone, Copy, Debug)]
pub struct KeyPattern<'a>(RepeatBlock, &'a [Strided]);

/// Translations that lie in the WQE, so that a BSF can follow them. Only this crate can name the trait.
pub trait InWqe: Segments {}

impl InWqe for () {}
impl InWqe for KeyList<'_> {}
impl InWqe for KeyPattern<'_> {}
impl InWqe for Bytes<'_> {}

impl Umr {
    /// Sets the key's variant, and whether it is free.
    #[inline(always)]
    fn new(variant: u8, is_free: bool) -> Self {
        Self {
            segment: *UmrSegment::default().set_inline(true).set_mkey_mask(mask::FREE | mask::KEY),
            context: *Mkc::default().set_qpn(Qpn::MAX).set_mkey_7_0(variant).set_free(is_free),
        }
    }

    /// The context, of which the adapter will also take `fields`.
    #[inline(always)]
    fn change(&mut self, fields: u64) -> &mut Mkc {
        self.segment.set_mkey_mask(self.segment.mkey_mask() | fields);
        &mut self.context
    }
}

impl<Op> Request<Op, ()> {
    #[inline(always)]
    fn on_key(key: MemoryKey, op: Op) -> Self {
        let request = Self::of(WqeOpcode::UMR, op, ());
        Self { options: request.options.with_imm(key.get()), ..request }
    }
}

impl Request<Umr, ()> {
    /// Makes `key` valid, and changes what the methods that follow name. The key must allow UMRs, as a
    /// [`UmrKey`](crate::UmrKey) does. This is for the [raw](crate::raw) rings; safe queues take
    /// [`map_key`](Request::map_key).
    ///
    /// The ring fences the next WQE, so that can use the key. To change a key that earlier requests still use, wait
    /// for them: a READ's response and a retransmission go through the key as it then is.
    ///
    /// What the key points at is [lent](crate::raw::SendRing#lending-memory) until a later UMR has succeeded in
    /// replacing it, or the key is destroyed. A `UmrKey` learns nothing of this request, so no safe queue may be
    /// given that key as well.
    #[doc(alias("mlx5dv_wr_mkey_configure", "IBV_WR_REG_MR"))]
    #[inline(always)]
    pub fn umr(key: MemoryKey) -> Self {
        Self::on_key(key, Umr::new(key.variant(), false))
    }

    /// Points the key at `entries`, end to end, of which none may be empty. They are copied into the WQE, which has
    /// room for 52 at most. Addresses under the key count from 0.
    #[doc(alias("mlx5dv_wr_mr_list", "mlx5dv_wr_set_mkey_layout_list"))]
    #[inline(always)]
    pub fn list(self, entries: &[Sge]) -> Request<Umr, KeyList<'_>> {
        self.translating(KeyList(entries), entries.iter().map(|entry| entry.len() as u64).sum())
    }

    /// Points the key at `rounds` rounds of a pattern, in each of which it takes bytes from each entry in turn. The
    /// pattern needs one more of the key's entries than it has.
    #[doc(alias("mlx5dv_wr_mr_interleaved", "mlx5dv_wr_set_mkey_layout_interleaved"))]
    #[inline(always)]
    pub fn interleaved(self, entries: &[Strided], rounds: u32) -> Request<Umr, KeyPattern<'_>> {
        let head = Strided::head(entries, rounds);
        self.translating(KeyPattern(head, entries), u64::from(head.byte_count()) * u64::from(rounds))
    }

    /// Points the key at the [`Klm`] entries in `list`, which cover `len` bytes. The adapter reads them from there,
    /// so `list` is lent until the request is complete. It is padded with zeros to a multiple of 4 entries.
    ///
    /// # Errors
    /// `InvalidInput` unless `list` starts at a multiple of 2,048 bytes, and has a multiple of 4 entries, from 4 to
    /// 65,532.
    #[inline]
    pub fn list_at(self, list: Sge, len: u64) -> Result<Request<Umr, Sge>> {
        let (bytes, step) = (list.len(), LIST_ALIGNMENT * size_of::<Klm>());
        if !list.address().is_multiple_of(POINTER_ALIGNMENT as u64) {
            return Err(Error::invalid(format!(
                "a UMR's list starts at a multiple of {POINTER_ALIGNMENT} bytes, not at {:#x}",
                list.address()
            )));
        }
        if !bytes.is_multiple_of(step) || !(1..=MAX_KEY_ENTRIES * size_of::<Klm>()).contains(&bytes) {
            return Err(Error::invalid(format!(
                "a UMR's list has a multiple of {step} bytes and 4 to {MAX_KEY_ENTRIES} entries, not {bytes} bytes"
            )));
        }
        Ok(self.pointing_at(list, len))
    }

    /// For a list whose place and size are known to be right.
    #[inline(always)]
    pub(crate) fn pointing_at(mut self, list: Sge, len: u64) -> Request<Umr, Sge> {
        self.op.segment.set_inline(false).set_xlt_octowords((list.len() / UNIT) as u16);
        self.op.change(mask::LEN).set_len(len);
        self.map_data(|()| list)
    }

    #[inline(always)]
    pub(crate) fn translating<D: InWqe>(mut self, entries: D, len: u64) -> Request<Umr, D> {
        // A ring refuses a WQE long before the count overflows.
        self.op.segment.set_xlt_octowords(entries.max_units() as u16);
        self.op.change(mask::LEN).set_len(len);
        self.map_data(|()| entries)
    }
}

impl<D> Request<Umr, D> {
    /// Replaces the key's rights with exactly these. Unlike a registration, it does not add
    /// [`LOCAL_WRITE`](Access::LOCAL_WRITE) to a remote right, and cannot change relaxed ordering.
    #[doc(alias = "mlx5dv_wr_set_mkey_access_flags")]
    #[inline(always)]
    pub fn access(mut self, access: Access) -> Self {
        let context = self.op.change(mask::LW | mask::RR | mask::RW | mask::A);
        context.set_lw(access.contains(Access::LOCAL_WRITE)).set_rr(access.contains(Access::REMOTE_READ));
        context.set_rw(access.contains(Access::REMOTE_WRITE)).set_a(access.contains(Access::REMOTE_ATOMIC));
        self
    }

    /// Turns off the signatures of a key that can have them.
    #[doc(alias = "MLX5DV_MKEY_CONF_FLAG_RESET_SIG_ATTR")]
    #[inline(always)]
    pub fn without_signatures(mut self) -> Self {
        self.op.change(mask::BSF_ENABLE).set_bsf_en(false);
        self
    }

    /// Has the adapter report the key's next signature error. A key's first UMR needs this, and so does the first
    /// after each [`PollError::Signature`](crate::raw::PollError::Signature) of it, which `errors` counts.
    #[doc(alias = "expected_sigerr_count")]
    #[inline(always)]
    pub fn after_signature_errors(mut self, errors: u32) -> Self {
        // The adapter keeps one bit of a count that libmlx5 and Linux start at 1.
        self.op.change(mask::SIG_ERR).set_expected_sigerr_count(errors.is_multiple_of(2));
        self
    }
}

impl<D: InWqe> Request<Umr, D> {
    /// Gives the key the signatures of [`Signatures::format`](crate::Signatures::format). Follow the request with a
    /// [`set_psv`](Request::set_psv) for each side that has one. The key must be shorter than 4 GiB.
    #[doc(alias = "mlx5dv_wr_set_mkey_sig_block")]
    #[inline(always)]
    pub fn signatures(mut self, format: &Bsf) -> Request<Umr, (D, Bytes<'_>)> {
        self.op.segment.set_bsf_octowords((size_of::<Bsf>() / UNIT) as u16);
        self.op.change(mask::BSF_ENABLE).set_bsf_en(true);
        self.map_data(|entries| (entries, Bytes(format.as_bytes())))
    }
}

impl Request<Invalidate, ()> {
    /// Frees `key`, after which every access through it fails until a [`umr`](Request::umr). This is for the
    /// [raw](crate::raw) rings; safe queues take [`invalidate_key`](Request::invalidate_key).
    #[doc(alias("IBV_WR_LOCAL_INV", "ibv_wr_local_inv"))]
    #[inline(always)]
    pub fn local_invalidate(key: MemoryKey) -> Self {
        let mut umr = Umr::new(0, true);
        umr.segment.set_translation_offset_en(true).set_check_qpn(true);
        umr.change(mask::QPN);
        Self::on_key(key, Invalidate(umr))
    }
}

impl Request<SetPsv, ()> {
    /// Makes `psv` start afresh with `signature`, and forget any error. This is for the [raw](crate::raw) rings.
    #[doc(alias = "SET_PSV")]
    #[inline(always)]
    pub fn set_psv(psv: Psvn, signature: &Signature) -> Self {
        Self::of(WqeOpcode::SET_PSV, SetPsv(signature.start(psv)), ())
    }
}

impl Segments for Umr {
    const FENCES_NEXT: bool = true;

    #[inline(always)]
    fn max_units(&self) -> usize {
        (size_of::<UmrSegment>() + size_of::<Mkc>()) / UNIT
    }

    #[inline(always)]
    fn write(&self, writer: &mut Writer) {
        writer.put_bytes(self.segment.as_bytes());
        writer.put_bytes(self.context.as_bytes());
    }
}

impl Segments for Invalidate {
    const FENCES_NEXT: bool = true;

    #[inline(always)]
    fn max_units(&self) -> usize {
        self.0.max_units()
    }

    #[inline(always)]
    fn write(&self, writer: &mut Writer) {
        self.0.write(writer);
    }
}

impl Segments for SetPsv {
    const FENCES_NEXT: bool = true;

    #[inline(always)]
    fn max_units(&self) -> usize {
        size_of::<SetPsvSegment>() / UNIT
    }

    #[inline(always)]
    fn write(&self, writer: &mut Writer) {
        writer.put(self.0);
    }
}

/// Puts exactly `N` units: the first of `entries`, and zeros where those run out.
#[inline(always)]
fn put_padded<const N: usize, E, S: IntoBytes + Immutable + Default>(
    writer: &mut Writer,
    entries: &[E],
    segment: impl Fn(&E) -> S,
) {
    for nth in 0..N {
        writer.put(entries.get(nth).map_or_else(S::default, &segment));
    }
}

impl Segments for KeyList<'_> {
    #[inline(always)]
    fn max_units(&self) -> usize {
        self.0.len().next_multiple_of(LIST_ALIGNMENT)
    }

    #[inline(always)]
    fn write(&self, writer: &mut Writer) {
        // A data segment has the layout of a KLM entry.
        for block in self.0.chunks(LIST_ALIGNMENT) {
            put_padded::<LIST_ALIGNMENT, _, _>(writer, block, Sge::segment);
        }
    }
}

impl Segments for KeyPattern<'_> {
    #[inline(always)]
    fn max_units(&self) -> usize {
        (1 + self.1.len()).next_multiple_of(LIST_ALIGNMENT)
    }

    #[inline(always)]
    fn write(&self, writer: &mut Writer) {
        const BESIDE_HEAD: usize = LIST_ALIGNMENT - 1;
        writer.put(self.0);
        put_padded::<BESIDE_HEAD, _, _>(writer, self.1, Strided::entry);
        for block in self.1.get(BESIDE_HEAD..).unwrap_or_default().chunks(LIST_ALIGNMENT) {
            put_padded::<LIST_ALIGNMENT, _, _>(writer, block, Strided::entry);
        }
    }
}
