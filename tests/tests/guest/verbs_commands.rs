//! Firmware commands on objects that libibverbs made.

use std::ffi::c_void;
use std::mem::zeroed;

use devx_cmds::{Errno, Request};
use mlx5dv::Device;
use mlx5dv::verbs::{self, Object};
use prm_layouts::ifc::*;
use prm_layouts::values::{QpState, modify_rq, optional_param};
use rdma_sys::*;

use crate::ethernet_twin::extended;
use crate::verbs::{Verbs, VerbsQp, made};

/// A UD queue pair in INIT, with this Q_Key.
fn datagram_qp(theirs: &Verbs, q_key: u32) -> VerbsQp {
    let qp = theirs.create_qp(ibv_qp_type::IBV_QPT_UD, theirs.create_cq(32), 8, 8);
    let mask =
        ibv_qp_attr_mask::IBV_QP_PKEY_INDEX | ibv_qp_attr_mask::IBV_QP_PORT | ibv_qp_attr_mask::IBV_QP_QKEY;
    qp.modify(ibv_qp_state::IBV_QPS_INIT, mask.0, |to| to.qkey = q_key);
    qp
}

pub fn queues_are_queried_and_modified(_: &Device) {
    let theirs = Verbs::open();
    let (their_qp, their_srq) = (datagram_qp(&theirs, 0x1111), theirs.create_srq(15, 3));
    // SAFETY: the context goes last. No command names memory, or changes what verbs relies on.
    unsafe {
        let device = verbs::adopt_context(theirs.context).unwrap();
        let qp = Object::qp(&device, their_qp.qp).unwrap();
        let context = *qp.query(*QueryQpIn::default().set_qpn(qp.number().unwrap())).unwrap().qpc();
        assert_eq!((context.state(), context.q_key()), (QpState::INIT, 0x1111));
        let mut command = Init2initQpIn::default();
        command
            .set_qpn(qp.number().unwrap())
            .set_opt_param_mask(optional_param::Q_KEY)
            .qpc_mut()
            .set_q_key(0x2222);
        qp.modify(command).unwrap();
        let (mut attributes, mask): (ibv_qp_attr, _) = (zeroed(), ibv_qp_attr_mask::IBV_QP_QKEY.0);
        assert_eq!(ibv_query_qp(their_qp.qp, &raw mut attributes, mask as i32, &mut zeroed()), 0);
        assert_eq!(attributes.qkey, 0x2222);

        const MAX_COUNT: u32 = 1 << 1;
        let cq = Object::cq(&device, their_qp.cq).unwrap();
        assert_eq!(cq.number().unwrap(), context.cqn_snd());
        let mut command = *ModifyCqIn::default().set_cqn(context.cqn_snd());
        let select = command.modify_field_select_resize_field_select_mut().modify_field_select_mut();
        select.set_modify_field_select(MAX_COUNT);
        command.cq_context_mut().set_cq_max_count(9);
        cq.modify(command).unwrap();
        let reply = cq.query(*QueryCqIn::default().set_cqn(context.cqn_snd())).unwrap();
        assert_eq!((reply.cq_context().log_cq_size(), reply.cq_context().cq_max_count()), (5, 9));

        let srq = Object::srq(&device, their_srq).unwrap();
        let context =
            *srq.query(*QueryRmpIn::default().set_rmpn(srq.number().unwrap())).unwrap().rmp_context();
        assert_eq!(context.wq().lwm(), 3);
        let mut command = *ModifyRmpIn::default().set_rmpn(srq.number().unwrap());
        command.set_rmp_state(context.state()).unwrap().bitmask_mut().set_lwm(true);
        command.ctx_mut().set_state(context.state()).unwrap().wq_mut().set_lwm(5);
        srq.modify(command).unwrap();
        let mut attributes: ibv_srq_attr = zeroed();
        assert_eq!((ibv_query_srq(their_srq, &raw mut attributes), attributes.srq_limit), (0, 5));
    }
}

pub fn work_queues_and_tables_are_queried_and_modified(_: &Device) {
    let theirs = Verbs::open();
    let (functions, cq) = (extended(&theirs), theirs.create_cq(32));
    // SAFETY: the context goes last, and the attributes are plain data. No command names memory.
    unsafe {
        let device = verbs::adopt_context(theirs.context).unwrap();
        let mut list = [(); 2].map(|()| {
            let mut attributes = ibv_wq_init_attr { max_wr: 4, max_sge: 1, pd: theirs.pd, cq, ..zeroed() };
            let wq = made(functions.create_wq.unwrap()(theirs.context, &raw mut attributes));
            let attr_mask = ibv_wq_attr_mask::IBV_WQ_ATTR_STATE.0;
            let mut ready = ibv_wq_attr { attr_mask, wq_state: ibv_wq_state::IBV_WQS_RDY, ..zeroed() };
            assert_eq!(functions.modify_wq.unwrap()(wq, &raw mut ready), 0);
            wq
        });
        let queues = list.map(|wq| Object::wq(&device, wq).unwrap());
        let numbers = queues.each_ref().map(|queue| queue.number().unwrap());
        let read =
            || *queues[0].query(*QueryRqIn::default().set_rqn(numbers[0]).unwrap()).unwrap().rq_context();
        let (before, mut command) = (read(), ModifyRqIn::default());
        command
            .set_rqn(numbers[0])
            .unwrap()
            .set_rq_state(before.state())
            .unwrap()
            .set_modify_bitmask(modify_rq::VSD);
        command.ctx_mut().set_state(before.state()).unwrap().set_vsd(!before.vsd());
        queues[0].modify(command).unwrap();
        assert_eq!((before.wq().log_wq_sz(), read().vsd()), (2, !before.vsd()));

        let mut attributes =
            ibv_rwq_ind_table_init_attr { log_ind_tbl_size: 1, ind_tbl: list.as_mut_ptr(), comp_mask: 0 };
        let their_table = made(functions.create_rwq_ind_table.unwrap()(theirs.context, &raw mut attributes));
        let table = Object::indirection_table(&device, their_table).unwrap();
        let number = table.number().unwrap();
        let read = || {
            let request = Request::new(*QueryRqtIn::default().set_rqtn(number).unwrap()).with_reply_list(2);
            table.query(request).unwrap().list().iter().map(RqNum::rq_num).collect::<Vec<_>>()
        };
        assert_eq!(read(), numbers);
        let mut command = ModifyRqtIn::default();
        command.set_rqtn(number).unwrap().bitmask_mut().set_rqn_list(true);
        command.ctx_mut().set_rqt_actual_size(2);
        let second = *RqNum::default().set_rq_num(numbers[1]).unwrap();
        table.modify(Request::new(command).with_list(&[second; 2])).unwrap();
        assert_eq!(read(), [numbers[1]; 2]);
    }
}

pub fn a_command_for_another_object_is_refused(other_context: &Device) {
    let theirs = Verbs::open();
    let their_qps = [1, 2].map(|q_key| datagram_qp(&theirs, q_key));
    // SAFETY: the context goes last, and the one command that would change anything is refused.
    unsafe {
        let device = verbs::adopt_context(theirs.context).unwrap();
        let [first, second] = their_qps.each_ref().map(|it| Object::qp(&device, it.qp).unwrap());
        let query = *QueryQpIn::default().set_qpn(second.number().unwrap());
        let fail = *Qp2errIn::default().set_qpn(second.number().unwrap());
        let cq = Object::cq(&device, their_qps[1].cq).unwrap();
        for result in [first.query(query).map(drop), first.modify(fail).map(drop), cq.query(query).map(drop)]
        {
            assert_eq!(result.unwrap_err().errno(), Some(Errno::EINVAL));
        }
        assert_eq!(second.query(query).unwrap().qpc().state(), QpState::INIT);
        for (result, words) in [
            (Object::qp(other_context, their_qps[0].qp).map(drop), "another context"),
            (Object::srq(&device, std::ptr::null_mut::<c_void>()).map(drop), "ibv_srq is a null pointer"),
            (Object::cq(&Device::open("emu").unwrap(), their_qps[0].cq).map(drop), "no verbs objects"),
        ] {
            assert!(
                result.as_ref().is_err_and(|error| error.message().contains(words)),
                "{words}: {result:?}"
            );
        }
    }
}
