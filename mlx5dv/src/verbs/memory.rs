//! The memory of a verbs region, for the safe layer.

use super::{Pointer, adopt_mr};
use crate::error::{Error, Result};
use crate::memory::{Buffer, HostMemory, Memory, Mr, Pd, Register};
use crate::values::Access;

/// The memory of an `ibv_mr`, on which a [`Region`](crate::Region::from_memory) or a
/// [`Pool`](crate::Pool::from_memory) of the same protection domain can stand. They use its key, and register nothing.
///
/// Verbs does not tell a region's rights, and they stay as they are. Give `from_memory` no more than it has. Nor
/// does it tell whether the region is on demand: see [`Mr::on_demand`] before you use such a one as local data.
#[derive(Debug)]
pub struct AdoptedMemory(Mr);

/// Takes over the memory of an `ibv_mr` of that protection domain.
///
/// # Errors
/// As for [`adopt_mr`]; `InvalidInput` also if the region has no host address.
///
/// # Safety
/// As for [`adopt_mr`]. The memory is initialised and writable, and nothing else in the process uses it until the
/// result, and all that stands on it, has been dropped. Under a pool, no peer uses it either.
pub unsafe fn adopt_memory(pd: &Pd, mr: impl Pointer<Mr>) -> Result<AdoptedMemory> {
    // SAFETY: the caller makes the same promises.
    let mr = unsafe { adopt_mr(pd, mr)? };
    mr.host_pointer()
        .map(|_| AdoptedMemory(mr))
        .ok_or_else(|| Error::invalid("the ibv_mr has no host address"))
}

impl Register for AdoptedMemory {
    fn byte_len(&self) -> usize {
        self.0.len()
    }

    unsafe fn register(&mut self, pd: &Pd, access: Access) -> Result<Mr> {
        pd.device().check_same(self.0.pd().device(), "the ibv_mr")?;
        if pd.number() != self.0.pd().number() {
            return Err(Error::invalid(format!("the ibv_mr is not of protection domain {}", pd.number())));
        }
        self.0.part(0, self.0.len(), access)
    }
}

impl Memory for AdoptedMemory {
    type Buffer = Buffer;
}

impl HostMemory for AdoptedMemory {}
