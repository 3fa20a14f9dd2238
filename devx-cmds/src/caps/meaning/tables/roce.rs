//! The RoCE page.

meanings! {
    sw_r_roce_src_udp_port: Flag, "Linux mlx5_core handle_hca_cap_roce",
        "Software chooses the UDP source port of a RoCE v2 queue pair, which spreads flows over ECMP paths";
    fl_rc_qp_when_roce_disabled: Flag, "Linux mlx5_core dr_send_allow_fl",
        "An RC queue pair can be connected in forced loopback while RoCE is off";
    fl_rc_qp_when_roce_enabled: Flag, "Linux mlx5_core dr_send_allow_fl",
        "An RC queue pair can be connected in forced loopback, with no GID, while RoCE is on";
    roce_cc_general: Flag, "Linux mlx5_ib mlx5_ib_init_cong_debugfs",
        "The general congestion control parameters exist, which set the DSCP of round-trip time (RTT) responses";
    qp_ts_format: Values(&[(0, "free-running"), (1, "real time"), (2, "free-running or real time")]),
        "Linux mlx5_ib get_qp_ts_format",
        "The clocks from which queue pairs can take completion timestamps; real time is the PTP clock";
    l3_type: Bits(&[(1, "IPv4"), (2, "IPv6")]), "Linux mlx5_ib get_core_cap_flags",
        "The IP versions over which RoCE runs; Linux offers RoCE only with both";
    roce_version: Bits(&[(0, "v1"), (1, "v1.5"), (2, "v2")]), "Linux mlx5_ib get_core_cap_flags",
        "The versions of RoCE that the port can run";
    r_roce_max_src_udp_port: Number, "gpunetio query_caps",
        "The highest UDP source port for RoCE v2 packets";
    r_roce_min_src_udp_port: Number, "Linux mlx5_ib mlx5_get_roce_udp_sport_min",
        "The lowest UDP source port for RoCE v2 packets";
    roce_address_table_size: Number, "Linux mlx5_ib mlx5_query_port_roce",
        "The entries in the GID table of a RoCE port (gid_tbl_len)";
}
