//! Device memory and its operations.

use std::thread;

use mlx5dv::memic::{ByteOrder, DeviceMemory, MemicOp, Word};
use mlx5dv::{Access, Device, ErrorKind, Inline, Pd, Request};

use crate::harness::{EMULATED, IN_PROCESS, Need, Target, assert_refused};
use crate::link::{Link, next, pattern};

const MEMORY: Need = Need("device memory", |device| device.caps().device_memory().is_some());
pub(crate) const ONE_BYTE: Need =
    Need("1-byte MEMIC operations", |device| offers(device, MemicOp::ALL, &[1]));
const WIDE: Need =
    Need("MEMIC increments of every width", |device| offers(device, &[MemicOp::Increment], &[2, 4, 8]));

fn offers(device: &Device, ops: &[MemicOp], widths: &[usize]) -> bool {
    let has = |caps: mlx5dv::memic::DeviceMemoryCaps| {
        ops.iter().all(|&op| widths.iter().all(|&width| caps.widths(op).contains(width)))
    };
    device.caps().device_memory().is_some_and(has)
}

tests![
    two_increments_then_test_and_set_reads_2_then_1: ONE_BYTE,
    ten_threads_each_map_their_own_address: ONE_BYTE,
    ten_threads_lose_no_increment: WIDE,
    a_carry_crosses_bytes: WIDE,
    a_carry_crosses_bytes_in_both_orders: IN_PROCESS,
    counters_beyond_the_first_page_are_their_own: WIDE,
    bytes_are_copied_at_any_offset: MEMORY,
    a_copy_tears_no_live_counter: WIDE,
    a_one_byte_flag_is_cleared: ONE_BYTE,
    part_of_a_word_is_written_only_if_the_rest_is_idle: ONE_BYTE,
    a_bad_size_or_place_is_named: WIDE,
    an_adapter_without_operations_says_so: IN_PROCESS,
    all_of_it_can_be_taken_and_comes_back_zeroed: EMULATED + ONE_BYTE,
    peers_reach_it_through_a_region: MEMORY,
];

/// rdma-core's `test_dm_atomic_ops`.
fn two_increments_then_test_and_set_reads_2_then_1(target: &Target) {
    let memory = DeviceMemory::new(&target.open(), 64).unwrap();
    let (increments, flags) = (memory.map_increment().unwrap(), memory.map_test_and_set().unwrap());
    let (counter, flag) = (increments.at::<u8>(0).unwrap(), flags.at::<u8>(0).unwrap());
    counter.add(1);
    counter.add(1);
    assert_eq!([flag.test_and_set(), flag.test_and_set()], [2, 1]);
}

fn on_ten_threads(work: impl Fn() + Sync) {
    thread::scope(|scope| (0..10).for_each(|_| _ = scope.spawn(&work)));
}

/// rdma-core's `test_parallel_dm_atomic_ops`.
fn ten_threads_each_map_their_own_address(target: &Target) {
    let memory = DeviceMemory::new(&target.open(), 64).unwrap();
    let test_and_set = || memory.map_test_and_set().unwrap().at::<u8>(0).unwrap().test_and_set();
    on_ten_threads(|| assert!(test_and_set() <= 1));
    on_ten_threads(|| memory.map_increment().unwrap().at::<u8>(0).unwrap().add(1));
    assert_eq!(test_and_set(), 11);
}

fn ten_threads_lose_no_increment(target: &Target) {
    let (memory, each) = (DeviceMemory::new(&target.open(), 8).unwrap(), target.count(100_000, 2_000) as u64);
    let window = memory.map_increment().unwrap();
    let counter = window.at::<u64>(0).unwrap();
    on_ten_threads(|| (0..each).for_each(|_| counter.add(1)));
    assert_eq!(memory.load::<u64>(0).unwrap(), 10 * each);
}

fn add_2_to_254<T: Word>(device: &Device) -> (u64, Vec<u8>) {
    let memory = DeviceMemory::new(device, 24).unwrap();
    memory.store(8, T::from(254)).unwrap();
    memory.map_increment().unwrap().at::<T>(8).unwrap().add(T::from(2));
    let mut bytes = vec![0; 24];
    memory.read(0, &mut bytes).unwrap();
    assert_eq!(bytes.iter().filter(|&&byte| byte != 0).count(), 1);
    (memory.load::<T>(8).unwrap().into(), bytes[8..][..size_of::<T>()].to_vec())
}

fn a_carry_crosses_bytes(target: &Target) {
    let device = target.open();
    assert_eq!(
        [add_2_to_254::<u16>(&device).0, add_2_to_254::<u32>(&device).0, add_2_to_254::<u64>(&device).0],
        [256; 3]
    );
}

fn a_carry_crosses_bytes_in_both_orders(_: &Target) {
    for (options, order, bytes) in [
        ("", ByteOrder::Big, 256_u64.to_be_bytes()),
        ("memic-endian=little", ByteOrder::Little, 256_u64.to_le_bytes()),
    ] {
        let target = Target::emulator(options);
        a_carry_crosses_bytes(&target);
        assert_eq!(add_2_to_254::<u64>(&target.open()), (256, bytes.to_vec()));
        assert_eq!(DeviceMemory::new(&target.open(), 1).unwrap().byte_order(), Some(order));
    }
}

fn counters_beyond_the_first_page_are_their_own(target: &Target) {
    let memory = DeviceMemory::new(&target.open(), 3 * 4096).unwrap();
    let window = memory.map_increment().unwrap();
    let offsets = [0, 8, 4096, 3 * 4096 - 8];
    offsets.iter().for_each(|&offset| window.at::<u64>(offset).unwrap().add(offset as u64 + 1));
    assert_eq!(
        offsets.map(|offset| memory.load::<u64>(offset).unwrap()),
        offsets.map(|offset| offset as u64 + 1)
    );
}

fn bytes_are_copied_at_any_offset(target: &Target) {
    let memory = DeviceMemory::new(&target.open(), 23).unwrap();
    let mut expected = [0; 23];
    for (offset, len) in [(0, 23), (1, 2), (3, 6), (4, 8), (22, 1), (5, 0), (23, 0)] {
        let bytes = pattern((offset + len) as u64, len);
        memory.write(offset, &bytes).unwrap();
        expected[offset..][..len].copy_from_slice(&bytes);
        for start in [0, 1, 6] {
            let mut found = vec![0; 23 - start];
            memory.read(start, &mut found).unwrap();
            assert_eq!(found, expected[start..]);
        }
    }
}

fn a_one_byte_flag_is_cleared(target: &Target) {
    let memory = DeviceMemory::new(&target.open(), 64).unwrap();
    memory.write(8, &[0, 7, 8, 9]).unwrap();
    let window = memory.map_test_and_set().unwrap();
    let flag = window.at::<u8>(8).unwrap();
    assert_eq!([flag.test_and_set(), flag.test_and_set()], [0, 1]);
    memory.store(8, 0_u8).unwrap();
    assert_eq!([flag.test_and_set(), flag.test_and_set()], [0, 1]);
    memory.store(8, 0_u8).unwrap();
    assert_eq!([8, 9, 10, 11].map(|offset| memory.load::<u8>(offset).unwrap()), [0, 7, 8, 9]);
}

fn part_of_a_word_is_written_only_if_the_rest_is_idle(target: &Target) {
    let (memory, invalid) = (DeviceMemory::new(&target.open(), 64).unwrap(), ErrorKind::InvalidInput);
    let window = memory.map_increment().unwrap();
    window.at::<u8>(6).unwrap().add(1);
    assert_refused(memory.store(5, 1_u8), invalid, "a counter or flag at offset 6");
    assert_refused(memory.write(1, &[1; 4]), invalid, "a word of its own");
    memory.write(4, &[1; 4]).unwrap();
    drop(window);
    let _window = memory.map_increment().unwrap();
    memory.store(5, 9_u8).unwrap();
    assert_eq!([4, 5, 6].map(|offset| memory.load::<u8>(offset).unwrap()), [1, 9, 1]);

    let pd = Pd::new(memory.device()).unwrap();
    let _readable = memory.register(&pd, Access::REMOTE_READ).unwrap();
    memory.store(5, 0_u8).unwrap();
    let _writable = memory.register(&pd, Access::REMOTE_WRITE).unwrap();
    assert_refused(memory.store(5, 0_u8), invalid, "a region");
}

fn a_bad_size_or_place_is_named(target: &Target) {
    let (device, invalid) = (target.open(), ErrorKind::InvalidInput);
    let size = device.caps().device_memory().unwrap().size;
    assert_refused(DeviceMemory::new(&device, 0), invalid, "0 bytes");
    assert_refused(DeviceMemory::new(&device, size + 1), invalid, &format!("has {size}"));
    assert_refused(DeviceMemory::with_alignment(&device, 8, 24), invalid, "power of two");
    let memory = DeviceMemory::new(&device, 16).unwrap();
    let window = memory.map_increment().unwrap();
    assert_refused(window.at::<u64>(4), invalid, "offset 4 is not aligned");
    assert_refused(window.at::<u64>(16), invalid, "outside the device memory");
    assert_refused(memory.load::<u32>(usize::MAX - 3), invalid, "outside the device memory");
    assert_refused(memory.read(9, &mut [0; 8]), invalid, "which has 16 bytes");
}

fn an_adapter_without_operations_says_so(_: &Target) {
    for profile in ["cx5", "cx6dx"] {
        let memory = DeviceMemory::new(&Target::emulator(profile).open(), 8).unwrap();
        assert_refused(memory.map_increment(), ErrorKind::Unsupported, "no increment operation");
        assert_refused(memory.map_test_and_set(), ErrorKind::Unsupported, "MEMIC_ATOMIC");
        memory.store(0, 7_u64).unwrap();
        assert_eq!(memory.load::<u64>(0).unwrap(), 7);
    }
}

fn all_of_it_can_be_taken_and_comes_back_zeroed(target: &Target) {
    let device = target.open();
    let size = device.caps().device_memory().unwrap().size;
    let memory = DeviceMemory::new(&device, size).unwrap();
    memory.store(size - 4, u32::MAX).unwrap();
    let window = memory.map_increment().unwrap();
    drop(memory);
    assert_refused(DeviceMemory::new(&device, 64), ErrorKind::Exhausted, "all processes share");
    drop(window);
    assert_eq!(DeviceMemory::new(&device, size).unwrap().load::<u32>(size - 4).unwrap(), 0);
}

fn peers_reach_it_through_a_region(target: &Target) {
    let device = target.open();
    let (mut link, memory) = (Link::new(&device), DeviceMemory::new(&device, 64).unwrap());
    let mr = memory.register(&link.pd, Access::REMOTE).unwrap();
    assert_eq!(mr.remote().address, 0);
    link.here.post(Request::write(Inline(b"on the card"), mr.remote().at(8, 11).unwrap())).unwrap();
    next(&mut link.here_cq);
    let mut found = [0; 11];
    memory.read(8, &mut found).unwrap();
    assert_eq!(&found, b"on the card");

    drop(memory);
    link.here.post(Request::read(link.pool.take_len(4).unwrap(), mr.remote().at(15, 4).unwrap())).unwrap();
    assert_eq!(next(&mut link.here_cq).data(), b"card");
}

fn a_copy_tears_no_live_counter(target: &Target) {
    let (memory, rounds) = (DeviceMemory::new(&target.open(), 64).unwrap(), target.count(3_000_000, 100));
    let window = memory.map_increment().unwrap();
    let counter = window.at::<u64>(8).unwrap();
    thread::scope(|scope| {
        let writer = scope.spawn(|| (0..rounds).for_each(|_| counter.add(1 << 32 | 1)));
        while !writer.is_finished() {
            let mut bytes = [0; 13];
            memory.read(5, &mut bytes).unwrap();
            assert_eq!(bytes[3..7], bytes[7..11]);
        }
    });
}
