//! What may follow `--device`, `--mac` or `--key`. No emulator is started, as its name can hold paths, and no
//! adapter is found.

#![no_main]

use std::fmt::{Debug, Display};
use std::str::FromStr;

use mlx5dv::Gid;
use mlx5dv::ethernet::{HashKey, Mac};

fn reads_what_it_prints<T: FromStr<Err = mlx5dv::Error> + Display + Debug + PartialEq>(text: &str) {
    match text.parse::<T>() {
        Ok(value) => assert_eq!(value.to_string().parse::<T>().unwrap(), value),
        Err(error) => assert!(!error.message().contains(char::is_control)),
    }
}

libfuzzer_sys::fuzz_target!(
    // SAFETY: no other thread runs yet.
    init: unsafe { std::env::set_var("SYSFS_PATH", "/nonexistent") },
    |text: &str| {
        reads_what_it_prints::<Gid>(text);
        reads_what_it_prints::<HashKey>(text);
        reads_what_it_prints::<Mac>(text);
        if let Err(error) = text.trim_start_matches("emu:").parse::<devx_emulator::Config>() {
            assert!(!error.to_string().contains(char::is_control));
        }
        if !text.trim().starts_with("emu") {
            assert!(!mlx5dv::Device::open(text).unwrap_err().message().contains(char::is_control));
        }
    }
);
