//! Sleeping on completions and events.

use std::os::fd::AsFd;
use std::thread;
use std::time::{Duration, Instant};

use mlx5dv::raw::{CqBuilder, QpBuilder};
use mlx5dv::tokio::{AsyncCompletionQueue, AsyncEvents};
use mlx5dv::{ConnectOptions, CqError, Error, ErrorKind, EventKind, Events, Inline, Pd, RcQp, Request, Wake};
use prm_layouts::values::{CqErrorSyndrome, Opcode, QpState};
use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};
use rustix::time::{ClockId, clock_gettime};

use crate::harness::{IN_PROCESS, PATIENCE, Target, assert_refused};
use crate::link::{Link, next, next_failure};
use crate::rc::ATOMICS;

tests![
    no_wake_up_is_lost,
    two_queues_armed_at_once_both_wake: IN_PROCESS,
    arming_returns_the_buffers_of_a_dropped_queue_pair,
    only_solicited_messages_and_failures_wake,
    the_descriptor_works_with_poll_and_epoll,
    an_idle_waiter_times_out_and_uses_no_processor,
    a_responder_reports_access_and_request_errors: ATOMICS,
    the_first_packet_in_rtr_is_reported,
    an_overrun_fails_the_cq_and_its_queue_pairs,
    ports_report_going_down_and_up: IN_PROCESS,
    another_opening_cannot_be_watched,
    tokio_awaits_completions_and_events,
    tokio_follows_a_queue_that_is_put_in_anothers_place: IN_PROCESS,
    tokio_checks_an_idle_adapter_on_the_blocking_pool: IN_PROCESS,
];

const MOMENT: Duration = Duration::from_millis(100);

fn is_readable(descriptor: impl AsFd, timeout: Duration) -> bool {
    poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], Some(&timeout.try_into().unwrap())).unwrap() == 1
}

/// Each end sleeps until the other answers, so one lost wake-up stops both.
fn no_wake_up_is_lost(target: &Target) {
    let (mut link, rounds) = (Link::new(&target.open()), target.count(20_000, 300) as u64);
    let play = |qp: &mut RcQp, cq: &mut mlx5dv::CompletionQueue, serves: bool| {
        for round in 0..rounds {
            qp.post_receive(round, link.pool.take().unwrap()).unwrap();
            // Varies where the answer falls between polling, arming and sleeping.
            let send = |qp: &mut RcQp| {
                qp.post(Request::send(()).unsignalled().tag(u64::MAX)).unwrap();
                (0..round % 64 * 40).for_each(|_| std::hint::spin_loop());
            };
            if serves {
                send(qp);
            }
            while cq.wait_asleep(PATIENCE).unwrap().tag() != round {}
            if !serves {
                send(qp);
            }
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| play(&mut link.there, &mut link.there_cq, false));
        play(&mut link.here, &mut link.here_cq, true);
    });
}

/// They share a register, in which the second doorbell overwrites the first before the adapter looks.
fn two_queues_armed_at_once_both_wake(_: &Target) {
    let target = Target::stepped("");
    let mut link = Link::new(&target.open());
    for _ in 0..6 {
        assert!(!link.here_cq.arm(Wake::Any).unwrap() && !link.there_cq.arm(Wake::Any).unwrap());
        link.there.post_receive(0, link.pool.take().unwrap()).unwrap();
        link.here.post(Request::send(())).unwrap();
        target.adapter().settle();
        for cq in [&mut link.here_cq, &mut link.there_cq] {
            assert!(is_readable(cq.descriptor().unwrap(), Duration::ZERO));
            next(cq);
        }
    }
}

fn arming_returns_the_buffers_of_a_dropped_queue_pair(target: &Target) {
    let mut link = Link::new(&target.open());
    link.here.post_receive(0, link.pool.take().unwrap()).unwrap();
    drop(link.here);
    assert!(!link.here_cq.arm(Wake::Any).unwrap());
    assert_eq!(link.pool.available(), link.pool.count());
}

fn only_solicited_messages_and_failures_wake(target: &Target) {
    let mut link = Link::new(&target.open());
    (0..3).for_each(|tag| link.there.post_receive(tag, link.pool.take().unwrap()).unwrap());
    assert!(!link.there_cq.arm(Wake::Solicited).unwrap());
    link.here.post(Request::send(Inline(b"quiet"))).unwrap();
    next(&mut link.here_cq);
    assert!(!is_readable(link.there_cq.descriptor().unwrap(), MOMENT));
    assert!(!link.there_cq.sleep(Wake::Solicited, MOMENT).unwrap());

    link.here.post(Request::send(Inline(b"loud")).solicited()).unwrap();
    assert!(is_readable(link.there_cq.descriptor().unwrap(), PATIENCE));
    assert!(link.there_cq.sleep(Wake::Solicited, PATIENCE).unwrap());
    assert_eq!([(); 2].map(|()| next(&mut link.there_cq).data().len()), [5, 4]);

    assert!(!link.there_cq.arm(Wake::Solicited).unwrap());
    link.there.fail().unwrap();
    assert!(is_readable(link.there_cq.descriptor().unwrap(), PATIENCE));
    assert!(next_failure(&mut link.there_cq).0.is_flush());
}

fn the_descriptor_works_with_poll_and_epoll(target: &Target) {
    let mut link = Link::new(&target.open());
    let (set, flags) =
        (epoll::create(epoll::CreateFlags::CLOEXEC).unwrap(), epoll::EventFlags::IN | epoll::EventFlags::ET);
    epoll::add(&set, link.here_cq.descriptor().unwrap(), epoll::EventData::new_u64(1), flags).unwrap();
    let wakes = |timeout: Duration| {
        let mut events = Vec::with_capacity(2);
        let timeout = Timespec::try_from(timeout).unwrap();
        epoll::wait(&set, rustix::buffer::spare_capacity(&mut events), Some(&timeout)).unwrap()
    };
    // More rounds than the sequence number of a request can count.
    for tag in 0..10 {
        assert!(!link.here_cq.arm(Wake::Any).unwrap());
        assert!(
            !is_readable(link.here_cq.descriptor().unwrap(), Duration::ZERO) && wakes(Duration::ZERO) == 0
        );
        link.here.post(Request::nop().tag(tag)).unwrap();
        assert!(wakes(PATIENCE) == 1 && is_readable(link.here_cq.descriptor().unwrap(), Duration::ZERO));
        assert!(link.here_cq.arm(Wake::Any).unwrap());
        assert_eq!(link.here_cq.try_next().unwrap().unwrap().tag(), tag);
    }
}

fn an_idle_waiter_times_out_and_uses_no_processor(target: &Target) {
    let (mut link, wait) = (Link::new(&target.open()), Duration::from_millis(400));
    let events = Events::new(link.pd.device()).unwrap();
    events.watch(&link.here, 0).unwrap();
    assert!(!link.here_cq.sleep(Wake::Any, Duration::ZERO).unwrap());
    let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let (before, started) = (used(), Instant::now());
    assert!(matches!(link.here_cq.wait_asleep(wait), Err(CqError::TimedOut { outstanding: 0, .. })));
    assert_eq!(events.wait(wait).unwrap(), None);
    assert!(started.elapsed() >= 2 * wait);
    assert!(used() - before < wait / 8, "{:?}", used() - before);
}

fn a_responder_reports_access_and_request_errors(target: &Target) {
    let device = target.open();
    let (events, [mut denied, mut invalid]) =
        (Events::new(&device).unwrap(), [(); 2].map(|()| Link::new(&device)));
    events.watch(&denied.there, 1).and(events.watch(&invalid.there, 2)).unwrap();
    let next_event = || events.wait(PATIENCE).unwrap().map(|event| (event.tag, event.kind));

    let beyond = mlx5dv::Remote::from(denied.region.remote()).offset(denied.region.len() as u64);
    denied.here.post(Request::write(Inline(b"x"), beyond)).unwrap();
    assert!(is_readable(&events, PATIENCE));
    assert_eq!(next_event(), Some((1, EventKind::AccessError(denied.there.number()))));

    let misaligned = invalid.region.remote().at(4, 8).unwrap();
    invalid.here.post(Request::fetch_add(invalid.pool.take().unwrap(), misaligned, 1)).unwrap();
    assert_eq!(next_event(), Some((2, EventKind::InvalidRequest(invalid.there.number()))));
    assert_eq!(invalid.there.attributes().unwrap().state, QpState::ERR);
    assert!(!is_readable(&events, Duration::ZERO));
}

fn the_first_packet_in_rtr_is_reported(target: &Target) {
    let mut link = Link::new(&target.open());
    let mut sender =
        RcQp::builder(&link.pd).send_depth(4).receive_depth(0).create(&mut link.here_cq).unwrap();
    let (cq, _ring) = CqBuilder::new(link.pd.device(), 16).create().unwrap();
    let stay_in_rtr = |opcode, _: &mut _, _: &mut _| match opcode {
        Opcode::RTR2RTS_QP => Err(Error::from(mlx5dv::PostError::NotConnected)),
        _ => Ok(()),
    };
    let builder = QpBuilder::new(&link.pd, &cq).send_blocks(4).receive_slots(4);
    let (mut qp, _rings) = unsafe { builder.hook(stay_in_rtr) }.create().unwrap();
    qp.connect(&sender.endpoint(), &ConnectOptions::default()).unwrap_err();
    sender.connect(&qp.endpoint()).unwrap();
    let events = Events::new(link.pd.device()).unwrap();
    events.watch(&qp, 0).unwrap();
    sender.post(Request::write(Inline(b"first"), link.region.remote())).unwrap();
    assert_eq!(events.wait(PATIENCE).unwrap().unwrap().kind, EventKind::Established(qp.number()));
}

fn an_overrun_fails_the_cq_and_its_queue_pairs(target: &Target) {
    let device = target.open();
    let (pd, (cq, _ring)) = (Pd::new(&device).unwrap(), CqBuilder::new(&device, 4).create().unwrap());
    let (mut qp, mut rings) = QpBuilder::new(&pd, &cq).send_blocks(32).receive_slots(0).create().unwrap();
    qp.connect(&qp.endpoint(), &ConnectOptions::default()).unwrap();
    let events = Events::new(&device).unwrap();
    events.watch(&cq, 1).and(events.watch(&qp, 2)).unwrap();
    rings.send.batch(|batch| (0..32).try_for_each(|_| unsafe { batch.push(Request::nop()) })).unwrap();
    let mut found =
        [(); 2].map(|()| events.wait(PATIENCE).unwrap().map(|event| (event.tag, event.kind)).unwrap());
    found.sort_by_key(|event| event.0);
    let overrun = EventKind::CqError(cq.number(), CqErrorSyndrome::OVERRUN);
    assert_eq!(found, [(1, overrun), (2, EventKind::QpFatal(qp.number()))]);
}

fn ports_report_going_down_and_up(target: &Target) {
    let events = Events::new(&target.open()).unwrap();
    events.watch_ports(8).unwrap();
    for (is_up, expected) in [(false, EventKind::PortDown(1)), (true, EventKind::PortUp(1))] {
        target.adapter().set_port_up(is_up);
        assert_eq!(events.wait(PATIENCE).unwrap().map(|event| (event.tag, event.kind)), Some((8, expected)));
    }
}

fn another_opening_cannot_be_watched(target: &Target) {
    let (events, link) = (Events::new(&target.open()).unwrap(), Link::new(&target.open()));
    events.watch_ports(0).unwrap();
    assert_refused(events.watch(&link.here_cq, 0), ErrorKind::InvalidInput, "another opening");
}

fn tokio_awaits_completions_and_events(target: &Target) {
    let Link { pd, mut here, here_cq, mut there, there_cq, pool, region } = Link::new(&target.open());
    let rounds = target.count(2000, 50) as u64;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let both = async {
        let [mut here_cq, mut there_cq] =
            [here_cq, there_cq].map(|cq| AsyncCompletionQueue::new(cq).unwrap());
        let mut events = AsyncEvents::new(Events::new(pd.device()).unwrap()).unwrap();
        events.get_ref().watch(&there, 0).unwrap();
        // A future that is dropped loses nothing.
        assert!(tokio::time::timeout(MOMENT, there_cq.next()).await.is_err());
        let server = tokio::spawn(async move {
            for round in 0..rounds {
                there.post_receive(0, pool.take().unwrap()).unwrap();
                assert_eq!(there_cq.next().await.unwrap().immediate(), Some(round as u32));
            }
            assert_eq!(events.next().await.unwrap().kind, EventKind::AccessError(there.number()));
        });
        for round in 0..rounds {
            here.post(Request::send(()).with_immediate(round as u32).tag(round)).unwrap();
            assert_eq!(here_cq.next().await.unwrap().tag(), round);
        }
        here.post(Request::write(Inline(b"x"), mlx5dv::Remote::from(region.remote()).offset(1 << 40)))
            .unwrap();
        assert!(matches!(here_cq.next().await, Err(CqError::Failed { .. })));
        server.await.unwrap();
    };
    runtime.block_on(async { tokio::time::timeout(PATIENCE, both).await }).unwrap();
}

fn tokio_follows_a_queue_that_is_put_in_anothers_place(_: &Target) {
    let target = Target::stepped("");
    let Link { mut here, here_cq, there_cq, .. } = Link::new(&target.open());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let mut cq = AsyncCompletionQueue::new(there_cq).unwrap();
        *cq.get_mut() = here_cq;
        let waiter = tokio::spawn(async move { cq.next().await.unwrap().tag() });
        tokio::task::yield_now().await;
        here.post(Request::nop().tag(7)).unwrap();
        target.adapter().settle();
        for _ in 0..100 {
            tokio::task::yield_now().await;
        }
        assert!(waiter.is_finished());
        assert_eq!(waiter.await.unwrap(), 7);
    });
}

fn tokio_checks_an_idle_adapter_on_the_blocking_pool(target: &Target) {
    let cq = mlx5dv::CompletionQueue::new(&target.open(), 16).unwrap();
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(1).build().unwrap();
    runtime.block_on(async {
        let mut cq = AsyncCompletionQueue::new(cq).unwrap();
        let (release, released) = std::sync::mpsc::channel::<()>();
        tokio::task::spawn_blocking(move || released.recv());
        target.adapter().inject(&["fail:QUERY_HCA_CAP@1".parse().unwrap()]);

        // A check falls due in this wait, and cannot run while the pool's one thread is taken.
        assert!(tokio::time::timeout(Duration::from_millis(1500), cq.ready(Wake::Any)).await.is_err());
        assert_eq!(target.adapter().faults_struck(), 0);

        // Only that check fails, so the next wait must report the result of the cancelled one.
        drop(release);
        tokio::task::spawn_blocking(|| ()).await.unwrap();
        let error = tokio::time::timeout(PATIENCE, cq.ready(Wake::Any)).await.unwrap().unwrap_err();
        assert!(error.to_string().contains("the adapter has failed"), "{error}");
    });
}
