//! Creates, connects and destroys the verbs objects of a [`Connection`](super::connection::Connection).

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use devx_cmds::Errno;
use mlx5dv::{ConnectOptions, LocalAddress, PathOptions, Region, verbs};
use prm_layouts::values::WqeOpcode;

use super::connection::Sizes;
use super::ffi::{Symbols, created, extended_op, failure, status};
use super::sys::*;
use crate::failure::Outcome;

/// The `timeout` of verbs for the 67 ms of [`ConnectOptions::ack_timeout`]: 4.096 µs times 2 to this power.
const ACK_TIMEOUT: u8 = 14;

/// An object that has not been created yet is null.
pub(super) struct Objects {
    pub(super) initiator: *mut ibv_qp_ex,
    pub(super) target: *mut ibv_qp,
    pub(super) cq: *mut ibv_cq,
    /// A thread domain, and a parent domain that holds it, take the locks off a queue pair.
    parent_domain: *mut ibv_pd,
    thread_domain: *mut ibv_td,
    context: *mut ibv_context,
    symbols: Symbols,
    /// It keeps the PD and the context alive.
    pub(super) region: Region,
}

impl Objects {
    pub(super) fn new(region: &Region, local: &LocalAddress, sizes: Sizes) -> Outcome<Self> {
        let pd = region.mr().pd();
        let context = verbs::context_of::<*mut c_void>(pd.device())?.cast();
        let pd = verbs::pd_of::<*mut c_void>(pd)?.cast();
        let mut objects = Self {
            initiator: null_mut(),
            target: null_mut(),
            cq: null_mut(),
            parent_domain: null_mut(),
            thread_domain: null_mut(),
            context,
            symbols: Symbols::load()?,
            region: region.clone(),
        };
        objects.create(pd, sizes).map_err(|errno| failure("create queues through verbs", errno))?;
        let initiator = objects.initiator.cast::<ibv_qp>();
        objects.connect(initiator, objects.target, local)?;
        objects.connect(objects.target, initiator, local)?;
        Ok(objects)
    }

    fn create(&mut self, pd: *mut ibv_pd, sizes: Sizes) -> Result<(), Errno> {
        let context = self.context;
        // SAFETY: the context and the PD are live, and each structure is the header's.
        unsafe {
            self.thread_domain = created(extended_op!(context, alloc_td)?(context, &mut Default::default()))?;
            let mut domain = ibv_parent_domain_init_attr { pd, td: self.thread_domain, ..Default::default() };
            self.parent_domain =
                created(extended_op!(context, alloc_parent_domain)?(context, &raw mut domain))?;
            let mut cq = ibv_cq_init_attr_ex {
                cqe: sizes.sends + sizes.receives,
                comp_mask: IBV_CQ_INIT_ATTR_MASK_FLAGS,
                flags: IBV_CREATE_CQ_ATTR_SINGLE_THREADED,
                ..Default::default()
            };
            self.cq = created(extended_op!(context, create_cq_ex)?(context, &raw mut cq))?.cast();

            let has_atomics =
                self.region.mr().pd().device().atomics().supports(WqeOpcode::ATOMIC_FA, size_of::<u64>());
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
                created(extended_op!(context, create_qp_ex)?(context, &raw mut qp))
            };
            self.target = create_qp(1, sizes.receives, 0)?;
            // With send operations, the structure is an `ibv_qp_ex` that starts with the `ibv_qp`.
            self.initiator = create_qp(sizes.sends, 0, sizes.inline_bytes)?.cast();
        }
        Ok(())
    }

    /// Uses the same values as the queue pairs of `mlx5dv` do by default.
    fn connect(&self, qp: *mut ibv_qp, peer: *mut ibv_qp, local: &LocalAddress) -> Outcome {
        let (options, caps) = (ConnectOptions::default(), self.region.mr().pd().device().caps().general());
        // SAFETY: both queue pairs are live.
        let dest_qp_num = unsafe { (*peer).qp_num };
        let reads = |wanted: usize, log_limit: u8| wanted.min(1 << log_limit.min(7)) as u8;
        let mut attributes = ibv_qp_attr {
            port_num: local.port.number,
            qp_access_flags: IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
            ah_attr: path_to_self(local, &options.path),
            path_mtu: local.port.active_mtu.0.into(),
            dest_qp_num,
            max_dest_rd_atomic: reads(options.responder_resources, caps.log_max_ra_res_qp()),
            max_rd_atomic: reads(options.initiator_depth, caps.log_max_ra_req_qp()),
            min_rnr_timer: options.min_rnr_timer,
            timeout: ACK_TIMEOUT,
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
                (self.symbols.ibv_modify_qp)(qp, &raw mut attributes, (mask | IBV_QP_STATE) as c_int)
            };
            status(code).map_err(|errno| failure("connect a queue pair through verbs", errno))?;
        }
        Ok(())
    }

    /// Stops at the first failure, as the rest is then still in use.
    fn destroy(&mut self) -> Result<(), Errno> {
        fn each<T>(object: *mut T, destroy: impl FnOnce(*mut T) -> c_int) -> Result<(), Errno> {
            if object.is_null() { Ok(()) } else { status(destroy(object)) }
        }
        // SAFETY: each object is live, is ours, and goes before those that it uses.
        unsafe {
            each(self.initiator.cast(), |qp| (self.symbols.ibv_destroy_qp)(qp))?;
            each(self.target, |qp| (self.symbols.ibv_destroy_qp)(qp))?;
            each(self.cq, |cq| (self.symbols.ibv_destroy_cq)(cq))?;
            each(self.parent_domain, |pd| (self.symbols.ibv_dealloc_pd)(pd))?;
            let dealloc_td = extended_op!(self.context, dealloc_td);
            each(self.thread_domain, |td| dealloc_td.map_or_else(|errno| errno.0, |dealloc| dealloc(td)))
        }
    }
}

/// The address of the port itself.
fn path_to_self(local: &LocalAddress, options: &PathOptions) -> ibv_ah_attr {
    let grh = local.is_global.then_some(ibv_global_route {
        dgid: ibv_gid { raw: local.gid.gid.0 },
        flow_label: options.flow_label,
        sgid_index: local.gid.index,
        hop_limit: options.hop_limit,
        traffic_class: options.traffic_class,
    });
    ibv_ah_attr {
        is_global: local.is_global.into(),
        grh: grh.unwrap_or_default(),
        dlid: local.port.lid,
        sl: options.service_level,
        port_num: local.port.number,
        ..Default::default()
    }
}

impl Drop for Objects {
    fn drop(&mut self) {
        if let Err(errno) = self.destroy() {
            // The adapter may still write to the region.
            std::mem::forget(self.region.clone());
            tracing::warn!(target: "devx::resource", "{}", failure("destroy the queues of verbs", errno).message());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_timeout_is_the_default_of_the_library() {
        let nanoseconds = ConnectOptions::default().ack_timeout.as_nanos();
        assert_eq!(nanoseconds.div_ceil(4096).next_power_of_two(), 1 << ACK_TIMEOUT);
    }
}
