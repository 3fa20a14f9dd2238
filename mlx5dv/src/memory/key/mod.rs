//! Memory keys that are made through DevX, and what they all have in common.

mod error;
mod indirect;
mod mapping;
mod signature;
mod signed;
mod state;
mod strided;
mod umr;

use std::sync::atomic::{AtomicU8, Ordering};

use devx_cmds::Request;
use prm_layouts::ids::{MemoryKey, Qpn};
use prm_layouts::ifc::{CreateMkeyIn, Klm};
use prm_layouts::umr::LIST_ALIGNMENT;

pub use self::error::{KeyError, SignatureCheckError};
pub use self::indirect::IndirectKey;
pub use self::mapping::{Interleave, Mapping};
pub use self::signature::{
    BlockSize, Escape, Seed, Signature, SignatureError, SignatureField, Signatures, T10Dif,
};
pub(crate) use self::signed::SignedKeys;
pub(crate) use self::state::{Admitted, Change, KeyState, QueueId, Remapping};
pub use self::strided::Strided;
pub use self::umr::{UmrKey, UmrKeyBuilder};
use super::{Pd, Sge};
use crate::device::{Device, Object, limit_of};
use crate::error::{Error, Result};
use crate::values::Access;

/// The most entries that one UMR can give a key, as it counts them in 16 bits.
pub(crate) const MAX_KEY_ENTRIES: usize = u16::MAX as usize / LIST_ALIGNMENT * LIST_ALIGNMENT;

/// The most entries of an indirect key on this adapter.
fn list_limit(device: &Device) -> Result<usize> {
    match device.caps().general().log_max_klm_list_size() {
        0 => {
            Err(Error::unsupported(format!("{} has no indirect keys (log_max_klm_list_size)", device.name())))
        }
        log => Ok(limit_of(log)),
    }
}

fn klm(sge: Sge) -> Klm {
    *Klm::default().set_byte_count(sge.len() as u32).set_mkey(sge.key()).set_address(sge.address())
}

/// Completes `command` with the domain, the rights and the length, and sends it with `list`. Addresses under the
/// key count from 0.
///
/// # Safety
/// The adapter may do what `access` allows with the memory that the command names, for as long as the result lives.
pub(super) unsafe fn create(
    pd: &Pd,
    mut command: CreateMkeyIn,
    list: &[u8],
    len: usize,
    access: Access,
) -> Result<(Object, MemoryKey)> {
    // Firmware reuses an index at once, so the variant is what makes an old key fail.
    static VARIANT: AtomicU8 = AtomicU8::new(1);
    let (variant, access) = (VARIANT.fetch_add(1, Ordering::Relaxed), access.completed());
    let context = command.memory_key_mkey_entry_mut();
    context.set_pd(pd.number()).set_qpn(Qpn::MAX).set_mkey_7_0(variant).set_len(len as u64);
    context
        .set_lr(true)
        .set_lw(access.contains(Access::LOCAL_WRITE))
        .set_a(access.contains(Access::REMOTE_ATOMIC));
    context.set_rr(access.contains(Access::REMOTE_READ)).set_rw(access.contains(Access::REMOTE_WRITE));
    // SAFETY: the caller vouches for the memory.
    let (object, reply) = unsafe { Object::create(pd.device(), Request::new(command).with_bytes(list))? };
    Ok((object, MemoryKey::from_parts(reply.mkey_index(), variant)?))
}
