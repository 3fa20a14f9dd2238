//! The crypto page.

meanings! {
    log_dek_max_alloc: LogOrNone, "Linux mlx5_core mlx5_crypto_dek_init",
        "The most data encryption keys (DEKs) that one command allocates; with none, Linux makes them singly";
    log_max_num_deks: Log, "rdma-core get_crypto_caps",
        "The most data encryption keys (DEKs) that the function can have";
}
