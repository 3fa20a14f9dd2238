//! What frames move over the emulator's bus. The counts are in the order of `BusCounts::NAMES`.

use mlx5dv::Pd;
use mlx5dv::ethernet::{Compression, ReceiveQueue, SendQueue, Strides};

use super::{ETHERNET, Rig, at_least, attach, plain};
use crate::harness::{IN_PROCESS, Target};

tests![
    frames_count_by_their_wqes_and_buffers: ETHERNET,
    compressed_completions_count_by_their_slots: IN_PROCESS,
    a_forwarded_burst_takes_one_doorbell_and_one_wqe: IN_PROCESS,
];

const FRAMES: usize = 16;

fn counts(pd: &Pd) -> [u64; 6] {
    pd.device().bus_counts(Some(pd.number())).unwrap().unwrap().to_array()
}

fn frames_count_by_their_wqes_and_buffers(target: &Target) {
    let striding = Some(Strides { bytes: 64, count: 512 });
    for (multi_packet, inline, strides, sent, received) in [
        (false, 0, None, [1, 0, 16 * 64, 16, 0, 64], [0, 0, 16 * 16, 0, 16, 16 * 64]),
        (false, 60, None, [1, 0, 16 * 128, 0, 0, 64], [0, 0, 16 * 16, 0, 16, 16 * 64]),
        (true, 0, striding, [1, 0, 5 * 64, 16, 0, 64], [0, 0, 32, 0, 16, 16 * 64]),
    ] {
        let mut rig = Rig::new(target);
        let sender = SendQueue::builder(&rig.far_pd).multi_packet(multi_packet).inline_up_to(inline);
        rig.sender = sender.create().unwrap();
        let queue = ReceiveQueue::builder(&rig.pd).striding(strides).compression(Compression::Off);
        let mut queue = queue.pad_end(true).create().unwrap();
        let _flow = attach(&queue);
        rig.send_all(&vec![plain(0, 60); FRAMES]);
        at_least(FRAMES, &mut queue);
        assert_eq!([counts(&rig.far_pd), counts(&rig.pd)], [sent, received]);
    }
}

fn compressed_completions_count_by_their_slots(_: &Target) {
    // A title, and slots of eight mini-CQEs; or a first CQE, and slots of seven.
    for (compression, slots) in [(Compression::Basic, 3), (Compression::Enhanced, 4)] {
        let target = Target::stepped("");
        let mut rig = Rig::new(&target);
        let queue = ReceiveQueue::builder(&rig.pd).compression(compression).create().unwrap();
        let _flow = attach(&queue);
        rig.push_all(&vec![plain(0, 60); FRAMES]);
        target.adapter().settle();
        assert_eq!(counts(&rig.pd).last(), Some(&(slots * 64)));
    }
}

fn a_forwarded_burst_takes_one_doorbell_and_one_wqe(_: &Target) {
    const BURST: usize = 32;
    for (compression, slots) in [(Compression::default(), 32), (Compression::Basic, 5)] {
        let target = Target::stepped("");
        let mut rig = Rig::new(&target);
        let mut queue = ReceiveQueue::builder(&rig.pd).compression(compression).create().unwrap();
        let (_flow, mut sender) = (attach(&queue), SendQueue::new(&rig.pd).unwrap());
        rig.push_all(&vec![plain(0, 64); BURST]);
        target.adapter().settle();
        sender.batch(|batch| queue.receive(BURST, |frame| batch.push(frame.keep()).unwrap())).unwrap();
        target.adapter().settle();
        assert_eq!(counts(&rig.pd), [1, 0, 32 * 16 + 9 * 64, 32, 32, (slots + 1) * 64]);
    }
}
