//! Runs every feature that an adapter offers, in loopback.

mod commands;
mod counters;
mod cross_channel;
mod ethernet;
mod events;
mod keys;
mod looped;
mod memic;
mod memory;
mod offloads;
mod pair;
mod questions;
mod queues;
mod rc;
mod transports;
mod wide_atomics;

use std::fmt::Debug;
use std::net::IpAddr;
use std::time::Duration;

use super::{Finding, Verdict};
use crate::device::Device;
use crate::error::{Error, ErrorKind, Result};
use crate::queue::{Completion, CompletionQueue};

/// What a check may do. Start from the default and change fields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SelftestOptions {
    /// Runs only the checks whose name contains one of these, in which `_` stands for a space. The default, none, runs all.
    pub only: Vec<String>,
    /// How long a check waits for a completion. The default is 5 s.
    pub timeout: Duration,
    /// Lets the checks of raw Ethernet and multicast attach flows, join a group and send, which may go onto the wire.
    /// Their addresses are the port's own, and IP addresses that are reserved for documentation. It is off by default.
    pub use_wire: bool,
}

impl Default for SelftestOptions {
    fn default() -> Self {
        Self { only: Vec::new(), timeout: Duration::from_secs(5), use_wire: false }
    }
}

/// What each check is given.
struct Fixture<'a> {
    device: &'a Device,
    options: &'a SelftestOptions,
}

impl Fixture<'_> {
    fn next(&self, cq: &mut CompletionQueue) -> Result<Completion> {
        Ok(cq.wait(self.options.timeout)?)
    }

    /// Waits for a request and the receive that it uses up, which complete in either order. Returns the receive.
    fn received(&self, cq: &mut CompletionQueue) -> Result<Completion> {
        let (first, second) = (self.next(cq)?, self.next(cq)?);
        Ok(if first.received_len().is_some() { first } else { second })
    }
}

/// How long a check that loads the adapter goes on at most, however slow each access is.
const LONGEST_LOAD: Duration = Duration::from_millis(500);

/// A name, and a function that says what it saw.
type Check = (&'static str, fn(&Fixture<'_>) -> Result<String>);

const GROUPS: &[&[Check]] = &[
    commands::CHECKS,
    rc::CHECKS,
    transports::CHECKS,
    events::CHECKS,
    counters::CHECKS,
    memic::CHECKS,
    memory::CHECKS,
    keys::CHECKS,
    ethernet::CHECKS,
    offloads::CHECKS,
    wide_atomics::CHECKS,
    cross_channel::CHECKS,
    queues::CHECKS,
    questions::CHECKS,
];

/// Runs one check at each turn, on objects of its own. Nothing goes onto the wire
/// [unless that is allowed](SelftestOptions::use_wire), and no finding holds a GUID or an address.
///
/// Those whose name starts with `question` ask what no public source says about real adapters. Any answer passes.
pub fn selftest<'a>(device: &'a Device, options: &'a SelftestOptions) -> impl Iterator<Item = Finding> + 'a {
    let plain = |text: &str| text.to_lowercase().replace('_', " ");
    let is_named = move |name: &str, part: &str| plain(name).contains(&plain(part));
    let is_wanted =
        move |name: &str| options.only.is_empty() || options.only.iter().any(|part| is_named(name, part));
    let checks = GROUPS.iter().copied().flatten().map(|check| (check, true));
    let wire_checks = transports::WIRE_CHECKS.iter().chain(ethernet::WIRE_CHECKS);
    let checks = checks.chain(wire_checks.map(|check| (check, options.use_wire)));
    checks.filter(move |((name, _), _)| is_wanted(name)).map(move |(&(name, check), is_allowed)| {
        // Without DevX nothing works, which must not pass for an adapter of few features.
        let mut finding = match device.check_devx() {
            Ok(()) if is_allowed => Finding::of(name, check(&Fixture { device, options })),
            Ok(()) => Finding::new(name, Verdict::Skipped, "it may use the wire, which was not allowed"),
            Err(error) => Finding { verdict: Verdict::Fail, ..Finding::of_error(name, &error) },
        };
        finding.detail = without_addresses(&finding.detail);
        finding
    })
}

fn wrong(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::System, message)
}

fn expect<T: PartialEq + Debug>(what: &str, found: T, expected: T) -> Result<()> {
    if found == expected { Ok(()) } else { Err(wrong(format_args!("{what} is {found:?}, not {expected:?}"))) }
}

fn expect_bytes(what: &str, found: &[u8], expected: &[u8]) -> Result<()> {
    expect(&format!("the length of {what}"), found.len(), expected.len())?;
    let first = found.iter().zip(expected).position(|(found, expected)| found != expected);
    first.map_or(Ok(()), |at| expect(&format!("byte {at} of {what}"), found[at], expected[at]))
}

/// Bytes that are never 0, and repeat with a period that no size or MTU is a multiple of.
fn pattern(seed: usize, len: usize) -> Vec<u8> {
    const PERIOD: usize = 251;
    (seed..seed + len).map(|at| (at % PERIOD + 1) as u8).collect()
}

fn without_addresses(text: &str) -> String {
    let hide = |piece: &str| {
        let word = piece.trim_matches(|c: char| !c.is_ascii_hexdigit() && c != ':');
        let word = word.strip_suffix(':').filter(|word| !word.ends_with(':')).unwrap_or(word);
        if word.parse::<IpAddr>().is_ok() { piece.replace(word, "[address]") } else { piece.into() }
    };
    text.split_inclusive(char::is_whitespace).map(hide).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn addresses_are_left_out() {
        assert_eq!(
            super::without_addresses(
                "cannot resolve 192.0.2.1: GID 3 (fe80::1, RoCE) or ::ffff:10.0.0.1. Version 28.39.1002"
            ),
            "cannot resolve [address]: GID 3 ([address], RoCE) or [address]. Version 28.39.1002"
        );
    }
}
