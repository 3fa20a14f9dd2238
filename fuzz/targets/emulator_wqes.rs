//! Any WQEs on a connected pair of queues.

#![no_main]

mod rig;

use prm_layouts::values::WqeOpcode;
use zerocopy::IntoBytes;

#[derive(Debug, arbitrary::Arbitrary)]
enum Segment {
    Local {
        offset: u16,
        length: u16,
    },
    Remote {
        offset: u16,
    },
    /// Under the key that UMRs change.
    Indirect {
        offset: u16,
        length: u16,
    },
    Bytes([u8; 16]),
}

#[derive(Debug, arbitrary::Arbitrary)]
enum Action {
    /// `spoil` flips bits in one byte of the control segment.
    Send {
        opcode: u8,
        segments: Vec<Segment>,
        spoil: Option<(u8, u8)>,
    },
    Receive(Segment),
    Ring,
    Run,
    Poll,
}

libfuzzer_sys::fuzz_target!(|actions: Vec<(bool, Action)>| {
    let mut rig = rig::Rig::new("");
    for (side, action) in actions.iter().take(64) {
        let bytes = |segment: &Segment| match *segment {
            Segment::Local { offset, length } => rig.region.local(offset.into(), length.into()),
            Segment::Remote { offset } => rig.region.remote(offset.into()),
            Segment::Indirect { offset, length } => rig::driver::local(rig.key, offset.into(), length.into()),
            Segment::Bytes(bytes) => bytes.into(),
        };
        let qp = &mut rig.qps[usize::from(*side)];
        match action {
            Action::Send { opcode, segments, spoil } => {
                let body: Vec<u8> = segments.iter().take(62).flat_map(bytes).collect();
                qp.write(WqeOpcode(*opcode), &[&body], |control| {
                    control.set_imm(rig.key.get());
                    let (at, bits) = spoil.unwrap_or_default();
                    control.as_mut_bytes()[usize::from(at % 16)] ^= bits;
                });
            }
            Action::Receive(segment) => qp.post_receive(&bytes(segment)),
            Action::Ring => qp.ring(),
            Action::Poll => drop(qp.cq.outcomes()),
            Action::Run => rig.run(),
        }
    }
    rig.qps.iter().for_each(rig::driver::Qp::ring);
    rig.run();
    rig.finish();
});
