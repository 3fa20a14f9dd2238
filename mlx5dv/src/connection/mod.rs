//! Connects RC and UC queue pairs by IP address and port: listen, connect, accept, reject and disconnect.
//!
//! ```
//! use std::time::Duration;
//!
//! use mlx5dv::connection::{Carrier, Connection, Listener, Parameters};
//! use mlx5dv::{CompletionQueue, Device, Pd, RcQp};
//!
//! let device = Device::open("emu")?;
//! let (pd, mut cq) = (Pd::new(&device)?, CompletionQueue::new(&device, 1024)?);
//! let (mut server, mut client) = (RcQp::new(&pd, &mut cq)?, RcQp::new(&pd, &mut cq)?);
//! let mut listener = Listener::bind(Carrier::Tcp, ([127, 0, 0, 1], 0).into())?;
//! let address = listener.local_addr();
//!
//! let accepting = std::thread::spawn(move || {
//!     let request = listener.wait(Duration::from_secs(5))?.expect("a client");
//!     assert_eq!(request.private_data(), b"hello");
//!     request.accept(&mut server, &Parameters::default().private_data(b"welcome"))
//! });
//! let connection = Connection::connect(Carrier::Tcp, address, &mut client, &Parameters::default().private_data(b"hello"))?;
//! assert_eq!(connection.private_data(), b"welcome");
//! # accepting.join().unwrap()?;
//! # Ok::<(), mlx5dv::Error>(())
//! ```
//!
//! With the feature `tokio`, each step can be awaited: see the module `tokio`.
//!
//! Neither carrier authenticates or encrypts anything. Whoever can reach a listener can connect, name any address
//! for its queue pair, and then try keys against every region of that queue pair's [`Pd`](crate::Pd). So listen
//! only where peers are trusted, and give each client a domain of its own.

mod established;
pub(crate) mod executor;
mod handshake;
mod listener;
mod local_qp;
mod parameters;
mod rdmacm;
mod state;
mod tcp;
mod watcher;

pub use self::established::Connection;
pub use self::listener::{Incoming, Listener};
pub use self::local_qp::Connectable;
pub use self::parameters::{Carrier, Negotiated, Parameters};
pub use self::state::Ending;
