//! Flow counters: the frames that have matched an entry, and their bytes without the FCS.

use prm_layouts::WithList;
use prm_layouts::ifc::{
    AllocFlowCounterIn, DeallocFlowCounterIn, QueryFlowCounterIn, QueryFlowCounterOut, TrafficCounter,
};

use crate::description::Description;
use crate::device::command::{Command, OUTPUT_TOO_SHORT};
use crate::device::function::counters::add_packet;
use crate::device::objects::{KERNEL_UID, Kind, Objects};
use crate::device::table::Table;
use crate::syndrome::{Outcome, refusals, require};

refusals! {
    BULK = 0x8801, BAD_PARAM, "flow counters are allocated one at a time: flow_counter_bulk_alloc is not advertised";
    RANGE = 0x8802, BAD_PARAM, "a range of flow counters starts at a multiple of 4, within log_max_flow_counter_bulk";
}

/// How many counters one query may ask for.
pub(in crate::device::ethernet) const LOG_MAX_QUERY: u8 = 15;
/// Linux's `mlx5_fc_stats_query_counter_range` starts a range on a multiple of this.
const RANGE_ALIGNMENT: u32 = 4;

#[derive(Debug, Default)]
pub(in crate::device) struct FlowCounters(Table<TrafficCounter>);

impl FlowCounters {
    pub(in crate::device::ethernet) fn count(&mut self, id: u32, bytes: usize) {
        if let Some(counter) = self.0.get_mut(id) {
            add_packet(counter, bytes);
        }
    }

    pub(crate) fn allocate(&mut self, cmd: &mut Command, objects: &mut Objects) -> Outcome {
        let input = cmd.input::<AllocFlowCounterIn>()?;
        require(input.flow_counter_bulk() == 0 && input.flow_counter_bulk_log_size() == 0, BULK)?;
        let id = objects.create(Kind::FlowCounter, cmd.uid, &[])?;
        self.0.insert(id, TrafficCounter::default());
        cmd.reply_number(id)
    }

    pub(crate) fn deallocate(&mut self, cmd: &mut Command, objects: &mut Objects) -> Outcome {
        let id = cmd.input::<DeallocFlowCounterIn>()?.flow_counter_id();
        objects.destroy(Kind::FlowCounter, id, cmd.uid).map(|()| self.0.remove(id))
    }

    /// A `num_of_counters` of 0 asks for one counter. The kernel's ranges may have gaps, which read as zero.
    pub(crate) fn query(&mut self, cmd: &mut Command, objects: &Objects, adapter: &Description) -> Outcome {
        let input = cmd.input::<QueryFlowCounterIn>()?;
        let (first, range) = (input.flow_counter_id(), u32::from(input.num_of_counters()));
        let longest = 1 << adapter.general.log_max_flow_counter_bulk();
        require(range == 0 || range <= longest && first.is_multiple_of(RANGE_ALIGNMENT), RANGE)?;
        let ids = first..first.saturating_add(range.max(1));
        if range == 0 || cmd.uid != KERNEL_UID {
            ids.clone().try_for_each(|id| objects.check(Kind::FlowCounter, id, cmd.uid))?;
        }
        let list =
            QueryFlowCounterOut::list_mut(cmd.output_bytes()).get_mut(..ids.len()).ok_or(OUTPUT_TOO_SHORT)?;
        for (slot, id) in list.iter_mut().zip(ids) {
            if let Some(counter) = self.0.get_mut(id) {
                *slot = if input.clear() { std::mem::take(counter) } else { *counter };
            }
        }
        Ok(())
    }
}
