//! What may follow `--device`. No emulator is started, as its name can hold paths, and no adapter is found.

#![no_main]

libfuzzer_sys::fuzz_target!(
    // SAFETY: no other thread runs yet.
    init: unsafe { std::env::set_var("SYSFS_PATH", "/nonexistent") },
    |text: &str| {
        if let Err(error) = text.trim_start_matches("emu:").parse::<devx_emulator::Config>() {
            assert!(!error.to_string().contains(char::is_control));
        }
        if !text.trim().starts_with("emu") {
            assert!(!mlx5dv::Device::open(text).unwrap_err().message().contains(char::is_control));
        }
    }
);
