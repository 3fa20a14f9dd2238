//! Features by name, and whether an adapter has them.

mod condition;
mod table;

use std::fmt;
use std::str::FromStr;

pub use table::Feature;

use self::condition::Condition;
use super::{Absent, Capabilities, Capability, Mode, Page};
use crate::text::UnknownName;

/// What a [`Feature`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Topic {
    /// How work reaches the adapter, and its results come back.
    Queues,
    /// The RDMA transports.
    Transports,
    /// Registered memory, and the adapter's own.
    Memory,
    /// RDMA atomics.
    Atomics,
    /// Work on the data itself.
    Offloads,
    /// Raw Ethernet.
    Ethernet,
    /// How traffic crosses the network.
    Fabric,
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

struct Description {
    name: &'static str,
    topic: Topic,
    title: &'static str,
    about: &'static str,
    /// From each list, one condition must hold.
    needs: &'static [&'static [Condition]],
    setting: Option<&'static str>,
}

/// Programs may not send SET_HCA_CAP for their own function.
const LEFT_OFF: &str = "the maximum values have it, so a driver can turn it on as it starts the function \
    (SET_HCA_CAP): the kernel's, which a newer kernel may do, or for a virtual function that of its host";

impl Feature {
    /// The name that `devx caps` uses, such as `odp`.
    pub fn name(self) -> &'static str {
        self.description().name
    }

    /// What it is about.
    pub fn topic(self) -> Topic {
        self.description().topic
    }

    /// What a sentence calls it, such as "on-demand paging".
    pub fn title(self) -> &'static str {
        self.description().title
    }

    /// One line on what it is for.
    pub fn about(self) -> &'static str {
        self.description().about
    }

    /// How to turn it on, if a setting of the firmware or the driver is known to decide it.
    pub fn setting(self) -> Option<&'static str> {
        self.description().setting
    }

    /// The fields that decide it.
    pub fn fields(self) -> impl Iterator<Item = Capability> {
        let conditions = self.description().needs.iter().copied().flatten();
        let mut fields = Vec::from_iter(conditions.filter_map(Condition::capability));
        fields.dedup();
        fields.into_iter()
    }

    /// The pages of those fields.
    pub fn pages(self) -> Vec<Page> {
        let mut pages =
            Vec::from_iter(self.description().needs.iter().copied().flatten().map(Condition::page));
        pages.dedup();
        pages
    }
}

impl fmt::Display for Feature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Takes its name in either case, with hyphens or underscores.
impl FromStr for Feature {
    type Err = UnknownName;

    fn from_str(text: &str) -> Result<Self, UnknownName> {
        let name = text.to_ascii_lowercase().replace('_', "-");
        let found = Self::ALL.iter().find(|feature| feature.name() == name);
        found.copied().ok_or_else(|| UnknownName::new("feature", text, Self::ALL.iter().map(|it| it.name())))
    }
}

/// Whether an adapter has a [`Feature`], and why.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Support {
    /// Whether it has it, or else why a page that would tell is missing.
    pub supported: Result<bool, Absent>,
    /// The fields that deny it, if it lacks it.
    pub denied_by: Vec<Capability>,
    /// How to turn it on, if it lacks it and a way is known.
    pub advice: Option<&'static str>,
}

impl Capabilities {
    /// Whether the adapter has a feature, by the conditions that open drivers test.
    ///
    /// ```
    /// use devx_cmds::caps::{Capabilities, Feature, Mode, Snapshot};
    ///
    /// fn has_paging(file: &[u8]) -> Result<bool, Box<dyn std::error::Error>> {
    ///     let caps: Capabilities = Snapshot::from_json(file)?.capabilities;
    ///     Ok(caps.support(Feature::Odp, Mode::Current).supported?)
    /// }
    /// ```
    pub fn support(&self, feature: Feature, mode: Mode) -> Support {
        let Description { needs, setting, .. } = feature.description();
        let (mut denied_by, mut missing) = (Vec::new(), None);
        for alternatives in *needs {
            let answers = Vec::from_iter(alternatives.iter().map(|condition| condition.holds(self, mode)));
            if answers.contains(&Ok(true)) {
                continue;
            }
            match answers.into_iter().find_map(Result::err) {
                Some(absent) => missing = Some(absent),
                None => denied_by.extend(alternatives.iter().filter_map(Condition::capability)),
            }
        }
        denied_by.dedup();
        if denied_by.is_empty() {
            return Support { supported: missing.map_or(Ok(true), Err), denied_by, advice: None };
        }
        let is_left_off = mode == Mode::Current && self.support(feature, Mode::Maximum).supported == Ok(true);
        // RoCE is the one feature that the driver lets people turn off, and its setting says how.
        let advice = if is_left_off && feature != Feature::Roce { Some(LEFT_OFF) } else { *setting };
        Support { supported: Ok(false), denied_by, advice }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_condition_is_on_a_field_with_a_meaning() {
        for &feature in Feature::ALL {
            for condition in feature.description().needs.iter().copied().flatten() {
                let field = condition.capability().unwrap_or_else(|| panic!("{feature}: {condition:?}"));
                // No open driver reads these; they are the transports' bits beside `rc` and `xrc`.
                let is_unread = matches!(feature, Feature::Uc | Feature::Ud | Feature::IgnoreOverrun);
                assert!(field.meaning().is_some() || is_unread, "{feature}: {field}");
            }
        }
    }
}
