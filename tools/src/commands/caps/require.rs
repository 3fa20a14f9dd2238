//! Conditions on capabilities, such as `general.log_max_qp>=17`.

use std::fmt;
use std::str::FromStr;

use devx_cmds::caps::{Absent, Capabilities, Mode, Page};
use devx_cmds::fields::unknown_path;
use devx_cmds::text::{UnknownName, quote};
use prm_layouts::reflect::{PathError, Place, Shape};

use crate::numbers::{NumberError, parse_number};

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
pub(super) struct Requirement {
    text: String,
    page: Page,
    place: Place,
    test: Test,
    operand: u64,
}

/// Text that is not a [`Requirement`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum RequirementError {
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
pub(super) struct Verdict {
    /// Whether it does.
    pub(super) holds: bool,
    /// The field's value. Every field of a page that the adapter does not offer counts as 0.
    pub(super) value: u64,
    /// The field's width.
    pub(super) bits: usize,
}

impl Requirement {
    /// The page that the condition is about.
    pub(super) fn page(&self) -> Page {
        self.page
    }

    /// Tests the condition. It fails if `caps` lacks the page, unless the adapter is known not to offer it.
    pub(super) fn check(&self, caps: &Capabilities, mode: Mode) -> Result<Verdict, Absent> {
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

#[cfg(test)]
mod tests {
    use devx_cmds::ReplyForm;

    use super::*;

    /// Only the general page, of an adapter that offers the RoCE page and not the TLS page.
    fn caps() -> Capabilities {
        let (mut page, layout) = ([0; 4096], Page::General.layout());
        layout.set(&mut page, "log_max_qp", 17).unwrap();
        layout.set(&mut page, "roce", 1).unwrap();
        let mut form = ReplyForm::default();
        form.has_header = Some(false);
        Capabilities::from_reply_as(&page, Page::General, Mode::Current, form).unwrap()
    }

    #[test]
    fn requirements_compare_fields() {
        let check =
            |text: &str| text.parse::<Requirement>().unwrap().check(&caps(), Mode::Current).map(|v| v.holds);
        for (condition, holds) in
            [("", true), (">=17", true), (" > 0x11", false), ("<18", true), ("<=16", false)]
        {
            assert_eq!(check(&format!("general.log_max_qp{condition}")), Ok(holds), "{condition}");
        }
        assert_eq!([check("general.log_max_qp&2"), check("general.log_max_qp!=17")], [Ok(false), Ok(false)]);
        assert_eq!(
            [check("tls.tls_1_2_aes_gcm_128"), check("tls.tls_1_2_aes_gcm_128==0")],
            [Ok(false), Ok(true)]
        );
        assert!(check("roce.roce_apm==0").is_err());
        for bad in [
            "",
            "general",
            "general.log_max_qp=17",
            "general.log_max_qp>",
            "nope.x",
            "odp.memory_page_fault_scheme_cap",
        ] {
            assert!(bad.parse::<Requirement>().is_err(), "{bad}");
        }
        let misspelt = "general.log_max_qps".parse::<Requirement>().unwrap_err().to_string();
        assert!(misspelt.contains("did you mean log_max_qp,"), "{misspelt}");
    }
}
