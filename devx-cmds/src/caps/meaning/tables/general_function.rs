//! The general page: firmware, virtualization, ports, events, counters and the gates of other pages.

meanings! {
    page_request_disable: Flag, "Linux mlx5_core create_async_eqs",
        "The firmware sends no requests for host memory pages, so the driver needs no event queue for them";
    vhca_resource_manager: Flag, "Linux mlx5_core mlx5_devlink_port_fn_roce_set",
        "The function may change the capabilities of its VFs and SFs (devlink port function set)";
    hca_cap_2: Flag, "Linux mlx5_core mlx5_query_hca_caps",
        "The second general page exists";
    vhca_id: Number, "Linux mlx5_ib fill_switchdev_info",
        "The ID of this function (virtual HCA) in the adapter, by which steering and other functions name it";
    event_cap: Flag, "Linux mlx5_ib is_valid_events",
        "The event page exists, which lists the events to which DevX programs can subscribe";
    access_register_user: Flag, "DPDK mlx5_rt_timestamp_config",
        "A DevX program can read adapter registers, as DPDK does to learn the clock's mode";
    fast_teardown: Flag, "Linux mlx5_core mlx5_cmd_fast_teardown_hca",
        "The function can be stopped quickly, without freeing each object; a live firmware reset needs this";
    force_teardown: Flag, "Linux mlx5_core mlx5_try_fast_unload",
        "The function can be stopped by force at shutdown; Linux tries this if fast teardown fails";
    eth_wqe_too_small: Flag, "Linux mlx5e NUM_VNIC_ENV_DROP_COUNTERS",
        "Packets dropped because they exceed the receive buffer are counted (rx_oversize_pkts_buffer)";
    vnic_env_cq_overrun: Flag, "Linux mlx5_core mlx5_reporter_vnic_diagnose_counters",
        "Completion queue overflows are counted (cq_overrun in the devlink vnic health reporter)";
    release_all_pages: Flag, "Linux mlx5_core handle_hca_cap",
        "The firmware can give back all the host memory pages of a function with a single event";
    cc_query_allowed: Flag, "Linux mlx5_ib do_get_hw_stats",
        "The function may read congestion control counters (DCQCN: CNPs sent and handled, ECN marks)";
    cc_modify_allowed: Flag, "Linux mlx5_ib mlx5_ib_init_cong_debugfs",
        "The function may change congestion control parameters (DCQCN; cc_params in debugfs)";
    rts2rts_qp_counters_set_id: Flag, "Linux mlx5_ib mlx5_ib_qp_set_counter",
        "A connected queue pair can be bound to another counter set (rdma statistic qp bind)";
    vnic_env_int_rq_oob: Flag, "Linux mlx5e NUM_VNIC_ENV_DEV_OOB_COUNTERS",
        "Drops in the adapter's internal queues for lack of buffers are counted (dev_internal_queue_oob)";
    sbcam_reg: Flag, "Linux mlx5e mlx5e_query_port_buffers_cell_size",
        "The port's shared buffer registers exist, with the cell size and buffer counters for each traffic class";
    qcam_reg: Flag, "Linux mlx5_core mlx5_query_hca_caps",
        "The QCAM register exists, which lists the QoS registers, such as those for DSCP trust";
    gid_table_size: Doubling(8), "Linux mlx5_ib mlx5_query_hca_port",
        "The entries in the GID table of an InfiniBand port (gid_tbl_len)";
    out_of_seq_cnt: Flag, "Linux mlx5_ib mlx5_ib_fill_counters",
        "RDMA packets that arrive out of sequence are counted (out_of_sequence)";
    vport_counters: Flag, "Linux mlx5_ib mlx5_ib_process_mad",
        "The function has traffic counters of its own, from which Linux answers performance queries (perfquery)";
    retransmission_q_counters: Flag, "Linux mlx5_ib mlx5_ib_fill_counters",
        "Causes of RDMA retransmission are counted (packet_seq_err, local_ack_timeout_err, rnr_nak_retry_err)";
    debug: Flag, "Linux mlx5_core mlx5_query_hca_caps",
        "The debug page exists, which describes firmware dumps";
    modify_rq_counter_set_id: Flag, "Linux mlx5_ib mlx5_ib_modify_wq",
        "An existing receive queue can be bound to a counter set";
    max_qp_cnt: Number, "Linux mlx5_ib mlx5_ib_counters_init",
        "The most counter sets for queue pairs; with 0 the RDMA device has no hw_counters";
    pkey_table_size: Doubling(128), "Linux mlx5_ib mlx5_query_hca_port",
        "The entries in the partition key (P_Key) table of a port (pkey_tbl_len, max_pkeys)";
    vport_group_manager: Flag, "Linux mlx5e mlx5e_dcbnl_build_netdev",
        "The function manages the port and the virtual ports on it, as a PF does; DCB, LAG and SR-IOV need this";
    ib_virt: Flag, "Linux mlx5_ib mlx5_use_mad_ifc",
        "The InfiniBand port is virtualized (SR-IOV), so Linux reads it by virtual port commands, not by MADs";
    eth_virt: Flag, "DPDK mlx5_devx_cmd_query_hca_attr",
        "The function has an Ethernet virtual port whose settings, such as the inline mode, can be read";
    vnic_env_queue_counters: Flag, "Linux mlx5_core mlx5_reporter_vnic_diagnose_counters",
        "Queues in error and priority updates of send queues are counted (devlink vnic health reporter)";
    eswitch_manager: Flag, "Linux mlx5_core mlx5_sf_dev_create_active_works",
        "The function controls the embedded switch (E-Switch), as switchdev mode and SR-IOV offloads need";
    device_memory: Flag, "Linux mlx5_core mlx5_query_hca_caps",
        "The device memory page exists, which describes on-chip memory (MEMIC) and steering memory";
    mcam_reg: Flag, "Linux mlx5_core mlx5_firmware_flash",
        "The MCAM register exists, which lists the management registers; firmware flashing needs it";
    pcam_reg: Flag, "Linux mlx5_core mlx5_query_hca_caps",
        "The PCAM register exists, which lists the port registers, such as those for FEC and port counters";
    port_module_event: Flag, "Linux mlx5_core gather_async_events_mask",
        "The firmware sends an event when a cable or transceiver module is plugged, unplugged or faulty";
    enhanced_error_q_counters: Flag, "Linux mlx5_ib mlx5_ib_fill_counters",
        "RDMA errors are counted by kind (req_cqe_error, resp_cqe_error, resp_remote_access_errors and others)";
    beacon_led: Flag, "Linux mlx5e mlx5e_set_phys_id",
        "The port's LED can blink to identify the adapter (ethtool -p)";
    port_type: Values(&[(0, "InfiniBand"), (1, "Ethernet")]), "Linux mlx5_ib mlx5_ib_add_sub_dev",
        "The link layer of the port";
    num_ports: Number, "Linux mlx5_ib mlx5r_probe",
        "The physical ports that belong to this function";
    temp_warn_event: Flag, "Linux mlx5_core gather_async_events_mask",
        "The firmware sends an event when a temperature sensor passes its warning level";
    general_notification_event: Flag, "Linux mlx5_core gather_async_events_mask",
        "The firmware sends general notification events, such as the timeout of delay drop";
    fpga: Flag, "Linux mlx5_core mlx5_fpga_init",
        "The adapter has an FPGA (Innova)";
    pci_sync_for_fw_update_event: Flag, "Linux mlx5_core handle_hca_cap",
        "The driver takes part in a coordinated reset that activates new firmware without a reboot";
    cmdif_checksum: Number, "Linux mlx5_core handle_hca_cap",
        "The checksum mode of firmware commands; Linux sets it to 0, which turns checksums off";
    qos: Flag, "Linux mlx5_core mlx5_qos_is_supported",
        "The QoS page exists, which describes packet pacing, rate limits and scheduling";
    roce: Flag, "Linux mlx5_core mlx5_rdma_enable_roce",
        "The function can run RDMA over Converged Ethernet (RoCE), and the RoCE page describes it";
    qkv: Flag, "Linux mlx5_ib mlx5_ib_query_device",
        "Packets with a wrong Q_Key are counted (qkey_viol_cntr)";
    pkv: Flag, "Linux mlx5_ib mlx5_ib_query_device",
        "Packets with a wrong partition key (P_Key) are counted (bad_pkey_cntr)";
    nic_cap_reg: Flag, "Linux mlx5_core mlx5_reporter_vnic_diagnose_counters",
        "The NIC_CAP register exists, which says whether a function's use of context memory (ICM) can be read";
    driver_version: Flag, "Linux mlx5_core mlx5_set_driver_version",
        "The driver can tell the firmware its name and version";
    icm_mng_function_id_mode: Values(&[(0, "function index"), (1, "vhca_id")]),
        "Linux mlx5_core mlx5_satisfy_startup_pages",
        "How a function is named when the firmware asks for host memory pages or gives them back";
    query_host_net_function_num_max: Number, "Linux mlx5_core mlx5_esw_query_functions",
        "The most host network functions that one query of the E-Switch's functions returns";
    pcie_reset_using_hotreset_method: Flag, "Linux mlx5_core mlx5_fw_reset_get_reset_method",
        "A firmware reset can use a PCIe hot reset in place of toggling the link";
    pci_sync_for_fw_update_with_driver_unload: Flag, "Linux mlx5_core mlx5_fw_reset_wait_reset_done",
        "A coordinated firmware reset has a step in which the drivers unload before the reset";
    vnic_env_cnt_steering_fail: Flag, "Linux mlx5_core mlx5_reporter_vnic_diagnose_counters",
        "Packets that fail in flow steering are counted (generated_pkt_steering_fail, handled_pkt_steering_fail)";
    vport_counter_local_loopback: Flag, "Linux mlx5e NUM_VPORT_LOOPBACK_COUNTERS",
        "Traffic that the function loops back to itself is counted (vport_loopback_packets and _bytes)";
    q_counter_aggregation: Flag, "Linux mlx5e mlx5e_rep_update_vport_q_counter",
        "The sum of all the queue counter sets of a function can be read at once";
    q_counter_other_vport: Flag, "Linux mlx5e mlx5e_rep_update_vport_q_counter",
        "The queue counters of another function, such as a VF, can be read for its representor";
    nic_receive_steering_discard: Flag, "Linux mlx5_core mlx5_reporter_vnic_diagnose_counters",
        "Received packets that flow steering discards are counted (rx_steer_missed_packets)";
    receive_discard_vport_down: Flag, "Linux mlx5_core mlx5_esw_query_vport_drop_stats",
        "Packets for a virtual port that is down are counted, and added to a VF's receive drops";
    transmit_discard_vport_down: Flag, "Linux mlx5_core mlx5_esw_query_vport_drop_stats",
        "Packets from a virtual port that is down are counted, and added to a VF's send drops";
    eq_overrun_count: Flag, "Linux mlx5_core mlx5_reporter_vnic_diagnose_counters",
        "Event queue overflows are counted (comp_eq_overrun, async_eq_overrun)";
    invalid_command_count: Flag, "Linux mlx5_core mlx5_reporter_vnic_diagnose_counters",
        "Malformed firmware commands are counted (invalid_command in the devlink vnic health reporter)";
    quota_exceeded_count: Flag, "Linux mlx5_core mlx5_reporter_vnic_diagnose_counters",
        "Firmware commands that fail for exceeding a quota are counted (quota_exceeded_command)";
    tlp_device_emulation_manager: Flag, "Linux mlx5_ib mlx5_ib_stage_caps_init",
        "The function can emulate PCI devices at the TLP level, and allocate doorbell regions (VARs) for that";
    vnic_env_cnt_bar_uar_access: Flag, "Linux mlx5_core mlx5_reporter_vnic_diagnose_counters",
        "Accesses to the doorbell pages (UARs) in the PCI BAR are counted (bar_uar_access)";
    vnic_env_cnt_odp_page_fault: Flag, "Linux mlx5_core mlx5_reporter_vnic_diagnose_counters",
        "Page faults of on-demand paging (ODP) are counted, those with local and with remote causes apart";
    roce_rw_supported: Flag, "Linux mlx5_core handle_hca_cap",
        "The driver can turn RoCE on or off in the firmware (devlink parameter enable_roce)";
    vhca_state: Flag, "Linux mlx5_core mlx5_vhca_event_supported",
        "The firmware sends an event when a function changes state, which subfunctions (SFs) need";
    query_host_net_function_v1: Flag, "Linux mlx5_core mlx5_esw_query_functions",
        "A query of the E-Switch's functions can return a list of host functions, not only one";
    general_obj_types: Bits(&[
            (8, "software steering memory"), (11, "GENEVE option"), (12, "encryption key"), (13, "virtio net queue"),
            (19, "IPsec"), (28, "virtio queue counters"), (29, "import KEK"), (30, "credential"), (31, "crypto login"),
            (32, "sampler"), (34, "flex parser node"), (35, "header rewrite argument"), (36, "ASO flow meter"),
            (37, "ASO flow hit"), (39, "MACsec"), (44, "reserved QP number"), (49, "connection tracking"),
            (58, "address to QP mapping"),
        ]), "Linux mlx5_ib mlx5_ib_stage_caps_init",
        "The types of general object that the function can create; bit n stands for type n";
    log_max_uctx: LogOrNone, "Linux mlx5_ib devx_is_supported",
        "The most user contexts for DevX; with none, DevX is not available";
    adv_rdma: Flag, "Linux mlx5_core mlx5_query_hca_caps",
        "The advanced RDMA page exists, which describes flow steering of RDMA transport traffic";
    adv_virtualization: Flag, "Linux mlx5_vfio_pci mlx5vf_cmd_set_migratable",
        "The advanced virtualization page exists, which describes dirty page tracking for live migration";
    affiliate_nic_vport_criteria: Number, "Linux mlx5_core mlx5_nic_vport_affiliate_multiport",
        "The rule by which the function can join another's dual-port RoCE device; with 0 it cannot join";
    native_port_num: Number, "Linux mlx5_core mlx5_get_dev_index",
        "The physical port of this function, counted from 1, in a bond or a dual-port RoCE device";
    num_vhca_ports: Number, "Linux mlx5_ib mlx5r_probe",
        "The ports of the function's RDMA device when it takes in other functions' ports (dual-port RoCE)";
    sw_owner_id: Flag, "Linux mlx5_core mlx5_cmd_init_hca",
        "The driver can give the firmware an ID of its own, the same for all the functions that it runs";
    max_num_of_monitor_counters: Number, "Linux mlx5e mlx5e_set_monitor_counter",
        "The most counters that the firmware can watch, sending an event when one changes";
    num_ppcnt_monitor_counters: Number, "Linux mlx5e mlx5e_set_monitor_counter",
        "The most port counters that the firmware can watch for changes";
    max_num_sf: Number, "Linux mlx5_core mlx5_sf_max_functions",
        "The most subfunctions (SFs); with 0, log_max_sf gives the limit";
    num_q_monitor_counters: Number, "Linux mlx5e mlx5e_set_monitor_counter",
        "The most queue counters that the firmware can watch for changes";
    sf: Flag, "Linux mlx5_core mlx5_sf_supported",
        "The function can have subfunctions (SFs, scalable functions)";
    log_max_sf: Log, "Linux mlx5_core mlx5_sf_max_functions",
        "The most subfunctions (SFs); it counts only if sf is set and max_num_sf is 0";
    migration: Flag, "Linux mlx5_core mlx5_devlink_port_fn_migratable_set",
        "The function can save and load the state of its SR-IOV VFs, for live migration";
    log_min_sf_size: DoublingBytes(4096), "Linux mlx5_core mlx5_sf_dev_table_create",
        "The part of the PCI BAR that each subfunction (SF) takes";
    uctx_cap: Bits(&[
            (0, "raw send"), (1, "internal device resources"), (3, "RDMA control"),
            (4, "RDMA control of other functions"),
        ]), "Linux mlx5_ib mlx5_ib_devx_create",
        "The privileges that a DevX user context can be given";
    sf_base_id: Number, "Linux mlx5_core mlx5_sf_start_function_id",
        "The function ID of the first subfunction (SF)";
    num_total_dynamic_vf_msix: Number, "Linux mlx5_core mlx5_sriov_get_vf_total_msix",
        "The MSI-X interrupt vectors that the PF can divide among its SR-IOV VFs (sriov_vf_total_msix)";
    min_dynamic_vf_msix_table_size: Number, "Linux mlx5_core mlx5_set_msix_vec_count",
        "The fewest MSI-X interrupt vectors that an SR-IOV VF can be given (sriov_vf_msix_count)";
    max_dynamic_vf_msix_table_size: Number, "Linux mlx5_core mlx5_set_msix_vec_count",
        "The most MSI-X interrupt vectors that an SR-IOV VF can be given (sriov_vf_msix_count)";
    vhca_tunnel_commands: Number, "Linux mlx5_ib devx_is_general_cmd",
        "Unless it is 0, DevX can send firmware commands on behalf of another function, through a tunnel";
}
