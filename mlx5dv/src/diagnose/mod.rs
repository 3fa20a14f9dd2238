//! Finds out, by trying, whether a host is ready for DevX and whether its adapter does what this library expects.
//!
//! ```
//! use mlx5dv::{Device, diagnose};
//!
//! for finding in diagnose::selftest(&Device::open("emu")?, &diagnose::SelftestOptions::default()) {
//!     assert_ne!(finding.verdict, diagnose::Verdict::Fail, "{}: {}", finding.name, finding.detail);
//! }
//! # Ok::<(), mlx5dv::Error>(())
//! ```

mod doctor;
mod selftest;

use std::fmt;

pub use doctor::{Examination, doctor};
pub use selftest::{SelftestOptions, selftest};

use crate::error::{Error, ErrorKind};

/// How a step came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Verdict {
    /// It works.
    Pass,
    /// The adapter or the host does not offer it, or not in full. Everything else works without it.
    Unsupported,
    /// It is broken.
    Fail,
    /// It was not tried.
    Skipped,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pass => "pass",
            Self::Unsupported => "unsupported",
            Self::Fail => "fail",
            Self::Skipped => "skipped",
        })
    }
}

/// One thing that was tried.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// What it is, such as `memlock`.
    pub name: &'static str,
    /// How it came out.
    pub verdict: Verdict,
    /// What was seen. It may have several lines.
    pub detail: String,
    /// What to do about it.
    pub cure: Option<String>,
}

impl Finding {
    fn new(name: &'static str, verdict: Verdict, detail: impl fmt::Display) -> Self {
        Self { name, verdict, detail: detail.to_string(), cure: None }
    }

    /// A step that says what it saw, or why it could not. What the adapter or rdma-core lacks is no failure.
    fn of(name: &'static str, outcome: Result<String, Error>) -> Self {
        outcome.map_or_else(
            |error| Self::of_error(name, &error),
            |detail| Self::new(name, Verdict::Pass, detail),
        )
    }

    fn of_error(name: &'static str, error: &Error) -> Self {
        let verdict = if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::MissingLibrary) {
            Verdict::Unsupported
        } else {
            Verdict::Fail
        };
        Self { cure: error.advice().map(Into::into), ..Self::new(name, verdict, error.message()) }
    }
}
