//! The general page: memory keys, UMR, signatures and offloads on memory.

meanings! {
    log_dma_mmo_max_size: LogBytesOrNone, "rdma-core get_hca_general_caps",
        "The longest memory copy by the DMA engine (mlx5dv_wr_memcpy); with none given, rdma-core takes 2 GiB";
    decompress_lz4_no_checksum_v2: Flag, "DPDK mlx5_compress_xform_validate",
        "The adapter can decompress LZ4 blocks that have no checksum";
    decompress_lz4_checksum_v2: Flag, "DPDK mlx5_compress_xform_validate",
        "The adapter can decompress LZ4 blocks that have a checksum";
    regexp_num_of_engines: Number, "DPDK mlx5_regex_dev_probe",
        "The engines for regular expression (RegEx) matching; with 0 there is no such offload";
    relaxed_ordering_write_umr: Flag, "Linux mlx5_ib mlx5r_umr_can_reconfig",
        "A UMR work request can turn PCIe relaxed ordering of writes on or off for a memory key";
    relaxed_ordering_read_umr: Flag, "Linux mlx5_ib mlx5r_umr_can_reconfig",
        "A UMR work request can turn PCIe relaxed ordering of reads on or off for a memory key";
    relaxed_ordering_write: Flag, "Linux mlx5_ib set_mkc_access_pd_addr_fields",
        "A memory region can use PCIe relaxed ordering for writes (IBV_ACCESS_RELAXED_ORDERING)";
    relaxed_ordering_read_pci_enabled: Flag, "Linux mlx5_ib set_mkc_access_pd_addr_fields",
        "A memory region can use relaxed ordering for reads, provided that it is on in the PCIe configuration";
    log_max_mkey: Log, "Linux mlx5_ib mlx5_ib_query_device",
        "The most memory keys, which memory regions and memory windows both use (max_mr, max_mw)";
    terminate_scatter_list_mkey: Flag, "Linux mlx5_core mlx5_core_get_terminate_scatter_list_mkey",
        "The firmware names the memory key that ends a short scatter list; otherwise a fixed key does so";
    dump_fill_mkey: Flag, "Linux mlx5_ib mlx5r_cmd_query_special_mkeys",
        "The firmware provides the special dump-and-fill memory key, which Linux passes on to user space";
    max_indirection: Number, "Linux mlx5_ib pagefault_single_data_segment",
        "The most levels to which indirect memory keys can be nested";
    fixed_buffer_size: Flag, "Linux mlx5e mlx5e_create_umr_mkey",
        "Indirect keys can have entries of one size (KSM); implicit ODP, hardware GRO and unaligned AF_XDP need it";
    umr_extended_translation_offset: Flag, "Linux mlx5_ib mlx5r_umr_can_load_pas",
        "UMR can update the page list of a key beyond 65536 pages, as large ODP regions and implicit ODP need";
    null_mkey: Flag, "Linux mlx5_ib mlx5r_cmd_query_special_mkeys",
        "There is a memory key with no memory behind it (null MR), which implicit ODP uses for unmapped ranges";
    log_max_klm_list_size: Log, "Linux mlx5_ib mlx5_ib_query_device",
        "The most entries in the list of an indirect or fast-registered key (max_fast_reg_page_list_len)";
    sig_crc64_xp10: Flag, "rdma-core get_hca_sig_caps",
        "Signature offload can compute and check the CRC64-XP10 of each block";
    sig_crc32c: Flag, "rdma-core get_hca_sig_caps",
        "Signature offload can compute and check the CRC32C of each block";
    dma_mmo_sq: Flag, "rdma-core qp_init_wr_memcpy",
        "The DMA engine copies memory (mlx5dv_wr_memcpy) from a send queue that needs no special setup";
    compress_min_block_size: Number, "DPDK mlx5_compress_handle_devargs",
        "The least value that DPDK's log-block-size, the Huffman block size of compression, can have";
    compress_mmo_sq: Flag, "DPDK mlx5_compress_xform_validate",
        "The adapter can compress memory with DEFLATE, by work requests on a send queue";
    decompress_mmo_sq: Flag, "DPDK mlx5_compress_xform_validate",
        "The adapter can decompress DEFLATE data, by work requests on a send queue";
    sig_block_4048: Flag, "rdma-core get_hca_sig_caps",
        "Signature offload can work on blocks of 4048 bytes";
    umr_modify_entity_size_disabled: Flag, "Linux mlx5_ib mlx5r_umr_can_load_pas",
        "UMR cannot change the page size of a key, so Linux offers no fast registration and no ODP";
    umr_modify_atomic_disabled: Flag, "Linux mlx5_ib mlx5r_umr_can_reconfig",
        "UMR cannot change whether a memory key allows remote atomic operations";
    umr_indirect_mkey_disabled: Flag, "Linux mlx5_ib umr_can_use_indirect_mkey",
        "UMR cannot fill indirect memory keys, so Linux offers no implicit on-demand paging (ODP)";
    umr_fence: Values(&[(0, "strong ordering"), (1, "small fence"), (2, "no fence")]),
        "Linux mlx5_ib mlx5_ib_stage_caps_init",
        "The fence that work requests need around a memory registration by UMR";
    sho: Flag, "Linux mlx5_ib mlx5_ib_query_device",
        "The adapter can add, check and strip block signatures (signature offload, T10-DIF, protection information)";
    pg: Flag, "Linux mlx5_ib internal_fill_odp_caps",
        "Memory can be registered without pinning it (on-demand paging, ODP), and the ODP page says for what";
    umr_ptr_rlky: Flag, "Linux mlx5e mlx5e_check_fragmented_striding_rq_cap",
        "One of the UMR features without which mlx5e uses no striding receive queues";
    imaicl: Flag, "Linux mlx5_ib mlx5_ib_query_device",
        "Memory windows (type 2B included) and registration of scatter lists with gaps are available";
    regexp_params: Flag, "DPDK mlx5_regex_dev_probe",
        "The regular expression (RegEx) offload is present; one of three fields that DPDK accepts for that";
    umem_uid_0: Flag, "Linux mlx5_vdpa create_uctx",
        "A kernel driver can register queue memory (UMEM) without first creating a user context";
    log_pg_sz: LogBytes, "Linux mlx5_ib mlx5_ib_query_device",
        "The smallest page size for registered memory (the lowest bit of page_size_cap)";
    mkey_by_name: Flag, "Linux mlx5e mlx5i_create_underlay_qp",
        "The driver can choose the number of an object; IPoIB then keeps its QP number, and so its address";
    mkey_pcie_tph: Flag, "Linux mlx5_core mlx5_st_create",
        "A memory region can carry PCIe TLP processing hints (TPH) and a steering tag";
    regexp_mmo_sq: Flag, "DPDK mlx5_regex_dev_probe",
        "The adapter can match regular expressions (RegEx), by work requests on a send queue";
    regexp_version: Values(&[(0, "BlueField-2"), (1, "BlueField-3")]), "DPDK mlx5_regex_get_rxp_vers",
        "The generation of the RegEx engine, for which the rule files must be compiled";
    relaxed_ordering_read: Flag, "Linux mlx5_ib set_mkc_access_pd_addr_fields",
        "A memory region can use PCIe relaxed ordering for reads, whatever the PCIe configuration says";
    mkc_order_read_after_write: Flag, "DPDK mlx5_devx_mkey_attr_set_ordering",
        "A memory key can ask for relaxed ordering of a read that follows a write";
    mkc_order_write_after_write_ro_only: Flag, "UCX uct_ib_mlx5_devx_md_open_common",
        "Every memory key must use relaxed ordering for writes; strict ordering is not available";
    aes_xts_single_block_le_tweak: Flag, "rdma-core get_hca_general_caps",
        "A memory key can encrypt and decrypt with AES-XTS, one block at a time, with a little-endian tweak";
    aes_xts_multi_block_be_tweak: Flag, "rdma-core get_hca_general_caps",
        "A memory key can encrypt and decrypt with AES-XTS, many blocks at a time, with a big-endian tweak";
    ats: Flag, "Linux mlx5_ib mlx5_ib_get_dma_mr",
        "A memory key can use PCIe address translation services (ATS)";
    aes_xts: Flag, "SPDK accel_mlx5_dev_supports_crypto",
        "A memory key can encrypt and decrypt with AES-XTS; SPDK takes it as many blocks, little-endian tweak";
    crypto: Flag, "rdma-core get_hca_general_caps",
        "The adapter has a crypto engine for encryption offload, and the crypto page describes it";
    sigerr_domain_and_sig_type: Flag, "rdma-core get_hca_sig_caps",
        "Signature errors name their domain and type; without this rdma-core offers no signature offload";
    crossing_vhca_mkey: Flag, "Linux mlx5_ib reg_create_crossing_vhca_mr",
        "A memory key can lead to memory in another function's address space, as Data Direct regions do";
    log_max_dek: LogOrNone, "Linux mlx5e mlx5e_is_ktls_device",
        "The most data encryption keys (DEKs); TLS, IPsec and MACsec offload all need some";
    dma_mmo_qp: Flag, "rdma-core qp_init_wr_memcpy",
        "The DMA engine copies memory (mlx5dv_wr_memcpy) from a queue pair that is set up for it";
    regexp_mmo_qp: Flag, "DPDK mlx5_regex_dev_probe",
        "The adapter can match regular expressions (RegEx), by work requests on a queue pair";
    compress_mmo_qp: Flag, "DPDK mlx5_compress_xform_validate",
        "The adapter can compress memory with DEFLATE, by work requests on a queue pair";
    decompress_deflate_v1: Flag, "DPDK mlx5_compress_xform_validate",
        "The adapter can decompress DEFLATE data on a queue pair (version 1 of the offload)";
    decompress_deflate_v2: Flag, "DPDK mlx5_compress_xform_validate",
        "The adapter can decompress DEFLATE data on a queue pair (version 2 of the offload)";
    data_direct: Flag, "Linux mlx5_ib mlx5_ib_data_direct_init",
        "The adapter has a separate PCI function through which it can reach dma-buf memory (Data Direct)";
}
