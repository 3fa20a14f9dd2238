//! Counters as they were at one time, and how far they have moved between two.

use std::collections::BTreeMap;

use super::Counter;
use super::source::Width;
use crate::error::{Error, ErrorKind, Result};

/// The values of counters, from [`Device::counters`](crate::Device::counters) or
/// [`CounterSet::read`](super::CounterSet::read). One that could not be read has the reason in place of a value.
///
/// ```
/// use mlx5dv::{Counter, Device};
///
/// let device = Device::open("emu")?;
/// let before = device.counters(1)?;
/// // ... some traffic ...
/// let moved = device.counters(1)?.since(&before);
/// assert_eq!(moved.get(Counter::LocalAckTimeoutErr)?, 0);
/// for (counter, value) in moved.values().filter(|&(_, value)| value > 0) {
///     println!("{counter} {value}: {}", counter.meaning());
/// }
/// # Ok::<(), mlx5dv::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Counters(pub(super) BTreeMap<Counter, Result<u64>>);

impl Counters {
    /// The value of one counter.
    ///
    /// # Errors
    /// Why it has none: `Unsupported` if the adapter, the kernel or a set has no such counter, or else the failure of
    /// its reading or of its [difference](Self::since).
    pub fn get(&self, counter: Counter) -> Result<u64> {
        let missing = || Err(Error::unsupported(format!("a counter set has no {counter}: only a port does")));
        self.0.get(&counter).cloned().unwrap_or_else(missing)
    }

    /// The counters that have a value, in the order of [`Counter::ALL`].
    pub fn values(&self) -> impl Iterator<Item = (Counter, u64)> {
        self.0.iter().filter_map(|(&counter, value)| Some((counter, *value.as_ref().ok()?)))
    }

    /// The others, each with the reason.
    pub fn absent(&self) -> impl Iterator<Item = (Counter, &Error)> {
        self.0.iter().filter_map(|(&counter, value)| Some((counter, value.as_ref().err()?)))
    }

    /// How far each has moved since an earlier reading of the same port or set.
    ///
    /// Counters of queues have 32 bits, and may wrap once between the two. A counter is absent from the result if
    /// either reading lacks it, if it has stopped at its largest value, or if it cannot wrap and has gone down.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let moved = |counter: Counter| {
            difference(counter.source().width(), earlier.get(counter)?, self.get(counter)?)
        };
        Self(self.0.keys().map(|&counter| (counter, moved(counter))).collect())
    }
}

fn difference(width: Width, earlier: u64, later: u64) -> Result<u64> {
    let unknown = |why: &str| Error::new(ErrorKind::System, format!("its change is unknown, as {why}"));
    match width {
        // sysfs adds the sets of `rdma statistic` to the port's, so a value may have more than 32 bits.
        Width::Wrapping => Ok((later.wrapping_sub(earlier) as u32).into()),
        Width::StopsAt(largest) if later >= largest.into() => {
            Err(unknown("it has stopped at its largest value"))
        }
        Width::Wide | Width::StopsAt(_) => {
            later.checked_sub(earlier).ok_or_else(|| unknown("it has been cleared"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn moved(counter: Counter, earlier: Result<u64>, later: u64) -> Result<u64, String> {
        let reading = |value| Counters([(counter, value)].into());
        reading(Ok(later)).since(&reading(earlier)).get(counter).map_err(|error| error.to_string())
    }

    #[test]
    fn a_counter_of_32_bits_may_wrap() {
        let last = u64::from(u32::MAX);
        for counter in [Counter::RxWriteRequests, Counter::RxOversizePktsBuffer] {
            assert_eq!(moved(counter, Ok(last - 1), 3), Ok(5));
        }
        assert_eq!(moved(Counter::RxWriteRequests, Ok(last + 100), 104), Ok(5));
        assert_eq!(moved(Counter::TxBytesPhy, Ok(1), 1 << 40), Ok((1 << 40) - 1));
    }

    #[test]
    fn a_change_that_cannot_be_known_is_not_a_number() {
        assert!(moved(Counter::TxBytesPhy, Ok(9), 2).unwrap_err().contains("cleared"));
        assert!(moved(Counter::LinkDowned, Ok(9), 2).unwrap_err().contains("cleared"));
        assert!(moved(Counter::LinkDowned, Ok(255), 255).unwrap_err().contains("largest"));
        assert_eq!(moved(Counter::SymbolError, Ok(254), 255), Ok(1));
        assert_eq!(moved(Counter::SymbolError, Err(Error::invalid("unread")), 1), Err("unread".into()));
    }
}
