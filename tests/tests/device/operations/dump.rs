//! DUMP.

use std::time::Duration;

use mlx5dv::{Access, CompletionKind, ConnectOptions, ErrorKind, Pd, Pool, Region, Request};
use prm_layouts::values::CqeSyndrome;

use super::{DcLink, Looped};
use crate::dc::DC;
use crate::harness::{EMULATED, IN_PROCESS, Target, assert_refused};
use crate::link::{BUFFERS, Link, next, pattern};

tests![
    it_completes_after_a_read_and_sends_nothing,
    it_reads_only_when_the_reads_before_it_have_landed: IN_PROCESS,
    the_adapter_reads_through_its_key,
    one_of_a_wrong_length_is_refused,
    an_empty_one_fails_on_a_raw_ring: EMULATED,
    a_dc_initiator_refuses_it: DC,
];

fn it_completes_after_a_read_and_sends_nothing(target: &Target) {
    let (mut it, data) = (Link::new(&target.open()), pattern(0, 5000));
    let landing = Region::new(&it.pd, data.len(), Access::LOCAL_WRITE).unwrap();
    it.region.write(0, &data).unwrap();
    it.there.post_receive(0, it.pool.take().unwrap()).unwrap();
    it.here.batch(|batch| {
        batch.push(Request::read(landing.range(..).unwrap(), it.region.remote()).unsignalled()).unwrap();
        batch.push(Request::dump(landing.range(..1).unwrap())).unwrap();
    });
    assert_eq!([(); 2].map(|()| next(&mut it.here_cq).kind()), [CompletionKind::Read, CompletionKind::Dump]);
    assert_eq!(landing.to_vec(0, data.len()).unwrap(), data);

    it.here.post(Request::dump(it.buffer(b"unchanged"))).unwrap();
    assert_eq!(next(&mut it.here_cq).data(), b"unchanged");
    it.here.post(Request::send(it.buffer(b"the first message"))).unwrap();
    assert_eq!(next(&mut it.there_cq).data(), b"the first message");
}

/// Its key goes while the READ waits for the peer, so its outcome shows when it has read.
fn it_reads_only_when_the_reads_before_it_have_landed(_: &Target) {
    let target = Target::stepped("");
    let (pd, options) = (Pd::new(&target.open()).unwrap(), ConnectOptions::default());
    let [region, going] = [(); 2].map(|()| Region::new(&pd, 8, Access::REMOTE).unwrap());
    let [mut it, mut peer] = [(); 2].map(|()| Looped::unconnected(&pd, |builder| builder));
    it.qp.connect(&peer.qp.endpoint(), &options).unwrap();
    it.rings.send.batch(|batch| unsafe {
        batch.push(Request::read(region.mr().sge(0, 8).unwrap(), region.remote()).tag(1)).unwrap();
        batch.push(Request::dump(going.mr().sge(0, 1).unwrap()).tag(2)).unwrap();
    });
    target.adapter().settle();
    drop(going);
    peer.qp.connect(&it.qp.endpoint(), &options).unwrap();
    target.adapter().advance(Duration::from_millis(100));
    target.adapter().settle();
    assert_eq!([it.next(), it.next()], [Ok(1), Err((2, CqeSyndrome::LOCAL_PROT_ERR))]);
}

fn the_adapter_reads_through_its_key(target: &Target) {
    let pd = Pd::new(&target.open()).unwrap();
    let region = Region::new(&pd, 8, Access::empty()).unwrap();
    let (mut it, last) = (Looped::new(&pd, |builder| builder), region.mr().sge(7, 1).unwrap());
    unsafe { it.rings.send.post(Request::dump(last).tag(1)) }.unwrap();
    unsafe { it.rings.send.post(Request::dump(last.offset(1)).tag(2)) }.unwrap();
    assert_eq!([it.next(), it.next()], [Ok(1), Err((2, CqeSyndrome::LOCAL_PROT_ERR))]);
}

fn one_of_a_wrong_length_is_refused(target: &Target) {
    let mut it = Link::new(&target.open());
    for len in [0, 257] {
        let refused = it.here.post(Request::dump(it.pool.take_len(len).unwrap()));
        assert_refused(
            refused,
            ErrorKind::InvalidInput,
            &format!("1 to 256 bytes (the smallest MTU), not {len}"),
        );
    }
    assert!(it.here.is_idle() && it.pool.available() == BUFFERS);
    it.here.post(Request::dump(it.pool.take_len(256).unwrap())).unwrap();
    assert_eq!(next(&mut it.here_cq).kind(), CompletionKind::Dump);
}

fn an_empty_one_fails_on_a_raw_ring(target: &Target) {
    let pd = Pd::new(&target.open()).unwrap();
    let region = Region::new(&pd, 8, Access::empty()).unwrap();
    let mut it = Looped::new(&pd, |builder| builder);
    unsafe { it.rings.send.post(Request::dump(region.mr().sge(0, 0).unwrap()).tag(1)) }.unwrap();
    assert_eq!(it.next(), Err((1, CqeSyndrome::LOCAL_QP_OP_ERR)));
}

fn a_dc_initiator_refuses_it(target: &Target) {
    let pd = Pd::new(&target.open()).unwrap();
    let (mut it, pool) = (DcLink::new(&pd), Pool::new(&pd, 1, 8).unwrap());
    let refused = it.qp.post(&it.peer, Request::dump(pool.take_len(1).unwrap()));
    assert_refused(refused, ErrorKind::InvalidInput, "needs an RC queue pair");
    assert!(it.qp.is_idle() && pool.available() == 1);
}
