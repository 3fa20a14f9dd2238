//! The keys of a device that can have signatures. A SIG_ERR CQE can come on any completion queue, and names only its key.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use prm_layouts::ids::MemoryKey;
use prm_layouts::signature::SignatureErrorCqe;

use super::KeyState;
use crate::device::Device;
use crate::error::{Error, Result};

#[derive(Default)]
pub(crate) struct SignedKeys {
    /// The last such key that has had each index, with its variant. One that is gone stays, as its CQE may still wait.
    by_index: BTreeMap<u32, (u8, Weak<KeyState>)>,
    /// Each completion queue that [forbids](Self::forbid) them has a clone.
    forbidden: Arc<()>,
}

impl SignedKeys {
    fn with<R>(device: &Device, visit: impl FnOnce(&mut Self) -> R) -> R {
        visit(&mut device.extension::<Mutex<Self>>().lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(super) fn insert(device: &Device, key: MemoryKey, state: &Arc<KeyState>) -> Result<()> {
        Self::with(device, |keys| {
            if Arc::strong_count(&keys.forbidden) > 1 {
                return Err(conflict());
            }
            keys.by_index.insert(key.index(), (key.variant(), Arc::downgrade(state)));
            Ok(())
        })
    }

    /// Keeps the device from having any for as long as the result lives. A peer chooses the queue pair, and so the
    /// completion queue, that gets a key's error, which could then overwrite a CQE where nothing checks for overrun.
    pub(crate) fn forbid(device: &Device) -> Result<Arc<()>> {
        Self::with(device, |keys| {
            let has_none = keys.by_index.values().all(|(_, state)| state.strong_count() == 0);
            has_none.then(|| keys.forbidden.clone()).ok_or_else(conflict)
        })
    }

    /// `None` if no such key has had that index, and `Some(None)` if the CQE's key is gone.
    fn find(device: &Device, cqe: &SignatureErrorCqe) -> Option<Option<Arc<KeyState>>> {
        let key = cqe.mkey();
        let (variant, state) = Self::with(device, |keys| keys.by_index.get(&key.index()).cloned())?;
        // Linux and libmlx5 go by the index alone, so an adapter may leave the variant out.
        Some(state.upgrade().filter(|_| [variant, 0].contains(&key.variant())))
    }

    /// Hands a CQE to its key, and says whether there is or was one.
    pub(crate) fn report(device: &Device, cqe: &SignatureErrorCqe) -> bool {
        Self::find(device, cqe).is_some_and(|state| state.is_none_or(|state| state.note_signature_error(cqe)))
    }

    /// Whether a CQE has outlived its key, and so that key's place in the queue.
    pub(crate) fn has_outlived_key(device: &Device, cqe: &SignatureErrorCqe) -> bool {
        Self::find(device, cqe).flatten().is_none()
    }
}

fn conflict() -> Error {
    Error::invalid(
        "a device cannot have both keys with signatures and a safe completion queue that ignores overrun",
    )
    .with_advice("open the adapter a second time for one of them")
}
