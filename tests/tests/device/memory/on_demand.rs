//! Memory that is not pinned.

use std::os::unix::fs::FileExt;
use std::time::Duration;

use mlx5dv::ErrorKind::{InvalidInput, System, Unsupported};
use mlx5dv::{
    Access, CompletionQueue, ConnectOptions, DcInitiator, DcKey, DcTarget, IndirectKey, Inline, Mr, Pages,
    Pd, Prefetch, ReadOnly, Region, RemoteRegion, Request, SharedQueue,
};
use prm_layouts::values::CqeSyndrome;

use super::run;
use crate::dc::DC;
use crate::harness::{IN_PROCESS, Need, Target, assert_refused};
use crate::link::{BUFFER_BYTES, Link, next, next_failure, pattern};

const PAGING: Need = Need("on-demand paging", |device| device.paging().is_ok());
const IMPLICIT: Need =
    Need("implicit on-demand paging", |device| device.paging().is_ok_and(|it| it.implicit));
/// The emulator in this process asks the kernel whether a page is there, which qemu-user does not pass on.
const PROTECTION: Need = Need("MADV_POPULATE_WRITE", |_| {
    let pages = memmap2::MmapOptions::new().len(PAGE).map_anon().unwrap();
    pages.advise(memmap2::Advice::PopulateWrite).is_ok()
        && pages.make_read_only().unwrap().advise(memmap2::Advice::PopulateWrite).is_err()
});
/// A multiple of any host's page.
const PAGE: usize = 64 << 10;

/// Runs each test on the device under test, and in this process on an adapter that reports page faults by WQE.
macro_rules! under_both_schemes {
    ($($test:ident: $first:ident $(+ $other:ident)*),* $(,)?) => {
        tests![$($test: $first $(+ $other)*),*];
        pub(crate) mod by_wqe {
            use super::*;
            tests![$($test: IN_PROCESS + $first $(+ $other)*),*, a_devx_queue_stalls_on_a_fault: IN_PROCESS, what_an_adapter_or_kernel_lacks_is_named: IN_PROCESS];
            $(fn $test(_: &Target) { super::$test(&Target::emulator("odp=transport")) })*
        }
    };
}

under_both_schemes![
    peers_write_read_and_add_on_pages_that_nothing_has_touched: PAGING,
    a_dc_target_serves_it: PAGING + DC,
    a_dc_target_with_the_longest_rnr_timer_receives_into_it: PAGING + DC,
    a_dc_target_fails_only_the_initiators_whose_pages_are_gone: IMPLICIT + DC + PROTECTION,
    it_is_local_data_only_where_faults_are_answered: PAGING,
    a_file_on_disk_is_written_through_its_mapping: PAGING,
    an_implicit_key_reaches_memory_that_came_after_it: IMPLICIT,
    an_indirect_key_joins_parts_of_the_address_space: IMPLICIT,
    a_local_implicit_key_leaves_peers_only_their_ranges: IMPLICIT,
    memory_that_is_gone_or_read_only_fails_the_peers_request: IMPLICIT + PROTECTION,
    what_cannot_be_paged_or_prefetched_is_refused: PAGING,
];

fn on_demand(pd: &Pd, len: usize) -> Region {
    Region::on_demand(pd, Pages::new(len).unwrap(), Access::REMOTE).unwrap()
}

/// Writes a buffer there and reads it back.
#[track_caller]
fn write_and_read(link: &mut Link, seed: u64, to: RemoteRegion) -> Vec<u8> {
    let bytes = pattern(seed, BUFFER_BYTES);
    let (from, into) = (link.buffer(&bytes), link.pool.take_len(BUFFER_BYTES).unwrap());
    run(link, Request::write(from, to));
    assert_eq!(run(link, Request::read(into, to)).data(), bytes);
    bytes
}

fn peers_write_read_and_add_on_pages_that_nothing_has_touched(target: &Target) {
    let link = &mut Link::new(&target.open());
    let region = on_demand(&link.pd, 64 * PAGE);
    let at = |offset: usize| region.remote().slice(offset as u64..).unwrap();
    region.prefetch(8 * PAGE..10 * PAGE, Prefetch::Write).unwrap();
    region.prefetch(11 * PAGE..13 * PAGE, Prefetch::Read).unwrap();
    for offset in [0, PAGE - 100, 9 * PAGE - 1, 12 * PAGE - 7, 64 * PAGE - BUFFER_BYTES] {
        let bytes = write_and_read(link, offset as u64, at(offset));
        assert_eq!(region.to_vec(offset, BUFFER_BYTES).unwrap(), bytes);
    }
    // One message over many pages, each of which faults in its turn.
    let long = pattern(1, link.region.len());
    link.region.write(0, &long).unwrap();
    let whole = link.region.range(..).unwrap();
    run(link, Request::write(whole.clone(), at(20 * PAGE + 5)));
    assert_eq!(region.to_vec(20 * PAGE + 5, long.len()).unwrap(), long);
    run(link, Request::read(whole, at(30 * PAGE + 5)));
    assert_eq!(link.region.to_vec(0, long.len()).unwrap(), vec![0; long.len()]);
    for found in [0, 5] {
        let reply = link.pool.take().unwrap();
        assert_eq!(run(link, Request::fetch_add(reply, at(40 * PAGE), 5)).atomic_value(), Some(found));
    }
    assert_eq!(region.into_memory().unwrap()[40 * PAGE..][..8], 10_u64.to_ne_bytes());
}

fn a_dc_target_serves_it(target: &Target) {
    let device = target.open();
    let (pd, mut cq) = (Pd::new(&device).unwrap(), CompletionQueue::new(&device, 512).unwrap());
    let (shared, region) = (SharedQueue::new(&pd, 7).unwrap(), on_demand(&pd, PAGE));
    let served = DcTarget::new(&pd, &mut cq, &shared, DcKey(1)).unwrap();
    let mut initiator = DcInitiator::new(&pd, &mut cq).unwrap();
    let peer = initiator.peer(&served.endpoint(), DcKey(1)).unwrap();
    initiator.post(&peer, Request::write(Inline(b"paged in"), region.remote())).unwrap();
    next(&mut cq);
    assert_eq!(region.to_vec(0, 8).unwrap(), b"paged in");
}

fn a_dc_target_with_the_longest_rnr_timer_receives_into_it(target: &Target) {
    let (device, mut options) = (target.open(), ConnectOptions::default());
    // Code 0 is 655 ms, for which the target must remember a message that a fault has interrupted.
    options.min_rnr_timer = 0;
    let pd = Pd::new(&device).unwrap();
    let [mut sent, mut received] = [(); 2].map(|()| CompletionQueue::new(&device, 512).unwrap());
    let (mut shared, cold) = (SharedQueue::new(&pd, 7).unwrap(), on_demand(&pd, 8 * PAGE));
    if !device.paging().unwrap().local_data {
        return assert_refused(cold.range(..8), Unsupported, "never answer the page fault");
    }
    let served = DcTarget::builder(&pd, &shared, DcKey(1)).options(&options).create(&mut received).unwrap();
    let mut initiator = DcInitiator::new(&pd, &mut sent).unwrap();
    let peer = initiator.peer(&served.endpoint(), DcKey(1)).unwrap();
    let (source, bytes) = (Region::new(&pd, PAGE, Access::empty()).unwrap(), pattern(1, 10_000));
    source.write(0, &bytes).unwrap();
    for page in [1, 3, 5] {
        let place = page * PAGE - 5000..page * PAGE + 5000;
        // The first message faults at its start, and the others part of the way through.
        if page != 1 {
            cold.prefetch(place.start..page * PAGE, Prefetch::Write).unwrap();
        }
        shared.post(0, cold.range(place.clone()).unwrap()).unwrap();
        initiator.post(&peer, Request::send(source.range(..bytes.len()).unwrap())).unwrap();
        assert_eq!(next(&mut received).received_len(), Some(bytes.len()));
        next(&mut sent);
        assert_eq!(cold.to_vec(place.start, bytes.len()).unwrap(), bytes);
    }
}

fn a_dc_target_fails_only_the_initiators_whose_pages_are_gone(target: &Target) {
    let device = target.open();
    let (pd, mut cq) = (Pd::new(&device).unwrap(), CompletionQueue::new(&device, 8).unwrap());
    let everything = unsafe { Mr::implicit(&pd, Access::REMOTE) }.unwrap();
    let served = DcTarget::new(&pd, &mut cq, &SharedQueue::new(&pd, 7).unwrap(), DcKey(1)).unwrap();
    let mut pages = Pages::new(3 * PAGE).unwrap();
    let start = address_of(&mut pages);
    assert_eq!(unsafe { libc::mprotect(pages.as_mut_ptr().cast(), 2 * PAGE, libc::PROT_NONE) }, 0);
    let mut callers = [0, 1, 2].map(|page| {
        let mut cq = CompletionQueue::new(&device, 512).unwrap();
        (DcInitiator::new(&pd, &mut cq).unwrap(), cq, (start + page * PAGE) as u64)
    });
    for (initiator, _, address) in &mut callers {
        let peer = initiator.peer(&served.endpoint(), DcKey(1)).unwrap();
        let to = everything.remote().slice(*address..).unwrap();
        initiator.post(&peer, Request::write(Inline(b"served"), to)).unwrap();
    }
    let [lost @ .., (_, cq, _)] = &mut callers;
    next(cq);
    for (_, cq, _) in lost {
        assert_eq!(next_failure(cq).0.syndrome(), CqeSyndrome::REMOTE_ACCESS_ERR);
    }
    drop(everything);
    assert_eq!(&pages[2 * PAGE..][..6], b"served");
}

fn it_is_local_data_only_where_faults_are_answered(target: &Target) {
    let device = target.open();
    let link = &mut Link::new(&device);
    let (region, bytes) = (on_demand(&link.pd, 8 * PAGE), pattern(1, 10_000));
    if !device.paging().unwrap().local_data {
        return assert_refused(region.range(..8), Unsupported, "never answer the page fault");
    }
    let [source, read, received] = [1, 3, 5].map(|page| page * PAGE - 5000..page * PAGE + 5000);
    region.write(source.start, &bytes).unwrap();
    let host = link.region.remote();
    run(link, Request::write(region.range(source.clone()).unwrap(), host));
    run(link, Request::read(region.range(read.clone()).unwrap(), host));
    link.there.post_receive(0, region.range(received.clone()).unwrap()).unwrap();
    run(link, Request::send(region.range(source).unwrap()));
    assert_eq!(next(&mut link.there_cq).received_len(), Some(bytes.len()));
    for filled in [read, received] {
        assert_eq!(region.to_vec(filled.start, filled.len()).unwrap(), bytes);
    }
}

/// Why the safe layer refuses. The same request runs once its pages have been prefetched.
fn a_devx_queue_stalls_on_a_fault(_: &Target) {
    let target = Target::stepped("odp=transport");
    for is_prefetched in [true, false] {
        let mut link = Link::new(&target.open());
        let region = on_demand(&link.pd, PAGE);
        region.store(0, 77).unwrap();
        if is_prefetched {
            region.prefetch(.., Prefetch::Read).unwrap();
        }
        unsafe { link.here.post_sges(Request::write(region.mr().sge(0, 8).unwrap(), link.region.remote())) }
            .unwrap();
        for _ in 0..10 {
            target.adapter().settle();
            target.adapter().advance(Duration::from_secs(10));
        }
        assert_eq!(link.here_cq.try_next().unwrap().is_some(), is_prefetched);
        assert_eq!(link.region.load(0).unwrap(), if is_prefetched { 77 } else { 0 });
    }
}

fn a_file_on_disk_is_written_through_its_mapping(target: &Target) {
    let link = &mut Link::new(&target.open());
    // The guest has no folder of the build.
    let file = tempfile::tempfile_in(env!("CARGO_TARGET_TMPDIR")).or_else(|_| tempfile::tempfile()).unwrap();
    file.set_len(4 * PAGE as u64).unwrap();
    let mapping = unsafe { memmap2::MmapMut::map_mut(&file) }.unwrap();
    let region = Region::on_demand(&link.pd, mapping, Access::REMOTE).unwrap();
    let bytes = write_and_read(link, 1, region.remote().slice(PAGE as u64 - 9..).unwrap());
    let mut found = vec![0; bytes.len()];
    file.read_exact_at(&mut found, PAGE as u64 - 9).unwrap();
    assert_eq!(found, bytes);

    let mapping = ReadOnly(unsafe { memmap2::Mmap::map(&file) }.unwrap());
    let shared = Region::on_demand(&link.pd, mapping, Access::REMOTE_READ).unwrap();
    let (into, from) =
        (link.pool.take_len(bytes.len()).unwrap(), shared.remote().slice(PAGE as u64 - 9..).unwrap());
    assert_eq!(run(link, Request::read(into, from)).data(), bytes);
}

fn address_of(bytes: &mut [u8]) -> usize {
    bytes.as_mut_ptr().expose_provenance()
}

fn an_implicit_key_reaches_memory_that_came_after_it(target: &Target) {
    /// Linux has a key of its own for each of these.
    const GIB: usize = 1 << 30;
    let link = &mut Link::new(&target.open());
    let everything = unsafe { Mr::implicit(&link.pd, Access::REMOTE) }.unwrap();
    let mut wide = memmap2::MmapOptions::new().len(GIB + 2 * PAGE).no_reserve_swap().map_anon().unwrap();
    let (mut heap, start) = (vec![0; BUFFER_BYTES], address_of(&mut wide));
    let across = (start + PAGE).next_multiple_of(GIB) - start - 100;
    everything.prefetch(start, PAGE, Prefetch::Write).unwrap();
    let addresses = [address_of(&mut heap), start, start + across];
    let written =
        addresses.map(|at| write_and_read(link, at as u64, everything.remote().slice(at as u64..).unwrap()));
    drop(everything);
    assert_eq!(written, [&heap[..], &wide[..BUFFER_BYTES], &wide[across..][..BUFFER_BYTES]]);
}

fn an_indirect_key_joins_parts_of_the_address_space(target: &Target) {
    let link = &mut Link::new(&target.open());
    let everything = unsafe { Mr::implicit(&link.pd, Access::REMOTE) }.unwrap();
    let mut pages = Pages::new(3 * PAGE).unwrap();
    let start = address_of(&mut pages);
    let pieces = [(&everything, start + 2 * PAGE..start + 2 * PAGE + 96), (&everything, start..start + 4000)];
    let key = IndirectKey::new(&link.pd, &pieces, Access::REMOTE).unwrap();
    let bytes = write_and_read(link, 1, key.remote());
    drop((key, everything));
    assert_eq!([&pages[2 * PAGE..][..96], &pages[..4000]].concat(), bytes);
}

fn a_local_implicit_key_leaves_peers_only_their_ranges(target: &Target) {
    let link = &mut Link::new(&target.open());
    let everything = unsafe { Mr::implicit(&link.pd, Access::LOCAL_WRITE) }.unwrap();
    let (granted, mut private) = (on_demand(&link.pd, PAGE), Pages::new(PAGE).unwrap());
    let start = address_of(&mut private);
    let widened = IndirectKey::new(&link.pd, &[(&everything, start..start + 8)], Access::REMOTE);
    assert_refused(widened, InvalidInput, "of a region without");
    write_and_read(link, 1, granted.remote());
    let forbidden = everything.remote().slice(start as u64..).unwrap();
    link.here.post(Request::write(Inline(b"lost"), forbidden)).unwrap();
    assert_eq!(next_failure(&mut link.here_cq).0.syndrome(), CqeSyndrome::REMOTE_ACCESS_ERR);
    assert_eq!(private[..4], [0; 4]);
}

fn memory_that_is_gone_or_read_only_fails_the_peers_request(target: &Target) {
    let device = target.open();
    for (is_mapped_first, protection) in
        [(false, libc::PROT_NONE), (false, libc::PROT_READ), (true, libc::PROT_NONE)]
    {
        let link = &mut Link::new(&device);
        let everything = unsafe { Mr::implicit(&link.pd, Access::REMOTE) }.unwrap();
        let mut pages = Pages::new(PAGE).unwrap();
        let start = address_of(&mut pages);
        let remote = everything.remote().slice(start as u64..).unwrap();
        if is_mapped_first {
            write_and_read(link, 0, remote);
        }
        assert_eq!(unsafe { libc::mprotect(pages.as_mut_ptr().cast(), PAGE, protection) }, 0);
        link.here.post(Request::write(Inline(b"lost"), remote)).unwrap();
        assert_eq!(next_failure(&mut link.here_cq).0.syndrome(), CqeSyndrome::REMOTE_ACCESS_ERR);
        assert_refused(
            everything.prefetch(start, PAGE, Prefetch::Write),
            System,
            "all of the memory is mapped",
        );
    }
}

fn what_cannot_be_paged_or_prefetched_is_refused(target: &Target) {
    let pd = Pd::new(&target.open()).unwrap();
    let refused = Region::on_demand(&pd, ReadOnly(vec![7_u8; 8]), Access::REMOTE).unwrap_err();
    assert_eq!(refused.into_memory().0, [7; 8]);
    assert_refused(Region::on_demand(&pd, Vec::<u8>::new(), Access::empty()), InvalidInput, "0 bytes");
    let unwritable = Region::on_demand(&pd, vec![0_u8; PAGE], Access::REMOTE_READ).unwrap();
    unwritable.prefetch(.., Prefetch::Read).unwrap();
    assert_refused(unwritable.prefetch(.., Prefetch::Write), InvalidInput, "LOCAL_WRITE");
    assert_refused(unwritable.prefetch(..=PAGE, Prefetch::Read), InvalidInput, "not a range within");
    let pinned = Region::new(&pd, PAGE, Access::REMOTE).unwrap();
    assert_refused(pinned.prefetch(.., Prefetch::Read), InvalidInput, "is pinned");
}

fn what_an_adapter_or_kernel_lacks_is_named(_: &Target) {
    let pd = Pd::new(&Target::emulator("odp=off").open()).unwrap();
    assert_refused(
        Region::on_demand(&pd, vec![0_u8; 8], Access::REMOTE),
        Unsupported,
        "on-demand paging (pg)",
    );
    assert_refused(unsafe { Mr::implicit(&pd, Access::empty()) }, Unsupported, "on-demand paging (pg)");
    let local_data = |options| Target::emulator(options).open().paging().unwrap().local_data;
    assert_eq!(["kernel=6.12", "kernel=6.11", "cx6dx"].map(local_data), [true, false, false]);
}
