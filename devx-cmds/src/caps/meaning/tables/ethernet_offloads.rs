//! The Ethernet offloads page.

meanings! {
    csum_cap: Flag, "Linux mlx5_ib mlx5_ib_query_device",
        "The adapter computes and checks IP, TCP and UDP checksums (checksum offload)";
    vlan_cap: Flag, "Linux mlx5_ib create_rq",
        "The adapter can strip the VLAN tag from received packets (rx-vlan-offload)";
    lro_cap: Flag, "Linux mlx5e mlx5e_build_nic_netdev",
        "The adapter can merge received TCP segments (large receive offload, LRO)";
    lro_max_msg_sz_mode: Values(&[(0, "TCP header"), (1, "Ethernet header")]), "DPDK mlx5_max_lro_msg_size_adjust",
        "The header from which the size limit of a packet merged by LRO is counted";
    wqe_vlan_insert: Flag, "DPDK mlx5_set_min_inline",
        "The adapter can insert a VLAN tag that the send request gives (tx-vlan-offload)";
    self_lb_en_modifiable: Flag, "Linux mlx5_core mlx5_eth_supported",
        "The driver can keep an interface from receiving the packets that it sends (self-loopback prevention)";
    max_lso_cap: LogBytesOrNone, "Linux mlx5_ib mlx5_ib_query_device",
        "The largest packet that TCP segmentation offload (TSO, LSO) can split (max_tso)";
    multi_pkt_send_wqe: Number, "Linux mlx5_ib mlx5_ib_query_device",
        "Unless it is 0, one send request can carry several packets in the older form (multi-packet write, MPW)";
    wqe_inline_mode: Values(&[(0, "Ethernet header"), (1, "as the virtual port says"), (2, "none")]),
        "Linux mlx5_core mlx5_eswitch_inline_mode_get",
        "The packet headers that must be copied into each send request (minimum inline mode)";
    rss_ind_tbl_cap: LogOrNone, "DPDK mlx5_os_capabilities_prepare",
        "The most entries in an indirection table for receive side scaling (RSS); mlx5e needs some";
    reg_umr_sq: Flag, "Linux mlx5e mlx5e_build_icosq_param",
        "An Ethernet send queue can register memory by UMR, which mlx5e's striding receive queues need";
    scatter_fcs: Flag, "Linux mlx5_ib create_rq",
        "Received packets can be delivered with their frame checksum (FCS, CRC; rx-fcs)";
    enhanced_multi_pkt_send_wqe: Flag, "Linux mlx5e mlx5e_tx_mpwqe_supported",
        "One send request can carry several packets (enhanced multi-packet write, eMPW, MPWQE)";
    tunnel_lro_gre: Flag, "Linux mlx5e mlx5e_build_nic_netdev",
        "LRO also merges TCP inside GRE tunnels; mlx5e then offers no LRO at all";
    tunnel_lro_vxlan: Flag, "Linux mlx5e mlx5e_build_nic_netdev",
        "LRO also merges TCP inside VXLAN tunnels; mlx5e then offers no LRO at all";
    tunnel_stateless_gre: Flag, "Linux mlx5e mlx5e_tunnel_proto_supported_tx",
        "Checksum offload, TSO and RSS work on the inner packets of GRE tunnels";
    tunnel_stateless_vxlan: Flag, "Linux mlx5_core mlx5_vxlan_create",
        "Checksum offload, TSO and RSS work on the inner packets of VXLAN tunnels";
    swp: Flag, "Linux mlx5_ib mlx5_ib_query_device",
        "A send request can give the offsets of the packet's headers (software parser, SWP), for any tunnel";
    swp_csum: Flag, "Linux mlx5_ib mlx5_ib_query_device",
        "Checksum offload works with header offsets that the send request gives (software parser, SWP)";
    swp_lso: Flag, "Linux mlx5_ib mlx5_ib_query_device",
        "TSO works with header offsets that the send request gives (software parser, SWP)";
    cqe_checksum_full: Flag, "Linux mlx5e mlx5e_open_rq",
        "The checksum in a receive completion covers the whole packet, so the driver need not correct it";
    tunnel_stateless_mpls_over_udp: Flag, "Linux mlx5_ib mlx5_ib_query_device",
        "Stateless offloads, such as checksums, work on the inner packets of MPLS over UDP";
    tunnel_stateless_mpls_over_gre: Flag, "Linux mlx5e mlx5e_gre_tunnel_inner_proto_offload_supported",
        "Stateless offloads, such as checksums and TSO, work on the inner packets of MPLS over GRE";
    tunnel_stateless_ip_over_ip: Flag, "Linux mlx5e mlx5e_tunnel_proto_supported_tx",
        "Checksum offload, TSO and RSS work on the inner packets of IP-in-IP tunnels, in both directions";
    insert_trailer: Flag, "Linux mlx5e mlx5_ipsec_device_caps",
        "The adapter can append a trailer to a packet that it sends, which IPsec crypto offload needs";
    tunnel_stateless_gtp: Flag, "DPDK mlx5_flow_dv_validate_item_gtp",
        "The adapter parses GTP tunnels, so that flow rules can match them";
    tunnel_stateless_ip_over_ip_rx: Flag, "Linux mlx5_core mlx5_tunnel_proto_supported_rx",
        "RSS works on the inner packets of received IP-in-IP tunnels";
    tunnel_stateless_ip_over_ip_tx: Flag, "Linux mlx5e mlx5e_tunnel_proto_supported_tx",
        "Checksum offload and TSO work on the inner packets of sent IP-in-IP tunnels";
    tunnel_stateless_vxlan_gpe_nsh: Flag, "DPDK mlx5_flow_validate_item_nsh",
        "Flow rules can match a network service header (NSH) inside VXLAN-GPE";
    max_vxlan_udp_ports: Number, "Linux mlx5_core mlx5_vxlan_max_udp_ports",
        "The most UDP ports that the adapter can treat as VXLAN; Linux takes 0 as 4";
    swp_csum_l4_partial: Flag, "Linux mlx5e mlx5e_swp_encap_csum_partial",
        "With the software parser (SWP), TSO can start from a partial L4 checksum; PSP offload needs this";
    max_geneve_opt_len: Values(&[(0, "14 words"), (1, "63 words")]), "DPDK mlx5_flow_validate_item_geneve",
        "The longest GENEVE options, in 4-byte words, that a packet matched by a flow rule can have";
    tunnel_stateless_geneve_rx: Flag, "Linux mlx5_ib mlx5_ib_query_device",
        "Receive offloads, such as checksums and RSS, work on the inner packets of GENEVE tunnels";
    lro_min_mss_size: Bytes, "DPDK mlx5_shared_dev_ctx_args_config",
        "The smallest TCP segment that large receive offload (LRO) merges";
    lro_timer_supported_periods: Of("microseconds"), "Linux mlx5e mlx5e_choose_lro_timeout",
        "One of the four timeouts that can be chosen for large receive offload (LRO)";
}
