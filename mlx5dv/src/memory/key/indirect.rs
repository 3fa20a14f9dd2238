//! Indirect (KLM) keys, which make scattered memory look like one range.

use std::ops::Range;
use std::sync::Arc;

use prm_layouts::ids::MemoryKey;
use prm_layouts::ifc::{CreateMkeyIn, Klm};
use prm_layouts::umr::LIST_ALIGNMENT;
use prm_layouts::values::AccessMode;
use prm_layouts::wqe::MAX_SEGMENT_BYTES;
use zerocopy::IntoBytes;

use super::{klm, list_limit};
use crate::device::Object;
use crate::error::{Error, Result};
use crate::memory::{Mr, Pd, RemoteRegion, Sge, check_range, key};
use crate::values::Access;

/// One key over pieces of several regions, whose addresses count from 0. Clones share it.
///
/// Its pieces are fixed when it is made. Requests can change those of a [`UmrKey`](crate::UmrKey).
#[doc(alias("mlx5dv_mkey", "KLM"))]
#[derive(Clone, Debug)]
pub struct IndirectKey {
    _object: Arc<Object>,
    key: MemoryKey,
    len: usize,
}

impl IndirectKey {
    /// Joins the pieces in order. Each is a range of a region of `pd` that itself allows `access`.
    ///
    /// One command has room for 4,076 pieces. With more, the key stands on inner keys of as many each.
    ///
    /// # Errors
    /// - `InvalidInput`: there are no pieces or too many; or one is empty, lies outside its region, has 2 GiB or more,
    ///   is of another domain, or lacks a right in `access`.
    /// - `Unsupported`, `Command`: the adapter has no indirect keys, or firmware refuses.
    #[doc(alias("mlx5dv_create_mkey", "mlx5dv_wr_mr_list", "CREATE_MKEY"))]
    pub fn new(pd: &Pd, pieces: &[(&Mr, Range<usize>)], access: Access) -> Result<Self> {
        Self::create(pd, pieces, access, false)
    }

    /// Like [`new`](Self::new), but a peer may invalidate it with
    /// [`Request::with_invalidate`](crate::Request::with_invalidate), after which every access fails.
    ///
    /// # Errors
    /// As for [`new`](Self::new).
    pub fn invalidatable(pd: &Pd, pieces: &[(&Mr, Range<usize>)], access: Access) -> Result<Self> {
        Self::create(pd, pieces, access, true)
    }

    fn create(
        pd: &Pd,
        pieces: &[(&Mr, Range<usize>)],
        access: Access,
        is_invalidatable: bool,
    ) -> Result<Self> {
        let (device, access) = (pd.device(), access.completed());
        let mailbox_limit = (devx_cmds::MAX_MAILBOX_BYTES - size_of::<CreateMkeyIn>()) / size_of::<Klm>();
        let per_key = (mailbox_limit - mailbox_limit % LIST_ALIGNMENT).min(list_limit(device)?);
        let limit = if device.caps().general().max_indirection() > 1 { per_key * per_key } else { per_key };
        if !(1..=limit).contains(&pieces.len()) {
            return Err(Error::invalid(format!(
                "an indirect key has 1 to {limit} pieces, not {}",
                pieces.len()
            )));
        }
        let list =
            pieces.iter().map(|(mr, range)| entry(pd, mr, range, access)).collect::<Result<Vec<Klm>>>()?;
        let regions = |pieces: &[(&Mr, _)]| Vec::from_iter(pieces.iter().map(|(mr, _)| (*mr).clone()));
        if list.len() <= per_key {
            // SAFETY: the key reaches only what the regions allow, and keeps them registered.
            return unsafe { Self::on(pd, &list, regions(pieces), access, is_invalidatable) };
        }

        // One command cannot carry the list, so the key stands on several others, which no peer can use directly.
        let inner = list.chunks(per_key).zip(pieces.chunks(per_key)).map(|(list, pieces)| {
            // SAFETY: as above.
            unsafe { Self::on(pd, list, regions(pieces), access & Access::LOCAL_WRITE, false) }
        });
        let inner = inner.collect::<Result<Vec<Self>>>()?;
        let list = Vec::from_iter(inner.iter().flat_map(Self::as_entries));
        if list.len() > per_key {
            return Err(Error::invalid(format!(
                "an indirect key of more than {per_key} pieces covers {per_key} GiB at most"
            )));
        }
        // SAFETY: as above, through the inner keys.
        unsafe { Self::on(pd, &list, inner, access, is_invalidatable) }
    }

    /// # Safety
    /// `kept` keeps the memory of `list` registered, and that allows `access`.
    unsafe fn on(
        pd: &Pd,
        list: &[Klm],
        kept: impl Send + Sync + 'static,
        access: Access,
        is_invalidatable: bool,
    ) -> Result<Self> {
        let len = list.iter().map(|entry| entry.byte_count() as usize).sum();
        let mut padded = list.to_vec();
        padded.resize(list.len().next_multiple_of(LIST_ALIGNMENT), Klm::default());

        let mut command = CreateMkeyIn::default();
        command.set_translations_octword_actual_size(list.len() as u32);
        let context = command.memory_key_mkey_entry_mut();
        context.set_access_mode_1_0(AccessMode::KLM.0)?.set_translations_octword_size(padded.len() as u32);
        // UCX sets neither of these, and rdma-core and Linux never the first without the second.
        context.set_en_rinval(is_invalidatable).set_umr_en(is_invalidatable);

        // SAFETY: the caller vouches for the memory, and the key keeps it.
        let (mut object, key) = unsafe { key::create(pd, command, padded.as_bytes(), len, access)? };
        object.keep_alive(kept);
        Ok(Self { _object: Arc::new(object), key, len })
    }

    /// The whole key as entries of another.
    fn as_entries(&self) -> impl Iterator<Item = Klm> {
        const STEP: usize = MAX_SEGMENT_BYTES as usize / 2;
        let entry = |start: usize| klm(Sge::of(start as u64, (self.len - start).min(STEP) as u32, self.key));
        (0..self.len).step_by(STEP).map(entry)
    }

    /// `len` bytes at `offset`, for a request on a [raw](crate::raw) ring.
    ///
    /// # Errors
    /// As for [`Mr::sge`].
    pub fn sge(&self, offset: usize, len: usize) -> Result<Sge> {
        check_range("the indirect key", offset, len, self.len)?;
        Sge::new(offset as u64, len, self.key)
    }

    /// What a peer needs to reach it.
    #[doc(alias = "rkey")]
    pub fn remote(&self) -> RemoteRegion {
        RemoteRegion { address: 0, len: self.len as u64, key: self.key }
    }
}

fn entry(pd: &Pd, mr: &Mr, range: &Range<usize>, access: Access) -> Result<Klm> {
    pd.device().check_same(mr.pd().device(), "a piece of the indirect key")?;
    if mr.pd().number() != pd.number() {
        return Err(Error::invalid("a piece of the indirect key belongs to another protection domain"));
    }
    // The adapter takes a peer's rights from the outer key alone, as it does for a memory window.
    let lacking = access - mr.access() - Access::RELAXED_ORDERING;
    if !lacking.is_empty() {
        return Err(Error::invalid(format!(
            "a piece of the indirect key is of a region without {lacking:?}"
        )));
    }
    if range.is_empty() {
        return Err(Error::invalid(format!("the piece {range:?} of the indirect key is empty")));
    }
    mr.sge(range.start, range.len()).map(klm)
}
