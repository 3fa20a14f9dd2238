//! The vectors of a shared receive queue.

use mlx5dv::Sge;
use mlx5dv::raw::{ReceiveRingParts, SharedRing};
use prm_layouts::doorbell::record;
use prm_layouts::wqe::{NextSegment, UNIT};

use crate::rings::{Memory, check_ring_holds};
use crate::vector::Vector;

const END_OF_LIST: &str = "00000000000001000000000000000000";

/// libmlx5 writes an empty entry with a count of 0, which hardware reads as 2 GiB. We leave it out.
fn without_empty_entries(vector: &Vector) -> String {
    let (wqe, sges) = (&vector.expected().wqe, &vector.inputs.sges);
    if sges.iter().all(|sge| sge.length > 0) {
        return wqe.clone();
    }
    let unit = |index: usize| &wqe[index * 2 * UNIT..][..2 * UNIT];
    let kept = sges.iter().zip(1..).filter(|(sge, _)| sge.length > 0).map(|(_, index)| unit(index));
    let written: String = [unit(0)].into_iter().chain(kept).chain([END_OF_LIST]).collect();
    format!("{written:.<0$}", wqe.len())
}

pub(crate) fn receive(vector: &Vector) {
    let (inputs, stride) = (&vector.inputs, (1 + vector.inputs.max_sge).next_power_of_two() * UNIT);
    for untouched in [0, 0xff] {
        let [ring, record] = [inputs.ring_slots as usize * stride, record::SIZE].map(Memory::new);
        // libmlx5 links only half of the slots that it allocates.
        let parts = ReceiveRingParts { ring: ring.0, slots: inputs.ring_slots / 2, stride, record: record.0 };
        let mut queue = unsafe { SharedRing::from_raw_parts(parts) }.unwrap();
        for _ in 0..inputs.index {
            unsafe { queue.post(0, Sge::new(0, 1, Default::default()).unwrap()) }.unwrap();
        }
        // The link was written when the ring was made.
        unsafe {
            let header = ring.0.add(inputs.index as usize * stride).cast::<NextSegment>();
            let link = header.read();
            ring.fill(untouched);
            header.write(link);
        }
        queue.batch(|batch| unsafe { batch.push_list(0, &inputs.sges()) }).unwrap();
        let posted = &record.bytes()[record::RECEIVE..record::SEND];
        check_ring_holds(&without_empty_entries(vector), vector, &ring, untouched, posted);
    }
}
