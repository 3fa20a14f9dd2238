//! Counts in device memory from several threads, and lets one of them win a test-and-set.
//!
//! `DEVX_DEVICE=emu cargo run -p mlx5dv --example memic`

use mlx5dv::memic::DeviceMemory;
use mlx5dv::{Device, Result};

const THREADS: u64 = 4;
const INCREMENTS: u64 = 1000;

fn main() -> Result<()> {
    let memory = DeviceMemory::new(&Device::from_env()?, 64)?;
    let (increments, flags) = (memory.map_increment()?, memory.map_test_and_set()?);
    let (counter, flag) = (increments.at::<u64>(0)?, flags.at::<u8>(8)?);

    std::thread::scope(|scope| {
        for thread in 0..THREADS {
            scope.spawn(move || {
                (0..INCREMENTS).for_each(|_| counter.add(1));
                if flag.test_and_set() == 0 {
                    println!("thread {thread} was the first to finish");
                }
            });
        }
    });

    let count = memory.load::<u64>(0)?;
    assert_eq!(count, THREADS * INCREMENTS);
    println!("the count is {count}");
    Ok(())
}
