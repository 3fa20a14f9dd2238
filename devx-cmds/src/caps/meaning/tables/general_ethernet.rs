//! The general page: Ethernet, flow steering, LAG and the clock.

meanings! {
    query_match_sample_info: Flag, "DPDK mlx5_geneve_tlv_parser_create",
        "The firmware tells where a flex parser puts its samples; DPDK needs that to match GENEVE options";
    flow_access_aso_opc_mod: Number, "DPDK mlx5_aso_cnt_sq_enqueue_burst",
        "The opcode modifier of the ASO work request that reads flow counters";
    shared_object_to_user_object_allowed: Flag, "Linux mlx5_ib mlx5_ib_shared_ft_allowed",
        "A user's flow table can forward to one of the kernel's (steering anchors)";
    create_lag_when_not_master_up: Flag, "Linux mlx5_core mlx5_lag_enable_mpesw",
        "A condition on creating a bond (LAG), without which Linux offers no multiport E-Switch";
    prio_tag_required: Flag, "Linux mlx5_core esw_acl_egress_ofld_rules_create",
        "Untagged VF traffic must carry a priority tag (VLAN 0) in the E-Switch; the driver adds and removes it";
    reg_c_preserve: Flag, "Linux mlx5_core esw_src_port_rewrite_supported",
        "The metadata registers (reg_c) keep their values through loopback, as OVS internal port offload needs";
    uplink_follow: Flag, "Linux mlx5e mlx5e_modify_admin_state",
        "The uplink's state in the E-Switch can be set to follow the physical link, or forced down";
    ts_cqe_to_dest_cqn: Flag, "Linux mlx5e set_pflag_tx_port_ts",
        "Send timestamps can be taken at the port and reported on a second queue, for PTP (tx_port_ts)";
    scatter_fcs_w_decap_disable: Flag, "DPDK mlx5_shared_dev_ctx_args_config",
        "Keeping the frame checksum (FCS) of received packets does not work together with tunnel decapsulation";
    rts2rts_lag_tx_port_affinity: Flag, "rdma-core modify_qp_lag_port",
        "A connected queue pair can be moved to another port of the bond (mlx5dv_modify_qp_lag_port)";
    ets: Flag, "Linux mlx5e mlx5e_dcbnl_ieee_setets",
        "Bandwidth can be divided between traffic classes (enhanced transmission selection, ETS, in DCB)";
    nic_flow_table: Flag, "Linux mlx5_core mlx5_query_hca_caps",
        "The function has flow steering tables, and the flow table page describes them; mlx5e needs them";
    ports_check: Flag, "Linux mlx5_core mlx5_query_port_fcs",
        "The port has the PCMR register, which controls FCS checks (rx-all), port timestamps and tunnel entropy";
    pps: Flag, "Linux mlx5_core MLX5_PPS_CAP",
        "The PTP clock has pulse-per-second (PPS) pins; Linux uses them only if pps_modify is set too";
    pps_modify: Flag, "Linux mlx5_core MLX5_PPS_CAP",
        "The function may configure the pulse-per-second (PPS) pins of the PTP clock";
    max_tc: Number, "Linux mlx5_core mlx5_max_tc",
        "The traffic classes of the port, for DCB and QoS; Linux takes 0 as 8";
    dcbx: Flag, "Linux mlx5e mlx5e_dcbnl_setdcbx",
        "The firmware can negotiate DCB settings (DCBX) by itself, or leave that to the host";
    wol_s: Flag, "Linux mlx5e mlx5e_get_wol_supported",
        "Wake-on-LAN can be triggered by a magic packet with a SecureOn password";
    wol_g: Flag, "Linux mlx5e mlx5e_get_wol_supported",
        "Wake-on-LAN can be triggered by a magic packet";
    wol_a: Flag, "Linux mlx5e mlx5e_get_wol_supported",
        "Wake-on-LAN can be triggered by an ARP packet";
    wol_b: Flag, "Linux mlx5e mlx5e_get_wol_supported",
        "Wake-on-LAN can be triggered by a broadcast packet";
    wol_m: Flag, "Linux mlx5e mlx5e_get_wol_supported",
        "Wake-on-LAN can be triggered by a multicast packet";
    wol_u: Flag, "Linux mlx5e mlx5e_get_wol_supported",
        "Wake-on-LAN can be triggered by a unicast packet";
    wol_p: Flag, "Linux mlx5e mlx5e_get_wol_supported",
        "Wake-on-LAN can be triggered by activity on the physical link";
    init2_lag_tx_port_affinity: Flag, "Linux mlx5_ib __mlx5_ib_modify_qp",
        "The bond (LAG) port on which a queue pair sends can be chosen as it goes from INIT to RTR";
    wqe_based_flow_table_update_cap: Flag, "Linux mlx5_core mlx5hws_is_supported",
        "Flow rules can be written by work requests, which hardware steering (HWS, hmfs) needs";
    ipoib_enhanced_offloads: Flag, "Linux mlx5_ib mlx5_ib_stage_caps_init",
        "IP over InfiniBand can use the Ethernet queues, flow steering and offloads (enhanced IPoIB)";
    ipoib_basic_offloads: Flag, "Linux mlx5_ib mlx5_ib_query_device",
        "UD queue pairs have checksum offload and TCP segmentation (TSO) for IP over InfiniBand (IPoIB)";
    eth_net_offloads: Flag, "Linux mlx5_ib create_rq",
        "The function has stateless Ethernet offloads, and the Ethernet offloads page describes them";
    port_selection_cap: Flag, "Linux mlx5_core mlx5_query_hca_caps",
        "The port selection page exists, which describes how a bond (LAG) picks the port for a packet";
    disciplined_fr_counter: Flag, "Linux mlx5_core mlx5_init_timer_clock",
        "In real-time mode the free-running counter is adjusted too, so the PTP clock offers no raw cycles";
    lag_dct: Number, "Linux mlx5_ib create_dct",
        "Unless it is 0, DC targets (DCT) can be created while the ports are in a bond (LAG)";
    lag_tx_port_affinity: Flag, "Linux mlx5e mlx5_lag_should_assign_affinity",
        "Queues can be given a sending port even when this function does not itself run the bond (LAG)";
    lag_native_fdb_selection: Flag, "Linux mlx5_core mlx5_lag_shared_fdb_supported_filter",
        "The ports of a bond (LAG) can share one E-Switch forwarding table (shared FDB)";
    lag_master: Flag, "Linux mlx5_core mlx5_lag_is_supported",
        "The function may create and manage a hardware bond (LAG)";
    num_lag_ports: Number, "Linux mlx5_core mlx5_lag_is_supported",
        "The ports that a hardware bond (LAG) spans; bonding needs at least 2";
    tis_tir_td_order: Flag, "Linux mlx5e mlx5e_refresh_tirs",
        "Self-loopback prevention needs no refresh of the receive objects (TIRs) when the channels change";
    psp: Flag, "Linux mlx5e mlx5_is_psp_device",
        "The adapter has offload for the PSP security protocol, and the PSP page describes it";
    shampo: Flag, "Linux mlx5e mlx5e_hw_gro_supported",
        "The adapter can split headers from data and merge received packets (SHAMPO, hardware GRO, rx-gro-hw)";
    max_flow_counter_31_16: Number, "DPDK mlx5_devx_cmd_query_hca_attr",
        "The upper 16 bits of the most flow counters that the function can have";
    flow_counter_bulk_alloc: Bits(&[
            (0, "128"), (1, "256"), (2, "512"), (3, "1024"), (4, "2048"), (5, "4096"), (6, "8192"), (7, "16384"),
        ]), "Linux mlx5_core mlx5_fc_bulk_create",
        "The numbers of flow counters that one command can allocate together";
    log_max_transport_domain: LogOrNone, "Linux mlx5_ib mlx5_ib_alloc_transport_domain",
        "The most transport domains, which group the Ethernet send and receive objects of one user";
    log_max_flow_counter_bulk: Log, "Linux mlx5_core get_max_bulk_query_len",
        "The most flow counters that one command can read";
    max_flow_counter_15_0: Number, "DPDK mlx5_devx_cmd_query_hca_attr",
        "The lower 16 bits of the most flow counters that the function can have";
    flow_counters_dump: Flag, "DPDK mlx5_flow_counter_mode_config",
        "Flow counters can be written to host memory in batches; otherwise DPDK reads them one by one";
    ft_alias_sw_vhca_id: Flag, "Linux mlx5_core ipsec_fs_create_aliased_ft",
        "An alias of another function's flow table can name that function by the ID that its driver chose";
    log_max_tir: Log, "Linux mlx5e mlx5e_rep_max_nch_limit",
        "The most receive destinations (TIRs), which bounds the channels of the representors";
    sd_group_size: Flag, "Linux mlx5_core mlx5_query_nic_vport_sd_group",
        "The firmware reports how many functions form a Socket Direct (multi-PF) network device";
    log_max_rqt: Log, "Linux mlx5_ib mlx5_ib_query_device",
        "The most RSS indirection tables (max_rwq_indirection_tables)";
    log_max_rqt_size: Log, "Linux mlx5_ib mlx5_ib_create_rwq_ind_table",
        "The most entries in an RSS indirection table (max_rwq_indirection_table_size), which bounds channels";
    log_max_current_uc_list_wr_supported: Flag, "Linux mlx5_core mlx5_devlink_max_uc_list_params_register",
        "The size of the unicast MAC address list can be set (devlink parameter max_macs)";
    hairpin: Flag, "Linux mlx5e mlx5e_hairpin_flow_add",
        "Received packets can be sent out again without passing through the host (hairpin)";
    log_max_hairpin_wq_data_sz: LogBytes, "Linux mlx5e mlx5e_hairpin_flow_add",
        "The largest packet buffer of a hairpin queue";
    log_max_hairpin_num_packets: Log, "Linux mlx5_core mlx5_devlink_hairpin_queue_size_validate",
        "The most packets in a hairpin queue (devlink parameter hairpin_queue_size)";
    disable_local_lb_uc: Flag, "Linux mlx5_core mlx5_nic_vport_update_local_lb",
        "Loopback of unicast packets from the function to itself can be turned off";
    disable_local_lb_mc: Flag, "Linux mlx5_core mlx5_nic_vport_update_local_lb",
        "Loopback of multicast packets from the function to itself can be turned off";
    log_min_hairpin_wq_data_sz: LogBytes, "Linux mlx5e mlx5e_hairpin_flow_add",
        "The smallest packet buffer of a hairpin queue";
    silent_mode_set: Flag, "Linux mlx5_core mlx5_fs_cmd_set_l2table_entry_silent",
        "The driver can cut the function off from the network (silent mode), as for a Socket Direct secondary";
    log_max_vlan_list: Log, "Linux mlx5e mlx5e_vport_context_update_vlans",
        "The most VLANs in the function's VLAN filter list";
    log_max_current_mc_list: Log, "Linux mlx5e mlx5e_vport_context_update_addr_list",
        "The most multicast MAC addresses in the function's filter list";
    silent_mode_query: Flag, "Linux mlx5_core mlx5_fs_cmd_query_l2table_silent",
        "The driver can ask whether the function is in silent mode, as a Socket Direct secondary is";
    log_max_current_uc_list: Log, "Linux mlx5e mlx5e_vport_context_update_addr_list",
        "The most unicast MAC addresses in the function's filter list (max_macs)";
    sq_ts_format: Values(&[(0, "free-running"), (1, "real time"), (2, "free-running or real time")]),
        "Linux mlx5_ib get_sq_ts_format",
        "The clocks from which send queues can take hardware timestamps; real time is the PTP clock";
    rq_ts_format: Values(&[(0, "free-running"), (1, "real time"), (2, "free-running or real time")]),
        "Linux mlx5_ib get_rq_ts_format",
        "The clocks from which receive queues can take hardware timestamps; real time is the PTP clock";
    steering_format_version: Values(&[(0, "ConnectX-5"), (1, "ConnectX-6 Dx"), (2, "ConnectX-7"), (3, "ConnectX-8")]),
        "Linux mlx5_core mlx5dr_is_supported",
        "The format of the steering entries that software steering (SMFS) must write";
    cross_vhca_rqt: Flag, "Linux mlx5e rqt_verify_vhca_ids",
        "An RSS table can hold receive queues of other functions, as Socket Direct (multi-PF) needs";
    ipsec_offload: Flag, "Linux mlx5_core mlx5_query_hca_caps",
        "The function has IPsec offload, and the IPsec page describes it";
    tls_tx: Flag, "Linux mlx5e mlx5e_is_ktls_tx",
        "The adapter can encrypt the TLS records that are sent (kTLS offload, tls-hw-tx-offload)";
    tls_rx: Flag, "Linux mlx5e mlx5e_is_ktls_rx",
        "The adapter can decrypt the TLS records that are received (kTLS offload, tls-hw-rx-offload)";
    log_max_l2_table: LogOrNone, "Linux mlx5_core mlx5_mpfs_init",
        "The most MAC addresses in the table that steers unicast packets between physical functions (MPFS)";
    device_frequency_khz: Of("kHz"), "Linux mlx5_ib mlx5_ib_query_device",
        "The frequency of the timestamp counter (hca_core_clock); with 0 there are no timestamps and no PTP";
    flex_parser_protocols: Bits(&[
            (3, "GENEVE"), (4, "MPLS over GRE"), (5, "MPLS over UDP"), (7, "VXLAN-GPE"), (8, "ICMP"), (9, "ICMPv6"),
            (10, "GENEVE option"), (11, "GTP-U"), (16, "GTP-U word 2"), (17, "GTP-U first extension"),
            (18, "GTP-U word 0"), (19, "GTP-U TEID"),
        ]), "rdma-core dr_devx_query_device",
        "The extra headers that the flex parser is set up to recognise, so that flow rules can match them";
    max_geneve_tlv_options: Number, "Linux mlx5e mlx5e_tc_tun_parse_geneve_options",
        "The most GENEVE options that flow rules can match";
    geneve_tlv_sample: Flag, "DPDK multiple_dws_supported",
        "With geneve_tlv_option_offset, flow rules can match several words of one GENEVE option";
    geneve_tlv_option_offset: Flag, "DPDK multiple_dws_supported",
        "With geneve_tlv_sample, flow rules can match words at chosen offsets in a GENEVE option";
    max_geneve_tlv_option_data_len: Of("4-byte words"), "Linux mlx5e mlx5e_tc_tun_parse_geneve_options",
        "The longest data of a GENEVE option that flow rules can match, without the option's header";
    flex_parser_header_modify: Flag, "rdma-core dr_ste_v1_get_action_flex_hw_field",
        "Flow rules can rewrite a field that the flex parser finds, such as the GTP-U TEID";
    flex_parser_id_gtpu_dw_0: Number, "Linux mlx5_core dr_ste_v0_build_tnl_gtpu_flex_parser_0_tag",
        "The flex parser slot that holds the first word of the GTP-U header";
    flex_parser_id_gtpu_teid: Number, "Linux mlx5_core dr_ste_v0_build_tnl_gtpu_flex_parser_0_tag",
        "The flex parser slot that holds the GTP-U tunnel ID (TEID)";
    wait_on_time: Flag, "DPDK mlx5_get_tx_port_offloads",
        "A send queue can wait until a given time, so that packets leave at their timestamps (send scheduling)";
    flex_parser_id_geneve_tlv_option_0: Number, "Linux mlx5_core dr_ste_v0_build_flex_parser_tnl_geneve_tlv_opt_tag",
        "The flex parser slot that holds the data of the GENEVE option";
    flex_parser_id_icmp_dw1: Number, "Linux mlx5_core dr_ste_v0_build_icmp_tag",
        "The flex parser slot that holds the second word of the ICMP header";
    flex_parser_id_icmp_dw0: Number, "Linux mlx5_core dr_ste_v0_build_icmp_tag",
        "The flex parser slot that holds the ICMP type and code";
    flex_parser_id_icmpv6_dw1: Number, "Linux mlx5_core dr_ste_v0_build_icmp_tag",
        "The flex parser slot that holds the second word of the ICMPv6 header";
    flex_parser_id_icmpv6_dw0: Number, "Linux mlx5_core dr_ste_v0_build_icmp_tag",
        "The flex parser slot that holds the ICMPv6 type and code";
    flex_parser_id_outer_first_mpls_over_gre: Number, "Linux mlx5_core dr_ste_v0_build_tnl_mpls_over_gre_tag",
        "The flex parser slot that holds the first label of MPLS over GRE";
    flex_parser_id_outer_first_mpls_over_udp_label: Number, "Linux mlx5_core dr_ste_v0_build_tnl_mpls_over_udp_tag",
        "The flex parser slot that holds the first label of MPLS over UDP";
    flex_parser_id_gtpu_dw_2: Number, "Linux mlx5_core dr_ste_v0_build_tnl_gtpu_flex_parser_0_tag",
        "The flex parser slot that holds the third word of the GTP-U header";
    flex_parser_id_gtpu_first_ext_dw_0: Number, "Linux mlx5_core dr_ste_v0_build_tnl_gtpu_flex_parser_0_tag",
        "The flex parser slot that holds the first word of the first GTP-U extension header";
    log_header_modify_argument_granularity_offset: Number, "Linux mlx5_core mlx5hws_cmd_query_caps",
        "What hardware steering subtracts from log_header_modify_argument_granularity before it uses that";
    log_header_modify_argument_granularity: Log, "Linux mlx5_core dr_arg_pool_alloc_objs",
        "The fewest argument objects for header rewrite actions that one command allocates";
    log_header_modify_argument_max_alloc: Log, "Linux mlx5_core dr_arg_pool_alloc_objs",
        "The most argument objects for header rewrite actions that one command allocates";
    match_definer_format_supported: Bits(&[
            (0, "format 0"), (2, "format 2"), (6, "format 6"), (16, "format 16"), (22, "format 22"), (24, "format 24"),
            (25, "format 25"), (26, "format 26"), (28, "format 28"), (33, "format 33"), (61, "selectable fields"),
        ]), "Linux mlx5_core mlx5dr_supp_match_ranges",
        "The layouts of match fields (definers) that steering can use; range matches need selectable fields";
}
