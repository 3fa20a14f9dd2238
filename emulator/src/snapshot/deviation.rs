//! One way in which an emulated adapter differs from the snapshot that describes it.

use std::fmt;

/// Why a value is not simply the snapshot's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum DeviationKind {
    /// The snapshot lacks the page, so the adapter lacks it too, and the bit that announces it is cleared.
    Unknown,
    /// The snapshot lacks the page or the value, and the profile's stands in.
    Assumed,
    /// An option overrides the snapshot.
    Overridden,
    /// The emulator can do less than the snapshot says, and advertises that.
    Lowered,
    /// The emulator has only one value for this.
    Fixed,
    /// The snapshot's value is advertised, but a program that ignores it is not refused.
    NotEnforced,
    /// The field is zero, or the page is not there, as the emulator does not model it.
    NotModelled,
}

/// As in `not-modelled`.
impl fmt::Display for DeviationKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Unknown => "unknown",
            Self::Assumed => "assumed",
            Self::Overridden => "overridden",
            Self::Lowered => "lowered",
            Self::Fixed => "fixed",
            Self::NotEnforced => "not-enforced",
            Self::NotModelled => "not-modelled",
        })
    }
}

/// One way in which an emulated adapter differs from the snapshot of its option `caps`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Deviation {
    /// A field, as in `general.log_max_pd`; a whole page or structure, as in `qos`; a page's bits that no layout
    /// names, as in `general.unnamed`; or `part_id` or `firmware_version`.
    pub name: String,
    /// Why it differs.
    pub kind: DeviationKind,
    /// The snapshot's value, if that is one number.
    pub recorded: Option<u64>,
    /// The emulator's value, if that is one number.
    pub advertised: Option<u64>,
}

impl Deviation {
    /// Of something that is not one number.
    pub(super) fn of_whole(name: impl Into<String>, kind: DeviationKind) -> Self {
        Self { name: name.into(), kind, recorded: None, advertised: None }
    }

    pub(crate) fn of_number(
        name: impl Into<String>,
        kind: DeviationKind,
        recorded: u64,
        advertised: u64,
    ) -> Self {
        Self { name: name.into(), kind, recorded: Some(recorded), advertised: Some(advertised) }
    }
}
