//! This end of a handshake: a queue pair of either layer.

use prm_layouts::values::{QpState, QpType};

use super::Negotiated;
use crate::queue::SendQueue;
use crate::raw::Qp;
use crate::raw::qp::ErrorTrigger;
use crate::{Access, ConnectOptions, Endpoint, Error, RcQp, Result};

/// An RC queue pair of either layer: [`RcQp`] or [`raw::Qp`](Qp). No other type can implement it.
pub trait Connectable: Sealed {}

impl Connectable for Qp {}
impl Connectable for RcQp {}

/// Not exported, so that other crates cannot implement [`Connectable`].
pub trait Sealed: Send {
    fn local_qp(&mut self) -> LocalQp<'_>;
}

impl Sealed for Qp {
    fn local_qp(&mut self) -> LocalQp<'_> {
        LocalQp { qp: self, send: None }
    }
}

impl Sealed for RcQp {
    fn local_qp(&mut self) -> LocalQp<'_> {
        LocalQp { qp: &mut self.pair.qp, send: Some(&mut self.pair.send) }
    }
}

#[derive(Debug)]
pub struct LocalQp<'a> {
    pub(super) qp: &'a mut Qp,
    send: Option<&'a mut SendQueue>,
}

impl LocalQp<'_> {
    /// The most that it can agree to. Both depths fit a byte.
    pub(super) fn limits(&self, options: &ConnectOptions) -> Result<Negotiated> {
        const LOG_DEEPEST: u8 = 7;
        if self.qp.service() != QpType::RC
            || !matches!(self.qp.commanded_state(), QpState::RST | QpState::INIT)
        {
            let message =
                format!("QP {} is not an RC queue pair that waits to be connected", self.qp.number());
            return Err(Error::invalid(message).with_advice("drain and reset it, or make a new one"));
        }
        let caps = self.qp.pd().device().caps().general();
        Ok(Negotiated {
            mtu: options.mtu(self.qp.local_address().port.active_mtu, options.max_mtu)?,
            initiator_depth: options.initiator_depth.min(1 << caps.log_max_ra_req_qp().min(LOG_DEEPEST)),
            responder_resources: options
                .responder_resources
                .min(1 << caps.log_max_ra_res_qp().min(LOG_DEEPEST)),
        })
    }

    /// Connects it on these terms. Until the result is [kept](FailOnDrop::disarm), dropping that stops it again.
    pub(super) fn connect(
        &mut self,
        peer: &Endpoint,
        options: &ConnectOptions,
        terms: Negotiated,
    ) -> Result<FailOnDrop> {
        let mut options = ConnectOptions {
            max_mtu: terms.mtu,
            initiator_depth: terms.initiator_depth.max(1),
            responder_resources: terms.responder_resources.max(1),
            ..*options
        };
        if terms.responder_resources == 0 {
            options.remote_access -= Access::REMOTE_READ | Access::REMOTE_ATOMIC;
        }
        self.qp.connect(peer, &options)?;
        self.send.iter_mut().for_each(|queue| queue.open());
        Ok(FailOnDrop(self.qp.error_trigger(), false))
    }
}

/// A queue pair that has been connected, in a handshake that may yet fail.
pub(super) struct FailOnDrop(ErrorTrigger, bool);

impl FailOnDrop {
    pub(super) fn disarm(mut self) -> ErrorTrigger {
        self.1 = true;
        self.0.clone()
    }
}

impl Drop for FailOnDrop {
    fn drop(&mut self) {
        if !self.1 {
            self.0.fail_qp();
        }
    }
}
