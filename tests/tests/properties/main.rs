//! Random sequences against simple models. The seed is fixed; `PROPTEST_RNG_SEED` and `PROPTEST_CASES` vary it.

#![allow(clippy::unwrap_used, clippy::undocumented_unsafe_blocks)]

mod compressed_blocks;
mod drop_orders;
mod queues;
mod shared_queue;

use proptest::test_runner::{Config, RngSeed};

fn config(cases: u32) -> Config {
    let mut config = Config { failure_persistence: None, ..Config::default() };
    if std::env::var_os("PROPTEST_CASES").is_none() {
        config.cases = cases;
    }
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    config
}
