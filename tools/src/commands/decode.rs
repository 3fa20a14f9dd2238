//! `devx decode`: explains the dumps and errors in a log.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use clap::Args;
use devx_cmds::Problem;
use devx_cmds::decode::{Decoder, Finding, Format, Kind, Record, decode_as};
use devx_cmds::text::Printable;
use serde_json::{Value, json};

use crate::failure::Outcome;
use crate::growing::Growing;
use crate::numbers::count;
use crate::output::{BAD, FAINT, HEADING, NOTABLE, Output, note, paint};
use crate::table::Table;
use crate::watch::Interrupt;
use crate::{Globals, files};

/// With `--as`, the whole input is held in memory.
const MAX_FORCED_BYTES: usize = 1 << 20;
/// A log full of other programs' hex must not bury the results.
const MOST_PROBLEMS_SHOWN: usize = 50;

/// Find and explain CQEs, WQEs, command dumps and error lines in a log or paste; needs no device
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  dmesg | devx decode
  echo 'Got completion with error 12, opcode 0, len 0, vendor err 129' | devx decode
  devx decode --as query_cq_out reply.bin")]
pub(crate) struct Arguments {
    /// The log; standard input by default
    #[arg(default_value = "-", hide_default_value = true)]
    file: PathBuf,
    /// Read hex or binary (up to 1 MiB) as cqe, wqe, command, or any layout of `devx layout`
    #[arg(long = "as", value_name = "KIND")]
    format: Option<Format>,
    /// Show every field, zeros included
    #[arg(short, long)]
    all: bool,
}

impl Arguments {
    pub(crate) fn files(&self, uses: &mut files::Uses) {
        uses.reads("", &self.file);
    }

    pub(crate) fn run(self, globals: &Globals, out: &mut Output) -> Outcome {
        if files::is_standard(&self.file) && io::stdin().is_terminal() {
            note("paste the text, then press Ctrl-D");
        }
        let (mut records, mut undecoded, mut problems) = (0u64, 0u64, Vec::new());
        let mut failure = None;
        // With `--as`, nothing can be shown before the input has ended.
        let interrupt = if self.format.is_none() { Interrupt::catch()? } else { Interrupt::default() };
        for finding in self.findings(globals, &interrupt)? {
            let damage = match finding {
                Ok(Finding::Record(record)) => {
                    if globals.json {
                        let before = if records == 0 { "{\"records\": [\n" } else { ",\n" };
                        out.bytes(format!("{before}{}", json!(record)).as_bytes())?;
                    } else {
                        write!(out, "{}", if records == 0 { "" } else { "\n" })?;
                        self.print(&record, out)?;
                    }
                    records += 1;
                    record.problems
                }
                Ok(Finding::Undecoded(damage)) => {
                    undecoded += 1;
                    damage
                }
                Ok(_) => continue,
                Err(_) if interrupt.is_asked() => break,
                Err(pause) if pause.kind() == io::ErrorKind::WouldBlock => {
                    out.flush()?;
                    continue;
                }
                Err(error) => {
                    failure = Some(self.fault(error));
                    break;
                }
            };
            problems.extend(damage.into_iter().take(MOST_PROBLEMS_SHOWN - problems.len()));
        }
        if globals.json && (records > 0 || failure.is_none()) {
            let start = if records == 0 { "{\"records\": [" } else { "\n" };
            write!(out, "{start}], \"undecoded\": {undecoded}, \"problems\": {}", json!(problems))?;
            writeln!(out, ", \"interrupted\": {}}}", interrupt.is_asked())?;
        }
        out.flush()?;
        interrupt.mention();
        failure.map_or_else(|| self.conclude(records, undecoded, &problems), Err)
    }

    fn findings(
        &self,
        globals: &Globals,
        interrupt: &Interrupt,
    ) -> Outcome<Box<dyn Iterator<Item = io::Result<Finding>>>> {
        let Some(format) = self.format else {
            // What a script is given must not depend on how fast the log came.
            let log = Growing::new(files::open(&self.file)?, interrupt.clone(), !globals.json);
            return Ok(Box::new(Decoder::new(log)));
        };
        let input = files::read(&self.file, MAX_FORCED_BYTES)?;
        let hint =
            "a binary dump is read only if one of its 32-bit words is zero; give any other as hex, from xxd";
        let findings = decode_as(&input, format)
            .map_err(|error| files::unreadable(&self.file, format_args!("{error}\n{hint}")))?;
        if findings.is_empty() {
            return Err(files::unreadable(&self.file, "it holds no hex"));
        }
        Ok(Box::new(findings.into_iter().map(Ok)))
    }

    fn fault(&self, error: io::Error) -> crate::failure::Failure {
        let is_content = error.kind() == io::ErrorKind::InvalidData;
        let hint = if is_content { "\nfor a binary dump, say what it is with --as" } else { "" };
        files::unreadable(&self.file, format_args!("{error}{hint}"))
    }

    fn conclude(&self, records: u64, undecoded: u64, problems: &[Problem]) -> Outcome {
        if records == 0 && undecoded > 0 {
            let lines: String = problems.iter().map(|problem| format!("\n{problem}")).collect();
            return Err(files::unreadable(&self.file, format_args!("nothing could be decoded{lines}")));
        }
        problems.iter().for_each(note);
        match (records, undecoded) {
            (0, _) => {
                note(format_args!("{} has no CQE, WQE, command dump or error line", files::name(&self.file)))
            }
            (_, 0) => {}
            _ => note(format_args!("dumps that could not be decoded: {}", count(undecoded))),
        }
        Ok(())
    }

    fn print(&self, record: &Record, out: &mut Output) -> Outcome {
        let mut lines = record.explanation.lines();
        let place = if record.line == 0 { String::new() } else { format!("line {}: ", record.line) };
        let headline = paint(if record.is_error { BAD } else { HEADING }, lines.next().unwrap_or_default());
        let first =
            if record.is_first_error { paint(NOTABLE, "  <- the first error") } else { String::new() };
        writeln!(out, "{}{headline}{first}", paint(FAINT, place))?;

        let mut table = Table::default().indented();
        for (topic, text) in lines.map(|line| line.split_once(": ").unwrap_or(("", line))) {
            table.row([paint(FAINT, topic), Printable(text).to_string()]);
        }
        if record.flushes > 0 {
            table.row([paint(FAINT, "then"), format!("{} more flushed", count(record.flushes))]);
        }
        for problem in &record.problems {
            table.row([paint(NOTABLE, "damaged"), Printable(problem).to_string()]);
        }
        // The explanation of a CQE or WQE already gives the fields that matter.
        if self.all || matches!(record.kind, Kind::Command | Kind::Layout) {
            let is_zero = |value: &Value| {
                *value == 0
                    || value.as_str().is_some_and(|text| text.trim_start_matches(['0', 'x']).is_empty())
            };
            let is_said = |name: &str| {
                record.kind == Kind::Command
                    && ["command", "direction", "opcode", "status_name"].contains(&name)
            };
            for (name, value) in
                record.fields.iter().filter(|(name, value)| self.all || !(is_zero(value) || is_said(name)))
            {
                table.row([name.clone(), show(value)]);
            }
        }
        table.print(out)?;
        // Someone may be watching a log as it grows.
        if files::is_standard(&self.file) { out.flush() } else { Ok(()) }
    }
}

fn show(value: &Value) -> String {
    match (value.as_u64(), value.as_str()) {
        (Some(number @ 10..), _) => format!("{number} ({number:#x})"),
        (_, Some(text)) => text.to_owned(),
        _ => value.to_string(),
    }
}
