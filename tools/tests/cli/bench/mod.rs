//! `devx bench`.

mod bus;
mod loopback;
mod options;
mod output;
mod placement;
mod refusals;
mod remote;

use tempfile::TempDir;

use crate::server::Server;
use crate::{Run, devx};

/// A server, and the link on which a client finds its adapter.
struct Site {
    server: Server,
    link: String,
    address: String,
    _folder: TempDir,
}

impl Site {
    fn new(options: &str, arguments: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let link = format!("emu:link={}", folder.path().join("link").display());
        let mut server =
            Server::start(&format!("-d {link},{options} bench {arguments} --listen 127.0.0.1:0 --json"));
        Self { address: server.address(), server, link, _folder: folder }
    }

    fn client(&self, options: &str, arguments: &str) -> String {
        format!("-d {},{options} bench {arguments} --connect {} --json", self.link, self.address)
    }

    fn run(self, options: &str, arguments: &str) -> [Run; 2] {
        [devx(&self.client(options, arguments)), self.server.finish()]
    }
}

/// The runs of these arguments in loopback, at a client, and at its server.
fn everywhere(at_server: &str, arguments: &str) -> [Run; 3] {
    let op = arguments.split(' ').next().unwrap();
    let [client, server] = Site::new("", &format!("{op} {at_server}")).run("", arguments);
    [devx(&format!("-d emu bench {arguments} --json")), client, server]
}
