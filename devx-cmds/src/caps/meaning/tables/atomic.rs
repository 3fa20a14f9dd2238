//! The atomic page.

meanings! {
    atomic_req_8B_endianness_mode: Values(&[(0, "big-endian"), (1, "host order")]), "Linux mlx5_ib get_atomic_caps",
        "The byte order of the result of an 8-byte atomic; Linux reports atomic_cap only with host order";
    supported_atomic_req_8B_endianness_mode_1: Flag, "Linux mlx5_core handle_hca_cap_atomic",
        "The results of 8-byte atomics can be switched to the host's byte order, which Linux then does";
    atomic_operations: Bits(&[
            (0, "compare-swap"), (1, "fetch-add"), (2, "masked compare-swap"), (3, "masked fetch-add"),
        ]), "Linux mlx5_ib get_atomic_mode",
        "The RDMA atomic operations that the adapter carries out; the masked ones are the extended atomics";
    atomic_size_qp: Sizes, "Linux mlx5_ib get_atomic_mode",
        "The operand sizes that atomic operations can have on queue pairs other than DC, such as RC";
    atomic_size_dc: Sizes, "Linux mlx5_ib get_atomic_mode",
        "The operand sizes that atomic operations can have on the dynamically connected transport (DC)";
    fetch_add_pci_atomic: Bits(&[(0, "4 bytes"), (1, "8 bytes"), (2, "16 bytes")]), "rdma-core get_pci_atomic_caps",
        "The operand sizes at which fetch-add is a PCIe atomic operation, and so atomic towards the CPU too";
    swap_pci_atomic: Bits(&[(0, "4 bytes"), (1, "8 bytes"), (2, "16 bytes")]), "rdma-core get_pci_atomic_caps",
        "The operand sizes at which swap is a PCIe atomic operation, and so atomic towards the CPU too";
    compare_swap_pci_atomic: Bits(&[(0, "4 bytes"), (1, "8 bytes"), (2, "16 bytes")]), "rdma-core get_pci_atomic_caps",
        "The operand sizes at which compare-swap is a PCIe atomic operation, and so atomic towards the CPU too";
}
