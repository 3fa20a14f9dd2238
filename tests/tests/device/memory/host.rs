//! Pools and regions on the user's own memory, and on device memory.

use std::io::Write;
use std::sync::Arc;

use memmap2::{Mmap, MmapMut, MmapOptions};
use mlx5dv::memic::DeviceMemory;
use mlx5dv::{Access, ErrorKind, HostMemory, IndirectKey, Pages, Pd, Pool, ReadOnly, Region, Request};
use prm_layouts::values::CqeSyndrome;
use rustix::fs::MemfdFlags;

use super::run;
use crate::harness::{IN_PROCESS, Need, Target, assert_refused};
use crate::link::{BUFFERS, Link, next, next_failure, pattern};

const HUGE_PAGES: Need = Need("a reserved huge page", |_| huge_pages("free_hugepages") > Some(0));
/// qemu-user refuses the flag.
const HUGETLB: Need = Need("a kernel with 2 MiB pages", |_| {
    let refusal = MmapOptions::new().huge(Some(21)).len(too_many_huge_pages() << 21).map_anon().err();
    refusal.is_some_and(|error| error.raw_os_error() == Some(libc::ENOMEM))
});
/// A folder whose files are written back, as those of tmpfs are not. The guest has none.
const DISK: Need = Need("a folder on disk", |_| {
    rustix::fs::statfs(env!("CARGO_TARGET_TMPDIR")).is_ok_and(|it| it.f_type != libc::TMPFS_MAGIC)
});
const MEMIC: Need = Need("device memory", |device| DeviceMemory::caps_of(device).is_ok());

tests![
    every_kind_of_owner_is_lent_and_given_back,
    huge_pages_carry_data: HUGETLB + HUGE_PAGES,
    too_few_huge_pages_are_named: HUGETLB,
    memory_at_any_alignment_is_exact_to_the_byte,
    memory_comes_back_only_when_nothing_uses_it,
    a_peer_cannot_reach_memory_that_was_given_back,
    memory_that_cannot_be_registered_is_handed_back,
    read_only_memory_is_sent_and_never_written,
    a_file_on_disk_is_sent_but_not_written_through_a_shared_mapping: DISK,
    an_old_kernel_needs_a_private_mapping_even_to_read: IN_PROCESS,
    a_panic_in_the_drop_of_the_memory_does_not_cut_a_post_short,
    a_pool_cuts_the_users_memory_end_to_end,
    device_memory_is_the_source_and_target_of_requests: MEMIC,
];

fn huge_pages(count: &str) -> Option<usize> {
    std::fs::read_to_string(format!("/sys/kernel/mm/hugepages/hugepages-2048kB/{count}"))
        .ok()?
        .trim()
        .parse()
        .ok()
}

fn too_many_huge_pages() -> usize {
    huge_pages("nr_hugepages").unwrap_or(0) + huge_pages("nr_overcommit_hugepages").unwrap_or(0) + 3
}

/// Sends the first half of 8 KiB, has a peer overwrite the second, and returns the memory.
fn round_trip<M: HostMemory>(link: &mut Link, memory: M, first_half: &[u8]) -> M {
    let region = Region::from_memory(&link.pd, memory, Access::REMOTE_WRITE).unwrap();
    let (outward, inward) = (link.region.remote(), region.remote().slice(4096..).unwrap());
    run(link, Request::write(region.range(..4096).unwrap(), outward));
    assert_eq!(link.region.to_vec(0, 4096).unwrap(), first_half);
    let reply = link.buffer(&pattern(2, 4096));
    run(link, Request::write(reply, inward));
    region.into_memory().unwrap()
}

fn before_and_after() -> (Vec<u8>, Vec<u8>) {
    ([pattern(1, 4096), vec![0; 4096]].concat(), [pattern(1, 4096), pattern(2, 4096)].concat())
}

fn every_kind_of_owner_is_lent_and_given_back(target: &Target) {
    let (link, (before, after)) = (&mut Link::new(&target.open()), before_and_after());
    let sent = &before[..4096];

    let vector = before.clone();
    let place = vector.as_ptr();
    let vector = round_trip(link, vector, sent);
    assert_eq!((&vector, vector.as_ptr()), (&after, place));
    assert_eq!(*round_trip(link, before.clone().into_boxed_slice(), sent), *after);

    let words =
        |bytes: &[u8]| Vec::from_iter(bytes.as_chunks().0.iter().map(|word| u32::from_ne_bytes(*word)));
    assert_eq!(round_trip(link, words(&before), sent), words(&after));

    let mut file = std::fs::File::from(rustix::fs::memfd_create("region", MemfdFlags::CLOEXEC).unwrap());
    file.write_all(&before).unwrap();
    drop(round_trip(link, unsafe { MmapMut::map_mut(&file) }.unwrap(), sent));
    assert_eq!(*unsafe { Mmap::map(&file) }.unwrap(), *after);
}

fn huge_pages_carry_data(target: &Target) {
    let (mut pages, (before, after)) = (Pages::huge(8192).unwrap(), before_and_after());
    assert_eq!((pages.len(), pages.as_ptr().addr() % (2 << 20)), (8192, 0));
    pages.copy_from_slice(&before);
    assert_eq!(*round_trip(&mut Link::new(&target.open()), pages, &before[..4096]), *after);
    // Each is unmapped whole, or the reserve would run out.
    (0..1000).for_each(|_| drop(Pages::huge(1).unwrap()));
}

fn too_few_huge_pages_are_named(_: &Target) {
    let too_many = too_many_huge_pages();
    assert_refused(
        Pages::huge(too_many << 21),
        ErrorKind::Exhausted,
        &format!("reserve {too_many} more huge pages"),
    );
    assert_refused(Pages::huge(usize::MAX), ErrorKind::InvalidInput, "cannot be registered");
}

/// Part of a vector, which starts and ends at any byte, and something to be dropped with it.
struct Window<T>(Vec<u8>, std::ops::Range<usize>, T);

impl<T> std::ops::Deref for Window<T> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0[self.1.clone()]
    }
}

impl<T> std::ops::DerefMut for Window<T> {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0[self.1.clone()]
    }
}

fn memory_at_any_alignment_is_exact_to_the_byte(target: &Target) {
    let link = &mut Link::new(&target.open());
    for (skew, len) in [(1, 1), (1, 6), (3, 5), (3, 29), (7, 2), (0, 13), (5, 40)] {
        let window = Window(vec![0xee; 64], skew..skew + len, ());
        let region = Region::from_memory(&link.pd, window, Access::REMOTE).unwrap();
        let (bytes, buffer) = (pattern(skew as u64, len), link.buffer(&pattern(skew as u64, len)));
        run(link, Request::write(buffer, region.remote()));
        assert_eq!(region.to_vec(0, len).unwrap(), bytes);
        region.write(len / 2, &[7]).unwrap();
        let into = link.pool.take_len(len).unwrap();
        let read = run(link, Request::read(into, region.remote()));

        let mut expected = vec![0xee; 64];
        expected[skew..skew + len].copy_from_slice(&bytes);
        expected[skew + len / 2] = 7;
        assert_eq!(read.data(), &expected[skew..skew + len]);
        if (skew, len) == (5, 40) {
            assert_refused(region.load(0), ErrorKind::InvalidInput, "not aligned");
            assert_eq!(region.load(3).unwrap().to_ne_bytes(), expected[8..16]);
        }
        assert_eq!(region.into_memory().unwrap().0, expected);
    }
}

fn memory_comes_back_only_when_nothing_uses_it(target: &Target) {
    let mut link = Link::new(&target.open());
    let mut region = Region::from_memory(&link.pd, vec![5_u8; 64], Access::LOCAL_WRITE).unwrap();
    let key =
        |region: &Region<_>| IndirectKey::new(&link.pd, &[(region.mr(), 0..8)], Access::empty()).unwrap();
    type User<'a> = &'a dyn Fn(&Region<Vec<u8>>) -> Box<dyn std::any::Any>;
    let users: [User<'_>; 4] = [
        &|region| Box::new(region.clone()),
        &|region| Box::new(region.mr().clone()),
        &|region| Box::new(region.range(..8).unwrap()),
        &|region| Box::new(key(region)),
    ];
    for user in users {
        let _user = user(&region);
        region = region.into_memory().unwrap_err();
    }

    link.there.post_receive(0, region.range(..8).unwrap()).unwrap();
    region = region.into_memory().unwrap_err();
    link.here.post(Request::send(region.range(8..16).unwrap())).unwrap();
    let completions = [next(&mut link.here_cq), next(&mut link.there_cq)];
    region = region.into_memory().unwrap_err();
    drop(completions);

    // A receive that never completes lets go with its queues.
    link.there.post_receive(0, region.range(..8).unwrap()).unwrap();
    drop(link);
    assert_eq!(region.into_memory().unwrap(), [5; 64]);
}

fn a_peer_cannot_reach_memory_that_was_given_back(target: &Target) {
    let mut link = Link::new(&target.open());
    let region = Region::from_memory(&link.pd, vec![0_u8; 64], Access::REMOTE_WRITE).unwrap();
    let (remote, memory) = (region.remote(), region.into_memory().unwrap());
    link.here.post(Request::write(link.buffer(b"late"), remote)).unwrap();
    assert_eq!(next_failure(&mut link.here_cq).0.syndrome(), CqeSyndrome::REMOTE_ACCESS_ERR);
    assert_eq!(memory, [0; 64]);
}

fn memory_that_cannot_be_registered_is_handed_back(target: &Target) {
    let (pd, invalid) = (Link::new(&target.open()).pd, ErrorKind::InvalidInput);
    assert_refused(Region::from_memory(&pd, Vec::<u8>::new(), Access::REMOTE), invalid, "0 bytes");
    for (capacity, words) in
        [(7, "at least 8 bytes"), (0, "at least 8 bytes"), (65, "64 bytes hold no buffer of 65")]
    {
        let refused = Pool::from_memory(&pd, pattern(1, 64), capacity).unwrap_err();
        assert!(refused.error().kind() == invalid && refused.to_string().contains(words), "{refused}");
        assert_eq!(refused.into_memory(), pattern(1, 64));
    }
    let shared: Arc<[u8]> = pattern(1, 64).into();
    let refused = Region::from_memory(&pd, ReadOnly(shared.clone()), Access::REMOTE_WRITE).unwrap_err();
    assert!(Arc::ptr_eq(&refused.into_memory().0, &shared));
    assert_refused(Pool::from_memory(&pd, ReadOnly(shared.clone()), 8), invalid, "read-only memory");
    assert_eq!(Arc::strong_count(&shared), 1);
}

fn read_only_memory_is_sent_and_never_written(target: &Target) {
    let (link, shared) = (&mut Link::new(&target.open()), Arc::<[u8]>::from(pattern(3, 100)));
    let region = Region::from_memory(&link.pd, ReadOnly(shared.clone()), Access::REMOTE_READ).unwrap();
    let (remote, into) = (link.region.remote(), link.pool.take_len(100).unwrap());
    run(link, Request::write(region.range(10..).unwrap(), remote));
    assert_eq!(link.region.to_vec(0, 90).unwrap(), shared[10..]);
    assert_eq!(run(link, Request::read(into, region.remote())).data(), &*shared);
    assert_eq!(region.to_vec(1, 99).unwrap(), shared[1..]);
    assert_eq!(region.load(8).unwrap().to_ne_bytes(), shared[8..16]);

    let invalid = ErrorKind::InvalidInput;
    assert_refused(region.write(0, b"x"), invalid, "read-only");
    assert_refused(region.store(0, 1), invalid, "read-only");
    assert_refused(region.load(1), invalid, "not aligned");
    assert_refused(link.here.post(Request::read(region.range(..8).unwrap(), remote)), invalid, "LOCAL_WRITE");
}

fn a_file_on_disk_is_sent_but_not_written_through_a_shared_mapping(target: &Target) {
    let (link, (before, after)) = (&mut Link::new(&target.open()), before_and_after());
    let mut file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    file.write_all(&before).unwrap();

    let mapping = ReadOnly(unsafe { Mmap::map(file.as_file()) }.unwrap());
    let (region, remote) =
        (Region::from_memory(&link.pd, mapping, Access::empty()).unwrap(), link.region.remote());
    run(link, Request::write(region.range(..).unwrap(), remote));
    assert_eq!(link.region.to_vec(0, 8192).unwrap(), before);

    let private = unsafe { MmapOptions::new().map_copy(file.as_file()) }.unwrap();
    assert_eq!(*round_trip(link, private, &before[..4096]), *after);

    // Linux 6.5 and later: `writable_file_mapping_allowed` in mm/gup.c.
    let shared = unsafe { MmapMut::map_mut(file.as_file()) }.unwrap();
    assert_refused(
        Region::from_memory(&link.pd, shared, Access::REMOTE_WRITE),
        ErrorKind::System,
        "a file on disk",
    );
}

fn an_old_kernel_needs_a_private_mapping_even_to_read(_: &Target) {
    let (pd, mut file) =
        (Pd::new(&Target::emulator("kernel=6.1").open()).unwrap(), tempfile::tempfile().unwrap());
    file.write_all(b"contents").unwrap();
    let (shared, private) = unsafe { (Mmap::map(&file), MmapOptions::new().map_copy_read_only(&file)) };
    let register = |mapping: Mmap| Region::from_memory(&pd, ReadOnly(mapping), Access::REMOTE_READ);
    assert_refused(register(shared.unwrap()), ErrorKind::System, "Map a file privately");
    assert_eq!(register(private.unwrap()).unwrap().to_vec(0, 8).unwrap(), b"contents");
}

fn a_panic_in_the_drop_of_the_memory_does_not_cut_a_post_short(target: &Target) {
    struct Panics;

    impl Drop for Panics {
        fn drop(&mut self) {
            std::panic::resume_unwind(Box::new("in the drop of the memory"));
        }
    }

    let link = &mut Link::new(&target.open());
    let (last, remote) =
        (Pool::from_memory(&link.pd, Window(vec![0; 8], 0..8, Panics), 8), link.region.remote());
    let chain = [link.buffer(b"one"), last.unwrap().take().unwrap()];
    let chained = run(link, Request::write(chain, remote)).into_buffer().unwrap();
    // Its old chain is dropped as it is posted, and with that the pool.
    assert_eq!(run(link, Request::write([chained], remote)).data(), b"one");
    assert_eq!(link.pool.available(), BUFFERS);
}

fn a_pool_cuts_the_users_memory_end_to_end(target: &Target) {
    let (mut link, memory) = (Link::new(&target.open()), pattern(4, 100));
    let pool = Pool::from_memory(&link.pd, memory.clone(), 30).unwrap();
    assert_eq!((pool.count(), pool.buffer_capacity()), (3, 30));
    let [first, second, third] = [(); 3].map(|()| pool.take_len(30).unwrap());
    assert_eq!([&first, &second, &third].map(|buffer| buffer.offset()), [0, 30, 60]);

    link.there.post_receive(0, third).unwrap();
    link.here.post(Request::send(first)).unwrap();
    assert_eq!(next(&mut link.there_cq).data(), &memory[..30]);
    drop(next(&mut link.here_cq));
    let pool = pool.into_memory().unwrap_err();
    drop(second);
    assert_eq!(pool.into_memory().unwrap(), [&memory[..60], &memory[..30], &memory[90..]].concat());
}

fn device_memory_is_the_source_and_target_of_requests(target: &Target) {
    let device = target.open();
    let (link, bytes) = (&mut Link::new(&device), pattern(5, 64));
    let memory = DeviceMemory::new(&device, 128).unwrap();
    memory.write(0, &bytes).unwrap();
    let (region, remote) =
        (Region::from_memory(&link.pd, memory, Access::LOCAL_WRITE).unwrap(), link.region.remote());
    run(link, Request::write(region.range(..64).unwrap(), remote));
    run(link, Request::read(region.range(64..).unwrap(), remote));
    let mut found = [0; 64];
    region.memory().read(64, &mut found).unwrap();
    assert_eq!((&found[..], link.region.to_vec(0, 64).unwrap()), (&bytes[..], bytes.clone()));

    let pool = Pool::from_memory(&link.pd, region.into_memory().unwrap(), 32).unwrap();
    let (_first, second) = (pool.take().unwrap(), pool.take().unwrap());
    link.there.post_receive(0, second).unwrap();
    let message = link.buffer(b"on the adapter");
    run(link, Request::send(message));
    let received = next(&mut link.there_cq).into_device_buffer().unwrap();
    pool.memory().read(received.offset(), &mut found[..received.len()]).unwrap();
    assert_eq!((received.offset(), &found[..received.len()]), (32, &b"on the adapter"[..]));
}
