//! Aligned columns.

use anstream::adapter::strip_str;

use crate::failure::Outcome;
use crate::output::{FAINT, Output, paint};

/// A last column with less room than this is left to the terminal to wrap.
const NARROWEST_WRAP: usize = 30;

/// Rows of cells, which may be painted.
#[derive(Default)]
pub(crate) struct Table {
    rows: Vec<Vec<String>>,
    right_aligned: Vec<bool>,
    indent: usize,
}

impl Table {
    /// A table under these headings. One that starts with `>` has its column aligned to the right.
    pub(crate) fn new(headings: &[&str]) -> Self {
        let painted = headings.iter().map(|heading| paint(FAINT, heading.trim_start_matches('>'))).collect();
        let right_aligned = headings.iter().map(|heading| heading.starts_with('>')).collect();
        Self { rows: vec![painted], right_aligned, indent: 0 }
    }

    pub(crate) fn indented(self) -> Self {
        Self { indent: self.indent + 2, ..self }
    }

    pub(crate) fn row<S: Into<String>>(&mut self, cells: impl IntoIterator<Item = S>) {
        self.rows.push(cells.into_iter().map(Into::into).collect());
    }

    pub(crate) fn print(&self, out: &mut Output) -> Outcome {
        let mut widths = vec![0; self.rows.iter().map(Vec::len).max().unwrap_or(0)];
        for row in &self.rows {
            for (widest, cell) in widths.iter_mut().zip(row) {
                *widest = width(cell).max(*widest);
            }
        }
        for row in &self.rows {
            let mut line = " ".repeat(self.indent);
            for (column, cell) in row.iter().enumerate() {
                let start = width(&line);
                let room = out.columns().and_then(|columns| columns.checked_sub(start));
                if let Some(room) = room
                    .filter(|&room| column + 1 == row.len() && (NARROWEST_WRAP..width(cell)).contains(&room))
                {
                    let options = textwrap::Options::new(room)
                        .break_words(false)
                        .word_splitter(textwrap::WordSplitter::NoHyphenation);
                    line += &textwrap::wrap(cell, options).join(&format!("\n{:start$}", ""));
                    break;
                }
                let padding = " ".repeat(widths[column] - width(cell));
                let right = self.right_aligned.get(column) == Some(&true);
                line.extend(if right { [&padding, cell, "  "] } else { [cell, &padding, "  "] });
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

fn width(cell: &str) -> usize {
    strip_str(cell).map(|text| text.chars().count()).sum()
}
