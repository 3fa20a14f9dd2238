//! The types of a compiled program, as its debugging information gives them.

#![allow(non_upper_case_globals, reason = "gimli keeps the names of the DWARF standard")]

use std::collections::BTreeMap;
use std::path::Path;

use gimli::{AttributeValue, DwAt, EndianSlice, RunTimeEndian, UnitOffset, constants::*};
use object::{Object, ObjectSection};

use crate::Checked;

type Slice<'a> = EndianSlice<'a, RunTimeEndian>;
type Entry<'a, 'u> = gimli::DebuggingInformationEntry<'u, 'u, Slice<'a>>;

/// A C type. Sizes and offsets are in `char`s.
#[derive(Debug)]
pub(crate) enum Type {
    Char,
    /// Any other number or a pointer, of this size.
    Scalar(usize),
    /// A flexible array has the count 0.
    Array {
        element: Box<Type>,
        count: usize,
    },
    Record(Record),
}

#[derive(Debug)]
pub(crate) struct Record {
    pub(crate) tag: Option<String>,
    pub(crate) size: usize,
    pub(crate) is_union: bool,
    /// Those of anonymous members count as direct ones, as they do in C.
    pub(crate) members: Vec<Member>,
}

#[derive(Debug)]
pub(crate) struct Member {
    pub(crate) name: String,
    pub(crate) offset: usize,
    pub(crate) of: Type,
}

impl Type {
    pub(crate) fn size(&self) -> usize {
        match self {
            Self::Char => 1,
            Self::Scalar(size) => *size,
            Self::Array { element, count } => element.size() * count,
            Self::Record(record) => record.size,
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Declarations {
    /// Every struct and union that has a tag.
    pub(crate) records: Vec<Record>,
    pub(crate) enumerators: BTreeMap<String, u64>,
}

pub(crate) fn read(program: &Path) -> Checked<Declarations> {
    let bytes = std::fs::read(program)?;
    let file = object::File::parse(&*bytes)?;
    let endian = if file.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big };
    let dwarf = gimli::Dwarf::load(|id| {
        let data = file.section_by_name(id.name()).map_or(Ok(&[][..]), |section| section.data());
        data.map(|data| EndianSlice::new(data, endian))
    })?;
    let mut found = Declarations::default();
    let mut headers = dwarf.units();
    while let Some(header) = headers.next()? {
        let reader = Reader { dwarf: &dwarf, unit: dwarf.unit(header)? };
        let mut entries = reader.unit.entries();
        while let Some((_, entry)) = entries.next_dfs()? {
            match (entry.tag(), reader.name(entry)?) {
                (DW_TAG_structure_type | DW_TAG_union_type, Some(_))
                    if number(entry, DW_AT_byte_size).is_some() =>
                {
                    found.records.push(reader.record(entry)?)
                }
                (DW_TAG_enumerator, Some(name)) => {
                    found
                        .enumerators
                        .extend(number(entry, DW_AT_const_value).map(|value| (name, value as u64)));
                }
                _ => {}
            }
        }
    }
    Ok(found)
}

struct Reader<'a, 'd> {
    dwarf: &'d gimli::Dwarf<Slice<'a>>,
    unit: gimli::Unit<Slice<'a>>,
}

impl<'a> Reader<'a, '_> {
    fn name(&self, entry: &Entry<'a, '_>) -> Checked<Option<String>> {
        let Some(value) = entry.attr_value(DW_AT_name)? else { return Ok(None) };
        Ok(Some(self.dwarf.attr_string(&self.unit, value)?.to_string()?.to_owned()))
    }

    fn children(&self, entry: &Entry<'a, '_>) -> Checked<Vec<UnitOffset>> {
        let mut tree = self.unit.entries_tree(Some(entry.offset()))?;
        let (mut children, mut offsets) = (tree.root()?.children(), Vec::new());
        while let Some(child) = children.next()? {
            offsets.push(child.entry().offset());
        }
        Ok(offsets)
    }

    fn type_of(&self, entry: &Entry<'a, '_>) -> Checked<Type> {
        let Some(AttributeValue::UnitRef(offset)) = entry.attr_value(DW_AT_type)? else {
            return Err("an entry has no type".into());
        };
        let entry = self.unit.entry(offset)?;
        match entry.tag() {
            DW_TAG_typedef | DW_TAG_const_type | DW_TAG_volatile_type => self.type_of(&entry),
            DW_TAG_base_type if number(&entry, DW_AT_byte_size) == Some(1) => Ok(Type::Char),
            DW_TAG_structure_type | DW_TAG_union_type => self.record(&entry).map(Type::Record),
            DW_TAG_array_type => {
                self.children(&entry)?.into_iter().try_rfold(self.type_of(&entry)?, |element, dimension| {
                    let dimension = self.unit.entry(dimension)?;
                    let count = number(&dimension, DW_AT_upper_bound).map_or(0, |last| last + 1);
                    Ok(Type::Array { element: Box::new(element), count })
                })
            }
            other => {
                Ok(Type::Scalar(number(&entry, DW_AT_byte_size).ok_or(format!("a member is a {other}"))?))
            }
        }
    }

    fn record(&self, entry: &Entry<'a, '_>) -> Checked<Record> {
        let mut members = Vec::new();
        for child in self.children(entry)? {
            let child = self.unit.entry(child)?;
            let offset = number(&child, DW_AT_data_member_location).unwrap_or(0);
            match (self.name(&child)?, self.type_of(&child)?) {
                (Some(name), of) => members.push(Member { name, offset, of }),
                (None, Type::Record(inner)) => members.extend(
                    inner.members.into_iter().map(|inner| Member { offset: offset + inner.offset, ..inner }),
                ),
                (None, _) => return Err("a member has no name".into()),
            }
        }
        let size = number(entry, DW_AT_byte_size).ok_or("a record has no size")?;
        Ok(Record { tag: self.name(entry)?, size, is_union: entry.tag() == DW_TAG_union_type, members })
    }
}

fn number(entry: &Entry<'_, '_>, attribute: DwAt) -> Option<usize> {
    entry.attr_value(attribute).ok()??.udata_value()?.try_into().ok()
}
