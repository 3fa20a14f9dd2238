//! librdmacm, opened at run time. It is given only a QP number, so this library makes the state transitions.

use std::ffi::{CStr, c_int, c_void};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::OnceLock;
use std::time::Duration;

use devx_cmds::Errno;
use prm_layouts::ids::Qpn;
use rustix::net::SocketAddrAny;

use super::libmlx5::symbols::{Loaded, symbols};
use super::libmlx5::sys::*;
use super::libmlx5::{made, status, text};
use super::{Answer, Refusal};
use crate::error::Result;

const RDMACM: &str = "librdmacm.so.1";
const BACKLOG: c_int = 1024;

// Versions are those of librdmacm.map.
symbols! {
    RDMACM c"RDMACM_1.0" 12 {
        fn rdma_create_event_channel() -> *mut rdma_event_channel;
        fn rdma_destroy_event_channel(channel: *mut rdma_event_channel);
        fn rdma_create_id(
            channel: *mut rdma_event_channel, id: *mut *mut rdma_cm_id, context: *mut c_void, space: rdma_port_space
        ) -> c_int;
        fn rdma_destroy_id(id: *mut rdma_cm_id) -> c_int;
        fn rdma_migrate_id(id: *mut rdma_cm_id, channel: *mut rdma_event_channel) -> c_int;
        fn rdma_bind_addr(id: *mut rdma_cm_id, address: *mut sockaddr) -> c_int;
        fn rdma_listen(id: *mut rdma_cm_id, backlog: c_int) -> c_int;
        fn rdma_resolve_addr(id: *mut rdma_cm_id, from: *mut sockaddr, to: *mut sockaddr, millis: c_int) -> c_int;
        fn rdma_resolve_route(id: *mut rdma_cm_id, millis: c_int) -> c_int;
        fn rdma_connect(id: *mut rdma_cm_id, parameters: *mut rdma_conn_param) -> c_int;
        fn rdma_accept(id: *mut rdma_cm_id, parameters: *mut rdma_conn_param) -> c_int;
        fn rdma_reject(id: *mut rdma_cm_id, data: *const c_void, len: u8) -> c_int;
        fn rdma_disconnect(id: *mut rdma_cm_id) -> c_int;
        fn rdma_get_cm_event(channel: *mut rdma_event_channel, event: *mut *mut rdma_cm_event) -> c_int;
        fn rdma_ack_cm_event(event: *mut rdma_cm_event) -> c_int;
    }
    RDMACM c"RDMACM_1.2" 23 {
        fn rdma_establish(id: *mut rdma_cm_id) -> c_int;
        fn rdma_init_qp_attr(id: *mut rdma_cm_id, attributes: *mut ibv_qp_attr, mask: *mut c_int) -> c_int;
    }
}

impl Symbols {
    /// Loads the library, once for the process.
    fn get() -> Result<&'static Self> {
        static SYMBOLS: OnceLock<Result<Symbols>> = OnceLock::new();
        let load = || {
            let library =
                Loaded::open(RDMACM, "librdmacm1 on Debian and Ubuntu, librdmacm on Fedora and RHEL")?;
            let symbols = Self::bind(|_| library);
            let gap = symbols.missing().next();
            gap.map_or(Ok(symbols), |gap| Err(gap.of("use the connection manager")))
        };
        SYMBOLS.get_or_init(load).as_ref().map_err(Clone::clone)
    }
}

/// An `rdma_conn_param`: what a request or an acceptance tells the peer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ConnParam<'a> {
    pub(crate) qpn: Qpn,
    pub(crate) has_shared_receives: bool,
    pub(crate) initiator_depth: u8,
    pub(crate) responder_resources: u8,
    pub(crate) retry_count: u8,
    pub(crate) rnr_retry: u8,
    /// Of 255 bytes at most.
    pub(crate) private_data: &'a [u8],
}

impl ConnParam<'_> {
    fn to_raw(self) -> rdma_conn_param {
        rdma_conn_param {
            private_data: self.private_data.as_ptr().cast(),
            private_data_len: self.private_data.len() as u8,
            responder_resources: self.responder_resources,
            initiator_depth: self.initiator_depth,
            flow_control: 1,
            retry_count: self.retry_count,
            rnr_retry_count: self.rnr_retry,
            srq: self.has_shared_receives.into(),
            qp_num: self.qpn.get(),
        }
    }
}

/// A copy of an `rdma_cm_event`. The kernel has swapped the peer's two depths, so they are this end's limits.
pub(crate) struct Event {
    pub(crate) kind: rdma_cm_event_type,
    /// A negated error number; of a rejection, the reason that InfiniBand gives.
    pub(crate) status: c_int,
    pub(crate) private_data: Vec<u8>,
    pub(crate) initiator_depth: u8,
    pub(crate) responder_resources: u8,
    /// The identifier of a new request.
    pub(crate) new_id: Option<Id>,
}

/// An `rdma_event_channel` that does not block.
struct Channel(&'static Symbols, NonNull<rdma_event_channel>);

impl Channel {
    fn new(symbols: &'static Symbols) -> Answer<Self> {
        // SAFETY: the call takes nothing.
        let channel = Self(symbols, made(unsafe { symbols.rdma_create_event_channel()? })?);
        rustix::io::ioctl_fionbio(&channel, true).map_err(|errno| Errno(errno.raw_os_error()))?;
        Ok(channel)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the channel lives.
        unsafe { BorrowedFd::borrow_raw(self.1.as_ref().fd) }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: its one identifier, if it had any, has been destroyed.
        let _ = unsafe { self.0.rdma_destroy_event_channel(self.1.as_ptr()) };
    }
}

/// An `rdma_cm_id` for reliable connections, with an event channel of its own.
pub(crate) struct Id {
    id: *mut rdma_cm_id,
    channel: Channel,
}

// SAFETY: librdmacm lets any thread use an identifier, and read its channel while another disconnects it.
unsafe impl Send for Id {}
// SAFETY: as above.
unsafe impl Sync for Id {}

fn millis(timeout: Duration) -> c_int {
    timeout.as_millis().clamp(1, c_int::MAX as u128) as c_int
}

impl Id {
    pub(crate) fn new() -> Result<Self> {
        let (symbols, mut id) = (Symbols::get()?, ptr::null_mut());
        let channel = Channel::new(symbols).and_then(|channel| {
            // SAFETY: the channel is live, and the call writes one pointer.
            let code = unsafe {
                symbols.rdma_create_id(channel.1.as_ptr(), &raw mut id, ptr::null_mut(), RDMA_PS_TCP)?
            };
            status(code).map(|()| channel)
        });
        channel.map(|channel| Self { id, channel }).map_err(|refusal| {
            let advice =
                "it needs an RDMA adapter, `modprobe rdma_ucm`, and access to /dev/infiniband/rdma_cm";
            refusal.of("open the connection manager").with_advice(advice)
        })
    }

    fn symbols(&self) -> &'static Symbols {
        self.channel.0
    }

    pub(crate) fn listen(&mut self, address: SocketAddr) -> Answer {
        let address = SocketAddrAny::from(address);
        // SAFETY: the identifier is live, and pointer arguments are only read during the call.
        unsafe {
            status(self.symbols().rdma_bind_addr(self.id, address.as_ptr().cast_mut().cast())?)?;
            status(self.symbols().rdma_listen(self.id, BACKLOG)?)
        }
    }

    pub(crate) fn resolve_address(
        &mut self,
        from: Option<SocketAddr>,
        to: SocketAddr,
        timeout: Duration,
    ) -> Answer {
        let (from, to) = (from.map(SocketAddrAny::from), SocketAddrAny::from(to));
        let pointer = |address: &SocketAddrAny| address.as_ptr().cast_mut().cast();
        let from = from.as_ref().map_or(ptr::null_mut(), pointer);
        // SAFETY: the identifier is live, and pointer arguments are only read during the call.
        status(unsafe { self.symbols().rdma_resolve_addr(self.id, from, pointer(&to), millis(timeout))? })
    }

    pub(crate) fn resolve_route(&mut self, timeout: Duration) -> Answer {
        // SAFETY: the identifier is live, and pointer arguments are only read during the call.
        status(unsafe { self.symbols().rdma_resolve_route(self.id, millis(timeout))? })
    }

    pub(crate) fn connect(&mut self, param: &ConnParam<'_>) -> Answer {
        // SAFETY: the identifier is live, and pointer arguments are only read during the call.
        status(unsafe { self.symbols().rdma_connect(self.id, &mut param.to_raw())? })
    }

    pub(crate) fn accept(&mut self, param: &ConnParam<'_>) -> Answer {
        // SAFETY: the identifier is live, and pointer arguments are only read during the call.
        status(unsafe { self.symbols().rdma_accept(self.id, &mut param.to_raw())? })
    }

    /// `data` has 255 bytes at most.
    pub(crate) fn reject(&mut self, data: &[u8]) -> Answer {
        // SAFETY: the identifier is live, and pointer arguments are only read during the call.
        status(unsafe { self.symbols().rdma_reject(self.id, data.as_ptr().cast(), data.len() as u8)? })
    }

    pub(crate) fn establish(&mut self) -> Answer {
        // SAFETY: the identifier is live, and pointer arguments are only read during the call.
        status(unsafe { self.symbols().rdma_establish(self.id)? })
    }

    pub(crate) fn disconnect(&self) -> Answer {
        // SAFETY: the identifier is live, and pointer arguments are only read during the call.
        status(unsafe { self.symbols().rdma_disconnect(self.id)? })
    }

    /// `rdma_init_qp_attr`: the attributes of a verbs QP's transition to `state`.
    pub(crate) fn attributes(&self, state: ibv_qp_state) -> Answer<ibv_qp_attr> {
        let (mut attributes, mut mask) = (ibv_qp_attr { qp_state: state, ..Default::default() }, 0);
        // SAFETY: the structure is the header's.
        status(unsafe { self.symbols().rdma_init_qp_attr(self.id, &raw mut attributes, &raw mut mask)? })?;
        Ok(attributes)
    }

    /// The RDMA name and the port of the adapter that the kernel has chosen, once it has.
    pub(crate) fn adapter(&self) -> Option<(String, u8)> {
        // SAFETY: a context that is not null is open while the identifier lives, and keeps its device alive.
        unsafe { Some((text(&(*(*self.id).verbs.as_ref()?.device).name), (*self.id).port_num)) }
    }

    /// This end's address and the peer's, where they are known.
    pub(crate) fn addresses(&self) -> [Option<SocketAddr>; 2] {
        // SAFETY: both are whole, initialised structures of the size that is given.
        unsafe {
            let both = &(*self.id).route.addr;
            [&both.__bindgen_anon_1.src_storage, &both.__bindgen_anon_2.dst_storage].map(|address| {
                SocketAddrAny::read(ptr::from_ref(address).cast(), size_of_val(address) as u32)
                    .try_into()
                    .ok()
            })
        }
    }

    /// The next event, if there is one.
    pub(crate) fn event(&self) -> Answer<Option<Event>> {
        let (symbols, mut event) = (self.symbols(), ptr::null_mut());
        // SAFETY: the call writes one pointer.
        match status(unsafe { symbols.rdma_get_cm_event(self.channel.1.as_ptr(), &raw mut event)? }) {
            Err(Refusal::Errno(Errno::EAGAIN)) => return Ok(None),
            result => result?,
        }
        // SAFETY: the event and its data are valid until it is acknowledged. On a reliable connection its
        // parameters are these, or zeros. A request's identifier is new, and ours.
        unsafe {
            let rdma_cm_event { id, event: kind, status, param, .. } = *event;
            let rdma_conn_param {
                private_data, private_data_len, initiator_depth, responder_resources, ..
            } = param.conn;
            let data = ptr::slice_from_raw_parts(private_data.cast::<u8>(), private_data_len.into());
            let private_data = data.as_ref().unwrap_or_default().to_vec();
            symbols.rdma_ack_cm_event(event)?;
            let new_id = (kind == RDMA_CM_EVENT_CONNECT_REQUEST).then(|| self.adopt(id)).transpose()?;
            Ok(Some(Event { kind, status, private_data, initiator_depth, responder_resources, new_id }))
        }
    }

    /// Moves a request's identifier from this one's channel to a new one, or else destroys it.
    ///
    /// # Safety
    /// `id` is live, and nothing else uses it.
    unsafe fn adopt(&self, id: *mut rdma_cm_id) -> Answer<Self> {
        let symbols = self.symbols();
        let adopted = Channel::new(symbols).and_then(|channel| {
            // SAFETY: the caller vouches for the identifier.
            status(unsafe { symbols.rdma_migrate_id(id, channel.1.as_ptr())? }).map(|()| Self { id, channel })
        });
        // SAFETY: as above.
        adopted.inspect_err(|_| _ = unsafe { symbols.rdma_destroy_id(id) })
    }
}

impl AsFd for Id {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        // SAFETY: all its events have been acknowledged, and it is not used again.
        let _ = unsafe { self.symbols().rdma_destroy_id(self.id) };
    }
}

impl ibv_global_route {
    pub(crate) fn dgid_bytes(&self) -> [u8; 16] {
        // SAFETY: any 16 bytes are a GID.
        unsafe { self.dgid.raw }
    }
}
