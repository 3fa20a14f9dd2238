//! Connecting by address on tokio, over both carriers.
//!
//! A client that sends its request and then falls silent is a `connect_async` that is no longer polled.

use std::future::poll_fn;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::pin::{Pin, pin};
use std::sync::{Arc, mpsc};
use std::task::Poll;
use std::thread;
use std::time::Duration;

use mlx5dv::connection::{Carrier, Connectable, Connection, Ending, Incoming, Parameters};
use mlx5dv::tokio::AsyncListener;
use mlx5dv::{Device, ErrorKind, Inline, Request, Result};
use prm_layouts::values::QpState;
use tokio::task::{spawn, spawn_blocking, yield_now};

use crate::connections::{ADDRESS, MOMENT, Side, listen, on_both_carriers};
use crate::harness::{IN_PROCESS, KERNEL, PATIENCE, Target, assert_refused};
use crate::link::{next, next_failure};

tests![
    clients_that_send_nothing_hold_up_no_other,
    a_slow_address_lookup_holds_up_no_other_client,
    a_cancelled_lookup_leaks_nothing: IN_PROCESS,
    the_listener_can_be_taken_back,
];

on_both_carriers![
    private_data_is_exchanged_and_data_moves,
    a_rejection_carries_data_and_the_client_can_try_again,
    nobody_listening_is_a_refusal,
    a_silent_server_is_a_timeout,
    a_silent_client_is_a_timeout,
    a_client_that_never_gets_ready_holds_up_no_other,
    a_dropped_connect_tells_the_server_and_can_try_again,
    a_dropped_accept_tells_the_client_and_fails_the_queue_pair,
    every_task_that_awaits_the_end_is_woken,
];

/// Compiles only if every future is `Send`, for any kind of queue pair.
#[expect(dead_code, reason = "checked by the compiler")]
fn futures_are_send(
    mut listener: AsyncListener,
    request: Incoming,
    qp: &mut impl Connectable,
    it: &Connection,
) {
    fn is_send(_: impl Future + Send) {}
    is_send(Connection::connect_async(Carrier::Tcp, listener.local_addr(), qp, &Parameters::default()));
    is_send(request.accept_async(qp, &Parameters::default()));
    is_send(listener.next());
    is_send(it.ended());
}

/// Runs `test` on a runtime with one thread, one blocking thread and no timers, and fails if it hangs.
fn run(target: &Target, carrier: Carrier, test: impl AsyncFnOnce(Device, AsyncListener) + Send + 'static) {
    let (device, (running, finished)) = (target.open(), mpsc::channel::<()>());
    let thread = thread::spawn(move || {
        let _running = running;
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_io().max_blocking_threads(1).build();
        runtime.unwrap().block_on(async {
            let listener = AsyncListener::new(listen(&device, carrier)).unwrap();
            test(device, listener).await;
        });
    });
    assert_ne!(finished.recv_timeout(PATIENCE), Err(mpsc::RecvTimeoutError::Timeout), "the test hangs");
    thread.join().unwrap();
}

/// With no timeout, so that a test cannot pass by waiting for one.
fn unlimited() -> Parameters<'static> {
    Parameters::default().timeout(Duration::MAX)
}

async fn connect(carrier: Carrier, address: SocketAddr, client: &mut Side) -> Result<Connection> {
    Connection::connect_async(carrier, address, &mut client.qp, &unlimited()).await
}

async fn accept(request: Incoming, server: &mut Side) -> Result<Connection> {
    request.accept_async(&mut server.qp, &unlimited()).await
}

/// Polls `future` once. It must not finish.
async fn poll_once(mut future: Pin<&mut impl Future>) {
    assert!(poll_fn(|context| Poll::Ready(future.as_mut().poll(context).is_pending())).await);
}

/// Polls `background`, which must not finish, until `goal` does.
async fn drive_until<T>(mut background: Pin<&mut impl Future>, goal: impl Future<Output = T>) -> T {
    let mut goal = pin!(goal);
    poll_fn(|context| {
        assert!(background.as_mut().poll(context).is_pending());
        goal.as_mut().poll(context)
    })
    .await
}

/// Returns when all that was given to the blocking pool has run.
async fn flush_blocking_pool() {
    spawn_blocking(|| ()).await.unwrap();
}

/// Takes the pool's one thread until the result is dropped, so that an address lookup lasts that long.
fn stall_blocking_pool() -> mpsc::Sender<()> {
    let (release, released) = mpsc::channel();
    spawn_blocking(move || released.recv());
    release
}

/// Polls an accept until it has sent its acceptance.
async fn send_acceptance(mut accepting: Pin<&mut impl Future>) {
    poll_once(accepting.as_mut()).await;
    flush_blocking_pool().await;
    poll_once(accepting).await;
}

/// Connects `client` to a new server in a task. Returns the client's connection, and the server's with its side.
async fn join(
    (device, listener, carrier): (&Device, &mut AsyncListener, Carrier),
    client: &mut Side,
) -> (Connection, Connection, Side) {
    let mut connecting = pin!(connect(carrier, listener.local_addr(), client));
    let request = drive_until(connecting.as_mut(), listener.next()).await.unwrap();
    let mut server = Side::new(device);
    server.post_receive();
    let accepting = spawn(async move { (accept(request, &mut server).await.unwrap(), server) });
    let (near, (far, server)) = (connecting.await.unwrap(), accepting.await.unwrap());
    (near, far, server)
}

fn state(side: &Side) -> QpState {
    side.qp.attributes().unwrap().state
}

fn private_data_is_exchanged_and_data_moves(target: &Target, carrier: Carrier) {
    run(target, carrier, async move |device, mut listener| {
        let (address, mut client, mut server) =
            (listener.local_addr(), Side::new(&device), Side::new(&device));
        client.post_receive();
        let serving = spawn(async move {
            let request = listener.next().await.unwrap();
            assert!(request.private_data().starts_with(b"knock"));
            let connection =
                request.accept_async(&mut server.qp, &unlimited().private_data(b"welcome")).await;
            server.qp.post(Request::send(Inline(b"come in"))).unwrap();
            (connection.unwrap(), server)
        });
        let parameters = unlimited().private_data(b"knock");
        let near = Connection::connect_async(carrier, address, &mut client.qp, &parameters).await.unwrap();
        let (far, _server) = serving.await.unwrap();
        assert!(near.private_data().starts_with(b"welcome") && far.private_data().starts_with(b"knock"));
        assert_eq!((near.peer_addr(), near.negotiated()), (address, far.negotiated()));
        assert_eq!(next(&mut client.cq).data(), b"come in");
    });
}

fn a_rejection_carries_data_and_the_client_can_try_again(target: &Target, carrier: Carrier) {
    run(target, carrier, async move |device, mut listener| {
        let mut client = Side::new(&device);
        {
            let mut connecting = pin!(connect(carrier, listener.local_addr(), &mut client));
            drive_until(connecting.as_mut(), listener.next()).await.unwrap().reject(b"full").unwrap();
            let error = connecting.await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::ConnectionRefused);
            assert!(error.rejection().unwrap().starts_with(b"full"), "{error}");
        }
        join((&device, &mut listener, carrier), &mut client).await;
    });
}

fn nobody_listening_is_a_refusal(target: &Target, carrier: Carrier) {
    run(target, carrier, async move |device, listener| {
        // A TCP socket that is bound and does not listen keeps the port from anyone else.
        let socket =
            rustix::net::socket(rustix::net::AddressFamily::INET, rustix::net::SocketType::STREAM, None)
                .unwrap();
        rustix::net::bind(&socket, &SocketAddr::from((Ipv4Addr::LOCALHOST, 0))).unwrap();
        let socket = TcpStream::from(socket);
        let address =
            if carrier == Carrier::Tcp { socket.local_addr().unwrap() } else { listener.local_addr() };
        drop(listener);
        let error = connect(carrier, address, &mut Side::new(&device)).await.unwrap_err();
        assert_eq!((error.kind(), error.rejection()), (ErrorKind::ConnectionRefused, None), "{error}");
    });
}

fn a_silent_server_is_a_timeout(target: &Target, carrier: Carrier) {
    run(target, carrier, async move |device, listener| {
        let (address, mut client) = (listener.local_addr(), Side::new(&device));
        for timeout in [MOMENT, Duration::ZERO] {
            let parameters = Parameters::default().timeout(timeout);
            let result = Connection::connect_async(carrier, address, &mut client.qp, &parameters).await;
            assert_eq!(result.unwrap_err().kind(), ErrorKind::TimedOut);
        }
        assert_eq!(state(&client), QpState::INIT);
    });
}

fn a_silent_client_is_a_timeout(target: &Target, carrier: Carrier) {
    run(target, carrier, async move |device, mut listener| {
        for timeout in [MOMENT, Duration::ZERO] {
            let (mut client, mut server) = (Side::new(&device), Side::new(&device));
            let mut connecting = pin!(connect(carrier, listener.local_addr(), &mut client));
            let request = drive_until(connecting.as_mut(), listener.next()).await.unwrap();
            let result = request.accept_async(&mut server.qp, &Parameters::default().timeout(timeout)).await;
            assert_refused(result, ErrorKind::TimedOut, "has not answered");
            assert_ne!(state(&server), QpState::RTS);
        }
    });
}

fn a_client_that_never_gets_ready_holds_up_no_other(target: &Target, carrier: Carrier) {
    run(target, carrier, async move |device, mut listener| {
        let (mut silent, mut server) = (Side::new(&device), Side::new(&device));
        let mut connecting = pin!(connect(carrier, listener.local_addr(), &mut silent));
        let request = drive_until(connecting.as_mut(), listener.next()).await.unwrap();
        let mut accepting = pin!(accept(request, &mut server));
        send_acceptance(accepting.as_mut()).await;
        drive_until(accepting.as_mut(), join((&device, &mut listener, carrier), &mut Side::new(&device)))
            .await;

        // The silent client was only slow.
        let _near = connecting.await.unwrap();
        accepting.await.unwrap();
    });
}

fn a_dropped_connect_tells_the_server_and_can_try_again(target: &Target, carrier: Carrier) {
    run(target, carrier, async move |device, mut listener| {
        let (mut client, mut server) = (Side::new(&device), Side::new(&device));
        let mut connecting = Box::pin(connect(carrier, listener.local_addr(), &mut client));
        let request = drive_until(connecting.as_mut(), listener.next()).await.unwrap();
        let mut accepting = pin!(accept(request, &mut server));
        send_acceptance(accepting.as_mut()).await;
        drop(connecting);
        let error = accepting.await.unwrap_err();
        assert!(matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::ConnectionRefused), "{error}");
        assert_eq!(state(&client), QpState::INIT);
        join((&device, &mut listener, carrier), &mut client).await;
    });
}

fn a_dropped_accept_tells_the_client_and_fails_the_queue_pair(target: &Target, carrier: Carrier) {
    run(target, carrier, async move |device, mut listener| {
        let (mut client, mut server) = (Side::new(&device), Side::new(&device));
        server.post_receive();
        let mut connecting = pin!(connect(carrier, listener.local_addr(), &mut client));
        let request = drive_until(connecting.as_mut(), listener.next()).await.unwrap();
        send_acceptance(pin!(accept(request, &mut server))).await;
        assert_eq!(state(&server), QpState::ERR);
        assert!(next_failure(&mut server.cq).0.is_flush());
        // The acceptance is on its way, so the client may connect before it learns the rest.
        if let Ok(connection) = connecting.await {
            connection.ended().await.unwrap();
        }
    });
}

fn every_task_that_awaits_the_end_is_woken(target: &Target, carrier: Carrier) {
    run(target, carrier, async move |device, mut listener| {
        let mut client = Side::new(&device);
        let (near, far, mut server) = join((&device, &mut listener, carrier), &mut client).await;
        poll_once(pin!(far.ended())).await;
        let far = Arc::new(far);
        let tasks = [far.clone(), far.clone()].map(|far| spawn(async move { far.ended().await.unwrap() }));
        yield_now().await;
        assert!(tasks.iter().all(|task| !task.is_finished()));
        near.disconnect();
        for task in tasks {
            assert_eq!(task.await.unwrap(), Ending::Disconnected);
        }
        assert!(next_failure(&mut server.cq).0.is_flush());
        // Once it has ended, the first poll says so.
        let again = poll_fn(|context| Poll::Ready(pin!(far.ended()).poll(context))).await;
        assert!(matches!(again, Poll::Ready(Ok(Ending::Disconnected))));
    });
}

fn clients_that_send_nothing_hold_up_no_other(target: &Target) {
    run(target, Carrier::Tcp, async |device, mut listener| {
        let (address, mut client, mut server) =
            (listener.local_addr(), Side::new(&device), Side::new(&device));
        // Several times what the listener takes in one call, all queued ahead of the request.
        let _silent: Vec<_> = (0..200).map(|_| TcpStream::connect(address).unwrap()).collect();
        let mut connecting = pin!(connect(Carrier::Tcp, address, &mut client));
        drive_until(connecting.as_mut(), spawn_blocking(|| thread::sleep(MOMENT))).await.unwrap();
        let request = drive_until(connecting.as_mut(), listener.next()).await.unwrap();
        let accepting = spawn(async move { accept(request, &mut server).await.map(drop) });
        let _near = connecting.await.unwrap();
        accepting.await.unwrap().unwrap();
    });
}

fn a_slow_address_lookup_holds_up_no_other_client(target: &Target) {
    run(target, Carrier::Tcp, async |device, mut listener| {
        let (address, mut slow, mut server) = (listener.local_addr(), Side::new(&device), Side::new(&device));
        let _stall = stall_blocking_pool();
        {
            let mut connecting = pin!(connect(Carrier::Tcp, address, &mut slow));
            let request = drive_until(connecting.as_mut(), listener.next()).await.unwrap();
            let mut accepting = Box::pin(accept(request, &mut server));

            // The pool is stalled for all, so the other handshake uses the blocking calls.
            let mut other = Side::new(&device);
            let client = thread::spawn(move || {
                Connection::connect(Carrier::Tcp, address, &mut other.qp, &unlimited()).map(drop)
            });
            let request = drive_until(accepting.as_mut(), listener.next()).await.unwrap();
            let _far = request.accept(&mut Side::new(&device).qp, &unlimited()).unwrap();
            client.join().unwrap().unwrap();

            drop(accepting);
            assert_refused(connecting.await, ErrorKind::ConnectionRefused, "has rejected");
        }
        assert_eq!(state(&server), QpState::INIT);

        // The timeout covers the lookup.
        let mut connecting = pin!(connect(Carrier::Tcp, address, &mut slow));
        let request = drive_until(connecting.as_mut(), listener.next()).await.unwrap();
        let result = request.accept_async(&mut server.qp, &Parameters::default().timeout(MOMENT)).await;
        assert_refused(result, ErrorKind::TimedOut, "has not answered");
        assert_refused(connecting.await, ErrorKind::ConnectionRefused, "has rejected");
    });
}

fn a_cancelled_lookup_leaks_nothing(target: &Target) {
    run(target, Carrier::Tcp, async |device, mut listener| {
        let (mut client, mut server, stall) = (Side::new(&device), Side::new(&device), stall_blocking_pool());
        let mut connecting = pin!(connect(Carrier::Tcp, listener.local_addr(), &mut client));
        let request = drive_until(connecting.as_mut(), listener.next()).await.unwrap();
        poll_once(pin!(accept(request, &mut server))).await;
        drop(stall);
        flush_blocking_pool().await;
    });
    assert_eq!(target.adapter().live_objects(), 0);
}

fn the_listener_can_be_taken_back(target: &Target) {
    run(target, Carrier::Tcp, async |device, mut listener| {
        let (address, mut client) = (listener.local_addr(), Side::new(&device));
        poll_once(pin!(listener.next())).await;
        let connecting = pin!(connect(Carrier::Tcp, address, &mut client));
        let mut listener = listener.into_inner();
        let request = drive_until(connecting, spawn_blocking(move || listener.wait(PATIENCE))).await;
        assert_eq!(request.unwrap().unwrap().unwrap().local_addr(), address);
    });
}
