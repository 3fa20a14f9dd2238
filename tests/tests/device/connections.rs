//! Connecting by address, over both carriers.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use mlx5dv::connection::{Carrier, Connection, Ending, Incoming, Listener, Parameters};
use mlx5dv::{
    Access, CompletionQueue, ConnectOptions, Device, Error, ErrorKind, GidKind, GidSelector, Inline, Pd,
    Pool, RcQp, Region, RemoteRegion, Request, Result,
};
use prm_layouts::values::{Mtu, QpState};

use crate::harness::{EMULATED, KERNEL, Need, PATIENCE, Target, assert_refused};
use crate::link::{next, next_failure, pattern};

pub(crate) const ADDRESS: Need = Need("an IPv4 address on RoCE", |device| {
    device.local_address(None, GidSelector::Ipv4).is_ok_and(|local| local.gid.kind == GidKind::RoceV2)
});
pub(crate) const MOMENT: Duration = Duration::from_millis(300);

tests![
    the_smaller_mtu_and_the_clients_family_win: EMULATED + ADDRESS,
    junk_and_silence_do_not_stop_a_listener,
    a_server_that_is_not_ours_is_named_as_such,
    a_client_that_dies_is_lost,
    the_owner_of_an_address_is_found: KERNEL + ADDRESS,
];

macro_rules! on_both_carriers {
    ($($test:ident),* $(,)?) => {
        pub(crate) mod tcp {
            use super::*;
            tests![$($test),*];
            $(fn $test(target: &Target) { super::$test(target, Carrier::Tcp) })*
        }
        pub(crate) mod rdmacm {
            use super::*;
            tests![$($test: KERNEL + ADDRESS),*];
            $(fn $test(target: &Target) { super::$test(target, Carrier::RdmaCm) })*
        }
    };
}
pub(crate) use on_both_carriers;

on_both_carriers![
    terms_and_private_data_are_exchanged_and_data_moves,
    a_rejection_carries_data_and_the_client_can_try_again,
    nobody_listening_is_a_refusal,
    a_server_that_never_answers_is_a_timeout,
    disconnecting_flushes_the_peer_and_both_can_start_again,
    too_much_private_data_is_refused,
];

pub(crate) struct Side {
    pd: Pd,
    pub(crate) cq: CompletionQueue,
    pub(crate) qp: RcQp,
}

impl Side {
    pub(crate) fn new(device: &Device) -> Self {
        let (pd, mut cq) = (Pd::new(device).unwrap(), CompletionQueue::new(device, 64).unwrap());
        Self { qp: RcQp::builder(&pd).send_depth(16).receive_depth(16).create(&mut cq).unwrap(), pd, cq }
    }

    pub(crate) fn post_receive(&mut self) {
        self.qp.post_receive(0, Pool::new(&self.pd, 1, 64).unwrap().take().unwrap()).unwrap();
    }
}

pub(crate) fn listen(device: &Device, carrier: Carrier) -> Listener {
    let address = match carrier {
        Carrier::Tcp => Ipv4Addr::LOCALHOST.into(),
        _ => device.local_address(None, GidSelector::Ipv4).unwrap().gid.gid.ip(),
    };
    Listener::bind(carrier, SocketAddr::new(address, 0)).unwrap()
}

/// Connects `client`, and has `answer` answer it on another thread.
fn call<T: Send>(
    (listener, carrier): (&mut Listener, Carrier),
    client: &mut RcQp,
    parameters: Parameters<'_>,
    answer: impl FnOnce(Incoming) -> T + Send,
) -> (Result<Connection>, T) {
    let address = listener.local_addr();
    thread::scope(|scope| {
        let server = scope.spawn(|| answer(listener.wait(PATIENCE).unwrap().unwrap()));
        (Connection::connect(carrier, address, client, &parameters.timeout(PATIENCE)), server.join().unwrap())
    })
}

fn join(listener: (&mut Listener, Carrier), client: &mut RcQp, server: &mut RcQp) -> [Connection; 2] {
    let parameters = Parameters::default().timeout(PATIENCE);
    let (near, far) = call(listener, client, parameters, |request| request.accept(server, &parameters));
    [near.unwrap(), far.unwrap()]
}

fn io_kind(error: Error) -> io::ErrorKind {
    io::Error::from(error).kind()
}

fn terms_and_private_data_are_exchanged_and_data_moves(target: &Target, carrier: Carrier) {
    let device = target.open();
    let (mut listener, mut client, mut server) =
        (listen(&device, carrier), Side::new(&device), Side::new(&device));
    let (region, address) = (Region::new(&server.pd, 8192, Access::REMOTE).unwrap(), listener.local_addr());
    let depths = |initiator_depth, responder_resources| {
        let mut options = ConnectOptions::default();
        (options.initiator_depth, options.responder_resources) = (initiator_depth, responder_resources);
        Parameters::default().options(&options).timeout(PATIENCE)
    };
    client.post_receive();
    let (near, far) =
        call((&mut listener, carrier), &mut client.qp, depths(8, 1).private_data(b"knock"), |request| {
            assert!(request.private_data().starts_with(b"knock") && request.local_addr() == address);
            let connection =
                request.accept(&mut server.qp, &depths(4, 2).private_data(&region.remote().to_bytes()));
            // The server may be the first to speak.
            server.qp.post(Request::send(Inline(b"come in"))).unwrap();
            connection.unwrap()
        });
    let near = near.unwrap();
    assert_eq!(next(&mut client.cq).data(), b"come in");
    assert!(far.private_data().starts_with(b"knock") && near.peer_addr() == address);
    for (connection, qp, expected) in [(&near, &client.qp, (2, 1)), (&far, &server.qp, (1, 2))] {
        let (terms, found) = (connection.negotiated(), qp.attributes().unwrap());
        assert_eq!((terms.initiator_depth, terms.responder_resources), expected);
        assert_eq!(((found.initiator_depth, found.responder_resources), found.mtu), (expected, terms.mtu));
        assert_eq!((connection.ending(), connection.check().is_ok()), (None, true));
    }
    let (remote, message) = (RemoteRegion::from_bytes(near.private_data()).unwrap(), pattern(1, 8192));
    let pool = Pool::new(&client.pd, 9, 8192).unwrap();
    client.qp.post(Request::write(pool.take_copy(&message).unwrap(), remote)).unwrap();
    (0..8).for_each(|_| client.qp.post(Request::read(pool.take_len(8192).unwrap(), remote)).unwrap());
    (0..9).for_each(|_| assert_eq!(next(&mut client.cq).data(), message));
}

fn a_rejection_carries_data_and_the_client_can_try_again(target: &Target, carrier: Carrier) {
    let device = target.open();
    let (mut listener, mut client, mut server) =
        (listen(&device, carrier), Side::new(&device), Side::new(&device));
    let (refused, ()) = call((&mut listener, carrier), &mut client.qp, Parameters::default(), |it| {
        it.reject(b"full").unwrap()
    });
    let error = refused.unwrap_err();
    assert!(error.rejection().unwrap().starts_with(b"full"), "{error}");
    assert_eq!(io_kind(error), io::ErrorKind::ConnectionRefused);
    let (ignored, ()) = call((&mut listener, carrier), &mut client.qp, Parameters::default(), drop);
    assert_eq!(io_kind(ignored.unwrap_err()), io::ErrorKind::ConnectionRefused);
    let _connections = join((&mut listener, carrier), &mut client.qp, &mut server.qp);
    let again = Connection::connect(carrier, listener.local_addr(), &mut client.qp, &Parameters::default());
    assert_refused(again, ErrorKind::InvalidInput, "waits to be connected");
}

fn nobody_listening_is_a_refusal(target: &Target, carrier: Carrier) {
    let device = target.open();
    // A TCP socket that is bound and does not listen keeps the port from anyone else.
    let socket =
        rustix::net::socket(rustix::net::AddressFamily::INET, rustix::net::SocketType::STREAM, None).unwrap();
    rustix::net::bind(&socket, &SocketAddr::from((Ipv4Addr::LOCALHOST, 0))).unwrap();
    let address = match carrier {
        Carrier::Tcp => TcpStream::from(socket.try_clone().unwrap()).local_addr().unwrap(),
        _ => listen(&device, carrier).local_addr(),
    };
    let parameters = Parameters::default().timeout(PATIENCE);
    let error = Connection::connect(carrier, address, &mut Side::new(&device).qp, &parameters).unwrap_err();
    assert_eq!(
        (error.rejection(), io_kind(error.clone())),
        (None, io::ErrorKind::ConnectionRefused),
        "{error}"
    );
}

fn a_server_that_never_answers_is_a_timeout(target: &Target, carrier: Carrier) {
    let device = target.open();
    let (listener, mut client) = (listen(&device, carrier), Side::new(&device));
    for timeout in [MOMENT, Duration::ZERO] {
        let parameters = Parameters::default().timeout(timeout);
        let error =
            Connection::connect(carrier, listener.local_addr(), &mut client.qp, &parameters).unwrap_err();
        assert_eq!(io_kind(error.clone()), io::ErrorKind::TimedOut, "{error}");
    }
    assert_eq!(client.qp.attributes().unwrap().state, QpState::INIT);
}

fn disconnecting_flushes_the_peer_and_both_can_start_again(target: &Target, carrier: Carrier) {
    let device = target.open();
    let (mut listener, mut sides) = (listen(&device, carrier), [(); 2].map(|()| Side::new(&device)));
    let mut stale = Vec::new();
    for leaver in [0, 1, 0] {
        sides.iter_mut().for_each(Side::post_receive);
        let [client, server] = &mut sides;
        let mut connections = Vec::from(join((&mut listener, carrier), &mut client.qp, &mut server.qp));
        // A connection of an earlier life has no hold on the queue pair.
        stale.clear();
        assert_eq!(connections[0].wait_for_ending(Duration::ZERO).unwrap(), None);
        sides.iter().for_each(|side| assert_eq!(side.qp.attributes().unwrap().state, QpState::RTS));
        connections.remove(leaver).disconnect();
        sides.iter_mut().for_each(|side| assert!(next_failure(&mut side.cq).0.is_flush()));
        assert_eq!(connections[0].ending(), Some(Ending::Disconnected));
        assert_eq!(connections[0].wait_for_ending(PATIENCE).unwrap(), Some(Ending::Disconnected));
        assert_eq!(io_kind(connections[0].check().unwrap_err()), io::ErrorKind::ConnectionReset);
        sides.iter_mut().for_each(|side| side.qp.reset().unwrap());
        stale = connections;
    }
}

fn too_much_private_data_is_refused(target: &Target, carrier: Carrier) {
    let device = target.open();
    let (mut listener, mut client, mut server) =
        (listen(&device, carrier), Side::new(&device), Side::new(&device));
    let [asking, answering] =
        if carrier == Carrier::Tcp { [1024; 2] } else { [56, 196] }.map(|len| pattern(2, len + 1));
    let with = |data| Parameters::default().private_data(data).timeout(PATIENCE);
    let refused = Connection::connect(carrier, listener.local_addr(), &mut client.qp, &with(&asking));
    assert_refused(refused, ErrorKind::InvalidInput, "bytes of private data");
    let (near, far) = call((&mut listener, carrier), &mut client.qp, with(&asking[1..]), |it| {
        it.accept(&mut server.qp, &with(&answering[1..]))
    });
    assert_eq!((near.unwrap().private_data(), far.unwrap().private_data()), (&answering[1..], &asking[1..]));
}

fn the_smaller_mtu_and_the_clients_family_win(target: &Target) {
    let device = target.open();
    let (mut listener, mut client, mut server) =
        (listen(&device, Carrier::Tcp), Side::new(&device), Side::new(&device));
    client.qp = RcQp::builder(&client.pd)
        .send_depth(4)
        .receive_depth(0)
        .gid(GidSelector::Ipv6)
        .create(&mut client.cq)
        .unwrap();
    let mut small = ConnectOptions::default();
    small.max_mtu = Mtu::B256;
    let (near, far) = call((&mut listener, Carrier::Tcp), &mut client.qp, Parameters::default(), |request| {
        request.accept(&mut server.qp, &Parameters::default().options(&small))
    });
    let connections = [near.unwrap(), far.unwrap()];
    assert_eq!(connections.each_ref().map(|it| it.negotiated().mtu), [Mtu::B256; 2]);
    assert!(server.qp.local_address().gid.gid.ip().is_ipv6());
    let region = Region::new(&server.pd, 1000, Access::REMOTE).unwrap();
    client
        .qp
        .post(Request::read(Pool::new(&client.pd, 1, 1000).unwrap().take_len(1000).unwrap(), region.remote()))
        .unwrap();
    assert_eq!(next(&mut client.cq).data(), [0; 1000]);
}

fn junk_and_silence_do_not_stop_a_listener(target: &Target) {
    let device = target.open();
    let (mut listener, mut client, mut server) =
        (listen(&device, Carrier::Tcp), Side::new(&device), Side::new(&device));
    let address = listener.local_addr();
    let stranger = |bytes: &[u8]| {
        TcpStream::connect(address).and_then(|mut it| it.write_all(bytes).map(|()| it)).unwrap()
    };
    let silent: Vec<_> = (0..100).map(|_| stranger(b"")).collect();
    let _others = [
        &b"GET / HTTP/1.1\r\n\r\n"[..],
        b"DVXC\x01\x01\xff\xff",
        b"DVXC\x01\x01\x00\x40half",
        b"DVXC\x01\x04\0\0",
    ]
    .map(stranger);
    drop(stranger(b"DV"));
    let mut newer = stranger(b"DVXC\x02\x01\0\0");
    assert!(listener.wait(MOMENT).unwrap().is_none());
    let _connections = join((&mut listener, Carrier::Tcp), &mut client.qp, &mut server.qp);
    let mut answer = Vec::new();
    newer.read_to_end(&mut answer).unwrap();
    assert_eq!(answer, b"DVXC\x01\x03\0\0");
    assert_eq!((&silent[0]).read(&mut [0]).unwrap(), 0, "the oldest stranger is dropped");
}

fn a_server_that_is_not_ours_is_named_as_such(target: &Target) {
    let (mut client, socket) =
        (Side::new(&target.open()), TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
    for (answer, kind, words) in [
        (&b"220 ready\r\n"[..], ErrorKind::Protocol, "does not speak"),
        (b"DVXC\x07\x03\0\0", ErrorKind::Protocol, "version 7"),
        (b"DVXC", ErrorKind::ConnectionReset, "during the handshake"),
    ] {
        thread::scope(|scope| {
            scope.spawn(|| {
                let (mut stream, _) = socket.accept().unwrap();
                stream.read_exact(&mut [0; 42]).and(stream.write_all(answer)).unwrap();
            });
            let parameters = Parameters::default().timeout(PATIENCE);
            assert_refused(
                Connection::connect(Carrier::Tcp, socket.local_addr().unwrap(), &mut client.qp, &parameters),
                kind,
                words,
            );
        });
    }
}

/// The test plays the client by hand, and closes its socket as the kernel would for a process that is killed.
fn a_client_that_dies_is_lost(target: &Target) {
    let device = target.open();
    let (mut listener, client) = (listen(&device, Carrier::Tcp), Side::new(&device));
    let request = [&b"DVXC\x01\x01\0\x22"[..], &client.qp.endpoint().to_bytes(), &[1, 1]].concat();
    let mut attempt = |then: &[u8], timeout| {
        let (mut server, mut stream) =
            (Side::new(&device), TcpStream::connect(listener.local_addr()).unwrap());
        server.post_receive();
        stream.write_all(&[&request, then].concat()).unwrap();
        let incoming = listener.wait(PATIENCE).unwrap().unwrap();
        let accepted = incoming.accept(&mut server.qp, &Parameters::default().timeout(timeout));
        drop(stream);
        assert!(next_failure(&mut server.cq).0.is_flush());
        accepted
    };
    assert_refused(attempt(b"", MOMENT), ErrorKind::TimedOut, "has not answered");
    let connection = attempt(b"DVXC\x01\x04\0\0", PATIENCE).unwrap();
    assert_eq!(connection.ending(), Some(Ending::Lost));
    assert_refused(connection.check(), ErrorKind::ConnectionReset, "has died");
}

fn the_owner_of_an_address_is_found(target: &Target) {
    let device = target.open();
    let own = device.local_address(None, GidSelector::Ipv4).unwrap();
    let address = own.gid.gid.ip();
    for (found, local) in [Device::owning(address).unwrap(), Device::toward((address, 1).into()).unwrap()] {
        assert_eq!(
            (found.name(), local.port.number, local.gid),
            (device.name(), own.port.number, own.gid.clone())
        );
    }
    assert_refused(
        Device::owning(Ipv4Addr::LOCALHOST.into()),
        ErrorKind::NotFound,
        "has the address 127.0.0.1",
    );
}
