//! Indirect keys that requests change.

use std::fmt;
use std::ops::RangeBounds;
use std::sync::Arc;

use devx_cmds::caps::Feature;
use prm_layouts::ids::{MemoryKey, Psvn};
use prm_layouts::ifc::{CreateMkeyIn, CreatePsvIn, Klm};
use prm_layouts::signature::Bsf;
use prm_layouts::umr::LIST_ALIGNMENT;
use prm_layouts::values::AccessMode;
use prm_layouts::wqe::{MAX_SEGMENT_BYTES, UNIT};

use super::state::KeyState;
use super::{MAX_KEY_ENTRIES, Mapping, SignatureCheckError, SignedKeys, list_limit};
use crate::backend::{Keys, Kind, Resource};
use crate::device::Object;
use crate::error::{Error, Result};
use crate::memory::{Extent, Mr, Pd, Region, RegionRange, RemoteRegion, Sge, key, resolve_range};
use crate::values::Access;

/// The most entries of a key that has no memory for lists. They make a WQE of 256 bytes, which every transport takes.
const MAX_INLINE_ENTRIES: usize = 8;
/// The most entries of a key with signatures. With a BSF they make a WQE of 448 bytes.
const MAX_SIGNED_ENTRIES: usize = 16;
/// The smallest piece of a KSM key that every adapter takes.
const MIN_PIECE_BYTES: usize = 4096;

/// An indirect key that requests point at new memory, in order with the other requests of their queue and with no
/// system call. Its addresses count from 0. Clones share it.
///
/// ```
/// use std::time::Duration;
///
/// use mlx5dv::{Access, CompletionQueue, Device, Mapping, Pd, RcQp, Region, Request, UmrKey};
///
/// let device = Device::open("emu")?;
/// let (pd, mut cq) = (Pd::new(&device)?, CompletionQueue::new(&device, 512)?);
/// let mut qp = RcQp::new(&pd, &mut cq)?;
/// qp.connect(&qp.endpoint())?;
///
/// let words = Region::from_memory(&pd, b"world, hello ".to_vec(), Access::empty())?;
/// let (key, target) = (UmrKey::new(&pd, 4)?, Region::new(&pd, 11, Access::REMOTE_WRITE)?);
/// let mapping = Mapping::list([words.range(7..)?, words.range(..5)?], Access::empty())?;
/// qp.post(Request::map_key(&key, &mapping)?.unsignalled())?;
/// qp.post(Request::write(key.range(..)?, target.remote()))?;
///
/// cq.wait(Duration::from_secs(5))?;
/// cq.wait(Duration::from_secs(5))?;
/// assert_eq!(target.to_vec(0, 11)?, b"hello world");
/// # Ok::<(), mlx5dv::Error>(())
/// ```
///
/// It keeps what it points at registered until a request that replaces or invalidates the mapping has been polled as a
/// success, or until it is destroyed. After one that has failed, was flushed or was abandoned with its queue pair, it
/// keeps both the old and the new memory, which peers may still reach, and counts as not mapped. So it does after
/// an unsignalled one of which only a later flush tells.
#[doc(alias("mlx5dv_mkey", "UMR", "KLM", "KSM"))]
#[derive(Clone)]
pub struct UmrKey(Arc<Shared>);

struct Shared {
    /// It keeps the state, the PSVs and the list alive too, for ever if firmware refuses to destroy it.
    object: Object,
    key: MemoryKey,
    pd: Pd,
    entries: usize,
    piece_bytes: Option<usize>,
    psvs: Option<[Psvn; 2]>,
    /// Where a list that does not fit its WQE is put.
    list: Option<Region>,
    state: Arc<KeyState>,
}

/// Makes a [`UmrKey`].
#[doc(alias = "mlx5dv_mkey_init_attr")]
#[derive(Debug)]
#[must_use]
pub struct UmrKeyBuilder<'a> {
    pub(crate) pd: &'a Pd,
    entries: usize,
    piece_bytes: Option<usize>,
    is_invalidatable: bool,
    has_signatures: bool,
    /// Keeps a CQE free for its signature errors.
    pub(crate) reservation: Option<Arc<()>>,
}

impl UmrKeyBuilder<'_> {
    /// Makes it a KSM key, all of whose pieces but the last have `bytes` bytes: a power of two from 4 KiB to 1 GiB. The
    /// adapter then finds a piece by division, where it otherwise walks the list.
    #[doc(alias = "KSM")]
    pub fn fixed_size(self, bytes: usize) -> Self {
        Self { piece_bytes: Some(bytes), ..self }
    }

    /// Lets a peer invalidate it with [`Request::with_invalidate`](crate::Request::with_invalidate).
    #[doc(alias = "MLX5DV_MKEY_INIT_ATTR_FLAGS_REMOTE_INVALIDATE")]
    pub fn invalidatable(self) -> Self {
        Self { is_invalidatable: true, ..self }
    }

    /// Like [`signatures`](Self::signatures), for a key of the [raw](crate::raw) rings, whose user sizes the completion
    /// queue. No safe queue takes its ranges while it has signatures.
    pub fn raw_signatures(self) -> Self {
        Self { has_signatures: true, ..self }
    }

    /// Creates the key, which is not mapped yet.
    ///
    /// # Errors
    /// - `InvalidInput`: it has no entries, or more than 65,532 or the adapter's `log_max_klm_list_size`; its fixed
    ///   size is out of range; or it has signatures, and more than 16 entries or a fixed size, or its device
    ///   has a completion queue that [ignores overrun](crate::CompletionQueue::ignoring_overrun).
    /// - `Unsupported`: the adapter lacks a capability, which the message names.
    /// - `Exhausted`, `Command`: the limit on locked memory is reached, or firmware refuses.
    #[doc(alias("mlx5dv_create_mkey", "CREATE_MKEY"))]
    pub fn create(self) -> Result<UmrKey> {
        self.check()?;
        let Self { pd, piece_bytes, .. } = self;
        let room = self.entries.next_multiple_of(LIST_ALIGNMENT);
        let psvs = self.has_signatures.then(|| Ok::<_, Error>([psv(pd)?, psv(pd)?])).transpose()?;
        // Whole pages, so the list is aligned as a UMR needs.
        let list =
            (room > MAX_INLINE_ENTRIES).then(|| Region::new(pd, room * size_of::<Klm>(), Access::empty()));
        let (list, state) = (list.transpose()?, KeyState::new(self.reservation));

        let mut command = CreateMkeyIn::default();
        let context = command.memory_key_mkey_entry_mut();
        context.set_free(true).set_umr_en(true).set_en_rinval(self.is_invalidatable);
        context.set_translations_octword_size(room as u32);
        match piece_bytes {
            Some(bytes) => {
                context.set_access_mode_1_0(AccessMode::KSM.0)?.set_log_page_size(bytes.ilog2() as u8)?
            }
            None => context.set_access_mode_1_0(AccessMode::KLM.0)?,
        };
        if self.has_signatures {
            context.set_bsf_en(true).set_bsf_octword_size((size_of::<Bsf>() / UNIT) as u32);
        }
        // SAFETY: the key is free, and only a safe queue, which records it in `state`, or an unsafe post can map it.
        let (mut object, key) = unsafe { key::create(pd, command, &[], 0, Access::empty())? };

        let numbers = psvs.as_ref().map(|[(_, memory), (_, wire)]| [*memory, *wire]);
        object.keep_alive((state.clone(), psvs, list.clone(), pd.clone()));
        if self.has_signatures {
            SignedKeys::insert(pd.device(), key, &state)?;
        }
        pd.disable_scatter_to_cqe();
        let (pd, entries) = (pd.clone(), room);
        Ok(UmrKey(Arc::new(Shared { object, key, pd, entries, piece_bytes, psvs: numbers, list, state })))
    }

    fn check(&self) -> Result<()> {
        let device = self.pd.device();
        device.check_devx()?;
        let (caps, limit) = (device.caps().general(), list_limit(device)?.min(MAX_KEY_ENTRIES));
        let need = |offered, feature, field| device.require(true, offered, feature, field);
        device.check_feature(Feature::Umr)?;
        if !(1..=limit).contains(&self.entries) {
            return Err(Error::invalid(format!(
                "a UMR key has 1 to {limit} entries, not {} (log_max_klm_list_size)",
                self.entries
            )));
        }
        if let Some(bytes) = self.piece_bytes {
            need(caps.fixed_buffer_size(), "keys with pieces of a fixed size", "fixed_buffer_size")?;
            if !bytes.is_power_of_two() || !(MIN_PIECE_BYTES..MAX_SEGMENT_BYTES as usize).contains(&bytes) {
                return Err(Error::invalid(format!(
                    "a key's fixed size of piece is a power of two from 4 KiB to 1 GiB, not {bytes} bytes"
                )));
            }
        }
        if self.has_signatures {
            device.check_feature(Feature::Signature)?;
            need(caps.sigerr_domain_and_sig_type(), "signatures", "sigerr_domain_and_sig_type")?;
            // No public driver gives such a key a list by pointer, or pieces of a fixed size.
            if self.entries > MAX_SIGNED_ENTRIES || self.piece_bytes.is_some() {
                let message = format!(
                    "a key with signatures has {MAX_SIGNED_ENTRIES} entries at most, and no fixed size"
                );
                return Err(Error::invalid(message).with_advice("map it onto a range of another key"));
            }
        }
        Ok(())
    }
}

fn psv(pd: &Pd) -> Result<(Object, Psvn)> {
    let command = *CreatePsvIn::default().set_pd(pd.number()).set_num_psv(1)?;
    // SAFETY: a PSV names no memory.
    let (mut object, reply) = unsafe { Object::create(pd.device(), command)? };
    object.keep_alive(pd.clone());
    Ok((object, reply.psv0_index()))
}

impl UmrKey {
    /// A key with room for `entries` ranges. [`builder`](Self::builder) has the choices.
    ///
    /// # Errors
    /// As for [`UmrKeyBuilder::create`].
    pub fn new(pd: &Pd, entries: usize) -> Result<Self> {
        Self::builder(pd, entries).create()
    }

    /// Starts to describe a key with room for `entries` ranges, rounded up to a multiple of 4. One of more than 16 pins
    /// 16 bytes for each, from which the adapter reads a list that does not fit its WQE.
    pub fn builder(pd: &Pd, entries: usize) -> UmrKeyBuilder<'_> {
        UmrKeyBuilder {
            pd,
            entries,
            piece_bytes: None,
            is_invalidatable: false,
            has_signatures: false,
            reservation: None,
        }
    }

    /// Its `lkey` and `rkey`, which never change.
    #[doc(alias("lkey", "rkey"))]
    pub fn key(&self) -> MemoryKey {
        self.0.key
    }

    /// The PSVs of memory and of the wire, for a [raw UMR](crate::Request::signatures), if it can have signatures.
    pub fn psvs(&self) -> Option<[Psvn; 2]> {
        self.0.psvs
    }

    /// What a peer needs to reach it, with the length of the mapping that was last posted; 0 if it is not mapped.
    pub fn remote(&self) -> RemoteRegion {
        RemoteRegion { address: 0, len: self.0.state.len() as u64, key: self.0.key }
    }

    /// These bytes of the mapping that was last posted, as the local data of a request or a receive, or as part of
    /// another key's mapping.
    ///
    /// The send queue that maps the key takes the range at once, and any other queue once that request has been polled.
    /// The key cannot be changed while the range exists, or a request or completion that it was given to.
    ///
    /// # Errors
    /// `InvalidInput` if the key is not mapped, or the bytes lie outside it or are 2 GiB or more; with signatures, also
    /// unless they are whole blocks from the key's start.
    pub fn range(&self, range: impl RangeBounds<usize>) -> Result<RegionRange> {
        let Shared { object, key, pd, state, .. } = &*self.0;
        let (mr, signatures) = state.registration(|mapping| {
            // SAFETY: the registration keeps the key, and so its handle, alive.
            let handle = unsafe { Resource::borrowed(pd.device().backend(), Kind::Object, object.handle()) };
            let (keys, extent) = (Keys { local: *key, remote: *key }, Extent::zero_based(mapping.len));
            Mr::of(pd, handle.using(self.clone()), keys, mapping.access, extent).of_key(state.clone())
        })?;
        let range = resolve_range("the key", range, mr.len() as u64, |&offset| offset as u64)?;
        signatures.map_or(Ok(()), |signatures| signatures.check_transfer(range.clone()))?;
        Ok(RegionRange::new(Sge::new(range.start, (range.end - range.start) as usize, *key)?, mr))
    }

    /// Tells whether data that has passed through the key had the right signatures. A transfer succeeds even if it had
    /// not, so call this after polling its completion. A peer's transfer reports to the receive completion queue of
    /// the queue pair that it came through, so first poll that until it is empty, or has given a later message.
    ///
    /// # Errors
    /// The first block that has failed. The adapter reports no other until the key is mapped again, so the error stays
    /// until then, and also until it has been returned once. [`NotSigned`](SignatureCheckError::NotSigned) if no safe
    /// queue has mapped the key with signatures.
    #[doc(alias("mlx5dv_mkey_check", "ib_check_mr_status"))]
    pub fn check_signatures(&self) -> Result<(), SignatureCheckError> {
        self.0.state.check_signatures()
    }

    /// Checks that it could ever be given `mapping`.
    pub(crate) fn check_mapping(&self, mapping: &Mapping) -> Result<()> {
        let (Shared { pd, entries, .. }, layout) = (&*self.0, &mapping.layout);
        if layout.pd.id() != pd.id() {
            return Err(Error::invalid("the mapping is of another protection domain than the key"));
        }
        let is_offered = !pd.device().caps().general().repeated_block_disabled();
        pd.device().require(layout.is_pattern, is_offered, "interleaved keys", "repeated_block_disabled")?;
        if layout.entries > *entries {
            return Err(Error::invalid(format!(
                "the mapping needs {} entries, and the key has {entries}",
                layout.entries
            )));
        }
        if mapping.signatures.is_some() && self.0.psvs.is_none() {
            return Err(Error::invalid(
                "the mapping has signatures, and the key was made without `signatures`",
            ));
        }
        self.0.piece_bytes.map_or(Ok(()), |bytes| layout.check_fixed_size(bytes))
    }

    pub(crate) fn pd(&self) -> &Pd {
        &self.0.pd
    }

    pub(super) fn state(&self) -> &KeyState {
        &self.0.state
    }

    /// `None` if it has no memory for a list of this length.
    pub(super) fn store_list(&self, translations: &[u8]) -> Option<Sge> {
        let list = self.0.list.as_ref()?;
        list.write(0, translations).and_then(|()| list.mr().sge(0, translations.len())).ok()
    }
}

impl fmt::Debug for UmrKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UmrKey")
            .field("key", &self.0.key)
            .field("entries", &self.0.entries)
            .finish_non_exhaustive()
    }
}
