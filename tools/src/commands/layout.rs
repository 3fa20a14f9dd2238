//! `devx layout`: where each field of a layout lies.

use clap::Args;
use devx_cmds::fields::find_layout;
use prm_layouts::reflect::{self, LayoutInfo, Shape};
use serde_json::{Value, json};

use crate::Globals;
use crate::failure::{Failure, Outcome};
use crate::output::{FAINT, HEADING, Output, note, paint};
use crate::table::Table;

/// Show the fields of command, context, capability, WQE and CQE layouts
#[derive(Debug, Args)]
#[command(
    after_help = "Examples:\n  devx layout qpc\n  devx layout --flat init2rtr_qp_in\n  devx layout --search umem_id"
)]
pub(crate) struct Arguments {
    /// Names as in mlx5_ifc.h, without mlx5_ifc_ and _bits; all layouts are listed if none is given
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Show the fields of nested layouts too, by the paths that `devx cmd` takes
    #[arg(long)]
    flat: bool,
    /// Show only layouts and fields whose name contains TEXT
    #[arg(short, long, value_name = "TEXT")]
    search: Option<String>,
}

struct Member {
    path: String,
    offset: usize,
    shape: Shape,
    source: Option<&'static str>,
}

impl Arguments {
    pub(crate) fn run(self, globals: &Globals, out: &mut Output) -> Outcome {
        let layouts: Vec<&LayoutInfo> = if self.names.is_empty() {
            reflect::layouts().collect()
        } else {
            self.names
                .iter()
                .map(|name| find_layout(name))
                .collect::<Result<_, _>>()
                .map_err(Failure::usage)?
        };
        let shown: Vec<_> =
            layouts.into_iter().filter_map(|layout| Some((layout, self.members(layout)?))).collect();
        if globals.json {
            let layouts: Vec<_> = shown.iter().map(|(layout, members)| to_json(layout, members)).collect();
            return out.json(&json!({ "layouts": layouts }));
        }
        if self.names.is_empty() && self.search.is_none() {
            let mut table = Table::new(&["layout", ">bytes", ">fields"]);
            for (layout, members) in &shown {
                table.row([layout.name.into(), layout.size().to_string(), members.len().to_string()]);
            }
            return table.print(out);
        }
        if shown.is_empty() {
            note("no layout or field matches");
        }
        for (index, (layout, members)) in shown.iter().enumerate() {
            write!(out, "{}", if index > 0 { "\n" } else { "" })?;
            print(layout, members, out)?;
        }
        Ok(())
    }

    /// The members to show, or `None` if the search leaves the layout out.
    fn members(&self, layout: &LayoutInfo) -> Option<Vec<Member>> {
        let mut members = Vec::new();
        collect(layout, "", 0, self.flat, &mut members);
        let text = self.search.as_deref().unwrap_or_default().to_ascii_lowercase();
        if layout.name.contains(&text) {
            return Some(members);
        }
        members.retain(|member| member.path.to_ascii_lowercase().contains(&text));
        Some(members).filter(|members| !members.is_empty())
    }
}

fn collect(layout: &LayoutInfo, prefix: &str, base: usize, flat: bool, members: &mut Vec<Member>) {
    for field in layout.fields {
        let (path, offset) = (format!("{prefix}{}", field.name), base + field.offset);
        match field.shape {
            Shape::Layout(inner) if flat && !inner.is_union => {
                collect(inner, &(path + "."), offset, flat, members)
            }
            shape => members.push(Member { path, offset, shape, source: field.source }),
        }
    }
}

fn to_json(layout: &LayoutInfo, members: &[Member]) -> Value {
    let field =
        |member: &Member| json!({"name": member.path, "offset": member.offset, "bits": member.shape.bits()});
    json!({"name": layout.name, "bits": layout.bits, "fields": members.iter().map(field).collect::<Vec<_>>()})
}

fn print(layout: &LayoutInfo, members: &[Member], out: &mut Output) -> Outcome {
    let kind = if layout.is_union { "a union of " } else { "" };
    let source = layout.source.map(|source| format!(", from {source}")).unwrap_or_default();
    let about = format!("{kind}{} bytes ({:#x} bits){source}", layout.size(), layout.bits);
    writeln!(out, "{}  {}", paint(HEADING, layout.name), paint(FAINT, about))?;
    let mut table = Table::new(&[">bit", ">byte", ">bits", "field", ""]).indented();
    for Member { path, offset, shape, source } in members {
        let remarks = [describe(shape), source.map(|source| format!("from {source}"))];
        let remarks = remarks.into_iter().flatten().collect::<Vec<_>>().join("; ");
        let numbers = [format!("{offset:#x}"), (offset / 8).to_string(), shape.bits().to_string()];
        table.row(numbers.into_iter().chain([path.clone(), paint(FAINT, remarks)]));
    }
    table.print(out)
}

fn describe(shape: &Shape) -> Option<String> {
    /// Longer enumerations would not fit on a line.
    const MOST_NAMES: usize = 9;
    let element = |element: &Shape| describe(element).unwrap_or_else(|| format!("{} bits", element.bits()));
    match *shape {
        Shape::Number { names, .. } if (1..=MOST_NAMES).contains(&names.len()) => {
            Some(names.iter().map(|(value, name)| format!("{value} {name}")).collect::<Vec<_>>().join(", "))
        }
        Shape::Bytes { len } => Some(format!("{len} bytes")),
        Shape::Layout(layout) => Some(layout.name.into()),
        Shape::Array { element: each, count } => Some(format!("{count} of {}", element(each))),
        Shape::List { element: each } => Some(format!("trailing list of {}", element(each))),
        _ => None,
    }
}
