//! The guest's files, QEMU among them: unpacked once, without root, into the user's cache.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::packages;
use crate::process::output_of;

const INIT: &str = include_str!("../../guest/initramfs-init.sh");

/// Raise this when the steps below change what they make.
const RECIPE_VERSION: u32 = 1;

/// What the initramfs loads to mount the root, in order.
const BOOT_MODULES: &[&str] = &["netfs", "9pnet", "9pnet_virtio", "9p", "overlay"];

/// Kept uncompressed, since xz is slow on an emulated CPU.
const DRIVER_FOLDERS: &[&str] =
    &["drivers/infiniband/core", "drivers/infiniband/hw/mlx5", "drivers/net/ethernet/mellanox"];

const UPSTREAM_TESTS: &str = "usr/share/doc/rdma-core/tests";

/// A finished guest in the cache.
pub(super) struct Image {
    folder: PathBuf,
}

impl Image {
    /// Finds the image in `cache`, building it first if no run has.
    pub(super) fn open(cache: &Path, mirror: Option<&str>) -> Result<Self> {
        ensure!(
            cfg!(all(target_os = "linux", target_arch = "x86_64")),
            "the guest needs an x86-64 Linux host"
        );
        let mut recipe = DefaultHasher::new();
        (RECIPE_VERSION, INIT, packages::SUITE, packages::PACKAGES, packages::BACKPORTED).hash(&mut recipe);
        let image = Self { folder: cache.join(format!("{:016x}", recipe.finish())) };

        fs::create_dir_all(cache).with_context(|| format!("cannot create {}", cache.display()))?;
        let lock = File::create(cache.join("lock"))?;
        rustix::fs::flock(&lock, rustix::fs::FlockOperation::LockExclusive)?;
        if !image.folder.exists() {
            let mirror = mirror.map_or_else(packages::host_mirror, |mirror| Ok(mirror.to_owned()))?;
            eprintln!("building the guest from {mirror} in {}", image.folder.display());
            // Only a whole image gets its name, so an interrupted build is never used.
            let unfinished = Self { folder: cache.join("unfinished") };
            if unfinished.folder.exists() {
                fs::remove_dir_all(&unfinished.folder)?;
            }
            unfinished.build(&mirror)?;
            fs::rename(&unfinished.folder, &image.folder)?;
        }
        Ok(image)
    }

    pub(super) fn root(&self) -> PathBuf {
        self.folder.join("root")
    }

    pub(super) fn initramfs(&self) -> PathBuf {
        self.folder.join("initramfs")
    }

    pub(super) fn kernel(&self) -> Result<PathBuf> {
        Ok(self.root().join(format!("boot/vmlinuz-{}", self.kernel_version()?)))
    }

    /// Runs one of the guest's programs on the host, with the guest's libraries.
    pub(super) fn program(&self, path: &str) -> Command {
        let libraries = self.root().join("usr/lib/x86_64-linux-gnu");
        let mut command = Command::new(libraries.join("ld-linux-x86-64.so.2"));
        command.arg("--library-path").arg(libraries).arg(self.root().join(path));
        command
    }

    fn busybox(&self, applet: &str) -> Command {
        let mut command = Command::new(self.root().join("usr/bin/busybox"));
        command.arg(applet);
        command
    }

    fn kernel_version(&self) -> Result<String> {
        let entry =
            fs::read_dir(self.root().join("usr/lib/modules"))?.next().context("the guest has no kernel")?;
        Ok(entry?.file_name().to_string_lossy().into_owned())
    }

    fn build(&self, mirror: &str) -> Result<()> {
        let apt_state = self.folder.join("apt");
        for package in packages::download(mirror, &apt_state)? {
            output_of(Command::new("dpkg-deb").arg("--extract").arg(package).arg(self.root()))?;
        }
        fs::remove_dir_all(apt_state)?;
        self.configure()?;
        self.prepare_modules()?;
        self.prepare_python()
    }

    /// Does the little that matters of what the packages' installation scripts would have.
    fn configure(&self) -> Result<()> {
        let root = self.root();
        fs::write(
            root.join("etc/passwd"),
            "root:x:0:0::/root:/bin/bash\nuser:x:1000:1000::/tmp:/bin/bash\n",
        )?;
        fs::write(root.join("etc/group"), "root:x:0:\nuser:x:1000:\n")?;
        fs::write(root.join("etc/hosts"), "127.0.0.1 localhost\n::1 localhost\n")?;
        let applets = root.join("usr/lib/busybox");
        fs::create_dir_all(&applets)?;
        for applet in output_of(&mut self.busybox("--list"))?.lines() {
            symlink("/usr/bin/busybox", applets.join(applet))?;
        }
        Ok(())
    }

    /// Indexes the kernel's modules, and packs those that mount the root into the initramfs.
    fn prepare_modules(&self) -> Result<()> {
        let version = self.kernel_version()?;
        let modules = self.root().join("usr/lib/modules").join(&version).join("kernel");
        let staging = self.folder.join("staging");
        fs::create_dir(&staging)?;
        for file in output_of(self.busybox("find").current_dir(&modules).args(["-name", "*.ko.xz"]))?.lines()
        {
            let file = file.trim_start_matches("./");
            let boot_order = BOOT_MODULES.iter().position(|name| file.ends_with(&format!("/{name}.ko.xz")));
            if boot_order.is_some() || DRIVER_FOLDERS.iter().any(|folder| file.starts_with(folder)) {
                output_of(self.busybox("unxz").arg(modules.join(file)))?;
            }
            if let Some(order) = boot_order {
                fs::copy(modules.join(file).with_extension(""), staging.join(format!("{order}.ko")))?;
            }
        }
        output_of(self.program("usr/sbin/depmod").arg("--basedir").arg(self.root()).arg(version))?;

        fs::copy(self.root().join("usr/bin/busybox"), staging.join("busybox"))?;
        fs::write(staging.join("init"), INIT)?;
        fs::set_permissions(staging.join("init"), fs::Permissions::from_mode(0o755))?;
        let pack = "./busybox find . | ./busybox cpio -o -H newc > ../initramfs";
        output_of(self.busybox("sh").current_dir(&staging).args(["-c", pack]))?;
        Ok(fs::remove_dir_all(staging)?)
    }

    /// Unzips rdma-core's tests, and compiles Python's modules here rather than at every boot.
    fn prepare_python(&self) -> Result<()> {
        let root = self.root();
        let unzip = ["-name", "*.gz", "-exec", "gunzip", "{}", "+"];
        output_of(self.busybox("find").arg(root.join(UPSTREAM_TESTS)).args(unzip))?;
        let compile = "import compileall, sys, sysconfig\n\
            for folder in [sysconfig.get_path('stdlib'), *sys.argv[1:]]: compileall.compile_dir(folder, quiet=2)";
        let mut python = self.program("usr/bin/python3");
        python.env_clear().env("PYTHONHOME", root.join("usr")).args(["-S", "-c", compile]);
        output_of(python.arg(root.join("usr/lib/python3/dist-packages")).arg(root.join(UPSTREAM_TESTS)))?;
        Ok(())
    }
}
