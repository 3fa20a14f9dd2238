//! Finds the set of queue counters behind a port's `hw_counters`.
//!
//! Linux tells nobody its number, but puts it in the context of each verbs queue pair. UCX reads it there too.

use std::collections::BTreeMap;
use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};

use prm_layouts::ids::Qpn;
use prm_layouts::ifc::{QueryQpIn, QueryQpOut};
use prm_layouts::values::Opcode;

use super::{Libmlx5, Symbols, made, status, sys};
use crate::backend::Answer;

/// A verbs queue pair in INIT, with what it needs. It is kept, because after `rdma statistic qp set ... auto` Linux
/// gives it a set of the process's own, and frees that with the last verbs queue pair.
struct Probe {
    symbols: &'static Symbols,
    pd: *mut sys::ibv_pd,
    cq: *mut sys::ibv_cq,
    qp: *mut sys::ibv_qp,
    counter_set: u8,
}

/// By port, where a refusal is remembered too. They must be dropped before their context is closed.
#[derive(Default)]
pub(super) struct Probes(Mutex<BTreeMap<u8, Answer<Probe>>>);

impl Probe {
    fn new(&Libmlx5 { symbols, context, .. }: &Libmlx5, port: u8) -> Answer<Self> {
        let mut probe = Self { symbols, pd: null_mut(), cq: null_mut(), qp: null_mut(), counter_set: 0 };
        let mut init = sys::ibv_qp_attr { qp_state: sys::IBV_QPS_INIT, port_num: port, ..Default::default() };
        let mask = sys::IBV_QP_STATE | sys::IBV_QP_PORT | sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_ACCESS_FLAGS;
        let (mut query, mut reply) = (QueryQpIn::default(), QueryQpOut::default());
        // SAFETY: the context is open, the structures are the header's, and each length is that of its mailbox.
        unsafe {
            probe.pd = made(symbols.ibv_alloc_pd(context)?)?.as_ptr();
            probe.cq = made(symbols.ibv_create_cq(context, 1, null_mut(), null_mut(), 0)?)?.as_ptr();
            let mut attributes = sys::ibv_qp_init_attr {
                send_cq: probe.cq,
                recv_cq: probe.cq,
                qp_type: sys::IBV_QPT_RC,
                cap: sys::ibv_qp_cap { max_send_wr: 1, max_recv_wr: 1, ..Default::default() },
                ..Default::default()
            };
            probe.qp = made(symbols.ibv_create_qp(probe.pd, &raw mut attributes)?)?.as_ptr();
            status(symbols.ibv_modify_qp(probe.qp, &raw mut init, mask.cast_signed())?)?;
            query.set_opcode(Opcode::QUERY_QP).set_qpn(Qpn::new((*probe.qp).qp_num)?);
            let (from, to) = ((&raw const query).cast(), (&raw mut reply).cast());
            status(symbols.mlx5dv_devx_qp_query(
                probe.qp,
                from,
                size_of_val(&query),
                to,
                size_of_val(&reply),
            )?)?;
        }
        probe.counter_set = reply.qpc().counter_set_id();
        Ok(probe)
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        // SAFETY: each is null or live, and nothing else knows it. What is refused goes when the context is closed.
        unsafe {
            _ = (!self.qp.is_null()).then(|| self.symbols.ibv_destroy_qp(self.qp));
            _ = (!self.cq.is_null()).then(|| self.symbols.ibv_destroy_cq(self.cq));
            _ = (!self.pd.is_null()).then(|| self.symbols.ibv_dealloc_pd(self.pd));
        }
    }
}

impl Libmlx5 {
    pub(super) fn probe_counter_set(&self, port: u8) -> Answer<u8> {
        let mut probes = self.counter_sets.0.lock().unwrap_or_else(PoisonError::into_inner);
        let probe = probes.entry(port).or_insert_with(|| Probe::new(self, port));
        probe.as_ref().map(|probe| probe.counter_set).map_err(|refusal| *refusal)
    }
}
