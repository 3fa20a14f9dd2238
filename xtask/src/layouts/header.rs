//! Reads the small part of C that `mlx5_ifc.h` uses. There, each `u8` stands for one bit.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use regex::Regex;

use super::model::{Count, Element, Layout, Member, Model, Opcode, number};

pub(super) fn parse(header: &str) -> Result<Model> {
    let header = Regex::new(r"(?s)/\*.*?\*/|//[^\n]*|\\\n")?.replace_all(header, " ");
    let token = Regex::new(r"\w+|\S")?;
    let tokens = |text| token.find_iter(text).map(|found| found.as_str()).collect::<Vec<_>>();

    let mut defines = HashMap::new();
    let mut code = Vec::new();
    for line in header.lines() {
        match tokens(line).as_slice() {
            ["#", "define", name, body @ ..] => drop(defines.insert(*name, body.to_vec())),
            ["#", ..] => {}
            words => code.extend_from_slice(words),
        }
    }

    let mut parser = Parser { rest: &code, defines, model: Model::default() };
    while !parser.rest.is_empty() {
        parser.item()?;
    }
    Ok(parser.model)
}

fn layout_name(tag: &str) -> String {
    let name = tag.strip_prefix("mlx5_ifc_").unwrap_or(tag);
    name.strip_suffix("_bits").unwrap_or(name).into()
}

/// `reserved_at_40`, `reserved_0` and the like. A name such as `reserved_lkey` is a real field.
fn is_reserved(name: &str) -> bool {
    name.strip_prefix("reserved")
        .is_some_and(|rest| rest.trim_start_matches("_at").chars().all(|c| c == '_' || c.is_ascii_hexdigit()))
}

struct Parser<'a> {
    rest: &'a [&'a str],
    defines: HashMap<&'a str, Vec<&'a str>>,
    model: Model,
}

impl Parser<'_> {
    /// Takes one layout or opcode, or passes over one token.
    fn item(&mut self) -> Result<()> {
        match self.rest {
            [kind @ ("struct" | "union"), tag, "{", rest @ ..] => {
                self.rest = rest;
                let name = layout_name(tag);
                let layout = self.body(&name, *kind == "union").with_context(|| format!("in {tag}"))?;
                self.model.layouts.push(layout);
            }
            [name, "=", value, rest @ ..] if name.starts_with("MLX5_CMD_OP") => {
                self.rest = rest;
                let name = name.trim_start_matches("MLX5_CMD_OP_").trim_start_matches("MLX5_CMD_OPCODE_");
                // These are the bounds of a range and values of `op_mod`, not commands.
                if !(matches!(name, "GENERAL_START" | "GENERAL_END") || name.starts_with("MOD_")) {
                    let value = number(value).with_context(|| format!("the value of {name}"))?;
                    self.model.opcodes.push(Opcode { name: name.into(), value, source: None });
                }
            }
            _ => self.rest = &self.rest[1..],
        }
        Ok(())
    }

    /// Takes the members up to and with the closing brace.
    fn body(&mut self, name: &str, is_union: bool) -> Result<Layout> {
        let mut layout = Layout { name: name.into(), bits: 0, is_union, source: None, members: Vec::new() };
        while self.rest.first() != Some(&"}") {
            let start = if is_union { 0 } else { layout.bits };
            let (members, bits) = self.declaration(name)?;
            layout.bits = layout.bits.max(start + bits);
            let named = members.into_iter().filter(|member| !is_reserved(&member.name));
            layout.members.extend(named.map(|member| Member { offset: start + member.offset, ..member }));
        }
        self.rest = &self.rest[1..];
        Ok(layout)
    }

    /// Takes one declaration, and returns the members that it adds and its width.
    fn declaration(&mut self, parent: &str) -> Result<(Vec<Member>, usize)> {
        let (name, element, count) = match self.rest {
            ["u8", name, rest @ ..] => {
                self.rest = rest;
                match self.dimensions()?[..] {
                    [0] => (name, Element::Bits(u8::BITS as usize), Count::List),
                    [bits] if bits > 64 && bits % 8 != 0 && !is_reserved(name) => {
                        (name, self.two_words(name, bits), Count::One)
                    }
                    [bits] => (name, Element::Bits(bits), Count::One),
                    [count, bits] => (name, Element::Bits(bits), array(count)),
                    _ => bail!("{name} needs one or two dimensions"),
                }
            }
            ["DECLARE_FLEX_ARRAY", "(", "struct" | "union", tag, ",", name, ")", ";", rest @ ..] => {
                self.rest = rest;
                (name, self.model.nested(&layout_name(tag))?, Count::List)
            }
            [kind @ ("struct" | "union"), "{", rest @ ..] => {
                self.rest = rest;
                let mut inner = self.body(parent, *kind == "union")?;
                match self.rest {
                    [";", rest @ ..] => {
                        self.rest = rest;
                        return Ok((inner.members, inner.bits));
                    }
                    // A member whose type has no name gets a layout named after it.
                    [name, ";", rest @ ..] => {
                        self.rest = rest;
                        inner.name = format!("{parent}_{name}");
                        let element = Element::Layout { name: inner.name.clone(), bits: inner.bits };
                        self.model.layouts.push(inner);
                        (name, element, Count::One)
                    }
                    _ => bail!("an unnamed type is not followed by a member"),
                }
            }
            ["struct" | "union", tag, name, rest @ ..] => {
                self.rest = rest;
                let count = self.dimensions()?.first().map_or(Count::One, |&count| array(count));
                (name, self.model.nested(&layout_name(tag))?, count)
            }
            other => bail!("cannot read the member at {:?}", &other[..other.len().min(4)]),
        };
        let member = Member::new(name, 0, element, count);
        let bits = member.bits();
        Ok((vec![member], bits))
    }

    /// A member that is neither a number nor whole bytes gets a layout of two numbers.
    fn two_words(&mut self, name: &str, bits: usize) -> Element {
        let high = bits - u64::BITS as usize;
        let word = |name, offset, bits| Member::new(name, offset, Element::Bits(bits), Count::One);
        let members = vec![word("high", 0, high), word("low", high, bits - high)];
        self.model.layouts.push(Layout { name: name.into(), bits, is_union: false, source: None, members });
        Element::Layout { name: name.into(), bits }
    }

    /// Takes the brackets and the semicolon after a name. Empty brackets give 0.
    fn dimensions(&mut self) -> Result<Vec<usize>> {
        let mut dimensions = Vec::new();
        while let ["[", rest @ ..] = self.rest {
            let end = rest.iter().position(|token| *token == "]").context("an unclosed bracket")?;
            dimensions.push(self.sum(&rest[..end])?);
            self.rest = &rest[end + 1..];
        }
        ensure!(self.rest.first() == Some(&";"), "a member does not end with a semicolon");
        self.rest = &self.rest[1..];
        Ok(dimensions)
    }

    /// The header's sizes are sums of numbers and macros.
    fn sum(&self, tokens: &[&str]) -> Result<usize> {
        let terms = tokens.iter().filter(|token| !matches!(**token, "(" | ")" | "+"));
        terms
            .map(|term| match self.defines.get(term) {
                Some(body) => self.sum(body),
                None => number(term).with_context(|| format!("{term} is not a size")),
            })
            .sum()
    }
}

fn array(count: usize) -> Count {
    if count == 0 { Count::List } else { Count::Array(count) }
}
