//! The table of the types of queue pair, and what sets them apart.

use prm_layouts::ifc::CmdHcaCap;
use prm_layouts::values::{QpType, WqeOpcode};

use crate::wire::packet::{Service, Session};

/// How a queue pair knows where a request goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Addressing {
    /// To the one peer that INIT2RTR names. Only such a queue pair has a responder.
    Connected,
    /// The same, and each WQE names one of that peer's shared receive queues.
    Extended,
    /// Each WQE has an address vector, and each message is one packet.
    Datagram,
    /// Each WQE has an address vector, which names a DC target. Nothing is received but responses.
    Dynamic,
    /// It sends no packets.
    None,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct ServiceType {
    addressing: Addressing,
    reliable: bool,
    kernel_only: bool,
}

impl ServiceType {
    /// `None` if the type is not modelled.
    pub(super) fn of(st: QpType) -> Option<Self> {
        let unreliable = |addressing| Self { addressing, reliable: false, kernel_only: false };
        let reliable = |addressing| Self { reliable: true, ..unreliable(addressing) };
        let kernel_only = |addressing| Self { kernel_only: true, ..unreliable(addressing) };
        Some(match st {
            QpType::RC => reliable(Addressing::Connected),
            QpType::UC => unreliable(Addressing::Connected),
            QpType::XRC => reliable(Addressing::Extended),
            QpType::DCI => reliable(Addressing::Dynamic),
            QpType::UD => unreliable(Addressing::Datagram),
            QpType::QP1 => kernel_only(Addressing::Datagram),
            // Linux opens QP 0 on InfiniBand, though no subnet manager will ever write to it.
            QpType::QP0 | QpType::REG_UMR => kernel_only(Addressing::None),
            _ => return None,
        })
    }

    /// Whether an adapter has its capability. The kernel's own types have none.
    pub(super) fn is_offered(self, general: &CmdHcaCap) -> bool {
        self.kernel_only
            || match self.addressing {
                Addressing::Connected if self.reliable => general.rc(),
                Addressing::Connected => general.uc(),
                Addressing::Extended => general.xrc(),
                Addressing::Datagram => general.ud(),
                Addressing::Dynamic => general.dct(),
                Addressing::None => true,
            }
    }

    /// What the packets of its connection are, if it has one.
    pub(super) fn connection(self) -> Option<Service> {
        match self.addressing {
            Addressing::Connected if self.reliable => Some(Service::Connected),
            Addressing::Connected => Some(Service::UnreliableConnected),
            Addressing::Extended => Some(Service::Extended { srq: 0 }),
            Addressing::Datagram | Addressing::Dynamic | Addressing::None => None,
        }
    }

    pub(super) fn is_connected(self) -> bool {
        self.connection().is_some()
    }

    pub(super) fn is_xrc(self) -> bool {
        self.addressing == Addressing::Extended
    }

    /// Whether it can carry out a WQE that sends packets.
    pub(super) fn allows(self, opcode: WqeOpcode) -> bool {
        match opcode {
            _ if self.reliable => true,
            WqeOpcode::SEND | WqeOpcode::SEND_IMM => self.addressing != Addressing::None,
            WqeOpcode::RDMA_WRITE | WqeOpcode::RDMA_WRITE_IMM => self.is_connected(),
            _ => false,
        }
    }

    /// The kind of its packets, if it sends any.
    pub(super) fn service(self) -> Option<Service> {
        match self.addressing {
            Addressing::Datagram => Some(Service::Datagram { q_key: 0, source: 0 }),
            Addressing::Dynamic => Some(Service::Dynamic(Session::default())),
            _ => self.connection(),
        }
    }

    /// Whether a failed request stops only its send queue.
    pub(super) fn survives_send_errors(self) -> bool {
        !self.reliable && self.addressing != Addressing::None
    }

    pub(super) fn is_datagram(self) -> bool {
        self.addressing == Addressing::Datagram
    }

    pub(super) fn is_dc_initiator(self) -> bool {
        self.addressing == Addressing::Dynamic
    }

    /// Whether its requests are acknowledged and retried.
    pub(super) fn is_reliable(self) -> bool {
        self.reliable
    }

    pub(super) fn is_kernel_only(self) -> bool {
        self.kernel_only
    }
}
