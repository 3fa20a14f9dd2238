//! The second general page.

meanings! {
    migratable: Flag, "Linux mlx5_vfio_pci mlx5vf_is_migratable",
        "Live migration is enabled for this VF (devlink port function set migratable)";
    max_num_prog_sample_field: Number, "DPDK mlx5_flex_alloc_sample",
        "The most fields that a programmable (flex) parser can sample from a header";
    dp_ordering_force: Flag, "UCX uct_ib_mlx5_devx_check_dp_ordering",
        "A queue pair can override the adapter's setting for out-of-order data placement and adaptive routing";
    query_vuid: Flag, "Linux mlx5_ib mlx5_ib_data_direct_init",
        "The unique ID of a function (VUID) can be read, by which Linux finds the Data Direct device";
    log_reserved_qpn_granularity: Log, "rdma-core reserved_qpn_blk_alloc",
        "The queue pair numbers that are reserved together in one object (mlx5dv_reserved_qpn_alloc)";
    umr_log_entity_size_5: Flag, "Linux mlx5_ib get_max_log_entity_size_cap",
        "UMR can give a memory key a page size above 2 GiB";
    max_reformat_insert_size: Bytes, "Linux mlx5_core mlx5_fs_verify_insert_header_params",
        "The longest header that a flow rule can insert into a packet";
    max_reformat_insert_offset: Bytes, "Linux mlx5_core mlx5_fs_verify_insert_header_params",
        "The largest offset at which a flow rule can insert a header";
    max_reformat_remove_size: Bytes, "Linux mlx5_core dr_action_verify_reformat_params",
        "The longest header that a flow rule can remove from a packet";
    max_reformat_remove_offset: Bytes, "Linux mlx5_core dr_action_verify_reformat_params",
        "The largest offset at which a flow rule can remove a header";
    log_min_stride_wqe_sz: LogBytesOrNone, "DPDK mlx5_mprq_prepare",
        "The smallest buffer of a striding receive queue (MPRQ); with none given, DPDK uses a default";
    migration_multi_load: Flag, "Linux mlx5_vfio_pci mlx5vf_cmd_set_migratable",
        "A VF's state can be loaded in several steps; Linux offers no live migration without this";
    migration_tracking_state: Flag, "Linux mlx5_vfio_pci mlx5vf_cmd_set_migratable",
        "Changes to a running VF's state can be tracked (pre-copy); Linux offers no live migration without this";
    multiplane_qp_ud: Flag, "Linux mlx5_ib mlx5_ib_add_sub_dev",
        "A multi-plane InfiniBand port can have a subnet management (SMI) device that addresses each plane";
    migration_in_chunks: Flag, "Linux mlx5_vfio_pci mlx5vf_cmd_query_vhca_migration_state",
        "A VF's state can be saved in chunks during live migration";
    sf_eq_usage: Flag, "Linux mlx5_core get_num_eqs",
        "A subfunction (SF) takes its number of completion event queues from max_num_eqs_24b, not a default";
    multiplane: Flag, "Linux mlx5_ib mlx5_ib_get_plane_num",
        "The InfiniBand port can consist of several planes, and reports how many";
    migration_state: Flag, "Linux mlx5_vfio_pci mlx5vf_cmd_query_vhca_migration_state",
        "The firmware reports a migration state together with the size of a VF's saved data";
    log_max_conn_track_offload: Log, "DPDK MLX5_CT_MAX",
        "The most connections that connection tracking (conntrack) offload can follow";
    cross_vhca_object_to_object_supported: Bits(&[
            (8, "memory key to memory key"), (10, "steering action to TIR"), (11, "steering action to flow table"),
            (13, "flow table to rule table"), (19, "flow table miss to flow table"),
            (20, "root flow table to flow table"),
        ]), "Linux mlx5_core ft_create_alias_supported",
        "The kinds of reference that an object of this function can make to an object of another";
    allowed_object_for_other_vhca_access: Bits(&[(2, "memory key"), (8, "TIR"), (9, "flow table"), (10, "rule table")]),
        "Linux mlx5_core ft_create_alias_supported",
        "The kinds of object that this function can let other functions use";
    hairpin_sq_wq_in_host_mem: Flag, "DPDK mlx5_hairpin_cap_get",
        "The send queue of a hairpin pair can be placed in host memory";
    hairpin_data_buffer_locked: Flag, "DPDK mlx5_hairpin_cap_get",
        "The packet buffer of a hairpin receive queue can be locked in the adapter's own memory";
    flow_table_type_2_type: Bits(&[(0, "NIC receive to RDMA receive"), (1, "RDMA send to NIC send")]),
        "Linux mlx5e mlx5_ipsec_device_caps",
        "The jumps allowed between types of flow table; IPsec and MACsec for RoCE need both";
    format_select_dw_8_6_ext: Flag, "Linux mlx5_core hws_definer_find_best_match_fit",
        "A large (jumbo) match in hardware steering can take all its words from any header";
    log_min_mkey_entity_size: LogBytesOrNone, "Linux mlx5e mlx5e_mpwrq_min_page_shift",
        "The smallest page size of a memory key; with none given, Linux takes 4 KiB";
    general_obj_types_127_64: Bits(&[(19, "RDMA control"), (24, "PCIe congestion event")]),
        "Linux mlx5_core mlx5_pcie_cong_event_supported",
        "More types of general object that the function can create; bit n stands for type 64 + n";
    sw_vhca_id_valid: Flag, "Linux mlx5_core mlx5_cmd_init_hca",
        "The function can be named by an ID that its driver chooses (sw_vhca_id)";
    sw_vhca_id: Number, "Linux mlx5_core mlx5_nic_vport_affiliate_multiport",
        "The ID that the driver chose for this function, if sw_vhca_id_valid is set";
    ts_cqe_metadata_size2wqe_counter: LogOrNone, "Linux mlx5e mlx5e_ptp_alloc_traffic_db",
        "The most sent packets whose PTP port timestamps can be told apart; with none there is no tx_port_ts";
    flow_counter_bulk_log_max_alloc: LogOrNone, "DPDK mlx5_hws_cnt_pool_dcs_alloc",
        "The most flow counters in one bulk allocation; with none, DPDK's hardware steering has no counters";
    format_select_dw_gtpu_dw_0: Number, "Linux mlx5_core hws_definer_conv_misc3",
        "The position, in 4-byte words, at which hardware steering finds the first word of the GTP-U header";
    format_select_dw_gtpu_dw_1: Number, "Linux mlx5_core hws_definer_conv_misc3",
        "The position, in 4-byte words, at which hardware steering finds the GTP-U tunnel ID (TEID)";
    format_select_dw_gtpu_dw_2: Number, "Linux mlx5_core hws_definer_conv_misc3",
        "The position, in 4-byte words, at which hardware steering finds the third word of the GTP-U header";
    format_select_dw_gtpu_first_ext_dw_0: Number, "Linux mlx5_core hws_definer_conv_misc3",
        "The position, in 4-byte words, at which hardware steering finds the first GTP-U extension header";
    generate_wqe_type: Bits(&[(1, "flow update")]), "DPDK mlx5dr_matcher_supp_fw_wqe",
        "The kinds of work request that the firmware can build for hardware steering, as range matches need";
    send_dbr_mode_no_dbr_ext: Flag, "gpunetio doca_verbs_device_attr_get_send_dbr_mode_no_dbr_ext",
        "A queue pair can send by ringing the doorbell alone, without updating a doorbell record";
    min_mkey_log_entity_size_fixed_buffer: LogBytes, "Linux mlx5_ib get_min_log_entity_size_cap",
        "The smallest entry of an indirect key with entries of one size (KSM), if the matching valid flag is set";
    ec_vf_vport_base: Number, "Linux mlx5_core mlx5_core_ec_vf_vport_base",
        "The virtual port number of the first VF of the embedded CPU (the Arm cores of a BlueField)";
    max_mkey_log_entity_size_fixed_buffer: LogBytesOrNone, "Linux mlx5_ib get_max_log_entity_size_cap",
        "The largest entry of an indirect key with entries of one size (KSM); with none given, Linux takes 2 GiB";
    max_mkey_log_entity_size_mtt: LogBytesOrNone, "Linux mlx5_ib get_max_log_entity_size_cap",
        "The largest page size of a memory region (huge pages); with none given, Linux takes 2 GiB";
    max_rqt_vhca_id: Number, "Linux mlx5e verify_num_vhca_ids",
        "The most functions whose receive queues one RSS table can hold (Socket Direct, multi-PF)";
    mkey_by_name_reserve: Flag, "UCX uct_ib_mlx5_devx_check_mkey_by_name",
        "A range of memory keys is kept for programs that choose their own, as for equal rkeys on all hosts";
    mkey_by_name_reserve_log_size: Log, "UCX uct_ib_mlx5_devx_check_mkey_by_name",
        "The memory keys in the range that is kept for programs that choose their own";
    mkey_by_name_reserve_base: Number, "UCX uct_ib_mlx5_devx_check_mkey_by_name",
        "The first memory key index of the range that is kept for programs that choose their own";
    pcc_ifa2: Flag, "Linux mlx5_core mlx5_create_ttc_table",
        "Linux may classify packets by L4 type in place of IP protocol, where the flow table has that field";
    min_mkey_log_entity_size_fixed_buffer_valid: Flag, "Linux mlx5_ib get_min_log_entity_size_cap",
        "The field min_mkey_log_entity_size_fixed_buffer holds a value; hardware GRO needs it";
    encap_entropy_hash_type: Values(&[(0, "CRC16")]), "DPDK mlx5dr_crc_encap_entropy_hash_calc",
        "The hash from which the adapter makes the entropy, such as the UDP source port, of a tunnel header";
    flow_table_hash_type: Values(&[(0, "CRC32")]), "DPDK mlx5dr_rule_hash_calculate",
        "The hash by which hardware steering places rules in a table";
    max_num_eqs_24b: Number, "Linux mlx5_core mlx5_max_eq_cap_get",
        "The most event queues (EQs), which bounds completion vectors; with 0, the general page gives the limit";
    load_balance_id: Number, "Linux mlx5_core mlx5_query_nic_sw_system_image_guid",
        "The group of ports within the adapter with which this function can be bonded, if lag_per_mp_group is set";
    function_id_type_vhca_id: Flag, "Linux mlx5_core mlx5_vport_use_vhca_id_as_func_id",
        "Commands on another function's capabilities can name it by its vhca_id";
    lag_per_mp_group: Flag, "Linux mlx5_core mlx5_query_nic_sw_system_image_guid",
        "Linux tells groups of ports in one adapter apart by load_balance_id when it pairs them for a bond (LAG)";
    delegated_vhca_max: Number, "Linux mlx5_core mlx5_esw_adjacent_vhcas_setup",
        "The most functions that other PFs can hand to this function's E-Switch";
}
