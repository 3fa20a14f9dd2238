//! Conditions on capabilities, such as `general.log_max_qp>=17`.

use std::fmt;
use std::str::FromStr;

use prm_layouts::reflect::{PathError, Place, Shape};

use super::{Absent, Capabilities, Mode, Page};
use crate::fields::unknown_path;
use crate::text::{NumberError, UnknownName, parse_number, quote};

type Test = fn(u64, u64) -> bool;

/// Longer operators come before their prefixes.
const OPERATORS: [(&str, Test); 7] = [
    ("==", |value, operand| value == operand),
    ("!=", |value, operand| value != operand),
    ("<=", |value, operand| value <= operand),
    (">=", |value, operand| value >= operand),
    ("<", |value, operand| value < operand),
    (">", |value, operand| value > operand),
    ("&", |value, operand| value & operand != 0),
];

/// A condition: `page.field`, which must not be zero, or that followed by an operator and a number.
///
/// The operators are `==`, `!=`, `<`, `<=`, `>`, `>=` and `&`, which holds if any of the number's bits is set.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub struct Requirement {
    text: String,
    page: Page,
    place: Place,
    test: Test,
    operand: u64,
}

/// Text that is not a [`Requirement`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[doc(hidden)]
pub enum RequirementError {
    /// It has some other form.
    #[error("{0} is not `page.field`, alone or followed by ==, !=, <, <=, >, >= or & and a number")]
    Syntax(String),
    /// The page or field does not exist.
    #[error(transparent)]
    Unknown(#[from] UnknownName),
    /// The path leads nowhere, or not to a number.
    #[error(transparent)]
    Path(#[from] PathError),
    /// The operand is not a number.
    #[error(transparent)]
    Number(#[from] NumberError),
}

/// Whether a [`Requirement`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(hidden)]
pub struct Verdict {
    /// Whether it does.
    pub holds: bool,
    /// The field's value. Every field of a page that the adapter does not offer counts as 0.
    pub value: u64,
    /// The field's width.
    pub bits: usize,
}

impl Requirement {
    /// The page that the condition is about.
    pub fn page(&self) -> Page {
        self.page
    }

    /// Tests the condition. It is an error if the page exists, or may, but is not here.
    pub fn check(&self, caps: &Capabilities, mode: Mode) -> Result<Verdict, Absent> {
        let value = match caps.bytes(self.page, mode) {
            Ok(bytes) => self.place.get(bytes).ok().and_then(|value| value.number()).unwrap_or(0),
            Err(Absent::NotOffered(_)) => 0,
            Err(absent) => return Err(absent),
        };
        Ok(Verdict { holds: (self.test)(value, self.operand), value, bits: self.place.shape.bits() })
    }
}

impl FromStr for Requirement {
    type Err = RequirementError;

    fn from_str(text: &str) -> Result<Self, RequirementError> {
        let syntax = || RequirementError::Syntax(quote(text));
        let (name, condition) = text.split_at(text.find(['=', '!', '<', '>', '&']).unwrap_or(text.len()));
        let (page, path) = name.trim().split_once('.').ok_or_else(syntax)?;
        let page: Page = page.parse()?;
        let place = page.layout().resolve(path).map_err(|error| match error {
            PathError::NoSuchField { .. } => unknown_path(page.layout(), page.name(), path).into(),
            other => RequirementError::from(other),
        })?;
        if !matches!(place.shape, Shape::Number { .. }) {
            return Err(PathError::NotANumber { field: place.field, len: place.shape.bits() / 8 }.into());
        }
        let condition = if condition.is_empty() { "!=0" } else { condition };
        let split = |&(symbol, test): &(&str, Test)| Some((test, condition.strip_prefix(symbol)?));
        let (test, operand) = OPERATORS.iter().find_map(split).ok_or_else(syntax)?;
        let text = text.split_whitespace().collect();
        Ok(Self { text, page, place, test, operand: parse_number(operand)? })
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}
