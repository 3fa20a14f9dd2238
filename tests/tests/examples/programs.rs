//! Builds and starts the library's examples.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub(crate) fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

pub(crate) fn build_examples() -> Vec<String> {
    // With the whole workspace, the features are those that `cargo test --workspace` has built already.
    let mut cargo = Command::new(env!("CARGO"));
    let built =
        cargo.current_dir(root()).args(["build", "--workspace", "--examples", "--message-format=json"]);
    let built = built.output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));

    let messages = serde_json::Deserializer::from_slice(&built.stdout).into_iter::<serde_json::Value>();
    let is_shown = |message: &serde_json::Value| {
        message["target"]["src_path"].as_str().is_some_and(|path| path.contains("mlx5dv/examples/"))
    };
    messages
        .map(Result::unwrap)
        .filter(is_shown)
        .map(|it| it["executable"].as_str().unwrap().into())
        .collect()
}

pub(crate) fn example(program: &str, device: &str) -> Command {
    let mut command = Command::new(program);
    command.env("DEVX_DEVICE", device).env("TRANSFER_MIB", "8").stdout(Stdio::piped());
    command
}
