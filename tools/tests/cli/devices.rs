//! Which device a command takes, and what it says when there is none or it cannot be opened.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;
use tempfile::TempDir;

use crate::{Run, command, devx, run};

/// A sysfs with one ConnectX-7, to which no driver is bound.
struct Host(TempDir);

impl Host {
    const FUNCTION: &str = "bus/pci/devices/0000:3b:00.0";

    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let function = root.path().join(Self::FUNCTION);
        fs::create_dir_all(&function).unwrap();
        fs::write(function.join("vendor"), "0x15b3\n").unwrap();
        fs::write(function.join("device"), "0x1021\n").unwrap();
        Self(root)
    }

    fn bound_to(self, driver: &str) -> Self {
        let root = self.0.path();
        fs::create_dir(root.join(driver)).unwrap();
        symlink(root.join(driver), root.join(Self::FUNCTION).join("driver")).unwrap();
        self
    }

    fn named(self, name: &str) -> Self {
        let class = self.0.path().join("class/infiniband").join(name);
        fs::create_dir_all(&class).unwrap();
        symlink(self.0.path().join(Self::FUNCTION), class.join("device")).unwrap();
        self
    }

    fn devx(&self, arguments: &str) -> Run {
        let mut command = command(arguments);
        // The loader looks here first.
        command.env("SYSFS_PATH", self.0.path()).env("LD_LIBRARY_PATH", self.0.path());
        run(command, b"")
    }
}

const ON_A_DEVICE: [&str; 4] = ["caps", "memic info", "bench write -n 10", "cmd NOP"];

#[test]
fn with_no_adapter_at_all_the_emulator_stands_in_and_says_so() {
    for arguments in ON_A_DEVICE {
        let document = devx(&format!("{arguments} --json")).fails(0, "the emulator stands in").json();
        assert_eq!((&document["device"], &document["emulated"]), (&json!("emu"), &json!(true)));
        assert!(devx(arguments).succeeds().starts_with("emu (emulated)"));
    }
}

#[test]
fn answers_about_this_host_never_come_from_the_emulator() {
    for arguments in ["caps --require general.dct", "doctor", "selftest"] {
        devx(arguments).fails(3, "this host has no mlx5 adapter");
    }
}

#[test]
fn an_adapter_that_does_not_open_is_an_error() {
    let without_library = Host::new().bound_to("mlx5_core").named("test_adapter");
    fs::write(without_library.0.path().join("libibverbs.so.1"), "").unwrap();
    for (host, cause) in [
        (Host::new(), "no driver is bound"),
        (Host::new().bound_to("vfio-pci"), "its driver is vfio-pci"),
        (Host::new().bound_to("mlx5_core"), "modprobe mlx5_ib"),
        (without_library, "cannot load libibverbs.so.1"),
    ] {
        for arguments in ON_A_DEVICE {
            assert_eq!(host.devx(arguments).fails(3, cause).stdout, "");
        }
        host.devx("caps -d 3b:00.0").fails(3, cause);
        host.devx("caps --all-devices").fails(3, cause);
        assert!(host.devx("list").succeeds().contains(cause));
        assert_eq!(host.devx("list --json").json()["devices"][0]["pci_address"], "0000:3b:00.0");
        host.devx("doctor").fails(1, "the first broken step");
    }
}

#[test]
fn a_malformed_name_is_bad_usage_and_an_absent_one_is_not() {
    devx("-d emu:cx9 caps").fails(2, "the profiles are");
    devx("-d emu:colour=red caps").fails(2, "the options are");
    devx("-d mlx5_7 caps").fails(3, "mlx5_7");
    devx("-d 192.0.2.9 list").fails(3, "192.0.2.9");
}

#[test]
fn the_option_wins_over_the_environment() {
    let part = |arguments: &str| {
        let mut command = command(arguments);
        command.env("DEVX_DEVICE", "emu:cx5");
        run(command, b"").json()["devices"][0]["part_id"].clone()
    };
    assert_eq!([part("list --json"), part("list --json -d emu:cx7")], [0x1017, 0x1021]);
}

#[test]
fn list_shows_ports_and_the_gid_that_would_be_chosen() {
    let port = &devx("list -d emu --json").json()["devices"][0]["ports"][0];
    assert_eq!((&port["default_gid"], &port["gids"][3]["kind"]), (&json!(3), &json!("RoCE v2")));
    assert!(devx("list -d emu:link-layer=ib").succeeds().contains("InfiniBand, MTU 4096, LID"));
}
