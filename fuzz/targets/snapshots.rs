//! Snapshots and saved replies, as `devx caps --from` reads them.

#![no_main]

#[path = "../../tools/src/commands/caps/file_kind.rs"]
mod file_kind;

use devx_cmds::caps::{Capabilities, Mode, Page, Snapshot};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let caps = if file_kind::is_snapshot(input) {
        let Ok(snapshot) = Snapshot::from_json(input) else { return };
        assert!(Snapshot::from_json(snapshot.to_json().as_bytes()).unwrap() == snapshot);
        snapshot.capabilities
    } else {
        let read = |page| Capabilities::from_reply(input, page, Mode::Current).ok();
        let Some(caps) = read(Page::General).or_else(|| read(Page::DeviceMem)) else { return };
        caps
    };
    caps.device_memory();
    assert!(caps.diff(&caps, Mode::Current).is_empty());
});
