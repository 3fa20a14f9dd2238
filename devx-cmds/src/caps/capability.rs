//! One named field of one page.

use std::fmt;
use std::str::FromStr;

use prm_layouts::reflect::{PathError, Place, Shape};

use super::{Absent, Capabilities, Meaning, Mode, PAGE_BYTES, Page};
use crate::fields::unknown_path;
use crate::text::{UnknownName, either, quote};

/// A numeric field of a capability page, whether or not an adapter has that page. It displays as `page.path`.
///
/// ```
/// use devx_cmds::caps::{Capability, Decoded, Page};
///
/// let sizes: Capability = "atomic_size_qp".parse()?;
/// assert_eq!(sizes.page(), Page::Atomic);
/// assert_eq!(sizes.meaning().and_then(|meaning| meaning.decode(12)), Some(Decoded::Sizes(vec![4, 8])));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capability {
    page: Page,
    path: String,
    place: Place,
}

/// A name that is not that of one [`Capability`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NameError {
    /// The page or field does not exist.
    #[error(transparent)]
    Unknown(#[from] UnknownName),
    /// The path leads nowhere, or not to a number.
    #[error(transparent)]
    Path(#[from] PathError),
    /// Several fields have the name.
    #[error("{} can be {}: name one in full", quote(name), some_of(fields))]
    #[non_exhaustive]
    Ambiguous {
        /// The name.
        name: String,
        /// The fields that have it.
        fields: Vec<Capability>,
    },
}

fn some_of(fields: &[Capability]) -> String {
    const SHOWN: usize = 4;
    let others =
        fields.get(SHOWN..).filter(|rest| !rest.is_empty()).map(|rest| format!("{} more", rest.len()));
    either(fields.iter().take(SHOWN).map(Capability::to_string).chain(others))
}

impl Capability {
    /// The field at `path` in `page`.
    ///
    /// # Errors
    /// The page has no such field, or it is not a number.
    pub fn new(page: Page, path: &str) -> Result<Self, NameError> {
        let place = page.layout().resolve(path).map_err(|error| match error {
            PathError::NoSuchField { .. } => unknown_path(page.layout(), page.name(), path).into(),
            other => NameError::from(other),
        })?;
        match place.shape {
            Shape::Number { .. } => Ok(Self { page, path: path.into(), place }),
            shape => Err(PathError::NotANumber { field: place.field, len: shape.bits() / 8 }.into()),
        }
    }

    /// Those of a page, in its order.
    pub fn of_page(page: Page) -> Vec<Self> {
        let mut all = Vec::new();
        page.layout().walk(&[0; PAGE_BYTES], |entry| all.extend(Self::new(page, entry.path)));
        all
    }

    /// Its page.
    pub fn page(&self) -> Page {
        self.page
    }

    /// Its path in the page, such as `log_max_qp`.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Its width.
    pub fn bits(&self) -> usize {
        self.place.shape.bits()
    }

    /// What it means, if an open driver shows that.
    pub fn meaning(&self) -> Option<&'static Meaning> {
        Meaning::of(self.page, &self.path)
    }

    /// The one field of any page whose path ends in `name`. A whole path counts before the end of a longer one.
    fn find(name: &str) -> Result<Self, NameError> {
        let all = Vec::from_iter(Page::ALL.iter().flat_map(|&page| Self::of_page(page)));
        let mut fields = Vec::from_iter(all.iter().filter(|field| ends_in(&field.path, name)).cloned());
        if fields.iter().any(|field| field.path == name) {
            fields.retain(|field| field.path == name);
        }
        match fields.len() {
            0 => Err(UnknownName::new("capability", name, all.iter().map(Self::to_string)).into()),
            1 => Ok(fields.remove(0)),
            _ => Err(NameError::Ambiguous { name: name.into(), fields }),
        }
    }
}

/// Whether the last steps of `path` are `ending`.
pub(super) fn ends_in(path: &str, ending: &str) -> bool {
    path.strip_suffix(ending).is_some_and(|start| start.is_empty() || start.ends_with('.'))
}

/// Takes `page.path`, or a path or its end alone if only one field has it.
impl FromStr for Capability {
    type Err = NameError;

    fn from_str(name: &str) -> Result<Self, NameError> {
        let Some((page, path)) = name.split_once('.') else { return Self::find(name) };
        match page.parse() {
            Ok(page) => Self::new(page, path),
            Err(no_page) => Self::find(name).map_err(|error| match error {
                NameError::Unknown(_) if !no_page.suggestions().is_empty() => no_page.into(),
                other => other,
            }),
        }
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.page, self.path)
    }
}

impl Capabilities {
    /// The value of one field. Every field of a page that the adapter does not offer counts as 0.
    ///
    /// # Errors
    /// [`Absent`] if the page was refused or not recorded.
    pub fn value(&self, capability: &Capability, mode: Mode) -> Result<u64, Absent> {
        match self.bytes(capability.page, mode) {
            // A page is as long as any layout, and a capability is a number.
            Ok(bytes) => Ok(capability.place.get(bytes).ok().and_then(|value| value.number()).unwrap_or(0)),
            Err(Absent::NotOffered(_)) => Ok(0),
            Err(absent) => Err(absent),
        }
    }
}
