//! Raw queues as another processor wants them: in its memory, with CQs that it need not keep up with, and with no
//! doorbell record.

pub(crate) mod cq_modes;
pub(crate) mod memory;
pub(crate) mod no_record;

use std::time::Instant;

use mlx5dv::diagnose::{SelftestOptions, Verdict, selftest};
use mlx5dv::raw::{Qp, QpBuilder, QpRings};
use mlx5dv::{Access, ConnectOptions, Inline, Region, Request};

use crate::harness::{IN_PROCESS, PATIENCE, Target};

tests![selftest_tries_what_is_offered: IN_PROCESS];

/// The numbers that a [`Writer`]'s region holds.
const WORDS: usize = 64;

/// A queue pair that is connected to itself, and writes numbers to its own region.
struct Writer {
    qp: Qp,
    rings: QpRings,
    region: Region,
}

impl Writer {
    fn new(builder: QpBuilder<'_>) -> Self {
        let (mut qp, rings) = builder.create().unwrap();
        qp.connect(&qp.endpoint(), &ConnectOptions::default()).unwrap();
        let region = Region::new(qp.pd(), 8 * WORDS, Access::REMOTE).unwrap();
        Self { qp, rings, region }
    }

    /// Writes each number to a word of its own, with itself as the tag.
    fn post(&mut self, numbers: impl IntoIterator<Item = u64>) {
        self.rings.send.batch(|batch| {
            for number in numbers {
                let to = self.region.remote().at(number % WORDS as u64 * 8, 8).unwrap();
                unsafe { batch.push(Request::write(Inline(&number.to_ne_bytes()), to).tag(number)) }.unwrap();
            }
        });
    }

    /// Posts a WRITE that fails, as its data lies beyond the region. A remote failure would stop the queue pair as its
    /// own responder first, and flush earlier requests.
    fn post_failure(&mut self, tag: u64) {
        let from = self.region.mr().sge(0, 8).unwrap().offset(1 << 20);
        unsafe { self.rings.send.post(Request::write(from, self.region.remote()).tag(tag)) }.unwrap();
    }

    #[track_caller]
    fn assert_written(&self, number: u64) {
        assert_eq!(self.region.load(number as usize % WORDS * 8).unwrap(), number);
    }
}

#[track_caller]
fn wait_for<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "nothing has happened");
        std::thread::yield_now();
    }
}

fn selftest_tries_what_is_offered(_: &Target) {
    use Verdict::{Pass, Unsupported};
    let mut options = SelftestOptions::default();
    options.only = ["ignores overrun", "collapsed", "caller's memory", "record"].map(String::from).into();
    let findings = |host| Vec::from_iter(selftest(&Target::emulator(host).open(), &options));
    let all = findings("");
    assert!(all.iter().map(|it| it.verdict).eq([Pass; 5]) && all[4].detail == "it runs", "{all:#?}");
    let few = findings("without=ignore-overrun+no-record");
    let expected = [Unsupported, Unsupported, Pass, Unsupported, Unsupported];
    assert!(few.iter().map(|it| it.verdict).eq(expected), "{few:#?}");
}
