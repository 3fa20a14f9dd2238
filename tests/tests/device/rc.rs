//! Every operation of a reliable connection, verified, through a small ring and past the wrap of its counters.

use mlx5dv::{
    Access, Completion, CompletionKind, ConnectOptions, GidSelector, IndirectKey, Inline, Masked, RcQp,
    Remote, Request, UarKind,
};
use prm_layouts::values::{CqeSyndrome, Mtu, WqeOpcode};

use crate::harness::{EMULATED, IN_PROCESS, Need, Target};
use crate::link::{Link, next, next_failure, pattern};

pub(crate) const ATOMICS: Need = Need("atomics", |device| device.atomics().supports(WqeOpcode::ATOMIC_FA, 8));
const MASKED: Need = Need("masked atomics", |device| {
    [4, 8].into_iter().all(|bytes| device.atomics().supports(WqeOpcode::ATOMIC_MASKED_CS, bytes))
});

tests![
    send,
    send_with_immediate,
    send_inline,
    send_gathered,
    send_with_invalidate,
    write,
    write_with_immediate,
    write_inline,
    write_gathered,
    read,
    read_scattered,
    fetch_add: ATOMICS,
    compare_swap: ATOMICS,
    masked_atomics_of_both_sizes: MASKED,
    atomics_return_host_integers_in_either_reply_order: IN_PROCESS,
    a_message_longer_than_the_mtu_arrives_whole,
    every_gid_of_the_port_connects: EMULATED,
    infiniband_connects_by_lid_or_gid: IN_PROCESS,
    forced_loopback_needs_no_address: EMULATED,
];

/// The requests under way at once. With WQEs of up to four blocks, they fit a ring of 32.
const WINDOW: u64 = 8;
/// The room for each of them in the region.
const STRIDE: usize = 256;

fn len_of(number: u64) -> usize {
    1 + (number * 7 % 200) as usize
}

fn message(number: u64) -> Vec<u8> {
    pattern(number, len_of(number))
}

fn offset_of(number: u64) -> usize {
    (number % WINDOW) as usize * STRIDE + (number % 5) as usize
}

fn place(link: &Link, number: u64) -> Remote {
    link.region.remote().at(offset_of(number) as u64, len_of(number)).unwrap()
}

/// Runs more requests than a WQE counter can count, once by BlueFlame and once by 8-byte doorbells. `post` is
/// given each number, and `check` what it returned, with the completion.
fn run<T>(target: &Target, post: impl Fn(&mut Link, u64) -> T, check: impl Fn(&mut Link, T, Completion)) {
    let (device, count) = (target.open(), target.count(66_000, 120) as u64);
    for doorbell in [UarKind::BlueFlame, UarKind::Shared] {
        let mut link = Link::with(&device, |builder| builder.send_depth(32).doorbell(doorbell));
        assert_eq!(link.here.doorbell(), mlx5dv::raw::Uar::best(&device, doorbell).unwrap().kind());
        let mut under_way = std::collections::VecDeque::new();
        for number in 0..count + WINDOW {
            if let Some(oldest) = number.checked_sub(WINDOW) {
                let completion = next(&mut link.here_cq);
                assert_eq!((completion.tag(), completion.qpn()), (oldest, link.here.number()));
                check(&mut link, under_way.pop_front().unwrap(), completion);
            }
            if number < count {
                under_way.push_back(post(&mut link, number));
            }
        }
        assert_eq!(link.pool.available(), link.pool.count());
    }
}

fn expect_message(link: &mut Link, number: u64) {
    link.there.post_receive(number, link.pool.take().unwrap()).unwrap();
}

fn received(link: &mut Link, sent: &Completion) -> Completion {
    let completion = next(&mut link.there_cq);
    assert_eq!((sent.kind(), completion.kind()), (CompletionKind::Send, CompletionKind::Receive));
    assert_eq!((completion.tag(), completion.data()), (sent.tag(), &message(sent.tag())[..]));
    completion
}

fn assert_written(link: &mut Link, (): (), done: Completion) {
    let number = done.tag();
    assert_eq!(done.kind(), CompletionKind::Write);
    assert_eq!(link.region.to_vec(offset_of(number), len_of(number)).unwrap(), message(number));
}

/// The message in four buffers, of which some are empty.
fn pieces(link: &Link, number: u64) -> [mlx5dv::Buffer; 4] {
    let bytes = message(number);
    let cuts = [0, bytes.len() / 4, bytes.len() / 4, bytes.len() / 2, bytes.len()];
    std::array::from_fn(|index| link.buffer(&bytes[cuts[index]..cuts[index + 1]]))
}

fn send(target: &Target) {
    let post = |link: &mut Link, number| {
        expect_message(link, number);
        link.here.post(Request::send(link.buffer(&message(number))).tag(number)).unwrap();
    };
    run(target, post, |link, (), sent| assert_eq!(received(link, &sent).immediate(), None));
}

fn send_with_immediate(target: &Target) {
    let post = |link: &mut Link, number| {
        expect_message(link, number);
        let request = Request::send(link.buffer(&message(number))).with_immediate(!number as u32);
        link.here.post(request.tag(number)).unwrap();
    };
    run(target, post, |link, (), sent| {
        assert_eq!(received(link, &sent).immediate(), Some(!sent.tag() as u32))
    });
}

fn send_inline(target: &Target) {
    let post = |link: &mut Link, number| {
        expect_message(link, number);
        link.here.post(Request::send(Inline(&message(number))).tag(number)).unwrap();
    };
    run(target, post, |link, (), sent| drop(received(link, &sent)));
}

fn send_gathered(target: &Target) {
    let post = |link: &mut Link, number| {
        expect_message(link, number);
        link.here.post(Request::send(pieces(link, number)).tag(number)).unwrap();
    };
    run(target, post, |link, (), sent| drop(received(link, &sent)));
}

fn send_with_invalidate(target: &Target) {
    let key_of = |link: &Link| {
        IndirectKey::invalidatable(&link.pd, &[(link.region.mr(), 0..8)], Access::REMOTE_WRITE).unwrap()
    };
    let post = |link: &mut Link, number| {
        let key = key_of(link);
        expect_message(link, number);
        let request = Request::send(link.buffer(&message(number))).with_invalidate(key.remote().key);
        link.here.post(request.tag(number)).unwrap();
        key
    };
    run(target, post, |link, key, sent| {
        assert_eq!(received(link, &sent).invalidated(), Some(key.remote().key))
    });

    let mut link = Link::new(&target.open());
    let key = post(&mut link, 0);
    next(&mut link.here_cq);
    link.here.post(Request::write(Inline(b"late"), key.remote())).unwrap();
    assert_eq!(next_failure(&mut link.here_cq).0.syndrome(), CqeSyndrome::REMOTE_ACCESS_ERR);

    let mut link = Link::new(&target.open());
    let lasting = IndirectKey::new(&link.pd, &[(link.region.mr(), 0..8)], Access::REMOTE_WRITE).unwrap();
    expect_message(&mut link, 0);
    link.here.post(Request::send(()).with_invalidate(lasting.remote().key)).unwrap();
    assert!(!next_failure(&mut link.here_cq).0.is_flush());
}

fn write(target: &Target) {
    let post = |link: &mut Link, number| {
        link.here
            .post(Request::write(link.buffer(&message(number)), place(link, number)).tag(number))
            .unwrap();
    };
    run(target, post, assert_written);
}

fn write_with_immediate(target: &Target) {
    let post = |link: &mut Link, number| {
        expect_message(link, number);
        let request = Request::write(link.buffer(&message(number)), place(link, number));
        link.here.post(request.with_immediate(number as u32).tag(number)).unwrap();
    };
    run(target, post, |link, (), done| {
        let (notice, number) = (next(&mut link.there_cq), done.tag());
        assert_eq!((notice.kind(), notice.immediate()), (CompletionKind::PeerWrite, Some(number as u32)));
        assert_eq!((notice.received_len(), notice.data()), (Some(len_of(number)), &[][..]));
        assert_written(link, (), done);
    });
}

fn write_inline(target: &Target) {
    let post = |link: &mut Link, number| {
        link.here.post(Request::write(Inline(&message(number)), place(link, number)).tag(number)).unwrap();
    };
    run(target, post, assert_written);
}

fn write_gathered(target: &Target) {
    let post = |link: &mut Link, number| {
        link.here.post(Request::write(pieces(link, number), place(link, number)).tag(number)).unwrap();
    };
    run(target, post, assert_written);
}

fn read(target: &Target) {
    let post = |link: &mut Link, number| {
        link.region.write(offset_of(number), &message(number)).unwrap();
        let into = link.pool.take_len(len_of(number)).unwrap();
        link.here.post(Request::read(into, place(link, number)).tag(number)).unwrap();
    };
    run(target, post, |_, (), done| {
        assert_eq!((done.kind(), done.data()), (CompletionKind::Read, &message(done.tag())[..]))
    });
}

fn read_scattered(target: &Target) {
    let post = |link: &mut Link, number| {
        link.region.write(offset_of(number), &message(number)).unwrap();
        let mut into = pieces(link, number);
        into.iter_mut().for_each(|buffer| buffer.fill(0));
        link.here.post(Request::read(into, place(link, number)).tag(number)).unwrap();
    };
    run(target, post, |_, (), done| {
        let (number, mut rest, mut found) = (done.tag(), done.into_buffer(), Vec::new());
        while let Some(mut buffer) = rest {
            found.extend_from_slice(&buffer);
            rest = buffer.take_next();
        }
        assert_eq!(found, message(number));
    });
}

const ADDEND: u64 = 0x0001_0000_00ff;

fn fetch_add(target: &Target) {
    let post = |link: &mut Link, number| {
        link.here
            .post(Request::fetch_add(link.pool.take().unwrap(), link.region.remote(), ADDEND).tag(number))
            .unwrap();
    };
    run(target, post, |link, (), done| {
        assert_eq!(done.atomic_value(), Some(done.tag() * ADDEND));
        assert!((1..=WINDOW).contains(&(link.region.load(0).unwrap() / ADDEND - done.tag())));
    });
}

fn compare_swap(target: &Target) {
    // Every other one expects the wrong value, and so changes nothing.
    let value_before = |number: u64| number.div_ceil(2) * ADDEND;
    let post = |link: &mut Link, number: u64| {
        let (expected, new) = (value_before(number) + number % 2, value_before(number) + ADDEND);
        let request = Request::compare_swap(link.pool.take().unwrap(), link.region.remote(), expected, new);
        link.here.post(request.tag(number)).unwrap();
    };
    run(target, post, |_, (), done| assert_eq!(done.atomic_value(), Some(value_before(done.tag()))));
}

fn masked_atomics_of_both_sizes(target: &Target) {
    let mut link = Link::new(&target.open());
    let (wide, narrow) = (link.region.remote().at(0, 8).unwrap(), link.region.remote().at(12, 4).unwrap());
    link.region.store(0, 0x1122_3344_55ff_ffff).unwrap();
    link.region.write(8, &[[9; 4], 0x1122_ffff_u32.to_ne_bytes()].concat()).unwrap();
    let reply = || link.pool.take().unwrap();
    fn masked<T>(value: T, mask: T) -> Masked<T> {
        Masked { value, mask }
    }

    link.here.post(Request::masked_fetch_add(reply(), wide, 0x1_0001_u64, 0x80_8000)).unwrap();
    link.here
        .post(Request::masked_compare_swap(
            reply(),
            wide,
            masked(0x11_u64 << 56, 0xff << 56),
            masked(!0, 0xf0),
        ))
        .unwrap();
    link.here.post(Request::masked_compare_swap(reply(), wide, masked(1_u64, 1), masked(0, !0))).unwrap();
    link.here.post(Request::masked_fetch_add(reply(), narrow, 1_u32, 0x8000)).unwrap();
    link.here
        .post(Request::masked_compare_swap(reply(), narrow, masked(0_u32, 0), masked(0xab, 0xff)))
        .unwrap();
    let old = [(); 5].map(|()| next(&mut link.here_cq).atomic_value().unwrap());
    assert_eq!(
        old,
        [0x1122_3344_55ff_ffff, 0x1122_3344_5500_0000, 0x1122_3344_5500_00f0, 0x1122_ffff, 0x1122_0000]
    );
    assert_eq!(link.region.load(0).unwrap(), 0x1122_3344_5500_00f0);
    assert_eq!(link.region.to_vec(8, 8).unwrap(), [[9; 4], 0x1122_00ab_u32.to_ne_bytes()].concat());
}

fn atomics_return_host_integers_in_either_reply_order(_: &Target) {
    let orders = ["", "atomic-reply=big"].map(|options| {
        let target = Target::emulator(options);
        masked_atomics_of_both_sizes(&target);
        let mut link = Link::new(&target.open());
        link.region.store(0, ADDEND).unwrap();
        link.here.post(Request::fetch_add(link.pool.take().unwrap(), link.region.remote(), 1)).unwrap();
        link.here
            .post(Request::compare_swap(link.pool.take().unwrap(), link.region.remote(), ADDEND + 1, 5))
            .unwrap();
        assert_eq!(next(&mut link.here_cq).atomic_value(), Some(ADDEND));
        assert_eq!(next(&mut link.here_cq).atomic_value(), Some(ADDEND + 1));
        assert_eq!(link.region.load(0).unwrap(), 5);
        link.pd.device().caps().atomic().unwrap().atomic_req_8B_endianness_mode()
    });
    assert_eq!(orders, [1, 0]);
}

/// Connects two new queue pairs, and moves a message of many packets there and back.
fn round_trip(link: &mut Link, gid: GidSelector, options: &ConnectOptions) -> RcQp {
    let builder = RcQp::builder(&link.pd).send_depth(4).receive_depth(0).gid(gid);
    let [mut here, mut there] = [(); 2].map(|()| builder.create(&mut link.here_cq).unwrap());
    here.connect_with(&there.endpoint(), options).unwrap();
    there.connect_with(&here.endpoint(), options).unwrap();
    let bytes = pattern(here.number().get().into(), 4001);
    here.post(Request::write(link.buffer(&bytes), link.region.remote())).unwrap();
    next(&mut link.here_cq);
    there.post(Request::read(link.pool.take_len(bytes.len()).unwrap(), link.region.remote())).unwrap();
    assert_eq!(next(&mut link.here_cq).data(), bytes);
    here
}

fn a_message_longer_than_the_mtu_arrives_whole(target: &Target) {
    let mut options = ConnectOptions::default();
    options.max_mtu = Mtu::B256;
    let qp = round_trip(&mut Link::new(&target.open()), GidSelector::Best, &options);
    assert_eq!(qp.query().unwrap().mtu(), Mtu::B256);
}

fn every_gid_of_the_port_connects(target: &Target) {
    let device = target.open();
    let mut link = Link::new(&device);
    for entry in device.gids(1).unwrap() {
        let qp = round_trip(&mut link, GidSelector::Index(entry.index), &ConnectOptions::default());
        assert_eq!(qp.query().unwrap().primary_address_path().src_addr_index(), entry.index);
    }
}

fn infiniband_connects_by_lid_or_gid(_: &Target) {
    let mut link = Link::new(&Target::emulator("link-layer=ib").open());
    for (gid, is_global) in [(GidSelector::Best, false), (GidSelector::Index(0), true)] {
        let qp = round_trip(&mut link, gid, &ConnectOptions::default());
        let path = *qp.query().unwrap().primary_address_path();
        assert_eq!((path.grh(), path.rlid()), (is_global, qp.endpoint().lid));
    }
}

fn forced_loopback_needs_no_address(target: &Target) {
    let mut options = ConnectOptions::default();
    options.force_loopback = true;
    let qp = round_trip(&mut Link::new(&target.open()), GidSelector::Best, &options);
    assert!(qp.query().unwrap().primary_address_path().fl());
}
