//! The adapter dies with requests under way.

use std::time::Duration;

use mlx5dv::memic::DeviceMemory;
use mlx5dv::{CqError, Pool, Request};

use crate::Rig;

#[test]
fn a_wait_says_so_and_every_buffer_comes_back() {
    let mut rig = Rig::new();
    let (pool, (mut here, there)) = (Pool::new(&rig.pd, 16, 64).unwrap(), rig.pair().unwrap());
    rig.inject("lose:cqe@6");
    for tag in 0..16 {
        here.post(Request::write(pool.take_len(64).unwrap(), rig.region.remote()).tag(tag)).unwrap();
    }
    rig.adapter.settle();
    assert_eq!([(); 5].map(|()| rig.cq.try_next().unwrap().unwrap().tag()), [0, 1, 2, 3, 4]);

    assert!(matches!(rig.cq.wait(Duration::ZERO), Err(CqError::TimedOut { outstanding: 11, .. })));
    let error = rig.cq.wait(Duration::from_secs(1)).unwrap_err();
    assert!(
        matches!(error, CqError::Lost(_)) && error.to_string().contains("the adapter has failed"),
        "{error}"
    );
    assert_eq!(pool.available(), 5);

    drop((here, there));
    assert!(rig.cq.try_next().unwrap().is_none());
    assert_eq!(pool.available(), 16);
    drop(pool);
    assert_eq!(rig.close(), 0);
}

#[test]
fn a_silent_adapter_that_still_answers_is_only_a_timeout() {
    assert!(matches!(
        Rig::new().cq.wait(Duration::from_secs(1)),
        Err(CqError::TimedOut { outstanding: 0, .. })
    ));
}

#[test]
fn device_memory_can_be_touched_and_dropped_afterwards() {
    let rig = Rig::new();
    let memory = DeviceMemory::new(&rig.device, 8).unwrap();
    let window = memory.map_increment().unwrap();
    rig.inject("lose:command");
    assert!(memory.map_test_and_set().is_err() || DeviceMemory::new(&rig.device, 8).is_err());
    window.at::<u64>(0).unwrap().add(1);
    memory.load::<u64>(0).unwrap();
    drop((memory, window));
    assert_eq!(rig.close(), 0);
}
