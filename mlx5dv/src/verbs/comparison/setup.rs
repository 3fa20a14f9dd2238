//! Makes and connects the verbs objects of a [`Loopback`](super::Loopback).

use std::ffi::c_int;
use std::ptr::null_mut;

use prm_layouts::ids::Qpn;

use super::Sizes;
use crate::address::{ConnectOptions, Endpoint, path};
use crate::backend::Answer;
use crate::backend::libmlx5::symbols::Symbols;
use crate::backend::libmlx5::sys::*;
use crate::backend::libmlx5::{address_attributes, extended_op, made, status};
use crate::device::LocalAddress;
use crate::error::Result;
use crate::memory::{Pd, Region};
use crate::verbs::objects::libmlx5;

/// Those that have not been made yet are null.
pub(super) struct Objects {
    pub(super) initiator: *mut ibv_qp_ex,
    pub(super) target: *mut ibv_qp,
    pub(super) cq: *mut ibv_cq,
    /// A thread domain, and a parent domain that holds it, take the locks off a queue pair.
    parent_domain: *mut ibv_pd,
    thread_domain: *mut ibv_td,
    context: *mut ibv_context,
    symbols: &'static Symbols,
    pd: Pd,
    pub(super) region: Region,
}

impl Objects {
    pub(super) fn new(region: &Region, local: &LocalAddress, sizes: Sizes) -> Result<Self> {
        let pd = region.mr().pd();
        let backend = libmlx5(pd.device())?;
        let mut objects = Self {
            initiator: null_mut(),
            target: null_mut(),
            cq: null_mut(),
            parent_domain: null_mut(),
            thread_domain: null_mut(),
            context: backend.context,
            symbols: backend.symbols,
            pd: pd.clone(),
            region: region.clone(),
        };
        objects.create(sizes).map_err(|refusal| refusal.of("create queues through verbs"))?;
        let initiator = objects.initiator.cast::<ibv_qp>();
        objects.connect(initiator, objects.target, local)?;
        objects.connect(objects.target, initiator, local)?;
        Ok(objects)
    }

    fn create(&mut self, sizes: Sizes) -> Answer {
        let context = self.context;
        // SAFETY: the context and the PD are live, and each structure is the header's.
        unsafe {
            self.thread_domain =
                made(extended_op!(context, alloc_td)?(context, &mut Default::default()))?.as_ptr();
            let (pd, td) = (self.pd.handle().pointer(), self.thread_domain);
            let mut domain = ibv_parent_domain_init_attr { pd, td, ..Default::default() };
            self.parent_domain =
                made(extended_op!(context, alloc_parent_domain)?(context, &raw mut domain))?.as_ptr();
            let mut cq = ibv_cq_init_attr_ex {
                cqe: sizes.sends + sizes.receives,
                comp_mask: IBV_CQ_INIT_ATTR_MASK_FLAGS,
                flags: IBV_CREATE_CQ_ATTR_SINGLE_THREADED,
                ..Default::default()
            };
            self.cq = made(extended_op!(context, create_cq_ex)?(context, &raw mut cq))?.as_ptr().cast();

            let has_atomics = self.pd.device().atomics().mode().is_some();
            let atomics = if has_atomics { IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD } else { 0 };
            let (cq, pd) = (self.cq, self.parent_domain);
            let create_qp = |max_send_wr, max_recv_wr, max_inline_data| {
                let mut qp = ibv_qp_init_attr_ex {
                    send_cq: cq,
                    recv_cq: cq,
                    cap: ibv_qp_cap {
                        max_send_wr,
                        max_recv_wr,
                        max_send_sge: 1,
                        max_recv_sge: 1,
                        max_inline_data,
                    },
                    qp_type: IBV_QPT_RC,
                    comp_mask: IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                    pd,
                    send_ops_flags: (IBV_QP_EX_WITH_SEND
                        | IBV_QP_EX_WITH_RDMA_WRITE
                        | IBV_QP_EX_WITH_RDMA_READ
                        | atomics)
                        .into(),
                    ..Default::default()
                };
                made(extended_op!(context, create_qp_ex)?(context, &raw mut qp)).map(|qp| qp.as_ptr())
            };
            self.target = create_qp(1, sizes.receives, 0)?;
            // With send operations, the structure is an `ibv_qp_ex` that starts with the `ibv_qp`.
            self.initiator = create_qp(sizes.sends, 0, sizes.inline_bytes)?.cast();
        }
        Ok(())
    }

    /// Uses the same values as our own queue pairs do by default.
    fn connect(&self, qp: *mut ibv_qp, peer: *mut ibv_qp, local: &LocalAddress) -> Result<()> {
        let (options, caps) = (ConnectOptions::default(), self.pd.device().caps().general());
        // SAFETY: both queue pairs are live.
        let peer = Endpoint::of(local, Qpn::new(unsafe { (*peer).qp_num })?, 0);
        let reads = |wanted: usize, log_limit: u8| wanted.min(crate::device::limit_of(log_limit)) as u8;
        let mut attributes = ibv_qp_attr {
            port_num: local.port.number,
            qp_access_flags: IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
            ah_attr: address_attributes(&path::route(local, &peer, &options.path)?),
            path_mtu: peer.mtu.0.into(),
            dest_qp_num: peer.qpn.get(),
            max_dest_rd_atomic: reads(options.responder_resources, caps.log_max_ra_res_qp()),
            max_rd_atomic: reads(options.initiator_depth, caps.log_max_ra_req_qp()),
            min_rnr_timer: options.min_rnr_timer,
            timeout: options.ack_timeout_code(),
            retry_cnt: options.retry_count,
            rnr_retry: options.rnr_retry,
            ..Default::default()
        };
        let receiving = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
        let sending = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN;
        for (state, mask) in [
            (IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
            (IBV_QPS_RTR, receiving | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER),
            (IBV_QPS_RTS, sending | IBV_QP_MAX_QP_RD_ATOMIC),
        ] {
            attributes.qp_state = state;
            // SAFETY: the queue pair is live, and the structure is the header's.
            let code = unsafe {
                self.symbols.ibv_modify_qp(qp, &raw mut attributes, (mask | IBV_QP_STATE) as c_int)
            };
            code.and_then(status).map_err(|refusal| refusal.of("connect a queue pair through verbs"))?;
        }
        Ok(())
    }

    /// Stops at the first refusal, as the rest is then still in use.
    fn destroy(&mut self) -> Answer {
        fn each<T>(object: *mut T, destroy: impl FnOnce(*mut T) -> Answer<c_int>) -> Answer {
            if object.is_null() { Ok(()) } else { destroy(object).and_then(status) }
        }
        // SAFETY: each object is live, is ours, and goes before those that it uses.
        unsafe {
            each(self.initiator.cast(), |qp| self.symbols.ibv_destroy_qp(qp))?;
            each(self.target, |qp| self.symbols.ibv_destroy_qp(qp))?;
            each(self.cq, |cq| self.symbols.ibv_destroy_cq(cq))?;
            each(self.parent_domain, |pd| self.symbols.ibv_dealloc_pd(pd))?;
            each(self.thread_domain, |td| Ok(extended_op!(self.context, dealloc_td)?(td)))
        }
    }
}

impl Drop for Objects {
    fn drop(&mut self) {
        if let Err(refusal) = self.destroy() {
            // The adapter may still write to it.
            std::mem::forget(self.region.clone());
            tracing::warn!(target: "devx::resource", "{}", refusal.of("destroy the queues of verbs").message());
        }
    }
}
