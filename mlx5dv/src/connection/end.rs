//! This end of a handshake: a queue pair of either layer.

use prm_layouts::values::{QpState, QpType};

use super::Negotiated;
use crate::address::{ConnectOptions, Endpoint};
use crate::error::{Error, Result};
use crate::queue::SendQueue;
use crate::raw::Qp;
use crate::raw::qp::Fuse;
use crate::transport::RcQp;
use crate::values::Access;

/// A reliable queue pair of either layer: [`RcQp`] or [`raw::Qp`](Qp).
pub trait Connectable {
    #[doc(hidden)]
    fn end(&mut self) -> End<'_>;
}

impl Connectable for Qp {
    fn end(&mut self) -> End<'_> {
        End { qp: self, send: None }
    }
}

impl Connectable for RcQp {
    fn end(&mut self) -> End<'_> {
        End { qp: &mut self.pair.qp, send: Some(&mut self.pair.send) }
    }
}

#[derive(Debug)]
pub struct End<'a> {
    pub(super) qp: &'a mut Qp,
    send: Option<&'a mut SendQueue>,
}

impl End<'_> {
    /// The most that it can agree to. Both depths fit a byte.
    pub(super) fn terms(&self, options: &ConnectOptions) -> Result<Negotiated> {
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

    /// Connects it on these terms. Until the result is [kept](Attempt::keep), dropping that stops it again.
    pub(super) fn connect(
        &mut self,
        peer: &Endpoint,
        options: &ConnectOptions,
        terms: Negotiated,
    ) -> Result<Attempt> {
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
        Ok(Attempt(self.qp.fuse(), false))
    }
}

/// A queue pair that has been connected, in a handshake that may yet fail.
pub(super) struct Attempt(Fuse, bool);

impl Attempt {
    pub(super) fn keep(mut self) -> Fuse {
        self.1 = true;
        self.0.clone()
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        if !self.1 {
            self.0.blow();
        }
    }
}
