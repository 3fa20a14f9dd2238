//! Runs each test on the device under test, or shows it as ignored with what it needs.

use std::process::ExitCode;
use std::time::Duration;

use libtest_mimic::{Arguments, Trial};
use mlx5dv::devx_emulator::host::Adapter;
use mlx5dv::{Device, Error, ErrorKind};

/// Long enough for a guest without KVM on a busy host.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// Something that a test cannot do without.
pub(crate) struct Need(pub(crate) &'static str, pub(crate) fn(&Device) -> bool);

/// The test steps, watches or configures the emulator.
pub(crate) const IN_PROCESS: Need = Need("the emulator in this process", |device| device.name() == "emu");
/// The test exhausts resources, attaches flows or sends raw frames.
pub(crate) const EMULATED: Need = Need("an emulated adapter", Device::is_emulated);
/// The test uses libibverbs itself.
pub(crate) const KERNEL: Need = Need("a kernel driver", |device| device.name() != "emu");

pub(crate) struct Test {
    pub(crate) name: &'static str,
    pub(crate) needs: &'static [Need],
    pub(crate) run: fn(&Target),
}

/// Declares a module's `TESTS`: `tests![one, another: NEED + OTHER_NEED]`.
macro_rules! tests {
    ($($name:ident $(: $first:ident $(+ $other:ident)*)?),* $(,)?) => {
        pub(crate) const TESTS: &[$crate::harness::Test] = &[$($crate::harness::Test {
            name: concat!(module_path!(), "::", stringify!($name)),
            needs: &[$($first $(, $other)*)?],
            run: $name,
        }),*];
    };
}

/// The device under test. In this process, each test has an adapter of its own.
pub(crate) struct Target {
    name: String,
    adapter: Option<Adapter>,
}

impl Target {
    fn new(name: &str) -> Self {
        let options = name.strip_prefix("emu").map(|options| options.trim_start_matches([':', ',']));
        let adapter =
            options.map(|options| Adapter::start(&Device::emulator_config(options).unwrap()).unwrap());
        Self { name: name.into(), adapter }
    }

    /// A new emulated adapter in this process, with these options.
    pub(crate) fn emulator(options: &str) -> Self {
        Self::new(&format!("emu:{options}"))
    }

    /// Like `emulator`, but it does nothing until it is stepped.
    pub(crate) fn stepped(options: &str) -> Self {
        Self {
            name: format!("emu:{options}"),
            adapter: Some(Adapter::stepped(&options.parse().unwrap()).unwrap()),
        }
    }

    /// Opens the adapter; each time as a context of its own.
    pub(crate) fn open(&self) -> Device {
        self.adapter.as_ref().map_or_else(|| Device::open(&self.name), Device::open_emulated).unwrap()
    }

    /// The emulator, in a test that needs `IN_PROCESS`.
    pub(crate) fn adapter(&self) -> &Adapter {
        self.adapter.as_ref().unwrap()
    }

    /// How often to repeat something: `full`, but `few` in the guest, where each access to the adapter is a round
    /// trip between two programs, and under valgrind or qemu-user, which set `DEVX_TEST_FEW`.
    pub(crate) fn count(&self, full: usize, few: usize) -> usize {
        let is_guest = self.adapter.is_none() && self.open().is_emulated();
        if is_guest || std::env::var_os("DEVX_TEST_FEW").is_some() { few } else { full }
    }
}

/// Asserts that a call was refused, with this kind and these words.
#[track_caller]
pub(crate) fn assert_refused<T: std::fmt::Debug>(
    result: Result<T, impl Into<Error>>,
    kind: ErrorKind,
    words: &str,
) {
    let error: Error = match result {
        Ok(value) => panic!("{value:?} in place of an error about `{words}`"),
        Err(error) => error.into(),
    };
    assert!(error.kind() == kind && error.to_string().contains(words), "{:?}: {error}", error.kind());
}

pub(crate) fn run(modules: &[&'static [Test]]) -> ExitCode {
    let name = std::env::var("DEVX_TEST_DEVICE").unwrap_or_else(|_| "emu".into());
    let probe = match Device::open(&name) {
        Ok(device) => device,
        Err(error) => {
            eprintln!("DEVX_TEST_DEVICE={name}: {error}");
            return ExitCode::FAILURE;
        }
    };
    let mut arguments = Arguments::from_args();
    if probe.name() != "emu" {
        // The tests share one adapter, and some take all of its memory.
        arguments.test_threads = Some(1);
    }
    let trial = |test: &'static Test| {
        let unmet = test.needs.iter().find(|need| !need.1(&probe));
        let name = name.clone();
        let run = move || {
            (test.run)(&Target::new(&name));
            Ok(())
        };
        let trial =
            Trial::test(test.name.trim_start_matches("device::"), run).with_ignored_flag(unmet.is_some());
        trial.with_kind(unmet.map(|need| format!("needs {}", need.0)).unwrap_or_default())
    };
    let trials = modules.iter().flat_map(|tests| tests.iter()).map(trial).collect();
    drop(probe);
    libtest_mimic::run(&arguments, trials).exit_code()
}
