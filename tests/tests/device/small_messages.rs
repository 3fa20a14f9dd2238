//! Small payloads are inlined and small messages arrive in their CQEs, with no request for either.

use mlx5dv::memic::DeviceMemory;
use mlx5dv::{
    Access, CompletionQueue, Inline, Pd, Pool, PostError, RcQp, Region, Request, SharedQueue, UmrKey,
};
use prm_layouts::values::CqeFormat;

use crate::harness::{IN_PROCESS, Need, Target};
use crate::link::{Link, next, pattern};

tests![
    each_length_changes_only_its_own_bytes_of_a_buffer,
    each_length_changes_only_its_own_bytes_of_a_range,
    the_adapter_touches_no_memory_for_what_fits: IN_PROCESS,
    all_but_buffers_need_a_queue_that_does_not_scatter: IN_PROCESS,
    a_range_has_its_message_before_any_poll,
    a_message_longer_than_its_receive_fails_though_it_fits_a_cqe: SCATTER,
];

const SCATTER: Need = Need("scatter to CQE", |device| device.caps().general().sctr_data_cqe());
const ROOM: usize = 80;
const UNTOUCHED: u8 = 0xee;

/// A domain whose queues scatter.
fn with_pool(target: &Target) -> Pd {
    let pd = Pd::new(&target.open()).unwrap();
    Pool::new(&pd, 1, 1).unwrap();
    pd
}

fn scattering(target: &Target) -> Link {
    Link::on(with_pool(target), |builder| builder)
}

/// A link whose far end takes from a shared queue.
fn sharing(pd: Pd) -> (Link, SharedQueue) {
    let shared = SharedQueue::new(&pd, 4).unwrap();
    (Link::on(pd, |builder| builder.shared_receives(&shared)), shared)
}

fn send(link: &mut Link, message: &[u8]) -> mlx5dv::Completion {
    link.here.post(Request::send(link.buffer(message))).unwrap();
    assert_eq!(next(&mut link.here_cq).data(), message);
    next(&mut link.there_cq)
}

fn each_length_changes_only_its_own_bytes_of_a_buffer(target: &Target) {
    let (mut own, (mut sharer, mut shared)) = (scattering(target), sharing(with_pool(target)));
    for len in 0..=ROOM {
        let message = pattern(len as u64, len);
        own.there.post_receive(0, own.buffer(&[UNTOUCHED; ROOM])).unwrap();
        shared.post(0, sharer.buffer(&[UNTOUCHED; ROOM])).unwrap();
        for link in [&mut own, &mut sharer] {
            let mut buffer = send(link, &message).into_buffer().unwrap();
            assert_eq!(*buffer, message);
            buffer.set_len(ROOM).unwrap();
            assert_eq!(buffer[len..], [UNTOUCHED; ROOM][len..]);
        }
    }
}

fn each_length_changes_only_its_own_bytes_of_a_range(target: &Target) {
    let (mut own, (mut sharer, mut shared)) =
        (Link::new(&target.open()), sharing(Pd::new(&target.open()).unwrap()));
    for len in 0..=40 {
        let (message, start) = (pattern(len as u64, len), 1 + len % 11);
        let mut expected = [UNTOUCHED; ROOM];
        expected[start..][..len].copy_from_slice(&message);
        own.there.post_receive(0, own.region.range(start..ROOM).unwrap()).unwrap();
        shared.post(0, sharer.region.range(start..ROOM).unwrap()).unwrap();
        for link in [&mut own, &mut sharer] {
            link.region.write(0, &[UNTOUCHED; ROOM]).unwrap();
            let received = send(link, &message);
            assert_eq!(received.received_len(), Some(len));
            assert_eq!(
                received.into_range().map(|range| (range.offset(), range.len())),
                Some((start, ROOM - start))
            );
            assert_eq!(link.region.to_vec(0, ROOM).unwrap(), expected);
        }
    }
}

fn the_adapter_touches_no_memory_for_what_fits(target: &Target) {
    let mut link = scattering(target);
    let touches = |link: &Link| {
        let counts = link.pd.device().bus_counts(None).unwrap().unwrap();
        [counts.payload_reads, counts.payload_writes]
    };
    let since = |link: &Link, before: [u64; 2]| [0, 1].map(|nth| touches(link)[nth] - before[nth]);
    for (len, expected) in [(1, [0, 0]), (32, [0, 0]), (33, [0, 1]), (44, [0, 1]), (45, [1, 1])] {
        let (before, room) = (touches(&link), link.here.send_room());
        link.there.post_receive(0, link.pool.take().unwrap()).unwrap();
        link.here.post(Request::send(link.buffer(&pattern(0, len)))).unwrap();
        assert_eq!(room - link.here.send_room(), 1);
        drop((next(&mut link.here_cq), next(&mut link.there_cq)));
        assert_eq!(since(&link, before), expected, "a SEND of {len}");
    }
    for (len, expected) in [(8, [0, 1]), (28, [0, 1]), (29, [1, 1])] {
        let (before, bytes) = (touches(&link), pattern(len as u64, len));
        link.here.post(Request::write(link.buffer(&bytes), link.region.remote())).unwrap();
        next(&mut link.here_cq);
        assert_eq!((since(&link, before), link.region.to_vec(0, len).unwrap()), (expected, bytes));
    }
}

fn all_but_buffers_need_a_queue_that_does_not_scatter(target: &Target) {
    let pd = with_pool(target);
    let mut cq = CompletionQueue::new(pd.device(), 512).unwrap();
    let (mut own, mut early_shared) = (RcQp::new(&pd, &mut cq).unwrap(), SharedQueue::new(&pd, 4).unwrap());
    let pool = Pool::from_memory(&pd, DeviceMemory::new(pd.device(), 64).unwrap(), 32).unwrap();
    assert_eq!(own.post_receive(0, pool.take().unwrap()).unwrap_err().error(), PostError::ScatterToCqe);
    assert_eq!(early_shared.post(0, pool.take().unwrap()).unwrap_err().error(), PostError::ScatterToCqe);

    let mut late = Link::on(pd, |builder| builder);
    late.there.post_receive(0, pool.take().unwrap()).unwrap();
    let range = |len| late.region.range(..len).unwrap();
    assert_eq!(own.post_receive(0, range(1)).unwrap_err().error(), PostError::ScatterToCqe);
    assert_eq!(early_shared.post(0, range(1)).unwrap_err().error(), PostError::ScatterToCqe);
    own.post_receive(0, range(0)).unwrap();
    let received = send(&mut late, b"short");
    assert_eq!(received.cqe().cqe_format(), CqeFormat::PLAIN);
    assert_eq!(received.into_device_buffer().unwrap().len(), 5);

    // A queue pair goes by its shared queue, which is older than that memory.
    let mut follower = Link::on(late.pd.clone(), |builder| builder.shared_receives(&early_shared));
    early_shared.post(0, follower.pool.take().unwrap()).unwrap();
    assert_eq!(send(&mut follower, b"short").cqe().cqe_format(), CqeFormat::SCATTER_32);

    let pd = with_pool(target);
    let _key = UmrKey::new(&pd, 1).unwrap();
    let mut link = Link::on(pd, |builder| builder);
    link.there.post_receive(0, link.pool.take().unwrap()).unwrap();
    assert_eq!(send(&mut link, b"short").cqe().cqe_format(), CqeFormat::PLAIN);
}

/// Were it copied by the poll, it would overwrite what has come since, or be lost with its queue pair.
fn a_range_has_its_message_before_any_poll(target: &Target) {
    let pd = with_pool(target);
    let older = Region::new(&pd, 8, Access::REMOTE).unwrap();
    let (after_region, before_pool) = (Link::on(pd, |builder| builder), Link::new(&target.open()));
    let newer = before_pool.region.clone();
    for (mut link, region) in [(after_region, older), (before_pool, newer)] {
        link.there.post_receive(0, region.range(..8).unwrap()).unwrap();
        link.here.post(Request::send(Inline(b"in place"))).unwrap();
        next(&mut link.here_cq);
        assert_eq!(region.to_vec(0, 8).unwrap(), b"in place");
        link.here.post(Request::write(Inline(b"at"), region.remote())).unwrap();
        drop((next(&mut link.here_cq), next(&mut link.there_cq)));
        assert_eq!(region.to_vec(0, 8).unwrap(), b"at place");
    }
}

fn a_message_longer_than_its_receive_fails_though_it_fits_a_cqe(target: &Target) {
    let mut link = scattering(target);
    let pool = Pool::from_memory(&link.pd, vec![0_u8; 16], 8).unwrap();
    link.there.post_receive(0, pool.take().unwrap()).unwrap();
    link.here.post(Request::send(Inline(&[1; 9]))).unwrap();
    assert!(link.there_cq.wait(crate::harness::PATIENCE).is_err());
    assert_eq!(pool.into_memory().unwrap(), [0; 16]);
}
