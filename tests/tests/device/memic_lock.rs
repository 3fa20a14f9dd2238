//! Flags and locks in device memory.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::Duration;

use mlx5dv::memic::{DeviceMemory, Server, Word};
use mlx5dv::{Access, ErrorKind, Pd};

use crate::harness::{IN_PROCESS, PATIENCE, Target, assert_refused};
use crate::link::Link;
use crate::memic::ONE_BYTE;
use crate::shared_memic::{attach, fetch_add};

tests![
    a_flag_is_cleared_in_private_registered_and_shared_memory: ONE_BYTE,
    clearing_a_flag_spares_its_neighbours: ONE_BYTE,
    a_lock_of_each_width_admits_one: IN_PROCESS,
    a_lock_has_its_word_to_itself: ONE_BYTE,
    attached_clients_lose_no_update_under_a_lock: ONE_BYTE,
    a_dead_holder_times_others_out_until_the_lock_is_forced: ONE_BYTE,
    a_one_byte_lock_sits_beside_rdma_counters: ONE_BYTE,
    a_client_of_rdma_counters_has_only_single_bytes: IN_PROCESS,
    no_number_is_converted_in_the_word_of_a_live_flag: IN_PROCESS,
    a_held_lock_is_not_taken_for_a_number_of_rdma_atomics: IN_PROCESS,
    a_variable_in_the_way_of_rdma_atomics_is_named: IN_PROCESS,
];

fn set_and_clear(memory: &DeviceMemory) {
    let window = memory.map_test_and_set().unwrap();
    let flag = window.at::<u8>(9).unwrap();
    assert_eq!([flag.test_and_set(), flag.test_and_set()], [0, 1]);
    flag.clear().unwrap();
    assert_eq!(flag.test_and_set(), 0);
    memory.store(9, 0_u8).unwrap();
    assert_eq!(memory.load::<u8>(9).unwrap(), 0);
}

fn a_flag_is_cleared_in_private_registered_and_shared_memory(target: &Target) {
    let (folder, memory) = (tempfile::tempdir().unwrap(), DeviceMemory::new(&target.open(), 64).unwrap());
    set_and_clear(&memory);
    let mr = memory.register(&Pd::new(memory.device()).unwrap(), Access::REMOTE_WRITE).unwrap();
    set_and_clear(&memory);
    drop(mr);
    let path = folder.path().join("socket");
    let server = Server::bind(&path, &memory).unwrap();
    set_and_clear(&memory);
    set_and_clear(&attach(&server, &path));
}

fn clearing_a_flag_spares_its_neighbours(target: &Target) {
    let (folder, memory) = (tempfile::tempdir().unwrap(), DeviceMemory::new(&target.open(), 64).unwrap());
    let path = folder.path().join("socket");
    let server = Server::bind(&path, &memory).unwrap();
    let client = attach(&server, &path);
    let (ours, theirs) = (memory.map_test_and_set().unwrap(), client.map_test_and_set().unwrap());
    let [first, second] = [0, 1].map(|offset| ours.at::<u8>(offset).unwrap());
    assert_refused(first.clear(), ErrorKind::InvalidInput, "a counter or flag at offset 1");
    second.test_and_set();
    assert_refused(theirs.at::<u8>(0).unwrap().clear(), ErrorKind::InvalidInput, "a word of its own");
    assert_eq!(second.test_and_set(), 1);
}

fn a_lock_of_each_width_admits_one(_: &Target) {
    fn check<T: Word>(memory: &DeviceMemory) {
        let (window, after) = (memory.map_test_and_set().unwrap(), 8 + size_of::<T>().max(4));
        [4, after].into_iter().for_each(|offset| memory.store(offset, u32::MAX).unwrap());
        let lock = window.lock_at::<T>(8).unwrap();
        let guard = lock.try_lock().unwrap();
        assert!(lock.try_lock().is_none());
        drop(guard);
        let panicked = catch_unwind(AssertUnwindSafe(|| {
            let _guard = lock.lock(Duration::ZERO).unwrap();
            std::panic::resume_unwind(Box::new(7));
        }));
        assert!(panicked.unwrap_err().is::<i32>() && lock.try_lock().is_some());
        assert_eq!([4, after].map(|offset| memory.load::<u32>(offset).unwrap()), [u32::MAX; 2]);
    }
    for order in ["memic-endian=big", "memic-endian=little"] {
        for check in [check::<u8>, check::<u16>, check::<u32>, check::<u64>] {
            check(&DeviceMemory::new(&Target::emulator(order).open(), 64).unwrap());
        }
    }
}

fn a_lock_has_its_word_to_itself(target: &Target) {
    let (memory, invalid) = (DeviceMemory::new(&target.open(), 64).unwrap(), ErrorKind::InvalidInput);
    let (flags, increments) = (memory.map_test_and_set().unwrap(), memory.map_increment().unwrap());
    assert_refused(flags.lock_at::<u8>(1), invalid, "does not start one");
    assert_refused(flags.lock_at::<u8>(64), invalid, "outside the device memory");
    increments.at::<u8>(2).unwrap();
    assert_refused(flags.lock_at::<u8>(0), invalid, "a counter or flag at offset 2");
    memory.store(7, 1_u8).unwrap();
    assert_refused(flags.lock_at::<u8>(4), invalid, "other bytes that are not 0");
    flags.lock_at::<u8>(8).unwrap();
    flags.lock_at::<u8>(8).unwrap();
    assert_refused(increments.at::<u8>(11), invalid, "a 1-byte lock at offset 8");
    assert_refused(increments.at::<u8>(8), invalid, "a 1-byte lock at offset 8");
    assert_refused(increments.at::<u8>(20).and(flags.lock_at::<u8>(20)), invalid, "at offset 20");
    assert_refused(memory.at::<u64>(8), invalid, "a 1-byte lock at offset 8");
    assert_refused(memory.at::<u16>(16), invalid, "whole 4-byte words");
}

fn attached_clients_lose_no_update_under_a_lock(target: &Target) {
    let (folder, each) = (tempfile::tempdir().unwrap(), target.count(20_000, 20) as u64);
    let (path, memory) = (folder.path().join("socket"), DeviceMemory::new(&target.open(), 64).unwrap());
    let server = Server::bind(&path, &memory).unwrap();
    let clients = [(); 2].map(|()| attach(&server, &path));
    let add = |memory: &DeviceMemory| {
        let window = memory.map_test_and_set().unwrap();
        let (lock, counter) = (window.lock_at::<u8>(8).unwrap(), memory.at::<u64>(0).unwrap());
        for turn in 0..each {
            let (_guard, count) = (lock.lock(PATIENCE).unwrap(), counter.load());
            if turn % 1000 == 0 {
                thread::sleep(Duration::from_millis(1));
            }
            counter.store(count + 1);
        }
    };
    thread::scope(|scope| {
        for memory in clients.iter().chain([&memory; 2]) {
            scope.spawn(|| add(memory));
        }
    });
    assert_eq!(memory.load::<u64>(0).unwrap(), 4 * each);
}

fn a_dead_holder_times_others_out_until_the_lock_is_forced(target: &Target) {
    let (folder, memory) = (tempfile::tempdir().unwrap(), DeviceMemory::new(&target.open(), 64).unwrap());
    let path = folder.path().join("socket");
    let server = Server::bind(&path, &memory).unwrap();
    let client = attach(&server, &path);
    std::mem::forget(client.map_test_and_set().unwrap().lock_at::<u8>(4).unwrap().try_lock().unwrap());
    drop(client);
    let window = memory.map_test_and_set().unwrap();
    let lock = window.lock_at::<u8>(4).unwrap();
    assert_refused(lock.lock(Duration::from_millis(20)), ErrorKind::TimedOut, "force_unlock");
    lock.force_unlock();
    assert!(lock.lock(Duration::MAX).is_ok());
}

fn a_one_byte_lock_sits_beside_rdma_counters(target: &Target) {
    let mut link = Link::new(&target.open());
    let memory = DeviceMemory::new(link.pd.device(), 64).unwrap();
    memory.store(0, 255_u64).unwrap();
    let window = memory.map_test_and_set().unwrap();
    let lock = window.lock_at::<u8>(8).unwrap();
    let guard = lock.try_lock().unwrap();
    let mr = memory.register(&link.pd, Access::REMOTE_ATOMIC).unwrap();
    assert_eq!((fetch_add(&mut link, &mr, 0, 2), memory.at::<u64>(0).unwrap().load()), (255, 257));
    assert!(lock.try_lock().is_none());
    drop(guard);
    assert!(lock.try_lock().is_some());
}

fn a_client_of_rdma_counters_has_only_single_bytes(_: &Target) {
    let (folder, mut link) =
        (tempfile::tempdir().unwrap(), Link::new(&Target::emulator("memic-endian=big").open()));
    let (path, memory) = (folder.path().join("socket"), DeviceMemory::new(link.pd.device(), 64).unwrap());
    let mr = memory.register(&link.pd, Access::REMOTE_ATOMIC).unwrap();
    let server = Server::bind(&path, &memory).unwrap();
    let client = attach(&server, &path);
    client.store(0, 255_u64).unwrap();
    assert_eq!((fetch_add(&mut link, &mr, 0, 2), client.load::<u64>(0).unwrap()), (255, 257));
    // The order stays when the atomics end, as the client counts on it.
    drop(mr);
    for memory in [&memory, &client] {
        set_and_clear(memory);
        assert_refused(memory.map_increment().unwrap().at::<u64>(0), ErrorKind::Unsupported, "one byte");
        assert_eq!(memory.load::<u64>(0).unwrap(), 257);
    }
}

fn no_number_is_converted_in_the_word_of_a_live_flag(_: &Target) {
    let link = Link::new(&Target::emulator("memic-endian=big").open());
    let memory = DeviceMemory::new(link.pd.device(), 8).unwrap();
    memory.store(2, 0x0102_u16).unwrap();
    let window = memory.map_test_and_set().unwrap();
    window.at::<u8>(0).unwrap();
    assert_refused(memory.register(&link.pd, Access::REMOTE_ATOMIC), ErrorKind::Unsupported, "cannot share");
}

fn a_held_lock_is_not_taken_for_a_number_of_rdma_atomics(_: &Target) {
    let (folder, mut link) =
        (tempfile::tempdir().unwrap(), Link::new(&Target::emulator("memic-endian=big").open()));
    let (path, memory) = (folder.path().join("socket"), DeviceMemory::new(link.pd.device(), 64).unwrap());
    let window = memory.map_test_and_set().unwrap();
    let _guard = window.lock_at::<u8>(8).unwrap().try_lock().unwrap();
    let mr = memory.register(&link.pd, Access::REMOTE_ATOMIC).unwrap();
    fetch_add(&mut link, &mr, 16, 5);
    drop(mr);
    assert_refused(Server::bind(&path, &memory), ErrorKind::Unsupported, "at offset 16");
    memory.store(16, memory.load::<u64>(16).unwrap()).unwrap();
    let client = attach(&Server::bind(&path, &memory).unwrap(), &path);
    assert_eq!((client.load::<u8>(8).unwrap(), client.load::<u64>(16).unwrap()), (1, 5));
}

fn a_variable_in_the_way_of_rdma_atomics_is_named(_: &Target) {
    let link = Link::new(&Target::emulator("memic-endian=big").open());
    let memory = DeviceMemory::new(link.pd.device(), 64).unwrap();
    let variable = memory.at::<u64>(8).unwrap();
    variable.store(258);
    let register = || memory.register(&link.pd, Access::REMOTE_ATOMIC);
    assert_refused(register(), ErrorKind::Unsupported, "the variable at offset 8");
    drop(variable);
    let _mr = register().unwrap();
    assert_eq!(memory.at::<u64>(8).unwrap().load(), 258);
}
