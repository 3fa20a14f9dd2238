//! Blocks of compressed completions anywhere in the ring. Linux reads one that crosses the ring's end, so we do too,
//! though the emulator writes none.

use std::ptr::NonNull;

use mlx5dv::Sge;
use mlx5dv::ethernet::Compression;
use mlx5dv::ethernet::raw::{Arrival, FrameRing, FrameRingParts};
use mlx5dv::raw::{CompletionRingParts, ReceiveRingParts};
use prm_layouts::cqe::{Cqe, MiniCqe, OpOwn};
use prm_layouts::values::{CqeFormat, CqeOpcode};
use prm_layouts::wqe::UNIT;
use proptest::prelude::*;

/// More than a poll takes in one step.
const BUFFERS: usize = 128;
const SLOTS: usize = 2 * BUFFERS;

fn len_of(frame: usize) -> usize {
    60 + frame % 1009
}

/// Writes the completions of `count` frames from number `first` on.
fn complete(ring: NonNull<u8>, compression: Compression, first: usize, count: usize) {
    let slot = |frame: usize| unsafe { ring.cast::<Cqe>().add(frame % SLOTS) };
    let head = |frame: usize, opcode, format, byte_cnt: usize| {
        let pass = (frame / SLOTS) as u8;
        let op_own = OpOwn::new().with_opcode(opcode).with_format(format).with_owner(pass % 2 == 1);
        let mut cqe = *Cqe::default().set_wqe_counter(frame as u16).set_byte_cnt(byte_cnt as u32);
        cqe.set_rss_hash_result(frame as u32);
        unsafe { slot(frame).write(*cqe.set_op_own(op_own).set_signature(pass)) };
    };
    let mini = |array: usize, place: usize, frame: usize| unsafe {
        slot(array)
            .cast()
            .add(place)
            .write(*MiniCqe::default().set_byte_cnt(len_of(frame) as u32).set_rx_hash_result(frame as u32));
    };
    if compression == Compression::Basic && count > 1 {
        head(first, CqeOpcode::RESP_SEND, CqeFormat::COMPRESSED, count);
        for nth in 0..count {
            let place = nth % MiniCqe::PER_SLOT;
            mini(first + (nth - place).max(1), place, first + nth);
        }
        return;
    }
    head(first, CqeOpcode::RESP_SEND, CqeFormat::PLAIN, len_of(first));
    for array in (first + 1..first + count).step_by(MiniCqe::PER_ENHANCED_SLOT) {
        let minis = MiniCqe::PER_ENHANCED_SLOT.min(first + count - array);
        head(array, CqeOpcode(minis as u8 - 1), CqeFormat::COMPRESSED, 0);
        (0..minis).for_each(|place| mini(array, place, array + place));
    }
}

proptest! {
    #![proptest_config(crate::config(64))]

    #[test]
    fn every_frame_is_reported_once(
        compression in prop::sample::select(vec![Compression::Off, Compression::Basic, Compression::Enhanced]),
        bursts in prop::collection::vec((1..=BUFFERS, 1..=BUFFERS, prop_oneof![1..4_usize, 1..=BUFFERS]), 1..40),
    ) {
        let mut memory = [(); 4].map(|()| memmap2::MmapMut::map_anon(SLOTS * size_of::<Cqe>()).unwrap());
        let [wqes, wqe_record, cqes, cqe_record] = memory.each_mut().map(|it| NonNull::from(&mut **it).cast());
        let parts = FrameRingParts {
            receive: ReceiveRingParts { ring: wqes, slots: BUFFERS as u32, stride: UNIT, record: wqe_record },
            completions: CompletionRingParts {
                ring: cqes,
                slots: SLOTS as u32,
                stride: size_of::<Cqe>(),
                record: cqe_record,
            },
            strides: None,
            compression,
        };
        let mut ring = unsafe { FrameRing::from_raw_parts(parts) }.unwrap();
        let (mut posted, mut first) = (0, 0);
        for (count, at_once, block) in bursts {
            while ring.room() > 0 {
                unsafe { ring.push(posted, &[Sge::new(0, 2048, Default::default()).unwrap()]) }.unwrap();
                posted += 1;
            }
            let block = if compression == Compression::Off { 1 } else { block };
            for start in (0..count).step_by(block) {
                complete(cqes, compression, first + start, block.min(count - start));
            }
            let mut arrived = Vec::new();
            let mut note = |it: Arrival<'_>| arrived.push((it.tag() as usize, it.details().hash as usize, it.len()));
            while ring.poll(at_once, &mut note).unwrap() > 0 {}
            let expected = (first..first + count).map(|frame| (frame, frame, len_of(frame)));
            prop_assert_eq!(arrived, Vec::from_iter(expected));
            first += count;
        }
    }
}
