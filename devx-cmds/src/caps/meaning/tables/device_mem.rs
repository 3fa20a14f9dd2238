//! The device memory page.

meanings! {
    memic: Flag, "Linux mlx5_ib handle_alloc_dm_memic",
        "Programs can allocate memory on the adapter (device memory, MEMIC, ibv_alloc_dm)";
    memic_increment_sizes: Sizes, "rdma-core requires_memic_atomic_support",
        "The operand sizes of the atomic increment that the CPU can apply to device memory (MEMIC)";
    memic_test_and_set_sizes: Sizes, "rdma-core requires_memic_atomic_support",
        "The operand sizes of the atomic test-and-set that the CPU can apply to device memory (MEMIC)";
    log_max_memic_addr_alignment: DoublingBytes(64), "Linux mlx5_ib mlx5_cmd_alloc_memic",
        "The largest alignment that an allocation of device memory (MEMIC) can ask for";
    memic_bar_start_addr: Number, "Linux mlx5_ib mlx5_cmd_alloc_memic",
        "The offset in the PCI BAR of the window through which device memory (MEMIC) is mapped";
    memic_bar_size: Bytes, "Linux mlx5_ib mlx5_cmd_alloc_memic",
        "The size of the window in the PCI BAR through which device memory (MEMIC) is mapped";
    max_memic_size: Bytes, "Linux mlx5_ib mlx5_ib_query_device",
        "The most device memory (MEMIC) that can be allocated (max_dm_size)";
    steering_sw_icm_start_address: Number, "Linux mlx5_core mlx5_dm_create",
        "The address of the context memory (ICM) for software steering rules; with 0 there is none";
    log_header_modify_sw_icm_size: LogBytes, "Linux mlx5_core mlx5_dm_create",
        "The size of the context memory (ICM) for the header rewrite actions of software steering";
    log_sw_icm_alloc_granularity: LogBytes, "Linux mlx5_core MLX5_LOG_SW_ICM_BLOCK_SIZE",
        "The unit in which context memory (ICM) for software steering is allocated";
    log_steering_sw_icm_size: LogBytes, "Linux mlx5_core mlx5_dm_create",
        "The size of the context memory (ICM) for software steering rules";
    log_indirect_encap_sw_icm_size: LogBytesOrNone, "Linux mlx5_core mlx5_dm_create",
        "The size of the context memory (ICM) for the encapsulation headers of software steering";
    log_header_modify_pattern_sw_icm_size: LogBytes, "Linux mlx5_core mlx5_dm_create",
        "The size of the context memory (ICM) for the header rewrite patterns of software steering";
    header_modify_sw_icm_start_address: Number, "Linux mlx5_core mlx5_dm_create",
        "The address of the context memory (ICM) for header rewrite actions; with 0 there is none";
    header_modify_pattern_sw_icm_start_address: Number, "Linux mlx5_core mlx5_dm_create",
        "The address of the context memory (ICM) for header rewrite patterns; with 0 there is none";
    memic_operations: Bits(&[(0, "increment"), (1, "test-and-set")]), "rdma-core requires_memic_atomic_support",
        "The atomic operations that the CPU can apply to device memory (MEMIC, mlx5dv_dm_map_op_addr)";
    indirect_encap_sw_icm_start_address: Number, "Linux mlx5_core mlx5_dm_sw_icm_alloc",
        "The address of the context memory (ICM) for the encapsulation headers of software steering";
    indirect_encap_icm_base: Number, "rdma-core dr_ste_alloc_encap",
        "The address in context memory (ICM) from which the indexes of encapsulation headers are counted";
}
