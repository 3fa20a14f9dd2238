//! The checks that the commands of send queues (SQ) and receive queues (RQ) share.

use prm_layouts::ifc::Wq;
use prm_layouts::values::{TimestampFormat, WqState};

use crate::config::Config;
use crate::description::Description;
use crate::device::objects::{KERNEL_UID, Kind, Reference};
use crate::device::platform::has_timestamps;
use crate::syndrome::{Outcome, refusals, require};

refusals! {
    NOT_RESET = 0x8601, BAD_PARAM, "an SQ or RQ must be created in state 0 (reset)";
    WQ_TYPE = 0x8602, BAD_PARAM, "an SQ must be cyclic, an RQ cyclic or striding, and neither can have signatures";
    SIZE = 0x8603, BAD_PARAM, "the queue is larger than log_max_wq_sz allows";
    STRIDE = 0x8604, BAD_PARAM, "log_wq_stride is a plain logarithm: 6 for an SQ, 4 to 9 for an RQ, 5 for a striding RQ";
    STRIDES = 0x8605, BAD_PARAM, "a striding RQ has 8 to 65,536 strides in a WQE, of 64 to 8,192 bytes each";
    FEATURE = 0x8606, BAD_PARAM, "the queue asks for a feature that is not advertised";
    TIS_LIST = 0x8607, BAD_PARAM, "tis_lst_sz must be 1; only the kernel's control queues have no TIS";
    STATE = 0x8608, BAD_RES_STATE, "the state given is not the queue's, or the new state cannot follow it";
    NOT_STRIDING = 0x860a, BAD_PARAM, "a striding RQ needs the capability striding_rq, and for fewer than 512 strides ext_stride_num_range";
    FIELD = 0x8609, BAD_PARAM, "modify_bitmask selects a field that cannot be changed";
}

pub(super) fn check_wq(
    wq: &Wq,
    state: WqState,
    timestamps: TimestampFormat,
    config: &Config,
    adapter: &Description,
) -> Outcome {
    require(state == WqState::RST, NOT_RESET)?;
    require(!wq.wq_signature(), WQ_TYPE)?;
    require(!wq.shampo_enable() && !wq.cd_slave() && has_timestamps(config, timestamps), FEATURE)?;
    require(wq.log_wq_sz() <= adapter.general.log_max_wq_sz(), SIZE)
}

/// The way back from an error is through reset.
pub(super) fn check_transition(present: WqState, from: WqState, to: WqState) -> Outcome {
    require(from == present && to.name().is_some() && (from, to) != (WqState::ERR, WqState::RDY), STATE)
}

/// Linux names no PD for its queue that drops frames, nor on InfiniBand for the one that tests write-combining.
pub(super) fn allow_kernel_without_pd(uses: &mut Vec<Reference>, uid: u16) {
    uses.retain(|&used| used != (Kind::Pd, 0) || uid != KERNEL_UID);
}
