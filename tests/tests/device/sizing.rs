//! Queues that are sized in requests.

use mlx5dv::{
    CompletionQueue, DcInitiator, DcKey, DcTarget, ErrorKind, Inline, Pd, PostError, RcQp, Request,
    SharedQueue, UdQp,
};

use crate::harness::{Target, assert_refused};
use crate::link::Link;

tests![
    the_requests_that_were_asked_for_fit_on_every_transport,
    a_builder_tells_what_it_takes_of_its_completion_queue
];

fn the_requests_that_were_asked_for_fit_on_every_transport(target: &Target) {
    let device = target.open();
    let Link { pd, region, .. } = Link::new(&device);
    let (range, to) = (region.range(64..72).unwrap(), region.remote());
    // Each side of the sizes at which a WQE grows by a block.
    for (count, entries, inline) in
        [(1, 1, 0), (4, 1, 28), (4, 1, 29), (3, 2, 0), (2, 6, 0), (1, 10, 172), (4, 4, 60)]
    {
        let mut cq = CompletionQueue::new(&device, 1024).unwrap();
        let (list, bytes) = (vec![range.clone(); entries], vec![0; inline]);
        // Nothing is polled, so each kind of request has a new queue pair.
        macro_rules! fill {
            ($Queue:ident, |$qp:ident| $ready:expr, $($post:expr),+) => {$(
                let builder = $Queue::builder(&pd).send_requests(count).max_entries(entries).max_inline(inline);
                #[allow(unused_mut)]
                let mut $qp = builder.create(&mut cq).unwrap();
                let () = $ready;
                assert!((0..count).all(|_| $post.is_ok()), "{} {count} {entries} {inline}", stringify!($post));
                drop($qp);
                cq = CompletionQueue::new(&device, 1024).unwrap();
            )+};
        }
        fill!(
            RcQp,
            |qp| qp.connect(&qp.endpoint()).unwrap(),
            qp.post(Request::write(&list[..], to)),
            qp.post(Request::write(Inline(&bytes), to)),
            qp.post(Request::fetch_add(range.clone(), to, 1))
        );
        let ud = UdQp::new(&pd, &mut cq).unwrap();
        let peer = ud.peer(&ud.endpoint()).unwrap();
        drop(ud);
        fill!(
            UdQp,
            |qp| (),
            qp.post(&peer, Request::send(&list[..])),
            qp.post(&peer, Request::send(Inline(&bytes)))
        );
        let dct = DcTarget::new(&pd, &mut cq, &SharedQueue::new(&pd, 1).unwrap(), DcKey(1)).unwrap();
        let peer = DcInitiator::new(&pd, &mut cq).unwrap().peer(&dct.endpoint(), DcKey(1)).unwrap();
        fill!(
            DcInitiator,
            |qp| (),
            qp.post(&peer, Request::write(&list[..], to)),
            qp.post(&peer, Request::write(Inline(&bytes), to)),
            qp.post(&peer, Request::fetch_add(range.clone(), to, 1))
        );
        drop(cq);
    }

    // And no more than a power of two needs.
    let mut link = Link::with(&device, |builder| builder.send_requests(8));
    (0..8).for_each(|_| link.here.post(Request::nop()).unwrap());
    assert_eq!(link.here.post(Request::nop()).unwrap_err().error(), PostError::Full);
}

fn a_builder_tells_what_it_takes_of_its_completion_queue(target: &Target) {
    let device = target.open();
    let pd = Pd::new(&device).unwrap();
    let builder = RcQp::builder(&pd).send_requests(100).max_inline(64).receive_depth(50);
    assert_eq!(builder.cq_capacity().unwrap(), 256 + 64);
    assert_eq!(DcInitiator::builder(&pd).send_requests(100).cq_capacity().unwrap(), 256);
    assert_eq!(builder.clone().send_depth(4).receive_depth(0).cq_capacity().unwrap(), 4);

    let mut cq = CompletionQueue::new(&device, 3 * builder.cq_capacity().unwrap()).unwrap();
    let _three = [(); 3].map(|()| builder.create(&mut cq).unwrap());
    assert_refused(builder.create(&mut cq), ErrorKind::Exhausted, "holds 320 requests");
    let (endless, invalid) = (builder.send_requests(usize::MAX), ErrorKind::InvalidInput);
    assert_refused(endless.cq_capacity(), invalid, "send blocks");
    assert_refused(
        endless.max_entries(usize::MAX).max_inline(usize::MAX).cq_capacity(),
        invalid,
        "inline bytes",
    );
    if device.caps().general().max_wqe_sz_sq_dc() == 256 {
        let dc = DcInitiator::builder(&pd).send_requests(1).max_inline(173);
        assert_refused(dc.create(&mut cq), invalid, "can have 10 entries or 172 inline bytes");
    }
}
