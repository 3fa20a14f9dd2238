//! Walks from the PCI device to the GID, and stops at nothing that later steps can do without.

mod adapter;
mod host;

pub(super) use self::adapter::net_raw;
use super::{Finding, Verdict};
use crate::device::{Adapter, Device};
use crate::error::{Error, ErrorKind, Result};
use crate::values::Attributes;

/// Whether anything can be done without a step.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    /// No later step can be tried without it.
    Gate,
    /// Queues need it.
    Required,
    /// Only a feature needs it, so its absence is no fault.
    Optional,
}

type Step<T> = (&'static str, Need, fn(&T) -> Result<String>);

const PCI_DEVICE: &str = "PCI device";
const CONTEXT: &str = "DevX context";

const HOST_STEPS: &[Step<Adapter>] = &[
    (PCI_DEVICE, Need::Gate, host::function),
    ("driver", Need::Gate, host::driver),
    ("uverbs node", Need::Gate, host::node),
    ("permissions", Need::Gate, host::permissions),
    ("libraries", Need::Gate, host::libraries),
];

const ADAPTER_STEPS: &[Step<Device>] = &[
    (CONTEXT, Need::Gate, adapter::context),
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
    /// The gate that is broken.
    blocked_by: Option<&'static str>,
}

/// Tries each thing that DevX needs on the adapter that `name` stands for, or else on the [preferred](Adapter::preferred) one.
///
/// It never chooses the emulator by itself. The only error is a name that is malformed.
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
            examination.walk(HOST_STEPS, Err(&host::with_cure_for_absence(error.clone())));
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

    /// If there is no subject, the first step fails for that reason.
    fn walk<T>(&mut self, steps: &[Step<T>], subject: Result<&T, &Error>) {
        for &(name, need, step) in steps {
            if let Some(gate) = self.blocked_by {
                self.findings.push(Finding::new(
                    name,
                    Verdict::Skipped,
                    format_args!("it needs the step \"{gate}\""),
                ));
                continue;
            }
            let mut finding = Finding::of(name, subject.map_err(Error::clone).and_then(step));
            if finding.verdict != Verdict::Pass && need != Need::Optional {
                finding.verdict = Verdict::Fail;
                self.blocked_by = (need == Need::Gate).then_some(name);
            }
            self.findings.push(finding);
        }
    }
}
