//! The on-demand paging (ODP) page.

meanings! {
    page_prefetch: Flag, "Linux mlx5_core handle_hca_cap_odp",
        "Page faults can ask for pages ahead of need; Linux picks the memory scheme of ODP only if it has this";
    rc_odp_caps.send: Flag, "Linux mlx5_ib internal_fill_odp_caps",
        "Sends on RC can read from on-demand paging (ODP) memory";
    rc_odp_caps.receive: Flag, "Linux mlx5_ib internal_fill_odp_caps",
        "Receives on RC can write to on-demand paging (ODP) memory";
    rc_odp_caps.write: Flag, "Linux mlx5_ib internal_fill_odp_caps",
        "RDMA writes on RC can use on-demand paging (ODP) memory";
    rc_odp_caps.read: Flag, "Linux mlx5_ib internal_fill_odp_caps",
        "RDMA reads on RC can use on-demand paging (ODP) memory";
    rc_odp_caps.atomic: Flag, "Linux mlx5_ib internal_fill_odp_caps",
        "Atomic operations on RC can use on-demand paging (ODP) memory";
    rc_odp_caps.srq_receive: Flag, "Linux mlx5_ib internal_fill_odp_caps",
        "Receives on RC through a shared receive queue (SRQ) can write to on-demand paging (ODP) memory";
    ud_odp_caps.send: Flag, "Linux mlx5_ib internal_fill_odp_caps",
        "Sends on UD can read from on-demand paging (ODP) memory";
    ud_odp_caps.srq_receive: Flag, "Linux mlx5_ib internal_fill_odp_caps",
        "Receives on UD through a shared receive queue (SRQ) can write to on-demand paging (ODP) memory";
    xrc_odp_caps.send: Flag, "Linux mlx5_ib internal_fill_odp_caps",
        "Sends on XRC can read from on-demand paging (ODP) memory";
    xrc_odp_caps.receive: Flag, "Linux mlx5_ib internal_fill_odp_caps",
        "Receives on XRC can write to on-demand paging (ODP) memory";
    xrc_odp_caps.write: Flag, "Linux mlx5_ib internal_fill_odp_caps",
        "RDMA writes on XRC can use on-demand paging (ODP) memory";
    xrc_odp_caps.read: Flag, "Linux mlx5_ib internal_fill_odp_caps",
        "RDMA reads on XRC can use on-demand paging (ODP) memory";
    xrc_odp_caps.atomic: Flag, "Linux mlx5_ib internal_fill_odp_caps",
        "Atomic operations on XRC can use on-demand paging (ODP) memory";
    xrc_odp_caps.srq_receive: Flag, "Linux mlx5_ib internal_fill_odp_caps",
        "Receives on XRC through a shared receive queue (SRQ) can write to on-demand paging (ODP) memory";
    dc_odp_caps.send: Flag, "rdma-core get_dc_odp_caps",
        "Sends on DC can read from on-demand paging (ODP) memory";
    dc_odp_caps.receive: Flag, "rdma-core get_dc_odp_caps",
        "Receives on DC can write to on-demand paging (ODP) memory";
    dc_odp_caps.write: Flag, "rdma-core get_dc_odp_caps",
        "RDMA writes on DC can use on-demand paging (ODP) memory";
    dc_odp_caps.read: Flag, "rdma-core get_dc_odp_caps",
        "RDMA reads on DC can use on-demand paging (ODP) memory";
    dc_odp_caps.atomic: Flag, "rdma-core get_dc_odp_caps",
        "Atomic operations on DC can use on-demand paging (ODP) memory";
    dc_odp_caps.srq_receive: Flag, "rdma-core get_dc_odp_caps",
        "Receives on DC through a shared receive queue (SRQ) can write to on-demand paging (ODP) memory";
    mem_page_fault: Flag, "UCX uct_ib_mlx5_devx_check_odp",
        "On-demand paging (ODP) uses the memory scheme, not the transport scheme; DevX queue pairs need that";
}
