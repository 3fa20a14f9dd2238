//! An adapter that is described by the recorded capabilities of a real one.

mod deviation;
mod merge;
mod rules;

use std::collections::BTreeMap;

use prm_layouts::Layout;
use prm_layouts::values::CapType;

pub use self::deviation::{Deviation, DeviationKind};
pub(crate) use self::merge::{Bounds, merge};

/// What a real adapter has reported: the content of the file of the option `caps`. See
/// [`Config::with_caps`](crate::Config::with_caps).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordedCaps {
    part_id: u32,
    firmware_version: String,
    pages: BTreeMap<CapType, Vec<u8>>,
}

impl RecordedCaps {
    /// Takes the PCI device id, a firmware version such as `22.36.1010`, and the current values of each page that is
    /// known. A page may end before its layout does, and is zero from there.
    pub fn new<'a>(
        part_id: u32,
        firmware_version: &str,
        pages: impl IntoIterator<Item = (CapType, &'a [u8])>,
    ) -> Self {
        let pages = pages.into_iter().map(|(kind, bytes)| (kind, bytes.to_vec())).collect();
        Self { part_id, firmware_version: firmware_version.into(), pages }
    }

    pub(crate) fn page<L: Layout>(&self, kind: CapType) -> Option<L> {
        let (mut page, bytes) = (L::default(), self.pages.get(&kind)?);
        page.as_mut_bytes().iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
        Some(page)
    }

    /// `None` if it cannot be a PCI device id.
    pub(crate) fn part_id(&self) -> Option<u16> {
        self.part_id.try_into().ok().filter(|id| (1..u16::MAX).contains(id))
    }

    /// `None` unless it is three numbers.
    fn firmware(&self) -> Option<[u16; 3]> {
        let numbers = self.firmware_version.trim().split('.').map(|number| number.parse().ok());
        numbers.collect::<Option<Vec<u16>>>()?.try_into().ok()
    }
}
