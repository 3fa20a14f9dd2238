//! Device memory that other processes attach to, or that peers reach by RDMA atomics.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::thread;
use std::time::Duration;

use mlx5dv::memic::{ByteOrder, DeviceMemory, MemicOp, Server};
use mlx5dv::{Access, ErrorKind, Request};

use crate::harness::{IN_PROCESS, Need, PATIENCE, Target, assert_refused};
use crate::link::{Link, next};

const COUNTERS: Need = Need("8-byte increments", |device| {
    DeviceMemory::caps_of(device).is_ok_and(|caps| caps.widths(MemicOp::Increment).contains(8))
});

tests![
    the_host_sets_and_reads_a_counter_of_rdma_atomics: COUNTERS,
    clients_share_a_counter_and_outlive_the_server: COUNTERS,
    the_socket_is_the_owners_and_replaces_only_a_dead_one: COUNTERS,
    attaching_to_something_else_says_so,
    atomics_and_operations_mix_only_in_one_byte_order: IN_PROCESS,
];

fn attach(server: &Server, path: &Path) -> DeviceMemory {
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
    let mut clients = [(); 3].map(|()| attach(&server, &path));
    assert_eq!((clients[0].len(), clients[0].byte_order()), (100, memory.byte_order()));
    assert_refused(clients[0].store_exclusive::<u8>(0, 1), ErrorKind::InvalidInput, "other processes share");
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
    assert_refused(memory.map_increment(), ErrorKind::Unsupported, cause);
    assert_refused(Server::bind(&path, &memory), ErrorKind::Unsupported, cause);
    drop(mr);
    let _window = memory.map_test_and_set().unwrap();
    assert_refused(memory.register(&link.pd, Access::REMOTE), ErrorKind::Unsupported, cause);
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
