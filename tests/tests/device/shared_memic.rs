//! Device memory that other processes attach to, or that peers reach by RDMA atomics.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use mlx5dv::memic::{ByteOrder, DeviceMemory, MemicOp, Server};
use mlx5dv::{Access, ErrorKind, Inline, Mr, Request};

use crate::harness::{IN_PROCESS, Need, PATIENCE, Target, assert_refused};
use crate::link::{Link, next};

const COUNTERS: Need = Need("8-byte increments", |device| {
    DeviceMemory::caps_of(device).is_ok_and(|caps| caps.widths(MemicOp::Increment).contains(8))
});

tests![
    the_host_sets_and_reads_a_counter_of_rdma_atomics: COUNTERS,
    load_and_store_follow_rdma_atomics: COUNTERS,
    numbers_keep_their_values_from_one_use_to_the_next: IN_PROCESS,
    a_flag_stays_in_its_byte_of_a_cleared_word: IN_PROCESS,
    what_a_peer_writes_over_a_number_stays_as_it_is: IN_PROCESS,
    mapping_changes_no_value_that_atomics_have_left: IN_PROCESS,
    a_server_that_fails_to_start_shares_nothing: IN_PROCESS,
    a_table_that_fills_the_memory_can_be_used: IN_PROCESS,
    a_table_that_fills_the_window_can_be_used: IN_PROCESS,
    a_table_can_be_registered_after_others_have_filled_the_memory: IN_PROCESS,
    clients_share_a_counter_and_outlive_the_server: COUNTERS,
    a_busy_server_is_waited_for: COUNTERS,
    the_socket_is_the_owners_and_replaces_only_a_dead_one: COUNTERS,
    of_servers_that_start_together_one_gets_the_socket: IN_PROCESS,
    attaching_to_something_else_says_so,
    atomics_and_operations_mix_only_in_one_byte_order: IN_PROCESS,
];

pub(crate) fn attach(server: &Server, path: &Path) -> DeviceMemory {
    thread::scope(|scope| {
        scope.spawn(|| assert_eq!(server.admit(PATIENCE).unwrap(), Some(std::process::id())));
        DeviceMemory::attach(path, PATIENCE).unwrap()
    })
}

fn clients_share_a_counter_and_outlive_the_server(target: &Target) {
    let (folder, each) = (tempfile::tempdir().unwrap(), target.count(100_000, 300) as u64);
    let (path, memory) = (folder.path().join("socket"), DeviceMemory::new(&target.open(), 100).unwrap());
    memory.store::<u64>(64, 255).unwrap();
    let server = Server::bind(&path, &memory).unwrap();
    // One that hangs up at once disturbs nobody.
    drop(UnixStream::connect(&path).unwrap());
    assert_eq!(server.admit(Duration::ZERO).unwrap(), None);
    let clients = [(); 3].map(|()| attach(&server, &path));
    assert_eq!((clients[0].len(), clients[0].byte_order()), (100, memory.byte_order()));
    assert_refused(clients[0].store::<u8>(0, 1), ErrorKind::InvalidInput, "other processes share");
    thread::scope(|scope| {
        for memory in clients.iter().chain([&memory]) {
            let window = memory.map_increment().unwrap();
            scope.spawn(move || (0..each).for_each(|_| window.at::<u64>(64).unwrap().add(1)));
        }
    });
    let [last, others @ ..] = clients;
    drop(others);
    assert_eq!(memory.load::<u64>(64).unwrap(), 255 + 4 * each);

    let window = last.map_increment().unwrap();
    drop((server, memory));
    window.at::<u64>(64).unwrap().add(1);
    assert_eq!((last.load::<u64>(64).unwrap(), path.exists()), (256 + 4 * each, false));
}

fn the_socket_is_the_owners_and_replaces_only_a_dead_one(target: &Target) {
    let (folder, memory) = (tempfile::tempdir().unwrap(), DeviceMemory::new(&target.open(), 8).unwrap());
    let (path, file) = (folder.path().join("socket"), folder.path().join("notes"));
    drop(UnixListener::bind(&path).unwrap());
    let server = Server::bind(&path, &memory).unwrap();
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    fs::write(&file, "precious").unwrap();
    for taken in [&path, &file] {
        assert_refused(Server::bind(taken, &memory), ErrorKind::System, "choose another path");
    }
    fs::rename(&file, &path).unwrap();
    drop(server);
    assert_eq!(fs::read_to_string(&path).unwrap(), "precious");
}

fn of_servers_that_start_together_one_gets_the_socket(target: &Target) {
    const SERVERS: usize = 4;
    let (folder, device) = (tempfile::tempdir().unwrap(), target.open());
    let (path, start) = (folder.path().join("socket"), Barrier::new(SERVERS));
    let memories = [(); SERVERS].map(|()| DeviceMemory::new(&device, 8).unwrap());
    let bind = |memory| {
        start.wait();
        Server::bind(&path, memory)
    };
    for _ in 0..500 {
        drop(UnixListener::bind(&path).unwrap());
        let servers = thread::scope(|scope| {
            memories
                .each_ref()
                .map(|memory| scope.spawn(|| bind(memory)))
                .map(|thread| thread.join().unwrap())
        });
        let (bound, refused): (Vec<_>, Vec<_>) = servers.into_iter().partition(Result::is_ok);
        assert_eq!(bound.len(), 1);
        refused.into_iter().for_each(|it| assert_refused(it, ErrorKind::System, "another server has it"));
    }
}

fn attaching_to_something_else_says_so(_: &Target) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    assert_refused(DeviceMemory::attach(&path, PATIENCE), ErrorKind::System, "start `devx memic serve`");
    let listener = UnixListener::bind(&path).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            listener.accept().unwrap().0.write_all(b"DVXM\x01\x01\x01\0\0\0\0\0\0\0\0\x08").unwrap()
        });
        assert_refused(
            DeviceMemory::attach(&path, PATIENCE),
            ErrorKind::Protocol,
            "did not answer as a server",
        );
    });
    assert_refused(
        DeviceMemory::attach(&path, Duration::from_millis(50)),
        ErrorKind::TimedOut,
        "has not answered",
    );
}

fn atomics_and_operations_mix_only_in_one_byte_order(_: &Target) {
    let folder = tempfile::tempdir().unwrap();
    let (path, cause) = (folder.path().join("socket"), "count big-endian and the second little-endian");
    let link = Link::new(&Target::emulator("memic-endian=big").open());
    let memory = DeviceMemory::new(link.pd.device(), 8).unwrap();
    assert_eq!(ByteOrder::of_rdma_atomics(link.pd.device()).unwrap(), Some(ByteOrder::Little));
    let mr = memory.register(&link.pd, Access::REMOTE_ATOMIC).unwrap();
    let window = memory.map_increment().unwrap();
    assert_refused(window.at::<u16>(0), ErrorKind::Unsupported, cause);
    drop(mr);
    window.at::<u64>(0).unwrap().add(256);
    assert_eq!(memory.load::<u64>(0).unwrap(), 256);
    assert_refused(memory.register(&link.pd, Access::REMOTE), ErrorKind::Unsupported, cause);
    drop(window);
    let variable = memory.at::<u32>(0).unwrap();
    assert_refused(memory.register(&link.pd, Access::REMOTE), ErrorKind::Unsupported, cause);
    drop(variable);
    let _server = Server::bind(&path, &memory).unwrap();
    assert_refused(memory.register(&link.pd, Access::REMOTE), ErrorKind::Unsupported, "before it is shared");
    memory.register(&link.pd, Access::REMOTE_READ).unwrap();

    let mut link = Link::new(&Target::emulator("memic-endian=little").open());
    let memory = DeviceMemory::new(link.pd.device(), 8).unwrap();
    let (mr, window) =
        (memory.register(&link.pd, Access::REMOTE_ATOMIC).unwrap(), memory.map_increment().unwrap());
    window.at::<u64>(0).unwrap().add(255);
    link.here.post(Request::fetch_add(link.pool.take().unwrap(), mr.remote(), 2)).unwrap();
    assert_eq!((next(&mut link.here_cq).atomic_value(), memory.load::<u64>(0).unwrap()), (Some(255), 257));
}

fn the_host_sets_and_reads_a_counter_of_rdma_atomics(target: &Target) {
    let mut link = Link::new(&target.open());
    let memory = DeviceMemory::new(link.pd.device(), 16).unwrap();
    let order = ByteOrder::of_rdma_atomics(memory.device()).unwrap().unwrap();
    let mr = memory.register(&link.pd, Access::REMOTE_ATOMIC).unwrap();
    memory.store_in(order, 8, 255_u64).unwrap();
    link.here.post(Request::fetch_add(link.pool.take().unwrap(), mr.remote().at(8, 8).unwrap(), 2)).unwrap();
    assert_eq!(next(&mut link.here_cq).atomic_value(), Some(255));
    assert_eq!(memory.load_in::<u64>(order, 8).unwrap(), 257);
    assert_refused(memory.load_in::<u64>(order, 4), ErrorKind::InvalidInput, "not aligned");
    assert_refused(memory.store_in(order, 16, 0_u64), ErrorKind::InvalidInput, "outside");
}

/// Adds to the word at `offset` by an RDMA atomic, and returns what it held.
pub(crate) fn fetch_add(link: &mut Link, mr: &Mr, offset: u64, addend: u64) -> u64 {
    let word = mr.remote().at(offset, 8).unwrap();
    link.here.post(Request::fetch_add(link.pool.take().unwrap(), word, addend)).unwrap();
    next(&mut link.here_cq).atomic_value().unwrap()
}

fn load_and_store_follow_rdma_atomics(target: &Target) {
    let mut link = Link::new(&target.open());
    let memory = DeviceMemory::new(link.pd.device(), 64).unwrap();
    memory.store(8, 200_u64).unwrap();
    memory.store(16, 0x0102_0304_u32).unwrap();
    memory.store(24, u64::MAX - 1).unwrap();
    memory.write(24, b"as it is").unwrap();
    let mr = memory.register(&link.pd, Access::REMOTE_ATOMIC).unwrap();
    memory.store(0, 100_u64).unwrap();
    assert_eq!([0, 8].map(|offset| fetch_add(&mut link, &mr, offset, 1)), [100, 200]);
    assert_eq!(memory.byte_order(), ByteOrder::of_rdma_atomics(memory.device()).unwrap());
    drop(mr);
    assert_eq!([0, 8].map(|offset| memory.load::<u64>(offset).unwrap()), [101, 201]);
    let mut text = [0; 8];
    memory.read(24, &mut text).unwrap();
    assert_eq!((memory.load::<u32>(16).unwrap(), &text), (0x0102_0304, b"as it is"));
}

fn numbers_keep_their_values_from_one_use_to_the_next(_: &Target) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    let mut link = Link::new(&Target::emulator("memic-endian=big").open());
    let memory = DeviceMemory::new(link.pd.device(), 64).unwrap();
    memory.store(34, 0x0102_u16).unwrap();
    let values = |memory: &DeviceMemory| {
        ([0, 8, 16].map(|offset| memory.load::<u64>(offset).unwrap()), memory.load::<u16>(34).unwrap())
    };
    // Only a window has touched the first word, and only RDMA atomics the others.
    memory.map_increment().unwrap().at::<u64>(0).unwrap().add(255);
    let mr = memory.register(&link.pd, Access::REMOTE_ATOMIC).unwrap();
    assert_eq!([0, 8, 16].map(|offset| fetch_add(&mut link, &mr, offset, 300)), [255, 0, 0]);
    drop(mr);

    let window = memory.map_increment().unwrap();
    assert_eq!(values(&memory), ([555, 300, 300], 0x0102));
    [0, 8].into_iter().for_each(|offset| window.at::<u64>(offset).unwrap().add(1));
    assert_eq!(values(&memory), ([556, 301, 300], 0x0102));
    drop(window);
    assert_refused(Server::bind(&path, &memory), ErrorKind::Unsupported, "offset 16");

    let mr = memory.register(&link.pd, Access::REMOTE_ATOMIC).unwrap();
    assert_eq!([0, 8, 16].map(|offset| fetch_add(&mut link, &mr, offset, 1)), [556, 301, 300]);
    drop(mr);
    memory.store(16, memory.load::<u64>(16).unwrap()).unwrap();
    let server = Server::bind(&path, &memory).unwrap();
    assert_eq!(values(&attach(&server, &path)), ([557, 302, 301], 0x0102));
}

fn a_flag_stays_in_its_byte_of_a_cleared_word(_: &Target) {
    let link = Link::new(&Target::emulator("memic-endian=big").open());
    let memory = DeviceMemory::new(link.pd.device(), 8).unwrap();
    let window = memory.map_test_and_set().unwrap();
    let flag = window.at::<u8>(0).unwrap();
    [0, 4].into_iter().for_each(|offset| memory.store(offset, 0_u32).unwrap());
    flag.test_and_set();
    memory.store(4, 7_u8).unwrap();
    drop(window);
    let _mr = memory.register(&link.pd, Access::REMOTE_ATOMIC).unwrap();
    assert_eq!([0, 4].map(|offset| memory.load::<u8>(offset).unwrap()), [1, 7]);
}

fn what_a_peer_writes_over_a_number_stays_as_it_is(_: &Target) {
    let folder = tempfile::tempdir().unwrap();
    let mut link = Link::new(&Target::emulator("memic-endian=big").open());
    let memory = DeviceMemory::new(link.pd.device(), 64).unwrap();
    let write = |link: &mut Link, mr: &Mr| {
        link.here.post(Request::write(Inline(b"as it is"), mr.remote().at(0, 8).unwrap())).unwrap();
        next(&mut link.here_cq);
    };
    let contents = || {
        let mut text = [0; 8];
        memory.read(0, &mut text).unwrap();
        (text, [8, 16].map(|offset| memory.load::<u64>(offset).unwrap()))
    };
    [(0, 0_u64), (8, 100), (16, 200)].into_iter().for_each(|(at, value)| memory.store(at, value).unwrap());
    memory.map_increment().unwrap().at::<u64>(16).unwrap().add(1);
    let mr = memory.register(&link.pd, Access::REMOTE_WRITE).unwrap();
    write(&mut link, &mr);
    drop(mr);
    let mr = memory.register(&link.pd, Access::REMOTE).unwrap();
    assert_eq!(contents(), (*b"as it is", [100, 201]));

    memory.store(0, 0_u64).unwrap();
    write(&mut link, &mr);
    assert_eq!(fetch_add(&mut link, &mr, 16, 1), 201);
    drop(mr);
    memory.map_increment().unwrap().at::<u64>(16).unwrap().add(1);
    assert_eq!(contents(), (*b"as it is", [100, 203]));
    let bind = || Server::bind(folder.path().join("socket"), &memory);
    assert_refused(bind(), ErrorKind::Unsupported, "`read` and `write`");
    memory.write(0, &contents().0).unwrap();
    bind().unwrap();
}

fn mapping_changes_no_value_that_atomics_have_left(_: &Target) {
    let mut link = Link::new(&Target::emulator("memic-endian=big").open());
    let memory = DeviceMemory::new(link.pd.device(), 24).unwrap();
    memory.store(0, 100_u32).unwrap();
    memory.store(8, 0x0102_u16).unwrap();
    memory.store_in(ByteOrder::Little, 10, 0x0304_u16).unwrap();
    memory.store(16, 5_u8).unwrap();
    let mr = memory.register(&link.pd, Access::REMOTE_ATOMIC).unwrap();
    assert_eq!(fetch_add(&mut link, &mr, 0, 1), 100);
    drop(mr);
    let _window = memory.map_increment().unwrap();
    memory.store(18, 0x0607_u16).unwrap();
    let halves = [8, 10, 18].map(|offset| memory.load::<u16>(offset).unwrap());
    assert_eq!(
        (memory.load::<u64>(0).unwrap(), halves, memory.load::<u8>(16).unwrap()),
        (101, [0x0102, 0x0304, 0x0607], 5)
    );
}

fn a_server_that_fails_to_start_shares_nothing(_: &Target) {
    let folder = tempfile::tempdir().unwrap();
    let link = Link::new(&Target::emulator("memic-endian=big").open());
    let memory = DeviceMemory::new(link.pd.device(), 8).unwrap();
    assert_refused(Server::bind(folder.path(), &memory), ErrorKind::System, "choose another path");
    memory.store(0, 1_u8).unwrap();
    drop(memory.register(&link.pd, Access::REMOTE_ATOMIC).unwrap());
    let path = folder.path().join("socket");
    assert_refused(Server::bind(&path, &memory), ErrorKind::Unsupported, "would misread");
    assert!(!path.exists());
}

/// An allocation takes adjacent pages of the window, so a probe must leave no gap there.
fn a_table_that_fills_the_window_can_be_used(target: &Target) {
    const PAGE: usize = 4096;
    const TABLE_PAGES: usize = 16;
    let mut link = Link::new(&target.open());
    let device = link.pd.device().clone();
    let pages = DeviceMemory::caps_of(&device).unwrap().window_size / PAGE;
    let _small = Vec::from_iter((TABLE_PAGES..pages).map(|_| DeviceMemory::new(&device, 8).unwrap()));
    let table = DeviceMemory::new(&device, TABLE_PAGES * PAGE).unwrap();
    assert_refused(DeviceMemory::new(&device, 8), ErrorKind::Exhausted, "whole pages");
    assert_eq!(ByteOrder::of_rdma_atomics(&device).unwrap(), Some(ByteOrder::Little));
    let mr = table.register(&link.pd, Access::REMOTE_ATOMIC).unwrap();
    assert_eq!((fetch_add(&mut link, &mr, 0, 1), table.load::<u64>(0).unwrap()), (0, 1));
}

fn a_table_that_fills_the_memory_can_be_used(_: &Target) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    let mut link = Link::new(&Target::emulator("memic-endian=little").open());
    let device = link.pd.device().clone();
    let table = DeviceMemory::new(&device, DeviceMemory::caps_of(&device).unwrap().size).unwrap();
    let (window, server) = (table.map_increment().unwrap(), Server::bind(&path, &table).unwrap());
    window.at::<u64>(0).unwrap().add(7);
    let mr = table.register(&link.pd, Access::REMOTE_ATOMIC).unwrap();
    let client = attach(&server, &path);
    for device in [&device, client.device()] {
        assert_eq!(ByteOrder::of_rdma_atomics(device).unwrap(), Some(ByteOrder::Little));
    }
    assert_eq!((fetch_add(&mut link, &mr, 0, 1), client.load::<u64>(0).unwrap()), (7, 8));
}

fn a_table_can_be_registered_after_others_have_filled_the_memory(_: &Target) {
    for options in ["memic-endian=big", "memic-endian=little"] {
        let target = Target::emulator(options);
        let mut link = Link::new(&target.open());
        let half = DeviceMemory::caps_of(link.pd.device()).unwrap().size / 2;
        let table = DeviceMemory::new(link.pd.device(), half).unwrap();
        let _others = DeviceMemory::new(&target.open(), half).unwrap();
        table.store(0, 100_u64).unwrap();
        let mr = table.register(&link.pd, Access::REMOTE_ATOMIC).unwrap();
        assert_eq!((fetch_add(&mut link, &mr, 0, 1), table.load::<u64>(0).unwrap()), (100, 101));
    }
}

fn a_busy_server_is_waited_for(target: &Target) {
    /// More than the socket's backlog.
    const CALLERS: usize = 140;
    let (folder, memory) = (tempfile::tempdir().unwrap(), DeviceMemory::new(&target.open(), 8).unwrap());
    let path = folder.path().join("socket");
    let server = Server::bind(&path, &memory).unwrap();
    for _ in 0..CALLERS {
        let refused = DeviceMemory::attach(&path, Duration::from_millis(1));
        assert_refused(refused, ErrorKind::TimedOut, "has not answered");
    }
    thread::scope(|scope| {
        let client = scope.spawn(|| DeviceMemory::attach(&path, PATIENCE));
        thread::sleep(Duration::from_millis(50));
        while !client.is_finished() {
            server.admit(Duration::from_millis(10)).unwrap();
        }
        assert_eq!(client.join().unwrap().unwrap().len(), 8);
    });
}
