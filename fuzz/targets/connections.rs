//! Endpoints in both their forms, and whatever a client may say to a listener of this process.

#![no_main]

use std::cell::RefCell;
use std::io::Write;
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::time::Duration;

use devx_emulator::host::Adapter;
use mlx5dv::connection::{Carrier, Listener, Parameters};
use mlx5dv::{CompletionQueue, Device, Endpoint, Pd, RcQp};

struct Server {
    adapter: Adapter,
    pd: Pd,
    cq: CompletionQueue,
    listener: Listener,
}

impl Server {
    fn new() -> Self {
        let adapter = Adapter::stepped(&"".parse().unwrap()).unwrap();
        let device = Device::open_emulated(&adapter).unwrap();
        let listener = Listener::bind(Carrier::Tcp, (Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        Self {
            adapter,
            pd: Pd::new(&device).unwrap(),
            cq: CompletionQueue::new(&device, 8).unwrap(),
            listener,
        }
    }

    fn hear(&mut self, input: &[u8]) {
        let before = self.adapter.live_objects();
        let mut client = TcpStream::connect(self.listener.local_addr()).unwrap();
        // A closed socket that lingered would use up the ports.
        rustix::net::sockopt::set_socket_linger(&client, Some(Duration::ZERO)).unwrap();
        client.write_all(input).and_then(|()| client.shutdown(Shutdown::Write)).unwrap();
        for _ in 0..3 {
            if let Some(request) = self.listener.try_next().unwrap() {
                let builder = RcQp::builder(&self.pd).send_depth(2).receive_depth(0);
                drop(request.accept(&mut builder.create(&mut self.cq).unwrap(), &Parameters::default()));
            }
        }
        assert_eq!(self.adapter.live_objects(), before);
    }
}

thread_local!(static SERVER: RefCell<Server> = RefCell::new(Server::new()));

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for endpoint in
        [Endpoint::from_bytes(input).ok(), serde_json::from_slice(input).ok()].into_iter().flatten()
    {
        assert_eq!(Endpoint::from_bytes(&endpoint.to_bytes()).unwrap(), endpoint);
        assert_eq!(
            serde_json::from_str::<Endpoint>(&serde_json::to_string(&endpoint).unwrap()).unwrap(),
            endpoint
        );
    }
    SERVER.with_borrow_mut(|server| server.hear(input));
});
