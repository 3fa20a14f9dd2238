//! The port's set of queue counters, and the counters that Linux shows in sysfs and to `ethtool -S`.

use prm_layouts::ifc::{
    AccessRegisterIn, AccessRegisterOut, PpcntReg, QueryCongStatisticsIn, QueryCongStatisticsOut,
    QueryQCounterIn, QueryQCounterOut, QueryVportCounterIn, QueryVportCounterOut,
};
use prm_layouts::values::{CounterGroup, Opcode, Register, Status};
use zerocopy::{FromBytes, IntoBytes};

use super::context::Context;
use super::errno::{self, Errno, Result};
use super::kernel::Kernel;
use crate::device::function::registers::READ;
use crate::device::objects::{KERNEL_UID, SHARED_UID};
use crate::device::port;
use crate::syndrome::require;

/// Counters by their names in Linux.
type Named = Vec<(&'static str, u64)>;

/// `port_xmit_data` and `port_rcv_data` count in units of this many bytes.
const DATA_UNIT: u64 = 4;

/// Fields that Linux shows under their own names.
macro_rules! fields {
    ($layout:expr; $($field:ident)*) => { [$((stringify!($field), u64::from($layout.$field()))),*] };
}

/// 64-bit counters that the layouts declare as two halves.
macro_rules! halves {
    ($layout:expr; $($name:literal $high:ident $low:ident,)*) => {
        [$(($name, u64::from($layout.$high()) << u32::BITS | u64::from($layout.$low()))),*]
    };
}

impl Kernel {
    /// Any user's queue may name the set (`mlx5_ib_alloc_counters`).
    pub(super) fn allocate_counter_set(&mut self) -> Result {
        self.counter_set = self.allocate(SHARED_UID, Opcode::ALLOC_Q_COUNTER)? as u8;
        Ok(())
    }

    fn queue_counters(&mut self) -> Result<QueryQCounterOut> {
        let mut input = QueryQCounterIn::default();
        input.set_opcode(Opcode::QUERY_Q_COUNTER).set_counter_set_id(self.counter_set);
        self.query(KERNEL_UID, input.as_mut_bytes())
    }

    fn port_counters(&mut self, group: CounterGroup) -> Result<PpcntReg> {
        let (mut input, mut register) = (AccessRegisterIn::default(), PpcntReg::default());
        input.set_opcode(Opcode::ACCESS_REG).set_op_mod(READ).set_register_id(Register::PPCNT.0);
        register.set_local_port(port::NUMBER).set_grp(group).map_err(|_| Errno::EINVAL)?;
        let mut input = [input.as_bytes(), register.as_bytes()].concat();
        let mut output = [AccessRegisterOut::default().as_bytes(), register.as_bytes()].concat();
        match self.execute(KERNEL_UID, &mut input, &mut output)? {
            Status::OK => Ok(PpcntReg::read_from_suffix(&output).map_err(|_| Errno::EINVAL)?.1),
            status => Err(errno::from_status(status)),
        }
    }
}

impl Context {
    /// The `counter_set_id` that `mlx5dv_devx_qp_query` finds in a verbs queue pair of the port.
    pub fn counter_set(&self, port: u8) -> Result<u8> {
        let kernel = self.adapter.lock();
        require((1..=kernel.ports()).contains(&port), Errno::EINVAL)?;
        Ok(kernel.counter_set)
    }

    /// The whole set of queue counters behind the port's folder `hw_counters` in sysfs.
    pub fn hw_counters(&self) -> Result<QueryQCounterOut> {
        self.adapter.lock().queue_counters()
    }

    /// The files of a port's folder `hw_counters` in sysfs (`do_get_hw_stats`). A representor's are not modelled.
    pub fn sysfs_hw_counters(&self, port: u8) -> Result<Named> {
        require(port == port::NUMBER, Errno::ENOENT)?;
        let (kernel, mut input) = (&mut *self.adapter.lock(), QueryCongStatisticsIn::default());
        let queues = kernel.queue_counters()?;
        let congestion: QueryCongStatisticsOut =
            kernel.query(KERNEL_UID, input.set_opcode(Opcode::QUERY_CONG_STATISTICS).as_mut_bytes())?;
        let queues = fields! { queues;
            rx_write_requests rx_read_requests rx_atomic_requests rx_dct_connect out_of_buffer out_of_sequence
            duplicate_request rnr_nak_retry_err packet_seq_err implied_nak_seq_err local_ack_timeout_err
            resp_local_length_error resp_cqe_error req_cqe_error req_remote_invalid_request
            req_remote_access_errors resp_remote_access_errors resp_cqe_flush_error req_cqe_flush_error
            req_transport_retries_exceeded req_rnr_retries_exceeded
        };
        let congestion = halves! { congestion;
            "rp_cnp_ignored" rp_cnp_ignored_high rp_cnp_ignored_low,
            "rp_cnp_handled" rp_cnp_handled_high rp_cnp_handled_low,
            "np_ecn_marked_roce_packets" np_ecn_marked_roce_packets_high np_ecn_marked_roce_packets_low,
            "np_cnp_sent" np_cnp_sent_high np_cnp_sent_low,
        };
        Ok([&queues[..], &congestion].concat())
    }

    /// The chief files of a port's folder `counters` in sysfs (`process_pma_cmd`). A representor's are not modelled.
    pub fn sysfs_counters(&self, port: u8) -> Result<Named> {
        require(port == port::NUMBER, Errno::ENOENT)?;
        let (kernel, mut input) = (&mut *self.adapter.lock(), QueryVportCounterIn::default());
        let vport: QueryVportCounterOut =
            kernel.query(KERNEL_UID, input.set_opcode(Opcode::QUERY_VPORT_COUNTER).as_mut_bytes())?;
        let sent = [vport.transmitted_ib_unicast(), vport.transmitted_ib_multicast()];
        let received = [vport.received_ib_unicast(), vport.received_ib_multicast()];
        let register = kernel.port_counters(CounterGroup::INFINIBAND)?;
        let link = register.counter_set().ib_port_cntrs_grp_data_layout();
        let mut named = vec![
            ("port_xmit_packets", sent.iter().map(|it| it.packets()).sum()),
            ("port_rcv_packets", received.iter().map(|it| it.packets()).sum()),
            ("port_xmit_data", sent.iter().map(|it| it.octets()).sum::<u64>() / DATA_UNIT),
            ("port_rcv_data", received.iter().map(|it| it.octets()).sum::<u64>() / DATA_UNIT),
            ("symbol_error", link.symbol_error_counter().into()),
            ("link_error_recovery", link.link_error_recovery_counter().into()),
            ("link_downed", link.link_downed_counter().into()),
        ];
        named.extend(fields! { link;
            port_rcv_errors port_rcv_remote_physical_errors port_xmit_discards port_xmit_constraint_errors
            port_rcv_constraint_errors port_xmit_wait
        });
        Ok(named)
    }

    /// The chief counters of the physical port that `ethtool -S` shows (`en_stats.c`).
    pub fn ethtool_counters(&self) -> Result<Named> {
        let kernel = &mut *self.adapter.lock();
        require(kernel.is_ethernet(), Errno::ENODEV)?;
        let mac = kernel.port_counters(CounterGroup::IEEE_802_3)?;
        let mac = halves! { mac.counter_set().eth_802_3_cntrs_grp_data_layout();
            "tx_packets_phy" a_frames_transmitted_ok_high a_frames_transmitted_ok_low,
            "rx_packets_phy" a_frames_received_ok_high a_frames_received_ok_low,
            "tx_bytes_phy" a_octets_transmitted_ok_high a_octets_transmitted_ok_low,
            "rx_bytes_phy" a_octets_received_ok_high a_octets_received_ok_low,
            "rx_crc_errors_phy" a_frame_check_sequence_errors_high a_frame_check_sequence_errors_low,
            "rx_oversize_pkts_phy" a_frame_too_long_errors_high a_frame_too_long_errors_low,
            "rx_pause_ctrl_phy" a_pause_mac_ctrl_frames_received_high a_pause_mac_ctrl_frames_received_low,
            "tx_pause_ctrl_phy" a_pause_mac_ctrl_frames_transmitted_high a_pause_mac_ctrl_frames_transmitted_low,
        };
        let interface = kernel.port_counters(CounterGroup::RFC_2863)?;
        let interface = halves! { interface.counter_set().eth_2863_cntrs_grp_data_layout();
            "rx_discards_phy" if_in_discards_high if_in_discards_low,
            "tx_discards_phy" if_out_discards_high if_out_discards_low,
        };
        let link = kernel.port_counters(CounterGroup::PHYSICAL_LAYER)?;
        let link =
            [("link_down_events_phy", link.counter_set().phys_layer_cntrs().link_down_events().into())];
        Ok([&mac[..], &interface, &link].concat())
    }
}
