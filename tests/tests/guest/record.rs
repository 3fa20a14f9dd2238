//! The commands that reached the adapter, from the file of `devx emu serve --record`.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;

use mlx5dv::{CompletionQueue, Device, Pd, RcQp};
use prm_layouts::ifc::NopIn;
use prm_layouts::values::Opcode;
use serde_json::Value;
use zerocopy::FromBytes;

pub struct Recorded {
    pub opcode: Opcode,
    pub input: Vec<u8>,
    pub output: Vec<u8>,
    /// How many firmware objects existed after it.
    pub objects: u64,
}

impl Recorded {
    pub fn input_as<T: FromBytes>(&self) -> T {
        T::read_from_prefix(&self.input).ok().unwrap().0
    }

    pub fn output_as<T: FromBytes>(&self) -> T {
        T::read_from_prefix(&self.output).ok().unwrap().0
    }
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
            output: hex::decode(line["output"].as_str()?).unwrap(),
            objects: line["objects"].as_u64()?,
        })
    });
    (result, commands.collect())
}

/// Like [`commands_of`], without the verbs queue pair by which a device's first queue finds the port's counters.
pub fn our_commands<T>(device: &Device, action: impl FnOnce() -> T) -> (T, Vec<Recorded>) {
    drop(RcQp::new(&Pd::new(device).unwrap(), &mut CompletionQueue::new(device, 512).unwrap()).unwrap());
    commands_of(action)
}

pub fn firmware_objects(device: &Device) -> u64 {
    commands_of(|| device.ask(NopIn::default()).unwrap()).1.last().unwrap().objects
}
