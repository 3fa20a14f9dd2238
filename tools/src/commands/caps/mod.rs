//! `devx caps`: what an adapter can do.

mod diff;
mod file_kind;
mod require;
mod source;
mod summary;

use std::path::PathBuf;

use clap::{Args, Subcommand};
use devx_cmds::caps::{Absent, Capabilities, Mode, Page};
use devx_cmds::fields::Field;
use serde_json::{Map, Value, json};

use self::require::{Requirement, Verdict};
use self::source::{Form, Source};
use crate::device::{self, Fallback};
use crate::failure::{Failure, Outcome};
use crate::output::{BAD, FAINT, GOOD, HEADING, NOTABLE, Output, note, paint};
use crate::table::Table;
use crate::{Globals, files};

/// Show, search, check, save and compare an adapter's capabilities
#[derive(Debug, Args)]
#[command(
    disable_help_subcommand = true,
    after_help = "\
Examples:
  devx caps                                    a summary
  devx caps device_mem --max                   a whole page, current beside maximum
  devx caps --search log_max_qp
  devx caps --require 'general.log_max_qp>=17' --require device_mem.memic
  devx caps --all-devices --search log_max_qp_sz
  devx caps --save before.json
  devx caps diff before.json emu:cx5"
)]
pub(crate) struct Arguments {
    /// Pages to show in full: general, ethernet_offloads, atomic, roce, device_mem and so on
    #[arg(value_name = "PAGE")]
    pages: Vec<Page>,
    /// Use the maximum values, and show the current ones beside them
    #[arg(long, global = true)]
    max: bool,
    /// Show only fields whose name contains TEXT
    #[arg(short, long, value_name = "TEXT")]
    search: Option<String>,
    /// Exit 1 unless page.field is non-zero, or compares so by ==, !=, <, <=, >, >= or &
    #[arg(long, value_name = "EXPR")]
    require: Vec<Requirement>,
    /// Read a snapshot, or a raw reply of the one PAGE (binary or hex), and no device
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    #[command(flatten)]
    form: Form,
    /// Write a snapshot of every page
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Do this for every adapter of the host
    #[arg(long, conflicts_with_all = ["from", "save"])]
    all_devices: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Debug, Subcommand)]
enum Command {
    Diff(diff::Arguments),
}

/// The fields to show of each page, or why the adapter has none.
type Selection = Vec<(Page, Result<Vec<Field>, Absent>)>;

impl Arguments {
    pub(crate) fn files(&self, device: Option<&str>, uses: &mut files::Uses) {
        match (&self.command, &self.from) {
            (Some(Command::Diff(diff)), _) => return diff.files(uses),
            (None, Some(path)) => uses.reads("--from ", path),
            (None, None) => uses.opens(device.filter(|_| !self.all_devices)),
        }
        self.save
            .iter()
            .filter(|path| !files::is_standard_output(path))
            .for_each(|path| uses.writes("--save ", path));
    }

    pub(crate) fn run(self, globals: &Globals, out: &mut Output) -> Outcome {
        let mode = self.mode();
        if let Some(Command::Diff(diff)) = self.command {
            return diff.run(mode, self.form, globals, out);
        }
        if self.form.is_given() && self.from.is_none() {
            return Err(Failure::usage(
                "--header and --byte-order describe the file of --from, and there is none",
            ));
        }
        // Whether the emulator meets a requirement says nothing about this host.
        let fallback = if self.require.is_empty() { Fallback::Emulator } else { Fallback::Fail };
        let source = match &self.from {
            Some(path) => Source::from_file(path, &self.named_pages(), mode, self.form)?,
            None if self.all_devices => return self.run_on_all(fallback, globals, out),
            None => Source::from_device(&globals.device_name(fallback)?)?,
        };
        if let Some(path) = &self.save {
            let snapshot = source.snapshot.to_json();
            if files::is_standard_output(path) {
                return self.check(&source).and_then(|verdicts| {
                    let printed = out.bytes(snapshot.as_bytes());
                    self.judge(&verdicts).and(printed)
                });
            }
            files::save(path, snapshot.as_bytes())?;
            note(format_args!("saved a snapshot to {}", path.display()));
        }
        let verdicts = self.check(&source)?;
        let printed = if globals.json {
            self.to_json(&source, &verdicts).and_then(|document| out.json(&document))
        } else {
            self.print(&source, &verdicts, out)
        };
        // A closed pipe must not turn a failed check into success.
        self.judge(&verdicts).and(printed)
    }

    /// An adapter that fails, or fails a requirement, does not keep the others from being shown.
    fn run_on_all(&self, fallback: Fallback, globals: &Globals, out: &mut Output) -> Outcome {
        let (mut documents, mut failures) = (Vec::new(), Vec::new());
        for (index, name) in device::host_devices(fallback)?.iter().enumerate() {
            let outcome = Source::from_device(name).and_then(|source| {
                let verdicts = self.check(&source)?;
                let shown = if globals.json {
                    self.to_json(&source, &verdicts).map(|document| documents.push(document))
                } else {
                    write!(out, "{}", if index > 0 { "\n" } else { "" })
                        .and_then(|()| self.print(&source, &verdicts, out))
                };
                self.judge(&verdicts).and(shown)
            });
            failures.extend(outcome.err().map(|failure| failure.at(name)));
        }
        let printed = if globals.json { out.json(&json!({"devices": documents})) } else { Ok(()) };
        failures.into_iter().reduce(Failure::and).map_or(printed, Err)
    }

    fn mode(&self) -> Mode {
        if self.max { Mode::Maximum } else { Mode::Current }
    }

    /// The pages that say what a raw reply is.
    fn named_pages(&self) -> Vec<Page> {
        if self.pages.is_empty() {
            self.require.iter().map(Requirement::page).collect()
        } else {
            self.pages.clone()
        }
    }

    fn check(&self, source: &Source) -> Outcome<Vec<Verdict>> {
        self.require.iter().map(|each| each.check(source.caps(), self.mode()).map_err(unavailable)).collect()
    }

    fn judge(&self, verdicts: &[Verdict]) -> Outcome {
        let unmet = self.require.iter().zip(verdicts).filter(|(_, verdict)| !verdict.holds);
        let unmet: Vec<_> =
            unmet.map(|(each, verdict)| format!("{each} does not hold: it is {}", verdict.value)).collect();
        if unmet.is_empty() { Ok(()) } else { Err(Failure::check(unmet.join("\n"))) }
    }

    fn selection(&self, caps: &Capabilities, mode: Mode) -> Outcome<Selection> {
        let pages = if self.pages.is_empty() { caps.pages(mode).collect() } else { self.pages.clone() };
        if pages.is_empty() {
            return Err(unavailable(Absent::NotRecorded(Page::General, mode)));
        }
        let found = self.search.as_ref().map(|text| caps.search(text, mode));
        let mut selection = Vec::new();
        for page in pages {
            match (caps.fields(page, mode), &found) {
                (Ok(_), Some(found)) => {
                    let fields: Vec<_> =
                        found.iter().filter(|hit| hit.0 == page).map(|hit| hit.1.clone()).collect();
                    selection.extend((!fields.is_empty()).then_some((page, Ok(fields))));
                }
                (fields @ (Ok(_) | Err(Absent::NotOffered(_))), _) => selection.push((page, fields)),
                (Err(absent), _) => return Err(unavailable(absent)),
            }
        }
        Ok(selection)
    }

    fn to_json(&self, source: &Source, verdicts: &[Verdict]) -> Outcome<Value> {
        let object = |fields: &[Field], unnamed: bool| -> Value {
            let chosen = fields.iter().filter(|field| field.is_unnamed() == unnamed);
            chosen.map(|field| (field.path.clone(), json!(field))).collect()
        };
        let [mut pages, mut unnamed, mut absent] = [Map::new(), Map::new(), Map::new()];
        for (page, fields) in self.selection(source.caps(), self.mode())? {
            match fields {
                Ok(fields) => {
                    pages.insert(page.to_string(), object(&fields, false));
                    unnamed.extend(
                        fields
                            .iter()
                            .any(Field::is_unnamed)
                            .then(|| (page.to_string(), object(&fields, true))),
                    );
                }
                Err(why) => drop(absent.insert(page.to_string(), why.to_string().into())),
            }
        }
        let mut document = source.to_json();
        document["values"] = self.mode().to_string().into();
        (document["pages"], document["unnamed"], document["absent"]) =
            (pages.into(), unnamed.into(), absent.into());
        if let Some(current) = self.max.then(|| self.selection(source.caps(), Mode::Current).ok()).flatten() {
            let pages = current
                .into_iter()
                .filter_map(|(page, fields)| Some((page.name(), object(&fields.ok()?, false))));
            document["current"] = pages.collect();
        }
        let requirement = |(each, verdict): (&Requirement, &Verdict)| {
            let value =
                if verdict.bits > 32 { json!(format!("{:#x}", verdict.value)) } else { json!(verdict.value) };
            json!({"expr": each.to_string(), "holds": verdict.holds, "value": value})
        };
        document["requirements"] = self.require.iter().zip(verdicts).map(requirement).collect();
        Ok(document)
    }

    fn print(&self, source: &Source, verdicts: &[Verdict], out: &mut Output) -> Outcome {
        let only_acts = !self.require.is_empty() || self.save.is_some();
        let wants_fields = self.search.is_some() || !self.pages.is_empty() || (self.max && !only_acts);
        let has_summary = source.caps().bytes(Page::General, Mode::Current).is_ok();
        let selection = if wants_fields || !(only_acts || has_summary) {
            Some(self.selection(source.caps(), self.mode())?)
        } else {
            None
        };
        writeln!(out, "{}", source.heading())?;
        match selection {
            Some(selection) if selection.is_empty() => note("no field matches"),
            Some(selection) => {
                for (page, fields) in selection {
                    writeln!(out, "\n{}", paint(HEADING, page))?;
                    match fields {
                        Ok(fields) => self.page_table(source.caps(), page, &fields).print(out)?,
                        Err(why) => writeln!(out, "  {why}")?,
                    }
                }
            }
            None if only_acts => {}
            None => summary::print(source.caps(), out)?,
        }
        if verdicts.is_empty() {
            return Ok(());
        }
        let mut table = Table::default().indented();
        for (each, verdict) in self.require.iter().zip(verdicts) {
            let mark = if verdict.holds { paint(GOOD, "holds") } else { paint(BAD, "fails") };
            table.row([mark, each.to_string(), paint(FAINT, format_args!("it is {}", verdict.value))]);
        }
        writeln!(out)?;
        table.print(out)
    }

    fn page_table(&self, caps: &Capabilities, page: Page, fields: &[Field]) -> Table {
        let shown = |field: &Field| if field.is_zero() { paint(FAINT, field) } else { field.to_string() };
        let Some(current) = caps.fields(page, Mode::Current).ok().filter(|_| self.max) else {
            let mut table = Table::default().indented();
            fields.iter().for_each(|field| table.row([field.path.clone(), shown(field)]));
            return table;
        };
        let mut table = Table::new(&["", "current", "maximum"]).indented();
        for maximum in fields {
            let now = current.iter().find(|field| field.path == maximum.path);
            let limit = if now == Some(maximum) { shown(maximum) } else { paint(NOTABLE, maximum) };
            table.row([maximum.path.clone(), now.map_or_else(|| paint(FAINT, 0), shown), limit]);
        }
        let only_now =
            |field: &&Field| self.search.is_none() && fields.iter().all(|other| other.path != field.path);
        for field in current.iter().filter(only_now) {
            table.row([field.path.clone(), shown(field), paint(NOTABLE, 0)]);
        }
        table
    }
}

fn unavailable(absent: Absent) -> Failure {
    if matches!(absent, Absent::Refused(..)) { Failure::device(absent) } else { Failure::usage(absent) }
}
