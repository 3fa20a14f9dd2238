//! What version 1 of each format wrote must open for ever, and mean the same.
//!
//! Never edit or regenerate these files. A new version of a format gets new files beside them.

use devx_cmds::caps::{Feature, MemicOp, Mode, Page, Snapshot};
use mlx5dv::{Endpoint, MemoryKey, Mtu, Qpn, RemoteRegion};

#[test]
fn a_snapshot_of_version_1_opens_for_ever() {
    let stored = include_bytes!("../../tools/tests/samples/snapshot-v1.json");
    let Snapshot { adapter, capabilities, .. } = Snapshot::from_json(stored).unwrap();
    assert_eq!((&*adapter.device, adapter.emulated, adapter.part_id), ("emu", true, 0x1021));
    assert_eq!((&*adapter.firmware_version, &*adapter.board_id), ("28.99.0001", "DEVX_EMULATOR"));
    for mode in [Mode::Current, Mode::Maximum] {
        let mut pages: Vec<_> = capabilities.pages(mode).map(Page::name).collect();
        pages.sort_unstable();
        assert_eq!(pages, ["atomic", "device_mem", "ethernet_offloads", "flow_table", "general", "roce"]);
    }
    assert_eq!(capabilities.general().log_max_qp(), 17);
    let memory = capabilities.device_memory().unwrap();
    assert_eq!(memory.size, 128 << 10);
    assert!(memory.widths(MemicOp::Increment).iter().eq([1, 2, 4, 8]));
    assert_eq!(capabilities.support(Feature::MemicAtomics, Mode::Current).supported, Ok(true));

    let rewritten = Snapshot::new(adapter, capabilities).to_json();
    let [before, after] = [stored, rewritten.as_bytes()].map(serde_json::from_slice::<serde_json::Value>);
    assert_eq!(before.unwrap(), after.unwrap(), "no byte of a page is lost");
}

#[test]
fn an_endpoint_of_version_1_opens_for_ever() {
    let mut expected = Endpoint::new(Some("192.0.2.7".parse().unwrap()), 9, Qpn::new(0x1234).unwrap());
    (expected.port, expected.psn, expected.mtu) = (2, 77, Mtu::B2048);
    assert_eq!(Endpoint::from_bytes(include_bytes!("../fixtures/endpoint-v1.bin")).unwrap(), expected);
    let text = include_str!("../fixtures/endpoint-v1.json");
    assert_eq!(serde_json::from_str::<Endpoint>(text).unwrap(), expected);
}

/// It carries no version, so it must also be written the same for ever.
#[test]
fn a_remote_region_keeps_its_forms_for_ever() {
    let region = RemoteRegion { address: 0x7f00_0000_1000, len: 1 << 16, key: MemoryKey::new(0x12_3456) };
    let bytes = include_bytes!("../fixtures/remote-region.bin");
    assert_eq!((RemoteRegion::from_bytes(bytes).unwrap(), &region.to_bytes()), (region, bytes));
    let text = include_str!("../fixtures/remote-region.json").trim_end();
    assert_eq!(serde_json::from_str::<RemoteRegion>(text).unwrap(), region);
    assert_eq!(serde_json::to_string(&region).unwrap(), text);
}
