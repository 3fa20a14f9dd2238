//! Applies an overlay. The first lines of `prm-layouts/overlay.txt` describe the format.

use anyhow::{Context, Result, bail, ensure};

use super::model::{Count, Element, Layout, Member, Model, Opcode, number};

pub(super) fn apply(overlay: &str, model: &mut Model) -> Result<()> {
    for (index, line) in overlay.lines().enumerate().filter(|(_, line)| !line.starts_with('#')) {
        let words: Vec<_> = line.split_whitespace().collect();
        apply_line(&words, model).with_context(|| format!("line {}", index + 1))?;
    }
    Ok(())
}

fn apply_line(words: &[&str], model: &mut Model) -> Result<()> {
    let numeric = |text: &str| number(text).with_context(|| format!("{text} is not a number"));
    let joined = |source: &[&str]| (!source.is_empty()).then(|| source.join(" "));
    match *words {
        [] => {}
        ["layout", name, bits, ref source @ ..] if !source.is_empty() => {
            ensure!(model.layout(name).is_err(), "{name} exists already");
            let (bits, source) = (numeric(bits)?, joined(source));
            model.layouts.push(Layout {
                name: name.into(),
                bits,
                is_union: false,
                source,
                members: Vec::new(),
            });
        }
        ["field", path, offset, bits, ref source @ ..] => {
            let (layout, name) = split(path)?;
            let element = number(bits).map_or_else(|| model.nested(bits), |bits| Ok(Element::Bits(bits)))?;
            let member = Member::new(name, numeric(offset)?, element, Count::One);
            add_member(model, layout, Member { source: joined(source), ..member })?;
        }
        ["opcode", name, value, ref source @ ..] if !source.is_empty() => {
            model.opcodes.push(Opcode { name: name.into(), value: numeric(value)?, source: joined(source) });
            model.opcodes.sort_by_key(|opcode| opcode.value);
        }
        ["type", path, bits, rust_type] => retype(model, split(path)?, numeric(bits)?, rust_type)?,
        _ => bail!("expected a layout, field, opcode or type, with all its columns"),
    }
    Ok(())
}

fn split(path: &str) -> Result<(&str, &str)> {
    path.split_once('.').with_context(|| format!("{path} is not LAYOUT.NAME"))
}

fn add_member(model: &mut Model, layout: &str, member: Member) -> Result<()> {
    let found = model.layouts.iter_mut().find(|candidate| candidate.name == layout);
    let layout = found.with_context(|| format!("no layout {layout}"))?;
    ensure!(member.source.is_some() || layout.source.is_some(), "{} needs a source", member.name);
    ensure!(member.end() <= layout.bits, "{} ends beyond {}", member.name, layout.name);
    if let Some(other) = layout.members.iter().find(|m| m.offset < member.end() && member.offset < m.end()) {
        bail!("{} overlaps {}", member.name, other.name);
    }
    let place = layout.members.iter().take_while(|other| other.offset < member.offset).count();
    layout.members.insert(place, member);
    Ok(())
}

fn retype(model: &mut Model, (pattern, name): (&str, &str), bits: usize, rust_type: &str) -> Result<()> {
    let matches =
        |layout: &str| pattern.strip_prefix('*').map_or(layout == pattern, |end| layout.ends_with(end));
    let layouts = model.layouts.iter_mut().filter(|layout| matches(&layout.name));
    let mut members = layouts
        .flat_map(|layout| &mut layout.members)
        .filter(|member| {
            member.name == name && member.count == Count::One && member.element == Element::Bits(bits)
        })
        .peekable();
    ensure!(members.peek().is_some(), "no member {pattern}.{name} has {bits} bits");
    members.for_each(|member| member.rust_type = Some(rust_type.into()));
    Ok(())
}
