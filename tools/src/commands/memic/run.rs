//! `devx memic run`.

use std::fmt;
use std::str::FromStr;

use clap::Args;
use mlx5dv::memic::{DeviceMemory, MemicOp, Word};
use serde_json::json;

use super::{Holder, Width, by_width};
use crate::failure::{Failure, Outcome};
use crate::numbers::parse_number;
use crate::output::Output;
use crate::table::Table;
use crate::{Globals, device, numbers};

/// Run operations in order on one value of zeroed device memory
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  devx memic run --width 1 inc inc tas tas
  devx memic run --offset 64 write=254 inc=2 read")]
pub(super) struct Arguments {
    /// inc[=N] adds; tas returns the value and leaves 1; read returns it; write=N stores
    #[arg(value_name = "OP", required = true)]
    steps: Vec<Step>,
    /// The size of the value: 1, 2, 4 or 8; by default the widest that the adapter offers
    #[arg(short, long, value_name = "BYTES", value_parser = Width::parse)]
    width: Option<Width>,
    /// Where the value lies in the allocation, in bytes
    #[arg(long, value_name = "N", default_value = "0", value_parser = numbers::within::<usize>(0..=u32::MAX.into()))]
    offset: usize,
    #[command(flatten)]
    holder: Holder,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Increment(u64),
    TestAndSet,
    Read,
    Write(u64),
}

impl FromStr for Step {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, operand) =
            text.split_once('=').map_or((text, None), |(name, operand)| (name, Some(operand)));
        let operand = operand.map(parse_number).transpose().map_err(|error| error.to_string())?;
        match (name.to_ascii_lowercase().as_str(), operand) {
            ("inc", addend) => Ok(Self::Increment(addend.unwrap_or(1))),
            ("tas", None) => Ok(Self::TestAndSet),
            ("read", None) => Ok(Self::Read),
            ("write", Some(value)) => Ok(Self::Write(value)),
            _ => Err("an operation is inc, inc=N, tas, read or write=N".into()),
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Increment(1) => f.write_str("inc"),
            Self::Increment(addend) => write!(f, "inc={addend}"),
            Self::TestAndSet => f.write_str("tas"),
            Self::Read => f.write_str("read"),
            Self::Write(value) => write!(f, "write={value}"),
        }
    }
}

impl Step {
    fn op(&self) -> Option<MemicOp> {
        match self {
            Self::Increment(_) => Some(MemicOp::Increment),
            Self::TestAndSet => Some(MemicOp::TestAndSet),
            Self::Read | Self::Write(_) => None,
        }
    }
}

impl Arguments {
    pub(super) fn run(self, globals: &Globals, out: &mut Output) -> Outcome {
        let (device, attached) = self.holder.open(globals)?;
        let ops: Vec<_> = self.steps.iter().filter_map(Step::op).collect();
        let width = self.width.unwrap_or(Width::widest(&DeviceMemory::caps_of(&device)?, &ops));
        let write = self.steps.iter().find(|step| matches!(step, Step::Write(_)));
        if let Some(write) = write.filter(|_| attached.is_some() && width.0 < size_of::<u32>()) {
            return Err(Failure::usage(format_args!(
                "{write} needs a --width of 4 or 8: memory that other processes share is written in whole 4-byte words"
            )));
        }
        let memory = attached.map_or_else(|| DeviceMemory::new(&device, self.offset + width.0), Ok)?;
        let values = by_width!(width, apply(&memory, self.offset, &self.steps))?;
        if globals.json {
            let values: Vec<_> = values.into_iter().flatten().collect();
            let rest = json!({"width": width.0, "offset": self.offset, "values": values});
            return out.json(&device::document(device.attributes(), rest));
        }
        let about = format!("the {}-byte value at offset {}", width.0, self.offset);
        writeln!(out, "{}", device::heading(device.attributes(), about))?;
        let mut table = Table::default().indented();
        for (step, value) in self.steps.iter().zip(values) {
            table.row([step.to_string(), value.map(|value| value.to_string()).unwrap_or_default()]);
        }
        table.print(out)
    }
}

/// What each step returns. Whatever can be refused is, before the first of them runs.
fn apply<T: Word>(memory: &DeviceMemory, offset: usize, steps: &[Step]) -> Outcome<Vec<Option<u64>>> {
    let operand = |step: &Step| {
        let (Step::Increment(value) | Step::Write(value)) = *step else { return Ok(T::from(0)) };
        let width = Width(size_of::<T>());
        T::try_from(value).map_err(|_| {
            Failure::usage(format_args!(
                "{step} does not fit a {}-byte value, which holds up to {}",
                width.0,
                width.largest_value()
            ))
        })
    };
    let operands = steps.iter().map(operand).collect::<Outcome<Vec<T>>>()?;
    let uses = |op| steps.iter().any(|step| step.op() == Some(op));
    let increments = uses(MemicOp::Increment).then(|| memory.map_increment()).transpose()?;
    let flags = uses(MemicOp::TestAndSet).then(|| memory.map_test_and_set()).transpose()?;
    let counter = increments.as_ref().map(|window| window.at::<T>(offset)).transpose()?;
    let flag = flags.as_ref().map(|window| window.at::<T>(offset)).transpose()?;
    memory.load::<T>(offset)?;
    let run = |(step, operand): (&Step, T)| {
        Ok(match step {
            Step::Increment(_) => counter.map(|counter| counter.add(operand)).and(None),
            Step::TestAndSet => flag.map(|flag| flag.test_and_set().into()),
            Step::Read => Some(memory.load::<T>(offset)?.into()),
            Step::Write(_) => memory.store(offset, operand).map(|()| None)?,
        })
    };
    steps.iter().zip(operands).map(run).collect()
}
