//! Reliable connections over a link that loses, reorders and repeats packets, and to a peer that dies.

use std::time::{Duration, Instant};

use mlx5dv::connection::Ending;
use mlx5dv::{CompletionError, CompletionQueue, CqError, Inline, RcQp, Request};
use prm_layouts::values::CqeSyndrome;

use crate::peer::{COUNTER, DEPTH, Host, PATIENCE, RIGHT, Session, WRONG, message};

pub(crate) fn over_a_bad_link() {
    const MISHAPS: &str = "loss=5%,reorder=5%,duplicate=1%";
    let count: u64 = if std::env::var_os("DEVX_TEST_FEW").is_some() { 1000 } else { 100_000 };
    let mut session = Session::new(&format!("{MISHAPS},seed=1"), &format!("{MISHAPS},seed=2"));
    let (Host { rc, cq, pool, .. }, region) = (&mut session.host, session.region);
    let word = |offset: usize| region.at(offset as u64, 8).unwrap();
    let window = DEPTH as u64;
    for number in 0..count + window {
        if let Some(oldest) = number.checked_sub(window) {
            let [sent, added] = [(); 2].map(|()| cq.wait_asleep(PATIENCE).unwrap());
            assert_eq!((sent.tag(), added.atomic_value()), (oldest, Some(oldest)));
        }
        if number < count {
            rc.batch(|batch| {
                batch.push(Request::send(pool.take_copy(&message(number)).unwrap()).tag(number)).unwrap();
                batch.push(Request::fetch_add(pool.take().unwrap(), word(COUNTER), 1)).unwrap();
            });
        }
    }
    let mut read = |offset| {
        rc.post(Request::read(pool.take_len(8).unwrap(), word(offset))).unwrap();
        u64::from_ne_bytes(cq.wait_asleep(PATIENCE).unwrap().data().try_into().unwrap())
    };
    let started = Instant::now();
    while read(RIGHT) + read(WRONG) < count {
        assert!(started.elapsed() < PATIENCE);
    }
    assert_eq!([COUNTER, RIGHT, WRONG].map(read), [count, count, 0]);
}

fn next_failure(cq: &mut CompletionQueue) -> CompletionError {
    match cq.wait_asleep(PATIENCE) {
        Err(CqError::Failed { error, .. }) => error,
        other => panic!("{other:?} in place of a failure"),
    }
}

/// This queue pair has no connection to tell it, so only its retries can.
pub(crate) fn killed_peer() {
    let Session { host: Host { pd, mut cq, pool, .. }, region, server_rc, server, connection, .. } =
        Session::new("", "");
    let mut qp = RcQp::builder(&pd).send_depth(16).receive_depth(4).create(&mut cq).unwrap();
    qp.connect(&server_rc).unwrap();
    drop(server);
    connection.wait_for_ending(PATIENCE).unwrap().unwrap();
    qp.post_receive(8, pool.take().unwrap()).unwrap();
    let started = Instant::now();
    qp.batch(|batch| {
        (0..8).try_for_each(|tag| batch.push(Request::write(Inline(b"anyone?"), region).tag(tag)))
    })
    .unwrap();
    let first = next_failure(&mut cq);
    assert_eq!((first.tag(), first.syndrome()), (0, CqeSyndrome::TRANSPORT_RETRY_EXC_ERR));
    let mut flushed: Vec<_> =
        (1..=8).map(|_| next_failure(&mut cq)).filter(|it| it.is_flush()).map(|it| it.tag()).collect();
    flushed.sort_unstable();
    assert_eq!(flushed, Vec::from_iter(1..=8));
    assert!(started.elapsed() > Duration::from_millis(8 * 67), "it gave up before its retries were spent");
}

pub(crate) fn killed_peer_of_a_connection() {
    let Session { host: Host { mut rc, mut cq, pool, .. }, server, connection, .. } = Session::new("", "");
    rc.post_receive(0, pool.take().unwrap()).unwrap();
    drop(server);
    assert!(next_failure(&mut cq).is_flush());
    assert_eq!(connection.ending(), Some(Ending::Lost));
}
