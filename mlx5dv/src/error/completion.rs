//! The error of a work request.

use std::fmt;
use std::sync::OnceLock;

use devx_cmds::explain;
use prm_layouts::cqe::ErrorCqe;
use prm_layouts::ids::Qpn;
use prm_layouts::values::CqeSyndrome;

/// Set by a back end that knows more about a failure than its CQE says. The error is `Copy`, so it cannot hold text.
pub(crate) static REASON_LOOKUP: OnceLock<fn(&ErrorCqe) -> Option<&'static str>> = OnceLock::new();

/// A request that failed. Its queue pair is now in the error state, and flushes all later requests. A DC target
/// goes on serving.
///
/// `Display` and `Debug` say what failed, which side is at fault and what to try. An emulator in this process adds
/// its own reason.
#[doc(alias = "ibv_wc_status")]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct CompletionError {
    pub(crate) cqe: ErrorCqe,
    pub(crate) tag: u64,
}

impl CompletionError {
    /// The class of the failure, which verbs reports as the `status`.
    #[doc(alias("status", "ibv_wc_status", "ibv_wc_status_str"))]
    pub fn syndrome(&self) -> CqeSyndrome {
        self.cqe.syndrome()
    }

    /// Whether the request never ran, because an earlier one failed or the queue pair was stopped.
    #[doc(alias = "IBV_WC_WR_FLUSH_ERR")]
    pub fn is_flush(&self) -> bool {
        self.syndrome() == CqeSyndrome::WR_FLUSH_ERR
    }

    /// The request's tag (`wr_id`).
    #[doc(alias = "wr_id")]
    pub fn tag(&self) -> u64 {
        self.tag
    }

    /// The queue pair.
    #[doc(alias = "qp_num")]
    pub fn qpn(&self) -> Qpn {
        self.cqe.qpn()
    }

    /// The whole entry, as the adapter wrote it.
    #[doc(alias("vendor_err", "mlx5_err_cqe"))]
    pub fn cqe(&self) -> &ErrorCqe {
        &self.cqe
    }
}

impl fmt::Display for CompletionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let failure = explain::error_cqe(&self.cqe);
        let reason = REASON_LOOKUP.get().and_then(|lookup| lookup(&self.cqe));
        let failure = reason.into_iter().fold(failure, |it, why| it.with_reason(why));
        write!(f, "request {}: {failure}", self.tag)
    }
}

// `unwrap`, and a `main` that returns it in a box, print with `Debug`.
impl fmt::Debug for CompletionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for CompletionError {}
