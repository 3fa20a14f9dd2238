//! What the suite needs, and the adapters and kernels that it runs on.

/// The test binaries of `devx-tests` that it runs.
pub(super) const TESTS: &[&str] = &["device", "guest"];
pub(super) const FEATURES: &str = "rdma-sys";
pub(super) const EXAMPLES: &[&str] =
    &["automatic_reply", "bulk_transfer", "conditional", "exported_queue", "lock_table", "rpc_slots"];

/// UCX, Open MPI with a compiler, DPDK and libfabric.
pub(super) const PACKAGES: &[&str] = &[
    "dpdk-dev",
    "gcc",
    "libc6-dev",
    "libfabric-bin",
    "libopenmpi-dev",
    "librte-net-mlx5-25",
    "openmpi-bin",
    "ucx-utils",
];

/// For DPDK, which needs nearly all, and `devx bench`.
pub(super) const HUGE_PAGES: &str = "200";
/// In seconds, for each guest.
pub(super) const TIMEOUT: &str = "7200";

/// One guest of the whole suite.
pub(super) struct Boot {
    /// Also the folder of its logs.
    pub(super) name: &'static str,
    pub(super) device: &'static str,
    pub(super) kernel: &'static str,
    pub(super) has_peer: bool,
    pub(super) command: &'static str,
}

impl Boot {
    const fn new(name: &'static str, device: &'static str, command: &'static str) -> Self {
        Self { name, device, kernel: "stable", has_peer: false, command }
    }
}

pub(super) const BOOTS: &[Boot] = &[
    Boot { has_peer: true, ..Boot::new("default", "emu", "guest-suite") },
    // Only for checks that expect loss: any other that sends a datagram would fail now and then.
    Boot {
        has_peer: true,
        ..Boot::new("loss", "emu:loss=1%", "guest-suite counters_loss soft_roce_loss kernel_log")
    },
    Boot {
        kernel: "backports",
        ..Boot::new(
            "backports",
            "emu:lag=on",
            "guest-suite some_device_tests selftest lag dpdk_send kernel_log",
        )
    },
    Boot::new(
        "infiniband",
        "emu:link-layer=ib",
        "guest-suite device_tests selftest bench_options kernel_log",
    ),
    // Linux uses the basic layout of compressed completions only where there is no other. This adapter also has the
    // older scheme of on-demand paging.
    Boot::new("cx5", "emu:cx5", "guest-suite ethernet_tests older_paging perftest_odp kernel_log"),
    Boot::new("vf", "emu:function=vf", "doctor-cases virtual_function"),
    Boot::new("devx-off", "emu:devx=off", "doctor-cases devx_off"),
    Boot::new("devx-absent", "emu:devx=absent", "doctor-cases devx_absent"),
    Boot::new("no-blueflame", "emu:blueflame=off", "doctor-cases no_blueflame"),
];
