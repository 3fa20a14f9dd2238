//! The queue pair on this end of a handshake, of either layer.

use prm_layouts::values::{QpState, QpType};

use super::executor::Executor;
use super::handshake::{FailOnDrop, Handshake};
use super::parameters::Negotiated;
use crate::address::{ConnectOptions, Endpoint};
use crate::error::{Error, Result};
use crate::queue::SendQueue;
use crate::raw::qp::Qp;
use crate::transport::QueuePair;
use crate::transport::qp_type::Connected;
use crate::values::Access;

/// An RC or UC queue pair of either layer: [`RcQp`](crate::RcQp), [`UcQp`](crate::UcQp) or [`raw::Qp`](Qp). No other
/// type can implement it.
pub trait Connectable: Sealed {}

impl Connectable for Qp {}
impl<T: Connected> Connectable for QueuePair<T> {}

/// Not exported, so that other crates cannot implement [`Connectable`].
pub trait Sealed: Send {
    fn local_qp(&mut self) -> Result<LocalQp<'_>>;
}

impl Sealed for Qp {
    fn local_qp(&mut self) -> Result<LocalQp<'_>> {
        Ok(LocalQp { qp: self, send: None })
    }
}

impl<T: Connected> Sealed for QueuePair<T> {
    fn local_qp(&mut self) -> Result<LocalQp<'_>> {
        self.pair.check_running()?;
        Ok(LocalQp { qp: &mut self.pair.qp, send: Some(&mut self.pair.send) })
    }
}

/// The parts of a [`Connectable`] that a handshake uses.
#[derive(Debug)]
pub struct LocalQp<'a> {
    pub(super) qp: &'a mut Qp,
    /// The safe layer's send queue, which refuses posts until it is opened.
    send: Option<&'a mut SendQueue>,
}

impl LocalQp<'_> {
    /// The largest MTU and depths that `options` and the adapter allow. Both depths fit a byte.
    pub(super) fn limits(&self, options: &ConnectOptions) -> Result<Negotiated> {
        const LOG_MAX_DEPTH: u8 = 7;
        if !self.qp.is_connected_transport()
            || !matches!(self.qp.commanded_state(), QpState::RST | QpState::INIT)
        {
            let message =
                format!("QP {} is not an RC or UC queue pair that waits to be connected", self.qp.number());
            return Err(Error::invalid(message).with_advice("drain and reset it, or make a new one"));
        }
        let caps = self.qp.pd().device().caps().general();
        let mtu = options.mtu(self.qp.local_address().port.active_mtu, options.max_mtu)?;
        if self.qp.service() == QpType::UC {
            return Ok(Negotiated { mtu, initiator_depth: 0, responder_resources: 0 });
        }
        Ok(Negotiated {
            mtu,
            initiator_depth: options.initiator_depth.min(1 << caps.log_max_ra_req_qp().min(LOG_MAX_DEPTH)),
            responder_resources: options
                .responder_resources
                .min(1 << caps.log_max_ra_res_qp().min(LOG_MAX_DEPTH)),
        })
    }

    /// Moves the queue pair to RTS. It stays in INIT if the future is dropped, as it awaits only the path lookup.
    pub(super) async fn connect(
        &mut self,
        handshake: &Handshake<impl Executor>,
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
        let pending = self.qp.begin_connect(peer, &options)?;
        let (pending, path) =
            handshake.run_blocking(move || pending.resolve_path().map(|path| (pending, path))).await?;
        self.qp.finish_connect(&pending, path)?;
        self.send.iter_mut().for_each(|queue| queue.open());
        Ok(FailOnDrop::new(self.qp.error_trigger()))
    }
}
