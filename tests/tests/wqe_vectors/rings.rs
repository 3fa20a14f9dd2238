//! Rings over plain memory, brought to a vector's starting point, and the check of what they leave.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::ptr::NonNull;

use mlx5dv::Request;
use mlx5dv::raw::{CompletionRing, CompletionRingParts, RegisterKind, SendRing, SendRingParts};
use prm_layouts::cqe::{Cqe, OpOwn};
use prm_layouts::doorbell::record;
use prm_layouts::ids::Qpn;
use prm_layouts::values::CqeOpcode;
use prm_layouts::wqe::BLOCK;

use crate::vector::{Output, Vector};

const HALF: usize = 256;

pub(crate) struct Memory(pub(crate) NonNull<u8>, Layout);

impl Memory {
    pub(crate) fn new(len: usize) -> Self {
        let layout = Layout::from_size_align(len, 4096).unwrap();
        Self(NonNull::new(unsafe { alloc_zeroed(layout) }).unwrap(), layout)
    }

    pub(crate) fn fill(&self, byte: u8) {
        unsafe { self.0.write_bytes(byte, self.1.size()) };
    }

    pub(crate) fn bytes(&self) -> Vec<u8> {
        unsafe { std::slice::from_raw_parts(self.0.as_ptr(), self.1.size()) }.to_vec()
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        unsafe { dealloc(self.0.as_ptr(), self.1) };
    }
}

/// A completion ring of one slot, into which the test writes as the adapter would.
pub(crate) struct Completer {
    pub(crate) ring: CompletionRing,
    memory: Memory,
}

impl Completer {
    pub(crate) fn new() -> Self {
        let memory = Memory::new(2 * BLOCK);
        let parts = CompletionRingParts {
            ring: memory.0,
            slots: 1,
            stride: BLOCK,
            record: unsafe { memory.0.add(BLOCK) },
        };
        Self { ring: unsafe { CompletionRing::from_raw_parts(parts) }.unwrap(), memory }
    }

    /// Writes the CQE of the WQE with this count, and returns the ring to poll.
    pub(crate) fn complete(&mut self, opcode: CqeOpcode, count: u32) -> &mut CompletionRing {
        let op_own = OpOwn::new().with_opcode(opcode).with_owner(self.ring.consumed() % 2 == 1);
        unsafe {
            self.memory.0.cast().write(*Cqe::default().set_wqe_counter(count as u16).set_op_own(op_own))
        };
        &mut self.ring
    }
}

/// Checks the slots from the vector's index on, that no other was touched, and the doorbell record's word.
pub(crate) fn check_ring(vector: &Vector, ring: &Memory, untouched: u8, record_word: &[u8]) {
    check_ring_holds(&vector.expected().wqe, vector, ring, untouched, record_word);
}

/// Like [`check_ring`], with another WQE than the vector's.
pub(crate) fn check_ring_holds(wqe: &str, vector: &Vector, ring: &Memory, untouched: u8, record_word: &[u8]) {
    let (expected, mut bytes) = (vector.expected(), ring.bytes());
    bytes.rotate_left((vector.inputs.index % vector.inputs.ring_slots) as usize * expected.stride);
    let (written, others) = bytes.split_at(expected.slots * expected.stride);
    let found = hex::encode(written);
    let masked: String =
        found.chars().zip(wqe.chars()).map(|(it, any)| if any == '.' { any } else { it }).collect();
    assert_eq!(masked, wqe, "the WQE");
    assert!(others.iter().all(|&byte| byte == untouched), "another slot was written");
    assert_eq!(hex::encode(record_word), expected.dbrec, "the doorbell record");
}

/// Replays a send vector, whose requests `post` puts on a ring with a BlueFlame register.
pub(crate) fn check_send(vector: &Vector, post: impl Fn(&mut SendRing)) {
    let inputs = &vector.inputs;
    // With both fillings, a byte that was not written cannot match by chance.
    let registers = [0, 0xff].map(|untouched| {
        let [ring, record, register] =
            [inputs.ring_slots as usize * BLOCK, record::SIZE, 2 * HALF].map(Memory::new);
        let parts = SendRingParts {
            qpn: Qpn::new(inputs.qpn).unwrap(),
            ring: ring.0,
            blocks: inputs.ring_slots,
            max_wqe_bytes: 1024,
            record: record.0,
            register: register.0,
            register_kind: RegisterKind::BlueFlame { half: HALF },
        };
        let (mut queue, mut completer) =
            (unsafe { SendRing::from_raw_parts(parts) }.unwrap(), Completer::new());
        for count in 0..inputs.index {
            unsafe { queue.post(Request::nop()) }.unwrap();
            assert_eq!(completer.complete(CqeOpcode::REQ, count).poll_queue(&mut queue, 1, |_, _| {}), Ok(1));
        }
        ring.fill(untouched);
        // The complement, as a copy carries the ring's unwritten bytes along.
        register.fill(!untouched);
        post(&mut queue);
        check_ring(vector, &ring, untouched, &record.bytes()[record::SEND..]);
        check_copy(vector, &ring, &register);
        register.bytes()
    });
    check_register(vector.expected(), &registers);
}

/// More than a doorbell is a copy of the WQE.
fn check_copy(vector: &Vector, ring: &Memory, register: &Memory) {
    let (expected, mut wqe) = (vector.expected(), ring.bytes());
    let written = &register.bytes()[expected.uar_offset..][..expected.uar_bytes];
    assert_eq!(hex::encode(&written[..8]), expected.doorbell, "the doorbell");
    wqe.rotate_left((vector.inputs.index % vector.inputs.ring_slots) as usize * BLOCK);
    assert!(written.len() == 8 || wqe.starts_with(written), "the BlueFlame copy differs from the WQE");
}

fn check_register(expected: &Output, [over_ones, over_zeros]: &[Vec<u8>; 2]) {
    let written: Vec<usize> =
        (0..2 * HALF).filter(|&at| (over_ones[at], over_zeros[at]) != (0xff, 0)).collect();
    assert_eq!(
        written,
        Vec::from_iter(expected.uar_offset..expected.uar_offset + expected.uar_bytes),
        "the UAR"
    );
}
