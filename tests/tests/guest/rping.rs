//! Our connections, with rdma-core's `rping` on the other end: a program on librdmacm that knows nothing of us.
//!
//! Its client names a buffer, which the server READs, and then another, to which the server WRITEs the same bytes.
//! The server answers each with a message of the same length.

use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use mlx5dv::connection::{Carrier, Connection, Ending, Listener, Parameters};
use mlx5dv::{
    Access, Completion, CompletionKind, CompletionQueue, CqError, Device, ErrorKind, GidSelector, Inline, Pd,
    Pool, RcQp, Region, Remote, Request,
};
use prm_layouts::ids::MemoryKey;

const PATIENCE: Duration = Duration::from_secs(60);
const PINGS: usize = 5;
/// More than the MTU.
const SIZE: usize = 3000;
const ADVERTISEMENT: usize = 16;

struct Rping(Child);

impl Rping {
    fn start(role: &str, address: SocketAddr, pings: usize) -> Self {
        let arguments = format!("{role} -V -a {} -p {} -C {pings} -S {SIZE}", address.ip(), address.port());
        Self(Command::new("rping").args(arguments.split(' ')).stdout(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Rping {
    fn drop(&mut self) {
        self.0.kill().and(self.0.wait()).unwrap();
    }
}

struct End {
    pd: Pd,
    cq: CompletionQueue,
    qp: RcQp,
    pool: Pool,
    address: SocketAddr,
}

impl End {
    fn new(device: &Device) -> Self {
        let (pd, mut cq) = (Pd::new(device).unwrap(), CompletionQueue::new(device, 1024).unwrap());
        let (mut qp, pool) = (RcQp::new(&pd, &mut cq).unwrap(), Pool::new(&pd, 64, SIZE).unwrap());
        (0..32).for_each(|_| qp.post_receive(0, pool.take().unwrap()).unwrap());
        let address = (device.local_address(None, GidSelector::Ipv4).unwrap().gid.gid.ip(), 0).into();
        Self { pd, cq, qp, pool, address }
    }

    fn next(&mut self, kind: CompletionKind) -> Completion {
        std::iter::repeat_with(|| self.cq.wait_asleep(PATIENCE).unwrap())
            .find(|it| it.kind() == kind)
            .unwrap()
    }

    fn send(&mut self, message: &[u8]) {
        self.qp.post(Request::send(Inline(message))).unwrap();
    }

    fn advertise(&mut self, region: &Region) {
        let remote = region.remote();
        self.send(
            &[
                &remote.address.to_be_bytes()[..],
                &remote.key.get().to_be_bytes(),
                &(SIZE as u32).to_be_bytes(),
            ]
            .concat(),
        );
        assert_eq!(self.next(CompletionKind::Receive).data().len(), ADVERTISEMENT);
    }

    fn advertised(&mut self) -> Remote {
        let message = u128::from_be_bytes(self.next(CompletionKind::Receive).data().try_into().unwrap());
        assert_eq!(message as u32, SIZE as u32);
        Remote { address: (message >> 64) as u64, key: MemoryKey::new((message >> 32) as u32) }
    }

    /// Starts a client, and accepts it.
    fn accept(&mut self, pings: usize) -> (Rping, Connection) {
        let mut listener = Listener::bind(Carrier::RdmaCm, self.address).unwrap();
        let client = Rping::start("-c", listener.local_addr(), pings);
        let request = listener.wait(PATIENCE).unwrap().unwrap();
        (client, request.accept(&mut self.qp, &Parameters::default().timeout(PATIENCE)).unwrap())
    }
}

pub fn our_client_pings_a_librdmacm_server(device: &Device) {
    let mut end = End::new(device);
    let address = Listener::bind(Carrier::RdmaCm, end.address).unwrap().local_addr();
    let (mut server, started) = (Rping::start("-s", address, PINGS), Instant::now());
    let connection = loop {
        match Connection::connect(
            Carrier::RdmaCm,
            address,
            &mut end.qp,
            &Parameters::default().timeout(PATIENCE),
        ) {
            Err(error) if error.kind() == ErrorKind::ConnectionRefused && started.elapsed() < PATIENCE => {
                std::thread::sleep(Duration::from_millis(200));
            }
            result => break result.unwrap(),
        }
    };
    let [source, sink] =
        [Access::REMOTE_READ, Access::REMOTE_WRITE].map(|it| Region::new(&end.pd, SIZE, it).unwrap());
    for _ in 0..PINGS {
        // It echoes a C string.
        let text: Vec<u8> = (1..SIZE).map(|_| fastrand::u8(1..)).chain([0]).collect();
        source.write(0, &text).unwrap();
        end.advertise(&source);
        end.advertise(&sink);
        assert_eq!(sink.to_vec(0, SIZE).unwrap(), text);
    }
    connection.disconnect();
    assert!(server.0.wait().unwrap().success());
}

/// The client compares what comes back with what it sent, and says so in its exit status.
pub fn our_server_echoes_a_librdmacm_client(device: &Device) {
    let mut end = End::new(device);
    let (mut client, connection) = end.accept(PINGS);
    assert_eq!(
        (connection.negotiated().initiator_depth, connection.negotiated().responder_resources),
        (1, 1)
    );
    for ping in 0..PINGS {
        let source = end.advertised();
        end.qp.post(Request::read(end.pool.take_len(SIZE).unwrap(), source)).unwrap();
        let text = end.next(CompletionKind::Read).into_buffer().unwrap();
        assert!(text.starts_with(format!("rdma-ping-{ping}: ").as_bytes()));
        end.send(&[0; ADVERTISEMENT]);
        let sink = end.advertised();
        end.qp.post(Request::write(text, sink)).unwrap();
        end.send(&[0; ADVERTISEMENT]);
    }
    assert_eq!(connection.wait_for_ending(PATIENCE).unwrap(), Some(Ending::Disconnected));
    assert!(client.0.wait().unwrap().success());
}

pub fn killing_a_librdmacm_client_flushes_our_receives(device: &Device) {
    let mut end = End::new(device);
    let (client, connection) = end.accept(1);
    end.advertised();
    drop(client);
    assert!(matches!(end.cq.wait_asleep(PATIENCE), Err(CqError::Failed { error, .. }) if error.is_flush()));
    assert_eq!(connection.check().unwrap_err().kind(), ErrorKind::ConnectionReset);
}
