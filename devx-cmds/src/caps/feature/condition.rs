//! What a feature needs of one field.

use crate::caps::{Absent, Capabilities, Capability, Mode, Page};

#[derive(Debug)]
pub(super) struct Condition {
    page: Page,
    path: &'static str,
    test: Test,
}

#[derive(Debug)]
enum Test {
    Clear,
    AtLeast(u64),
    AnyOf(u64),
}

pub(super) const fn set(page: Page, path: &'static str) -> Condition {
    at_least(page, path, 1)
}

pub(super) const fn clear(page: Page, path: &'static str) -> Condition {
    Condition { page, path, test: Test::Clear }
}

pub(super) const fn at_least(page: Page, path: &'static str, least: u64) -> Condition {
    Condition { page, path, test: Test::AtLeast(least) }
}

pub(super) const fn any_of(page: Page, path: &'static str, mask: u64) -> Condition {
    Condition { page, path, test: Test::AnyOf(mask) }
}

impl Condition {
    pub(super) fn page(&self) -> Page {
        self.page
    }

    /// A test holds that there is one.
    pub(super) fn capability(&self) -> Option<Capability> {
        Capability::new(self.page, self.path).ok()
    }

    pub(super) fn holds(&self, caps: &Capabilities, mode: Mode) -> Result<bool, Absent> {
        let Some(capability) = self.capability() else { return Ok(false) };
        let value = caps.value(&capability, mode)?;
        Ok(match self.test {
            Test::Clear => value == 0,
            Test::AtLeast(least) => value >= least,
            Test::AnyOf(mask) => value & mask != 0,
        })
    }
}
