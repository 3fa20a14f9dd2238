//! Checks each step from the PCI device to the GID. A failure ends the run only if later steps depend on it.

mod adapter;
mod host;

pub(super) use self::adapter::net_raw;
use super::{Finding, Verdict};
use crate::device::{Adapter, Device};
use crate::error::{Error, ErrorKind, Result};
use crate::values::Attributes;

/// What depends on a step.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    /// No later step can be tried without it.
    Prerequisite,
    /// Queues need it.
    Required,
    /// Only a feature needs it, so its absence is no fault.
    Optional,
}

type Step<T> = (&'static str, Need, fn(&T) -> Result<String>);

const PCI_DEVICE: &str = "PCI device";
const CONTEXT: &str = "DevX context";

const HOST_STEPS: &[Step<Adapter>] = &[
    (PCI_DEVICE, Need::Prerequisite, host::function),
    ("driver", Need::Prerequisite, host::driver),
    ("uverbs node", Need::Prerequisite, host::node),
    ("permissions", Need::Prerequisite, host::permissions),
    ("libraries", Need::Prerequisite, host::libraries),
];

const ADAPTER_STEPS: &[Step<Device>] = &[
    (CONTEXT, Need::Prerequisite, adapter::context),
    ("BlueFlame UAR", Need::Optional, adapter::blueflame),
    ("dedicated UAR", Need::Optional, adapter::dedicated),
    ("shared UAR", Need::Required, adapter::shared),
    ("UMEM", Need::Required, adapter::umem),
    ("memlock", Need::Required, adapter::memlock),
    ("event channel", Need::Optional, adapter::events),
    ("MEMIC", Need::Optional, adapter::memic),
    ("MEMIC operations", Need::Optional, adapter::memic_operations),
    ("CAP_NET_RAW", Need::Optional, adapter::net_raw),
    ("port", Need::Optional, adapter::port),
    ("GID", Need::Optional, adapter::gid),
];

/// What [`doctor`] found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Examination {
    /// Every step, in the order in which they depend on each other.
    pub findings: Vec<Finding>,
    /// Whether there was an adapter to examine.
    pub found_adapter: bool,
    /// What identifies it, if it could be opened.
    pub attributes: Option<Attributes>,
    /// The prerequisite that has failed.
    blocked_by: Option<&'static str>,
}

/// Tries each thing that DevX needs on the adapter that `name` stands for, or else on the
/// [preferred](Adapter::preferred) one.
///
/// It never chooses the emulator by itself.
///
/// # Errors
/// `InvalidInput` if the name is malformed. Any other failure is a finding.
pub fn doctor(name: Option<&str>) -> Result<Examination> {
    let mut examination = Examination { found_adapter: true, ..Examination::default() };
    let located = match Adapter::named(name) {
        Err(error) if error.kind() == ErrorKind::InvalidInput => return Err(error),
        located => located,
    };
    match &located {
        Ok(Some(adapter)) => examination.walk(HOST_STEPS, Ok(adapter)),
        Ok(None) => {
            let skipped =
                |step: &Step<_>| Finding::new(step.0, Verdict::Skipped, "the emulator runs in this process");
            examination.findings.extend(HOST_STEPS.iter().map(skipped));
        }
        Err(error) => {
            examination.found_adapter = false;
            examination.walk(HOST_STEPS, Err(&host::with_advice_for_no_adapter(error.clone())));
        }
    }
    let device = match examination.blocked_by {
        Some(_) => Err(Error::unsupported("it was not opened")),
        None => name.map_or_else(Device::open_first, Device::open),
    };
    if let Err(error) = &device
        && error.kind() == ErrorKind::InvalidInput
    {
        return Err(error.clone());
    }
    examination.attributes = device.as_ref().ok().map(|device| device.attributes().clone());
    examination.walk(ADAPTER_STEPS, device.as_ref());
    Ok(examination)
}

impl Examination {
    /// The step to repair first.
    pub fn first_broken(&self) -> Option<&Finding> {
        self.findings.iter().find(|finding| finding.verdict == Verdict::Fail)
    }

    /// Runs `steps` on `subject`. If that is an error, the first step fails with it.
    fn walk<T>(&mut self, steps: &[Step<T>], subject: Result<&T, &Error>) {
        for &(name, need, step) in steps {
            if let Some(failed) = self.blocked_by {
                self.findings.push(Finding::new(
                    name,
                    Verdict::Skipped,
                    format_args!("it needs the step \"{failed}\""),
                ));
                continue;
            }
            let mut finding = Finding::of(name, subject.map_err(Error::clone).and_then(step));
            if finding.verdict != Verdict::Pass && need != Need::Optional {
                finding.verdict = Verdict::Fail;
                self.blocked_by = (need == Need::Prerequisite).then_some(name);
            }
            self.findings.push(finding);
        }
    }
}
