//! Raw rings on the queues that libmlx5 has made.

use std::ptr::NonNull;

use prm_layouts::cqe::{Cqe, OpOwn};
use prm_layouts::doorbell::record;
use prm_layouts::ids::Qpn;
use prm_layouts::values::CqeOpcode;

use super::Pointer;
use super::objects::check_context;
use super::pointer::not_null;
use crate::backend::libmlx5::{direct_view, sys};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::raw::{
    CompletionRing, CompletionRingParts, QpRings, ReceiveRing, ReceiveRingParts, RegisterKind, SendRing,
    SendRingParts,
};

/// Whose the doorbell register of an adopted queue pair is. Verbs does not tell, so the caller must.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Doorbell {
    /// libmlx5 may share it with other queue pairs, so it is only given 8-byte doorbells.
    #[default]
    Shared,
    /// The queue pair is the only one of its thread domain (`ibv_alloc_td`), so a lone WQE goes by BlueFlame.
    #[doc(alias = "ibv_alloc_td")]
    ThreadDomain,
}

fn used(name: &str) -> Error {
    Error::invalid(format!("the {name} has been used through verbs, which keeps its counts to itself"))
        .with_advice("adopt it before anything is posted, receives included")
}

/// # Safety
/// `record` is a live doorbell record.
unsafe fn count_at(record: NonNull<u8>, offset: usize) -> u32 {
    // SAFETY: both words lie within the record, and are aligned.
    unsafe { record.add(offset).cast::<u32>().read_volatile() }
}

/// The rings of an `ibv_qp` on which nothing has been posted. Verbs still connects, modifies and destroys it.
///
/// Its completion queues must be [adopted](adopt_cq) too. libmlx5 lets small messages arrive in their CQEs, and
/// polling copies them to where they were asked for.
///
/// # Errors
/// As for [`adopt_pd`](super::adopt_pd); `InvalidInput` also if it has no send queue, or something has been posted.
///
/// # Safety
/// The queue pair outlives the rings, and nothing is posted to it through verbs. It has no WQE signatures
/// (`MLX5_QP_SIGNATURE`), and `doorbell` is true of it.
#[doc(alias = "mlx5dv_init_obj")]
pub unsafe fn adopt_qp(device: &Device, qp: impl Pointer<QpRings>, doorbell: Doorbell) -> Result<QpRings> {
    let qp = not_null::<sys::ibv_qp>(qp, "ibv_qp")?.as_ptr();
    // SAFETY: the caller vouches for the QP, and libmlx5 for what it tells of it.
    unsafe {
        let symbols = check_context(device, (*qp).context, "ibv_qp")?.symbols;
        let view = direct_view!(symbols, qp, MLX5DV_OBJ_QP, mlx5dv_qp, qp);
        let view = view.map_err(|refusal| refusal.of("look into the ibv_qp"))?;
        if view.sq.wqe_cnt == 0 {
            return Err(Error::invalid("the ibv_qp has no send queue"));
        }
        let record = not_null(view.dbrec, "doorbell record")?;
        if count_at(record, record::SEND) != 0 || count_at(record, record::RECEIVE) != 0 {
            return Err(used("ibv_qp"));
        }
        let send = SendRing::from_raw_parts(SendRingParts {
            qpn: Qpn::new((*qp).qp_num)?,
            ring: not_null(view.sq.buf, "send ring")?,
            blocks: view.sq.wqe_cnt,
            max_wqe_bytes: device.caps().general().max_wqe_sz_sq().into(),
            record,
            register: not_null(view.bf.reg, "doorbell register")?,
            register_kind: match (doorbell, view.bf.size as usize) {
                (Doorbell::ThreadDomain, half @ 1..) => RegisterKind::BlueFlame { half },
                // Verbs does not tell how the register is mapped, and fences do no harm to a non-cached one.
                _ => RegisterKind::WriteCombining { half: 0 },
            },
        })?;
        let (slots, stride) = (view.rq.wqe_cnt, view.rq.stride as usize);
        let receive = NonNull::new(view.rq.buf.cast()).filter(|_| slots > 0);
        let receive =
            receive.map(|ring| ReceiveRing::from_raw_parts(ReceiveRingParts { ring, slots, stride, record }));
        Ok(QpRings { send: send.with_atomics(device.atomics()), receive: receive.transpose()? })
    }
}

/// The ring of an `ibv_cq` on which nothing has completed. Verbs still destroys it.
///
/// # Errors
/// As for [`adopt_pd`](super::adopt_pd); `InvalidInput` also if something has completed on it.
///
/// # Safety
/// The queue outlives the ring, and is not polled or resized through verbs. It neither compresses its CQEs nor
/// ignores overruns, and nothing completes on it during this call.
#[doc(alias = "mlx5dv_init_obj")]
pub unsafe fn adopt_cq(device: &Device, cq: impl Pointer<CompletionRing>) -> Result<CompletionRing> {
    let cq = not_null::<sys::ibv_cq>(cq, "ibv_cq")?.as_ptr();
    // SAFETY: the caller vouches for the CQ, and libmlx5 for what it tells of it.
    unsafe {
        let symbols = check_context(device, (*cq).context, "ibv_cq")?.symbols;
        let view = direct_view!(symbols, cq, MLX5DV_OBJ_CQ, mlx5dv_cq, cq);
        let view = view.map_err(|refusal| refusal.of("look into the ibv_cq"))?;
        let (ring, stride) = (not_null::<u8>(view.buf, "completion ring")?, view.cqe_size as usize);
        let first = ring.add(stride.saturating_sub(size_of::<Cqe>()) + OpOwn::OFFSET).read_volatile();
        if OpOwn::from_bits(first).opcode() != CqeOpcode::INVALID {
            return Err(used("ibv_cq"));
        }
        let record = not_null(view.dbrec, "doorbell record")?;
        CompletionRing::from_raw_parts(CompletionRingParts { ring, slots: view.cqe_cnt, stride, record })
    }
}
