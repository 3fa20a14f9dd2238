//! The general page: queues, transports, completions and doorbells.

meanings! {
    qp_data_in_order: Flag, "rdma-core mlx5_query_qp_data_in_order",
        "A queue pair can be asked whether it writes a message's data in order (ibv_query_qp_data_in_order)";
    log_max_srq_sz: Log, "Linux mlx5_ib mlx5_ib_query_device",
        "The most entries in a shared receive queue (SRQ); max_srq_wr is one less";
    log_max_qp_sz: Log, "Linux mlx5_ib calc_sq_size",
        "The most receive requests, or 64-byte send blocks, in one queue pair; this bounds max_qp_wr";
    isolate_vl_tc_new: Flag, "Linux mlx5_core mlx5dr_send_ring_alloc",
        "A loopback queue pair can have an isolated virtual lane; software steering uses one to write rules";
    wqe_index_ignore_cap: Flag, "DPDK mlx5_os_capabilities_prepare",
        "A send queue can ignore the index in its work requests; DPDK's send scheduling (tx_pp) needs this";
    log_max_qp: Log, "Linux mlx5_ib mlx5_ib_query_device",
        "The most queue pairs (QPs) that the function can have (max_qp)";
    ece_support: Flag, "Linux mlx5_ib create_user_qp",
        "Queue pairs accept and return enhanced connection establishment (ECE) options";
    log_max_srq: Log, "Linux mlx5_ib mlx5_ib_query_device",
        "The most shared receive queues (SRQs) that the function can have (max_srq)";
    go_back_n: Flag, "Linux mlx5_ib create_kernel_qp",
        "A queue pair can be set to go-back-N retransmission, which Linux does for signature offload";
    max_sgl_for_optimized_performance: Number, "Linux mlx5_ib mlx5_ib_query_device",
        "The most scatter entries that an RDMA read can have and keep its best performance (max_sgl_rd)";
    log_max_cq_sz: Log, "Linux mlx5_ib mlx5_ib_query_device",
        "The most entries in a completion queue (CQ); max_cqe is one less";
    log_max_cq: Log, "Linux mlx5_ib mlx5_ib_query_device",
        "The most completion queues (CQs) that the function can have (max_cq)";
    resources_on_nvme_emulation_manager: Flag, "SPDK mlx5_qp_connect",
        "SPDK may connect forced-loopback queue pairs on an Ethernet port of this function";
    log_max_eq: Log, "Linux mlx5_core mlx5_max_eq_cap_get",
        "The most event queues (EQs); it counts only if max_num_eqs and max_num_eqs_24b are both 0";
    non_wire_sq: Flag, "DPDK mlx5_os_capabilities_prepare",
        "A send queue can run without sending on the wire; DPDK's send scheduling (tx_pp) needs this";
    qpc_extension: Flag, "Linux mlx5_ib mlx5_ib_qp_err_syndrome",
        "Queue pair commands can carry an extended context, which holds the error syndrome among other things";
    log_max_ra_req_dc: Log, "rdma-core get_hca_general_caps",
        "The most outstanding RDMA reads and atomics of a DC queue pair as requester (max_dc_rd_atom)";
    log_max_static_sq_wq: LogOrNone, "DPDK mlx5_os_capabilities_prepare",
        "The limit for send queues of fixed work requests; with none, DPDK has no send scheduling (tx_pp)";
    ooo_sl_mask: Flag, "UCX uct_ib_mlx5_devx_query_ooo_sl_mask",
        "The port reports which service levels (SLs) allow out-of-order delivery, for adaptive routing";
    log_max_ra_res_dc: Log, "rdma-core get_hca_general_caps",
        "The most outstanding RDMA reads and atomics of a DC queue pair as responder (max_dc_init_rd_atom)";
    log_max_ra_req_qp: Log, "Linux mlx5_ib validate_rd_atomic",
        "The limit on outstanding RDMA reads and atomics that Linux applies to max_dest_rd_atomic (max_qp_rd_atom)";
    rts2rts_qp_udp_sport: Flag, "rdma-core _mlx5dv_modify_qp_udp_sport",
        "The RoCE v2 UDP source port of a connected queue pair can be changed, to move it to another ECMP path";
    log_max_ra_res_qp: Log, "Linux mlx5_ib validate_rd_atomic",
        "The limit on outstanding RDMA reads and atomics that Linux applies to max_rd_atomic (max_qp_init_rd_atom)";
    end_pad: Flag, "Linux mlx5_ib create_rq",
        "The adapter can pad the last PCI write of a received packet to a whole cache line";
    cache_line_128byte: Flag, "Linux mlx5_core handle_hca_cap",
        "The adapter works with 128-byte cache lines; receive strides are then at least 128 bytes, not 64";
    rts2rts_qp_dscp: Flag, "gpunetio rts2rts",
        "The DSCP of a connected RoCE queue pair can be changed";
    rq_delay_drop: Flag, "Linux mlx5_ib mlx5_ib_query_device",
        "A receive queue that is out of buffers can hold packets for a while before it drops them (delay drop)";
    local_ca_ack_delay: Number, "Linux mlx5_ib mlx5_ib_query_device",
        "The longest time that the adapter takes to acknowledge a message, as n in 4.096 microseconds * 2^n";
    log_max_msg: LogBytes, "Linux mlx5_ib mlx5_query_port_roce",
        "The largest RDMA message (max_msg_sz)";
    dp_ordering_ooo_rw_dc: Flag, "UCX uct_ib_mlx5_devx_check_dp_ordering",
        "DC can place the data of RDMA reads and writes out of order, which adaptive routing needs";
    dp_ordering_ooo_rw_rc: Flag, "UCX uct_ib_mlx5_devx_check_dp_ordering",
        "RC can place the data of RDMA reads and writes out of order, which adaptive routing needs";
    stat_rate_support: Bits(&[
            (0, "the port's rate"), (1, "56 Gb/s"), (2, "25 Gb/s"), (3, "100 Gb/s"), (4, "200 Gb/s"), (5, "50 Gb/s"),
            (6, "400 Gb/s"), (7, "2.5 Gb/s"), (8, "10 Gb/s"), (9, "30 Gb/s"), (10, "5 Gb/s"), (11, "20 Gb/s"),
            (12, "40 Gb/s"), (13, "60 Gb/s"), (14, "80 Gb/s"), (15, "120 Gb/s"),
        ]), "Linux mlx5_ib mlx5r_ib_rate",
        "The static rates to which a queue pair or an address handle can be limited";
    cqe_version: Number, "Linux mlx5_ib create_user_qp",
        "The format of completion entries; in version 1 they carry an index that the queue's creator chose";
    compact_address_vector: Flag, "UCX uct_ib_mlx5_get_compact_av",
        "UD and DC sends can use a short address vector that leaves out the global route (GRH) part";
    striding_rq: Flag, "Linux mlx5_ib prepare_user_rq",
        "One receive buffer can take many packets (striding RQ, multi-packet receive queue, MPRQ)";
    dc_req_scat_data_cqe: Flag, "Linux mlx5_ib configure_requester_scat_cqe",
        "A DC initiator can get responses of up to 32 bytes inside the completion entry (scatter to CQE)";
    drain_sigerr: Flag, "Linux mlx5_ib set_ucontext_resp",
        "A queue pair can go from drained (SQD) back to ready (RTS), as signature pipelining needs";
    sctr_data_cqe: Flag, "Linux mlx5_ib process_vendor_flags",
        "Small messages can be delivered inside the completion entry (scatter to CQE)";
    dct: Flag, "Linux mlx5_ib check_qp_type",
        "Queue pairs of the dynamically connected transport (DC: DCI and DCT) can be created";
    atomic: Flag, "Linux mlx5_ib get_atomic_mode",
        "RDMA atomic operations are available, and the atomic page describes them";
    cq_resize: Flag, "Linux mlx5_ib mlx5_ib_resize_cq",
        "A completion queue can be resized (ibv_resize_cq)";
    cq_moderation: Flag, "Linux mlx5_ib mlx5_ib_modify_cq",
        "Completion events can be held back by time and count (interrupt moderation, coalescing, ethtool -C)";
    cq_period_mode_modify: Flag, "Linux mlx5e mlx5e_ethtool_set_coalesce",
        "The moderation mode of a live completion queue can change; ethtool -C and adaptive coalescing need this";
    ib_striding_wq_cq_first_indication: Flag, "UCX uct_rc_mlx5_iface_rx_mp_context_from_hash",
        "Completions of a multi-packet RDMA receive queue mark the first packet of each message";
    block_lb_mc: Flag, "Linux mlx5_ib process_create_flags",
        "A queue pair can be kept from receiving the multicast that it sends (block multicast loopback)";
    cq_period_start_from_cqe: Flag, "Linux mlx5e mlx5e_ethtool_set_coalesce",
        "The interrupt moderation timer can start at a completion, not at an event (ethtool cqe-mode-rx and -tx)";
    cd: Flag, "Linux mlx5_ib process_create_flags",
        "Queue pairs can wait for and enable work on other queues (cross-channel, managed send and receive)";
    apm: Flag, "Linux mlx5_ib mlx5_ib_query_device",
        "A connection can fail over to an alternate path by automatic path migration (APM)";
    qp_packet_based: Flag, "Linux mlx5_ib process_vendor_flags",
        "An RC queue pair can count its end-to-end credits in packets, not in messages";
    set_deth_sqpn: Flag, "Linux mlx5_ib mlx5_ib_deth_sqpn_cap",
        "A UD queue pair can send as QP1, so that Linux can use several for management (GSI) traffic";
    xrc: Flag, "Linux mlx5_ib check_qp_type",
        "Queue pairs and domains of the extended reliable connection transport (XRC) can be created";
    rc: Flag, "gpunetio doca_verbs_device_attr_get_is_qp_type_supported",
        "Queue pairs of the reliable connection transport (RC) can be created";
    uar_4k: Flag, "Linux mlx5_ib set_ucontext_resp",
        "Doorbell pages (UARs) are 4 KiB each whatever the system page size, so one system page can hold several";
    dci_no_rdma_wr_optimized_performance: Flag, "UCX uct_dc_mlx5_iface_is_full_handshake",
        "A DC initiator that gives up RDMA writes can run without the full handshake";
    fl_rc_qp_when_roce_disabled: Flag, "Linux mlx5_core dr_send_allow_fl",
        "An RC queue pair can be connected in forced loopback while RoCE is off";
    bf: Flag, "Linux mlx5_core mlx5_wc_support_get",
        "Work requests can be written straight to the doorbell page for lower latency (BlueFlame)";
    log_bf_reg_size: LogBytes, "Linux mlx5_ib _create_kernel_qp",
        "The size of a BlueFlame register; each of its two halves takes one write";
    qp_error_syndrome: Flag, "Linux mlx5_ib mlx5_ib_qp_err_syndrome",
        "A failed queue pair keeps its error syndrome, which Linux writes to the kernel log";
    max_wqe_sz_sq: Bytes, "Linux mlx5_ib calc_sq_size",
        "The largest send work request (WQE), which bounds max_send_sge and max_inline_data";
    max_wqe_sz_rq: Bytes, "Linux mlx5_ib mlx5_ib_query_device",
        "The largest receive work request (WQE); each scatter entry (max_recv_sge) takes 16 bytes";
    max_qp_mcg: Number, "Linux mlx5_ib mlx5_ib_query_device",
        "The most queue pairs that can join one multicast group (max_mcast_qp_attach)";
    log_max_mcg: Log, "Linux mlx5_ib mlx5_ib_query_device",
        "The most multicast groups (max_mcast_grp)";
    log_max_pd: Log, "Linux mlx5_ib mlx5_ib_query_device",
        "The most protection domains (PDs) that the function can have (max_pd)";
    dp_ordering_ooo_all_ud: Flag, "Linux mlx5_ib get_dp_ooo_cap",
        "UD queue pairs can consume receive requests out of order (out-of-order data placement, DDP)";
    dp_ordering_ooo_all_uc: Flag, "Linux mlx5_ib get_dp_ooo_cap",
        "UC queue pairs can place all data out of order, sends included (DDP, for adaptive routing)";
    dp_ordering_ooo_all_xrc: Flag, "Linux mlx5_ib get_dp_ooo_cap",
        "XRC queue pairs can place all data out of order, sends included (DDP, for adaptive routing)";
    dp_ordering_ooo_all_dc: Flag, "Linux mlx5_ib get_dp_ooo_cap",
        "DC queue pairs can place all data out of order, sends included (DDP, for adaptive routing)";
    dp_ordering_ooo_all_rc: Flag, "Linux mlx5_ib get_dp_ooo_cap",
        "RC queue pairs can place all data out of order, sends included (DDP, for adaptive routing)";
    log_max_rq: Log, "Linux mlx5_ib mlx5_ib_query_device",
        "The most receive work queues (RQs) that the function can have (max_wq_type_rq)";
    log_max_sq: LogOrNone, "Linux mlx5_core mlx5_wc_support_get",
        "The most send queues (SQs) outside queue pairs, the kind that Ethernet uses";
    mem_rq_rmp: Flag, "DPDK mlx5_rx_queue_setup",
        "Receive queues can take their buffers from one shared pool (RMP), as DPDK's shared Rx queues do";
    log_max_rmp: LogOrNone, "UCX uct_ib_mlx5_devx_md_open_common",
        "The most receive memory pools (RMPs), the objects with which DevX makes shared receive queues";
    ext_stride_num_range: Flag, "Linux mlx5_ib log_of_strides_valid",
        "A buffer of a striding receive queue (MPRQ) can have as few as 8 strides; otherwise the least is 512";
    qp_latency_sensitive_disable: Flag, "Linux mlx5_ib create_kernel_qp",
        "Linux does not mark its UMR queue pair as latency sensitive, nor give it a fast-path doorbell";
    log_max_wq_sz: Log, "Linux mlx5_ib set_user_rq_size",
        "The most entries in a work queue (WQ), such as an Ethernet receive ring";
    max_num_eqs: Number, "Linux mlx5_core mlx5_max_eq_cap_get",
        "The most event queues (EQs), which bounds completion vectors; with 0, log_max_eq gives the limit";
    log_uar_page_sz: DoublingBytes(4096), "Linux mlx5_core handle_hca_cap",
        "The page size for doorbell pages (UARs); the driver sets it to the system page size";
    num_of_uars_per_page: Number, "Linux mlx5_core uars_per_sys_page",
        "The doorbell pages (UARs) in one system page, if uar_4k is set";
    log_max_dci_stream_channels: LogOrNone, "Linux mlx5_ib mlx5_ib_query_device",
        "The most streams that a DC initiator (DCI) can run at the same time";
    log_max_dci_errored_streams: Log, "Linux mlx5_ib mlx5_ib_query_device",
        "The most streams of a DC initiator (DCI) that can be in error at the same time";
    enhanced_cqe_compression: Flag, "Linux mlx5e mlx5e_build_rx_cq_param",
        "Compressed completions can use the enhanced layout in place of the basic one";
    mini_cqe_resp_l3_l4_tag: Flag, "DPDK mlx5_port_args_config",
        "Compressed receive completions can carry the L3 and L4 header types of each packet";
    mini_cqe_resp_flow_tag: Flag, "DPDK mlx5_port_args_config",
        "Compressed receive completions can carry the flow tag (mark) of each packet";
    mini_cqe_resp_stride_index: Flag, "Linux mlx5_ib mini_cqe_res_format_to_hw",
        "Compressed receive completions can carry the checksum and the stride index of each packet";
    cqe_128_always: Flag, "Linux mlx5_ib create_cq_user",
        "Completion entries can be padded to 128 bytes, for hosts with 128-byte cache lines";
    cqe_compression_128: Flag, "Linux mlx5_ib create_cq_user",
        "Completion queues of 128-byte entries can use CQE compression";
    cqe_compression: Flag, "Linux mlx5_ib create_cq_user",
        "Completion queues of 64-byte entries can use CQE compression, which saves PCIe bandwidth";
    cqe_compression_max_num: Number, "Linux mlx5_ib mlx5_ib_query_device",
        "The most completions that CQE compression joins in one run";
    tag_matching: Flag, "Linux mlx5_ib mlx5_ib_query_device",
        "The adapter can match received messages to buffers by tag (MPI tag matching offload)";
    rndv_offload_rc: Flag, "Linux mlx5_ib mlx5_ib_query_device",
        "Tag matching can carry out the rendezvous protocol in the adapter on RC";
    rndv_offload_dc: Flag, "UCX uct_ib_mlx5_devx_md_open_common",
        "Tag matching with rendezvous offload works on DC; without it UCX offloads no tags on DC";
    log_tag_matching_list_sz: Log, "Linux mlx5_ib mlx5_ib_query_device",
        "The most entries in a tag matching list; max_num_tags is one less";
    apu: Flag, "Linux mlx5_ib is_apu_cq",
        "DevX can create completion queues of the APU kind, whose completion events Linux does not handle";
}
