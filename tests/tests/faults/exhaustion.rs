//! Takes all that there is of something.

use mlx5dv::memic::DeviceMemory;
use mlx5dv::raw::Uar;
use mlx5dv::{Error, ErrorKind, RcQp, Result, UarKind};

use crate::Rig;

fn all_of<T>(mut make: impl FnMut() -> Result<T>) -> (Vec<T>, Error) {
    let mut made = Vec::new();
    loop {
        match make() {
            Ok(one) => made.push(one),
            Err(error) => return (made, error),
        }
    }
}

#[test]
fn without_doorbell_pages_queues_share_a_register() {
    let mut rig = Rig::new();
    let (registers, error) = all_of(|| Uar::new(&rig.device, UarKind::BlueFlame));
    assert!(error.kind() == ErrorKind::Exhausted && error.to_string().contains("PF_LOG_BAR_SIZE"), "{error}");
    let (rest, _) = all_of(|| Uar::new(&rig.device, UarKind::Dedicated));

    let mut qp = RcQp::builder(&rig.pd).doorbell(UarKind::BlueFlame).create(&mut rig.cq).unwrap();
    assert_eq!(qp.doorbell(), UarKind::Shared);
    qp.connect(&qp.endpoint()).unwrap();
    rig.assert_carries_a_write(&mut qp);
    drop((registers, rest, qp));
    assert_eq!(Uar::best(&rig.device, UarKind::BlueFlame).unwrap().kind(), UarKind::BlueFlame);
    assert_eq!(rig.close(), 0);
}

#[test]
fn device_memory_runs_out_by_size_or_by_pages_and_comes_back() {
    let rig = Rig::new();
    let caps = DeviceMemory::caps_of(&rig.device).unwrap();
    for len in [caps.size / 4, 1] {
        let (made, error) = all_of(|| DeviceMemory::new(&rig.device, len));
        assert!(error.kind() == ErrorKind::Exhausted && error.to_string().contains("whole pages"), "{error}");
        assert!(made.len() >= 4 && made.len() * len <= caps.size, "{} of {len} bytes", made.len());
    }
    drop(DeviceMemory::new(&rig.device, caps.size).unwrap());
    assert_eq!(rig.close(), 0);
}

/// Using up all 131,072 for real would take gigabytes of rings.
#[test]
fn when_queue_pairs_run_out_the_others_go_on() {
    let mut rig = Rig::new();
    let (mut here, there) = rig.pair().unwrap();
    rig.inject("fail:CREATE_QP@20+:NO_RES");
    let (made, error) = all_of(|| RcQp::builder(&rig.pd).send_depth(2).receive_depth(0).create(&mut rig.cq));
    assert!(made.len() == 19 && error.to_string().contains("no resources left"), "{error}");
    // The room that a refused one had reserved in the completion queue is free again.
    for _ in 0..20 {
        assert_eq!(RcQp::new(&rig.pd, &mut rig.cq).unwrap_err().kind(), ErrorKind::Command);
    }
    rig.assert_carries_a_write(&mut here);
    drop((made, here, there));
    assert_eq!(rig.close(), 0);
}
