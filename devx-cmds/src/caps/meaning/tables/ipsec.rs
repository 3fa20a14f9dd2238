//! The IPsec page.

meanings! {
    ipsec_crypto_esp_aes_gcm_128_encrypt: Flag, "Linux mlx5e mlx5_ipsec_device_caps",
        "The adapter encrypts ESP packets with AES-GCM-128; Linux offloads no IPsec without it";
    ipsec_crypto_esp_aes_gcm_128_decrypt: Flag, "Linux mlx5e mlx5_ipsec_device_caps",
        "The adapter decrypts ESP packets with AES-GCM-128; Linux offloads no IPsec without it";
}
