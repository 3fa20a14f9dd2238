//! Queue pairs that take a DMA memcpy. The steps are those of libmlx5 and UCX.

use devx_cmds::caps::Feature;
use prm_layouts::ifc::{Init2initQpIn, QpContextExtension};
use prm_layouts::values::{QpType, more_optional_param};
use prm_layouts::wqe::{MAX_SEGMENT_BYTES, MMO_OPAQUE_BYTES};
use zerocopy::IntoBytes;

use super::{Qp, QpBuilder};
use crate::error::{Error, Result};
use crate::memory::{Pd, Region};
use crate::request::DmaMemcpy;
use crate::values::Access;

/// Makes the opaque buffer, which the queue pair must keep.
pub(super) fn prepare(pd: &Pd, transport: QpType) -> Result<(DmaMemcpy, Region)> {
    let (device, caps) = (pd.device(), pd.device().caps().general());
    device.check_feature(Feature::DmaMemcpy)?;
    if !matches!(transport, QpType::RC | QpType::DCI) {
        return Err(Error::invalid(format!("a memcpy needs RC or a DC initiator, not {transport}")));
    }
    let max_len = match caps.log_dma_mmo_max_size() {
        0 => MAX_SEGMENT_BYTES as usize,
        log => 1 << log,
    };
    let opaque = Region::new(pd, MMO_OPAQUE_BYTES, Access::LOCAL_WRITE)?;
    Ok((DmaMemcpy::new(opaque.mr().sge(0, MMO_OPAQUE_BYTES)?, max_len)?, opaque))
}

impl QpBuilder<'_> {
    /// Lets it take a [memcpy](crate::Request::memcpy_sges), on RC or a DC initiator. It needs the capability
    /// `dma_mmo_qp` or `dma_mmo_sq`.
    #[doc(alias = "MLX5DV_QP_EX_WITH_MEMCPY")]
    pub fn memcpy(mut self) -> Self {
        self.has_memcpy = true;
        self
    }
}

impl Qp {
    /// What its memcpy requests need, if it was [made for them](QpBuilder::memcpy).
    pub fn memcpy(&self) -> Option<DmaMemcpy> {
        self.memcpy
    }

    /// Follows each transition to INIT. An adapter with only `dma_mmo_sq` needs nothing.
    pub(super) fn enable_memcpy(&self) -> Result<()> {
        if self.memcpy.is_none() || !self.pd.device().caps().general().dma_mmo_qp() {
            return Ok(());
        }
        let mut command = Init2initQpIn::default();
        command.set_qpn(self.number).set_qpc_ext(true).set_opt_param_mask_95_32(more_optional_param::MMO);
        let extension = *QpContextExtension::default().set_mmo(true);
        let request = devx_cmds::Request::new(command).with_bytes(extension.as_bytes());
        // SAFETY: the command names no memory.
        unsafe { self.object().modify(request) }.map(drop)
    }
}
