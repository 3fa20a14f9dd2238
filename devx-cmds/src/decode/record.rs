//! What the decoder hands out.

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::Problem;

/// Something in a log.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Finding {
    /// A dump or an error line, decoded.
    Record(Record),
    /// A dump that is too damaged to decode, or whose kind nothing tells.
    Undecoded(Vec<Problem>),
}

/// What a [`Record`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Kind {
    /// A completion.
    Cqe,
    /// A send request.
    Wqe,
    /// A firmware command or its reply.
    Command,
    /// An asynchronous event.
    Event,
    /// Any other layout, which the caller named.
    Layout,
}

/// One decoded dump or error line.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Record {
    /// What it is about.
    pub kind: Kind,
    /// Where it starts, counted from 1; 0 for binary input.
    pub line: u64,
    /// Its values by name: numbers up to 32 bits, `"0x..."` strings beyond. Any in damaged bytes are left out.
    pub fields: Map<String, Value>,
    /// One line on what happened, then `topic: text` lines.
    pub explanation: String,
    /// Whether it reports a failure.
    pub is_error: bool,
    /// Whether it is the log's first failure that is not a flush: the one to look at.
    pub is_first_error: bool,
    /// How many flushed requests followed it. They get no records of their own.
    pub flushes: u64,
    /// Damage to its dump.
    pub problems: Vec<Problem>,
    #[serde(skip)]
    pub(super) is_flush: bool,
}

impl Record {
    pub(super) fn new(kind: Kind) -> Self {
        Self {
            kind,
            line: 0,
            fields: Map::new(),
            explanation: String::new(),
            is_error: false,
            is_first_error: false,
            flushes: 0,
            problems: Vec::new(),
            is_flush: false,
        }
    }

    /// Adds a field, unless its value is `None`.
    pub(super) fn set(&mut self, name: &str, value: impl Serialize) -> &mut Self {
        let value = json!(value);
        if !value.is_null() {
            self.fields.insert(name.to_owned(), value);
        }
        self
    }

    /// Adds the value of an enumeration, and its name under `name` + `_name`.
    pub(super) fn set_named(&mut self, name: &str, value: u8, value_name: Option<&str>) -> &mut Self {
        self.set(name, value).set(&format!("{name}_name"), value_name.unwrap_or("unknown"))
    }
}

/// A 64-bit value, in the form that JSON gives it.
pub(super) fn wide(value: u64) -> String {
    format!("{value:#x}")
}
