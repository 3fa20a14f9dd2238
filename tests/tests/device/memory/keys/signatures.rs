//! Keys with block signatures. The checksums to expect are the `crc` crate's, and values that adapters are on record
//! as giving: in NVIDIA's ibverbs-tests (`tests/mkey/sig.cc`) and in changchengx/irdma (`crc32c/`).

use crc::{CRC_16_T10_DIF, CRC_32_BZIP2, CRC_32_ISCSI, Crc};
use mlx5dv::{
    Access, BlockSize, CompletionKind, CompletionQueue, ErrorKind, Escape, Interleave, KeyError, Mapping,
    MemoryKey, Pd, PostError, RcQp, Region, Request, Seed, SharedQueue, Signature, SignatureCheckError,
    SignatureError, SignatureField, Signatures, T10Dif, UmrKey,
};
use prm_layouts::signature::field_mask;
use prm_layouts::values::CqeSyndrome;

use super::{INTERLEAVED, filled, map, read_through, refused, run, whole};
use crate::harness::{IN_PROCESS, Need, Target, assert_refused};
use crate::link::{Link, next, next_failure, pattern};

tests![
    signatures_are_generated_checked_and_stripped: CRC32C,
    checksums_have_their_published_values: CRC32C,
    one_signature_is_exchanged_for_another: CRC32C,
    fields_that_are_set_up_differently_are_not_copied: SIGNATURES,
    the_failing_block_and_field_are_reported: SIGNATURES,
    a_peers_bad_block_is_reported_to_the_receiver: CRC32C,
    an_error_stays_until_the_key_is_mapped_again: CRC32C,
    the_error_of_a_dropped_key_goes_with_it: IN_PROCESS,
    unchecked_fields_and_escaped_blocks_pass: SIGNATURES,
    signatures_lie_apart_from_their_data: CRC32C + INTERLEAVED,
    a_signed_key_stands_on_a_long_list: CRC32C,
    its_wqes_are_one_request: SIGNATURES,
    the_first_failure_of_its_wqes_is_reported: IN_PROCESS,
    each_key_takes_a_place_in_the_completion_queue: SIGNATURES,
    a_dropped_key_keeps_its_place_until_its_error_is_polled: SIGNATURES,
    only_the_queues_of_that_completion_queue_take_it: SIGNATURES,
    a_queue_that_ignores_overrun_excludes_them: IN_PROCESS,
    a_range_is_whole_blocks_from_the_start: SIGNATURES,
    the_deepest_change_names_the_depth_that_holds_it: SIGNATURES,
    wrong_signatures_are_refused: SIGNATURES,
    a_missing_capability_is_named: IN_PROCESS,
];

const SIGNATURES: Need = Need("signature keys", |device| {
    UmrKey::builder(&Pd::new(device).unwrap(), 1).raw_signatures().create().is_ok()
});
pub(super) const CRC32C: Need =
    Need("signature keys with CRC32C", |device| SIGNATURES.1(device) && device.caps().general().sig_crc32c());

const DIF: T10Dif = T10Dif {
    app_tag: 0x1234,
    ref_tag: 0xfe,
    increments_ref_tag: true,
    has_ip_checksum: false,
    escape: Escape::Never,
};

/// `data` with a signature behind each block, which `sign` makes of the block's number and bytes.
fn signed(data: &[u8], block: usize, sign: impl Fn(u32, &[u8]) -> Vec<u8>) -> Vec<u8> {
    (0..)
        .zip(data.chunks(block))
        .flat_map(|(nth, block)| [block.to_vec(), sign(nth, block)].concat())
        .collect()
}

fn crc32(_: u32, block: &[u8]) -> Vec<u8> {
    Crc::<u32>::new(&CRC_32_BZIP2).checksum(block).to_be_bytes().into()
}

fn crc32c(_: u32, block: &[u8]) -> Vec<u8> {
    Crc::<u32>::new(&CRC_32_ISCSI).checksum(block).to_le_bytes().into()
}

fn dif(nth: u32, block: &[u8]) -> Vec<u8> {
    let guard = Crc::<u16>::new(&CRC_16_T10_DIF).checksum(block);
    [&guard.to_be_bytes()[..], &DIF.app_tag.to_be_bytes(), &(DIF.ref_tag + nth).to_be_bytes()].concat()
}

pub(super) fn signed_with_crc32c(data: &[u8]) -> Vec<u8> {
    signed(data, 512, crc32c)
}

/// A link with a key that can have signatures.
struct Rig {
    link: Link,
    key: UmrKey,
}

impl Rig {
    fn new(target: &Target) -> Self {
        let mut link = Link::new(&target.open());
        let key = UmrKey::builder(&link.pd, 4).signatures(&mut link.here_cq).unwrap().create().unwrap();
        Self { link, key }
    }

    fn map(&mut self, memory: &[u8], signatures: Signatures) -> Region<Vec<u8>> {
        let region = Region::from_memory(&self.link.pd, memory.to_vec(), Access::REMOTE).unwrap();
        map(&mut self.link, &self.key, &whole(&region, Access::REMOTE).with_signatures(signatures).unwrap());
        region
    }

    /// What goes onto the wire for `memory`.
    fn send(&mut self, memory: &[u8], signatures: Signatures) -> Vec<u8> {
        self.map(memory, signatures);
        let request = Request::write(self.key.range(..).unwrap(), self.link.region.remote());
        assert_eq!(run(&mut self.link, request).kind(), CompletionKind::Write);
        self.link.region.to_vec(0, self.key.remote().len as usize).unwrap()
    }

    /// What `len` bytes of memory hold after a READ of `wire`.
    fn fetch(&mut self, wire: &[u8], len: usize, signatures: Signatures) -> Vec<u8> {
        let region = self.map(&vec![0; len], signatures);
        self.link.region.write(0, wire).unwrap();
        let request = Request::read(self.key.range(..).unwrap(), self.link.region.remote());
        assert_eq!(run(&mut self.link, request).kind(), CompletionKind::Read);
        region.to_vec(0, len).unwrap()
    }

    fn failed_block(&self) -> Option<u64> {
        self.bad_block().map(|error| error.block)
    }

    fn bad_block(&self) -> Option<SignatureError> {
        match self.key.check_signatures().err()? {
            SignatureCheckError::BadBlock(error) => Some(error),
            error => panic!("{error}"),
        }
    }
}

fn signatures_are_generated_checked_and_stripped(target: &Target) {
    let mut rig = Rig::new(target);
    for size in [BlockSize::B512, BlockSize::B520, BlockSize::B4096, BlockSize::B4160] {
        let data = pattern(size as u64, 3 * size as usize);
        for (signature, signed) in [
            (Signature::crc32(size), signed(&data, size as usize, crc32)),
            (Signature::crc32c(size), signed(&data, size as usize, crc32c)),
            (Signature::t10dif(size, DIF), signed(&data, size as usize, dif)),
        ] {
            let (in_memory, on_wire) = (Signatures::in_memory(signature), Signatures::on_wire(signature));
            assert_eq!(rig.send(&data, on_wire), signed, "{signature:?}");
            assert_eq!(rig.fetch(&data, signed.len(), in_memory), signed, "{signature:?}");
            assert_eq!(rig.send(&signed, in_memory), data, "{signature:?}");
            assert_eq!(rig.fetch(&signed, data.len(), on_wire), data, "{signature:?}");
            assert_eq!(rig.key.check_signatures(), Ok(()));
        }
    }

    let plain = filled(&rig.link.pd, 1, 700);
    map(&mut rig.link, &rig.key, &whole(&plain, Access::REMOTE_READ));
    assert_eq!(read_through(&mut rig.link, &rig.key), pattern(1, 700));
}

fn checksums_have_their_published_values(target: &Target) {
    // The check values of the CRC catalogue, which pin down the algorithms that the other tests take from the crate.
    assert_eq!(crc32(0, b"123456789"), 0xfc89_1918_u32.to_be_bytes());
    assert_eq!(crc32c(0, b"123456789"), 0xe306_9283_u32.to_le_bytes());

    let mut rig = Rig::new(target);
    let mut signature_of =
        |block: &[u8], signature| rig.send(block, Signatures::on_wire(signature))[block.len()..].to_vec();
    let (size, block) = (BlockSize::B512, [0xa5; 512]);
    let t10dif = Signature::t10dif(size, T10Dif::default());
    assert_eq!(signature_of(&block, t10dif), [0x9e, 0xc6, 0, 0, 0, 0, 0, 0]);
    assert_eq!(signature_of(&block, t10dif.with_seed(Seed::Ones))[..2], [0xec, 0x7d]);
    assert_eq!(signature_of(&block, Signature::crc32(size).with_seed(Seed::Zero)), [0x69, 0x9a, 0xca, 0x21]);
    assert_eq!(signature_of(&block, Signature::crc32c(size).with_seed(Seed::Zero)), [0x42, 0x07, 0xe6, 0xb4]);
    assert_eq!(
        signature_of(&[b'a'; 4096], Signature::crc32c(BlockSize::B4096)),
        0x26c7_4ca2_u32.to_le_bytes()
    );

    // Leading zeros change neither a CRC that starts from 0 nor an IP checksum, so the catalogue's check value and the
    // example of RFC 1071 apply.
    let padded = |bytes: &[u8]| [&vec![0; 512 - bytes.len()], bytes].concat();
    assert_eq!(signature_of(&padded(b"123456789"), t10dif)[..2], [0xd0, 0xdb]);
    let summed = Signature::t10dif(size, T10Dif { has_ip_checksum: true, ..DIF });
    assert_eq!(
        signature_of(&padded(&[0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7]), summed)[..2],
        [0x22, 0x0d]
    );
}

fn one_signature_is_exchanged_for_another(target: &Target) {
    let (mut rig, data) = (Rig::new(target), pattern(2, 8192));
    let t10dif = Signature::t10dif(BlockSize::B512, DIF);
    let both = Signatures::both(Signature::crc32c(BlockSize::B4096), t10dif);
    let (memory, wire) = (signed(&data, 4096, crc32c), signed(&data, 512, dif));
    assert_eq!(rig.send(&memory, both), wire);
    assert_eq!(rig.fetch(&wire, memory.len(), both), memory);

    // An application tag that is neither checked nor generated passes through.
    let mut tagged = wire.clone();
    tagged[514] = 0x77;
    let alike = Signatures::both(t10dif, t10dif).checking(!field_mask::APP_TAG);
    assert_eq!(rig.send(&tagged, alike), tagged);
    assert_eq!(rig.send(&tagged, alike.copying(!field_mask::APP_TAG).unwrap()), wire);
    assert_eq!(rig.key.check_signatures(), Ok(()));
}

fn fields_that_are_set_up_differently_are_not_copied(target: &Target) {
    let (mut rig, data) = (Rig::new(target), pattern(9, 2 * 512));
    let (crc, t10dif) =
        (Signature::crc32(BlockSize::B512), |fields| Signature::t10dif(BlockSize::B512, fields));
    for (memory, wire, expected) in [
        (crc.with_seed(Seed::Zero), crc, signed(&data, 512, crc32)),
        (t10dif(T10Dif { increments_ref_tag: false, ..DIF }), t10dif(DIF), signed(&data, 512, dif)),
    ] {
        let stored = rig.send(&data, Signatures::on_wire(memory));
        assert!(rig.send(&stored, Signatures::both(memory, wire)) == expected, "{wire:?}");
        assert_eq!(rig.key.check_signatures(), Ok(()));
    }
}

fn the_failing_block_and_field_are_reported(target: &Target) {
    let (mut rig, data) = (Rig::new(target), pattern(3, 4 * 512));
    let (t10dif, crc) = (Signature::t10dif(BlockSize::B512, DIF), Signature::crc32(BlockSize::B512));
    let (with_dif, with_crc) = (signed(&data, 512, dif), signed(&data, 512, crc32));
    for (signature, good, block, place, field) in [
        (t10dif, &with_dif, 0, 512..514, SignatureField::Checksum),
        (t10dif, &with_dif, 2, 514..516, SignatureField::AppTag),
        (t10dif, &with_dif, 1, 516..520, SignatureField::RefTag),
        (crc, &with_crc, 2, 512..516, SignatureField::Checksum),
    ] {
        let (start, mut bad) = (block * signature.signed_block_bytes(), good.clone());
        bad[start + place.end - 1] ^= 0x40;
        // Only the first is reported.
        *bad.last_mut().unwrap() ^= 1;
        let number =
            |bytes: &[u8]| bytes[start..][place.clone()].iter().fold(0, |sum, &it| sum << 8 | u32::from(it));

        for is_in_memory in [true, false] {
            let passed = match is_in_memory {
                true => rig.send(&bad, Signatures::in_memory(signature)),
                false => rig.fetch(&bad, data.len(), Signatures::on_wire(signature)),
            };
            assert_eq!(passed, data);
            let error = rig.bad_block().unwrap();
            assert_eq!(
                (error.key, error.is_in_memory, error.block),
                (rig.key.key(), is_in_memory, block as u64)
            );
            assert_eq!((error.field, error.stored, error.computed), (field, number(&bad), number(good)));
            assert!(error.to_string().starts_with(&format!("block {block} ")), "{error}");
        }
    }
}

fn a_peers_bad_block_is_reported_to_the_receiver(target: &Target) {
    let (mut rig, data) = (Rig::new(target), pattern(4, 3 * 512));
    let own = rig.map(&vec![0; data.len()], Signatures::on_wire(Signature::crc32c(BlockSize::B512)));
    let mut wire = signed_with_crc32c(&data);
    wire[516 + 9] ^= 1;

    // The error's CQE lies between those of two receives.
    let Link { here, here_cq, there, there_cq, pool, .. } = &mut rig.link;
    (1..=2).for_each(|tag| here.post_receive(tag, pool.take().unwrap()).unwrap());
    there.post(Request::send(()).unsignalled()).unwrap();
    there.post(Request::write(pool.take_copy(&wire).unwrap(), rig.key.remote()).unsignalled()).unwrap();
    there.post(Request::send(())).unwrap();
    (0..3).for_each(|_| _ = next(there_cq));
    assert_eq!([(); 2].map(|()| next(here_cq).tag()), [1, 2]);
    assert_eq!(rig.failed_block(), Some(1));
    assert_eq!(own.to_vec(1024, 512).unwrap(), data[1024..]);
}

fn an_error_stays_until_the_key_is_mapped_again(target: &Target) {
    let (mut rig, good) = (Rig::new(target), signed_with_crc32c(&pattern(5, 3 * 512)));
    let signatures = Signatures::in_memory(Signature::crc32c(BlockSize::B512));
    let bad = |block: usize| {
        let mut bad = good.clone();
        bad[block * 516] ^= 1;
        bad
    };
    for block in [0, 2, 1] {
        rig.send(&bad(block), signatures);
        assert_eq!([rig.failed_block(), rig.failed_block()], [Some(block as u64); 2]);
    }
    rig.send(&good, signatures);
    assert_eq!(rig.failed_block(), None);

    // One that nobody has asked for is not lost.
    rig.send(&bad(2), signatures);
    rig.send(&good, signatures);
    assert_eq!([rig.failed_block(), rig.failed_block()], [Some(2), None]);
}

fn the_error_of_a_dropped_key_goes_with_it(target: &Target) {
    let signatures = Signatures::on_wire(Signature::crc32c(BlockSize::B512));
    let find_key = |link: &mut Link, suits: &dyn Fn(MemoryKey) -> bool| {
        let create =
            |_| UmrKey::builder(&link.pd, 1).signatures(&mut link.here_cq).unwrap().create().unwrap();
        (0..10_000).map(create).find(|key| suits(key.key())).unwrap()
    };
    for is_index_reused in [true, false] {
        let mut link = Link::new(&target.open());
        let key = find_key(&mut link, &|key| key.variant() != 0);
        let mapping = whole(&filled(&link.pd, 0, 512), Access::REMOTE).with_signatures(signatures).unwrap();
        link.there.post(Request::map_key(&key, &mapping).unwrap()).unwrap();
        link.there.post(Request::write(link.buffer(&[1; 516]), key.remote())).unwrap();
        (0..2).for_each(|_| _ = next(&mut link.there_cq));
        let old = { key }.key();

        if is_index_reused {
            let new = find_key(&mut link, &|key| key.index() == old.index() && key != old);
            map(&mut link, &new, &mapping);
            assert_eq!(new.check_signatures(), Ok(()));
        }
        assert!(link.here_cq.try_next().unwrap().is_none());
    }
}

fn unchecked_fields_and_escaped_blocks_pass(target: &Target) {
    let (mut rig, data) = (Rig::new(target), pattern(6, 512));
    let with = |escape| Signatures::in_memory(Signature::t10dif(BlockSize::B512, T10Dif { escape, ..DIF }));
    let block = |tuple: &[u8]| [&data, tuple].concat();
    let mut wrong_app_tag = dif(0, &data);
    wrong_app_tag[2] ^= 1;
    let (one_escape, two_escapes) =
        ([0, 0, 0xff, 0xff, 0, 0, 0, 0], [0, 0, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff]);
    for (tuple, signatures, passes) in [
        (&wrong_app_tag[..], with(Escape::Never), false),
        (&wrong_app_tag, with(Escape::Never).checking(field_mask::GUARD | field_mask::REF_TAG), true),
        (&two_escapes, with(Escape::Never), false),
        (&one_escape, with(Escape::AppTag), true),
        (&one_escape, with(Escape::BothTags), false),
        (&two_escapes, with(Escape::BothTags), true),
    ] {
        rig.send(&block(tuple), signatures);
        assert_eq!(rig.key.check_signatures().is_ok(), passes, "{tuple:x?} under {signatures:?}");
    }
}

fn signatures_lie_apart_from_their_data(target: &Target) {
    let (Rig { mut link, key }, data) = (Rig::new(target), pattern(7, 4 * 512));
    let [blocks, sums] = [4 * 512, 4 * 4].map(|len| Region::new(&link.pd, len, Access::REMOTE).unwrap());
    let entries = [(&blocks, 512), (&sums, 4)].map(|(region, take)| Interleave {
        range: region.range(..).unwrap(),
        take,
        skip: 0,
    });
    let mapping = Mapping::interleaved(entries, 4, Access::REMOTE_WRITE).unwrap();
    let signatures = Signatures::in_memory(Signature::crc32c(BlockSize::B512));
    map(&mut link, &key, &mapping.with_signatures(signatures).unwrap());

    let request = Request::write(link.buffer(&data), key.remote());
    run(&mut link, request);
    assert_eq!(blocks.to_vec(0, data.len()).unwrap(), data);
    assert_eq!(
        sums.to_vec(0, 16).unwrap(),
        Vec::from_iter(data.chunks(512).flat_map(|block| crc32c(0, block)))
    );
}

fn a_signed_key_stands_on_a_long_list(target: &Target) {
    let Rig { mut link, key } = Rig::new(target);
    let (source, inner) = (filled(&link.pd, 8, 1024), UmrKey::new(&link.pd, 128).unwrap());
    let backwards = (0..128).rev().map(|nth| source.range(8 * nth..8 * nth + 8).unwrap());
    link.here
        .post(Request::map_key(&inner, &Mapping::list(backwards, Access::REMOTE_READ).unwrap()).unwrap())
        .unwrap();
    let mapping = Mapping::list([inner.range(..).unwrap()], Access::REMOTE_READ).unwrap();
    let signatures = Signatures::on_wire(Signature::crc32c(BlockSize::B512));
    map(&mut link, &key, &mapping.with_signatures(signatures).unwrap());
    next(&mut link.here_cq);

    let data = Vec::from_iter(pattern(8, 1024).chunks(8).rev().flatten().copied());
    assert_eq!(read_through(&mut link, &key), signed_with_crc32c(&data));
}

/// A change of six blocks: a UMR of four, and two SET_PSVs.
fn with_both_sides(rig: &Rig) -> Request<mlx5dv::op::Remap, ()> {
    let crc = Signature::crc32(BlockSize::B512);
    let region = Region::from_memory(&rig.link.pd, signed(&[7; 512], 512, crc32), Access::empty()).unwrap();
    let mapping = whole(&region, Access::empty()).with_signatures(Signatures::both(crc, crc)).unwrap();
    Request::map_key(&rig.key, &mapping).unwrap()
}

fn its_wqes_are_one_request(target: &Target) {
    let mut rig = Rig::new(target);
    let request = with_both_sides(&rig);
    let Link { pd, here, here_cq, region, .. } = &mut rig.link;
    for round in 0..12 {
        here.post(request.clone().tag(round).signalled(round % 2 == 0)).unwrap();
        here.post(Request::write(rig.key.range(..).unwrap(), region.remote()).tag(99)).unwrap();
        assert_eq!([(); 2].map(|()| next(here_cq).tag()), [round, 99]);
        assert!(here.is_idle() && rig.key.check_signatures().is_ok());
    }

    // All of them go in, or none.
    (0..11).for_each(|_| here.post(Request::nop()).unwrap());
    assert_eq!((here.post(request.clone()).unwrap_err().error(), here.send_room()), (PostError::Full, 5));
    (0..11).for_each(|_| _ = next(here_cq));
    let mut shallow = RcQp::builder(pd).send_depth(8).create(here_cq).unwrap();
    shallow.connect(&shallow.endpoint()).unwrap();
    let refusal = shallow.post(request.clone()).unwrap_err().error();
    assert_eq!((refusal, shallow.send_room()), (PostError::RingTooShort { blocks: 6 }, 8));

    here.fail().unwrap();
    here.post(request.tag(5)).unwrap();
    let (error, _) = next_failure(here_cq);
    assert!(error.is_flush() && error.tag() == 5 && here.is_idle(), "{error}");
}

fn the_first_failure_of_its_wqes_is_reported(target: &Target) {
    let mut rig = Rig::new(target);
    let request = with_both_sides(&rig);
    rig.link.here.fail().unwrap();
    // The last byte of the timestamp is an error's syndrome.
    let fault = format!("corrupt:cqe@1:timestamp={}", CqeSyndrome::MW_BIND_ERR.0);
    target.adapter().inject(&[fault.parse().unwrap()]);
    for (tag, syndrome) in [(1, CqeSyndrome::MW_BIND_ERR), (2, CqeSyndrome::WR_FLUSH_ERR)] {
        rig.link.here.post(request.clone().tag(tag)).unwrap();
        let (error, _) = next_failure(&mut rig.link.here_cq);
        assert_eq!((error.tag(), error.syndrome()), (tag, syndrome));
    }
}

fn each_key_takes_a_place_in_the_completion_queue(target: &Target) {
    let pd = Pd::new(&target.open()).unwrap();
    let mut cq = CompletionQueue::new(pd.device(), 64).unwrap();
    let key = |cq: &mut _| UmrKey::builder(&pd, 1).signatures(cq)?.create();
    let qp = |cq: &mut _| RcQp::builder(&pd).send_depth(32).receive_depth(32).create(cq);
    assert_eq!(cq.capacity(), 64);

    let first = key(&mut cq).unwrap();
    assert_refused(qp(&mut cq), ErrorKind::Exhausted, "room for 63 more");
    drop(first);
    let _qp = qp(&mut cq).unwrap();
    assert_refused(key(&mut cq), ErrorKind::Exhausted, "no room for the signature errors");
}

fn a_dropped_key_keeps_its_place_until_its_error_is_polled(target: &Target) {
    let mut link = Link::new(&target.open());
    let mut cq = CompletionQueue::new(link.pd.device(), 64).unwrap();
    let mut here = RcQp::builder(&link.pd).send_depth(32).receive_depth(16).create(&mut cq).unwrap();
    let mut there =
        RcQp::builder(&link.pd).send_depth(32).receive_depth(0).create(&mut link.there_cq).unwrap();
    here.connect_loopback(&mut there).unwrap();
    let signatures = Signatures::on_wire(Signature::crc32(BlockSize::B512));
    let mapping = whole(&filled(&link.pd, 0, 512), Access::REMOTE).with_signatures(signatures).unwrap();
    let pd = link.pd.clone();
    let key = |cq: &mut _| UmrKey::builder(&pd, 1).signatures(cq)?.create();

    // Each key's error waits while the next key is made.
    let mut last = None;
    for _ in 0..16 {
        let key = last.insert(key(&mut cq).unwrap());
        there.post(Request::map_key(key, &mapping).unwrap()).unwrap();
        there.post(Request::write(link.buffer(&[1; 516]), key.remote())).unwrap();
        (0..2).for_each(|_| _ = next(&mut link.there_cq));
    }
    assert_refused(key(&mut cq), ErrorKind::Exhausted, "no room for the signature errors");
    assert!(cq.try_next().unwrap().is_none());
    key(&mut cq).unwrap();
}

fn only_the_queues_of_that_completion_queue_take_it(target: &Target) {
    let mut rig = Rig::new(target);
    let signatures = Signatures::on_wire(Signature::crc32(BlockSize::B512));
    let region = rig.map(&[0; 512], signatures);
    let (Rig { mut link, key }, why) = (rig, KeyError::OtherCompletionQueue);
    let (range, to) = (|| key.range(..).unwrap(), link.region.remote());
    drop(refused(link.there.post(Request::write(range(), to)), why));
    refused(link.there.post_receive(0, range()), why);
    refused(SharedQueue::new(&link.pd, 1).unwrap().post(0, range()), why);

    // A key for the raw rings has a place nowhere, which matters only while it has signatures.
    let raw = UmrKey::builder(&link.pd, 1).raw_signatures().create().unwrap();
    let plain = whole(&region, Access::empty());
    map(&mut link, &raw, &plain.with_signatures(signatures).unwrap());
    drop(refused(link.here.post(Request::write(raw.range(..).unwrap(), to)), why));
    map(&mut link, &raw, &plain);
    run(&mut link, Request::write(raw.range(..).unwrap(), to));

    // Each side of a queue pair goes by its own completion queue.
    let mut split = RcQp::builder(&link.pd).create_split(&mut link.there_cq, &mut link.here_cq).unwrap();
    split.connect(&split.endpoint()).unwrap();
    drop(refused(split.post(Request::write(range(), to)), why));
    split.post_receive(0, range()).unwrap();
    link.here.post_receive(0, range()).unwrap();
}

fn a_queue_that_ignores_overrun_excludes_them(target: &Target) {
    let pd = Pd::new(&target.open()).unwrap();
    let key = || UmrKey::builder(&pd, 1).raw_signatures().create();
    let cq = || CompletionQueue::ignoring_overrun(pd.device(), 64);
    let first = key().unwrap();
    assert_refused(cq(), ErrorKind::InvalidInput, "ignores overrun");
    drop(first);
    let second = cq().unwrap();
    assert_refused(key(), ErrorKind::InvalidInput, "ignores overrun");
    drop(second);
    key().unwrap();
}

/// Part of a block would pass unchecked, or be stored under the old signature.
fn a_range_is_whole_blocks_from_the_start(target: &Target) {
    let mut rig = Rig::new(target);
    let [short, long] = [BlockSize::B512, BlockSize::B4096].map(Signature::crc32);
    for (signatures, memory_len, step) in [
        (Signatures::in_memory(short), 3 * 516, 512),
        (Signatures::on_wire(short), 3 * 512, 516),
        (Signatures::both(long, short), 3 * 4100, 8 * 516),
        (Signatures::both(short, long), 24 * 516, 4100),
    ] {
        rig.map(&vec![0; memory_len], signatures);
        let ends = Vec::from_iter((1..=3 * step).filter(|&end| rig.key.range(..end).is_ok()));
        assert_eq!(ends, [step, 2 * step, 3 * step], "{signatures:?}");
        assert_refused(rig.key.range(..step - 1), ErrorKind::InvalidInput, "whole blocks");
        assert_refused(rig.key.range(step..), ErrorKind::InvalidInput, "from its start");
    }
}

fn the_deepest_change_names_the_depth_that_holds_it(target: &Target) {
    let mut link = Link::new(&target.open());
    let key = UmrKey::builder(&link.pd, 16).signatures(&mut link.here_cq).unwrap().create().unwrap();
    let crc = Signature::crc32(BlockSize::B512);
    let mapping =
        Mapping::list(vec![filled(&link.pd, 0, 516).range(..).unwrap(); 16], Access::empty()).unwrap();
    let request =
        Request::map_key(&key, &mapping.with_signatures(Signatures::both(crc, crc)).unwrap()).unwrap();
    let [mut shallow, mut deep] = [16, 32].map(|depth| {
        let mut qp =
            RcQp::builder(&link.pd).send_depth(depth).receive_depth(0).create(&mut link.here_cq).unwrap();
        qp.connect(&qp.endpoint()).unwrap();
        qp
    });
    let refusal = shallow.post(request.clone()).unwrap_err().error().to_string();
    assert!(refusal.contains("a `send_depth` of 32"), "{refusal}");
    deep.post(request).unwrap();
    assert_eq!(next(&mut link.here_cq).kind(), CompletionKind::KeyChange);
}

fn wrong_signatures_are_refused(target: &Target) {
    let mut rig = Rig::new(target);
    let (pd, crc) = (rig.link.pd.clone(), Signature::crc32(BlockSize::B512));
    let invalid = ErrorKind::InvalidInput;
    let of_len = |len| whole(&filled(&pd, 0, len), Access::empty());
    let wide = Signatures::both(crc, Signature::crc32(BlockSize::B4096));

    assert_refused(
        of_len(512).with_signatures(Signatures::in_memory(crc)),
        invalid,
        "not whole blocks of 516",
    );
    assert_refused(of_len(516).with_signatures(Signatures::on_wire(crc)), invalid, "not whole blocks of 512");
    assert_refused(of_len(516).with_signatures(wide), invalid, "not whole blocks of 4096");
    assert_refused(wide.copying(field_mask::CRC), invalid, "of one kind and size of block");
    let huge =
        Mapping::list(vec![filled(&pd, 0, 1 << 17).range(..).unwrap(); 1 << 15], Access::empty()).unwrap();
    assert_refused(huge.with_signatures(Signatures::on_wire(crc)), invalid, "less than 4 GiB");

    let mapping = of_len(512).with_signatures(Signatures::on_wire(crc)).unwrap();
    assert_refused(
        Request::map_key(&UmrKey::new(&pd, 1).unwrap(), &mapping),
        invalid,
        "without `signatures`",
    );
    assert_refused(UmrKey::builder(&pd, 17).raw_signatures().create(), invalid, "16 entries at most");
    map(&mut rig.link, &rig.key, &mapping);
    assert_refused(
        Mapping::list([rig.key.range(..).unwrap()], Access::empty()),
        invalid,
        "a key with signatures",
    );
}

fn a_missing_capability_is_named(_: &Target) {
    let pd = Pd::new(&Target::emulator("without=signature").open()).unwrap();
    assert_refused(UmrKey::builder(&pd, 1).raw_signatures().create(), ErrorKind::Unsupported, "(sho)");

    let pd = Pd::new(&Target::emulator("without=crc32c").open()).unwrap();
    let signatures = Signatures::on_wire(Signature::crc32c(BlockSize::B512));
    let mapping = whole(&filled(&pd, 0, 512), Access::empty()).with_signatures(signatures);
    assert_refused(mapping, ErrorKind::Unsupported, "sig_crc32c");
}
