//! The QoS page.

meanings! {
    packet_pacing: Flag, "Linux mlx5_core mlx5_init_rl_table",
        "The rate of each send queue can be limited (packet pacing, rate_limit, tx_maxrate)";
    esw_scheduling: Flag, "Linux mlx5_core esw_qos_create",
        "The E-Switch can schedule the traffic of VFs and SFs, for rate limits (devlink rate, max_tx_rate)";
    esw_bw_share: Flag, "Linux mlx5_core esw_qos_sched_elem_config",
        "VFs, SFs and their groups can be given a guaranteed share of bandwidth (min_tx_rate, tx_share)";
    packet_pacing_burst_bound: Flag, "Linux mlx5_ib qp_rl_parse",
        "Packet pacing can be given a largest burst size (max_burst_sz)";
    packet_pacing_typical_size: Flag, "Linux mlx5_ib qp_rl_parse",
        "Packet pacing can be given a typical packet size (typical_pkt_sz)";
    flow_meter_old: Flag, "DPDK mlx5_flow_meter_profile_validate",
        "Flow rules can police traffic with meters; DPDK offers no metering without this";
    nic_sq_scheduling: Flag, "Linux mlx5_core mlx5_qos_is_supported",
        "Send queues can be placed in a scheduling tree, which HTB offload needs";
    nic_bw_share: Flag, "Linux mlx5_core mlx5_qos_is_supported",
        "A node of the function's scheduling tree can be given a share of bandwidth, which HTB offload needs";
    nic_rate_limit: Flag, "Linux mlx5_core mlx5_qos_is_supported",
        "A node of the function's scheduling tree can be given a rate limit, which HTB offload needs";
    packet_pacing_uid: Flag, "Linux mlx5_ib pp_is_supported",
        "A DevX program can have packet pacing rates of its own (mlx5dv_pp_alloc)";
    log_esw_max_sched_depth: LogOrNone, "Linux mlx5_core esw_qos_node_enable_tc_arbitration",
        "The most levels in the E-Switch's scheduling tree; with none there are no devlink rate groups";
    flow_meter_reg_id: Bits(&[
            (0, "reg_c_0"), (1, "reg_c_1"), (2, "reg_c_2"), (3, "reg_c_3"), (4, "reg_c_4"), (5, "reg_c_5"),
            (6, "reg_c_6"), (7, "reg_c_7"),
        ]), "DPDK mlx5_init_aso_register",
        "The metadata registers into which a flow meter can write a packet's colour";
    wqe_rate_pp: Flag, "DPDK mlx5_os_capabilities_prepare",
        "Packet pacing can count work requests in place of bytes; DPDK's send scheduling (tx_pp) needs this";
    nic_qp_scheduling: Flag, "rdma-core _mlx5dv_modify_qp_sched_elem",
        "RDMA queue pairs can be placed in a scheduling tree (mlx5dv_modify_qp_sched_elem)";
    packet_pacing_req_ud: Flag, "Linux mlx5_ib qp_rate_limit_supported",
        "The send rate of a UD queue pair can be limited (packet pacing)";
    packet_pacing_req_uc: Flag, "Linux mlx5_ib qp_rate_limit_supported",
        "The send rate of a UC queue pair can be limited (packet pacing)";
    flow_meter: Flag, "DPDK mlx5_dev_spawn",
        "A flow meter's colour can share one metadata register with the meter's ID";
    esw_cross_esw_sched: Flag, "Linux mlx5_core mlx5_esw_validate_cross_esw_scheduling",
        "A rate group can hold virtual ports of another E-Switch of the adapter";
    log_max_qos_nic_queue_group: Log, "Linux mlx5_core mlx5_qos_max_leaf_nodes",
        "The most leaves in the function's scheduling tree, which bounds the leaf classes of HTB offload";
    packet_pacing_max_rate: Of("kbit/s"), "Linux mlx5_core mlx5_init_rl_table",
        "The highest rate limit of packet pacing (qp_rate_limit_max)";
    packet_pacing_min_rate: Of("kbit/s"), "Linux mlx5_core mlx5_init_rl_table",
        "The lowest rate limit of packet pacing (qp_rate_limit_min)";
    packet_pacing_rate_table_size: Number, "Linux mlx5_core mlx5_init_rl_table",
        "The different packet pacing rates that can be in use at once, of which one stands for no limit";
    esw_element_type: Bits(&[
            (0, "arbiter"), (1, "virtual port"), (2, "virtual port traffic class"),
            (3, "para-virtual port traffic class"), (4, "queue group"), (5, "rate limit"),
        ]), "Linux mlx5_core mlx5_qos_element_type_supported",
        "The kinds of node that the E-Switch's scheduling tree can have";
    esw_tsar_type: Bits(&[
            (0, "weighted round robin"), (1, "round robin"), (2, "ETS"), (3, "traffic class arbitration"),
        ]), "Linux mlx5_core mlx5_qos_tsar_type_supported",
        "The ways in which a node of the E-Switch's scheduling tree can divide bandwidth among its children";
    max_tsar_bw_share: Number, "Linux mlx5_core esw_qos_update_sched_node_bw_share",
        "The largest weight of a node in the scheduling tree, to which guaranteed rates are scaled";
    nic_element_type: Bits(&[
            (0, "arbiter"), (1, "virtual port"), (2, "virtual port traffic class"),
            (3, "para-virtual port traffic class"), (4, "queue group"), (5, "rate limit"),
        ]), "Linux mlx5_core mlx5_qos_element_type_supported",
        "The kinds of node that the function's own scheduling tree can have";
    nic_tsar_type: Bits(&[
            (0, "weighted round robin"), (1, "round robin"), (2, "ETS"), (3, "traffic class arbitration"),
        ]), "Linux mlx5_core mlx5_qos_tsar_type_supported",
        "The ways in which a node of the function's own scheduling tree can divide bandwidth among its children";
    log_meter_aso_granularity: Log, "DPDK mlx5_dev_spawn",
        "The fewest ASO flow meter objects, of two meters each, that one command allocates";
    log_meter_aso_max_alloc: Log, "Linux mlx5e mlx5e_flow_meters_init",
        "The most ASO flow meter objects, of two meters each, that one command allocates";
    log_max_num_meter_aso: Doubling(2), "DPDK mlx5_flow_mtr_max_get",
        "The most ASO flow meters (policers) that the function can have";
}
