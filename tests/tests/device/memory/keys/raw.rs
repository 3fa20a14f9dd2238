//! UMRs on the raw rings.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use mlx5dv::raw::{CompletionRing, CqBuilder, PollError, Qp, QpBuilder, SendRing};
use mlx5dv::{
    Access, BlockSize, ConnectOptions, ErrorKind, Pd, PostError, Region, Request, Sge, Signature,
    SignatureField, Signatures, Strided, UmrKey,
};
use prm_layouts::ifc::Klm;
use prm_layouts::values::{CqeSyndrome, FenceMode};
use prm_layouts::wqe::{BLOCK, ControlSegment};
use zerocopy::IntoBytes;

use super::signatures::{CRC32C, signed_with_crc32c};
use super::{INTERLEAVED, UMR};
use crate::harness::{PATIENCE, Target, assert_refused};
use crate::link::pattern;

tests![
    a_list_is_used_by_the_next_request: UMR,
    a_pattern_is_used_by_the_next_request: UMR + INTERLEAVED,
    a_list_goes_by_pointer: UMR,
    only_the_wqe_after_a_umr_is_fenced: UMR,
    a_list_beyond_the_key_fails: UMR,
    a_failed_signature_is_an_error_of_its_own: UMR + CRC32C,
];

const BLOCKS: usize = 16;
/// Where the region's first half, a pattern, ends. Requests write behind that.
const TARGET: usize = 4096;

/// A queue pair that is connected to itself.
struct Rig {
    ring: SendRing,
    completions: CompletionRing,
    qp: Qp,
    region: Region,
}

impl Rig {
    fn new(target: &Target) -> Self {
        let device = target.open();
        let (pd, (cq, completions)) =
            (Pd::new(&device).unwrap(), CqBuilder::new(&device, 64).create().unwrap());
        let (mut qp, rings) = QpBuilder::new(&pd, &cq).send_blocks(BLOCKS).create().unwrap();
        qp.connect(&qp.endpoint(), &ConnectOptions::default()).unwrap();
        let region = Region::new(&pd, 2 * TARGET, Access::REMOTE).unwrap();
        region.write(0, &pattern(0, TARGET)).unwrap();
        Self { ring: rings.send, completions, qp, region }
    }

    fn sge(&self, offset: usize, len: usize) -> Sge {
        self.region.mr().sge(offset, len).unwrap()
    }

    fn next(&mut self) -> Result<u64, PollError> {
        let (start, mut tag) = (Instant::now(), None);
        while self.completions.poll_queue(&mut self.ring, 1, |done, _| tag = Some(done))? == 0 {
            assert!(start.elapsed() < PATIENCE);
            std::thread::yield_now();
        }
        Ok(tag.unwrap())
    }

    /// Stages a WRITE of the key's first bytes, and rings the doorbell for all that is staged.
    fn send_through(&mut self, key: &UmrKey, len: usize) {
        let (data, to) = (Sge::new(0, len, key.key()).unwrap(), self.region.remote().at(TARGET as u64, len));
        self.ring.batch(|batch| unsafe { batch.push(Request::write(data, to.unwrap()).tag(9)) }).unwrap();
    }

    #[track_caller]
    fn assert_shows(&mut self, key: &UmrKey, expected: &[u8]) {
        self.send_through(key, expected.len());
        assert_eq!(self.next(), Ok(9));
        assert_eq!(self.region.to_vec(TARGET, expected.len()).unwrap(), expected);
    }

    fn fence_at(&self, index: u16) -> FenceMode {
        let block = unsafe { self.ring.parts().ring.add(usize::from(index) % BLOCKS * BLOCK) };
        unsafe { block.cast::<ControlSegment>().read() }.fence_mode()
    }
}

fn a_list_is_used_by_the_next_request(target: &Target) {
    let mut rig = Rig::new(target);
    let (key, bytes) = (UmrKey::new(rig.qp.pd(), 16).unwrap(), pattern(0, TARGET));
    // The WQEs start at every block of the ring in time.
    for count in (1..=16).chain(1..=9) {
        let starts = (0..count).rev().map(|nth| nth * 101 + count);
        let list = Vec::from_iter(starts.clone().map(|start| rig.sge(start, 3)));
        let umr = Request::umr(key.key()).list(&list).access(Access::empty()).unsignalled();
        rig.ring.stage(|batch| unsafe { batch.push(umr) }).unwrap();
        rig.assert_shows(&key, &Vec::from_iter(starts.flat_map(|start| &bytes[start..start + 3]).copied()));
    }

    unsafe { rig.ring.post(Request::local_invalidate(key.key()).tag(1)) }.unwrap();
    assert_eq!(rig.next(), Ok(1));
    rig.send_through(&key, 1);
    assert!(
        matches!(rig.next(), Err(PollError::Failed(error)) if error.syndrome() == CqeSyndrome::LOCAL_PROT_ERR)
    );
}

fn a_pattern_is_used_by_the_next_request(target: &Target) {
    let mut rig = Rig::new(target);
    let (key, bytes) = (UmrKey::new(rig.qp.pd(), 12).unwrap(), pattern(0, TARGET));
    for count in 1..=9 {
        let entries = Vec::from_iter((0..count).map(|nth| Strided::new(rig.sge(nth * 300, 2), nth).unwrap()));
        let umr = Request::umr(key.key()).interleaved(&entries, 3).unsignalled();
        rig.ring.stage(|batch| unsafe { batch.push(umr) }).unwrap();
        let starts = (0..3).flat_map(|round| (0..count).map(move |nth| nth * 300 + round * (2 + nth)));
        rig.assert_shows(&key, &Vec::from_iter(starts.flat_map(|start| &bytes[start..start + 2]).copied()));
    }
    assert_refused(Strided::new(rig.sge(0, 2), 65534), ErrorKind::InvalidInput, "65535 at most");
}

fn a_list_goes_by_pointer(target: &Target) {
    let mut rig = Rig::new(target);
    let (key, memory) =
        (UmrKey::new(rig.qp.pd(), 200).unwrap(), Region::new(rig.qp.pd(), 8192, Access::empty()).unwrap());
    let entry = |sge: Sge| *Klm::default().set_byte_count(1).set_mkey(sge.key()).set_address(sge.address());
    let list = Vec::from_iter((0..200).rev().map(|nth| entry(rig.sge(nth, 1))));
    memory.write(2048, list.as_bytes()).unwrap();

    let umr = |offset, len| Request::umr(key.key()).list_at(memory.mr().sge(offset, len).unwrap(), 200);
    assert_refused(umr(1024, 3200), ErrorKind::InvalidInput, "a multiple of 2048 bytes");
    for len in [0, 3184] {
        assert_refused(umr(2048, len), ErrorKind::InvalidInput, "a multiple of 64 bytes");
    }
    rig.ring.stage(|batch| unsafe { batch.push(umr(2048, 3200).unwrap().unsignalled()) }).unwrap();
    rig.assert_shows(&key, &Vec::from_iter(pattern(0, 200).into_iter().rev()));
}

fn only_the_wqe_after_a_umr_is_fenced(target: &Target) {
    const NONE: FenceMode = FenceMode::NONE;
    const SMALL: FenceMode = FenceMode::INITIATOR_SMALL;
    let mut rig = Rig::new(target);
    let (key, list) = (UmrKey::new(rig.qp.pd(), 64).unwrap(), [rig.sge(0, 8); 64]);
    let umr = Request::umr(key.key()).list(&list[..1]);
    macro_rules! fence_of {
        ($request:expr) => {{
            let index = rig.ring.next_index();
            unsafe { rig.ring.post($request) }.unwrap();
            rig.next().unwrap();
            rig.fence_at(index)
        }};
    }
    assert_eq!([fence_of!(umr), fence_of!(umr), fence_of!(Request::nop())], [NONE, SMALL, SMALL]);
    assert_eq!([fence_of!(Request::nop()), fence_of!(Request::local_invalidate(key.key()))], [NONE, NONE]);
    assert_eq!([fence_of!(Request::nop().fenced()), fence_of!(umr)], [FenceMode::READS, NONE]);

    // A refusal, an empty batch and a panic all leave the fence to the next WQE.
    let too_long = unsafe { rig.ring.post(Request::umr(key.key()).list(&list)) };
    assert!(
        matches!(too_long, Err(error @ PostError::WqeTooLarge { .. }) if error.to_string().contains("`list_at`"))
    );
    rig.ring.stage(|_| ());
    let interrupted = |ring: &mut SendRing, umrs| {
        let fill = |batch: &mut mlx5dv::raw::SendBatch<'_>| {
            (0..umrs).for_each(|_| unsafe { batch.push(umr) }.unwrap());
            std::panic::resume_unwind(Box::new(()))
        };
        catch_unwind(AssertUnwindSafe(|| ring.batch::<()>(fill))).unwrap_err();
    };
    interrupted(&mut rig.ring, 0);
    assert_eq!(fence_of!(Request::nop()), SMALL);
    interrupted(&mut rig.ring, 1);
    rig.next().unwrap();
    assert_eq!([fence_of!(Request::nop()), fence_of!(Request::nop())], [SMALL, NONE]);

    // So does a ring that is full.
    let pushed = rig.ring.batch(|batch| (0..).take_while(|_| unsafe { batch.push(umr) }.is_ok()).count());
    assert_eq!(pushed, BLOCKS / 3);
    (0..pushed).for_each(|_| _ = rig.next().unwrap());
    assert_eq!(fence_of!(Request::nop()), SMALL);
}

fn a_list_beyond_the_key_fails(target: &Target) {
    let mut rig = Rig::new(target);
    let (key, list) = (UmrKey::new(rig.qp.pd(), 4).unwrap(), [rig.sge(0, 8); 5]);
    unsafe { rig.ring.post(Request::umr(key.key()).list(&list).tag(3).unsignalled()) }.unwrap();
    assert!(matches!(rig.next(), Err(PollError::Failed(error)) if error.tag() == 3 && !error.is_flush()));
}

fn a_failed_signature_is_an_error_of_its_own(target: &Target) {
    let mut rig = Rig::new(target);
    let key = UmrKey::builder(rig.qp.pd(), 1).raw_signatures().create().unwrap();
    let ([memory_psv, wire_psv], crc) = (key.psvs().unwrap(), Signature::crc32c(BlockSize::B512));
    let (signatures, data) = (Signatures::in_memory(crc), pattern(1, 3 * 512));
    let (format, list) = (signatures.format(memory_psv, wire_psv), [rig.sge(0, 3 * 516)]);

    let mut errors = 0;
    for damaged in [None, Some(2), Some(0), None, Some(1)] {
        let mut signed = signed_with_crc32c(&data);
        damaged.into_iter().for_each(|block| signed[block * 516 + 515] ^= 1);
        rig.region.write(0, &signed).unwrap();
        rig.ring.stage(|batch| unsafe {
            let umr = Request::umr(key.key()).list(&list).signatures(&format).after_signature_errors(errors);
            batch.push(umr.unsignalled()).unwrap();
            batch.push(Request::set_psv(memory_psv, &crc).unsignalled()).unwrap();
        });
        rig.send_through(&key, data.len());
        if let Some(block) = damaged {
            let Err(PollError::Signature(cqe)) = rig.next() else { panic!("block {block} has passed") };
            let error = signatures.explain(&cqe);
            assert_eq!(
                (error.key, error.block, error.field),
                (key.key(), block as u64, SignatureField::Checksum)
            );
            errors += 1;
        }
        assert_eq!(rig.next(), Ok(9));
        assert_eq!(rig.region.to_vec(TARGET, data.len()).unwrap(), data);
    }
    // The key has heard of none of them, and must not vouch for the data.
    assert_refused(key.check_signatures(), ErrorKind::InvalidInput, "`PollError::Signature`");
}
