//! What the adapter reports outside of completions.

use std::fmt;

use prm_layouts::eqe::Eqe;
use prm_layouts::ids::{Cqn, Qpn, Srqn};
use prm_layouts::values::{CqErrorSyndrome, EventType, PortChange};

/// Something that has happened to a watched object.
#[doc(alias("ibv_async_event", "EQE"))]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Event {
    /// What the object was [watched](super::Events::watch) with; 0 for [`EventKind::Lost`].
    #[doc(alias = "cookie")]
    pub tag: u64,
    /// What has happened, and to which object.
    pub kind: EventKind,
}

/// What has happened, and to which object.
#[doc(alias = "ibv_event_type")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EventKind {
    /// A completion queue has overrun or cannot be written. It is of no further use.
    #[doc(alias = "IBV_EVENT_CQ_ERR")]
    CqError(Cqn, CqErrorSyndrome),
    /// A queue pair has failed in a way that no completion reports.
    #[doc(alias = "IBV_EVENT_QP_FATAL")]
    QpFatal(Qpn),
    /// The peer sent a request that makes no sense. The queue pair is in the error state.
    #[doc(alias = "IBV_EVENT_QP_REQ_ERR")]
    InvalidRequest(Qpn),
    /// The peer broke a key's bounds or rights. The queue pair is in the error state.
    #[doc(alias = "IBV_EVENT_QP_ACCESS_ERR")]
    AccessError(Qpn),
    /// The first packet has reached a queue pair that can receive and cannot yet send.
    #[doc(alias = "IBV_EVENT_COMM_EST")]
    Established(Qpn),
    /// A queue pair in the error state will take no more receives from its shared queue.
    #[doc(alias = "IBV_EVENT_QP_LAST_WQE_REACHED")]
    LastReceive(Qpn),
    /// A shared queue has fewer receives than its armed limit, which is now disarmed.
    #[doc(alias = "IBV_EVENT_SRQ_LIMIT_REACHED")]
    SharedLimit(Srqn),
    /// A shared queue has failed.
    #[doc(alias = "IBV_EVENT_SRQ_ERR")]
    SharedFatal(Srqn),
    /// An armed DC target got a request with a wrong key.
    KeyViolation(Qpn),
    /// This port has become active.
    #[doc(alias = "IBV_EVENT_PORT_ACTIVE")]
    PortUp(u8),
    /// This port has gone down.
    #[doc(alias = "IBV_EVENT_PORT_ERR")]
    PortDown(u8),
    /// Something else about this port has changed, such as its LID.
    #[doc(alias("IBV_EVENT_LID_CHANGE", "IBV_EVENT_PKEY_CHANGE", "IBV_EVENT_GID_CHANGE"))]
    PortChanged(u8, PortChange),
    /// Events were not read in time, and some are lost.
    Lost,
    /// An event that this library does not know.
    Other(EventType),
}

impl From<&Eqe> for EventKind {
    fn from(entry: &Eqe) -> Self {
        let data = entry.event_data();
        let (number, port) = (data.qp_events().qpn_rqn_sqn(), data.port_state_change_event().port_num());
        // The field is as wide as these numbers.
        let (qpn, srqn) = (Qpn::new(number).unwrap_or_default(), Srqn::new(number).unwrap_or_default());
        match (entry.event_type(), PortChange(entry.event_sub_type())) {
            (EventType::CQ_ERROR, _) => Self::CqError(data.cq_error().cqn(), data.cq_error().syndrome()),
            (EventType::WQ_CATAS_ERROR, _) => Self::QpFatal(qpn),
            (EventType::WQ_INVAL_REQ_ERROR, _) => Self::InvalidRequest(qpn),
            (EventType::WQ_ACCESS_ERROR, _) => Self::AccessError(qpn),
            (EventType::COMM_EST, _) => Self::Established(qpn),
            (EventType::SRQ_LAST_WQE, _) => Self::LastReceive(qpn),
            (EventType::SRQ_RQ_LIMIT, _) => Self::SharedLimit(srqn),
            (EventType::SRQ_CATAS_ERROR, _) => Self::SharedFatal(srqn),
            (EventType::DCT_KEY_VIOLATION, _) => Self::KeyViolation(qpn),
            (EventType::PORT_CHANGE, PortChange::ACTIVE) => Self::PortUp(port),
            (EventType::PORT_CHANGE, PortChange::DOWN) => Self::PortDown(port),
            (EventType::PORT_CHANGE, change) => Self::PortChanged(port, change),
            (other, _) => Self::Other(other),
        }
    }
}

impl fmt::Display for EventKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CqError(cqn, syndrome) => write!(f, "CQ {cqn} has failed: {syndrome}"),
            Self::QpFatal(qpn) => write!(f, "QP {qpn} has failed"),
            Self::InvalidRequest(qpn) => write!(f, "QP {qpn} has failed on an invalid request of its peer"),
            Self::AccessError(qpn) => {
                write!(f, "QP {qpn} has failed on an access that its peer may not make")
            }
            Self::Established(qpn) => write!(f, "QP {qpn} has had its first packet"),
            Self::LastReceive(qpn) => write!(f, "QP {qpn} takes no more receives from its shared queue"),
            Self::SharedLimit(srqn) => write!(f, "shared queue {srqn} is below its limit"),
            Self::SharedFatal(srqn) => write!(f, "shared queue {srqn} has failed"),
            Self::KeyViolation(dct) => write!(f, "DC target {dct} got a request with a wrong key"),
            Self::PortUp(port) => write!(f, "port {port} is up"),
            Self::PortDown(port) => write!(f, "port {port} is down"),
            Self::PortChanged(port, change) => write!(f, "port {port} has changed: {change}"),
            Self::Lost => f.write_str("events were not read in time, and some are lost"),
            Self::Other(kind) => write!(f, "event {kind}"),
        }
    }
}
