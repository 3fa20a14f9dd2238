//! The TLS page.

meanings! {
    tls_1_2_aes_gcm_128: Flag, "Linux mlx5e mlx5e_ktls_type_check",
        "Kernel TLS (kTLS) 1.2 with the cipher AES-GCM-128 can be offloaded";
    tls_1_2_aes_gcm_256: Flag, "Linux mlx5e mlx5e_ktls_type_check",
        "Kernel TLS (kTLS) 1.2 with the cipher AES-GCM-256 can be offloaded";
}
