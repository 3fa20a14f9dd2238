//! The kernel's limits and accounts.

use std::fs;
use std::process::Command;
use std::time::Duration;

use mlx5dv::memic::DeviceMemory;
use mlx5dv::raw::Uar;
use mlx5dv::{Access, CompletionQueue, Device, Pd, Pool, RcQp, Region, Request, Result, UarKind};

use crate::record::firmware_objects;

pub fn blueflame_passes_the_kernels_write_combining_test(device: &Device) {
    assert_eq!(Uar::best(device, UarKind::BlueFlame).unwrap().kind(), UarKind::BlueFlame);
}

pub fn a_small_memlock_limit_is_named_with_its_cure(device: &Device) {
    let bench = |kib: &str| {
        let script = format!(
            "ulimit -l {kib} && exec as-user devx -d {} bench write --size 1M --iters 2",
            device.name()
        );
        Command::new("bash").args(["-c", &script]).output().unwrap()
    };
    let refused = bench("64");
    let message = String::from_utf8_lossy(&refused.stderr);
    assert_eq!(refused.status.code(), Some(3), "{message}");
    assert!(
        message.contains("(RLIMIT_MEMLOCK) is 64 KiB") && message.contains("ulimit -l unlimited"),
        "{message}"
    );
    let cured = bench("unlimited");
    assert!(cured.status.success(), "{}", String::from_utf8_lossy(&cured.stderr));
}

fn use_everything() -> Result<()> {
    let device = Device::open(&crate::device_name())?;
    let pd = Pd::new(&device)?;
    let memory = DeviceMemory::new(&device, 4096)?;
    let (increments, flags) = (memory.map_increment()?, memory.map_test_and_set()?);
    increments.at::<u8>(0)?.add(2);
    assert_eq!(flags.at::<u8>(0)?.test_and_set(), 2);
    let _on_device = memory.register(&pd, Access::REMOTE_WRITE)?;

    let mut cq = CompletionQueue::new(&device, 1024)?;
    let mut qp = RcQp::builder(&pd).doorbell(UarKind::BlueFlame).create(&mut cq)?;
    qp.connect(&qp.endpoint())?;
    let (pool, region) = (Pool::new(&pd, 4, 64)?, Region::new(&pd, 4096, Access::REMOTE)?);
    qp.post_receive(0, pool.take()?)?;
    qp.post(Request::write(pool.take_copy(b"hello")?, region.remote()))?;
    cq.wait(Duration::from_secs(20))?;
    Ok(())
}

/// Firmware's objects with device memory among them, descriptors, mappings, and pinned memory.
fn holdings(device: &Device) -> (u64, usize, usize, String) {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let pinned = status.lines().find(|line| line.starts_with("VmPin")).unwrap().to_owned();
    let mappings = fs::read_to_string("/proc/self/maps").unwrap().lines().count();
    (firmware_objects(device), fs::read_dir("/proc/self/fd").unwrap().count(), mappings, pinned)
}

pub fn opening_and_dropping_everything_leaves_nothing(device: &Device) {
    // The first round fills the caches of the kernel and the allocator.
    use_everything().unwrap();
    let before = holdings(device);
    (0..200).try_for_each(|_| use_everything()).unwrap();
    let after = holdings(device);
    // The kernel may shrink its cache of memory keys at any time.
    assert!(after.0 <= before.0, "{before:?} became {after:?}");
    assert_eq!((after.1, after.2, after.3), (before.1, before.2, before.3));
    let all = DeviceMemory::caps_of(device).unwrap().size;
    DeviceMemory::new(device, all).unwrap();
}
