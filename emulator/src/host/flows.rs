//! Steering rules, which the kernel keeps in flow tables of its own.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use prm_layouts::ifc::{
    CreateFlowGroupIn, CreateFlowTableIn, DeleteFteIn, DestFormatStruct, DestroyFlowGroupIn,
    DestroyFlowTableIn, FlowCounterList, FteMatchParam, SetFlowTableRootIn, SetFteIn,
};
use prm_layouts::values::{FlowDestination, Opcode, flow_action, match_criteria};
use zerocopy::IntoBytes;

use super::context::{Context, Handle, Resource};
use super::errno::{Errno, Result};
use super::kernel::Kernel;
use crate::device::objects::KERNEL_UID;
use crate::syndrome::require;

const TAG_BITS: u32 = 24;
const LAST_PRIORITY: u8 = 15;
/// Linux puts every multicast rule behind all others, whatever priority it asks for.
const MULTICAST_PRIORITY: u8 = LAST_PRIORITY + 1;
/// One table stands for Linux's chain of them. The high bits of an index in it are the priority.
const PRIORITY_BITS: u8 = 5;
const LOG_LARGEST_TABLE: u8 = PRIORITY_BITS + 16;

#[derive(Debug, Default)]
pub(super) struct Flows {
    /// There is one for as long as there are rules.
    table: u32,
    /// By their index in the table.
    rules: BTreeMap<u32, Rule>,
}

/// Flows that match alike at one priority share a rule, and each of their TIRs gets a copy of a frame.
#[derive(Clone, Debug)]
struct Rule {
    group: u32,
    mask: FteMatchParam,
    value: FteMatchParam,
    /// The first flow's.
    tag: u32,
    flows: Vec<Flow>,
}

/// The numbers of a flow's objects. Without a TIR it drops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Flow {
    tir: Option<u32>,
    counter: Option<u32>,
}

/// The list of `mlx5dv_flow_action_attr` of a flow.
#[derive(Clone, Copy, Debug, Default)]
pub struct FlowActions {
    /// `MLX5DV_FLOW_ACTION_DEST_DEVX`, or else `MLX5DV_FLOW_ACTION_DROP`.
    pub tir: Option<Handle>,
    /// `MLX5DV_FLOW_ACTION_COUNTERS_DEVX`.
    pub counter: Option<Handle>,
    /// `MLX5DV_FLOW_ACTION_TAG`.
    pub tag: Option<u32>,
}

fn is_multicast(mask: &FteMatchParam, value: &FteMatchParam) -> bool {
    let both = [mask, value].map(FteMatchParam::outer_headers);
    let destination =
        |index: usize| Ipv4Addr::from_bits(both[index].dst_ipv4_dst_ipv6().ipv4_layout().ipv4());
    both.iter().all(|headers| headers.dmac_47_16().to_be_bytes()[0] & 1 == 1)
        || destination(0).is_multicast() && destination(1).is_multicast()
}

impl Kernel {
    fn add_flow(
        &mut self,
        priority: u8,
        mask: &FteMatchParam,
        value: &FteMatchParam,
        flow: Flow,
        tag: Option<u32>,
    ) -> Result<u32> {
        let caps = *self.device.adapter.receive_tables();
        // Without `FS_CHAINING_CAPS`, Linux has no namespace for the flows of programs.
        let can_chain = caps.flow_modify_en()
            && caps.modify_root()
            && caps.identified_miss_table_mode()
            && caps.flow_table_modify();
        require(caps.ft_support() && can_chain, Errno::EOPNOTSUPP)?;
        let log_size = caps.log_max_ft_size().min(LOG_LARGEST_TABLE);
        let log_per_priority = log_size.checked_sub(PRIORITY_BITS).ok_or(Errno::ENOMEM)?;
        let first = u32::from(priority) << log_per_priority;
        let mut indices = first..first + (1 << log_per_priority);
        let mut peers = self.flows.rules.range(indices.clone());
        if let Some((&index, rule)) = peers.find(|(_, rule)| (&rule.mask, &rule.value) == (mask, value)) {
            // As in `check_conflicting_ftes`.
            let has_same_fate = rule.flows.iter().all(|other| other.tir.is_some() == flow.tir.is_some());
            require(has_same_fate && tag.is_none_or(|tag| tag == rule.tag), Errno::EEXIST)?;
            let flows = [&rule.flows[..], &[flow]].concat();
            return self.set_rule(index, Rule { flows, ..rule.clone() }).map(|()| index);
        }
        let index = indices.find(|index| !self.flows.rules.contains_key(index)).ok_or(Errno::ENOMEM)?;
        if self.flows.rules.is_empty() {
            let mut input = CreateFlowTableIn::default();
            input.set_opcode(Opcode::CREATE_FLOW_TABLE).flow_table_context_mut().set_log_size(log_size);
            self.flows.table = self.create(KERNEL_UID, input.as_mut_bytes())?;
        }
        let added = self.add_rule(
            index,
            Rule { group: 0, mask: *mask, value: *value, tag: tag.unwrap_or(0), flows: vec![flow] },
        );
        added.map(|()| index).inspect_err(|_| _ = self.drop_empty_table())
    }

    /// Gives the rule a group of its own.
    fn add_rule(&mut self, index: u32, rule: Rule) -> Result {
        let mut root = SetFlowTableRootIn::default();
        root.set_opcode(Opcode::SET_FLOW_TABLE_ROOT).set_table_id(self.flows.table)?;
        self.run(KERNEL_UID, root.as_mut_bytes())?;
        let mut input = CreateFlowGroupIn::default();
        input.set_opcode(Opcode::CREATE_FLOW_GROUP).set_table_id(self.flows.table)?;
        input.set_start_flow_index(index).set_end_flow_index(index);
        *input.set_match_criteria_enable(match_criteria::OUTER_HEADERS).match_criteria_mut() = rule.mask;
        let group = self.create(KERNEL_UID, input.as_mut_bytes())?;
        let set = self.set_rule(index, Rule { group, ..rule });
        set.inspect_err(|_| _ = self.drop_group(group))
    }

    fn set_rule(&mut self, index: u32, rule: Rule) -> Result {
        let counters: Vec<_> = rule.flows.iter().filter_map(|flow| flow.counter).collect();
        require(
            counters.len() <= 1 << self.device.adapter.receive_tables().log_max_flow_counter(),
            Errno::EINVAL,
        )?;
        let mut tirs: Vec<_> = rule.flows.iter().filter_map(|flow| flow.tir).collect();
        tirs.sort_unstable();
        tirs.dedup();
        let mut input = SetFteIn::default();
        input
            .set_opcode(Opcode::SET_FLOW_TABLE_ENTRY)
            .set_op_mod(self.flows.rules.contains_key(&index).into());
        let context = input.set_table_id(self.flows.table)?.set_flow_index(index).flow_context_mut();
        let fate = if tirs.is_empty() { flow_action::DROP } else { flow_action::FORWARD };
        context.set_group_id(rule.group).set_action(if counters.is_empty() {
            fate
        } else {
            fate | flow_action::COUNT
        });
        context.set_flow_tag(rule.tag)?.set_flow_counter_list_size(counters.len() as u32)?;
        *context.set_destination_list_size(tirs.len() as u32)?.match_value_mut() = rule.value;
        let mut input = input.as_bytes().to_vec();
        for tir in tirs {
            let mut destination = DestFormatStruct::default();
            input.extend(
                destination.set_destination_type(FlowDestination::TIR).set_destination_id(tir)?.as_bytes(),
            );
        }
        for counter in counters {
            input.extend(FlowCounterList::default().set_flow_counter_id(counter).as_bytes());
        }
        self.run(KERNEL_UID, &mut input).map(|()| _ = self.flows.rules.insert(index, rule))
    }

    pub(super) fn remove_flow(&mut self, index: u32, flow: Flow) -> Result {
        let mut rule = self.flows.rules.get(&index).ok_or(Errno::ENOENT)?.clone();
        rule.flows.remove(rule.flows.iter().position(|&other| other == flow).ok_or(Errno::ENOENT)?);
        if !rule.flows.is_empty() {
            return self.set_rule(index, rule);
        }
        let mut input = DeleteFteIn::default();
        input.set_opcode(Opcode::DELETE_FLOW_TABLE_ENTRY).set_table_id(self.flows.table)?;
        self.run(KERNEL_UID, input.set_flow_index(index).as_mut_bytes())?;
        self.flows.rules.remove(&index);
        self.drop_group(rule.group)?;
        self.drop_empty_table()
    }

    fn drop_group(&mut self, group: u32) -> Result {
        let mut input = DestroyFlowGroupIn::default();
        input.set_opcode(Opcode::DESTROY_FLOW_GROUP).set_table_id(self.flows.table)?;
        self.run(KERNEL_UID, input.set_group_id(group).as_mut_bytes())
    }

    fn drop_empty_table(&mut self) -> Result {
        if !self.flows.rules.is_empty() {
            return Ok(());
        }
        let mut input = DestroyFlowTableIn::default();
        input.set_opcode(Opcode::DESTROY_FLOW_TABLE).set_table_id(self.flows.table)?;
        self.run(KERNEL_UID, input.as_mut_bytes())
    }

    /// Linux loops frames back to the function that sent them only while it has two user contexts or more.
    pub(super) fn count_context(&mut self, change: isize) {
        self.contexts = self.contexts.saturating_add_signed(change);
        self.device.set_local_loopback(self.contexts > 1);
    }
}

impl Context {
    /// `mlx5dv_create_flow_matcher` and `mlx5dv_create_flow`: sends the frames whose outer headers equal `value`
    /// under `mask` to a TIR. Of the priorities, 0 is tried first and 15 last.
    pub fn create_flow(
        &self,
        priority: u8,
        mask: &FteMatchParam,
        value: &FteMatchParam,
        tir: Handle,
    ) -> Result<Handle> {
        self.create_flow_with(priority, mask, value, FlowActions { tir: Some(tir), ..FlowActions::default() })
    }

    /// Like [`create_flow`](Self::create_flow), with any actions.
    pub fn create_flow_with(
        &self,
        priority: u8,
        mask: &FteMatchParam,
        value: &FteMatchParam,
        actions: FlowActions,
    ) -> Result<Handle> {
        let mut kernel = self.adapter.lock();
        let find =
            |handle: Option<Handle>| handle.map(|handle| self.devx_object(&kernel, handle)).transpose();
        let (tir, counter) = (find(actions.tir)?, find(actions.counter)?);
        require(kernel.device.config.host.net_raw, Errno::EPERM)?;
        require(tir.is_none_or(|it| it.family.create == Opcode::CREATE_TIR), Errno::EINVAL)?;
        require(counter.is_none_or(|it| it.family.create == Opcode::ALLOC_FLOW_COUNTER), Errno::EINVAL)?;
        require(actions.tag.is_none_or(|tag| tag >> TAG_BITS == 0), Errno::EINVAL)?;
        require(priority <= LAST_PRIORITY, Errno::ENOMEM)?;
        let flow = Flow { tir: tir.map(|it| it.number), counter: counter.map(|it| it.number) };
        let priority = if is_multicast(mask, value) { MULTICAST_PRIORITY } else { priority };
        let index = kernel.add_flow(priority, mask, value, flow, actions.tag)?;
        Ok(self.adopt(&mut kernel, Resource::Flow { index, flow }))
    }

    /// `ibv_destroy_flow` and `mlx5dv_destroy_flow_matcher`.
    pub fn destroy_flow(&self, flow: Handle) -> Result {
        self.destroy(flow, |resource| matches!(resource, Resource::Flow { .. }))
    }
}
