//! Hashes and indirection tables.

use mlx5dv::ErrorKind::InvalidInput;
use mlx5dv::ethernet::{HashConfig, HashFields, HashKey, IndirectionTable, Priority, Protocol, Rss, Tuple};

use super::{ETHERNET, Rig, packet, plain, to_here, udp, waiting};
use crate::harness::{PATIENCE, Target, assert_refused};
use crate::link::pattern;

tests![
    microsofts_vectors_come_out_of_completions: ETHERNET,
    any_key_and_fields_read_back_and_are_predicted: ETHERNET,
    a_short_list_is_repeated_and_a_long_one_refused: ETHERNET,
    a_table_changes_under_traffic: ETHERNET,
];

/// From "Verifying the RSS Hash Calculation": source, destination, and the hash without and with the ports.
const VECTORS: [(&str, &str, u32, u32); 8] = [
    ("66.9.149.187:2794", "161.142.100.80:1766", 0x323e_8fc2, 0x51cc_c178),
    ("199.92.111.2:14230", "65.69.140.83:4739", 0xd718_262a, 0xc626_b0ea),
    ("24.19.198.95:12898", "12.22.207.184:38024", 0xd2d0_a5de, 0x5c2b_394a),
    ("38.27.205.30:48228", "209.142.163.6:2217", 0x8298_9176, 0xafc7_327f),
    ("153.39.163.191:44251", "202.188.127.2:1303", 0x5d18_09c5, 0x10e8_28a2),
    ("[3ffe:2501:200:1fff::7]:2794", "[3ffe:2501:200:3::1]:1766", 0x2cc1_8cd5, 0x4020_7d3d),
    ("[3ffe:501:8::260:97ff:fe40:efab]:14230", "[ff02::1]:4739", 0x0f0c_461c, 0xdde5_1bbf),
    (
        "[3ffe:1900:4545:3:200:f8ff:fe21:67cf]:44251",
        "[fe80::200:f8ff:fe21:67cf]:38024",
        0x4b61_e985,
        0x02d1_feef,
    ),
];

/// For experiments, and so without ports.
const OTHER: Protocol = Protocol(253);

fn tuple(protocol: Protocol, source: &str, destination: &str) -> Tuple {
    Tuple::new(protocol, source.parse().unwrap(), destination.parse().unwrap()).unwrap()
}

fn microsofts_vectors_come_out_of_completions(target: &Target) {
    let mut rig = Rig::new(target);
    let mut queues = rig.queues(5);
    for fields in [HashFields::all(), HashFields::ADDRESSES] {
        let config = HashConfig::new(HashKey::default(), fields);
        let rss = Rss::new(&queues, &config).unwrap();
        let _flow = rss.steer(&to_here(), Priority::FIRST).unwrap();
        for (source, destination, without_ports, with_ports) in VECTORS {
            for protocol in [Protocol::TCP, Protocol::UDP, OTHER] {
                let expected = if fields.is_all() && protocol != OTHER { with_ports } else { without_ports };
                let (queue, details) =
                    rig.route(&packet(None, protocol, source, destination), &mut queues).unwrap();
                assert_eq!(
                    (details.hash, queue),
                    (expected, expected as usize % 512 % 5),
                    "{source} {protocol:?}"
                );
                assert_eq!(config.hash(&tuple(protocol, source, destination)), expected);
                assert_eq!(rss.table().queue_of(expected), queue);
            }
        }
        assert_eq!(
            rig.route(&plain(0, 60), &mut queues).map(|(queue, details)| (queue, details.hash)),
            Some((0, 0))
        );
    }
}

fn any_key_and_fields_read_back_and_are_predicted(target: &Target) {
    let mut rig = Rig::new(target);
    let mut queues = rig.queues(4);
    let rss = Rss::new(&queues, &HashConfig::default()).unwrap();
    assert_eq!(rss.query_hash().unwrap(), HashConfig::default());
    let _flow = rss.steer(&to_here(), Priority::LAST).unwrap();
    for bits in (0..=u8::MAX).step_by(target.count(1, 37)) {
        let key = HashKey(pattern(bits.into(), 40).try_into().unwrap());
        let config = HashConfig::new(key, HashFields::from_bits_retain(bits));
        rss.set_hash(&config).unwrap();
        assert_eq!(rss.query_hash().unwrap(), config);
        for (source, destination, ..) in [VECTORS[0], VECTORS[7]] {
            for protocol in [Protocol::TCP, Protocol::UDP, OTHER] {
                let hash = config.hash(&tuple(protocol, source, destination));
                let (queue, details) =
                    rig.route(&packet(Some(5), protocol, source, destination), &mut queues).unwrap();
                assert_eq!((details.hash, queue), (hash, rss.table().queue_of(hash)), "{config:?}");
            }
        }
    }
}

fn a_short_list_is_repeated_and_a_long_one_refused(target: &Target) {
    let rig = Rig::new(target);
    let queues = rig.queues(5);
    let numbers = |indices: [usize; 4]| indices.map(|index| queues[index].work_queue().number());
    let table = IndirectionTable::new(&queues[..3], 4).unwrap();
    assert_eq!(table.query().unwrap(), numbers([0, 1, 2, 0]));
    table.set(&[&queues[4], &queues[1]]).unwrap();
    let too_long = "a list of 5 queues is longer than the indirection table, which has 4 entries";
    assert_refused(table.set(&queues), InvalidInput, too_long);
    assert_refused(table.set(&queues[..0]), InvalidInput, "at least one queue");
    assert_refused(table.set(&Rig::new(target).queues(1)), InvalidInput, "another opening");
    assert_eq!(table.query().unwrap(), numbers([4, 1, 4, 1]));
    assert_refused(IndirectionTable::new(&queues, 4), InvalidInput, too_long);
    let largest = IndirectionTable::max_size(&rig.device);
    assert_eq!(IndirectionTable::new(&queues, largest).unwrap().query().unwrap().len(), largest);
    for size in [0, 6, 2 * largest] {
        assert_refused(IndirectionTable::new(&queues, size), InvalidInput, "power of two");
    }
}

fn a_table_changes_under_traffic(target: &Target) {
    let mut rig = Rig::new(target);
    let mut queues = rig.queues(4);
    let rss = Rss::new(&queues[..2], &HashConfig::default()).unwrap();
    let _flow = rss.steer(&to_here(), Priority::FIRST).unwrap();
    for round in 0..target.count(100, 6) {
        let mut sent: Vec<_> = (0..32).map(|port| udp(round as u16, port)).collect();
        sent.iter().for_each(|frame| rig.sender.send(rig.pool.take_copy(frame).unwrap()).unwrap());
        let first = 2 * (round % 2);
        rss.table().set(&queues[first..][..2]).unwrap();
        rig.sender.flush(PATIENCE).unwrap();
        let mut arrived: Vec<_> = queues.iter_mut().flat_map(waiting).map(|(bytes, _)| bytes).collect();
        arrived.sort();
        sent.sort();
        assert_eq!(arrived, sent);
        let (queue, details) = rig.route(&sent[0], &mut queues).unwrap();
        assert_eq!(queue, first + rss.table().queue_of(details.hash));
    }
}
