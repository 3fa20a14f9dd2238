//! DMA memcpy.

use mlx5dv::memic::DeviceMemory;
use mlx5dv::raw::{CqBuilder, DmaMemcpy, QpBuilder};
use mlx5dv::{
    Access, CompletionKind, CompletionQueue, ConnectOptions, ErrorKind, Mapping, MemcpyParts, OperationError,
    Part, Pd, Pool, PostError, QKey, RcQp, Region, Request, UmrKey,
};
use prm_layouts::values::CqeSyndrome;

use super::Looped;
use crate::dc::DC;
use crate::harness::{IN_PROCESS, Need, PATIENCE, Target, assert_refused};
use crate::link::{BUFFER_BYTES, BUFFERS, Link, next, pattern};

const MEMCPY: Need =
    Need("DMA memcpy", |device| device.caps().general().dma_mmo_qp() || device.caps().general().dma_mmo_sq());
const MEMORY: Need = Need("device memory", |device| device.caps().device_memory().is_some());
const SHORT_LIMIT: Need = Need("a memcpy of 16 MiB at most", |device| {
    (1..=24).contains(&device.caps().general().log_dma_mmo_max_size())
});

tests![
    buffers_are_copied_and_come_back: MEMCPY,
    ranges_are_copied_to_the_byte: MEMCPY,
    device_memory_is_filled_and_read: MEMCPY + MEMORY,
    a_fenced_send_carries_the_copy: MEMCPY,
    a_key_gathers_once_this_queue_may_use_it: MEMCPY,
    the_longest_is_copied_and_a_longer_refused: MEMCPY + SHORT_LIMIT,
    a_wrong_one_is_refused_with_its_memory: MEMCPY,
    it_works_again_after_a_reset: MEMCPY,
    its_memory_outlives_the_regions: IN_PROCESS,
    a_raw_ring_copies: MEMCPY,
    a_dc_initiator_copies_with_no_address: MEMCPY + DC,
    the_adapter_checks_the_keys_of_a_raw_one: MEMCPY,
    a_wrong_raw_one_is_not_built: MEMCPY,
    an_adapter_without_it_names_the_capability: IN_PROCESS,
];

fn link(target: &Target) -> Link {
    Link::with(&target.open(), |builder| builder.memcpy())
}

fn buffers_are_copied_and_come_back(target: &Target) {
    let mut it = link(target);
    // More than the ring has blocks.
    for (tag, len) in (0..20).zip([1, 63, 64, 1000, BUFFER_BYTES].into_iter().cycle()) {
        let data = pattern(tag, len);
        it.here.post(Request::memcpy(it.pool.take_len(len).unwrap(), it.buffer(&data)).tag(tag)).unwrap();
        let done = next(&mut it.here_cq);
        assert_eq!((done.kind(), done.tag(), done.data()), (CompletionKind::Memcpy, tag, &data[..]));
        assert_eq!(*done.into_buffer().unwrap().take_next().unwrap(), data);
    }
    assert_eq!(it.pool.available(), BUFFERS);
}

fn ranges_are_copied_to_the_byte(target: &Target) {
    let (mut it, data) = (link(target), pattern(1, 9001));
    let source = Region::new(&it.pd, 10_000, Access::empty()).unwrap();
    source.write(0, &[&[0xff; 3], &data[..], &[0xff]].concat()).unwrap();
    // The second copy starts where its source ends.
    let [first, second] = [5, 9006].map(|start| it.region.range(start..start + data.len()).unwrap());
    it.here.post(Request::memcpy(first.clone(), source.range(3..9004).unwrap()).unsignalled()).unwrap();
    it.here.post(Request::memcpy(second, first).fenced()).unwrap();
    assert_eq!([(); 2].map(|()| next(&mut it.here_cq).kind()), [CompletionKind::Memcpy; 2]);
    assert_eq!(it.region.to_vec(4, 2 * data.len() + 2).unwrap(), [&[0], &data[..], &data, &[0]].concat());
}

fn device_memory_is_filled_and_read(target: &Target) {
    let (mut it, data) = (link(target), pattern(2, 256));
    let memory = DeviceMemory::new(it.pd.device(), data.len()).unwrap();
    let on_device = Pool::from_memory(&it.pd, memory, data.len()).unwrap();
    it.here.post(Request::memcpy(on_device.take_len(data.len()).unwrap(), it.buffer(&data))).unwrap();
    let filled = next(&mut it.here_cq).into_gather().unwrap().remove(0);
    assert!(matches!(filled, Part::DeviceBuffer(_)));
    it.here.post(Request::memcpy(it.region.range(..data.len()).unwrap(), filled)).unwrap();
    next(&mut it.here_cq);
    assert_eq!(it.region.to_vec(0, data.len()).unwrap(), data);
    assert_eq!((on_device.available(), it.pool.available()), (1, BUFFERS));
}

fn a_fenced_send_carries_the_copy(target: &Target) {
    let (mut it, data) = (link(target), pattern(3, BUFFER_BYTES));
    let (staging, source) = (it.region.range(..data.len()).unwrap(), it.buffer(&data));
    it.there.post_receive(0, it.pool.take().unwrap()).unwrap();
    it.here.batch(|batch| {
        batch.push(Request::memcpy(staging.clone(), source).unsignalled()).unwrap();
        batch.push(Request::send(staging).fenced()).unwrap();
    });
    assert_eq!(next(&mut it.there_cq).data(), data);
}

fn a_key_gathers_once_this_queue_may_use_it(target: &Target) {
    let mut it = link(target);
    it.region.write(0, b"world, hello ").unwrap();
    let (key, pieces) =
        (UmrKey::new(&it.pd, 2).unwrap(), [7..13, 0..5].map(|piece| it.region.range(piece).unwrap()));
    let mapping = Mapping::list(pieces, Access::LOCAL_WRITE).unwrap();
    it.here.post(Request::map_key(&key, &mapping).unwrap()).unwrap();
    let (gathered, buffer) =
        (|| Part::from(key.range(..).unwrap()), || Part::from(it.pool.take_len(11).unwrap()));
    for (to, from) in [(buffer(), gathered()), (gathered(), buffer())] {
        assert_refused(
            it.there.post(Request::memcpy(to, from)),
            ErrorKind::InvalidInput,
            "the key is in use",
        );
    }
    it.here.post(Request::memcpy(it.region.range(100..111).unwrap(), gathered())).unwrap();
    (0..2).for_each(|_| drop(next(&mut it.here_cq)));
    assert_eq!(it.region.to_vec(100, 11).unwrap(), b"hello world");
}

fn the_longest_is_copied_and_a_longer_refused(target: &Target) {
    let mut it = link(target);
    let limit = it.here.max_memcpy_len();
    assert_eq!(limit, 1 << it.pd.device().caps().general().log_dma_mmo_max_size());
    let [to, from] = [(); 2].map(|()| Region::new(&it.pd, limit + 1, Access::LOCAL_WRITE).unwrap());
    from.write(limit - 2, &[1, 2, 3]).unwrap();
    let copy = |len| Request::memcpy(to.range(..len).unwrap(), from.range(..len).unwrap());
    assert_refused(it.here.post(copy(limit + 1)), ErrorKind::InvalidInput, "log_dma_mmo_max_size");
    it.here.post(copy(limit)).unwrap();
    next(&mut it.here_cq);
    assert_eq!(to.to_vec(limit - 2, 3).unwrap(), [1, 2, 0]);
}

fn a_wrong_one_is_refused_with_its_memory(target: &Target) {
    let mut it = link(target);
    let limit = it.here.max_memcpy_len() as u32;
    let read_only = Region::new(&it.pd, 8, Access::empty()).unwrap();
    let foreign = Region::new(&Pd::new(it.pd.device()).unwrap(), 8, Access::LOCAL_WRITE).unwrap();
    let buffer = |len| Part::from(it.pool.take_len(len).unwrap());
    let range = |region: &Region, start: usize| Part::from(region.range(start..start + 8).unwrap());
    for (to, from, error) in [
        (buffer(0), buffer(0), OperationError::MemcpyLength { bytes: 0, limit }.into()),
        (buffer(8), buffer(9), OperationError::MemcpyMismatch { to: 8, from: 9 }.into()),
        (buffer(9), buffer(8), OperationError::MemcpyMismatch { to: 9, from: 8 }.into()),
        (range(&it.region, 7), range(&it.region, 0), OperationError::MemcpyOverlap.into()),
        (range(&it.region, 0), range(&it.region, 7), OperationError::MemcpyOverlap.into()),
        (range(&read_only, 0), buffer(8), PostError::NotWritable),
        (range(&foreign, 0), buffer(8), PostError::OtherDomain),
        (buffer(8), range(&foreign, 0), PostError::OtherDomain),
    ] {
        assert_eq!(it.here.post(Request::memcpy(to, from)).unwrap_err().error(), error);
    }
    assert!(it.here.is_idle() && it.pool.available() == BUFFERS);

    let mut plain = RcQp::builder(&it.pd).send_depth(2).receive_depth(0).create(&mut it.here_cq).unwrap();
    plain.connect(&plain.endpoint()).unwrap();
    let refused = plain.post(Request::memcpy(buffer(4), it.buffer(b"kept"))).unwrap_err();
    assert_eq!((refused.error(), plain.max_memcpy_len()), (OperationError::MemcpyNotEnabled.into(), 0));
    let MemcpyParts { to, from } = refused.into_inner().into_data();
    it.here.post(Request::memcpy(to, from)).unwrap();
    assert_eq!(next(&mut it.here_cq).data(), b"kept");
}

fn it_works_again_after_a_reset(target: &Target) {
    let mut it = link(target);
    it.here.drain(&mut it.here_cq, PATIENCE, drop).unwrap();
    it.here.reset().unwrap();
    it.here.connect(&it.here.endpoint()).unwrap();
    it.here.post(Request::memcpy(it.pool.take_len(5).unwrap(), it.buffer(b"again"))).unwrap();
    assert_eq!(next(&mut it.here_cq).data(), b"again");
}

fn its_memory_outlives_the_regions(_: &Target) {
    let target = Target::stepped("");
    let mut it = link(&target);
    let before = target.adapter().live_objects();
    let [to, from] = [(); 2].map(|()| Region::new(&it.pd, 8, Access::LOCAL_WRITE).unwrap());
    it.here.post(Request::memcpy(to.range(..).unwrap(), from.range(..).unwrap())).unwrap();
    drop((to, from));
    target.adapter().settle();
    assert_eq!(it.here_cq.try_next().unwrap().unwrap().kind(), CompletionKind::Memcpy);
    assert_eq!(target.adapter().live_objects(), before);
    drop(it);
    assert_eq!(target.adapter().live_objects(), 0);
}

/// A region whose first 100 bytes are a pattern.
fn source(target: &Target) -> (Pd, Region) {
    let pd = Pd::new(&target.open()).unwrap();
    let region = Region::new(&pd, 4096, Access::LOCAL_WRITE).unwrap();
    region.write(0, &pattern(4, 100)).unwrap();
    (pd, region)
}

fn a_raw_ring_copies(target: &Target) {
    let (pd, region) = source(target);
    let mut it = Looped::new(&pd, |builder| builder.memcpy());
    let (memcpy, sge) = (it.qp.memcpy().unwrap(), |offset| region.mr().sge(offset, 100).unwrap());
    it.rings.send.batch(|batch| {
        for nth in 1..=3 {
            let request = Request::memcpy_sges(&memcpy, sge(100 * nth), sge(0)).unwrap();
            unsafe { batch.push(request.tag(nth as u64).signalled(nth == 3)) }.unwrap();
        }
    });
    assert_eq!(it.next(), Ok(3));
    assert_eq!(region.to_vec(0, 401).unwrap(), [pattern(4, 100).repeat(4), vec![0]].concat());
}

fn a_dc_initiator_copies_with_no_address(target: &Target) {
    let (pd, region) = source(target);
    let (cq, mut completions) = CqBuilder::new(pd.device(), 256).create().unwrap();
    let (qp, mut rings) =
        QpBuilder::new(&pd, &cq).dc_initiator(&ConnectOptions::default()).memcpy().create().unwrap();
    let [to, from] = [100, 0].map(|offset| region.mr().sge(offset, 100).unwrap());
    unsafe { rings.send.post(Request::memcpy_sges(&qp.memcpy().unwrap(), to, from).unwrap()) }.unwrap();
    crate::raw::next(&mut completions, &mut rings).unwrap();
    assert_eq!(region.to_vec(100, 100).unwrap(), pattern(4, 100));
}

fn the_adapter_checks_the_keys_of_a_raw_one(target: &Target) {
    let (pd, region) = source(target);
    for (domain, access) in
        [(Pd::new(pd.device()).unwrap(), Access::LOCAL_WRITE), (pd.clone(), Access::REMOTE_READ)]
    {
        let to = Region::new(&domain, 100, access).unwrap();
        let mut it = Looped::new(&pd, |builder| builder.memcpy());
        let [into, from] = [&to, &region].map(|region| region.mr().sge(0, 100).unwrap());
        unsafe { it.rings.send.post(Request::memcpy_sges(&it.qp.memcpy().unwrap(), into, from).unwrap()) }
            .unwrap();
        assert_eq!(it.next(), Err((0, CqeSyndrome::LOCAL_PROT_ERR)));
        assert_eq!(to.to_vec(0, 100).unwrap(), [0; 100]);
    }
}

fn a_wrong_raw_one_is_not_built(target: &Target) {
    let (pd, region) = source(target);
    let sge = |offset, len| region.mr().sge(offset, len).unwrap();
    for opaque in [sge(0, 63), sge(32, 64)] {
        assert_refused(DmaMemcpy::new(opaque, 100), ErrorKind::InvalidInput, "opaque buffer");
    }
    let memcpy = DmaMemcpy::new(sge(0, 64), 100).unwrap();
    for (to, from, words) in [(0, 0, "1 to 100 bytes"), (101, 101, "not 101"), (7, 8, "its destination 7")] {
        assert_refused(
            Request::memcpy_sges(&memcpy, sge(1000, to), sge(0, from)),
            ErrorKind::InvalidInput,
            words,
        );
    }
    let (cq, _ring) = CqBuilder::new(pd.device(), 16).create().unwrap();
    let on_datagrams = QpBuilder::new(&pd, &cq).datagram(QKey::default()).memcpy().create();
    assert_refused(on_datagrams, ErrorKind::InvalidInput, "needs RC or a DC initiator");
    assert!(Looped::new(&pd, |builder| builder).qp.memcpy().is_none());
}

fn an_adapter_without_it_names_the_capability(_: &Target) {
    let device = Target::emulator("without=dma-memcpy").open();
    let (pd, mut cq) = (Pd::new(&device).unwrap(), CompletionQueue::new(&device, 512).unwrap());
    assert_refused(RcQp::builder(&pd).memcpy().create(&mut cq), ErrorKind::Unsupported, "dma_mmo_qp");
    // The refusal has taken none of the completion queue's room.
    RcQp::new(&pd, &mut cq).unwrap();
}
