//! What a key keeps alive, and when it is in use.

use std::time::Instant;

use mlx5dv::{Access, CqError, Gather, Inline, KeyError, Mapping, PostError, Region, Request, UmrKey};

use super::{UMR, filled, map, read_through, refused, run, whole};
use crate::harness::{IN_PROCESS, PATIENCE, Target};
use crate::link::{Link, next, next_failure, pattern};

tests![
    old_memory_is_kept_until_the_change_is_polled: UMR,
    a_flushed_change_keeps_old_and_new_memory: UMR,
    a_flush_does_not_vouch_for_an_unsignalled_change: UMR,
    a_change_is_over_while_its_completion_is_kept: UMR,
    an_abandoned_change_keeps_old_and_new_memory: UMR,
    a_change_whose_cqe_is_lost_frees_nothing: IN_PROCESS,
    a_request_keeps_its_key_and_the_key_its_memory: UMR,
    a_key_with_a_range_is_in_use: UMR,
    a_key_that_another_queue_changes_is_in_use: UMR,
    a_long_list_is_in_use_until_it_is_polled: UMR,
    threads_contend_for_one_key: UMR,
    nothing_is_left_in_the_adapter: IN_PROCESS,
];

type Own = Region<Vec<u8>>;

#[track_caller]
fn assert_kept(region: Own) -> Own {
    region.into_memory().expect_err("the key has let go of the region")
}

#[track_caller]
fn assert_released(region: Own) {
    region.into_memory().expect("the key still has the region");
}

/// A key that points at the first region, and a request that points it at the second.
fn about_to_change(link: &mut Link) -> (UmrKey, [Own; 2], Request<mlx5dv::op::Remap, ()>) {
    let (key, regions) = (UmrKey::new(&link.pd, 1).unwrap(), [1, 2].map(|seed| filled(&link.pd, seed, 32)));
    map(link, &key, &whole(&regions[0], Access::REMOTE_READ));
    let request = Request::map_key(&key, &whole(&regions[1], Access::REMOTE_READ)).unwrap();
    (key, regions, request)
}

/// Makes both ends of a link that has failed as new.
fn reconnect(link: &mut Link) {
    for (qp, cq) in [(&mut link.here, &mut link.here_cq), (&mut link.there, &mut link.there_cq)] {
        qp.drain(cq, PATIENCE, drop).and_then(|()| qp.reset()).unwrap();
    }
    link.here
        .connect(&link.there.endpoint())
        .and_then(|()| link.there.connect(&link.here.endpoint()))
        .unwrap();
}

fn old_memory_is_kept_until_the_change_is_polled(target: &Target) {
    let mut link = Link::new(&target.open());
    for is_signalled in [true, false] {
        let (key, [old, new], request) = about_to_change(&mut link);
        link.here.post(request.signalled(is_signalled)).unwrap();
        link.here.post(Request::set_key_access(&key, Access::REMOTE)).unwrap();
        link.here.post(Request::invalidate_key(&key).signalled(is_signalled)).unwrap();
        link.here.post(Request::nop()).unwrap();
        let old = assert_kept(old);

        let _undropped = next(&mut link.here_cq);
        assert_released(old);
        next(&mut link.here_cq);
        let new = assert_kept(new);
        next(&mut link.here_cq);
        assert_released(new);
        next(&mut link.here_cq);
    }
}

fn a_flushed_change_keeps_old_and_new_memory(target: &Target) {
    let mut link = Link::new(&target.open());
    let (key, regions, request) = about_to_change(&mut link);
    let remote = key.remote();
    link.here.fail().unwrap();
    link.here.post(request.tag(7).unsignalled()).unwrap();
    let stale = key.range(..).unwrap();
    let (error, _) = next_failure(&mut link.here_cq);
    assert!(error.is_flush() && error.tag() == 7, "{error}");
    let regions = regions.map(assert_kept);

    // The key still shows the old memory, where this range was to be of the new.
    reconnect(&mut link);
    drop(refused(link.here.post(Request::write(stale, link.region.remote())), KeyError::NotMapped));
    let request = Request::read(link.pool.take_len(32).unwrap(), remote);
    assert_eq!(run(&mut link, request).data(), pattern(1, 32));

    run(&mut link, Request::invalidate_key(&key));
    regions.into_iter().for_each(assert_released);
}

fn a_flush_does_not_vouch_for_an_unsignalled_change(target: &Target) {
    let mut link = Link::new(&target.open());
    let (key, regions, request) = about_to_change(&mut link);
    link.here.post(request.unsignalled()).unwrap();
    reconnect(&mut link);
    let [old, new] = regions.map(assert_kept);
    assert_eq!(key.remote().len, 0);

    map(&mut link, &key, &whole(&new, Access::REMOTE_READ));
    assert_released(old);
    assert_eq!(read_through(&mut link, &key), pattern(2, 32));
}

fn a_change_is_over_while_its_completion_is_kept(target: &Target) {
    let mut link = Link::new(&target.open());
    let (key, [_, new], request) = about_to_change(&mut link);
    link.here.post(request.unsignalled()).unwrap();
    // Once this message has come, the change has run, and only a flush will tell of it.
    link.there.post_receive(0, link.pool.take().unwrap()).unwrap();
    link.here.post(Request::send(()).unsignalled()).unwrap();
    next(&mut link.there_cq);
    let mut kept = Vec::new();
    link.here.drain(&mut link.here_cq, PATIENCE, |result| kept.push(result)).unwrap();
    reconnect(&mut link);
    _ = refused(link.there.post(Request::set_key_access(&key, Access::REMOTE)), KeyError::NotMapped);

    map(&mut link, &key, &whole(&new, Access::REMOTE_READ));
    drop(kept);
    assert_eq!(read_through(&mut link, &key), pattern(2, 32));
}

fn an_abandoned_change_keeps_old_and_new_memory(target: &Target) {
    let mut link = Link::new(&target.open());
    let (key, regions, request) = about_to_change(&mut link);
    // The peer has no receive, so this waits for ever.
    link.here.post(Request::send(Inline(b"stuck"))).unwrap();
    link.here.post(request).unwrap();
    drop(link.here);
    assert!(link.here_cq.try_next().unwrap().is_none());
    let regions = regions.map(assert_kept);
    assert_eq!(key.remote().len, 0);

    link.there.post(Request::invalidate_key(&key)).unwrap();
    next(&mut link.there_cq);
    regions.into_iter().for_each(assert_released);
}

fn a_change_whose_cqe_is_lost_frees_nothing(target: &Target) {
    let mut link = Link::new(&target.open());
    let (key, regions, request) = about_to_change(&mut link);
    link.here.fail().unwrap();
    target.adapter().inject(&["drop:cqe@1".parse().unwrap()]);
    link.here.post(request.unsignalled()).unwrap();
    link.here.post(Request::nop().tag(2)).unwrap();
    next(&mut link.here_cq);
    assert!(matches!(link.here_cq.wait(PATIENCE), Err(CqError::Failed { error, .. }) if error.tag() == 2));
    let regions = regions.map(assert_kept);
    drop(key);
    regions.into_iter().for_each(assert_released);
}

fn a_request_keeps_its_key_and_the_key_its_memory(target: &Target) {
    let mut link = Link::new(&target.open());
    let (key, [_, new], request) = about_to_change(&mut link);
    link.here.post(request).unwrap();
    link.here.post(Request::send(key.range(..).unwrap())).unwrap();
    drop(key);
    next(&mut link.here_cq);
    let new = assert_kept(new);

    link.there.post_receive(0, link.pool.take().unwrap()).unwrap();
    assert_eq!(next(&mut link.there_cq).data(), pattern(2, 32));
    next(&mut link.here_cq);
    assert_released(new);
}

fn a_key_with_a_range_is_in_use(target: &Target) {
    let mut link = Link::new(&target.open());
    let (key, _regions, request) = about_to_change(&mut link);
    let in_use = |link: &mut Link, request| {
        _ = refused(link.here.post(Request::invalidate_key(&key)), KeyError::RangeInUse);
        _ = refused(link.there.post(Request::set_key_access(&key, Access::empty())), KeyError::RangeInUse);
        refused(link.here.post(request), KeyError::RangeInUse)
    };

    // In a variable, a request and a completion.
    let range = key.range(..).unwrap();
    let request = in_use(&mut link, request);
    link.here.post(Request::write(range, link.region.remote())).unwrap();
    let request = in_use(&mut link, request);
    let done = next(&mut link.here_cq);
    let request = in_use(&mut link, request);
    drop(done);

    // In its own mapping, and in another key's.
    let outer = UmrKey::new(&link.pd, 1).unwrap();
    let mapping = Mapping::list([key.range(..).unwrap()], Access::REMOTE_READ).unwrap();
    drop(in_use(&mut link, Request::map_key(&key, &mapping).unwrap()));
    map(&mut link, &outer, &{ mapping });
    let request = in_use(&mut link, request);
    assert_eq!(read_through(&mut link, &outer), pattern(1, 32));

    run(&mut link, Request::invalidate_key(&outer));
    run(&mut link, request);
    assert_eq!(read_through(&mut link, &key), pattern(2, 32));
}

fn a_key_that_another_queue_changes_is_in_use(target: &Target) {
    let mut link = Link::new(&target.open());
    let (key, [_, new], _) = about_to_change(&mut link);
    link.here.post(Request::map_key(&key, &whole(&new, Access::REMOTE)).unwrap()).unwrap();
    let (range, to) = (|| key.range(..).unwrap(), link.region.remote());

    _ = refused(link.there.post(Request::invalidate_key(&key)), KeyError::OtherQueue);
    drop(refused(link.there.post(Request::write(vec![range()], to)), KeyError::OtherQueue));
    drop(refused(link.there.post(Request::write(Gather::from_iter([range()]), to)), KeyError::OtherQueue));
    drop(refused(link.there.post(Request::memcpy(range(), new.range(..).unwrap())), KeyError::OtherQueue));
    drop(refused(link.there.post(Request::memcpy(new.range(..).unwrap(), range())), KeyError::OtherQueue));
    refused(link.here.post_receive(0, range()), KeyError::OtherQueue);
    let outer = UmrKey::new(&link.pd, 1).unwrap();
    let nested = Request::map_key(&outer, &Mapping::list([range()], Access::empty()).unwrap()).unwrap();
    let nested = refused(link.there.post(nested), KeyError::OtherQueue);
    let write = refused(link.there.post(Request::write(range(), to)), KeyError::OtherQueue);

    next(&mut link.here_cq);
    link.there.post(nested).unwrap();
    link.there.post(write).unwrap();
    next(&mut link.there_cq);
    next(&mut link.there_cq);
    assert_eq!(link.region.to_vec(0, 32).unwrap(), pattern(2, 32));
}

fn a_long_list_is_in_use_until_it_is_polled(target: &Target) {
    let mut link = Link::new(&target.open());
    let key = UmrKey::new(&link.pd, 64).unwrap();
    let request = |seed, count| {
        let region = filled(&link.pd, seed, count);
        let ranges = (0..count).map(|nth| region.range(nth..=nth).unwrap());
        Request::map_key(&key, &Mapping::list(ranges, Access::REMOTE_READ).unwrap()).unwrap()
    };
    let [short, long, another, inline] =
        [(0, 1), (1, 64), (2, 64), (3, 2)].map(|(seed, count)| request(seed, count));
    link.here.post(short).and_then(|()| link.here.post(long)).unwrap();
    next(&mut link.here_cq);
    let another = refused(link.here.post(another), KeyError::ListInUse);
    link.here.post(inline).unwrap();

    next(&mut link.here_cq);
    link.here.post(another).unwrap();
    next(&mut link.here_cq);
    next(&mut link.here_cq);
    assert_eq!(read_through(&mut link, &key), pattern(2, 64));
}

/// Each thread maps the key onto its own bytes and sends through it. It never sends the other thread's.
fn threads_contend_for_one_key(target: &Target) {
    let Link { pd, here, here_cq, there, there_cq, region, .. } = &mut Link::new(&target.open());
    let (key, rounds) = (UmrKey::new(pd, 64).unwrap(), target.count(300, 20));
    std::thread::scope(|scope| {
        for (seed, qp, cq) in [(0, here, here_cq), (1, there, there_cq)] {
            let (key, pd, region) = (&key, &*pd, &*region);
            scope.spawn(move || {
                let (mut sent, mut waiting) = (0, Instant::now());
                while sent < rounds {
                    let own = filled(pd, seed, 64);
                    let mapping =
                        Mapping::list((0..64).map(|nth| own.range(nth..=nth).unwrap()), Access::empty());
                    if let Err(refused) = qp.post(Request::map_key(key, &mapping.unwrap()).unwrap()) {
                        assert!(matches!(refused.error(), PostError::Key(_)) && waiting.elapsed() < PATIENCE);
                        std::thread::yield_now();
                        continue;
                    }
                    // Its change is outstanding, so the other thread cannot get in between.
                    let place = region.remote().slice(64 * seed..).unwrap();
                    qp.post(Request::write(key.range(..).unwrap(), place)).unwrap();
                    next(cq);
                    next(cq);
                    assert_eq!(region.to_vec(64 * seed as usize, 64).unwrap(), pattern(seed, 64));
                    (sent, waiting) = (sent + 1, Instant::now());
                }
            });
        }
    });
}

fn nothing_is_left_in_the_adapter(target: &Target) {
    let device = target.open();
    drop(Link::new(&device));
    let before = target.adapter().live_objects();
    {
        let mut link = Link::new(&device);
        let (key, _regions, request) = about_to_change(&mut link);
        let outer = UmrKey::new(&link.pd, 100).unwrap();
        link.here.post(request).unwrap();
        let mapping = Mapping::list(vec![key.range(..).unwrap(); 100], Access::empty()).unwrap();
        link.here.post(Request::map_key(&outer, &mapping).unwrap()).unwrap();
        link.here.post(Request::send(outer.range(..).unwrap())).unwrap();
        assert!(target.adapter().live_objects() > before);
    }
    assert_eq!(target.adapter().live_objects(), before);
}
