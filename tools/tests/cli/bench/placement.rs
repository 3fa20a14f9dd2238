//! The path that the packets of `devx bench` take, and the processors of its threads.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use etherparse::{NetSlice, SlicedPacket};
use pcap_file::pcap::PcapReader;
use rustix::thread::{CpuSet, sched_getaffinity};

use super::Site;
use crate::server::Server;
use crate::{command, devx, run};

const RC_SEND_ONLY_WITH_IMMEDIATE: u8 = 0x05;
const RC_WRITE_MIDDLE: u8 = 0x07;
const RC_WRITE_ONLY: u8 = 0x0a;
/// The base transport header before a payload, and the invariant CRC after it.
const FRAMING: usize = 12 + 4;

struct Packet {
    sender: u8,
    dscp: u8,
    opcode: u8,
    len: usize,
}

/// What a server has sent and received in a run.
fn captured(at_server: &str, arguments: &str) -> Vec<Packet> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let op = arguments.split(' ').next().unwrap();
    let site = Site::new(&format!("capture={}", file.path().display()), &format!("{op} {at_server}"));
    site.run("", arguments).into_iter().for_each(|run| _ = run.json());
    let (mut reader, mut packets) =
        (PcapReader::new(fs::File::open(file.path()).unwrap()).unwrap(), Vec::new());
    while let Some(frame) = reader.next_packet() {
        let frame = frame.unwrap();
        let Some(NetSlice::Ipv4(ip)) = SlicedPacket::from_ethernet(&frame.data).unwrap().net else {
            panic!()
        };
        let (header, roce) = (ip.header(), &ip.payload().payload[etherparse::UdpHeader::LEN..]);
        packets.push(Packet {
            sender: header.source()[3],
            dscp: header.dcp().value(),
            opcode: roce[0],
            len: roce.len(),
        });
    }
    packets
}

#[test]
fn every_packet_of_both_ends_has_the_traffic_class_that_either_names() {
    for op in ["write -b", "read", "send -c uc", "send -c ud --ping-pong", "atomic -c dc"] {
        for (at_server, at_client) in [("", "--tclass 104"), ("--tclass 104", "")] {
            let packets = captured(at_server, &format!("{op} {at_client} --iters 5 --verify"));
            assert_eq!(
                BTreeSet::from_iter(packets.iter().map(|it| (it.sender, it.dscp))),
                [(1, 26), (2, 26)].into(),
                "{op}"
            );
        }
    }
}

#[test]
fn the_smaller_mtu_of_the_two_ends_cuts_the_messages() {
    for (at_server, at_client, mtu) in
        [("", "", 1024), ("", "--mtu 256", 256), ("--mtu 256", "--mtu 512", 256)]
    {
        let packets = captured(at_server, &format!("write -b --size 4K {at_client} --iters 2 --verify"));
        let middles =
            packets.iter().filter(|it| it.opcode == RC_WRITE_MIDDLE).map(|it| (it.sender, it.len - FRAMING));
        assert_eq!(BTreeSet::from_iter(middles), [(1, mtu), (2, mtu)].into());
    }
    // The addresses of these queue pairs are a long control message.
    for (at_server, at_client) in [("", "--mtu 256"), ("--mtu 256", "")] {
        let packets = captured(at_server, &format!("send --qps 8 {at_client} --iters 1"));
        assert_eq!(packets.iter().map(|it| it.len).max(), Some(256 + FRAMING));
    }
    let [client, _] = Site::new("", "send --mtu 256").run("", "send -c ud --sweep --iters 2 --verify");
    assert_eq!(client.json()["results"].as_array().unwrap().last().unwrap()["size"], 256);
}

#[test]
fn credits_go_back_for_half_a_window_at_a_time() {
    let packets = captured("", "send --batch 1 --iters 640");
    let signals =
        packets.iter().filter(|it| it.sender == 1 && it.opcode == RC_SEND_ONLY_WITH_IMMEDIATE).count();
    // Each of three phases has up to ten for credits, and may have two to end it and some for its last messages.
    assert!((1..100).contains(&signals), "{signals}");
}

/// As `ib_write_lat` does.
#[test]
fn a_ping_pong_is_plain_writes_that_take_turns() {
    let packets = captured("", "write --ping-pong --iters 5");
    let senders = packets.iter().filter(|it| it.opcode == RC_WRITE_ONLY).map(|it| it.sender);
    assert_eq!(Vec::from_iter(senders), [2, 1].repeat(10));
}

#[test]
fn every_queue_pair_of_both_ends_has_the_service_level() {
    let arguments = "write --qps 2 --iters 2 --verify --trace";
    let [client, server] = Site::new("", "write --sl 5 --trace").run("", arguments);
    let infiniband = devx(&format!("-d emu:link-layer=ib bench {arguments} --sl 5 --json"));
    for (run, field) in [(client, "eth_prio=5"), (server, "eth_prio=5"), (infiniband, ".sl=5")] {
        let paths =
            Vec::from_iter(run.stderr.lines().filter(|line| line.contains("devx::command: > INIT2RTR_QP")));
        assert!(paths.len() == 4 && paths.iter().all(|path| path.contains(field)), "{paths:#?}");
        assert_eq!(run.json()["sl"], 5);
    }
}

#[test]
fn reads_limits_what_a_queue_pair_has_on_the_wire() {
    devx("-d emu --trace bench read --reads 4 --iters 9 --verify").fails(0, "log_sra_max=2");
}

fn allowed() -> Vec<usize> {
    let set = sched_getaffinity(None).unwrap();
    (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect()
}

/// The processors of each thread that measures.
fn processors_of(run: &Server) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{}/task", run.id())).unwrap();
    let statuses = threads.map(|thread| fs::read_to_string(thread.unwrap().path().join("status")).unwrap());
    let field = |status: &str, name| {
        status.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim().to_owned()
    };
    let mut lists = Vec::from_iter(
        statuses
            .filter(|status| field(status, "Name:").starts_with("bench"))
            .map(|it| field(&it, "Cpus_allowed_list:")),
    );
    lists.sort();
    lists
}

fn beside(near: &str, sysfs: &Path, arguments: &str) -> std::process::Command {
    let folder = sysfs.join("class/infiniband/emu/device");
    fs::create_dir_all(&folder)
        .and_then(|()| fs::write(folder.join("local_cpulist"), format!("{near}\n")))
        .unwrap();
    let mut command = command(&format!("-d emu bench write --verify --json {arguments}"));
    command.env("SYSFS_PATH", sysfs);
    command
}

#[test]
fn threads_run_near_the_adapter_or_where_they_are_told() {
    let (sysfs, cpus) = (tempfile::tempdir().unwrap(), allowed());
    let (first, last) = (cpus[0].to_string(), cpus[cpus.len() - 1].to_string());
    let each = format!("--cpus {first},{last}");
    for (arguments, mut expected) in [("", [&last, &last]), (each.as_str(), [&first, &last])] {
        let near = format!("{last},1023");
        let bench =
            Server::of(beside(&near, sysfs.path(), &format!("--threads 2 -D 3600 {arguments}"))).under_way();
        expected.sort();
        assert_eq!(Vec::from_iter(&processors_of(&bench)), expected);
        assert_eq!(bench.interrupt().json()["results"][0]["verified"], true);
    }
}

#[test]
fn processors_that_are_far_from_the_adapter_or_too_few_are_noted() {
    let (sysfs, first) = (tempfile::tempdir().unwrap(), allowed()[0].to_string());
    let bench =
        |near: &str, arguments: &str| run(beside(near, sysfs.path(), &format!("-n 9 {arguments}")), b"");
    let near = bench(&first, "");
    assert!(near.stderr.is_empty() && near.json()["cpus"] == first);
    assert!(
        bench("1023", "").fails(0, "are not near emu").fails(0, "its own are 1023").json()["cpus"].is_null()
    );
    bench("1023", &format!("--cpus {first}")).fails(0, &format!("processors {first} are not near emu"));
    bench(&first, "--threads 2").fails(0, &format!("2 threads take turns on processors {first}"));
    assert_eq!(bench(&first, &format!("--cpus {first},{}", allowed().pop().unwrap())).json()["cpus"], first);
    assert!(bench(&first, "--cpus any").json()["cpus"].is_null());
}
