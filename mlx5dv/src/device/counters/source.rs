//! Where a counter is read, and what it does when it is full.

use prm_layouts::ifc::{CmdHcaCap, QueryQCounterOut, QueryVportCounterOut, VnicDiagnosticStatistics};

/// A field of the general capabilities that a counter needs. Without it, the reply has zero in the counter's place.
#[derive(Clone, Copy)]
pub(super) struct Capability {
    pub(super) field: &'static str,
    pub(super) is_set: fn(&CmdHcaCap) -> bool,
}

/// Linux passes QUERY_VPORT_COUNTER and QUERY_VNIC_ENV for any DevX context (`devx_is_general_cmd`). It passes
/// QUERY_Q_COUNTER only for a set that the context has made, and ACCESS_REG never, so the port's set and the physical
/// port are read where Linux shows them. So is congestion, which Linux adds up over the ports of a bond.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Vport(fn(&QueryVportCounterOut) -> u64),
    Vnic(fn(&VnicDiagnosticStatistics) -> u64, Width),
    /// A set of queue counters. The port's is in its folder `hw_counters` in sysfs.
    Queues(fn(&QueryQCounterOut) -> u32),
    /// The other files of that folder.
    HwCounters,
    /// The port's folder `counters` in sysfs, which has InfiniBand's PortCounters on either link layer.
    PortCounters(Width),
    /// `ethtool -S`, for the physical port.
    Ethtool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Width {
    /// 64 bits, which take years to fill.
    Wide,
    /// 32 bits, and then it starts again from 0.
    Wrapping,
    /// It stops at this value.
    StopsAt(u32),
}

impl Source {
    pub(super) fn width(self) -> Width {
        match self {
            Self::Vnic(_, width) | Self::PortCounters(width) => width,
            Self::Queues(_) => Width::Wrapping,
            Self::Vport(_) | Self::HwCounters | Self::Ethtool => Width::Wide,
        }
    }
}
