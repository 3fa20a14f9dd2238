//! Injected faults strike what they name, and nothing else.

use devx_cmds::Errno;
use devx_emulator::host::Context;
use prm_layouts::values::{MemicOperation, WqeOpcode};

use crate::driver::{ALL_ACCESS, Driver};

fn inject(driver: &Driver, fault: &str) {
    driver.adapter.inject(&[fault.parse().unwrap()]);
}

#[test]
fn the_nth_command_fails_and_leaves_nothing_behind() {
    // The driver has made the first PD.
    let driver = Driver::stepped("fault=fail:ALLOC_PD@3:LIM_ERR,fault=fail:alloc_pd@5+");
    let before = driver.adapter.live_objects();
    let outcomes = [(); 5].map(|()| driver.context.alloc_pd().err());
    assert_eq!(outcomes, [None, Some(Errno::ENOMEM), None, Some(Errno::EIO), Some(Errno::EIO)]);
    assert_eq!((driver.adapter.live_objects() - before, driver.adapter.faults_struck()), (2, 3));
}

#[test]
fn a_reply_can_be_late_or_corrupt() {
    let driver = Driver::stepped("");
    inject(&driver, "delay:command@1:250");
    let start = driver.context.read_clock();
    driver.context.alloc_pd().unwrap();
    let ticks = driver.context.read_clock() - start;
    assert_eq!(ticks / u64::from(driver.context.query_device().clock_khz), 250);
    inject(&driver, "corrupt:ALLOC_PD");
    assert!(driver.context.alloc_pd().unwrap().1.get() > 0xff_0000);
}

#[test]
fn completions_and_payloads_can_be_spoilt() {
    for (fault, counters, bytes) in [
        ("corrupt:cqe@2:wqe_counter=77", &[0, 77, 2][..], [6, 6, 6]),
        ("drop:cqe@3", &[0, 1], [6, 6, 6]),
        ("corrupt:data@2", &[0, 1, 2], [6, 7, 6]),
        ("drop:data@2+", &[0, 1, 2], [6, 0, 0]),
    ] {
        let driver = Driver::stepped(&format!("fault={fault}"));
        let ((mut qp, _peer), region) = (driver.pair(), driver.region(ALL_ACCESS));
        region.memory.write(0, &[6]);
        (1..=3).for_each(|at| qp.post(WqeOpcode::RDMA_WRITE, &[&region.remote(at), &region.local(0, 1)]));
        driver.adapter.settle();
        let seen: Vec<_> = std::iter::from_fn(|| qp.cq.poll()).map(|cqe| cqe.wqe_counter()).collect();
        assert_eq!((&seen[..], region.memory.read(1, 3)), (counters, bytes.into()), "{fault}");
    }
}

#[test]
fn an_increment_can_be_lost() {
    let context = Driver::stepped("fault=drop:increment@2").context;
    let (memory, first) = context.alloc_dm(8, 0).unwrap();
    unsafe { first.write_volatile(0) };
    let add = context.map_op_addr(memory, MemicOperation::INCREMENT).unwrap();
    [1, 2, 4].iter().for_each(|&addend| add.store(0, &[addend]).unwrap());
    assert_eq!(unsafe { first.read_volatile() }, 5);
}

#[test]
fn a_test_and_set_can_be_lost_in_an_importer_too() {
    let exporter = Driver::stepped("fault=drop:test-and-set@2").context;
    let (memory, first) = exporter.alloc_dm(8, 0).unwrap();
    let (importer, imported, _) = Context::import_dm(exporter.export_dm(memory).unwrap(), 8).unwrap();
    for (context, memory) in [(&exporter, memory), (&importer, imported)] {
        let flag = context.map_op_addr(memory, MemicOperation::TEST_AND_SET).unwrap();
        let found_and_left = [(); 3].map(|()| {
            let mut found = [0xff];
            unsafe { first.write_volatile(7) };
            flag.load(0, &mut found).unwrap();
            (found[0], unsafe { first.read_volatile() })
        });
        assert_eq!(found_and_left, [(7, 1), (0, 7), (7, 1)]);
    }
}

#[test]
fn a_lost_adapter_stops_and_can_only_be_torn_down() {
    let driver = Driver::stepped("fault=lose:cqe@2");
    let ((mut qp, _peer), region) = (driver.pair(), driver.region(ALL_ACCESS));
    for _ in 0..3 {
        qp.post(WqeOpcode::RDMA_WRITE, &[&region.remote(8), &region.local(0, 1)]);
        driver.exhaust();
    }
    assert_eq!(qp.cq.outcomes(), [None]);
    assert_eq!(driver.context.alloc_pd().unwrap_err(), Errno::EIO);
    let Driver { adapter, context, .. } = driver;
    drop(context);
    assert_eq!(adapter.live_objects(), 0);
}
