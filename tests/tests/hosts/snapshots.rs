//! The option `caps`, on snapshots that are made from the profiles' own.

use std::fs;
use std::path::Path;

use devx_cmds::caps::{
    AdapterIdentity, Capabilities, Capability, Feature, MAX_FILE_BYTES, Mode, Page, Snapshot,
};
use mlx5dv::devx_emulator::DeviationKind::{self, *};
use mlx5dv::diagnose::Verdict;
use mlx5dv::{Device, ErrorKind};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::{assert_finding, open, selftest};

/// A snapshot's file, to be changed.
#[derive(Clone)]
struct Recorded(Value);

impl Recorded {
    fn of(options: &str) -> Self {
        let (device, mut adapter) = (open(options), AdapterIdentity::default());
        (adapter.part_id, adapter.firmware_version) = (device.attributes().part_id, "1.2.3".into());
        let snapshot = Snapshot::new(adapter, Capabilities::query_all(&device).unwrap());
        Self(serde_json::from_str(&snapshot.to_json()).unwrap())
    }

    /// `field` is as in `general.uc`.
    fn with(mut self, field: &str, value: u64) -> Self {
        let (name, path) = field.split_once('.').unwrap();
        let (layout, digits) =
            (name.parse::<Page>().unwrap().layout(), &mut self.0["pages"][name]["current"]);
        let mut bytes = hex::decode(digits.as_str().unwrap_or_default()).unwrap();
        bytes.resize(bytes.len().max(layout.size()), 0);
        layout.set(&mut bytes, path, value).unwrap();
        *digits = json!(hex::encode(bytes));
        self
    }

    fn without(mut self, page: Page) -> Self {
        self.0["pages"].as_object_mut().unwrap().remove(page.name()).unwrap();
        self
    }

    fn save(&self) -> Saved {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, self.0.to_string()).unwrap();
        Saved(file)
    }
}

struct Saved(NamedTempFile);

type Row = (DeviationKind, String, Option<u64>, Option<u64>);

fn numbers(kind: DeviationKind, name: &str, recorded: u64, advertised: u64) -> Row {
    (kind, name.into(), Some(recorded), Some(advertised))
}

fn whole(kind: DeviationKind, name: &str) -> Row {
    (kind, name.into(), None, None)
}

impl Saved {
    /// These options, and then `caps`.
    fn after(&self, options: &str) -> String {
        format!("{options},caps={}", self.0.path().display())
    }

    fn deviations(&self, options: &str) -> Vec<Row> {
        let list = Device::emulator_config(&self.after(options)).unwrap().deviations().unwrap();
        list.into_iter().map(|it| (it.kind, it.name, it.recorded, it.advertised)).collect()
    }

    fn value(&self, options: &str, field: &str) -> u64 {
        value(&all_caps(&self.after(options)), field)
    }
}

fn all_caps(options: &str) -> Capabilities {
    Capabilities::query_all(&open(options)).unwrap()
}

fn value(caps: &Capabilities, field: &str) -> u64 {
    let (page, path) = field.split_once('.').unwrap();
    caps.value(&Capability::new(page.parse().unwrap(), path).unwrap(), Mode::Current).unwrap()
}

#[test]
fn the_snapshot_of_a_profile_gives_that_profile() {
    let kinds =
        ["cx7", "cx6dx,lag=on", "cx5,link-layer=ib", "function=vf,min-inline=l2,odp=off,without=tso+ksm"];
    for options in kinds {
        let file = Recorded::of(options).save();
        assert_eq!(file.deviations(""), [], "{options}");
        assert!(all_caps(&file.after("")) == all_caps(options), "{options}");
        let adapter = open(&file.after("")).attributes().clone();
        assert_eq!(
            (adapter.part_id, &*adapter.firmware_version),
            (open(options).attributes().part_id, "1.2.0003")
        );
        assert!(adapter.is_emulated());
    }
}

#[test]
fn what_is_not_the_snapshots_is_listed_and_not_advertised() {
    let changes = [
        ("general.log_max_qp_sz", 8),
        ("general.log_max_qp", 24),
        ("general.num_ports", 2),
        ("general.null_mkey", 0),
        ("general.tls_tx", 1),
        ("general.qos", 1),
        ("qos.packet_pacing", 1),
        ("flow_table.flow_table_properties_nic_transmit.ft_support", 1),
    ];
    let file =
        changes.into_iter().fold(Recorded::of("cx7"), |it, (field, value)| it.with(field, value)).save();
    let expected = [
        numbers(Lowered, "general.log_max_qp", 24, 17),
        numbers(Fixed, "general.num_ports", 2, 1),
        numbers(NotEnforced, "general.null_mkey", 0, 0),
        numbers(NotModelled, "general.qos", 1, 0),
        numbers(NotModelled, "general.tls_tx", 1, 0),
        whole(NotModelled, "flow_table.flow_table_properties_nic_transmit"),
        whole(NotModelled, "qos"),
    ];
    assert_eq!(file.deviations(""), expected);
    let caps = all_caps(&file.after(""));
    for (_, field, _, advertised) in expected.iter().filter(|row| row.3.is_some()) {
        assert_eq!(Some(value(&caps, field)), *advertised, "{field}");
    }
    assert_eq!(caps.general().log_max_qp_sz(), 8);
    assert_eq!(caps.support(Feature::PacketPacing, Mode::Current).supported, Ok(false));
}

#[test]
fn a_missing_page_is_left_out_unless_a_profile_or_an_option_stands_in() {
    let file = Recorded::of("cx7").without(Page::DeviceMem).without(Page::Odp).save();
    let no_memic = [whole(Unknown, "device_mem"), numbers(Unknown, "general.device_memory", 1, 0)];
    let no_paging = [whole(Unknown, "odp"), numbers(Unknown, "general.pg", 1, 0)];
    let has = |options| {
        [Feature::Memic, Feature::MemicAtomics, Feature::Odp]
            .map(|it| open(&file.after(options)).check_feature(it).is_ok())
    };
    assert_eq!((file.deviations(""), has("")), ([no_memic.clone(), no_paging].concat(), [false; 3]));
    let assumed = [whole(Assumed, "device_mem"), whole(Assumed, "odp")];
    assert_eq!((file.deviations("cx5"), has("cx5")), (assumed.to_vec(), [true, false, true]));
    let expected = [&no_memic[..], &assumed[1..]].concat();
    assert_eq!((file.deviations("odp=transport"), has("odp=transport")), (expected, [false, false, true]));
}

#[test]
fn options_override_the_snapshot_and_a_profile_does_not() {
    let file = Recorded::of("cx7,blueflame=off").with("general.log_max_uctx", 0).save();
    let error = Device::open(&format!("emu:{}", file.after(""))).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(["log_max_uctx", "devx=on"].iter().all(|word| error.to_string().contains(word)), "{error}");

    assert_eq!(file.value("devx=on", "general.bf"), 0);
    assert_eq!(file.value("cx5,devx=on", "general.dma_mmo_qp"), 1);
    for (option, field, recorded, advertised) in [
        ("", "general.log_max_uctx", 0, 10),
        ("blueflame=on", "general.bf", 0, 1),
        ("without=cross-channel", "general.cd", 1, 0),
        ("roce=off", "general.roce", 1, 0),
        ("link-layer=ib", "general.port_type", 1, 0),
    ] {
        let options = format!("devx=on,{option}");
        assert!(
            file.deviations(&options).contains(&numbers(Overridden, field, recorded, advertised)),
            "{option}"
        );
        assert_eq!(file.value(&options, field), advertised, "{option}");
    }

    let file = Recorded::of("link-layer=ib").save();
    let error = Device::emulator_config(&file.after("roce=on")).unwrap_err();
    assert!(error.to_string().contains("the snapshot is of an InfiniBand port"), "{error}");
    assert_finding(&selftest(&file.after("link-layer=eth"), &["Ethernet RSS"])[0], Verdict::Pass, &[]);
}

#[test]
fn the_library_names_the_capability_that_is_missing() {
    const TABLES: &str = "flow_table.flow_table_properties_nic_receive";
    let whole = Recorded::of("cx7");
    for (field, check) in [
        ("general.rc", "RC read"),
        ("general.roce", "RC read"),
        ("general.eth_net_offloads", "Ethernet RSS"),
        ("general.nic_flow_table", "Ethernet RSS"),
        (&format!("{TABLES}.flow_modify_en"), "Ethernet RSS"),
        (&format!("{TABLES}.ft_field_support.outer_ip_protocol"), "Ethernet RSS"),
        ("atomic.atomic_operations", "RC fetch-add"),
        ("device_mem.memic_operations", "MEMIC increment"),
    ] {
        let (file, name) = (whole.clone().with(field, 0).save(), field.rsplit('.').next().unwrap());
        let finding = &selftest(&file.after(""), &[check])[0];
        let (_, grounds) = finding.detail.rsplit_once('(').unwrap_or_default();
        assert!(finding.verdict == Verdict::Unsupported && grounds.contains(name), "{field}: {finding:?}");
    }
}

#[test]
fn a_file_that_cannot_be_used_says_why() {
    let refuses = |path: &Path, words: &str| {
        let error = Device::open(&format!("emu:caps={}", path.display())).unwrap_err();
        let names_both = [words, path.to_str().unwrap()].iter().all(|it| error.to_string().contains(it));
        assert!(error.kind() == ErrorKind::InvalidInput && names_both, "{error}");
    };
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("caps.json");
    refuses(&path, "No such file");
    refuses(folder.path(), "not a regular file");
    let whole = Recorded::of("cx7").0.to_string();
    for (content, words) in [
        (String::new(), "empty"),
        (" ".repeat(MAX_FILE_BYTES + 1), "larger than the limit"),
        (
            "hca_id:\tmlx5_0\n\ttransport:\t\t\tInfiniBand (0)\n\tfw_ver:\t\t\t\t22.1.1\n".into(),
            "ibv_devinfo",
        ),
        (whole[..whole.len() / 2].into(), "not a capability snapshot"),
        (Recorded::of("cx7").without(Page::General).0.to_string(), "general page"),
    ] {
        fs::write(&path, content).unwrap();
        refuses(&path, words);
    }
}

#[test]
fn pages_of_all_ones_advertise_no_more_than_is_modelled() {
    let mut recorded = Recorded::of("cx7");
    for page in Page::ALL {
        recorded.0["pages"][page.name()] = json!({"current": "ff".repeat(page.layout().size())});
    }
    let file = recorded.save();
    let (caps, most) = (all_caps(&file.after("")), all_caps("cx7,lag=on"));
    for field in ["log_max_qp_sz", "log_max_cq_sz", "log_max_qp", "log_max_msg", "max_wqe_sz_sq", "tls_tx"] {
        assert_eq!(
            value(&caps, &format!("general.{field}")),
            value(&most, &format!("general.{field}")),
            "{field}"
        );
    }
    assert_finding(&selftest(&file.after(""), &["RC read"])[0], Verdict::Pass, &[]);
}
