//! Downloads Debian packages with an apt state of our own, so that the host's stays as it is.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::output_of;

pub(super) const SUITE: &str = "trixie";
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// QEMU has had `vfio-user-pci` since 10.1, which the suite offers only as a backport.
pub(super) const BACKPORTED: &[&str] =
    &["qemu-system-x86", "qemu-system-common", "qemu-system-data", "seabios"];

pub(super) const PACKAGES: &[&str] = &[
    "base-files",
    "bash",
    "busybox-static",
    "coreutils",
    "dash",
    "ethtool",
    "grep",
    "ibverbs-providers",
    "ibverbs-utils",
    "iproute2",
    "kmod",
    "linux-image-amd64",
    "pciutils",
    "perftest",
    "python3",
    "python3-pyverbs",
    "python3-scapy",
    "rdma-core",
    "rdmacm-utils",
    "sed",
    "strace",
    "util-linux",
];

/// The Debian archive that the host's apt uses.
pub(super) fn host_mirror() -> Result<String> {
    let targets = |filter: &[&str]| {
        output_of(Command::new("apt-get").args(["indextargets", "--format", "$(REPO_URI)"]).args(filter))
    };
    // Labels are known only after an `apt-get update`; until then go by the archive's customary path.
    let labelled = targets(&["Label: Debian"])?;
    let all = targets(&["--no-release-info"])?;
    let customary = all.lines().find(|uri| uri.ends_with("/debian/"));
    let mirror = labelled.lines().next().or(customary);
    mirror.map(str::to_owned).context("the host's apt sources name no Debian mirror: give one with --mirror")
}

/// Downloads the guest's packages and all that they depend on into `state`, and returns the files.
pub(super) fn download(mirror: &str, state: &Path) -> Result<Vec<PathBuf>> {
    ensure!(Path::new(KEYRING).exists(), "{KEYRING} is missing: install debian-archive-keyring");
    ensure!(!mirror.contains(char::is_whitespace), "the mirror {mirror:?} is not a URL");
    for folder in ["lists/partial", "archives/partial", "empty"] {
        fs::create_dir_all(state.join(folder))?;
    }
    let source = |suite: &str| format!("deb [signed-by={KEYRING}] {mirror} {suite} main\n");
    fs::write(state.join("sources.list"), source(SUITE) + &source(&format!("{SUITE}-backports")))?;
    fs::write(state.join("status"), "")?;
    let configuration = state.join("apt.conf");
    fs::write(&configuration, configuration_for(state))?;

    let apt = || {
        let mut command = Command::new("apt-get");
        command.arg("--config-file").arg(&configuration).args(["--quiet", "--yes"]);
        command
    };
    output_of(apt().args(["update", "--error-on=any"]))?;
    let backports = BACKPORTED.iter().map(|name| format!("{name}/{SUITE}-backports"));
    output_of(apt().args(["install", "--download-only"]).args(PACKAGES).args(backports))?;

    let mut files = Vec::new();
    for entry in fs::read_dir(state.join("archives"))? {
        files.push(entry?.path());
    }
    files.retain(|file| file.extension().is_some_and(|extension| extension == "deb"));
    files.sort();
    Ok(files)
}

/// Read after the host's configuration: its proxies stay, its paths and hooks go.
fn configuration_for(state: &Path) -> String {
    let state = state.display();
    format!(
        r#"#clear APT::Update;
#clear APT::Architectures;
#clear APT::Default-Release;
#clear DPkg;
APT::Architecture "amd64";
APT::Architectures {{ "amd64"; }};
APT::Install-Recommends "false";
Acquire::Languages "none";
Acquire::Retries "3";
Debug::NoLocking "true";
Dir::Cache "{state}";
Dir::Cache::archives "{state}/archives";
Dir::Etc::preferences "{state}/none";
Dir::Etc::preferencesparts "{state}/empty";
Dir::Etc::sourcelist "{state}/sources.list";
Dir::Etc::sourceparts "{state}/empty";
Dir::Log "{state}";
Dir::State "{state}";
Dir::State::lists "{state}/lists";
Dir::State::status "{state}/status";
"#
    )
}
