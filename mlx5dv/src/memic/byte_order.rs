//! Finds the byte order of MEMIC operations. It is a firmware setting, and no capability reports it.

use std::fmt;
use std::sync::PoisonError;

use devx_cmds::caps::MemicOp;

use super::{DeviceMemory, Word};
use crate::{Device, Result};

/// The order of the bytes of a value in device memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ByteOrder {
    /// Most significant first, as on ConnectX-7 by default.
    Big,
    /// Least significant first.
    Little,
}

impl fmt::Display for ByteOrder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Big { "big-endian" } else { "little-endian" })
    }
}

impl ByteOrder {
    /// This host's.
    pub const HOST: Self = if cfg!(target_endian = "big") { Self::Big } else { Self::Little };

    /// The adapter's, which is probed the first time. With no operation wider than a byte, it is the host's.
    pub(super) fn probed(device: &Device) -> Result<Option<Self>> {
        let mut known = device.memic_order_slot().lock().unwrap_or_else(PoisonError::into_inner);
        let order = known.map_or_else(|| Self::probe(device), Ok)?;
        Ok(*known.insert(order))
    }

    fn probe(device: &Device) -> Result<Option<Self>> {
        let caps = DeviceMemory::caps_of(device)?;
        let wide = |op| {
            caps.widths(op).iter().rfind(|width| (2..=size_of::<u64>()).contains(width)).map(|it| (op, it))
        };
        let Some((op, width)) = wide(MemicOp::Increment).or(wide(MemicOp::TestAndSet)) else {
            return Ok(Some(Self::HOST));
        };
        for order in [Self::Big, Self::Little] {
            let scratch = DeviceMemory::allocate(device, size_of::<u64>(), 1, Some(order))?;
            let holds = match width {
                2 => holds::<u16>(scratch, op),
                4 => holds::<u32>(scratch, op),
                _ => holds::<u64>(scratch, op),
            };
            match holds {
                Ok(true) => return Ok(Some(order)),
                Ok(false) => {}
                // Without the means to map an operation there are none, and copying still works.
                Err(error)
                    if matches!(
                        error.kind(),
                        crate::ErrorKind::MissingLibrary | crate::ErrorKind::Unsupported
                    ) =>
                {
                    return Ok(Some(Self::HOST));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }
}

/// Whether the operation gives the right result in the order that `scratch` assumes.
fn holds<T: Word>(mut scratch: DeviceMemory, op: MemicOp) -> Result<bool> {
    let expected = if op == MemicOp::Increment {
        // Only a carry shows the order.
        scratch.store_exclusive(0, T::from(u8::MAX))?;
        scratch.map_increment()?.at::<T>(0)?.add(T::from(1));
        u64::from(u8::MAX) + 1
    } else {
        scratch.map_test_and_set()?.at::<T>(0)?.test_and_set();
        1
    };
    Ok(scratch.load::<T>(0)?.into() == expected)
}
