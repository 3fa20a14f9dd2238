//! The benchmark's figures, as a table or as JSON.

use std::fmt;

use serde_json::{Value, json};

use super::programs::Figure;
use super::tool::Overhead;

/// The row that compares one thread with two. Its variants are their numbers.
const THREADS: &str = "threads";

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cost {
    pub(super) instructions: Option<f64>,
    ns: Option<f64>,
}

impl Cost {
    /// The best of these variants of a row, by each measure.
    fn of(figures: &[Figure], row: &str, variants: &[&str]) -> Self {
        let figures = figures.iter().filter(|it| it.row == row && variants.contains(&it.variant.as_str()));
        let median = |figure: &Figure| {
            let mut times = figure.times.clone();
            times.sort_by(f64::total_cmp);
            times.get(times.len() / 2).copied()
        };
        Self {
            instructions: figures.clone().filter_map(|it| it.instructions).reduce(f64::min),
            ns: figures.filter_map(median).reduce(f64::min),
        }
    }

    fn over(self, other: Self) -> Self {
        let ratio = |this: Option<f64>, other: Option<f64>| Some(this? / other?);
        Self { instructions: ratio(self.instructions, other.instructions), ns: ratio(self.ns, other.ns) }
    }

    fn cell(self, digits: usize) -> String {
        let number =
            |value: Option<f64>, digits| value.map_or("-".into(), |value| format!("{value:.digits$}"));
        format!("{:>14}", format!("{} / {}", number(self.instructions, digits), number(self.ns, 2)))
    }

    fn to_json(self) -> Value {
        json!({"instructions": self.instructions, "ns": self.ns})
    }
}

#[derive(Debug)]
pub(super) struct Row {
    pub(super) name: String,
    pub(super) ours: Cost,
    native: Cost,
    libmlx5: Cost,
    floor: Cost,
}

#[derive(Debug)]
pub(super) struct Report {
    library: String,
    pub(super) rows: Vec<Row>,
    /// Millions of requests a second from one thread, and from two.
    threads: Option<[f64; 2]>,
    pub(super) tool: Vec<Overhead>,
}

impl Report {
    pub(super) fn new(library: String, figures: Vec<Figure>) -> Self {
        let row = |figure: &Figure| {
            let cost = |variants: &[&str]| Cost::of(&figures, &figure.row, variants);
            let variants = figures.iter().map(|it| it.variant.as_str());
            let others = Vec::from_iter(variants.filter(|it| !["ours", "floor"].contains(it)));
            let (ours, libmlx5, floor) = (cost(&["ours"]), cost(&others), cost(&["floor"]));
            Row { name: figure.row.clone(), ours, native: Cost::default(), libmlx5, floor }
        };
        let rate = |threads| Cost::of(&figures, THREADS, &[threads]).ns.map(|ns| 1e3 / ns);
        let rows = figures.iter().filter(|figure| figure.variant == "ours").map(row).collect();
        Self { library, rows, threads: rate("1").zip(rate("2")).map(Into::into), tool: Vec::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.threads.is_none()
    }

    pub(super) fn add_native(&mut self, figures: &[Figure]) {
        self.rows.iter_mut().for_each(|row| row.native = Cost::of(figures, &row.name, &["ours"]));
    }

    pub(super) fn to_json(&self) -> Value {
        let row = |row: &Row| {
            let [ours, native, libmlx5, floor] =
                [row.ours, row.native, row.libmlx5, row.floor].map(Cost::to_json);
            let ratio = row.libmlx5.over(row.ours).to_json();
            json!({"name": row.name, "ours": ours, "native": native, "libmlx5": libmlx5, "floor": floor, "libmlx5_over_ours": ratio})
        };
        let rates = (1..).zip(self.threads.into_iter().flatten());
        let threads: Vec<_> =
            rates.map(|(threads, rate)| json!({"threads": threads, "posts_per_s": rate * 1e6})).collect();
        let tool = Vec::from_iter(self.tool.iter().map(
            |it| json!({"batch": it.batch, "instructions": it.tool, "library_instructions": it.library}),
        ));
        json!({"library": self.library, "rows": self.rows.iter().map(row).collect::<Vec<_>>(), "threads": threads, "devx_bench": tool})
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "Instructions / ns for each operation, against {}. No adapter is involved.\n",
            self.library
        )?;
        let titles = ["Ours", "Native", "libmlx5", "Floor", "libmlx5 / ours", "Ours / floor"];
        writeln!(f, "| {:19} | {} |", "Row", titles.map(|title| format!("{title:>14}")).join(" | "))?;
        writeln!(f, "|{:-<21}|{}", "", format!("{:->16}|", ":").repeat(titles.len()))?;
        for Row { name, ours, native, libmlx5, floor } in &self.rows {
            let costs = [ours, native, libmlx5, floor].map(|cost| cost.cell(1));
            let ratios = [libmlx5.over(*ours), ours.over(*floor)].map(|ratio| ratio.cell(2));
            writeln!(f, "| {name:19} | {} | {} |", costs.join(" | "), ratios.join(" | "))?;
        }
        if let Some([one, two]) = self.threads {
            writeln!(
                f,
                "\nBatched WRITEs: {one:.0} M/s from one thread, {two:.0} M/s from two ({:.2} times).",
                two / one
            )?;
        }
        for Overhead { batch, tool, library } in &self.tool {
            let more = tool - library;
            writeln!(
                f,
                "\ndevx bench write --batch {batch}: {tool:.1} instructions a message, {more:.1} above its two rows."
            )?;
        }
        Ok(())
    }
}
