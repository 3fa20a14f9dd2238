//! Holds the bytes that our rings write against those that the real libmlx5 wrote for the same requests, and has
//! `decode` read the requests back from libmlx5's bytes.
//!
//! `libmlx5.jsonl` is the output of `bench/libmlx5/vectors.c`. `DEVX_WQE_VECTORS=FILE` replays another file.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::undocumented_unsafe_blocks)]

mod addressed;
mod decoded;
mod ethernet;
mod offloads;
mod rc;
mod rings;
mod shared;
mod vector;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};
use vector::Vector;

fn replay(vector: &Vector) {
    match vector.inputs.queue.as_str() {
        "eth" => ethernet::send(vector),
        "rc" if offloads::is_local(&vector.inputs) => offloads::send(vector),
        "rc" | "uc" => rc::send(vector),
        "rq" => rc::receive(vector),
        "ud" => addressed::datagram(vector),
        "dc" => addressed::dynamic(vector),
        "srq" => shared::receive(vector),
        other => panic!("a queue of kind `{other}` cannot be expressed"),
    }
}

fn main() -> ExitCode {
    let text = match std::env::var_os("DEVX_WQE_VECTORS") {
        Some(path) => {
            // Cargo runs tests in their package's folder, and the command is given at the root.
            let path = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path);
            let bytes = std::fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
            devx_cmds::text::decode(&bytes).unwrap().into_owned()
        }
        None => include_str!("libmlx5.jsonl").into(),
    };
    let trial = |(index, line): (usize, &str)| match serde_json::from_str::<Vector>(line) {
        Ok(vector) => Trial::test(vector.name.clone(), move || {
            replay(&vector);
            decoded::check(&vector);
            Ok(())
        }),
        Err(error) => Trial::test(format!("line {}", index + 1), move || Err(error.into())),
    };
    let trials: Vec<Trial> =
        text.lines().enumerate().filter(|(_, line)| !line.trim().is_empty()).map(trial).collect();
    assert!(!trials.is_empty(), "the file holds no vector");
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
