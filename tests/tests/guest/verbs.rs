//! A plain verbs program's objects, through `rdma-sys`. Closing the context destroys them all.

use std::ffi::CStr;
use std::io;
use std::mem::zeroed;
use std::ptr::{self, NonNull};
use std::time::{Duration, Instant};

use mlx5dv::{Endpoint, Gid, MemoryKey, RemoteRegion};
use prm_layouts::ids::Qpn;
use rdma_sys::*;

pub const MEMORY: usize = 1 << 16;
pub const PORT: u8 = 1;
pub const ALL_ACCESS: u32 = ibv_access_flags::IBV_ACCESS_LOCAL_WRITE.0
    | ibv_access_flags::IBV_ACCESS_REMOTE_WRITE.0
    | ibv_access_flags::IBV_ACCESS_REMOTE_READ.0
    | ibv_access_flags::IBV_ACCESS_REMOTE_ATOMIC.0;

#[track_caller]
pub fn made<T>(pointer: *mut T) -> *mut T {
    assert!(!pointer.is_null(), "{}", io::Error::last_os_error());
    pointer
}

/// The device of this name. The list that it is in is never freed.
pub fn device(name: &str) -> *mut ibv_device {
    // SAFETY: a null pointer ends the list, and each name is a terminated string.
    unsafe {
        let list = made(ibv_get_device_list(ptr::null_mut()));
        let mut devices = (0..).map(|index| made(*list.add(index)));
        devices
            .find(|&device| CStr::from_ptr(ibv_get_device_name(device)).to_bytes() == name.as_bytes())
            .unwrap()
    }
}

/// A context with a PD and one region, which is open to every access.
pub struct Verbs {
    pub context: *mut ibv_context,
    pub pd: *mut ibv_pd,
    pub mr: ibv_mr,
    memory: NonNull<[u8]>,
}

// Throughout, the structures are plain data that may be zero, and every pointer lives as long as the context.
impl Verbs {
    pub fn open() -> Self {
        Self::open_named(&crate::device_name())
    }

    pub fn open_named(name: &str) -> Self {
        let memory = NonNull::from(Box::leak(vec![0u8; MEMORY].into_boxed_slice()));
        // SAFETY: the memory is never freed, and no reference to it is kept.
        unsafe {
            let context = made(ibv_open_device(device(name)));
            let pd = made(ibv_alloc_pd(context));
            let mr = made(ibv_reg_mr(pd, memory.as_ptr().cast(), MEMORY, ALL_ACCESS as i32)).read();
            Self { context, pd, mr, memory }
        }
    }

    /// The place of a GID in the port's table.
    pub fn gid_index(&self, wanted: Gid) -> u8 {
        // SAFETY: the context is open, and any 16 bytes are a GID.
        let has_it = |&index: &u8| unsafe {
            let mut gid: ibv_gid = zeroed();
            ibv_query_gid(self.context, PORT, index.into(), &raw mut gid) == 0 && gid.raw == wanted.0
        };
        (0..=u8::MAX).find(has_it).unwrap_or_else(|| panic!("the port has no GID {wanted}"))
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: the tests touch the memory only while the adapter does not.
        unsafe { (&mut *self.memory.as_ptr())[offset..][..bytes.len()].copy_from_slice(bytes) }
    }

    pub fn read(&self, offset: usize, len: usize) -> Vec<u8> {
        // SAFETY: as for `write`.
        unsafe { self.memory.as_ref()[offset..][..len].to_vec() }
    }

    /// The region's first `len` bytes, for a peer.
    pub fn remote(&self, len: usize) -> RemoteRegion {
        RemoteRegion { address: self.mr.addr as u64, len: len as u64, key: MemoryKey::new(self.mr.rkey) }
    }

    pub fn sge(&self, offset: usize, len: usize) -> ibv_sge {
        ibv_sge { addr: self.mr.addr as u64 + offset as u64, length: len as u32, lkey: self.mr.lkey }
    }

    /// A queue of `slots` slots, of which verbs keeps one free.
    pub fn create_cq(&self, slots: i32) -> *mut ibv_cq {
        // SAFETY: the context is open.
        made(unsafe { ibv_create_cq(self.context, slots - 1, ptr::null_mut(), ptr::null_mut(), 0) })
    }

    /// It signals every request, so Linux has small replies arrive in their CQEs.
    pub fn create_qp(&self, kind: ibv_qp_type::Type, cq: *mut ibv_cq, sends: u32, receives: u32) -> VerbsQp {
        self.create(kind, cq, [sends, receives], true)
    }

    /// Its replies go to memory. libmlx5 copies an atomic's from a CQE as it is, which is big-endian.
    pub fn create_requester(&self, kind: ibv_qp_type::Type) -> VerbsQp {
        self.create(kind, self.create_cq(64), [16, 16], false)
    }

    fn create(
        &self,
        kind: ibv_qp_type::Type,
        cq: *mut ibv_cq,
        [sends, receives]: [u32; 2],
        signals_all: bool,
    ) -> VerbsQp {
        // SAFETY: the attributes are plain data, and name live objects.
        unsafe {
            let mut attributes = ibv_qp_init_attr {
                send_cq: cq,
                recv_cq: cq,
                qp_type: kind,
                sq_sig_all: signals_all.into(),
                ..zeroed()
            };
            attributes.cap = ibv_qp_cap {
                max_send_wr: sends,
                max_recv_wr: receives,
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data: 0,
            };
            VerbsQp { qp: made(ibv_create_qp(self.pd, &raw mut attributes)), cq }
        }
    }
}

impl Drop for Verbs {
    fn drop(&mut self) {
        // SAFETY: nothing of the context is used afterwards.
        unsafe { ibv_close_device(self.context) };
    }
}

/// Valid for as long as the [`Verbs`] that made it.
pub struct VerbsQp {
    pub qp: *mut ibv_qp,
    pub cq: *mut ibv_cq,
}

impl VerbsQp {
    /// Its endpoint, on the same port and GID as `neighbour`.
    pub fn endpoint_beside(&self, mut neighbour: Endpoint) -> Endpoint {
        // SAFETY: the QP is live.
        neighbour.qpn = Qpn::new(unsafe { (*self.qp).qp_num }).unwrap();
        neighbour
    }

    pub fn modify(&self, state: ibv_qp_state::Type, mask: u32, fill: impl FnOnce(&mut ibv_qp_attr)) {
        // SAFETY: the attributes are plain data, and the QP is live.
        unsafe {
            let mut attributes = ibv_qp_attr { qp_state: state, port_num: PORT, ..zeroed() };
            fill(&mut attributes);
            let mask = mask | ibv_qp_attr_mask::IBV_QP_STATE.0;
            assert_eq!(ibv_modify_qp(self.qp, &raw mut attributes, mask as i32), 0, "to state {state}");
        }
    }

    /// Connects RC or UC with the values that `ConnectOptions` has by default.
    pub fn connect(&self, gid_index: u8, first_psn: u32, peer: &Endpoint) {
        use ibv_qp_attr_mask as Mask;
        // SAFETY: the QP is live.
        let is_reliable = unsafe { (*self.qp).qp_type } == ibv_qp_type::IBV_QPT_RC;
        let if_reliable = |mask: Mask| if is_reliable { mask } else { Mask(0) };
        let access = if is_reliable { ALL_ACCESS } else { ibv_access_flags::IBV_ACCESS_REMOTE_WRITE.0 };
        let mask = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS;
        self.modify(ibv_qp_state::IBV_QPS_INIT, mask.0, |to| to.qp_access_flags = access);

        let mask = Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN | Mask::IBV_QP_RQ_PSN;
        let mask = mask | if_reliable(Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER);
        self.modify(ibv_qp_state::IBV_QPS_RTR, mask.0, |to| {
            (to.path_mtu, to.dest_qp_num, to.rq_psn) = (peer.mtu.0.into(), peer.qpn.get(), peer.psn);
            (to.max_dest_rd_atomic, to.min_rnr_timer) = (16, 12);
            (to.ah_attr.port_num, to.ah_attr.dlid) = (PORT, peer.lid);
            if let Some(Gid(raw)) = peer.gid {
                let route = &mut to.ah_attr.grh;
                (route.dgid, route.sgid_index, route.hop_limit) = (ibv_gid { raw }, gid_index, 64);
                to.ah_attr.is_global = 1;
            }
        });

        let mask = Mask::IBV_QP_TIMEOUT
            | Mask::IBV_QP_RETRY_CNT
            | Mask::IBV_QP_RNR_RETRY
            | Mask::IBV_QP_MAX_QP_RD_ATOMIC;
        self.modify(ibv_qp_state::IBV_QPS_RTS, (if_reliable(mask) | Mask::IBV_QP_SQ_PSN).0, |to| {
            (to.timeout, to.retry_cnt, to.rnr_retry, to.sq_psn, to.max_rd_atomic) = (14, 7, 7, first_psn, 16);
        });
    }

    /// Makes a raw packet QP ready to send.
    pub fn start_raw(&self) {
        self.modify(ibv_qp_state::IBV_QPS_INIT, ibv_qp_attr_mask::IBV_QP_PORT.0, |_| {});
        self.modify(ibv_qp_state::IBV_QPS_RTR, 0, |_| {});
        self.modify(ibv_qp_state::IBV_QPS_RTS, 0, |_| {});
    }

    pub fn post_receive(&self, mut sge: ibv_sge) {
        let mut request = ibv_recv_wr { wr_id: 0, next: ptr::null_mut(), sg_list: &raw mut sge, num_sge: 1 };
        // SAFETY: the entry lies in the context's region.
        assert_eq!(unsafe { ibv_post_recv(self.qp, &raw mut request, &mut ptr::null_mut()) }, 0);
    }

    /// Posts one signalled request, and waits for it.
    pub fn run(&self, opcode: ibv_wr_opcode::Type, mut sge: ibv_sge, fill: impl FnOnce(&mut ibv_send_wr)) {
        // SAFETY: the request is plain data, and its entry lies in the context's region.
        unsafe {
            let mut request = ibv_send_wr { opcode, sg_list: &raw mut sge, num_sge: 1, ..zeroed() };
            request.send_flags = ibv_send_flags::IBV_SEND_SIGNALED.0;
            fill(&mut request);
            assert_eq!(ibv_post_send(self.qp, &raw mut request, &mut ptr::null_mut()), 0);
        }
        self.wait();
    }

    /// The next completion, which must be a success.
    pub fn wait(&self) -> ibv_wc {
        self.wait_for(Duration::from_secs(20)).unwrap_or_else(|| panic!("verbs saw no completion"))
    }

    /// Like [`wait`](Self::wait), for one that may never come.
    pub fn wait_for(&self, timeout: Duration) -> Option<ibv_wc> {
        let deadline = Instant::now() + timeout;
        // SAFETY: a completion is plain data, and the CQ is live.
        unsafe {
            let mut completion: ibv_wc = zeroed();
            while ibv_poll_cq(self.cq, 1, &raw mut completion) == 0 {
                if Instant::now() > deadline {
                    return None;
                }
                std::thread::yield_now();
            }
            assert_eq!(completion.status, ibv_wc_status::IBV_WC_SUCCESS);
            Some(completion)
        }
    }
}
