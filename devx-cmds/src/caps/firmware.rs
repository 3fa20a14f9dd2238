//! Firmware versions.

use std::cmp::Ordering;
use std::str::FromStr;

use crate::text::quote;

/// A firmware version such as `22.39.1002`, or part of one.
///
/// The first number stands for the adapter's family, and the others for the release. So `xx.39` is release 39 of
/// any family, as release notes write it.
///
/// ```
/// use devx_cmds::caps::FirmwareVersion;
///
/// let version: FirmwareVersion = "22.39.1002".parse()?;
/// assert!(version.compare(&"22.39".parse()?).is_eq());
/// assert!(version.compare(&"xx.40".parse()?).is_lt());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "fw_ver")]
pub struct FirmwareVersion([Option<u32>; 3]);

/// Text that is not a [`FirmwareVersion`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0} is not a firmware version such as 22.39.1002, 22.39, or xx.39 for any family of adapters")]
pub struct VersionError(String);

impl FirmwareVersion {
    /// Compares the numbers that both have, in order.
    pub fn compare(&self, other: &Self) -> Ordering {
        let pairs = self.0.iter().zip(other.0).filter_map(|(ours, theirs)| ours.zip(theirs));
        pairs.fold(Ordering::Equal, |order, (ours, theirs)| order.then(ours.cmp(&theirs)))
    }
}

impl FromStr for FirmwareVersion {
    type Err = VersionError;

    fn from_str(text: &str) -> Result<Self, VersionError> {
        let error = || VersionError(quote(text));
        let mut numbers = [None; 3];
        for (index, part) in text.trim().split('.').enumerate() {
            let is_any_family =
                index == 0 && ["x", "xx", "*"].iter().any(|any| part.eq_ignore_ascii_case(any));
            *numbers.get_mut(index).ok_or_else(error)? =
                if is_any_family { None } else { Some(part.parse().map_err(|_| error())?) };
        }
        if numbers.iter().any(Option::is_some) { Ok(Self(numbers)) } else { Err(error()) }
    }
}
