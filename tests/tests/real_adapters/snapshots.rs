//! The capabilities of real adapters, as the snapshots that `devx caps --save` would have written on them.

use std::collections::BTreeMap;
use std::fs;

use devx_cmds::caps::{AdapterIdentity, Capabilities, Mode, Page, Snapshot};
use mlx5dv::Device;
use serde_json::{Value, json};

use crate::folder;

type Pages = BTreeMap<(Page, Mode), Vec<u8>>;

const MODES: [Mode; 2] = [Mode::Current, Mode::Maximum];
/// The size of every page, whatever its layout covers.
const PAGE_BYTES: usize = 4096;

/// A ConnectX-4 with firmware 14.12: the current and maximum values of its five recorded pages.
pub(crate) fn connectx4() -> Snapshot {
    let mut pages = Pages::new();
    for page in [Page::General, Page::EthernetOffloads, Page::Atomic, Page::Roce, Page::FlowTable] {
        for (mode, suffix) in MODES.into_iter().zip(["cur", "max"]) {
            let reply = fs::read(folder().join(format!("connectx4-caps/{page}.{suffix}.bin"))).unwrap();
            let caps = Capabilities::from_reply(&reply, page, mode).unwrap();
            pages.insert((page, mode), caps.bytes(page, mode).unwrap().into());
        }
    }
    // Firmware 14 is that of the ConnectX-4 Lx.
    snapshot("14.12.1220", 0x1015, &pages)
}

/// A ConnectX-6 Dx. A field that is not listed is unknown, so it has the value of the profile `cx6dx`.
pub(crate) fn connectx6dx() -> Snapshot {
    let profile = Capabilities::query_all(&Device::open("emu:cx6dx").unwrap()).unwrap();
    let keys = MODES.into_iter().flat_map(|mode| profile.pages(mode).map(move |page| (page, mode)));
    let pages = keys.map(|(page, mode)| ((page, mode), profile.bytes(page, mode).unwrap().into()));
    with_listed_values(pages.collect(), &MODES)
}

/// Only what is listed of the ConnectX-6 Dx: the current values of some pages, with every other field zero.
pub(crate) fn connectx6dx_listed() -> Snapshot {
    with_listed_values(Pages::new(), &[Mode::Current])
}

fn with_listed_values(mut pages: Pages, modes: &[Mode]) -> Snapshot {
    for file in fs::read_dir(folder().join("connectx6dx-caps")).unwrap() {
        let path = file.unwrap().path();
        let page: Page = path.file_stem().unwrap().to_str().unwrap().parse().unwrap();
        let listing = fs::read_to_string(path).unwrap();
        for &mode in modes {
            set_listed(page, pages.entry((page, mode)).or_insert_with(|| vec![0; PAGE_BYTES]), &listing);
        }
    }
    // As in the listing of `ibv_devinfo`.
    snapshot("22.36.1010", 0x101d, &pages)
}

fn set_listed(page: Page, bytes: &mut [u8], listing: &str) {
    let lines = listing.lines().filter(|line| !line.starts_with('#'));
    let lines = Vec::from_iter(lines.map(|line| line.split_once(' ').unwrap()));
    // The rest of such a listing is another tool's decoding of these bytes.
    if let Some(("raw_prefix_hex", digits)) = lines.first() {
        let prefix = hex::decode(digits).unwrap();
        return bytes[..prefix.len()].copy_from_slice(&prefix);
    }
    for (name, value) in lines {
        let value =
            value.strip_prefix("0x").map_or_else(|| value.parse(), |digits| u64::from_str_radix(digits, 16));
        // Linux has since given this name to another bit.
        let name = if name == "relaxed_ordering_read" { "relaxed_ordering_read_pci_enabled" } else { name };
        // No layout here has these fields of mlx5ctl's.
        let is_unplaced = page == Page::Debug || name == "num_of_diagnostic_counters";
        let set = page.layout().set(bytes, name, value.unwrap());
        assert!(set.is_ok() || is_unplaced, "{page}.{name}: {set:?}");
    }
}

fn snapshot(firmware: &str, part_id: u32, pages: &Pages) -> Snapshot {
    let mut adapter = AdapterIdentity::default();
    (adapter.device, adapter.firmware_version, adapter.part_id) = ("mlx5_0".into(), firmware.into(), part_id);
    let mut file: Value =
        serde_json::from_str(&Snapshot::new(adapter, Capabilities::default()).to_json()).unwrap();
    for ((page, mode), bytes) in pages {
        file["pages"][page.name()][mode.to_string()] = json!(hex::encode(bytes));
    }
    Snapshot::from_json(file.to_string().as_bytes()).unwrap()
}
