//! Percentiles of many short times, in constant memory.

use std::time::Duration;

use hdrhistogram::Histogram;
use serde_json::{Value, json};

use crate::failure::{Failure, Outcome};

const SIGNIFICANT_DIGITS: u8 = 3;
pub(crate) const PERCENTILES: [(&str, f64); 4] =
    [("p50", 50.0), ("p99", 99.0), ("p99.9", 99.9), ("max", 100.0)];

pub(crate) struct Latencies(Histogram<u64>);

impl Latencies {
    pub(crate) fn new() -> Outcome<Self> {
        Histogram::new(SIGNIFICANT_DIGITS).map(Self).map_err(Failure::device)
    }

    pub(crate) fn record(&mut self, time: Duration) {
        let nanos = time.as_nanos().try_into().unwrap_or(u64::MAX);
        // Only `record` makes the histogram grow.
        self.0.record(nanos).unwrap_or_else(|_| self.0.saturating_record(nanos));
    }

    pub(crate) fn merge(&mut self, other: &Self) -> Outcome {
        self.0.add(&other.0).map_err(Failure::device)
    }

    fn nanos(&self, percentile: f64) -> Option<u64> {
        (!self.0.is_empty()).then(|| self.0.value_at_percentile(percentile))
    }

    /// Each of [`PERCENTILES`] in a unit that suits it.
    pub(crate) fn texts(&self) -> [String; PERCENTILES.len()] {
        PERCENTILES.map(|(_, percentile)| match self.nanos(percentile) {
            None => "-".into(),
            Some(nanos @ ..1000) => format!("{nanos} ns"),
            Some(nanos @ ..1_000_000) => format!("{:.1} µs", nanos as f64 / 1e3),
            Some(nanos) => format!("{:.1} ms", nanos as f64 / 1e6),
        })
    }

    pub(crate) fn to_json(&self) -> Value {
        let mut document = json!({"samples": self.0.len()});
        for (name, percentile) in PERCENTILES {
            document[name.replace('.', "")] = json!(self.nanos(percentile));
        }
        document
    }
}
