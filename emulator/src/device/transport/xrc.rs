//! XRC shared receive queues. Linux makes one as a placeholder, and does not load without it.
//!
//! They are checked and kept, but there is no XRC transport, so nothing ever arrives in one.

use prm_layouts::FieldError;
use prm_layouts::ifc::{CmdHcaCap, CreateXrcSrqIn};
use prm_layouts::wqe::UNIT;

use crate::device::command::Command;
use crate::device::limits;
use crate::device::memory::Memory;
use crate::device::objects::{Kind, Objects};
use crate::device::queues::memory::RingSource;
use crate::syndrome::{Outcome, refusals, require};

refusals! {
    SHAPE = 0x8701, BAD_PARAM, "the XRC SRQ's WQEs are too large, or it is in a UMEM, which is not modelled";
}

pub(super) fn advertise(page: &mut CmdHcaCap) -> Result<(), FieldError> {
    // mlx5_ib does not load without this bit, though there is no XRC transport.
    page.set_xrc(true).set_log_max_xrcd(Kind::XrcDomain.log_max())?;
    Ok(())
}

pub(in crate::device) fn create_srq(cmd: &mut Command, objects: &mut Objects, memory: &Memory) -> Outcome {
    let input = cmd.input::<CreateXrcSrqIn>()?;
    let context = input.xrc_srq_context_entry();
    let stride = UNIT << context.log_rq_stride();
    require(stride <= limits::MAX_RECEIVE_WQE && !input.xrc_srq_umem_valid(), SHAPE)?;
    let source = RingSource {
        umem: None,
        pages: cmd.tail::<CreateXrcSrqIn>(),
        log_page_size: context.log_page_size(),
        page_offset: context.page_offset(),
    };
    require(context.log_page_size() < u32::BITS as u8, SHAPE)?;
    source.region(memory, stride << context.log_xrc_srq_size())?;
    let uses =
        [(Kind::Pd, context.pd().get()), (Kind::Cq, context.cqn().get()), (Kind::XrcDomain, context.xrcd())];
    let number = objects.create(Kind::XrcSrq, cmd.uid, &uses)?;
    cmd.reply_number(number)
}
