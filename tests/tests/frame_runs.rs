//! Holds the loops that unpack and check a run of frames against plain rules, one frame at a time.
//!
//! The compiler makes vector code of them only when it optimises, so `.ci/run` also builds this file that way, for both
//! architectures.

#![allow(clippy::undocumented_unsafe_blocks)]

#[allow(dead_code)]
#[path = "../../mlx5dv/src/ethernet/raw/run.rs"]
mod run;

use std::hint::black_box;

use fastrand::Rng;
use prm_layouts::cqe::MiniCqe;
use prm_layouts::striding::StridingCount;

use self::run::{LONGEST, Run};

const CASES: usize = 20_000;

/// A run of these counts that starts anywhere in a slot. Each hash is the complement of its count.
#[inline(always)]
fn unpacked(counts: &[u32], random: &mut Rng) -> Run {
    let mut run = Run::new();
    run.start = random.usize(..MiniCqe::PER_SLOT);
    let all = [&vec![u32::MAX; run.start][..], counts].concat();
    for (nth, slot) in all.chunks(MiniCqe::PER_SLOT).enumerate() {
        let mut minis = [MiniCqe::default(); MiniCqe::PER_SLOT];
        for (mini, &count) in minis.iter_mut().zip(slot) {
            mini.set_byte_cnt(count).set_rx_hash_result(!count);
        }
        unsafe { run.unpack(nth * MiniCqe::PER_SLOT, black_box(&minis)) };
    }
    assert_eq!(run.byte_counts(counts.len()), counts);
    assert!(run.hashes[run.start..].iter().zip(counts).all(|(&hash, count)| u32::from_be(hash) == !count));
    run
}

/// Half of the lists have one count that is a little off, or has one bit wrong.
fn counts(random: &mut Rng, sound: impl Fn(&mut Rng) -> u32) -> Vec<u32> {
    let mut counts = Vec::from_iter((0..random.usize(1..=LONGEST)).map(|_| sound(random)));
    let victim = random.usize(..counts.len());
    counts[victim] = match random.u8(..4) {
        0 => counts[victim].wrapping_add_signed(random.i32(-2..=2)),
        1 => counts[victim] ^ 1 << random.u32(..u32::BITS),
        _ => counts[victim],
    };
    counts
}

#[inline(always)]
fn check_lengths(random: &mut Rng) -> bool {
    let (least, most) = (14, random.choice([0, 13, 14, 64, 2048, u16::MAX]).unwrap_or_default());
    let lengths = u32::from(least)..=most.into();
    let counts = counts(random, |random| if random.bool() { least.into() } else { most.into() });
    let expected = counts.iter().all(|count| lengths.contains(count));
    let run = unpacked(&counts, random);
    assert_eq!(run::all_within(run.byte_counts(counts.len()), least..=most), expected, "{counts:?} {most}");
    expected
}

#[inline(always)]
fn check_strides(random: &mut Rng) -> bool {
    let log_stride = random.u32(6..=13);
    let (stride, buffer_bytes) = (1 << log_stride, 256 << log_stride);
    let counts = counts(random, |random| {
        let len = random.usize(1..=3) * stride - random.choice([0, 1, stride - 1]).unwrap_or_default();
        StridingCount::new().with_bytes(len as u16).with_strides(len.div_ceil(stride) as u16).into_bits()
    });
    let mut expected = vec![random.usize(..256) * stride];
    for count in counts.iter().map(|&count| StridingCount::from_bits(count)) {
        let (len, strides) = (usize::from(count.bytes()), usize::from(count.strides()));
        let end = expected[expected.len() - 1] + strides * stride;
        if count.filler() || len == 0 || len.div_ceil(stride) != strides || end > buffer_bytes {
            break;
        }
        expected.push(end);
    }
    let mut run = unpacked(&counts, random);
    let len = run.place(counts.len(), expected[0] as u32, log_stride, buffer_bytes);
    assert_eq!(run.offsets[..=len], expected, "{counts:x?} in strides of {stride}");
    len == counts.len()
}

#[inline(always)]
fn check_all() {
    let (mut random, mut sound) = (Rng::with_seed(1), [0; 2]);
    for _ in 0..CASES {
        sound[0] += usize::from(check_lengths(&mut random));
        sound[1] += usize::from(check_strides(&mut random));
    }
    assert!(sound.iter().all(|count| (CASES / 4..CASES * 3 / 4).contains(count)), "{sound:?}");
}

#[test]
fn runs_agree_with_the_rules_for_one_frame() {
    check_all();
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2") {
        #[target_feature(enable = "avx2,bmi2")]
        fn with_avx2() {
            check_all();
        }
        unsafe { with_avx2() };
    }
}
