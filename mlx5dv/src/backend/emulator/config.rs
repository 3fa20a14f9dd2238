//! An emulator's options, with the snapshot that they name. The emulator shares no file format with the driver.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use devx_cmds::caps::{MAX_FILE_BYTES, Mode, Snapshot};
use devx_emulator::{Config, RecordedCaps};

use crate::error::{Error, Result};

pub(crate) fn config(options: &str) -> Result<Config> {
    let config = options.parse::<Config>().map_err(Error::invalid)?;
    let Some(path) = config.caps_file().map(Path::to_owned) else { return Ok(config) };
    let unusable = |cause: &dyn std::fmt::Display| {
        Error::invalid(format!("cannot emulate the adapter of {path:?}: {cause}"))
    };
    let bytes = read(&path).map_err(|error| unusable(&error))?;
    let Snapshot { adapter, capabilities, .. } = Snapshot::from_json(&bytes)
        .map_err(|error| unusable(&error).with_advice("`devx caps --save FILE` writes a snapshot"))?;
    let pages = capabilities.pages(Mode::Current);
    let pages =
        pages.filter_map(|page| Some((page.cap_type(), capabilities.bytes(page, Mode::Current).ok()?)));
    let recorded = RecordedCaps::new(adapter.part_id, &adapter.firmware_version, pages);
    config.with_caps(recorded).map_err(|error| unusable(&error))
}

/// Reads enough to tell that a file is too large.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    // It is read again at each opening, which a pipe would not allow.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.is_empty() { Err(io::Error::other("it is empty")) } else { Ok(bytes) }
}
