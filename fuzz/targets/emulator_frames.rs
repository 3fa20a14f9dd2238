//! Any frames from the far end of the link, most of them with the headers and ICRC that let them reach a queue.

#![no_main]

mod rig;

use std::io::Write;
use std::os::unix::net::UnixStream;

use etherparse::PacketBuilder;
use prm_layouts::values::WqeOpcode;

const MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
const ADDRESS: [u8; 4] = [192, 0, 2, 1];
const ROCE_PORT: u16 = 4791;
const ETHERNET_BYTES: usize = 14;
/// Counted from the IP header: what routers may change, which the ICRC takes as all ones.
const VARIANT_BYTES: [usize; 7] = [1, 8, 10, 11, 26, 27, 32];

#[derive(Debug, arbitrary::Arbitrary)]
enum Action {
    Frame(Vec<u8>),
    /// `target` adds the address and key of registered memory; `padding` counts zero bytes after `rest`.
    Packet {
        opcode: u8,
        flags: u8,
        psn: i8,
        target: Option<u16>,
        rest: Vec<u8>,
        padding: u16,
    },
    /// Leaves a request outstanding for a packet to answer.
    Request {
        reads: bool,
        length: u16,
    },
    Receive(u16),
}

fn roce_frame(mut transport: Vec<u8>) -> Vec<u8> {
    transport.extend([0; 4]);
    let mut frame = Vec::new();
    let headers = PacketBuilder::ethernet2(MAC, MAC).ipv4(ADDRESS, ADDRESS, 64).udp(0xc000, ROCE_PORT);
    headers.write(&mut frame, &transport).unwrap();
    frame.truncate(frame.len() - 4);
    let mut covered = frame[ETHERNET_BYTES..].to_vec();
    VARIANT_BYTES.iter().for_each(|&at| covered[at] = 0xff);
    frame.extend(crc32fast::hash(&[&[0xff; 8], &covered[..]].concat()).to_le_bytes());
    frame
}

libfuzzer_sys::fuzz_target!(|actions: Vec<Action>| {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("link");
    let mut rig = rig::Rig::new(&format!("link={}", socket.display()));
    let mut cable = UnixStream::connect(socket).unwrap();
    // With its peer gone, only our packets answer the queue.
    rig.driver.context.obj_destroy(rig.qps[1].handle).unwrap();
    for action in actions.into_iter().take(16) {
        let (qp, region) = (&mut rig.qps[0], &rig.region);
        let frame = match action {
            Action::Frame(frame) => frame,
            Action::Packet { opcode, flags, psn, target, rest, padding } => {
                let mut transport = vec![opcode, flags, 0xff, 0xff];
                transport.extend([qp.number.get().to_be_bytes(), i32::from(psn).to_be_bytes()].concat());
                transport
                    .extend(target.iter().flat_map(|&offset| region.remote(offset.into())[..12].to_vec()));
                transport.extend(rest.into_iter().take(2048).chain(vec![0; usize::from(padding % 2048)]));
                roce_frame(transport)
            }
            Action::Request { reads, length } => {
                let opcode = if reads { WqeOpcode::RDMA_READ } else { WqeOpcode::RDMA_WRITE };
                qp.post(opcode, &[&region.remote(0), &region.local(0, length.into())]);
                continue;
            }
            Action::Receive(length) => {
                qp.post_receive(&region.local(0, length.into()));
                continue;
            }
        };
        cable.write_all(&[&(frame.len() as u32).to_be_bytes(), &frame[..]].concat()).ok();
        for _ in 0..3 {
            rig.driver.adapter.step();
        }
    }
    rig.run();
    rig.finish();
});
