//! Masked atomics of 16 and 32 bytes. No test lets a carry leave a word, as no public source says where it goes.

use mlx5dv::memic::DeviceMemory;
use mlx5dv::{
    Access, AtomicOperand, Buffer, Completion, ConnectOptions, ErrorKind, Masked, Pd, Pool, PostError,
    Region, Remote, Request, op,
};
use prm_layouts::values::{AtomicMode, CqeSyndrome};

use super::{DcLink, Looped};
use crate::dc::DC;
use crate::harness::{EMULATED, IN_PROCESS, Need, Target, assert_refused};
use crate::link::{BUFFERS, Link, next};

pub(super) const WIDE: Need =
    Need("atomics of 16 and 32 bytes", |device| device.atomics().masked_sizes().eq([4, 8, 16, 32]));
const WIDE_ON_DC: Need =
    Need("atomics of 16 and 32 bytes on DC", |device| device.dc_atomics().masked_sizes().eq([4, 8, 16, 32]));
pub(super) const MEMORY: Need = Need("device memory", |device| device.caps().device_memory().is_some());

tests![
    the_operands_lie_as_in_the_old_libmlx5,
    host_memory_follows_a_model: WIDE,
    device_memory_follows_a_model: WIDE + MEMORY,
    a_dc_target_follows_a_model: DC + WIDE_ON_DC,
    a_lossy_network_repeats_none: IN_PROCESS,
    the_responder_accepts_the_largest_size: EMULATED,
    a_reply_is_converted_in_any_memory_and_mode: IN_PROCESS,
    a_wrong_one_is_refused: WIDE,
    the_adapter_fails_a_wrong_raw_one: EMULATED,
    an_adapter_without_them_names_the_capability: IN_PROCESS,
];

type Wide<const WORDS: usize> = Request<op::Atomic<[u64; WORDS]>, Buffer>;

/// `ext_cmp_swp` and `ext_fetch_add` in MLNX_OFED 4's `qp.c`, by reading.
fn the_operands_lie_as_in_the_old_libmlx5(target: &Target) {
    let pd = Pd::new(&target.open()).unwrap();
    let region = Region::new(&pd, 64, Access::LOCAL_WRITE).unwrap();
    let (mut it, reply) = (Looped::new(&pd, |builder| builder), region.mr().sge(0, 64).unwrap());
    let masked = |value, mask| Masked { value, mask };
    let swap =
        Request::masked_compare_swap(reply, region.remote(), masked([3, 4], [7, 8]), masked([1, 2], [5, 6]));
    let add = Request::masked_fetch_add(reply, region.remote(), [1, 2, 3, 4], [5, 6, 7, 8]);
    it.rings.send.stage(|batch| unsafe { batch.push(swap).and(batch.push(add)) }).unwrap();

    let ring = unsafe { it.rings.send.parts().ring.cast::<[[u8; 128]; 2]>().read() };
    let operands = Vec::from_iter((1..=8_u64).flat_map(u64::to_be_bytes));
    for (wqe, opmod, opcode, len) in [(ring[0], 0x0a, 0x14, 16), (ring[1], 0x0b, 0x15, 32)] {
        assert_eq!((wqe[0], wqe[3], wqe[7]), (opmod, opcode, 7));
        assert_eq!((&wqe[32..96], &wqe[96..100]), (&operands[..], &[0, 0, 0, len][..]));
    }
}

/// Adds bit by bit, and drops the carry at each boundary.
fn add_fields(old: u64, addend: u64, boundaries: u64) -> u64 {
    let add_bit = |(sum, carry): (u64, u64), at: u32| {
        let total = (old >> at & 1) + (addend >> at & 1) + carry;
        (sum | (total & 1) << at, if boundaries >> at & 1 == 1 { 0 } else { total >> 1 })
    };
    (0..u64::BITS).fold((0, 0), add_bit).0
}

/// Runs random operations on zeros, checks each reply, and returns what they leave.
fn follow_model<const WORDS: usize>(
    rounds: usize,
    (pool, place): (&Pool, Remote),
    mut run: impl FnMut(Wide<WORDS>) -> Completion,
) -> [u64; WORDS]
where
    [u64; WORDS]: AtomicOperand,
{
    let (mut model, mut random) = ([0; WORDS], fastrand::Rng::with_seed(WORDS as u64));
    for round in 0..=rounds {
        let [value, mask, compare_mask]: [[u64; WORDS]; 3] =
            [(); 3].map(|()| std::array::from_fn(|_| random.u64(..)));
        let (old, reply) = (model, pool.take().unwrap());
        let request = if round % 3 == 0 {
            let boundaries = mask.map(|mask| mask & mask << 1 | 1 << 63);
            model = std::array::from_fn(|at| add_fields(old[at], value[at], boundaries[at]));
            Request::masked_fetch_add(reply, place, value, boundaries)
        } else {
            // It differs wherever that does not count, and every other time in one bit that does, of each word in turn.
            let mut expected: [u64; WORDS] = std::array::from_fn(|at| old[at] ^ !compare_mask[at]);
            if round % 3 == 1 {
                let word = round / 3 % WORDS;
                expected[word] ^= 1 << compare_mask[word].ilog2();
            } else {
                model = std::array::from_fn(|at| old[at] & !mask[at] | value[at] & mask[at]);
            }
            let expected = Masked { value: expected, mask: compare_mask };
            Request::masked_compare_swap(reply, place, expected, Masked { value, mask })
        };
        let done = run(request);
        assert_eq!((done.atomic_words(), done.atomic_value()), (Some(old), None), "round {round}");
    }
    model
}

/// Runs both sizes in 128 bytes of zeros, and returns the words that should then be there.
fn follow_models(target: &Target, it: &mut Link, memory: impl Into<Remote>) -> Vec<u64> {
    let (rounds, memory) = (target.count(120, 12), memory.into());
    let narrow = follow_model::<2>(rounds, (&it.pool, memory.offset(16)), |request| {
        it.here.post(request).unwrap();
        next(&mut it.here_cq)
    });
    let wide = follow_model::<4>(rounds, (&it.pool, memory.offset(64)), |request| {
        it.here.post(request).unwrap();
        next(&mut it.here_cq)
    });
    [&[0; 2][..], &narrow, &[0; 4], &wide, &[0; 4]].concat()
}

fn assert_host_memory_follows(target: &Target, mut it: Link) {
    let memory = it.region.remote();
    let words = follow_models(target, &mut it, memory);
    assert_eq!(Vec::from_iter((0..words.len()).map(|nth| it.region.load(8 * nth).unwrap())), words);
}

fn host_memory_follows_a_model(target: &Target) {
    assert_host_memory_follows(target, Link::new(&target.open()));
}

fn a_lossy_network_repeats_none(target: &Target) {
    let lossy = Target::emulator("loss=3%,reorder=3%,duplicate=10%,seed=3");
    assert_host_memory_follows(target, Link::new(&lossy.open()));
}

fn device_memory_follows_a_model(target: &Target) {
    let mut it = Link::new(&target.open());
    let memory = DeviceMemory::new(it.pd.device(), 128).unwrap();
    let mr = memory.register(&it.pd, Access::REMOTE_ATOMIC).unwrap();
    let words = follow_models(target, &mut it, mr.remote());
    assert_eq!(Vec::from_iter((0..words.len()).map(|nth| memory.load::<u64>(8 * nth).unwrap())), words);
}

fn a_dc_target_follows_a_model(target: &Target) {
    let pd = Pd::new(&target.open()).unwrap();
    let (pool, region) =
        (Pool::new(&pd, 1, 32).unwrap(), Region::new(&pd, 64, Access::REMOTE_ATOMIC).unwrap());
    let (mut it, place) = (DcLink::new(&pd), Remote::from(region.remote()));
    let narrow = follow_model::<2>(12, (&pool, place), |request| {
        it.qp.post(&it.peer, request).unwrap();
        next(&mut it.cq)
    });
    let wide = follow_model::<4>(12, (&pool, place.offset(32)), |request| {
        it.qp.post(&it.peer, request).unwrap();
        next(&mut it.cq)
    });
    assert_eq!([8, 56].map(|offset| region.load(offset).unwrap()), [narrow[1], wide[3]]);
}

fn the_responder_accepts_the_largest_size(target: &Target) {
    let it = Link::new(&target.open());
    assert_eq!(it.there.query().unwrap().atomic_mode(), AtomicMode::UP_TO_32B);
    assert_eq!(DcLink::new(&it.pd).target.query().unwrap().atomic_mode(), AtomicMode::UP_TO_32B);
}

fn a_reply_is_converted_in_any_memory_and_mode(_: &Target) {
    for options in ["atomic-reply=host", "atomic-reply=big"] {
        let device = Target::emulator(options).open();
        let mut it = Link::new(&device);
        [0, 8].into_iter().for_each(|offset| it.region.store(offset, offset as u64 + 1).unwrap());
        let reply = it.region.range(100..200).unwrap();
        it.here.post(Request::masked_fetch_add(reply, it.region.remote(), [0; 2], [0; 2])).unwrap();
        assert_eq!(next(&mut it.here_cq).atomic_words::<2>(), None);
        let bytes = it.region.to_vec(100, 16).unwrap();
        assert_eq!(device.atomics().reply_words(&bytes), Some([1, 9]), "{options}");
        assert_eq!(device.atomics().reply_words::<4>(&bytes), None);

        let mut raw = Looped::new(&it.pd, |builder| builder.scatter_to_cqe());
        let reply = it.region.mr().sge(200, 16).unwrap();
        unsafe { raw.rings.send.post(Request::masked_fetch_add(reply, it.region.remote(), [0; 2], [0; 2])) }
            .unwrap();
        assert_eq!((raw.next(), it.region.to_vec(200, 16).unwrap()), (Ok(0), bytes), "{options}");
    }
}

fn a_wrong_one_is_refused(target: &Target) {
    let mut it = Link::new(&target.open());
    let (small, whole) = (Pool::new(&it.pd, 1, 16).unwrap(), it.region.remote());
    let add = |reply, range| Request::masked_fetch_add(reply, whole.slice(range).unwrap(), [1; 4], [0; 4]);
    let refused = it.here.post(add(it.pool.take().unwrap(), 16..48));
    assert_refused(refused, ErrorKind::InvalidInput, "must be aligned to 32");
    let refused = it.here.post(add(it.pool.take().unwrap(), 0..31)).unwrap_err().error();
    assert_eq!(refused, PostError::BeyondRemoteRegion { bytes: 32, limit: 31 });
    let refused = it.here.post(add(small.take().unwrap(), 0..32)).unwrap_err().error();
    assert_eq!(refused, PostError::ReplyTooShort { bytes: 32 });
    let short = Request::masked_fetch_add(it.region.mr().sge(100, 8).unwrap(), whole, [1; 2], [0; 2]);
    assert_eq!(
        unsafe { it.here.post_sges(short) }.unwrap_err().error(),
        PostError::ReplyTooShort { bytes: 16 }
    );
    assert!(it.here.is_idle() && (it.pool.available(), small.available()) == (BUFFERS, 1));
}

fn the_adapter_fails_a_wrong_raw_one(target: &Target) {
    let pd = Pd::new(&target.open()).unwrap();
    let region = Region::new(&pd, 128, Access::REMOTE_ATOMIC).unwrap();
    for (offset, len, syndrome) in
        [(8, 16, CqeSyndrome::REMOTE_INVAL_REQ_ERR), (0, 8, CqeSyndrome::LOCAL_LENGTH_ERR)]
    {
        // With a responder of its own, whose failure would otherwise flush the request.
        let (mut it, mut responder) = (Looped::unconnected(&pd, |it| it), Looped::unconnected(&pd, |it| it));
        it.qp.connect(&responder.qp.endpoint(), &ConnectOptions::default()).unwrap();
        responder.qp.connect(&it.qp.endpoint(), &ConnectOptions::default()).unwrap();
        let (reply, place) = (region.mr().sge(64, len).unwrap(), region.remote().at(offset, 16).unwrap());
        unsafe { it.rings.send.post(Request::masked_fetch_add(reply, place, [1; 2], [0; 2])) }.unwrap();
        assert_eq!(it.next(), Err((0, syndrome)));
        assert_eq!(region.to_vec(0, 128).unwrap(), [0; 128]);
    }
}

fn an_adapter_without_them_names_the_capability(_: &Target) {
    let device = Target::emulator("without=wide-atomics").open();
    let mut it = Link::new(&device);
    assert!(device.atomics().masked_sizes().eq([4, 8]));
    assert_eq!(it.there.query().unwrap().atomic_mode(), AtomicMode::UP_TO_8B);
    let request = Request::masked_fetch_add(it.pool.take().unwrap(), it.region.remote(), [1; 2], [0; 2]);
    assert_refused(it.here.post(request), ErrorKind::Unsupported, "atomic_size_qp");
    assert!(it.here.is_idle() && it.pool.available() == BUFFERS);
}
