//! The table of the types of queue pair, and what sets them apart.

use prm_layouts::values::QpType;

/// How a queue pair knows where a request goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Addressing {
    /// To the one peer that INIT2RTR names. Only such a queue pair has a responder.
    Connected,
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
            QpType::DCI => reliable(Addressing::Dynamic),
            QpType::UD => unreliable(Addressing::Datagram),
            QpType::QP1 => kernel_only(Addressing::Datagram),
            // Linux opens QP 0 on InfiniBand, though no subnet manager will ever write to it.
            QpType::QP0 | QpType::REG_UMR => kernel_only(Addressing::None),
            _ => return None,
        })
    }

    pub(super) fn is_connected(self) -> bool {
        self.addressing == Addressing::Connected
    }

    pub(super) fn is_datagram(self) -> bool {
        self.addressing == Addressing::Datagram
    }

    pub(super) fn is_dc_initiator(self) -> bool {
        self.addressing == Addressing::Dynamic
    }

    /// Whether its requests are acknowledged and retried. Only then are reads, writes and atomics allowed.
    pub(super) fn is_reliable(self) -> bool {
        self.reliable
    }

    pub(super) fn is_kernel_only(self) -> bool {
        self.kernel_only
    }
}
