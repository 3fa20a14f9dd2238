//! Programs that must not compile. Each stands beside a twin that does, and differs from it only in the mistake.

macro_rules! prelude {
    () => {
        "use mlx5dv::*;
        fn program(qp: &mut RcQp, cq: &mut CompletionQueue, mut buffer: Buffer, region: &Region, to: Remote,
                   rings: &mut raw::QpRings, completions: &mut raw::CompletionRing, sge: Sge) -> Result<()> {\n"
    };
}

macro_rules! refused {
    ($($name:ident: $code:ident { $($wrong:tt)* } but { $($right:tt)* })*) => {$(
        #[doc = concat!("```compile_fail,", stringify!($code), "\n", prelude!(), stringify!($($wrong)*), "Ok(()) }\n```")]
        #[doc = concat!("```\n", prelude!(), stringify!($($right)*), "Ok(()) }\n```")]
        mod $name {}
    )*};
}

refused! {
    a_posted_buffer_is_touched: E0382
        { qp.post(Request::send(buffer))?; buffer[0] = 1; }
        but { buffer[0] = 1; qp.post(Request::send(buffer))?; }
    a_slice_outlives_the_post: E0505
        { let bytes = &buffer[..]; qp.post_receive(0, buffer)?; dbg!(bytes); }
        but { let bytes = &buffer[..]; dbg!(bytes); qp.post_receive(0, buffer)?; }
    received_bytes_outlive_their_completion: E0505
        { let done = cq.try_next()?.unwrap(); let bytes = done.data(); drop(done); dbg!(bytes); }
        but { let done = cq.try_next()?.unwrap(); let bytes = done.data(); dbg!(bytes); drop(done); }
    a_safe_queue_is_aimed_at_any_memory: E0277
        { qp.post(Request::read(sge, to))?; }
        but { qp.post(Request::read(buffer, to))?; }
    a_safe_queue_takes_any_wqe: E0277
        { qp.post(Request::custom(prm_layouts::values::WqeOpcode::NOP, 0))?; }
        but { qp.post(Request::nop())?; }
    a_read_fills_inline_data: E0277
        { let _ = Request::read(Inline(b"x"), to); }
        but { let _ = Request::write(Inline(b"x"), to); }
    a_datagram_is_a_write: E0277
        { let _ = |ud: &mut UdQp, peer| ud.post(peer, Request::write(buffer, to)).is_ok(); }
        but { let _ = |dc: &mut DcInitiator, peer| dc.post(peer, Request::write(buffer, to)).is_ok(); }
    an_unreliable_connection_reads: E0277
        { let _ = |uc: &mut UcQp| uc.post(Request::read(buffer, to)).is_ok(); }
        but { let _ = |uc: &mut UcQp| uc.post(Request::write(buffer, to)).is_ok(); }
    an_unreliable_batch_has_an_atomic: E0277
        { let _ = |uc: &mut UcQp| uc.batch(|batch| batch.push(Request::fetch_add(buffer, to, 1_u64)).is_ok()); }
        but { let _ = |rc: &mut RcQp| rc.batch(|batch| batch.push(Request::fetch_add(buffer, to, 1_u64)).is_ok()); }
    a_read_carries_an_immediate: E0599
        { let _ = Request::read(buffer, to).with_immediate(1); }
        but { let _ = Request::write(buffer, to).with_immediate(1); }
    two_threads_post_to_one_queue: E0499
        { std::thread::scope(|scope| for _ in 0..2 { scope.spawn(|| qp.post(Request::nop()).is_ok()); }); }
        but { std::thread::scope(|scope| { scope.spawn(|| qp.post(Request::nop()).is_ok()); }); }
    a_queue_is_posted_to_within_its_batch: E0501
        { qp.batch(|batch| qp.post(Request::nop()))?; }
        but { qp.batch(|batch| batch.push(Request::nop()))?; }
    a_region_lends_a_slice: E0608
        { dbg!(&region[..8]); }
        but { dbg!(region.to_vec(0, 8)?); }
    memory_is_touched_while_it_is_registered: E0382
        { let mut own = vec![0_u8; 8]; let lent = Region::from_memory(region.mr().pd(), own, Access::REMOTE)?; own[0] = 1; }
        but { let mut own = vec![0_u8; 8]; own[0] = 1; let lent = Region::from_memory(region.mr().pd(), own, Access::REMOTE)?; }
    borrowed_memory_is_registered: E0597
        { let mut own = [0_u8; 8]; Region::from_memory(region.mr().pd(), &mut own[..], Access::REMOTE)?; }
        but { let own = [0_u8; 8]; Region::from_memory(region.mr().pd(), Box::new(own), Access::REMOTE)?; }
    a_peer_may_write_what_is_not_plain_data: E0277
        { Region::from_memory(region.mr().pd(), vec![true], Access::REMOTE)?; }
        but { Region::from_memory(region.mr().pd(), vec![1.0_f32], Access::REMOTE)?; }
    a_dma_buf_is_copied_by_the_processor: E0599
        { let _ = |gpu: &Region<DmaBuf>| gpu.to_vec(0, 8); }
        but { let _ = |gpu: &Region<DmaBuf>| gpu.range(0..8); }
    a_buffer_with_no_host_pointer_lends_a_slice: E0608
        { let _ = |gpu: &Pool<DmaBuf>| gpu.take().map(|buffer| buffer[0]); }
        but { let _ = |host: &Pool<Vec<u8>>| host.take().map(|buffer| buffer[0]); }
    plain_entries_are_taken_for_safe: E0133
        { qp.post_sges(Request::read(sge, to))?; }
        but { unsafe { qp.post_sges(Request::read(sge, to))? }; }
    a_datagram_has_no_address: E0308
        { let _ = |ud: &mut UdQp| unsafe { ud.post_sges(Request::send(sge)) }.is_ok(); }
        but { let _ = |ud: &mut UdQp, peer: &Peer<QKey>| unsafe { ud.post_sges(Request::send(sge).to(peer)) }.is_ok(); }
    a_raw_post_is_taken_for_safe: E0133
        { rings.send.post(Request::write(sge, to))?; }
        but { unsafe { rings.send.post(Request::write(sge, to))? }; }
    a_safe_queue_points_a_key_at_any_memory: E0277
        { let _ = |key: &UmrKey| qp.post(Request::umr(key.key()).access(Access::REMOTE)).is_ok(); }
        but { let _ = |key: &UmrKey| qp.post(Request::set_key_access(key, Access::REMOTE)).is_ok(); }
    a_key_is_pointed_at_a_buffer: E0271
        { Mapping::list([buffer], Access::REMOTE)?; }
        but { Mapping::list([region.range(..)?], Access::REMOTE)?; }
    a_cqe_outlives_its_slot: E0521
        { let mut kept = None; completions.poll_queue(rings, 1, |_, cqe| kept = Some(cqe))?; }
        but { let mut kept = None; completions.poll_queue(rings, 1, |_, cqe| kept = Some(*cqe))?; }
    one_kind_of_number_stands_for_another: E0308
        { prm_layouts::ifc::Qpc::default().set_pd(qp.number()); }
        but { prm_layouts::ifc::Qpc::default().set_remote_qpn(qp.number()); }
    a_query_creates_an_object: E0271
        { region.mr().pd().device().ask(prm_layouts::ifc::CreateQpIn::default())?; }
        but { region.mr().pd().device().ask(prm_layouts::ifc::QueryIssiIn::default())?; }
}
