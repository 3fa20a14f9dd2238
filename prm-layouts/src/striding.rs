//! Striding receive queues, where one WQE's buffer takes many packets. From Linux's `device.h`.

use bitfield_struct::bitfield;

use crate::FieldError;
use crate::ifc::Wq;

const LOG_STRIDE_BYTES_BASE: u8 = 6;
const LOG_STRIDES_BASE: u8 = 9;
const LOG_STRIDES_MODULUS: u8 = 16;

/// What `byte_cnt` holds in the completions of a striding queue.
#[bitfield(u32, order = Msb)]
#[derive(PartialEq, Eq)]
pub struct StridingCount {
    /// No packet: the rest of the buffer was too small for the next one.
    #[inline]
    pub filler: bool,
    /// How many strides were used up.
    #[bits(15)]
    #[inline]
    pub strides: u16,
    /// The packet's length.
    #[inline]
    pub bytes: u16,
}

impl Wq {
    /// Log2 of the bytes in a stride.
    pub fn log_stride_bytes(&self) -> u8 {
        self.log_wqe_stride_size() + LOG_STRIDE_BYTES_BASE
    }

    /// Log2 of the strides in a WQE, from 1 to 16. The field holds it less 9, in two's complement.
    pub fn log_strides(&self) -> u8 {
        (self.log_wqe_num_of_strides() + LOG_STRIDES_BASE - 1) % LOG_STRIDES_MODULUS + 1
    }

    /// Sets what [`log_stride_bytes`](Self::log_stride_bytes) and [`log_strides`](Self::log_strides) read.
    pub fn set_strides(&mut self, log_stride_bytes: u8, log_strides: u8) -> Result<&mut Self, FieldError> {
        let count = match log_strides {
            1..=LOG_STRIDES_MODULUS => log_strides.wrapping_sub(LOG_STRIDES_BASE) % LOG_STRIDES_MODULUS,
            _ => u8::MAX,
        };
        self.set_log_wqe_stride_size(log_stride_bytes.wrapping_sub(LOG_STRIDE_BYTES_BASE))?
            .set_log_wqe_num_of_strides(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stride_counts_are_coded_as_linux_codes_them() {
        for (log_strides, code) in (3..=16).zip([10, 11, 12, 13, 14, 15, 0, 1, 2, 3, 4, 5, 6, 7]) {
            let mut wq = Wq::default();
            wq.set_strides(11, log_strides).unwrap();
            assert_eq!((wq.log_wqe_num_of_strides(), wq.log_wqe_stride_size()), (code, 5));
            assert_eq!((wq.log_strides(), wq.log_stride_bytes()), (log_strides, 11));
        }
        assert!(Wq::default().set_strides(5, 9).is_err());
        assert!(Wq::default().set_strides(6, 17).is_err());
    }
}
