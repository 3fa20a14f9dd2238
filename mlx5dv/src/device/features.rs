//! Refuses what the adapter cannot do, and names the capability.

use devx_cmds::caps::{Capabilities, Capability, Feature, Mode};

use super::Device;
use crate::error::{Error, Result};

/// Advice that leads from `cause` to the setting that turns `feature` on.
pub(super) fn turn_on(feature: Feature, cause: &str) -> String {
    feature.setting().map_or_else(|| cause.into(), |setting| format!("{cause}: {setting}"))
}

impl Device {
    /// Whether the adapter has a feature. The library asks this itself before it uses one.
    ///
    /// ```
    /// use mlx5dv::{Device, ErrorKind, Feature};
    ///
    /// let device = Device::open("emu:cx5")?;
    /// device.check_feature(Feature::Memic)?;
    /// let error = device.check_feature(Feature::MemicAtomics).unwrap_err();
    /// assert_eq!(error.kind(), ErrorKind::Unsupported);
    /// assert!(error.message().ends_with("does not offer MEMIC operations (memic_operations)"));
    /// # Ok::<(), mlx5dv::Error>(())
    /// ```
    ///
    /// # Errors
    /// `Unsupported` if it lacks it, with the capabilities that say so and, where that is known, how to turn it on;
    /// or if firmware withholds the page that would tell. `Command` if the query of a page fails.
    pub fn check_feature(&self, feature: Feature) -> Result<()> {
        let mut support = self.caps().support(feature, Mode::Current);
        if support.supported.is_err() {
            support = Capabilities::query_granted(self, &feature.pages())?.support(feature, Mode::Current);
        }
        let grounds = match support.supported {
            Ok(true) => return Ok(()),
            Ok(false) => Vec::from_iter(support.denied_by.iter().map(Capability::path)).join(", "),
            Err(absent) => absent.to_string(),
        };
        Err(support.advice.into_iter().fold(self.lacks(feature.title(), &grounds), Error::with_advice))
    }

    pub(crate) fn has(&self, feature: Feature) -> bool {
        self.check_feature(feature).is_ok()
    }

    pub(crate) fn check_feature_if(&self, wanted: bool, feature: Feature) -> Result<()> {
        if wanted { self.check_feature(feature) } else { Ok(()) }
    }

    /// Refuses an option that is wanted, if its capability is not set. This is for what is finer than a [`Feature`].
    pub(crate) fn require(&self, wanted: bool, offered: bool, option: &str, field: &str) -> Result<()> {
        if wanted && !offered { Err(self.lacks(option, field)) } else { Ok(()) }
    }

    pub(crate) fn lacks(&self, what: &str, field: &str) -> Error {
        Error::unsupported(format!("{} does not offer {what} ({field})", self.name()))
    }
}
