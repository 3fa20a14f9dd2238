//! The commands that reached the adapter, from the file of `devx emu serve --record`.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;

use mlx5dv::Device;
use prm_layouts::ifc::NopIn;
use prm_layouts::values::Opcode;
use serde_json::Value;

pub struct Recorded {
    pub opcode: Opcode,
    pub input: Vec<u8>,
    /// How many firmware objects existed after it.
    pub objects: u64,
}

pub fn path() -> Option<PathBuf> {
    std::env::var_os("DEVX_TEST_RECORD").map(PathBuf::from)
}

/// Runs `action`, and gives the commands that came of it.
pub fn commands_of<T>(action: impl FnOnce() -> T) -> (T, Vec<Recorded>) {
    let mut file = File::open(path().unwrap()).unwrap();
    file.seek(SeekFrom::End(0)).unwrap();
    let result = action();
    let mut text = String::new();
    file.read_to_string(&mut text).unwrap();
    // A command of the kernel's own may be half written at either end.
    let lines = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let commands = lines.filter_map(|line| {
        Some(Recorded {
            opcode: Opcode::from_name(line["opcode"].as_str()?)?,
            input: hex::decode(line["input"].as_str()?).unwrap(),
            objects: line["objects"].as_u64()?,
        })
    });
    (result, commands.collect())
}

pub fn firmware_objects(device: &Device) -> u64 {
    commands_of(|| device.ask(NopIn::default()).unwrap()).1.last().unwrap().objects
}
