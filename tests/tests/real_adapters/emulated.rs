//! The library on emulators that have the real adapters' capabilities.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use devx_cmds::caps::{Mode, Snapshot};
use mlx5dv::devx_emulator::DeviationKind;
use mlx5dv::diagnose::{SelftestOptions, Verdict, selftest};
use mlx5dv::{Device, ErrorKind};

use crate::{Checked, snapshots};

static CONNECTX4: LazyLock<String> = LazyLock::new(|| option("connectx4.json", &snapshots::connectx4()));
static CONNECTX6DX: LazyLock<String> =
    LazyLock::new(|| option("connectx6dx.json", &snapshots::connectx6dx()));

/// The files stay in `target/tmp`, where `DEVX_TEST_DEVICE` can name them.
fn option(name: &str, snapshot: &Snapshot) -> String {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    fs::write(&path, snapshot.to_json()).unwrap();
    format!("caps={}", path.to_str().unwrap().replace(',', r"\,"))
}

pub(crate) fn connectx4_says_that_it_has_no_devx() -> Checked {
    let error = Device::open(&format!("emu:{}", *CONNECTX4)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("log_max_uctx"), "{error}");
    Ok(())
}

/// Every field either has the real adapter's value, or is in the list with both values.
pub(crate) fn every_difference_is_listed() -> Checked {
    for (options, real) in [
        (format!("{},devx=on", *CONNECTX4), snapshots::connectx4()),
        (CONNECTX6DX.clone(), snapshots::connectx6dx()),
    ] {
        let list = Device::emulator_config(&options)?.deviations()?;
        let device = Device::open(&format!("emu:{options}"))?;
        let (adapter, emulated) = (device.attributes(), devx_cmds::caps::Capabilities::query_all(&device)?);
        assert!(adapter.is_emulated());
        assert_eq!(
            (adapter.part_id, &adapter.firmware_version),
            (real.adapter.part_id, &real.adapter.firmware_version)
        );
        for page in real.capabilities.pages(Mode::Current) {
            let Ok(ours) = emulated.fields(page, Mode::Current) else {
                assert!(
                    list.iter().any(|it| it.name == page.name() && it.kind == DeviationKind::NotModelled),
                    "{page}"
                );
                continue;
            };
            let theirs = real.capabilities.fields(page, Mode::Current)?;
            for (ours, theirs) in ours.iter().zip(&theirs).filter(|(ours, theirs)| ours != theirs) {
                let name = format!("{page}.{}", theirs.path);
                let listed = list.iter().find(|it| it.name == name).map(|it| (it.recorded, it.advertised));
                // The second half of the count of flow counters is listed in place of the first.
                let is_exempt = name == "general.max_flow_counter_15_0";
                assert!(is_exempt || listed == Some((theirs.number(), ours.number())), "{name}: {listed:?}");
            }
        }
    }
    Ok(())
}

pub(crate) fn connectx4_passes_or_names_what_it_lacks() -> Checked {
    passes_or_names_what_it_lacks(&format!("emu:{},devx=on", *CONNECTX4))
}

pub(crate) fn connectx6dx_passes_or_names_what_it_lacks() -> Checked {
    passes_or_names_what_it_lacks(&format!("emu:{}", *CONNECTX6DX))
}

fn passes_or_names_what_it_lacks(name: &str) -> Checked {
    let (device, mut options) = (Device::open(name)?, SelftestOptions::default());
    options.use_wire = true;
    let caps = devx_cmds::caps::Page::ALL.iter().flat_map(|page| {
        devx_cmds::fields::read(page.layout(), &vec![0; page.layout().size()])
            .into_iter()
            .map(|field| field.path)
    });
    let fields = Vec::from_iter(caps);
    for finding in selftest(&device, &options).filter(|finding| finding.verdict != Verdict::Pass) {
        let mut words = finding.detail.split(|c: char| !c.is_alphanumeric() && !"_.".contains(c));
        let names_one = words
            .any(|word| fields.iter().any(|field| field == word || word.ends_with(&format!(".{field}"))));
        assert!(finding.verdict == Verdict::Skipped && names_one, "{finding:?}");
    }
    Ok(())
}
