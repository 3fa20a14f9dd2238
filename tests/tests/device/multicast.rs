//! Multicast groups. Their datagrams and joins go onto the wire, so only an emulator is asked for them.

use std::net::{Ipv4Addr, Ipv6Addr};

use mlx5dv::ErrorKind::InvalidInput;
use mlx5dv::raw::{CqBuilder, QpBuilder};
use mlx5dv::{Device, Gid, GidKind, GidSelector, LinkLayer, LocalAddress, MulticastGroup, Pd, QKey};

use crate::connections::ADDRESS;
use crate::harness::{EMULATED, IN_PROCESS, Target, assert_refused};
use crate::link::pattern;
use crate::ud::Station;

tests![
    each_member_gets_one_copy_until_it_leaves: EMULATED,
    every_kind_of_gid_has_groups: IN_PROCESS,
    a_member_replies_to_the_sender_alone: EMULATED,
    a_queue_pair_leaves_when_it_goes_and_stays_through_a_reset: IN_PROCESS,
    a_membership_that_is_ending_does_not_keep_its_queue_pair: IN_PROCESS,
    the_adapter_is_told_the_groups_mac_address: EMULATED + ADDRESS,
    what_is_no_group_here_is_refused: IN_PROCESS,
];

/// A group that suits `local`, from the ranges that RFC 6676 keeps for documentation.
fn group_for(local: &LocalAddress, number: u8) -> MulticastGroup {
    let ipv6 = Ipv6Addr::new(0xff0e, 0, 0, 0, 0, 0xdb8, 0, number.into());
    match local.gid.kind {
        GidKind::InfiniBand => MulticastGroup::infiniband(Gid(ipv6.octets()), 0xc000 + u16::from(number)),
        GidKind::RoceV2 if local.gid.gid.ip().is_ipv4() => MulticastGroup::roce([233, 252, 0, number]),
        _ => MulticastGroup::roce(ipv6),
    }
    .unwrap()
}

/// Has the first station send to `group`, and says which stations got it. A datagram to each marks the end.
fn reached(stations: &mut [Station], group: &MulticastGroup) -> Vec<usize> {
    let message = pattern(fastrand::u64(..1 << 32), stations[0].qp.max_payload());
    let (sender, receivers) = stations.split_first_mut().unwrap();
    for receiver in receivers.iter_mut() {
        while receiver.qp.receive_room() > 0 {
            receiver.listen();
        }
    }
    sender.send(&sender.qp.peer(&group.endpoint()).unwrap(), &message);
    let mut copies = Vec::new();
    for (index, receiver) in (1..).zip(receivers) {
        sender.send(&sender.qp.peer(&receiver.qp.endpoint()).unwrap(), b"end");
        loop {
            let datagram = crate::link::next(&mut receiver.cq);
            let source = receiver.qp.sender(&datagram).unwrap();
            assert_eq!(source.endpoint().qpn, sender.qp.number());
            if source.group().is_none() {
                break assert_eq!(datagram.data(), b"end");
            }
            assert_eq!((source.group(), datagram.data()), (Some(group.gid()), &message[..]));
            copies.push(index);
        }
    }
    copies
}

fn stations<const N: usize>(device: &Device) -> [Station; N] {
    std::array::from_fn(|_| Station::new(device, |it| it))
}

fn each_member_gets_one_copy_until_it_leaves(target: &Target) {
    let mut all = stations::<4>(&target.open());
    let [group, other] = [1, 2].map(|number| group_for(all[0].qp.local_address(), number));
    assert_eq!(reached(&mut all, &group), [0; 0]);
    let [first, again, second] = [1, 1, 2].map(|index| all[index].qp.join(&group).unwrap());
    let _elsewhere = [2, 3].map(|index| all[index].qp.join(&other).unwrap());
    assert_eq!((reached(&mut all, &group), reached(&mut all, &other)), (vec![1, 2], vec![2, 3]));
    first.leave().unwrap();
    assert_eq!(reached(&mut all, &group), [1, 2]);
    drop(again);
    assert_eq!(reached(&mut all, &group), [2]);
    second.leave().unwrap();
    assert_eq!((reached(&mut all, &group), reached(&mut all, &other)), (vec![], vec![2, 3]));
}

fn every_kind_of_gid_has_groups(_: &Target) {
    for options in ["link-layer=eth", "link-layer=ib"] {
        let device = Target::emulator(options).open();
        for entry in device.gids(1).unwrap() {
            let mut all =
                [(); 3].map(|()| Station::new(&device, |it| it.gid(GidSelector::Index(entry.index))));
            let group = group_for(all[0].qp.local_address(), 1);
            let _member = all[2].qp.join(&group).unwrap();
            assert_eq!(reached(&mut all, &group), [2], "{entry:?}");
        }
    }
}

fn a_member_replies_to_the_sender_alone(target: &Target) {
    let device = target.open();
    let [mut asker, mut member] = stations(&device);
    let mut stranger = Station::new(&device, |it| it.q_key(QKey::new(5).unwrap()));
    let group = group_for(asker.qp.local_address(), 3);
    let _members = [&mut asker, &mut member, &mut stranger].map(|station| {
        (0..2).for_each(|_| station.listen());
        station.qp.join(&group).unwrap()
    });
    let peer = asker.qp.peer(&group.endpoint()).unwrap();
    asker.qp.post(&peer, mlx5dv::Request::send(mlx5dv::Inline(b"who is there")).unsignalled()).unwrap();
    // A sender that is a member hears itself.
    asker.expect(b"who is there");
    let question = member.expect(b"who is there");
    member.send(&member.qp.reply_peer(&member.qp.sender(&question).unwrap()).unwrap(), b"me");
    let answer = asker.expect(b"me");
    assert_eq!(
        asker.qp.sender(&answer).map(|it| (it.endpoint().qpn, it.group())),
        Some((member.qp.number(), None))
    );
    assert!(stranger.cq.try_next().unwrap().is_none(), "a member with another Q_Key got a copy");
}

fn a_queue_pair_leaves_when_it_goes_and_stays_through_a_reset(target: &Target) {
    let mut all = stations::<2>(&target.open());
    let group = group_for(all[0].qp.local_address(), 1);
    let membership = all[1].qp.join(&group).unwrap();
    all[1].qp.reset().unwrap();
    assert_eq!(reached(&mut all, &group), [1]);
    drop(all);
    assert_eq!(target.adapter().live_objects(), 0);
    membership.leave().unwrap();
}

fn a_membership_that_is_ending_does_not_keep_its_queue_pair(target: &Target) {
    let device = target.open();
    let (pd, (cq, _ring)) = (Pd::new(&device).unwrap(), CqBuilder::new(&device, 1024).create().unwrap());
    let create = || QpBuilder::new(&pd, &cq).datagram(QKey::new(5).unwrap()).create().unwrap();
    drop(create());
    let (idle, start) = (target.adapter().live_objects(), std::sync::Barrier::new(2));
    for _ in 0..200 {
        let (qp, rings) = create();
        let membership = qp.join(&group_for(qp.local_address(), 1)).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| (start.wait(), membership.leave().unwrap()));
            start.wait();
            drop((qp, rings));
            assert_eq!(target.adapter().live_objects(), idle);
        });
    }
}

/// A virtual function gets only the multicast frames that its list names.
fn the_adapter_is_told_the_groups_mac_address(target: &Target) {
    use prm_layouts::ifc::{MacAddressLayout, QueryNicVportContextIn};
    let device = target.open();
    let becomes = |is_listed: bool| {
        let start = std::time::Instant::now();
        let query = *QueryNicVportContextIn::default().set_allowed_list_type(1).unwrap();
        // Linux updates the list from a work queue.
        loop {
            let reply = device.ask(devx_cmds::Request::new(query).with_reply_list(64)).unwrap();
            let mut listed = reply.list().iter().take(reply.nic_vport_context().allowed_list_size().into());
            let is_groups =
                |mac: &MacAddressLayout| (mac.mac_addr_47_32(), mac.mac_addr_31_0()) == (0x0100, 0x5e7c_0009);
            if listed.any(|entry| is_groups(zerocopy::transmute_ref!(entry))) == is_listed {
                break;
            }
            assert!(start.elapsed() < crate::harness::PATIENCE, "listed is not {is_listed}");
        }
    };
    let station = Station::new(&device, |it| it.gid(GidSelector::Ipv4));
    becomes(false);
    let membership = station.qp.join(&group_for(station.qp.local_address(), 9)).unwrap();
    becomes(true);
    // They share the interface's membership.
    let second = Station::new(&device, |it| it.gid(GidSelector::Ipv4));
    let last = second.qp.join(&membership.group()).unwrap();
    if device.name() != "emu" {
        let groups = std::fs::read_to_string("/proc/net/igmp").unwrap();
        let group = format!("{:08X}", u32::from_ne_bytes([233, 252, 0, 9]));
        let sockets = groups.split_whitespace().skip_while(|word| *word != group).nth(1);
        assert_eq!(sockets, Some("1"));
    }
    drop(membership);
    becomes(true);
    drop(last);
    becomes(false);
}

fn what_is_no_group_here_is_refused(target: &Target) {
    let ipv6 = Gid("ff0e::db8:0:1".parse::<Ipv6Addr>().unwrap().octets());
    assert_refused(MulticastGroup::roce([192, 0, 2, 1]), InvalidInput, "not a multicast address");
    assert_refused(MulticastGroup::infiniband(Gid([1; 16]), 0xc000), InvalidInput, "not a multicast GID");
    for lid in [0, 0xbfff, 0xffff] {
        assert_refused(MulticastGroup::infiniband(ipv6, lid), InvalidInput, "not a multicast LID");
    }
    let (device, infiniband) = (target.open(), Target::emulator("link-layer=ib").open());
    assert_eq!(infiniband.port(1).unwrap().link_layer, LinkLayer::InfiniBand);
    let v1 = device.gids(1).unwrap().into_iter().find(|entry| entry.kind == GidKind::RoceV1).unwrap().index;
    let [on_ipv4, on_ipv6] =
        [Ipv4Addr::new(233, 252, 0, 1).into(), ipv6.ip()].map(|it| MulticastGroup::roce(it).unwrap());
    for (device, gid, group, words) in [
        (&device, GidSelector::Ipv4, on_ipv6, "different families"),
        (&device, GidSelector::Index(v1), on_ipv4, "needs a GID of RoCE v2"),
        (&device, GidSelector::Index(v1), MulticastGroup::infiniband(ipv6, 0xc000).unwrap(), "of InfiniBand"),
        (&infiniband, GidSelector::Best, on_ipv6, "no LID"),
    ] {
        let station = Station::new(device, |it| it.gid(gid));
        assert_refused(station.qp.join(&group), InvalidInput, words);
        assert_refused(station.qp.peer(&group.endpoint()), InvalidInput, words);
    }
    let (pd, (cq, _ring)) = (Pd::new(&device).unwrap(), CqBuilder::new(&device, 16).create().unwrap());
    let (reliable, _rings) = QpBuilder::new(&pd, &cq).create().unwrap();
    assert_refused(reliable.join(&on_ipv4), InvalidInput, "only UD joins");
}
