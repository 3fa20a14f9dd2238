//! Device memory and its operations.

use devx_cmds::Errno;
use devx_emulator::host::{Context, Export};
use prm_layouts::values::{MemicOperation, WqeOpcode};

use crate::driver::{ALL_ACCESS, Driver, ZERO_BASED, remote};

#[test]
fn an_increment_carries_in_the_adapter_s_byte_order() {
    type Bytes = fn(u64) -> [u8; 8];
    for (options, bytes) in [("", u64::to_be_bytes as Bytes), ("memic-endian=little", u64::to_le_bytes)] {
        let context = Driver::stepped(options).context;
        let (dm, first) = context.alloc_dm(8, 0).unwrap();
        let word = first.cast::<[u8; 8]>();
        assert_ne!(unsafe { word.read_volatile() }, [0; 8]);
        unsafe { word.write_volatile(bytes(254)) };
        let [add, take] = [MemicOperation::INCREMENT, MemicOperation::TEST_AND_SET]
            .map(|op| context.map_op_addr(dm, op).unwrap());
        add.store(0, &bytes(2)).unwrap();
        let mut old = [0; 8];
        take.load(0, &mut old).unwrap();
        assert_eq!((old, unsafe { word.read_volatile() }), (bytes(256), bytes(1)));

        assert_eq!(add.store(4, &old), Err(Errno::EINVAL));
        assert_eq!(add.store(64, &old), Err(Errno::EFAULT));
        assert_eq!((add.load(0, &mut old), take.store(0, &old)), (Err(Errno::EINVAL), Err(Errno::EINVAL)));
    }
}

#[test]
fn older_adapters_have_memory_without_operations() {
    for profile in ["cx5", "cx6dx"] {
        let context = Driver::stepped(profile).context;
        let (dm, _) = context.alloc_dm(64, 0).unwrap();
        assert_eq!(context.map_op_addr(dm, MemicOperation::INCREMENT).unwrap_err(), Errno::EOPNOTSUPP);
    }
}

#[test]
fn a_mapping_keeps_freed_memory_from_others() {
    let context = Driver::stepped("").context;
    let all = context.query_device().max_dm_size;
    assert_eq!(context.alloc_dm(all + 1, 0).unwrap_err(), Errno::EINVAL);
    let (dm, _) = context.alloc_dm(all, 0).unwrap();
    let mapping = context.map_op_addr(dm, MemicOperation::INCREMENT).unwrap();
    context.free_dm(dm).unwrap();
    assert_eq!(context.alloc_dm(1, 0).unwrap_err(), Errno::ENOMEM);
    drop(mapping);
    // The window's pages run out long before the memory does.
    assert_eq!(std::iter::from_fn(|| context.alloc_dm(1, 0).ok()).count(), 256);
}

#[test]
fn peers_reach_it_by_offset() {
    let driver = Driver::stepped("");
    let ((mut a, _b), region) = (driver.pair(), driver.region(ALL_ACCESS));
    let (dm, first) = driver.context.alloc_dm(128, 0).unwrap();
    assert_eq!(driver.context.reg_dm_mr(driver.pd.0, dm, 64, 64, ALL_ACCESS), Err(Errno::EINVAL));
    let (_, key) = driver.context.reg_dm_mr(driver.pd.0, dm, 64, 64, ALL_ACCESS | ZERO_BASED).unwrap();
    assert_eq!(driver.context.free_dm(dm), Err(Errno::EBUSY));
    region.memory.write(0, b"hello");
    a.post(WqeOpcode::RDMA_WRITE, &[&remote(key, 6), &region.local(0, 5)]);
    driver.adapter.settle();
    assert_eq!(&unsafe { first.add(70).cast::<[u8; 5]>().read_volatile() }, b"hello");
}

#[test]
fn an_import_shares_the_bytes_and_their_order() {
    let owner = Driver::stepped("memic-endian=little").context;
    owner.alloc_dm(64, 0).unwrap();
    let (dm, first) = owner.alloc_dm(64, 0).unwrap();
    unsafe { first.cast().write_volatile(255u64.to_le()) };
    let (guest, theirs, _) = Context::import_dm(owner.export_dm(dm).unwrap(), 64).unwrap();
    guest.map_op_addr(theirs, MemicOperation::INCREMENT).unwrap().store(0, &1u64.to_le_bytes()).unwrap();
    assert_eq!(guest.alloc_dm(64, 0).unwrap_err(), Errno::ENOMEM);
    drop(guest);
    assert_eq!(unsafe { first.cast::<u64>().read_volatile() }, 256u64.to_le());

    let ticket = owner.export_dm(dm).unwrap().ticket;
    let other_file = Export { file: tempfile::tempfile().unwrap().into(), ticket };
    assert_eq!(Context::import_dm(other_file, 64).unwrap_err(), Errno::EINVAL);
}
