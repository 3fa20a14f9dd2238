//! The counters of ports, and of sets of a program's own.

pub(crate) mod loss;
pub(crate) mod port;
pub(crate) mod sets;

use std::time::{Duration, Instant};

use mlx5dv::{Counter, Counters, Device};

use crate::harness::PATIENCE;

/// Linux keeps the values for a while, so they are read until they have grown.
#[track_caller]
pub(crate) fn assert_grows(device: &Device, counter: Counter, action: impl FnOnce()) {
    let read = || device.counters(1).unwrap().get(counter).unwrap();
    let before = read();
    action();
    let start = Instant::now();
    while read() == before {
        assert!(start.elapsed() < PATIENCE, "{counter} stays at {before}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Those that are not 0.
fn moving(counters: &Counters) -> Vec<(Counter, u64)> {
    counters.values().filter(|&(_, value)| value > 0).collect()
}
