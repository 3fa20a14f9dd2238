//! Indirect (KLM) keys, which make scattered memory look like one range.

use std::ops::Range;
use std::sync::Arc;

use prm_layouts::ids::MemoryKey;
use prm_layouts::ifc::{CreateMkeyIn, Klm};
use prm_layouts::umr::LIST_ALIGNMENT;
use prm_layouts::values::AccessMode;
use zerocopy::IntoBytes;

use crate::device::{Object, limit_of};
use crate::error::{Error, Result};
use crate::memory::{Mr, Pd, RemoteRegion, Sge, check_range, key};
use crate::values::Access;

/// One key over pieces of several regions, whose addresses count from 0. Clones share it.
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
        let log_limit = device.caps().general().log_max_klm_list_size();
        if log_limit == 0 {
            return Err(Error::unsupported(format!(
                "{} has no indirect keys (log_max_klm_list_size)",
                device.name()
            )));
        }
        let mailbox_limit = (devx_cmds::MAX_MAILBOX_BYTES - size_of::<CreateMkeyIn>()) / size_of::<Klm>();
        let limit = (mailbox_limit - mailbox_limit % LIST_ALIGNMENT).min(limit_of(log_limit));
        if !(1..=limit).contains(&pieces.len()) {
            return Err(Error::invalid(format!(
                "an indirect key has 1 to {limit} pieces, not {}",
                pieces.len()
            )));
        }
        let mut list =
            pieces.iter().map(|(mr, range)| entry(pd, mr, range, access)).collect::<Result<Vec<Klm>>>()?;
        let len: usize = pieces.iter().map(|(_, range)| range.len()).sum();
        list.resize(pieces.len().next_multiple_of(LIST_ALIGNMENT), Klm::default());

        let mut command = CreateMkeyIn::default();
        command.set_translations_octword_actual_size(pieces.len() as u32);
        let context = command.memory_key_mkey_entry_mut();
        context.set_access_mode_1_0(AccessMode::KLM.0)?.set_translations_octword_size(list.len() as u32);
        // UCX sets neither of these, and rdma-core and Linux never the first without the second.
        context.set_en_rinval(is_invalidatable).set_umr_en(is_invalidatable);

        // SAFETY: the key reaches only what the regions allow, and keeps them registered.
        let (mut object, key) = unsafe { key::create(pd, command, list.as_bytes(), len, access)? };
        object.keep_alive(pieces.iter().map(|(mr, _)| (*mr).clone()).collect::<Vec<Mr>>());
        Ok(Self { _object: Arc::new(object), key, len })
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
    let sge = mr.sge(range.start, range.len())?;
    Ok(*Klm::default().set_byte_count(sge.len() as u32).set_mkey(sge.key()).set_address(sge.address()))
}
