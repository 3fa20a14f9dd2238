//! The librdmacm carrier. The kernel's connection manager gives the attributes that it would set on a verbs QP,
//! and the handshake sets them on the DevX one.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};

use devx_cmds::Errno;
use prm_layouts::ids::Qpn;
use prm_layouts::values::{Mtu, QpType};

use super::executor::Executor;
use super::handshake::{Established, FailOnDrop, Handshake, RequestInfo};
use super::local_qp::LocalQp;
use super::parameters::{Negotiated, Parameters};
use super::state::{ControlChannel, Ending};
use crate::address::{ConnectOptions, Endpoint, PSN_MASK, PathOptions};
use crate::backend::Refusal;
use crate::backend::libmlx5::sys;
use crate::backend::rdmacm::{ConnParam, Event, Id};
use crate::deadline::Interest;
use crate::device::GidSelector;
use crate::error::{Error, ErrorKind, Result};
use crate::values::Gid;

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

/// Makes the error for a librdmacm call that failed in a handshake with `peer`.
fn failure(peer: SocketAddr) -> impl Fn(Refusal) -> Error + Copy {
    move |refusal| {
        let advice = "librdmacm needs an address that is routed through an RDMA adapter";
        let error = refusal.of(format_args!("connect to {peer}"));
        error.advice_for(Errno::ENODEV, advice).advice_for(Errno::EADDRNOTAVAIL, advice)
    }
}

/// Waits for the next event, and fails unless it is of the kind `expected`.
async fn expect_event(
    handshake: &Handshake<impl Executor>,
    id: &Id,
    expected: sys::rdma_cm_event_type,
) -> Result<Event> {
    loop {
        match id.event().map_err(failure(handshake.peer))? {
            Some(event) if event.kind == expected => return Ok(event),
            Some(event) => return Err(unexpected(handshake, event)),
            None => handshake.wait(id.as_fd(), Interest::Readable).await?,
        }
    }
}

fn unexpected(handshake: &Handshake<impl Executor>, event: Event) -> Error {
    let of = |kind, what: &str| handshake.peer_error(kind, what);
    match (event.kind, event.status) {
        (sys::RDMA_CM_EVENT_REJECTED, REJECTED_BY_PROGRAM) => {
            Error::rejected(handshake.peer, event.private_data)
        }
        (sys::RDMA_CM_EVENT_REJECTED, NO_LISTENER) => of(ErrorKind::ConnectionRefused, "does not listen"),
        (sys::RDMA_CM_EVENT_REJECTED, REJECTED_BY_TIMEOUT) => of(ErrorKind::ConnectionReset, "has given up"),
        (sys::RDMA_CM_EVENT_REJECTED, reason) => {
            of(ErrorKind::ConnectionRefused, &format!("refused, for InfiniBand's reason {reason}"))
        }
        (_, status @ ..0) => failure(handshake.peer)(Errno(status.saturating_neg()).into()),
        (kind, _) => {
            of(ErrorKind::ConnectionReset, &format!("broke off the handshake (rdma_cm event {kind})"))
        }
    }
}

/// Checks that the kernel has chosen the queue pair's adapter and port.
fn check_adapter(id: &Id, peer: SocketAddr, local: &LocalQp<'_>) -> Result<()> {
    let own = (local.qp.pd().device().name().to_owned(), local.qp.local_address().port.number);
    match id.adapter() {
        Some(chosen) if chosen != own => Err(Error::invalid(format!(
            "{peer} is reached through port {} of {}, and the queue pair is on port {} of {}",
            chosen.1, chosen.0, own.1, own.0
        ))
        .with_advice("make the queue pair there: `Device::toward` and `Device::owning` find the adapter")),
        _ => Ok(()),
    }
}

/// Connects the queue pair with the kernel's attributes, within the depths in the peer's request or reply, `event`.
async fn connect_qp(
    handshake: &Handshake<impl Executor>,
    id: &Id,
    local: &mut LocalQp<'_>,
    options: &ConnectOptions,
    event: &Event,
) -> Result<(FailOnDrop, Negotiated)> {
    let attributes = |state| id.attributes(state).map_err(failure(handshake.peer));
    let partition = attributes(sys::IBV_QPS_INIT)?.pkey_index;
    let (receiving, sending) = (attributes(sys::IBV_QPS_RTR)?, attributes(sys::IBV_QPS_RTS)?);
    let (address, mtu) = (receiving.ah_attr, Mtu(receiving.path_mtu as u8));
    let terms = local.limits(options)?.within(mtu, event.initiator_depth, event.responder_resources);
    if terms.mtu != mtu {
        let [path, own] = [mtu, terms.mtu].map(|mtu| mtu.bytes().unwrap_or(0));
        let message = format!("librdmacm has settled on an MTU of {path} bytes, and this end takes {own}");
        return Err(Error::invalid(message));
    }
    if partition != local.qp.partition() {
        let message =
            format!("{} is in the partition of index {partition}, and the queue pair is not", handshake.peer);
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
    let peer = Endpoint { psn: receiving.rq_psn & PSN_MASK, mtu, ..peer };
    let options =
        ConnectOptions { path, retry_count: sending.retry_cnt, rnr_retry: sending.rnr_retry, ..*options };
    Ok((local.connect(handshake, &peer, &options, terms).await?, terms))
}

fn conn_param<'a>(local: &LocalQp<'_>, terms: Negotiated, parameters: &Parameters<'a>) -> ConnParam<'a> {
    ConnParam {
        qpn: local.qp.number(),
        has_shared_receives: local.qp.has_shared_receives(),
        initiator_depth: terms.initiator_depth as u8,
        responder_resources: terms.responder_resources as u8,
        retry_count: parameters.options.retry_count,
        rnr_retry: parameters.options.rnr_retry,
        private_data: parameters.private_data,
    }
}

/// The client's side of the handshake.
pub(super) async fn connect(
    handshake: &Handshake<impl Executor>,
    mut local: LocalQp<'_>,
    parameters: &Parameters<'_>,
) -> Result<Established> {
    if local.qp.service() == QpType::UC {
        // The port space of IP addresses stands for RC.
        let error = Error::unsupported("librdmacm cannot connect a UC queue pair by IP address");
        return Err(error.with_advice("connect over TCP"));
    }
    if !local.qp.pd().device().has_kernel_driver() {
        let error = Error::unsupported("librdmacm cannot connect an emulator in this process");
        return Err(error.with_advice("connect over TCP"));
    }
    let (peer, failure) = (handshake.peer, failure(handshake.peer));
    let request = conn_param(&local, local.limits(&parameters.options)?, parameters);
    let source = parameters.source.map(|address| SocketAddr::new(address, 0));

    let mut id = Id::new()?;
    id.resolve_address(source, peer, handshake.time_left()).map_err(failure)?;
    expect_event(handshake, &id, sys::RDMA_CM_EVENT_ADDR_RESOLVED).await?;
    check_adapter(&id, peer, &local)?;

    // Where the ibacm daemon runs, librdmacm asks it for the route and blocks until it answers.
    let time_left = handshake.time_left();
    let mut id =
        handshake.run_blocking(move || id.resolve_route(time_left).map(|()| id).map_err(failure)).await?;
    expect_event(handshake, &id, sys::RDMA_CM_EVENT_ROUTE_RESOLVED).await?;

    id.connect(&request).map_err(failure)?;
    let reply = expect_event(handshake, &id, sys::RDMA_CM_EVENT_CONNECT_RESPONSE).await?;
    let (qp_guard, terms) = connect_qp(handshake, &id, &mut local, &parameters.options, &reply).await?;
    id.establish().map_err(failure)?;
    Ok(Established { qp_guard, channel: Box::new(id), terms, private_data: reply.private_data })
}

/// The server's side, once a request has arrived. Dropping it destroys the `rdma_cm_id`, and the kernel then
/// rejects the request.
pub(super) struct Responder {
    id: Id,
    request: Event,
}

impl Responder {
    pub(super) async fn accept(
        self,
        handshake: &Handshake<impl Executor>,
        mut local: LocalQp<'_>,
        parameters: &Parameters<'_>,
    ) -> Result<Established> {
        let Self { mut id, request } = self;
        check_adapter(&id, handshake.peer, &local)?;
        let (qp_guard, terms) = connect_qp(handshake, &id, &mut local, &parameters.options, &request).await?;
        id.accept(&conn_param(&local, terms, parameters)).map_err(failure(handshake.peer))?;
        expect_event(handshake, &id, sys::RDMA_CM_EVENT_ESTABLISHED).await?;
        Ok(Established { qp_guard, channel: Box::new(id), terms, private_data: request.private_data })
    }

    pub(super) fn reject(mut self, peer: SocketAddr, private_data: &[u8]) -> Result<()> {
        self.id.reject(private_data).map_err(|refusal| refusal.of(format_args!("answer {peer}")))
    }
}

pub(super) struct Listener(Id);

impl Listener {
    /// Also returns the bound address, which has the port that was chosen for port 0.
    pub(super) fn bind(address: SocketAddr) -> Result<(Self, SocketAddr)> {
        let mut id = Id::new()?;
        id.listen(address).map_err(|refusal| {
            let advice = "librdmacm needs an address of an RDMA adapter, or the wildcard";
            refusal.of(format_args!("listen at {address}")).advice_for(Errno::ENODEV, advice)
        })?;
        let [bound, _] = id.addresses();
        Ok((Self(id), bound.unwrap_or(address)))
    }

    pub(super) fn try_next(&mut self) -> Result<Option<(Responder, RequestInfo)>> {
        const ACTION: &str = "receive a connection request";
        while let Some(mut request) = self.0.event().map_err(|refusal| refusal.of(ACTION))? {
            if request.kind == sys::RDMA_CM_EVENT_DEVICE_REMOVAL {
                return Err(Error::system(ACTION, Errno::ENODEV));
            }
            if let Some(id) = request.new_id.take()
                && let [Some(local), Some(peer)] = id.addresses()
            {
                let info = RequestInfo {
                    transport: QpType::RC,
                    local,
                    peer,
                    private_data: request.private_data.clone(),
                };
                return Ok(Some((Responder { id, request }, info)));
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
