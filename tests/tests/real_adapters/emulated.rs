//! The library on emulators that have the real adapters' capabilities.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use devx_cmds::caps::{Capabilities, Capability, Mode, Page, Snapshot};
use mlx5dv::diagnose::{SelftestOptions, Verdict, selftest};
use mlx5dv::{Device, ErrorKind};

use crate::programs::{build_examples, example};
use crate::{Checked, snapshots};

struct Emulated {
    real: Snapshot,
    options: String,
    /// How many checks of `selftest` pass at least, so that it cannot pass by refusing all.
    passes: usize,
}

static ADAPTERS: LazyLock<[Emulated; 3]> = LazyLock::new(|| {
    [
        Emulated::new("connectx4.json", snapshots::connectx4(), ",devx=on", 50),
        Emulated::new("connectx6dx.json", snapshots::connectx6dx(), "", 85),
        // It lacks several pages, and its listing ends before `log_max_uctx`.
        Emulated::new("connectx6dx-listed.json", snapshots::connectx6dx_listed(), ",devx=on", 40),
    ]
});

impl Emulated {
    /// The file stays in `target/tmp`, where `DEVX_TEST_DEVICE` can name it.
    fn new(name: &str, real: Snapshot, more: &str, passes: usize) -> Self {
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        fs::write(&path, real.to_json()).unwrap();
        Self { real, options: format!("caps={}{more}", path.to_str().unwrap().replace(',', r"\,")), passes }
    }

    fn name(&self) -> String {
        format!("emu:{}", self.options)
    }
}

/// Whether it has a field's name: in parentheses, or with an underscore, as `ud` or `roce` could be a plain word.
fn names_a_capability(message: &str) -> bool {
    static FIELDS: LazyLock<Vec<Capability>> =
        LazyLock::new(|| Page::ALL.iter().flat_map(|&page| Capability::of_page(page)).collect());
    let words = Vec::from_iter(message.split(|c: char| !c.is_alphanumeric() && c != '_'));
    FIELDS
        .iter()
        .filter_map(|field| field.path().rsplit('.').next())
        .any(|name| words.contains(&name) && (name.contains('_') || message.contains(&format!("({name})"))))
}

pub(crate) fn connectx4_says_that_it_has_no_devx() -> Checked {
    let error = Device::open(ADAPTERS[0].name().trim_end_matches(",devx=on")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("log_max_uctx"), "{error}");
    Ok(())
}

/// Every field has the real adapter's value, or is in the list with both values, or is zero in something listed.
pub(crate) fn every_difference_is_listed() -> Checked {
    for adapter @ Emulated { real, options, .. } in &*ADAPTERS {
        let (list, device) =
            (Device::emulator_config(options)?.deviations()?, Device::open(&adapter.name())?);
        let (identity, emulated) = (device.attributes(), Capabilities::query_all(&device)?);
        assert!(identity.is_emulated());
        assert_eq!(
            (identity.part_id, &identity.firmware_version),
            (real.adapter.part_id, &real.adapter.firmware_version)
        );
        for field in real.capabilities.pages(Mode::Current).flat_map(Capability::of_page) {
            let name = format!("{}.{}", field.page(), field.path());
            let theirs = real.capabilities.value(&field, Mode::Current)?;
            let ours = emulated.value(&field, Mode::Current).unwrap_or(0);
            let is_listed = list.iter().any(|it| {
                it.name == name && (it.recorded, it.advertised) == (Some(theirs), Some(ours))
                    || ours == 0 && name.starts_with(&format!("{}.", it.name))
            });
            assert!(ours == theirs || is_listed, "{options}: {name} is {ours}, not {theirs}");
        }
    }
    Ok(())
}

pub(crate) fn selftest_passes_or_names_a_capability() -> Checked {
    let mut options = SelftestOptions::default();
    (options.use_wire, options.timeout) = (true, Duration::from_secs(60));
    for adapter in &*ADAPTERS {
        let device = Device::open(&adapter.name())?;
        let (passed, others): (Vec<_>, Vec<_>) =
            selftest(&device, &options).partition(|finding| finding.verdict == Verdict::Pass);
        // No emulator in a process has verbs.
        for finding in others.iter().filter(|finding| finding.name != "commands on verbs") {
            // The listing leaves this limit out, and no Ethernet queue fits in a zero.
            let is_refused =
                finding.verdict == Verdict::Unsupported || finding.detail.ends_with("(log_max_wq_sz)");
            let is_explained = is_refused && names_a_capability(&finding.detail);
            assert!(is_explained, "{}: {finding:?}", adapter.options);
        }
        assert!(passed.len() >= adapter.passes, "{}: {} pass", adapter.options, passed.len());
    }
    Ok(())
}

pub(crate) fn examples_run_or_name_a_capability() -> Checked {
    let programs = build_examples();
    for adapter in &*ADAPTERS {
        let mut ran = 0;
        for program in &programs {
            let run = example(program, &adapter.name()).output()?;
            let complaint = String::from_utf8_lossy(&run.stderr);
            let is_explained = run.status.code() == Some(1) && names_a_capability(&complaint);
            assert!(run.status.success() || is_explained, "{program} on {}: {complaint}", adapter.options);
            ran += usize::from(run.status.success());
        }
        assert!(ran > programs.len() / 3, "{}: {ran} run", adapter.options);
    }
    Ok(())
}
