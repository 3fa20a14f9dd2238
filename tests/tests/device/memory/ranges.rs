//! Ranges of regions and lists as local data, sub-regions as targets, and plain entries.

use mlx5dv::memic::DeviceMemory;
use mlx5dv::{
    Access, CompletionKind, CompletionQueue, CqError, DcInitiator, DcKey, DcTarget, ErrorKind, GRH_BYTES,
    Gather, Inline, Part, Pool, PostError, RcQp, Region, Remote, Request, Sender, SharedQueue, UdQp,
};
use prm_layouts::values::CqeSyndrome;

use super::run;
use crate::harness::{IN_PROCESS, PATIENCE, Target, assert_refused};
use crate::link::{BUFFERS, Link, next, next_failure, pattern};

tests![
    a_lone_range_comes_back_to_be_posted_again,
    a_range_is_the_data_of_every_operation,
    a_range_takes_receives_on_own_and_shared_queues,
    a_message_that_overflows_its_range_writes_nothing_beyond,
    lists_of_any_length_gather_and_scatter,
    a_mixed_list_comes_back_from_success_and_failure,
    a_range_that_cannot_be_filled_is_refused,
    memory_of_another_adapter_is_refused: IN_PROCESS,
    ranges_and_sub_regions_stay_in_bounds,
    a_request_must_fit_its_sub_region,
    plain_entries_are_posted_on_every_transport,
];

fn local(link: &Link, bytes: &[u8]) -> Region<Vec<u8>> {
    Region::from_memory(&link.pd, bytes.to_vec(), Access::LOCAL_WRITE).unwrap()
}

fn a_range_is_the_data_of_every_operation(target: &Target) {
    let device = target.open();
    let (link, bytes) = (&mut Link::new(&device), pattern(1, 3000));
    let (own, remote) = (local(link, &[bytes.clone(), vec![0; 3016]].concat()), link.region.remote());

    let written = run(link, Request::write(own.range(1..2999).unwrap(), remote.slice(8..).unwrap()).tag(7));
    assert_eq!((written.kind(), written.tag(), written.data()), (CompletionKind::Write, 7, &[][..]));
    assert!(written.into_buffer().is_none());
    run(link, Request::read(own.range(3001..=5998).unwrap(), remote.slice(8..).unwrap()));
    run(link, Request::write(own.range(9..9).unwrap(), remote));

    link.region.store(0, 40).unwrap();
    let added = run(link, Request::fetch_add(own.range(6000..).unwrap(), remote, 2));
    assert_eq!(
        (added.kind(), added.atomic_value(), link.region.load(0).unwrap()),
        (CompletionKind::Atomic, None, 42)
    );
    drop(added);

    let own = own.into_memory().unwrap();
    assert_eq!(own[3000..6000], [&[0], &bytes[1..2999], &[0]].concat());
    assert_eq!(
        (device.atomics().reply_u64(own[6000..6008].try_into().unwrap()), &own[6008..]),
        (40, &[0; 8][..])
    );
}

fn a_range_takes_receives_on_own_and_shared_queues(target: &Target) {
    let device = target.open();
    let mut link = Link::new(&device);
    let own = local(&link, &[0; 200]);
    link.there.post_receive(1, own.range(10..30).unwrap()).unwrap();
    link.there.post_receive(2, own.range(..0).unwrap()).unwrap();
    run(&mut link, Request::send(Inline(b"first")));
    run(&mut link, Request::send(()).with_immediate(9));
    let received =
        [(); 2].map(|()| next(&mut link.there_cq)).map(|it| (it.tag(), it.received_len(), it.immediate()));
    assert_eq!(received, [(1, Some(5), None), (2, Some(0), Some(9))]);

    let (mut shared, mut cq) =
        (SharedQueue::new(&link.pd, 7).unwrap(), CompletionQueue::new(&device, 512).unwrap());
    let mut ud = UdQp::builder(&link.pd).shared_receives(&shared).create(&mut cq).unwrap();
    shared.post(3, own.range(100..).unwrap()).unwrap();
    shared.post(4, own.range(100..).unwrap()).unwrap();
    ud.post(&ud.peer(&ud.endpoint()).unwrap(), Request::send(Inline(b"second")).unsignalled()).unwrap();
    let datagram = next(&mut cq);
    assert_eq!((datagram.tag(), datagram.received_len(), ud.sender(&datagram)), (3, Some(6), None));

    let header = own.to_vec(100, GRH_BYTES).unwrap().try_into().unwrap();
    assert_eq!(Sender::of(ud.local_address(), datagram.cqe(), &header).endpoint().qpn, ud.number());

    // The receive that is still posted lets go with its queue.
    drop((datagram, ud, shared, cq));
    let own = own.into_memory().unwrap();
    assert_eq!((&own[9..16], &own[100 + GRH_BYTES..][..7]), (&b"\0first\0"[..], &b"second\0"[..]));
}

fn a_message_that_overflows_its_range_writes_nothing_beyond(target: &Target) {
    for len in [0, 4] {
        let mut link = Link::new(&target.open());
        let own = local(&link, &[0; 16]);
        link.there.post_receive(0, own.range(..len).unwrap()).unwrap();
        link.here.post(Request::send(Inline(b"too long"))).unwrap();
        assert_eq!(next_failure(&mut link.there_cq).0.syndrome(), CqeSyndrome::LOCAL_LENGTH_ERR);
        assert_eq!(own.into_memory().unwrap()[4..], [0; 12]);
    }
}

fn lists_of_any_length_gather_and_scatter(target: &Target) {
    let (link, bytes) = (&mut Link::new(&target.open()), pattern(2, 600));
    let (one, other, remote) = (local(link, &bytes), local(link, &bytes), link.region.remote());
    for count in [0, 1, 2, 7, 29] {
        // Backwards, with an empty one among them.
        let places = Vec::from_iter((0..count).rev().map(|nth| nth * 20..nth * 20 + (nth + 1) % 6));
        let expected = Vec::from_iter(places.iter().flat_map(|place| bytes[place.clone()].to_vec()));
        for regions in [[&one, &one], [&one, &other]] {
            let ranges =
                places.iter().zip(regions.iter().cycle()).map(|(place, it)| it.range(place.clone()).unwrap());
            link.region.write(0, &[0; 200]).unwrap();
            assert!(run(link, Request::write(&Vec::from_iter(ranges)[..], remote)).into_gather().is_none());
            assert_eq!(link.region.to_vec(0, expected.len() + 1).unwrap(), [&expected[..], &[0]].concat());
        }
    }

    link.region.write(0, b"scattered").unwrap();
    link.here.post(Request::read(vec![other.range(5..9).unwrap(), one.range(..5).unwrap()], remote)).unwrap();
    let [one, other] = [one, other].map(|region| region.into_memory().unwrap_err());
    drop(next(&mut link.here_cq));
    assert_eq!(
        [&other.into_memory().unwrap()[5..9], &one.into_memory().unwrap()[..5]].concat(),
        b"scattered"
    );
}

fn a_mixed_list_comes_back_from_success_and_failure(target: &Target) {
    let link = &mut Link::new(&target.open());
    let (body, remote) = (local(link, b"the body"), link.region.remote());
    let mut list = Gather::new();
    list.push(link.buffer(b"head, "));
    list.push(body.range(4..).unwrap());
    let list = run(link, Request::write(list, remote)).into_gather().unwrap();
    assert_eq!(link.region.to_vec(0, 10).unwrap(), b"head, body");

    link.region.write(0, b"0123456789").unwrap();
    let list = run(link, Request::read(list, remote)).into_gather().unwrap();
    assert!(matches!(&list[..], [Part::Buffer(head), Part::Range(_)] if **head == *b"012345"));
    assert_eq!(body.to_vec(0, 8).unwrap(), b"the 6789");

    link.here.post(Request::write(list, Remote::from(remote).offset(remote.len))).unwrap();
    let Err(CqError::Failed { buffer: None, parts, .. }) = link.here_cq.wait(PATIENCE) else {
        panic!("no failure")
    };
    assert!(
        matches!(&parts[..], [Part::Buffer(_), Part::Range(range)] if (range.offset(), range.len()) == (4, 4))
    );
    drop(parts);
    assert!(link.pool.available() == BUFFERS && body.into_memory().is_ok());
}

fn a_range_that_cannot_be_filled_is_refused(target: &Target) {
    let mut link = Link::new(&target.open());
    let (source, remote) = (Region::new(&link.pd, 64, Access::REMOTE_READ).unwrap(), link.region.remote());
    let (range, writable) = (|| source.range(..8).unwrap(), link.region.range(8..15).unwrap());
    let errors = [
        link.here.post(Request::read(range(), remote)).unwrap_err().error(),
        link.here.post(Request::read([writable.clone(), range()], remote)).unwrap_err().error(),
        link.here.post(Request::read(Gather::from_iter([range()]), remote)).unwrap_err().error(),
        link.here.post(Request::fetch_add(range(), remote, 1)).unwrap_err().error(),
        link.here.post_receive(0, range()).unwrap_err().error(),
        SharedQueue::new(&link.pd, 1).unwrap().post(0, range()).unwrap_err().error(),
    ];
    assert_eq!(errors, [PostError::NotWritable; 6]);
    let short = link.here.post(Request::fetch_add(writable, remote, 1)).unwrap_err();
    assert!(short.error() == PostError::ReplyTooShort { bytes: 8 } && link.here.is_idle());
}

/// Two new adapters give the same keys, and device memory counts from 0 on both.
fn memory_of_another_adapter_is_refused(_: &Target) {
    let [(mut link, _own, _), (_, region, pool)] = [(); 2].map(|()| {
        let link = Link::new(&Target::emulator("").open());
        let memory = || DeviceMemory::new(link.pd.device(), 64).unwrap();
        let region = Region::from_memory(&link.pd, memory(), Access::LOCAL_WRITE).unwrap();
        let pool = Pool::from_memory(&link.pd, memory(), 8).unwrap();
        (link, region, pool)
    });
    let (range, buffer, remote) =
        (|| region.range(..8).unwrap(), || pool.take_len(8).unwrap(), link.region.remote());
    let errors = [
        link.here.post(Request::write(range(), remote)).unwrap_err().error(),
        link.here.post(Request::write([range()], remote)).unwrap_err().error(),
        link.here.post(Request::write(buffer(), remote)).unwrap_err().error(),
        link.here.post(Request::write(Gather::from_iter([buffer()]), remote)).unwrap_err().error(),
        link.here.post_receive(0, buffer()).unwrap_err().error(),
        SharedQueue::new(&link.pd, 1).unwrap().post(0, range()).unwrap_err().error(),
    ];
    assert_eq!(errors, [PostError::OtherDomain; 6]);
}

#[expect(clippy::reversed_empty_ranges)]
fn ranges_and_sub_regions_stay_in_bounds(target: &Target) {
    let (region, invalid) = (local(&Link::new(&target.open()), &[0; 100]), ErrorKind::InvalidInput);
    assert_refused(
        region.range(..101),
        invalid,
        "0..101 is not a range within the region, which has 100 bytes",
    );
    assert_refused(region.range(7..6), invalid, "7..6");
    assert_refused(region.range(101..), invalid, "101..100");
    assert_refused(region.range(..=usize::MAX), invalid, "not a range");

    let whole = region.remote();
    let part = whole.slice(10..60).unwrap().slice(5..=9).unwrap();
    assert_eq!((part.address - whole.address, part.len, part.key), (15, 5, whole.key));
    assert_refused(part.slice(..6), invalid, "which has 5 bytes");
    assert_eq!(Vec::from_iter(whole.chunks(33)), [0..33, 33..66, 66..99].map(|it| whole.slice(it).unwrap()));
    assert_eq!((whole.chunks(0).count(), whole.chunks(101).count()), (0, 0));
}

fn a_request_must_fit_its_sub_region(target: &Target) {
    let link = &mut Link::new(&target.open());
    let (slot, beyond) = (link.region.remote().slice(8..12).unwrap(), |bytes| {
        PostError::BeyondRemoteRegion { bytes, limit: 4 }
    });
    let (five, two) = (link.pool.take_len(5).unwrap(), [link.buffer(b"abc"), link.buffer(b"def")]);
    assert_eq!(link.here.post(Request::write(Inline(b"12345"), slot)).unwrap_err().error(), beyond(5));
    assert_eq!(link.here.post(Request::write(two, slot)).unwrap_err().error(), beyond(6));
    let five = link.here.post(Request::read(five, slot)).unwrap_err().into_inner().into_data();
    assert_eq!(link.here.post(Request::fetch_add(five, slot, 1)).unwrap_err().error(), beyond(8));
    run(link, Request::write(Inline(b"1234"), slot));
    assert_eq!(link.region.to_vec(7, 6).unwrap(), b"\x001234\0");
}

fn plain_entries_are_posted_on_every_transport(target: &Target) {
    let device = target.open();
    let mut link = Link::new(&device);
    let (source, remote) = (local(&link, b"plain entries"), link.region.remote());
    let entries = [source.mr().sge(6, 7).unwrap(), source.mr().sge(0, 5).unwrap()];
    unsafe { link.here.post_sges(Request::write(&entries[..], remote).tag(1)) }.unwrap();
    assert_eq!(next(&mut link.here_cq).tag(), 1);

    let (pd, mut cq) = (&link.pd, CompletionQueue::new(&device, 2048).unwrap());
    let dc_target = DcTarget::new(pd, &mut cq, &SharedQueue::new(pd, 1).unwrap(), DcKey(1)).unwrap();
    let mut dc = DcInitiator::new(pd, &mut cq).unwrap();
    let peer = dc.peer(&dc_target.endpoint(), DcKey(1)).unwrap();
    unsafe { dc.post_sges(Request::write(entries[1], remote.slice(12..).unwrap()).to(&peer)) }.unwrap();
    next(&mut cq);
    assert_eq!(link.region.to_vec(0, 17).unwrap(), b"entriesplainplain");

    let mut ud = UdQp::new(pd, &mut cq).unwrap();
    let peer = ud.peer(&ud.endpoint()).unwrap();
    ud.post_receive(0, link.pool.take().unwrap()).unwrap();
    unsafe { ud.post_sges(Request::send(entries[0]).unsignalled().to(&peer)) }.unwrap();
    assert_eq!(next(&mut cq).data(), b"entries");
    let long = Request::send(link.region.mr().sge(0, 5000).unwrap()).to(&peer);
    assert_refused(unsafe { ud.post_sges(long) }, ErrorKind::InvalidInput, "longer than the port's MTU");

    let mut unconnected = RcQp::new(pd, &mut cq).unwrap();
    let refused = unsafe { unconnected.post_sges(Request::send(entries[0])) }.unwrap_err();
    assert_eq!((refused.error(), refused.into_inner().into_data()), (PostError::NotConnected, entries[0]));
}

fn a_lone_range_comes_back_to_be_posted_again(target: &Target) {
    let mut link = Link::new(&target.open());
    let own = Region::from_memory(&link.pd, b"one two".to_vec(), Access::empty()).unwrap();
    let (mut range, remote) = (own.range(4..).unwrap(), link.region.remote());
    for offset in [0, 3] {
        link.here.post(Request::write(range, remote.slice(offset..).unwrap())).unwrap();
        range = next(&mut link.here_cq).into_range().unwrap();
    }
    assert_eq!(link.region.to_vec(0, 6).unwrap(), b"twotwo");
    link.here.post(Request::write([own.range(..3).unwrap(), range.clone()], remote)).unwrap();
    link.here.post(Request::write(link.buffer(b"x"), remote)).unwrap();
    assert!(next(&mut link.here_cq).into_range().is_none() && next(&mut link.here_cq).into_range().is_none());
    let own = own.into_memory().unwrap_err();
    drop(range);
    own.into_memory().unwrap();
}
