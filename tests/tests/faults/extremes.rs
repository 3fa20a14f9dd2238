//! Every size, offset and count at the ends of its type: an error that says so, and never a panic or an abort.

use std::fmt::Debug;

use mlx5dv::memic::DeviceMemory;
use mlx5dv::raw::{CqBuilder, QpBuilder, Umem};
use mlx5dv::{
    Access, CompletionQueue, DcInitiator, Error, ErrorKind, IndirectKey, Pool, RcQp, Region, SharedQueue,
    UdQp,
};

use crate::Rig;

const HUGE: [usize; 5] = [1 << 48, usize::MAX / 2, usize::MAX / 2 + 1, usize::MAX - 7, usize::MAX];

#[track_caller]
fn refused<T: Debug>(result: Result<T, impl Into<Error>>) {
    let error: Error = result.map_err(Into::into).unwrap_err();
    assert!(
        matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Exhausted),
        "{:?}: {error}",
        error.kind()
    );
}

#[test]
fn sizes() {
    let mut rig = Rig::new();
    let (device, pd) = (&rig.device, &rig.pd);
    let (cq, ring) = CqBuilder::new(device, 16).create().unwrap();
    for size in HUGE.into_iter().chain([0]) {
        refused(Region::new(pd, size, Access::REMOTE));
        refused(Umem::new(device, size, Access::LOCAL_WRITE));
        refused(Pool::new(pd, size, 64));
        refused(DeviceMemory::new(device, size));
        refused(DeviceMemory::with_alignment(device, 8, size));
        refused(CompletionQueue::new(device, size));
        refused(CqBuilder::new(device, size).create());
        refused(QpBuilder::new(pd, &cq).send_blocks(size).create());
        refused(RcQp::builder(pd).send_depth(size).create(&mut rig.cq));
        refused(UdQp::builder(pd).send_depth(size).create(&mut rig.cq));
        refused(DcInitiator::builder(pd).send_depth(size).create(&mut rig.cq));
        refused(SharedQueue::new(pd, size));
    }
    for size in HUGE {
        refused(Pool::new(pd, 4, size));
        refused(Pool::new(pd, 1, 64).unwrap().take_len(size));
        refused(RcQp::builder(pd).receive_depth(size).create(&mut rig.cq));
        refused(QpBuilder::new(pd, &cq).receive_slots(4).scatter_entries(size).create());
        refused(SharedQueue::new(pd, 7).unwrap().arm_limit(size));
    }
    refused(Pool::new(pd, Pool::MAX_BUFFERS, 1 << 30));
    drop((cq, ring));
    rig.assert_usable();
    assert_eq!(rig.close(), 0);
}

#[test]
fn offsets() {
    let rig = Rig::new();
    let (region, memory) = (&rig.region, DeviceMemory::new(&rig.device, 64).unwrap());
    for far in HUGE {
        for (offset, len) in [(far, 8), (8, far), (far, far)] {
            refused(region.to_vec(offset, len));
            refused(region.mr().sge(offset, len));
            refused(region.remote().at(offset as u64, len));
            refused(IndirectKey::new(
                &rig.pd,
                &[(region.mr(), offset..offset.saturating_add(len))],
                Access::REMOTE,
            ));
        }
        refused(region.write(far, &[0; 8]));
        refused(region.load(far));
        refused(region.store(far, 0));
        refused(memory.read(far, &mut [0; 8]));
        refused(memory.write(far, &[0; 3]));
        refused(memory.load::<u64>(far));
        refused(memory.map_increment().unwrap().at::<u64>(far));
        refused(memory.map_test_and_set().unwrap().at::<u8>(far));
    }
}

#[test]
fn a_forked_child_has_no_registered_memory_and_takes_none_from_its_parent() {
    let mut rig = crate::Rig::new();
    let (mut here, _there) = rig.pair().unwrap();
    let (page, mut status) = (rig.region.remote().address as *mut libc::c_void, 0);
    // SAFETY: the child only makes two system calls, and neither touches the page.
    unsafe {
        let is_mapped = || libc::msync(page, 1, libc::MS_ASYNC) == 0;
        let child = libc::fork();
        if child == 0 {
            libc::_exit(if is_mapped() { 1 } else { 7 });
        }
        assert!(libc::waitpid(child, &raw mut status, 0) == child && is_mapped());
    }
    assert_eq!(libc::WEXITSTATUS(status), 7);
    rig.assert_carries_a_write(&mut here);
}
