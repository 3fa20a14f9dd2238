//! A capture of every kind of RC, UC and UD packet, held against two decoders that we did not write.

use std::path::Path;
use std::process::Command;

use mlx5dv::{Endpoint, Inline, MulticastGroup, Request, UcQp};
use tempfile::NamedTempFile;

use crate::peer::{Host, PATIENCE, SCRATCH, Session, message};

/// The system's, which is the one that has the distribution's scapy.
pub(crate) const PYTHON: &str = "/usr/bin/python3";

// Opcodes of the base transport header, from the InfiniBand specification.
const ACKNOWLEDGE: u32 = 17;
const UD_SEND: u32 = 100;
/// What [`record`] sends on RC, and the PSNs that each packet takes.
const REQUESTS: [(u32, u32); 12] =
    [(4, 1), (0, 1), (1, 1), (2, 1), (5, 1), (10, 1), (6, 1), (7, 1), (9, 1), (12, 3), (20, 1), (19, 1)];
/// The responses that carry data, and how far after the first PSN each lies.
const RESPONSES: [(u32, u32); 5] = [(13, 9), (14, 10), (15, 11), (18, 12), (18, 13)];
/// What [`record`] sends on UC: four messages of one packet, and the same of three.
const UNRELIABLE: [u32; 16] = [36, 37, 42, 43, 32, 33, 34, 32, 33, 35, 38, 39, 40, 38, 39, 41];

struct Recording {
    file: NamedTempFile,
    client: Endpoint,
    server: Endpoint,
    server_ud: Endpoint,
    server_uc: Endpoint,
}

fn group() -> MulticastGroup {
    MulticastGroup::roce([233, 252, 0, 1]).unwrap()
}

fn record() -> Recording {
    let file = NamedTempFile::new().unwrap();
    let mut session = Session::new(&format!("capture={}", file.path().display()), "");
    let (Host { rc, ud, cq, pool, pd }, region) = (&mut session.host, session.region);
    let (scratch, copy) =
        (region.at(SCRATCH as u64, 2500).unwrap(), |number| pool.take_copy(&message(number)).unwrap());
    rc.batch(|batch| {
        batch.push(Request::send(copy(0))).unwrap();
        batch.push(Request::send(copy(1))).unwrap();
        batch.push(Request::send(copy(2)).with_immediate(7)).unwrap();
        batch.push(Request::write(Inline(b"odd"), scratch)).unwrap();
        batch.push(Request::write(copy(1), scratch).with_immediate(8)).unwrap();
        batch.push(Request::read(pool.take_len(2500).unwrap(), scratch)).unwrap();
        batch.push(Request::fetch_add(pool.take().unwrap(), region, 1)).unwrap();
        batch.push(Request::compare_swap(pool.take().unwrap(), region, 1, 2)).unwrap();
    });
    let peer = ud.peer(&session.server_ud).unwrap();
    ud.post(&peer, Request::send(Inline(b"datagram"))).unwrap();
    ud.post(&peer, Request::send(Inline(b"and one more")).with_immediate(9)).unwrap();
    ud.post(&ud.peer(&group().endpoint()).unwrap(), Request::send(Inline(b"to all"))).unwrap();
    let (mut uc, mut server_uc) = (UcQp::new(pd, cq).unwrap(), session.server_rc);
    // Nothing answers on UC, so no queue pair need be there.
    server_uc.qpn = mlx5dv::Qpn::new(0xabcd).unwrap();
    uc.connect(&server_uc).unwrap();
    uc.batch(|batch| {
        for number in [0, 1] {
            batch.push(Request::send(copy(number))).unwrap();
            batch.push(Request::send(copy(number)).with_immediate(7)).unwrap();
            batch.push(Request::write(copy(number), scratch)).unwrap();
            batch.push(Request::write(copy(number), scratch).with_immediate(8)).unwrap();
        }
    });
    (0..19).for_each(|_| drop(cq.wait_asleep(PATIENCE).unwrap()));
    Recording {
        file,
        client: rc.endpoint(),
        server: session.server_rc,
        server_ud: session.server_ud,
        server_uc,
    }
}

fn output_of(command: &mut Command) -> String {
    let run = command.output().unwrap();
    assert!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));
    String::from_utf8(run.stdout).unwrap()
}

pub(crate) fn tshark() {
    let Recording { file, client, server, server_ud, server_uc } = record();
    // Its guesses at the protocols above RDMA would find fault with our payloads.
    let read = || {
        let mut command = Command::new("tshark");
        command
            .args(["-n", "-o", "ip.check_checksum:TRUE", "--disable-protocol", "rpcordma", "-r"])
            .arg(file.path());
        command
    };
    assert_eq!(output_of(read().args(["-Y", "!infiniband || _ws.malformed || ip.checksum.status != 1"])), "");
    let fields = ["destqp", "opcode", "psn"].map(|field| format!("-einfiniband.bth.{field}"));
    let number = |text: &str| {
        text.strip_prefix("0x")
            .map_or_else(|| text.parse(), |digits| u32::from_str_radix(digits, 16))
            .unwrap()
    };
    let table = output_of(read().args(["-Tfields", "-eip.dst"]).args(fields));
    // A busy host may make the client send a packet again.
    let sent_to = |endpoint: Endpoint| {
        let mut packets = Vec::new();
        for line in table.lines() {
            let [address, qpn, opcode, psn] = line.split('\t').collect::<Vec<_>>()[..] else {
                panic!("{line}")
            };
            let packet = (number(opcode), number(psn));
            if (address.parse().ok(), number(qpn)) == (endpoint.gid, endpoint.qpn.get())
                && !packets.contains(&packet)
            {
                packets.push(packet);
            }
        }
        packets
    };
    let psn = |after: u32| (client.psn + after) % (1 << 24);
    let mut taken = 0;
    let requests = REQUESTS.map(|(opcode, psns)| {
        taken += psns;
        (opcode, psn(taken - psns))
    });
    assert_eq!(sent_to(server), requests);
    let (acknowledgements, responses): (Vec<_>, Vec<_>) =
        sent_to(client).into_iter().partition(|it| it.0 == ACKNOWLEDGE);
    assert_eq!(responses, RESPONSES.map(|(opcode, after)| (opcode, psn(after))));
    assert!(
        !acknowledgements.is_empty()
            && acknowledgements.iter().all(|it| requests.iter().any(|own| own.1 == it.1))
    );
    let [(first, psn), (second, next)] = sent_to(server_ud)[..] else { panic!("{table}") };
    assert_eq!((first, second, next), (UD_SEND, UD_SEND + 1, (psn + 1) % (1 << 24)));
    assert_eq!(sent_to(group().endpoint()), [(UD_SEND, (psn + 2) % (1 << 24))]);
    assert_eq!(
        output_of(read().args(["-Y", "ip.dst == 233.252.0.1", "-Tfields", "-eeth.dst"])),
        "01:00:5e:7c:00:01\n"
    );
    let unreliable = sent_to(server_uc);
    assert_eq!(
        unreliable,
        Vec::from_iter(
            (0..).zip(UNRELIABLE).map(|(after, opcode)| (opcode, (unreliable[0].1 + after) % (1 << 24)))
        )
    );
}

pub(crate) fn scapy() {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/wire/icrc.py");
    let report = output_of(Command::new(PYTHON).arg(script).arg(record().file.path()));
    assert!(report.lines().count() >= REQUESTS.len() + RESPONSES.len() + UNRELIABLE.len() + 3, "{report}");
    for line in report.lines() {
        let (found, computed) = line.split_once(' ').unwrap();
        assert_eq!(found, computed);
    }
}
