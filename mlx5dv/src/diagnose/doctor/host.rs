//! The steps before an adapter is open.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use devx_cmds::Errno;

use crate::backend::Refusal;
use crate::backend::libmlx5::Symbols;
use crate::device::{Adapter, sysfs};
use crate::error::{Error, ErrorKind, Result};

const NODES: &str = "/dev/infiniband";
const IN_A_CONTAINER: &str = "in Docker, pass `--device /dev/infiniband`";

fn missing(message: String, advice: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::NotFound, message).with_advice(advice)
}

fn read(file: impl AsRef<Path>) -> Option<String> {
    fs::read_to_string(file).ok().map(|text| text.trim().to_owned())
}

pub(super) fn with_advice_for_no_adapter(error: Error) -> Error {
    if error.kind() != ErrorKind::NoAdapter {
        return error;
    }
    error.with_advice(
        "look for it with `lspci -d 15b3:`; a virtual machine needs it, or one of its virtual functions, passed \
         through; `-d emu` names the emulator",
    )
}

pub(super) fn function(adapter: &Adapter) -> Result<String> {
    let Some(address) = &adapter.pci_address else { return Ok("a sub-function".into()) };
    let part = adapter.part_id.map(|part| format!(", part {part:#x}"));
    let role = adapter.is_virtual_function().then(|| ", a virtual function".to_owned());
    let bond =
        (!adapter.bonded.is_empty()).then(|| format!(", bonded with {}", adapter.bonded.join(" and ")));
    Ok([Some(address.clone()), part, role, bond].into_iter().flatten().collect())
}

pub(super) fn driver(adapter: &Adapter) -> Result<String> {
    let name = adapter.rdma_name()?;
    let kernel = read("/proc/sys/kernel/osrelease").unwrap_or_default();
    Ok(format!("mlx5_core and mlx5_ib of Linux {kernel}, as {name}"))
}

/// Where the adapter's character device should be, and its `major:minor`.
fn expected_node(adapter: &Adapter) -> Result<(PathBuf, String)> {
    let name = adapter.rdma_name()?;
    let mut entries = fs::read_dir(sysfs().join("class/infiniband_verbs")).into_iter().flatten().flatten();
    let entry = entries.find(|entry| read(entry.path().join("ibdev")).as_deref() == Some(name));
    let entry = entry.ok_or_else(|| {
        missing(format!("the kernel has no uverbs device for {name}"), "modprobe ib_uverbs")
    })?;
    Ok((Path::new(NODES).join(entry.file_name()), read(entry.path().join("dev")).unwrap_or_default()))
}

pub(super) fn node(adapter: &Adapter) -> Result<String> {
    let (node, numbers) = expected_node(adapter)?;
    let shown = node.display();
    let advice = format!(
        "{IN_A_CONTAINER}; under systemd, set `PrivateDevices=no`; else `udevadm trigger`, or `mknod {shown} c {}`",
        numbers.replace(':', " ")
    );
    let metadata = fs::metadata(&node).map_err(|error| match error.kind() {
        std::io::ErrorKind::NotFound => missing(format!("{shown} does not exist"), &advice),
        _ => {
            Error::io(format_args!("look at {shown}"), &error).with_advice(format_args!("chmod 755 {NODES}"))
        }
    })?;
    let found = format!("{}:{}", libc::major(metadata.rdev()), libc::minor(metadata.rdev()));
    if !metadata.file_type().is_char_device() || found != numbers {
        return Err(missing(
            format!("{shown} is not the character device {numbers}"),
            format_args!("remove it; then {advice}"),
        ));
    }
    Ok(shown.to_string())
}

pub(super) fn permissions(adapter: &Adapter) -> Result<String> {
    let (node, _) = expected_node(adapter)?;
    let shown = node.display();
    let Err(error) = OpenOptions::new().read(true).write(true).open(&node) else {
        return Ok("it opens for reading and writing".into());
    };
    let mode = fs::metadata(&node)
        .map(|it| format!(" (mode {:o}, owner {}:{})", it.mode() & 0o777, it.uid(), it.gid()));
    Err(Error::io(format_args!("open {shown}{}", mode.unwrap_or_default()), &error)
        .advice_for(
            Errno::EACCES,
            format_args!("`chmod a+rw {shown}`, which is what rdma-core's udev rules do"),
        )
        .advice_for(
            Errno::EPERM,
            format_args!(
                "the device cgroup forbids it: {IN_A_CONTAINER}; under systemd, set `DeviceAllow={shown} rw`"
            ),
        ))
}

pub(super) fn libraries(_: &Adapter) -> Result<String> {
    let symbols = Symbols::get()?;
    // Their files are named after their versions, whose last but one number is rdma-core's release.
    let maps = read("/proc/self/maps").unwrap_or_default();
    let file = |stem: &'static str| {
        let mut names = maps.lines().filter_map(|line| line.rsplit_once('/'));
        names.find(|(_, name)| name.starts_with(stem)).map_or(stem, |(_, name)| name)
    };
    let mut text = format!("{} and {}", file("libibverbs.so"), file("libmlx5.so"));
    for gap in symbols.missing() {
        if let Refusal::Missing { symbol, release, .. } = gap {
            text += &format!("\n{symbol} is missing: it came with rdma-core {release}");
        }
    }
    Ok(text)
}
