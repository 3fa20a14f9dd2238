//! A server in another process, on the other end of a link.

use std::io::{BufRead, BufReader, Read};
use std::net::{Ipv4Addr, SocketAddr};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use mlx5dv::connection::{Carrier, Connection, Listener, Parameters};
use mlx5dv::{
    Access, CompletionKind, CompletionQueue, ConnectOptions, Device, Endpoint, Pd, Pool, RcQp, Region,
    RemoteRegion, UdQp,
};
use tempfile::TempDir;

pub(crate) const OPTIONS: &str = "DEVX_WIRE_PEER";
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
pub(crate) const DEPTH: usize = 64;
pub(crate) const LONGEST: usize = 4096;

/// Words of the server's region: for fetch-adds, and its own counts of messages that were right and wrong.
pub(crate) const COUNTER: usize = 0;
pub(crate) const RIGHT: usize = 8;
pub(crate) const WRONG: usize = 16;
/// From here on the region is free for WRITEs and READs.
pub(crate) const SCRATCH: usize = 64;

/// What the SEND of this number holds. Some take several packets.
pub(crate) fn message(number: u64) -> Vec<u8> {
    let len = if number % 16 == 1 { 2500 } else { 8 + number as usize % 100 };
    number.to_le_bytes().into_iter().cycle().take(len).collect()
}

fn options() -> ConnectOptions {
    let mut options = ConnectOptions::default();
    options.ack_timeout = Duration::from_millis(2);
    options
}

/// One adapter, with an RC and a UD queue pair.
pub(crate) struct Host {
    pub(crate) pd: Pd,
    pub(crate) cq: CompletionQueue,
    pub(crate) rc: RcQp,
    pub(crate) ud: UdQp,
    pub(crate) pool: Pool,
}

impl Host {
    fn new(options: &str) -> Self {
        let device = Device::open(&format!("emu:{options}")).unwrap();
        let (pd, mut cq) = (Pd::new(&device).unwrap(), CompletionQueue::new(&device, 2048).unwrap());
        let (rc, ud) =
            (RcQp::new(&pd, &mut cq).unwrap(), UdQp::builder(&pd).receive_depth(8).create(&mut cq).unwrap());
        Self { pool: Pool::new(&pd, 8 * DEPTH, LONGEST).unwrap(), pd, cq, rc, ud }
    }
}

/// Checks the SENDs that come, until it is killed or its parent ends.
pub(crate) fn serve(options: &str) {
    std::thread::spawn(|| std::process::exit(std::io::stdin().read(&mut [0]).map_or(1, |_| 0)));
    let Host { pd, mut cq, mut rc, mut ud, pool } = Host::new(options);
    let region = Region::new(&pd, SCRATCH + LONGEST, Access::REMOTE).unwrap();
    (0..4 * DEPTH).for_each(|_| rc.post_receive(0, pool.take().unwrap()).unwrap());
    (0..8).for_each(|_| ud.post_receive(0, pool.take().unwrap()).unwrap());
    let mut listener = Listener::bind(Carrier::Tcp, (Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    println!("{}", listener.local_addr());
    let offer =
        [&region.remote().to_bytes()[..], &rc.endpoint().to_bytes(), &ud.endpoint().to_bytes()].concat();
    let parameters = Parameters::default().options(&self::options()).private_data(&offer).timeout(PATIENCE);
    let _connection = listener.wait(PATIENCE).unwrap().unwrap().accept(&mut rc, &parameters).unwrap();
    let mut number = 0;
    while let Ok(received) = cq.wait_asleep(Duration::MAX) {
        if received.qpn() == ud.number() {
            continue;
        }
        if received.kind() == CompletionKind::Receive {
            let count = if received.data() == message(number) { RIGHT } else { WRONG };
            region.store(count, region.load(count).unwrap() + 1).unwrap();
            number += 1;
        }
        rc.post_receive(0, received.into_buffer().unwrap()).unwrap();
    }
}

/// The server's process, which is killed on drop.
pub(crate) struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        self.0.kill().and(self.0.wait()).unwrap();
    }
}

/// A client that is connected to a new server.
pub(crate) struct Session {
    pub(crate) host: Host,
    pub(crate) connection: Connection,
    pub(crate) region: RemoteRegion,
    pub(crate) server_rc: Endpoint,
    pub(crate) server_ud: Endpoint,
    pub(crate) server: Server,
    _folder: TempDir,
}

impl Session {
    /// The options of the two adapters.
    pub(crate) fn new(client: &str, server: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let link = format!("link={}", folder.path().join("link").display());
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.env(OPTIONS, format!("{link},{server}")).stdin(Stdio::piped()).stdout(Stdio::piped());
        let (mut server, mut line) = (Server(command.spawn().unwrap()), String::new());
        BufReader::new(server.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let (address, mut host): (SocketAddr, _) =
            (line.trim().parse().unwrap(), Host::new(&format!("{link},{client}")));
        let parameters = Parameters::default().options(&options()).timeout(PATIENCE);
        let connection = Connection::connect(Carrier::Tcp, address, &mut host.rc, &parameters).unwrap();
        let (region, endpoints) = connection.private_data().split_at(RemoteRegion::BYTES);
        let [server_rc, server_ud] =
            [0, Endpoint::BYTES].map(|at| Endpoint::from_bytes(&endpoints[at..]).unwrap());
        let region = RemoteRegion::from_bytes(region).unwrap();
        assert_ne!(host.rc.endpoint().gid, server_rc.gid);
        Self { host, connection, region, server_rc, server_ud, server, _folder: folder }
    }
}
