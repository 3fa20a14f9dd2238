//! A plain verbs program's UD and DC queue pairs and its shared receive queue.

use std::mem::zeroed;
use std::ptr;

use mlx5dv::{DcKey, Endpoint, LocalAddress, MulticastGroup, QKey};
use rdma_sys::ibv_qp_attr_mask as Mask;
use rdma_sys::ibv_qp_state::{IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS};
use rdma_sys::*;

use crate::verbs::{ALL_ACCESS, PORT, Verbs, VerbsQp, made};

/// `struct mlx5dv_qp_init_attr`, for DC.
#[repr(C)]
struct DcAttributes {
    comp_mask: u64,
    create_flags: u64,
    dc_type: u64,
    access_key: u64,
    send_ops_flags: u64,
}

/// The start of `struct mlx5dv_qp_ex`.
#[repr(C)]
struct DirectQp {
    comp_mask: u64,
    wr_set_dc_addr: unsafe extern "C" fn(*mut DirectQp, *mut ibv_ah, u32, u64),
}

#[link(name = "mlx5")]
#[allow(improper_ctypes, reason = "rdma-sys declares some of its structures without a layout")]
unsafe extern "C" {
    fn mlx5dv_create_qp(
        context: *mut ibv_context,
        plain: *mut ibv_qp_init_attr_ex,
        dc: *mut DcAttributes,
    ) -> *mut ibv_qp;
    fn mlx5dv_qp_ex_from_ibv_qp_ex(qp: *mut ibv_qp_ex) -> *mut DirectQp;
}

/// The way from `local` to itself, with the values that `PathOptions` has by default.
fn route(local: &LocalAddress) -> ibv_ah_attr {
    // SAFETY: the attributes are plain data.
    let mut route: ibv_ah_attr = unsafe { zeroed() };
    (route.port_num, route.dlid, route.is_global) = (PORT, local.port.lid, local.is_global.into());
    (route.grh.dgid, route.grh.sgid_index, route.grh.hop_limit) =
        (ibv_gid { raw: local.gid.gid.0 }, local.gid.index, 64);
    route
}

// Throughout, the structures are plain data that may be zero, and every pointer lives as long as the context.
impl Verbs {
    pub fn create_ah(&self, local: &LocalAddress) -> *mut ibv_ah {
        // SAFETY: see above.
        made(unsafe { ibv_create_ah(self.pd, &mut route(local)) })
    }

    /// The way to a peer on RoCE.
    pub fn create_ah_to(&self, gid_index: u8, peer: &Endpoint) -> *mut ibv_ah {
        // SAFETY: see above.
        unsafe {
            let mut route = ibv_ah_attr { port_num: PORT, is_global: 1, ..zeroed() };
            (route.grh.dgid, route.grh.sgid_index, route.grh.hop_limit) =
                (ibv_gid { raw: peer.gid.unwrap().0 }, gid_index, 64);
            made(ibv_create_ah(self.pd, &raw mut route))
        }
    }

    /// A queue whose ring has room for `receives`, and an armed limit.
    pub fn create_srq(&self, receives: u32, limit: u32) -> *mut ibv_srq {
        let mut attr = ibv_srq_attr { max_wr: receives, max_sge: 1, srq_limit: limit };
        let mut attributes =
            ibv_srq_init_attr { srq_context: ptr::null_mut(), attr: ibv_srq_attr { srq_limit: 0, ..attr } };
        // SAFETY: see above.
        unsafe {
            let srq = made(ibv_create_srq(self.pd, &raw mut attributes));
            assert_eq!(ibv_modify_srq(srq, &raw mut attr, ibv_srq_attr_mask::IBV_SRQ_LIMIT.0 as i32), 0);
            srq
        }
    }

    pub fn post_shared(&self, srq: *mut ibv_srq, mut sge: ibv_sge) {
        let mut request = ibv_recv_wr { wr_id: 0, next: ptr::null_mut(), sg_list: &raw mut sge, num_sge: 1 };
        // SAFETY: the entry lies in the context's region.
        assert_eq!(unsafe { ibv_post_srq_recv(srq, &raw mut request, &mut ptr::null_mut()) }, 0);
    }

    pub fn create_ud(&self, sends: u32, receives: u32, key: QKey, first_psn: u32) -> VerbsQp {
        let qp = self.create_qp(ibv_qp_type::IBV_QPT_UD, self.create_cq(256), sends, receives);
        let mask = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_QKEY;
        qp.modify(IBV_QPS_INIT, mask.0, |to| to.qkey = key.get());
        qp.modify(IBV_QPS_RTR, 0, |_| {});
        qp.modify(IBV_QPS_RTS, Mask::IBV_QP_SQ_PSN.0, |to| to.sq_psn = first_psn);
        qp
    }

    fn create_dc(&self, dc_type: u64, key: DcKey, fill: impl FnOnce(&mut ibv_qp_init_attr_ex)) -> VerbsQp {
        const MASK_DC: u64 = 1 << 1;
        const MASK_PD: u32 = 1 << 0;
        let cq = self.create_cq(256);
        let mut dc = DcAttributes {
            comp_mask: MASK_DC,
            create_flags: 0,
            dc_type,
            access_key: key.0,
            send_ops_flags: 0,
        };
        // SAFETY: see above.
        unsafe {
            let mut plain =
                ibv_qp_init_attr_ex { send_cq: cq, recv_cq: cq, pd: self.pd, comp_mask: MASK_PD, ..zeroed() };
            plain.qp_type = ibv_qp_type::IBV_QPT_DRIVER;
            fill(&mut plain);
            VerbsQp { qp: made(mlx5dv_create_qp(self.context, &raw mut plain, &raw mut dc)), cq }
        }
    }

    /// With the values that `ConnectOptions` has by default.
    pub fn create_dct(&self, local: &LocalAddress, srq: *mut ibv_srq, key: DcKey) -> VerbsQp {
        const TARGET: u64 = 1;
        let qp = self.create_dc(TARGET, key, |plain| plain.srq = srq);
        let mask = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS;
        qp.modify(IBV_QPS_INIT, mask.0, |to| to.qp_access_flags = ALL_ACCESS);
        qp.modify(
            IBV_QPS_RTR,
            (Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_MIN_RNR_TIMER).0,
            |to| {
                (to.ah_attr, to.path_mtu, to.min_rnr_timer) =
                    (route(local), local.port.active_mtu.0.into(), 12);
            },
        );
        qp
    }

    /// With the values that `ConnectOptions` has by default.
    pub fn create_dci(&self, local: &LocalAddress, sends: u32, first_psn: u32) -> VerbsQp {
        const INITIATOR: u64 = 2;
        const MASK_SEND_OPS: u32 = 1 << 6;
        const WRITE_SEND_READ_AND_FETCH_ADD: u64 = 1 << 0 | 1 << 2 | 1 << 4 | 1 << 6;
        let qp = self.create_dc(INITIATOR, DcKey(0), |plain| {
            (plain.cap.max_send_wr, plain.cap.max_send_sge) = (sends, 1);
            (plain.comp_mask, plain.send_ops_flags) =
                (plain.comp_mask | MASK_SEND_OPS, WRITE_SEND_READ_AND_FETCH_ADD);
        });
        qp.modify(IBV_QPS_INIT, (Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT).0, |_| {});
        qp.modify(IBV_QPS_RTR, Mask::IBV_QP_PATH_MTU.0, |to| to.path_mtu = local.port.active_mtu.0.into());
        let mask =
            Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY | Mask::IBV_QP_SQ_PSN;
        qp.modify(IBV_QPS_RTS, (mask | Mask::IBV_QP_MAX_QP_RD_ATOMIC).0, |to| {
            (to.timeout, to.retry_cnt, to.rnr_retry, to.sq_psn, to.max_rd_atomic) = (14, 7, 7, first_psn, 16);
        });
        qp
    }
}

/// A request of a DC initiator, with the key and address of the target's memory.
pub enum DcRequest {
    Send,
    Write(u32, u64),
    Read(u32, u64),
    Increment(u32, u64),
}

impl VerbsQp {
    /// Runs `action` with the queue pair attached to a group.
    pub fn while_in(&self, group: &MulticastGroup, action: impl FnOnce()) {
        let (gid, lid) = (ibv_gid { raw: group.gid().0 }, group.endpoint().lid);
        // SAFETY: the QP is live.
        assert_eq!(unsafe { ibv_attach_mcast(self.qp, &raw const gid, lid) }, 0);
        action();
        // SAFETY: as above.
        assert_eq!(unsafe { ibv_detach_mcast(self.qp, &raw const gid, lid) }, 0);
    }

    /// Posts one signalled request of a DC initiator, and waits for it.
    pub fn run_dc(&self, (ah, target, key): (*mut ibv_ah, u32, DcKey), request: DcRequest, sge: ibv_sge) {
        // SAFETY: the QP was made with these operations, and the entry lies in the context's region.
        unsafe {
            let qp = made(ibv_qp_to_qp_ex(self.qp));
            let direct = made(mlx5dv_qp_ex_from_ibv_qp_ex(qp));
            (*qp).wr_start.unwrap()(qp);
            (*qp).wr_flags = ibv_send_flags::IBV_SEND_SIGNALED.0;
            match request {
                DcRequest::Send => (*qp).wr_send.unwrap()(qp),
                DcRequest::Write(rkey, address) => (*qp).wr_rdma_write.unwrap()(qp, rkey, address),
                DcRequest::Read(rkey, address) => (*qp).wr_rdma_read.unwrap()(qp, rkey, address),
                DcRequest::Increment(rkey, address) => {
                    (*qp).wr_atomic_fetch_add.unwrap()(qp, rkey, address, 1)
                }
            }
            ((*direct).wr_set_dc_addr)(direct, ah, target, key.0);
            (*qp).wr_set_sge.unwrap()(qp, sge.lkey, sge.addr, sge.length);
            assert_eq!((*qp).wr_complete.unwrap()(qp), 0);
        }
        self.wait();
    }
}
