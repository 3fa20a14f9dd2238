//! Every counter, with its name in Linux, its source and its meaning.
//!
//! Names and capabilities are those of Linux's `counters.c`, `mad.c` and `en_stats.c`. The meanings are model-labelled;
//! `docs/counters.md` has their sources.

use std::fmt;

use prm_layouts::ifc::{CmdHcaCap, QueryQCounterOut};

use super::source::Capability;
use super::source::Source::{self, Ethtool, HwCounters, PortCounters, Queues, Vnic, Vport};
use super::source::Width::{self, Wide, Wrapping};
use crate::device::Device;
use crate::error::Result;

const FULL_8: Width = Width::StopsAt(u8::MAX as u32);
const FULL_16: Width = Width::StopsAt(u16::MAX as u32);
const FULL_32: Width = Width::StopsAt(u32::MAX);

/// What a [`Counter`] tells about. It displays as its name in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum CounterGroup {
    /// Packets, bytes and requests.
    Traffic,
    /// Failed requests, dropped packets and faults of the link.
    Errors,
    /// Loss and delay from which a reliable transport tries to recover.
    Retries,
    /// ECN, congestion notifications, pauses and full buffers.
    Congestion,
}

impl CounterGroup {
    /// Every group.
    pub const ALL: &[Self] = &[Self::Traffic, Self::Errors, Self::Retries, Self::Congestion];
}

impl fmt::Display for CounterGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Traffic => "traffic",
            Self::Errors => "errors",
            Self::Retries => "retries",
            Self::Congestion => "congestion",
        })
    }
}

struct Row {
    group: CounterGroup,
    name: &'static str,
    needs: &'static [Capability],
    source: Source,
    meaning: &'static str,
}

macro_rules! counters {
    ($($group:ident { $($Name:ident $name:literal $(if $field:ident)? = $source:expr, $meaning:literal;)* })*) => {
        /// One counter of a port or of a [`CounterSet`](super::CounterSet). It displays as its name.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Counter {
            $($(#[doc = concat!("`", $name, "`. ", $meaning, ".")] #[doc(alias = $name)] $Name,)*)*
        }

        impl Counter {
            /// Every counter, group by group.
            pub const ALL: &[Self] = &[$($(Self::$Name,)*)*];
        }

        const ROWS: &[Row] = &[$($(Row {
            group: CounterGroup::$group,
            name: $name,
            needs: &[$(Capability { field: stringify!($field), is_set: CmdHcaCap::$field })?],
            source: $source,
            meaning: $meaning,
        },)*)*];
    };
}

impl Counter {
    fn row(self) -> &'static Row {
        &ROWS[self as usize]
    }

    /// Its name in sysfs or in `ethtool -S`.
    pub fn name(self) -> &'static str {
        self.row().name
    }

    /// Its group.
    pub fn group(self) -> CounterGroup {
        self.row().group
    }

    /// What it counts, in one line.
    pub fn meaning(self) -> &'static str {
        self.row().meaning
    }

    /// How many bytes one count stands for, if it counts data.
    pub fn unit_bytes(self) -> Option<u8> {
        match self {
            Self::PortRcvData | Self::PortXmitData => Some(4),
            _ => self.name().contains("_bytes").then_some(1),
        }
    }

    pub(super) fn source(self) -> Source {
        self.row().source
    }

    /// Fails if the adapter lacks the capability that it needs.
    pub(super) fn check_offered(self, device: &Device) -> Result<()> {
        let missing = self.row().needs.iter().find(|needed| !(needed.is_set)(device.caps().general()));
        missing.map_or(Ok(()), |needed| Err(device.lacks("this counter", needed.field)))
    }
}

impl fmt::Display for Counter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

counters! {
    Traffic {
        RxVportRdmaUnicastPackets "rx_vport_rdma_unicast_packets" if vport_counters
            = Vport(|it| it.received_ib_unicast().packets()),
            "RDMA unicast packets received, with acknowledgements and retries";
        RxVportRdmaUnicastBytes "rx_vport_rdma_unicast_bytes" if vport_counters
            = Vport(|it| it.received_ib_unicast().octets()),
            "Bytes of RDMA unicast received, with headers";
        TxVportRdmaUnicastPackets "tx_vport_rdma_unicast_packets" if vport_counters
            = Vport(|it| it.transmitted_ib_unicast().packets()),
            "RDMA unicast packets sent, with acknowledgements and retries";
        TxVportRdmaUnicastBytes "tx_vport_rdma_unicast_bytes" if vport_counters
            = Vport(|it| it.transmitted_ib_unicast().octets()),
            "Bytes of RDMA unicast sent, with headers";
        RxVportRdmaMulticastPackets "rx_vport_rdma_multicast_packets" if vport_counters
            = Vport(|it| it.received_ib_multicast().packets()),
            "RDMA multicast packets received";
        RxVportRdmaMulticastBytes "rx_vport_rdma_multicast_bytes" if vport_counters
            = Vport(|it| it.received_ib_multicast().octets()),
            "Bytes of RDMA multicast received, with headers";
        TxVportRdmaMulticastPackets "tx_vport_rdma_multicast_packets" if vport_counters
            = Vport(|it| it.transmitted_ib_multicast().packets()),
            "RDMA multicast packets sent";
        TxVportRdmaMulticastBytes "tx_vport_rdma_multicast_bytes" if vport_counters
            = Vport(|it| it.transmitted_ib_multicast().octets()),
            "Bytes of RDMA multicast sent, with headers";
        RxVportUnicastPackets "rx_vport_unicast_packets" if vport_counters
            = Vport(|it| it.received_eth_unicast().packets()),
            "Ethernet unicast frames received";
        RxVportUnicastBytes "rx_vport_unicast_bytes" if vport_counters = Vport(|it| it.received_eth_unicast().octets()),
            "Bytes of Ethernet unicast received, with headers";
        TxVportUnicastPackets "tx_vport_unicast_packets" if vport_counters
            = Vport(|it| it.transmitted_eth_unicast().packets()),
            "Ethernet unicast frames sent";
        TxVportUnicastBytes "tx_vport_unicast_bytes" if vport_counters
            = Vport(|it| it.transmitted_eth_unicast().octets()),
            "Bytes of Ethernet unicast sent, with headers";
        RxVportMulticastPackets "rx_vport_multicast_packets" if vport_counters
            = Vport(|it| it.received_eth_multicast().packets()),
            "Ethernet multicast frames received";
        RxVportMulticastBytes "rx_vport_multicast_bytes" if vport_counters
            = Vport(|it| it.received_eth_multicast().octets()),
            "Bytes of Ethernet multicast received, with headers";
        TxVportMulticastPackets "tx_vport_multicast_packets" if vport_counters
            = Vport(|it| it.transmitted_eth_multicast().packets()),
            "Ethernet multicast frames sent";
        TxVportMulticastBytes "tx_vport_multicast_bytes" if vport_counters
            = Vport(|it| it.transmitted_eth_multicast().octets()),
            "Bytes of Ethernet multicast sent, with headers";
        RxVportBroadcastPackets "rx_vport_broadcast_packets" if vport_counters
            = Vport(|it| it.received_eth_broadcast().packets()),
            "Ethernet broadcast frames received";
        RxVportBroadcastBytes "rx_vport_broadcast_bytes" if vport_counters
            = Vport(|it| it.received_eth_broadcast().octets()),
            "Bytes of Ethernet broadcast received, with headers";
        TxVportBroadcastPackets "tx_vport_broadcast_packets" if vport_counters
            = Vport(|it| it.transmitted_eth_broadcast().packets()),
            "Ethernet broadcast frames sent";
        TxVportBroadcastBytes "tx_vport_broadcast_bytes" if vport_counters
            = Vport(|it| it.transmitted_eth_broadcast().octets()),
            "Bytes of Ethernet broadcast sent, with headers";
        VportLoopbackPackets "vport_loopback_packets" if vport_counter_local_loopback
            = Vport(|it| it.local_loopback().packets()),
            "Packets that this function sent to itself";
        VportLoopbackBytes "vport_loopback_bytes" if vport_counter_local_loopback
            = Vport(|it| it.local_loopback().octets()),
            "Bytes that this function sent to itself";
        PortRcvPackets "port_rcv_packets" = PortCounters(Wide),
            "RDMA packets received, unicast and multicast";
        PortRcvData "port_rcv_data" = PortCounters(Wide),
            "RDMA data received, in units of 4 bytes";
        PortXmitPackets "port_xmit_packets" = PortCounters(Wide),
            "RDMA packets sent, unicast and multicast";
        PortXmitData "port_xmit_data" = PortCounters(Wide),
            "RDMA data sent, in units of 4 bytes";
        RxPacketsPhy "rx_packets_phy" = Ethtool,
            "Frames received from the wire, for all functions";
        RxBytesPhy "rx_bytes_phy" = Ethtool,
            "Bytes received from the wire, for all functions";
        TxPacketsPhy "tx_packets_phy" = Ethtool,
            "Frames sent onto the wire, by all functions";
        TxBytesPhy "tx_bytes_phy" = Ethtool,
            "Bytes sent onto the wire, by all functions";
        RxWriteRequests "rx_write_requests" = Queues(QueryQCounterOut::rx_write_requests),
            "RDMA WRITEs received";
        RxReadRequests "rx_read_requests" = Queues(QueryQCounterOut::rx_read_requests),
            "RDMA READs received";
        RxAtomicRequests "rx_atomic_requests" = Queues(QueryQCounterOut::rx_atomic_requests),
            "Atomic requests received";
        RxDctConnect "rx_dct_connect" = Queues(QueryQCounterOut::rx_dct_connect),
            "Connection requests that DC targets received";
    }
    Errors {
        OutOfBuffer "out_of_buffer" = Queues(QueryQCounterOut::out_of_buffer),
            "Packets dropped because no receive was posted";
        ReqCqeError "req_cqe_error" if enhanced_error_q_counters = Queues(QueryQCounterOut::req_cqe_error),
            "Requests that completed with an error";
        ReqCqeFlushError "req_cqe_flush_error" if enhanced_error_q_counters
            = Queues(QueryQCounterOut::req_cqe_flush_error),
            "Requests flushed from a queue pair in the error state";
        ReqRemoteAccessErrors "req_remote_access_errors" if enhanced_error_q_counters
            = Queues(QueryQCounterOut::req_remote_access_errors),
            "Requests that the peer refused for their rkey, range or rights";
        ReqRemoteInvalidRequest "req_remote_invalid_request" if enhanced_error_q_counters
            = Queues(QueryQCounterOut::req_remote_invalid_request),
            "Requests that the peer refused as invalid";
        ReqTransportRetriesExceeded "req_transport_retries_exceeded" if enhanced_error_q_counters
            = Queues(QueryQCounterOut::req_transport_retries_exceeded),
            "Requests that failed because the peer never answered";
        ReqRnrRetriesExceeded "req_rnr_retries_exceeded" if enhanced_error_q_counters
            = Queues(QueryQCounterOut::req_rnr_retries_exceeded),
            "Requests that failed because the peer never posted a receive";
        RespCqeError "resp_cqe_error" if enhanced_error_q_counters = Queues(QueryQCounterOut::resp_cqe_error),
            "Receives that completed with an error";
        RespCqeFlushError "resp_cqe_flush_error" if enhanced_error_q_counters
            = Queues(QueryQCounterOut::resp_cqe_flush_error),
            "Receives flushed from a queue pair in the error state";
        RespLocalLengthError "resp_local_length_error" if enhanced_error_q_counters
            = Queues(QueryQCounterOut::resp_local_length_error),
            "Messages that were longer than their receive";
        RespRemoteAccessErrors "resp_remote_access_errors" if enhanced_error_q_counters
            = Queues(QueryQCounterOut::resp_remote_access_errors),
            "Requests of peers refused here for their rkey, range or rights";
        RxIcrcEncapsulated "rx_icrc_encapsulated" = HwCounters,
            "RoCE packets that came with a wrong ICRC";
        RxSteerMissedPackets "rx_steer_missed_packets" if nic_receive_steering_discard
            = Vnic(|it| it.nic_receive_steering_discard(), Wide),
            "Frames dropped because they matched no flow";
        RxOversizePktsBuffer "rx_oversize_pkts_buffer" if eth_wqe_too_small
            = Vnic(|it| it.eth_wqe_too_small().into(), Wrapping),
            "Frames dropped because they were longer than their buffer";
        DevInternalQueueOob "dev_internal_queue_oob" if vnic_env_int_rq_oob
            = Vnic(|it| it.internal_rq_out_of_buffer().into(), Wrapping),
            "Packets dropped because a queue of the adapter's own had no buffer";
        RxCrcErrorsPhy "rx_crc_errors_phy" = Ethtool,
            "Frames dropped for a wrong FCS: check the cable";
        RxOversizePktsPhy "rx_oversize_pkts_phy" = Ethtool,
            "Frames dropped because they were longer than the port's MTU";
        TxDiscardsPhy "tx_discards_phy" = Ethtool,
            "Frames without errors that the port did not send, as when its link is down";
        LinkDownEventsPhy "link_down_events_phy" = Ethtool,
            "Times that the Ethernet link went down";
        LinkDowned "link_downed" = PortCounters(FULL_8),
            "Times that the link went down";
        LinkErrorRecovery "link_error_recovery" = PortCounters(FULL_8),
            "Times that the link recovered from an error by training again";
        SymbolError "symbol_error" = PortCounters(FULL_16),
            "Minor errors on the lanes of the link: check the cable";
        PortRcvErrors "port_rcv_errors" = PortCounters(FULL_16),
            "Packets that came damaged or malformed";
        PortRcvRemotePhysicalErrors "port_rcv_remote_physical_errors" = PortCounters(FULL_16),
            "Packets that an earlier hop had marked as bad";
        PortRcvConstraintErrors "port_rcv_constraint_errors" = PortCounters(FULL_8),
            "Packets dropped on arrival by a partition check or a filter";
        PortXmitConstraintErrors "port_xmit_constraint_errors" = PortCounters(FULL_8),
            "Packets kept from being sent by a partition check or a filter";
        PortXmitDiscards "port_xmit_discards" = PortCounters(FULL_16),
            "Packets not sent because the port was down or congested";
    }
    Retries {
        LocalAckTimeoutErr "local_ack_timeout_err" if retransmission_q_counters
            = Queues(QueryQCounterOut::local_ack_timeout_err),
            "Times that no acknowledgement came in time: loss, or a dead peer";
        PacketSeqErr "packet_seq_err" if retransmission_q_counters = Queues(QueryQCounterOut::packet_seq_err),
            "NAKs from peers that missed a request packet";
        ImpliedNakSeqErr "implied_nak_seq_err" if retransmission_q_counters
            = Queues(QueryQCounterOut::implied_nak_seq_err),
            "Times that a response to a READ or an atomic was found missing";
        RnrNakRetryErr "rnr_nak_retry_err" if retransmission_q_counters = Queues(QueryQCounterOut::rnr_nak_retry_err),
            "RNR NAKs from peers that had no receive posted";
        OutOfSequence "out_of_sequence" if out_of_seq_cnt = Queues(QueryQCounterOut::out_of_sequence),
            "Times that a request came ahead of the expected PSN: loss or reordering";
        DuplicateRequest "duplicate_request" if retransmission_q_counters = Queues(QueryQCounterOut::duplicate_request),
            "Request packets that came again after they had been executed";
        RoceAdpRetrans "roce_adp_retrans" if roce_accl = Queues(QueryQCounterOut::roce_adp_retrans),
            "Adaptive retransmissions, for which the adapter chooses the timeout";
        RoceAdpRetransTo "roce_adp_retrans_to" if roce_accl = Queues(QueryQCounterOut::roce_adp_retrans_to),
            "Times that adaptive retransmission ended in a timeout";
    }
    Congestion {
        NpEcnMarkedRocePackets "np_ecn_marked_roce_packets" if cc_query_allowed = HwCounters,
            "RoCE packets that came marked by ECN as having met congestion";
        NpCnpSent "np_cnp_sent" if cc_query_allowed = HwCounters,
            "Congestion notifications (CNPs) sent, to slow a peer down";
        RpCnpHandled "rp_cnp_handled" if cc_query_allowed = HwCounters,
            "CNPs received for which this adapter slowed down";
        RpCnpIgnored "rp_cnp_ignored" if cc_query_allowed = HwCounters,
            "CNPs received and ignored: congestion control may be off here";
        RoceSlowRestart "roce_slow_restart" if roce_accl = Queues(QueryQCounterOut::roce_slow_restart),
            "Times that slow restart was used";
        RoceSlowRestartCnps "roce_slow_restart_cnps" if roce_accl = Queues(QueryQCounterOut::roce_slow_restart_cnps),
            "Times that slow restart generated CNPs";
        RoceSlowRestartTrans "roce_slow_restart_trans" if roce_accl = Queues(QueryQCounterOut::roce_slow_restart_trans),
            "Times that the adapter entered slow restart";
        RxPauseCtrlPhy "rx_pause_ctrl_phy" = Ethtool,
            "Pause frames received: the network cannot keep up with this port";
        TxPauseCtrlPhy "tx_pause_ctrl_phy" = Ethtool,
            "Pause frames sent: this host cannot keep up with the network";
        // Linux shows these only for the priorities that have PFC.
        RxPrio0Pause "rx_prio0_pause" = Ethtool, "Pause frames (PFC) received for priority 0";
        RxPrio1Pause "rx_prio1_pause" = Ethtool, "Pause frames (PFC) received for priority 1";
        RxPrio2Pause "rx_prio2_pause" = Ethtool, "Pause frames (PFC) received for priority 2";
        RxPrio3Pause "rx_prio3_pause" = Ethtool, "Pause frames (PFC) received for priority 3";
        RxPrio4Pause "rx_prio4_pause" = Ethtool, "Pause frames (PFC) received for priority 4";
        RxPrio5Pause "rx_prio5_pause" = Ethtool, "Pause frames (PFC) received for priority 5";
        RxPrio6Pause "rx_prio6_pause" = Ethtool, "Pause frames (PFC) received for priority 6";
        RxPrio7Pause "rx_prio7_pause" = Ethtool, "Pause frames (PFC) received for priority 7";
        TxPrio0Pause "tx_prio0_pause" = Ethtool, "Pause frames (PFC) sent for priority 0";
        TxPrio1Pause "tx_prio1_pause" = Ethtool, "Pause frames (PFC) sent for priority 1";
        TxPrio2Pause "tx_prio2_pause" = Ethtool, "Pause frames (PFC) sent for priority 2";
        TxPrio3Pause "tx_prio3_pause" = Ethtool, "Pause frames (PFC) sent for priority 3";
        TxPrio4Pause "tx_prio4_pause" = Ethtool, "Pause frames (PFC) sent for priority 4";
        TxPrio5Pause "tx_prio5_pause" = Ethtool, "Pause frames (PFC) sent for priority 5";
        TxPrio6Pause "tx_prio6_pause" = Ethtool, "Pause frames (PFC) sent for priority 6";
        TxPrio7Pause "tx_prio7_pause" = Ethtool, "Pause frames (PFC) sent for priority 7";
        RxDiscardsPhy "rx_discards_phy" = Ethtool,
            "Frames dropped because the port's buffers were full";
        PortXmitWait "port_xmit_wait" = PortCounters(FULL_32),
            "Ticks in which the port had data to send and could not";
    }
}
