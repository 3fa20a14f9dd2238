//! The instruction counts that CI holds the data path to.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result, ensure};

use super::report::Report;
use crate::workspace;

const FILE: &str = "bench/instructions.json";
/// Counts repeat exactly. This much lets another compiler spend a little more on each batch, but not on each
/// operation.
const SLACK: f64 = 0.5;

fn read() -> Result<BTreeMap<String, f64>> {
    let text = fs::read_to_string(workspace().join(FILE)).context(FILE)?;
    serde_json::from_str(&text).context(FILE)
}

fn counts(report: &Report) -> impl Iterator<Item = (&str, f64)> {
    report.rows.iter().filter_map(|row| Some((row.name.as_str(), row.ours.instructions?)))
}

/// Records the rows that were measured, and keeps the others.
pub(super) fn write(report: &Report) -> Result<()> {
    let mut recorded = read()?;
    recorded.extend(counts(report).map(|(name, count)| (name.into(), (count * 10.0).round() / 10.0)));
    fs::write(workspace().join(FILE), serde_json::to_string_pretty(&recorded)? + "\n").context(FILE)
}

pub(super) fn check(report: &Report) -> Result<()> {
    compare(counts(report), &read()?)
}

fn compare<'a>(counts: impl Iterator<Item = (&'a str, f64)>, recorded: &BTreeMap<String, f64>) -> Result<()> {
    let counts: BTreeMap<_, _> = counts.collect();
    ensure!(!counts.is_empty(), "no instructions were counted");
    let complaint = |(name, count): (&str, f64)| match recorded.get(name) {
        None => Some(format!("{name} is not in {FILE}: add it with --record")),
        Some(&limit) => {
            (count > limit + SLACK).then(|| format!("{name} takes {count:.1} instructions, up from {limit}"))
        }
    };
    let complaints: Vec<String> = counts.into_iter().filter_map(complaint).collect();
    ensure!(complaints.is_empty(), "{}", complaints.join("\n"));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_more_instruction_fails_and_so_does_an_unrecorded_row_or_none() {
        let recorded = BTreeMap::from([("write".to_owned(), 24.0)]);
        let complaint =
            |counts: &[_]| compare(counts.iter().copied(), &recorded).err().map(|it| it.to_string());
        assert_eq!(complaint(&[("write", 24.4)]), None);
        assert_eq!(complaint(&[("write", 25.0)]).unwrap(), "write takes 25.0 instructions, up from 24");
        assert!(complaint(&[("read", 1.0)]).unwrap().contains("--record"));
        assert!(complaint(&[]).is_some());
    }
}
