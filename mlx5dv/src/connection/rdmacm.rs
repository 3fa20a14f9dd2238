//! The handshake through the kernel's connection manager, which says what a verbs QP would be given. We give the
//! same to ours.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use devx_cmds::Errno;
use prm_layouts::ids::Qpn;
use prm_layouts::values::Mtu;

use super::established::{ControlChannel, Established};
use super::listener::Responder as AnyResponder;
use super::local_qp::{FailOnDrop, LocalQp};
use super::{Ending, Incoming, Negotiated, Parameters};
use crate::backend::Refusal;
use crate::backend::libmlx5::sys;
use crate::backend::rdmacm::{Event, Id, Offer};
use crate::deadline::Deadline;
use crate::{ConnectOptions, Endpoint, Error, ErrorKind, Gid, GidSelector, PathOptions, Result};

// Reasons for a rejection, as in Linux's ib_cm.h.
const REJECTED_BY_TIMEOUT: i32 = 4;
const NO_LISTENER: i32 = 8;
const REJECTED_BY_PROGRAM: i32 = 28;

impl ControlChannel for Id {
    fn read_ending(&self) -> Option<Ending> {
        match self.event().map(|event| event.map(|event| event.kind)) {
            Ok(Some(sys::RDMA_CM_EVENT_DISCONNECTED | sys::RDMA_CM_EVENT_TIMEWAIT_EXIT)) => {
                Some(Ending::Disconnected)
            }
            Ok(Some(sys::RDMA_CM_EVENT_DEVICE_REMOVAL | sys::RDMA_CM_EVENT_REJECTED)) | Err(_) => {
                Some(Ending::Lost)
            }
            Ok(_) => None,
        }
    }

    fn notify_disconnect(&self) {
        // It fails only if the connection has gone already.
        let _ = self.disconnect();
    }
}

/// A handshake under way.
struct Exchange {
    id: Id,
    peer: SocketAddr,
    deadline: Deadline,
    timeout: Duration,
}

impl Exchange {
    fn new(id: Id, peer: SocketAddr, timeout: Duration) -> Self {
        Self { id, peer, deadline: Deadline::after(timeout), timeout }
    }

    fn failure(&self, refusal: Refusal) -> Error {
        let advice = "librdmacm needs an address that is routed through an RDMA adapter";
        let error = refusal.of(format_args!("connect to {}", self.peer));
        error.advice_for(Errno::ENODEV, advice).advice_for(Errno::EADDRNOTAVAIL, advice)
    }

    /// Makes a call, and waits for the event that says that it has succeeded.
    fn step(
        &mut self,
        call: impl FnOnce(&mut Id, Duration) -> Result<(), Refusal>,
        wanted: sys::rdma_cm_event_type,
    ) -> Result<Event> {
        call(&mut self.id, self.deadline.left()).map_err(|refusal| self.failure(refusal))?;
        loop {
            match self.id.event().map_err(|refusal| self.failure(refusal))? {
                Some(event) if event.kind == wanted => return Ok(event),
                Some(event) => return Err(self.unwanted(event)),
                None if self.deadline.readable(&self.id)? => {}
                None => return Err(Error::silent(self.peer, self.timeout)),
            }
        }
    }

    fn unwanted(&self, event: Event) -> Error {
        let of = |kind, what: &str| Error::new(kind, format!("the peer at {} {what}", self.peer));
        match (event.kind, event.status) {
            (sys::RDMA_CM_EVENT_REJECTED, REJECTED_BY_PROGRAM) => {
                Error::rejected(self.peer, event.private_data)
            }
            (sys::RDMA_CM_EVENT_REJECTED, NO_LISTENER) => of(ErrorKind::ConnectionRefused, "does not listen"),
            (sys::RDMA_CM_EVENT_REJECTED, REJECTED_BY_TIMEOUT) => {
                of(ErrorKind::ConnectionReset, "has given up")
            }
            (sys::RDMA_CM_EVENT_REJECTED, reason) => {
                of(ErrorKind::ConnectionRefused, &format!("refused, for InfiniBand's reason {reason}"))
            }
            (_, status @ ..0) => self.failure(Errno(status.saturating_neg()).into()),
            (kind, _) => {
                of(ErrorKind::ConnectionReset, &format!("broke off the handshake (rdma_cm event {kind})"))
            }
        }
    }

    /// Checks that the kernel has chosen the queue pair's adapter and port.
    fn check_adapter(&self, local: &LocalQp<'_>) -> Result<()> {
        let own = (local.qp.pd().device().name().to_owned(), local.qp.local_address().port.number);
        match self.id.adapter() {
            Some(chosen) if chosen != own => Err(Error::invalid(format!(
                "{} is reached through port {} of {}, and the queue pair is on port {} of {}",
                self.peer, chosen.1, chosen.0, own.1, own.0
            ))
            .with_advice(
                "make the queue pair there: `Device::toward` and `Device::owning` find the adapter",
            )),
            _ => Ok(()),
        }
    }

    /// Connects the queue pair as the kernel says, within the depths of the peer's `event`.
    fn connect(
        &self,
        local: &mut LocalQp<'_>,
        options: &ConnectOptions,
        event: &Event,
    ) -> Result<(FailOnDrop, Negotiated)> {
        let [initial, receiving, sending] =
            [sys::IBV_QPS_INIT, sys::IBV_QPS_RTR, sys::IBV_QPS_RTS].map(|state| self.id.attributes(state));
        let known =
            |attributes: Result<sys::ibv_qp_attr, _>| attributes.map_err(|refusal| self.failure(refusal));
        let (partition, receiving, sending) =
            (known(initial)?.pkey_index, known(receiving)?, known(sending)?);
        let (address, mtu) = (receiving.ah_attr, Mtu(receiving.path_mtu as u8));
        let terms = local.limits(options)?.within(mtu, event.initiator_depth, event.responder_resources);
        if terms.mtu != mtu {
            let [path, own] = [mtu, terms.mtu].map(|mtu| mtu.bytes().unwrap_or(0));
            let message =
                format!("librdmacm has settled on an MTU of {path} bytes, and this end takes {own}");
            return Err(Error::invalid(message));
        }
        if partition != local.qp.partition() {
            let message =
                format!("{} is in the partition of index {partition}, and the queue pair is not", self.peer);
            return Err(Error::invalid(message).with_advice("make it with that `partition`"));
        }
        let mut path = PathOptions { service_level: address.sl, ..options.path };
        let gid = (address.is_global != 0).then(|| Gid(address.grh.dgid_bytes()));
        if gid.is_some() {
            let sys::ibv_global_route { flow_label, hop_limit, traffic_class, sgid_index, .. } = address.grh;
            local.qp.send_from(GidSelector::Index(sgid_index))?;
            path = PathOptions { flow_label, hop_limit, traffic_class, ..path };
        }
        local.qp.set_first_psn(sending.sq_psn);
        let peer = Endpoint::new(gid, address.dlid, Qpn::new(receiving.dest_qp_num)?);
        let peer = Endpoint { psn: receiving.rq_psn & crate::transport::PSN_MASK, mtu, ..peer };
        let options =
            ConnectOptions { path, retry_count: sending.retry_cnt, rnr_retry: sending.rnr_retry, ..*options };
        Ok((local.connect(&peer, &options, terms)?, terms))
    }
}

fn offer<'a>(local: &LocalQp<'_>, terms: Negotiated, parameters: &Parameters<'a>) -> Offer<'a> {
    Offer {
        qpn: local.qp.number(),
        has_shared_receives: local.qp.has_shared_receives(),
        initiator_depth: terms.initiator_depth as u8,
        responder_resources: terms.responder_resources as u8,
        retry_count: parameters.options.retry_count,
        rnr_retry: parameters.options.rnr_retry,
        private_data: parameters.private_data,
    }
}

pub(super) fn connect(
    peer: SocketAddr,
    mut local: LocalQp<'_>,
    parameters: &Parameters<'_>,
) -> Result<Established> {
    if !local.qp.pd().device().has_kernel_driver() {
        let error = Error::unsupported("librdmacm cannot connect an emulator in this process");
        return Err(error.with_advice("connect over TCP"));
    }
    let offer = offer(&local, local.limits(&parameters.options)?, parameters);
    let source = parameters.source.map(|address| SocketAddr::new(address, 0));
    let mut exchange = Exchange::new(Id::new()?, peer, parameters.timeout);
    exchange.step(|id, left| id.resolve_address(source, peer, left), sys::RDMA_CM_EVENT_ADDR_RESOLVED)?;
    exchange.check_adapter(&local)?;
    exchange.step(Id::resolve_route, sys::RDMA_CM_EVENT_ROUTE_RESOLVED)?;
    let reply = exchange.step(|id, _| id.connect(&offer), sys::RDMA_CM_EVENT_CONNECT_RESPONSE)?;
    let (qp_guard, terms) = exchange.connect(&mut local, &parameters.options, &reply)?;
    exchange.id.establish().map_err(|refusal| exchange.failure(refusal))?;
    Ok(Established { qp_guard, channel: Box::new(exchange.id), terms, private_data: reply.private_data })
}

/// A client that is owed an answer. The kernel rejects it when its identifier is destroyed.
pub(super) struct Responder {
    id: Id,
    request: Event,
}

impl Responder {
    pub(super) fn accept(
        self,
        peer: SocketAddr,
        mut local: LocalQp<'_>,
        parameters: &Parameters<'_>,
    ) -> Result<Established> {
        let mut exchange = Exchange::new(self.id, peer, parameters.timeout);
        exchange.check_adapter(&local)?;
        let (qp_guard, terms) = exchange.connect(&mut local, &parameters.options, &self.request)?;
        exchange
            .step(|id, _| id.accept(&offer(&local, terms, parameters)), sys::RDMA_CM_EVENT_ESTABLISHED)?;
        Ok(Established { qp_guard, channel: Box::new(exchange.id), terms, private_data: Vec::new() })
    }

    pub(super) fn reject(mut self, peer: SocketAddr, private_data: &[u8]) -> Result<()> {
        self.id.reject(private_data).map_err(|refusal| refusal.of(format_args!("answer {peer}")))
    }
}

pub(super) struct Listener(Id);

impl Listener {
    /// Also returns the address that it got.
    pub(super) fn bind(address: SocketAddr) -> Result<(Self, SocketAddr)> {
        let mut id = Id::new()?;
        id.listen(address).map_err(|refusal| {
            let advice = "librdmacm needs an address of an RDMA adapter, or the wildcard";
            refusal.of(format_args!("listen at {address}")).advice_for(Errno::ENODEV, advice)
        })?;
        let [bound, _] = id.addresses();
        Ok((Self(id), bound.unwrap_or(address)))
    }

    pub(super) fn try_next(&mut self) -> Result<Option<Incoming>> {
        while let Some(mut request) = self.0.event().map_err(|refusal| refusal.of("take a call"))? {
            if request.kind == sys::RDMA_CM_EVENT_DEVICE_REMOVAL {
                return Err(Error::system("take a call", Errno::ENODEV));
            }
            if let Some(id) = request.request.take()
                && let [Some(local), Some(peer)] = id.addresses()
            {
                let private_data = std::mem::take(&mut request.private_data);
                return Ok(Some(Incoming {
                    caller: AnyResponder::RdmaCm(Responder { id, request }),
                    local,
                    peer,
                    private_data,
                }));
            }
        }
        Ok(None)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
