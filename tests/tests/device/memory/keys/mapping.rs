//! What a key shows after each kind of change.

use mlx5dv::{
    Access, CompletionKind, CompletionQueue, DcInitiator, DcKey, DcTarget, ErrorKind, IndirectKey, Inline,
    Interleave, KeyError, Mapping, Pd, PostError, RcQp, Region, Request, SharedQueue, UmrKey,
};
use prm_layouts::values::CqeSyndrome;

use super::{INTERLEAVED, KSM, UMR, filled, map, read_through, refused, run, whole};
use crate::dc::DC;
use crate::harness::{IN_PROCESS, Target, assert_refused};
use crate::link::{Link, next, next_failure, pattern};

tests![
    a_key_shows_each_list_in_turn: UMR,
    a_key_is_local_data_right_behind_its_mapping: UMR,
    a_receive_and_a_read_are_scattered_through_a_key: UMR,
    a_pattern_interleaves_its_entries: UMR + INTERLEAVED,
    rights_change_and_the_mapping_stays: UMR,
    an_invalidated_key_fails_until_it_is_mapped_again: UMR,
    a_peer_invalidates_a_key_that_allows_it: UMR,
    lists_of_every_length_arrive_inline_or_by_pointer: UMR,
    a_key_of_fixed_size_covers_16384_scattered_pages: UMR + KSM,
    keys_nest_as_deep_as_the_adapter_allows: UMR,
    an_indirect_key_has_more_pieces_than_a_command,
    a_dc_initiator_maps_a_key: UMR + DC,
    remapping_sends_no_command: IN_PROCESS,
    wrong_keys_are_refused: UMR + KSM,
    wrong_mappings_are_refused: UMR + KSM + INTERLEAVED,
    a_queue_that_cannot_take_a_change_hands_it_back: UMR,
    a_missing_capability_is_named: IN_PROCESS,
];

const PAGE: usize = 4096;

/// All numbers below `count`, which is a power of two, in an order with no neighbours.
fn shuffled(count: usize) -> impl Iterator<Item = usize> + Clone {
    (0..count).map(move |nth| (nth * 7919 + 5) % count)
}

fn a_key_shows_each_list_in_turn(target: &Target) {
    let mut link = Link::new(&target.open());
    let (first, second) = (filled(&link.pd, 1, 100), filled(&link.pd, 2, 9000));
    let key = UmrKey::new(&link.pd, 3).unwrap();
    assert_eq!(key.remote().len, 0);

    let ranges = [second.range(4000..8500), first.range(7..8), second.range(..13)].map(Result::unwrap);
    map(&mut link, &key, &Mapping::list(ranges, Access::REMOTE_READ).unwrap());
    let (one, two) = (pattern(1, 100), pattern(2, 9000));
    assert_eq!(read_through(&mut link, &key), [&two[4000..8500], &one[7..8], &two[..13]].concat());

    map(&mut link, &key, &whole(&first, Access::REMOTE_READ));
    assert_eq!(read_through(&mut link, &key), one);
    // The adapter's own bound has shrunk too.
    let beyond = mlx5dv::Remote::from(key.remote()).offset(100);
    link.here.post(Request::read(link.pool.take_len(1).unwrap(), beyond)).unwrap();
    assert_eq!(next_failure(&mut link.here_cq).0.syndrome(), CqeSyndrome::REMOTE_ACCESS_ERR);
}

fn a_key_is_local_data_right_behind_its_mapping(target: &Target) {
    let mut link = Link::new(&target.open());
    let (source, key) = (filled(&link.pd, 3, 256), UmrKey::new(&link.pd, 4).unwrap());
    // Four blocks a round, after one of a NOP, so the UMR crosses the ring's end too.
    for round in 0..24 {
        let ranges = [source.range(100 + round..200).unwrap(), source.range(..round + 1).unwrap()];
        let mapping = Mapping::list(ranges, Access::empty()).unwrap();
        link.here.batch(|batch| {
            batch.push(Request::nop().tag(1)).unwrap();
            batch.push(Request::map_key(&key, &mapping).unwrap().tag(2).unsignalled()).unwrap();
            batch.push(Request::write(key.range(..).unwrap(), link.region.remote()).tag(3)).unwrap();
        });
        let done = [(); 3].map(|()| next(&mut link.here_cq)).map(|it| (it.tag(), it.kind()));
        assert_eq!(
            done,
            [(1, CompletionKind::Nop), (2, CompletionKind::KeyChange), (3, CompletionKind::Write)]
        );
        let bytes = pattern(3, 256);
        assert_eq!(
            link.region.to_vec(0, 101).unwrap(),
            [&bytes[100 + round..200], &bytes[..=round]].concat()
        );
    }
}

fn a_receive_and_a_read_are_scattered_through_a_key(target: &Target) {
    let mut link = Link::new(&target.open());
    let (own, key) =
        (Region::new(&link.pd, 12, Access::LOCAL_WRITE).unwrap(), UmrKey::new(&link.pd, 2).unwrap());
    let ranges = || [own.range(8..).unwrap(), own.range(..4).unwrap()];

    map(&mut link, &key, &Mapping::list(ranges(), Access::empty()).unwrap());
    let refusal = link.there.post_receive(0, key.range(..).unwrap()).unwrap_err().error();
    assert_eq!(refusal, PostError::NotWritable);

    map(&mut link, &key, &Mapping::list(ranges(), Access::LOCAL_WRITE).unwrap());
    link.there.post_receive(0, key.range(..).unwrap()).unwrap();
    run(&mut link, Request::send(Inline(b"tailhead")));
    assert_eq!(next(&mut link.there_cq).received_len(), Some(8));
    assert_eq!(own.to_vec(0, 12).unwrap(), b"head\0\0\0\0tail");

    link.region.write(0, b"1234").unwrap();
    let request = Request::read(key.range(2..6).unwrap(), link.region.remote());
    run(&mut link, request);
    assert_eq!(own.to_vec(0, 12).unwrap(), b"34ad\0\0\0\0ta12");
}

fn a_pattern_interleaves_its_entries(target: &Target) {
    let mut link = Link::new(&target.open());
    let (source, bytes) = (filled(&link.pd, 4, 4096), pattern(4, 4096));
    let key = UmrKey::new(&link.pd, 64).unwrap();
    // Beside the head, past the first block, and by pointer.
    for count in [1, 3, 4, 40] {
        let shapes = Vec::from_iter((0..count).map(|nth| (nth * 90, nth % 7 + 1, nth % 5)));
        let entries = shapes.iter().map(|&(start, take, skip)| Interleave {
            range: source.range(start..start + 5 * (take + skip) + take).unwrap(),
            take,
            skip,
        });
        map(&mut link, &key, &Mapping::interleaved(entries, 6, Access::REMOTE_READ).unwrap());
        let round = |round: usize| {
            let bytes = &bytes;
            shapes
                .iter()
                .flat_map(move |&(start, take, skip)| &bytes[start + round * (take + skip)..][..take])
        };
        assert_eq!(read_through(&mut link, &key), Vec::from_iter((0..6).flat_map(round).copied()), "{count}");
    }
}

fn rights_change_and_the_mapping_stays(target: &Target) {
    let mut link = Link::new(&target.open());
    let own = Region::new(&link.pd, 8, Access::REMOTE_READ | Access::REMOTE_WRITE).unwrap();
    let key = UmrKey::new(&link.pd, 1).unwrap();
    _ = refused(link.here.post(Request::set_key_access(&key, Access::REMOTE_READ)), KeyError::NotMapped);

    map(&mut link, &key, &whole(&own, Access::empty()));
    _ = refused(link.here.post(Request::set_key_access(&key, Access::REMOTE_ATOMIC)), KeyError::BeyondRights);
    run(&mut link, Request::set_key_access(&key, Access::REMOTE_WRITE));
    run(&mut link, Request::write(Inline(b"writable"), key.remote()));
    // A remote write implies a local one.
    link.there.post_receive(0, key.range(..).unwrap()).unwrap();
    run(&mut link, Request::send(Inline(b"W")));
    next(&mut link.there_cq);

    run(&mut link, Request::set_key_access(&key, Access::REMOTE_READ));
    assert_eq!(read_through(&mut link, &key), b"Writable");
    link.here.post(Request::write(Inline(b"too late"), key.remote())).unwrap();
    assert_eq!(next_failure(&mut link.here_cq).0.syndrome(), CqeSyndrome::REMOTE_ACCESS_ERR);
    assert_eq!(own.to_vec(0, 8).unwrap(), b"Writable");
}

fn an_invalidated_key_fails_until_it_is_mapped_again(target: &Target) {
    let mut link = Link::new(&target.open());
    let (own, key) = (filled(&link.pd, 5, 64), UmrKey::new(&link.pd, 1).unwrap());
    let mapping = whole(&own, Access::REMOTE);
    map(&mut link, &key, &mapping);
    assert_eq!(run(&mut link, Request::invalidate_key(&key)).kind(), CompletionKind::KeyChange);
    assert_refused(key.range(..), ErrorKind::InvalidInput, "not mapped");
    _ = refused(link.here.post(Request::set_key_access(&key, Access::REMOTE)), KeyError::NotMapped);

    map(&mut link, &key, &mapping);
    assert_eq!(read_through(&mut link, &key), pattern(5, 64));
    let remote = key.remote();
    run(&mut link, Request::invalidate_key(&key));
    link.here.post(Request::write(Inline(b"x"), remote)).unwrap();
    assert_eq!(next_failure(&mut link.here_cq).0.syndrome(), CqeSyndrome::REMOTE_ACCESS_ERR);
}

fn a_peer_invalidates_a_key_that_allows_it(target: &Target) {
    let mut link = Link::new(&target.open());
    let (own, key) =
        (filled(&link.pd, 6, 64), UmrKey::builder(&link.pd, 1).invalidatable().create().unwrap());
    for _ in 0..2 {
        map(&mut link, &key, &whole(&own, Access::REMOTE));
        assert_eq!(read_through(&mut link, &key), pattern(6, 64));
        link.there.post_receive(0, link.pool.take().unwrap()).unwrap();
        run(&mut link, Request::send(()).with_invalidate(key.key()));
        assert_eq!(next(&mut link.there_cq).invalidated(), Some(key.key()));
    }
    link.here.post(Request::write(Inline(b"x"), key.remote())).unwrap();
    assert_eq!(next_failure(&mut link.here_cq).0.syndrome(), CqeSyndrome::REMOTE_ACCESS_ERR);
}

fn lists_of_every_length_arrive_inline_or_by_pointer(target: &Target) {
    // The first queue takes 24 entries in a WQE, and the second as many as the adapter does.
    for depth in [16, 64] {
        let mut link = Link::with(&target.open(), |builder| builder.send_depth(depth));
        let (source, bytes) = (filled(&link.pd, 7, 1024), pattern(7, 1024));
        let key = UmrKey::new(&link.pd, 300).unwrap();
        for count in (1..=60).step_by(target.count(1, 7)).chain([300, 2]) {
            let ranges = shuffled(512).take(count).map(|nth| 2 * nth..2 * nth + 1 + count % 2);
            let list = ranges.clone().map(|range| source.range(range).unwrap());
            map(&mut link, &key, &Mapping::list(list, Access::REMOTE_READ).unwrap());
            let expected = Vec::from_iter(ranges.flat_map(|range| &bytes[range]).copied());
            assert_eq!(read_through(&mut link, &key), expected, "{count} entries");
        }
    }
}

fn a_key_of_fixed_size_covers_16384_scattered_pages(target: &Target) {
    const PAGES: usize = 16384;
    let mut link = Link::new(&target.open());
    // Pieces may overlap, which keeps the region within any limit on locked memory. No two start alike.
    let words = Vec::from_iter(0..(PAGES + PAGE / 8) as u64);
    let source = Region::from_memory(&link.pd, words, Access::REMOTE).unwrap();
    let key = UmrKey::builder(&link.pd, PAGES).fixed_size(PAGE).create().unwrap();
    let pages = shuffled(PAGES).map(|nth| source.range(8 * nth..8 * nth + PAGE).unwrap());
    map(&mut link, &key, &Mapping::list(pages, Access::REMOTE_READ).unwrap());
    assert_eq!(key.remote().len, (PAGES * PAGE) as u64);

    // The last word of each page with the first of the next.
    let order = Vec::from_iter(shuffled(PAGES));
    for nth in (0..PAGES - 1).rev().step_by(target.count(13, 1021)) {
        let place = key.remote().at(((nth + 1) * PAGE - 8) as u64, 16).unwrap();
        let request = Request::read(link.pool.take_len(16).unwrap(), place);
        let expected = [order[nth] + PAGE / 8 - 1, order[nth + 1]].map(|word| (word as u64).to_ne_bytes());
        assert_eq!(run(&mut link, request).data(), expected.as_flattened(), "page {nth}");
    }
}

fn keys_nest_as_deep_as_the_adapter_allows(target: &Target) {
    let mut link = Link::new(&target.open());
    let (source, mut bytes) = (filled(&link.pd, 8, 64), pattern(8, 64));
    let depth = link.pd.device().caps().general().max_indirection();
    // Each level rotates the one beneath, whose only handles are its ranges.
    let mut ranges = [source.range(5..).unwrap(), source.range(..5).unwrap()];
    for _ in 0..depth {
        let key = UmrKey::new(&link.pd, 2).unwrap();
        map(&mut link, &key, &Mapping::list(ranges, Access::REMOTE_READ).unwrap());
        bytes.rotate_left(5);
        assert_eq!(read_through(&mut link, &key), bytes);
        ranges = [key.range(5..).unwrap(), key.range(..5).unwrap()];
    }
    assert_refused(Mapping::list(ranges, Access::REMOTE_READ), ErrorKind::InvalidInput, "max_indirection");
    assert!(source.into_memory().is_ok());
}

fn an_indirect_key_has_more_pieces_than_a_command(target: &Target) {
    const PIECES: usize = 16384;
    let mut link = Link::new(&target.open());
    let own = Region::new(&link.pd, 2 * PIECES, Access::REMOTE).unwrap();
    let pieces = Vec::from_iter(shuffled(PIECES).map(|nth| (own.mr(), 2 * nth..2 * nth + 2)));
    let key = IndirectKey::new(&link.pd, &pieces, Access::REMOTE_WRITE).unwrap();
    assert_eq!(key.remote().len, 2 * PIECES as u64);

    let numbers = Vec::from_iter(shuffled(PIECES).map(|nth| nth as u16));
    let source = Region::from_memory(&link.pd, numbers, Access::empty()).unwrap();
    run(&mut link, Request::write(source.range(..).unwrap(), key.remote()));
    let sorted = Vec::from_iter((0..PIECES as u16).flat_map(u16::to_ne_bytes));
    assert_eq!(own.to_vec(0, 2 * PIECES).unwrap(), sorted);

    let own = own.into_memory().unwrap_err();
    drop(key);
    assert!(own.into_memory().is_ok());
}

fn a_dc_initiator_maps_a_key(target: &Target) {
    let mut link = Link::new(&target.open());
    let shared = SharedQueue::new(&link.pd, 3).unwrap();
    let dct = DcTarget::new(&link.pd, &mut link.there_cq, &shared, DcKey(7)).unwrap();
    let mut dci = DcInitiator::new(&link.pd, &mut link.here_cq).unwrap();
    let peer = dci.peer(&dct.endpoint(), DcKey(7)).unwrap();
    let source = filled(&link.pd, 9, 40);
    for count in 1..=40 {
        let key = UmrKey::new(&link.pd, count).unwrap();
        let backwards = (0..count).rev().map(|nth| source.range(nth..=nth).unwrap());
        dci.post(&peer, Request::map_key(&key, &Mapping::list(backwards, Access::empty()).unwrap()).unwrap())
            .unwrap();
        dci.post(&peer, Request::write(key.range(..).unwrap(), link.region.remote())).unwrap();
        assert_eq!(
            [(); 2].map(|()| next(&mut link.here_cq).kind()),
            [CompletionKind::KeyChange, CompletionKind::Write]
        );
        assert!(link.region.to_vec(0, count).unwrap().into_iter().rev().eq(pattern(9, count)));
    }
}

fn remapping_sends_no_command(target: &Target) {
    let mut link = Link::new(&target.open());
    let (source, key) = (filled(&link.pd, 0, 100), UmrKey::new(&link.pd, 100).unwrap());
    target.adapter().inject(&["fail:command".parse().unwrap()]);
    for count in [1, 100] {
        let ranges = (0..count).map(|nth| source.range(nth..=nth).unwrap());
        map(&mut link, &key, &Mapping::list(ranges, Access::empty()).unwrap());
        let request = Request::write(key.range(..).unwrap(), link.region.remote());
        run(&mut link, request);
        run(&mut link, Request::invalidate_key(&key));
    }
    assert_eq!(target.adapter().faults_struck(), 0);
    target.adapter().inject(&[]);
    assert_eq!(link.region.to_vec(0, 100).unwrap(), pattern(0, 100));
}

fn wrong_keys_are_refused(target: &Target) {
    let pd = Pd::new(&target.open()).unwrap();
    for entries in [0, 65533, usize::MAX] {
        assert_refused(
            UmrKey::new(&pd, entries),
            ErrorKind::InvalidInput,
            &format!("entries, not {entries}"),
        );
    }
    for bytes in [0, 2048, 3 * PAGE, 1 << 31] {
        let made = UmrKey::builder(&pd, 4).fixed_size(bytes).create();
        assert_refused(made, ErrorKind::InvalidInput, "a power of two from 4 KiB to 1 GiB");
    }
}

fn wrong_mappings_are_refused(target: &Target) {
    let device = target.open();
    let (pd, other) = (Pd::new(&device).unwrap(), Pd::new(&device).unwrap());
    let (own, foreign) = (filled(&pd, 0, 1 << 17), filled(&other, 0, 8));
    let private = Region::new(&pd, 8, Access::LOCAL_WRITE).unwrap();
    let part = |len| own.range(..len).unwrap();
    let invalid = |result, words| assert_refused::<Mapping>(result, ErrorKind::InvalidInput, words);

    invalid(Mapping::list([], Access::empty()), "1 range or more");
    invalid(Mapping::list([part(1), part(0)], Access::empty()), "range 1 of the mapping is empty");
    invalid(Mapping::list(std::iter::repeat(part(1)), Access::empty()), "65532 entries at most");
    invalid(
        Mapping::list([part(1), foreign.range(..).unwrap()], Access::empty()),
        "several protection domains",
    );
    invalid(Mapping::list([part(1), private.range(..).unwrap()], Access::REMOTE_READ), "REMOTE_READ");

    let pattern = |len, take, skip, rounds| {
        Mapping::interleaved([Interleave { range: part(len), take, skip }], rounds, Access::empty())
    };
    assert_eq!(pattern(28, 4, 8, 3).unwrap().len(), 12);
    invalid(pattern(27, 4, 8, 3), "pass over 28 bytes, and its range has 27");
    invalid(pattern(28, 4, 8, 0), "1 round or more");
    for (take, skip) in [(0, 1), (65535, 1), (usize::MAX, 0), (1, usize::MAX)] {
        invalid(pattern(1 << 17, take, skip, 1), "65535 at most");
    }

    let (key, fixed) =
        (UmrKey::new(&pd, 3).unwrap(), UmrKey::builder(&pd, 4).fixed_size(PAGE).create().unwrap());
    let unfit = |key, mapping: &Mapping, words| {
        assert_refused(Request::map_key(key, mapping), ErrorKind::InvalidInput, words);
    };
    let list = |lens: &[usize]| Mapping::list(lens.iter().copied().map(part), Access::empty()).unwrap();
    unfit(&key, &list(&[1; 5]), "needs 5 entries, and the key has 4");
    unfit(&key, &whole(&foreign, Access::empty()), "another protection domain");
    unfit(&fixed, &list(&[PAGE, PAGE - 1, PAGE]), "range 1 of the mapping has 4095 bytes");
    unfit(&fixed, &list(&[PAGE, PAGE + 1]), "range 1 of the mapping has 4097 bytes");
    unfit(&fixed, &pattern(28, 4, 8, 3).unwrap(), "no interleaved pattern");
    assert!(Request::map_key(&fixed, &list(&[PAGE, 1])).is_ok());
}

fn a_queue_that_cannot_take_a_change_hands_it_back(target: &Target) {
    let mut link = Link::new(&target.open());
    let (source, key) = (filled(&link.pd, 1, 8), UmrKey::new(&link.pd, 8).unwrap());
    let ranges = (0..8).map(|nth| source.range(nth..=nth).unwrap());
    let mut request = Request::map_key(&key, &Mapping::list(ranges, Access::REMOTE_READ).unwrap()).unwrap();

    let mut cq = CompletionQueue::new(link.pd.device(), 1024).unwrap();
    let unconnected = RcQp::new(&link.pd, &mut cq).unwrap();
    let mut shallow = RcQp::builder(&link.pd).send_depth(4).receive_depth(0).create(&mut cq).unwrap();
    shallow.connect(&shallow.endpoint()).unwrap();
    let Link { here: foreign, .. } = Link::new(link.pd.device());
    (0..13).for_each(|_| link.there.post(Request::nop()).unwrap());
    for (qp, error) in [
        (&mut { unconnected }, PostError::NotConnected),
        (&mut shallow, PostError::WqeTooLarge { bytes: 256, limit: 128 }),
        (&mut { foreign }, PostError::OtherDomain),
        (&mut link.there, PostError::Full),
    ] {
        let refused = qp.post(request).unwrap_err();
        assert_eq!((refused.error(), key.remote().len), (error, 0));
        request = refused.into_inner();
    }
    run(&mut link, request);
    assert_eq!(read_through(&mut link, &key), pattern(1, 8));
}

fn a_missing_capability_is_named(_: &Target) {
    let pd = Pd::new(&Target::emulator("without=ksm+interleaved").open()).unwrap();
    assert_refused(
        UmrKey::builder(&pd, 4).fixed_size(PAGE).create(),
        ErrorKind::Unsupported,
        "fixed_buffer_size",
    );
    let entry = Interleave { range: filled(&pd, 0, 8).range(..).unwrap(), take: 1, skip: 1 };
    let mapping = Mapping::interleaved([entry], 4, Access::empty()).unwrap();
    let request = Request::map_key(&UmrKey::new(&pd, 4).unwrap(), &mapping);
    assert_refused(request, ErrorKind::Unsupported, "repeated_block_disabled");
}
