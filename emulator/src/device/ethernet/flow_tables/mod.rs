//! The commands that build the receive side's flow tables, their groups and their entries.

pub(crate) mod counters;
mod steering;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use prm_layouts::ifc::{
    CreateFlowGroupIn, CreateFlowTableIn, DeleteFteIn, DestFormatStruct, DestroyFlowGroupIn,
    DestroyFlowTableIn, FlowCounterList, FlowTableContext, FteMatchParam, FteMatchSetLyr24,
    ModifyFlowTableIn, QueryFlowTableOut, SetFlowTableRootIn, SetFteIn,
};
use prm_layouts::values::{FlowDestination, flow_action, match_criteria};
use zerocopy::{FromBytes, IntoBytes};

use self::counters::FlowCounters;
use self::steering::{Entry, matchable};
use crate::description::Description;
use crate::device::command::Command;
use crate::device::objects::{Kind, Objects, Reference};
use crate::device::table::Table;
use crate::syndrome::{Outcome, refusals, require};

refusals! {
    TABLE_TYPE = 0x8401, BAD_PARAM, "only this function's NIC receive flow tables are modelled";
    TABLE_SHAPE = 0x8402, BAD_PARAM, "the flow table's size or level is above log_max_ft_size or max_ft_level";
    TABLE_FEATURE = 0x8403, BAD_PARAM, "the flow table asks for a feature that is not advertised";
    LEVEL = 0x8404, BAD_PARAM, "a flow table can pass packets only to one of a higher level";
    GROUP_RANGE = 0x8405, BAD_PARAM, "the group's indices leave the table or overlap another group's";
    CRITERIA = 0x8406, BAD_PARAM, "the group matches on a field that is not advertised, or not enabled";
    INDEX = 0x8407, BAD_PARAM, "the flow index is outside the group";
    OUTSIDE_MASK = 0x8408, BAD_PARAM, "the match value has a bit outside the group's mask";
    ACTION = 0x8409, BAD_PARAM, "an entry must do exactly one of allow, drop and forward, and may count";
    DESTINATIONS = 0x840a, BAD_PARAM, "the destinations are missing, too many, or neither TIRs nor one table";
    ENTRY_EXISTS = 0x840b, BAD_RES_STATE, "the flow table already has an entry at that index";
    OP_MOD = 0x840c, BAD_PARAM, "op_mod or modify_field_select names nothing that is modelled";
    COUNTERS = 0x840d, BAD_PARAM, "an entry that counts must list one counter after its destinations, and another none";
    ABSENT = 0x840e, BAD_OP, "flow tables need the capabilities nic_flow_table and ft_support";
    ENTRY_FEATURE = 0x840f, BAD_PARAM, "counting needs the capability flow_counter, and changing an entry flow_modify_en";
}

pub(super) const LOG_MAX_TABLE_SIZE: u8 = 24;
pub(super) const MAX_LEVEL: u8 = 127;
pub(super) const LOG_MAX_DESTINATIONS: u8 = 7;

pub(super) const LOG_MAX_COUNTERS: u8 = 0;

const NIC_RECEIVE: u8 = 0;
const MISS_DROPS: u8 = 0;
const MISS_FORWARDS: u8 = 1;
const SELECT_MISS_TABLE: u16 = 1;
const SET: u16 = 0;
const MODIFY_ENTRY: u16 = 1;
const DISCONNECT_ROOT: u16 = 1;

#[derive(Debug, Default)]
pub(in crate::device) struct FlowTables {
    pub(in crate::device) counters: FlowCounters,
    root: Option<u32>,
    tables: Table<FlowTable>,
}

#[derive(Debug)]
struct FlowTable {
    context: FlowTableContext,
    groups: BTreeMap<u32, Group>,
    /// By index, which is the order in which they are tried.
    entries: BTreeMap<u32, Entry>,
}

#[derive(Debug)]
struct Group {
    indices: RangeInclusive<u32>,
    mask: FteMatchSetLyr24,
}

impl FlowTable {
    /// Where a packet goes that matches no entry.
    fn next(&self) -> Option<u32> {
        (self.context.table_miss_action() == MISS_FORWARDS).then(|| self.context.table_miss_id())
    }
}

impl FlowTables {
    fn get(&self, id: u32) -> Outcome<&FlowTable> {
        self.tables.get(id).ok_or(Kind::FlowTable.missing())
    }

    fn get_mut(&mut self, id: u32) -> Outcome<&mut FlowTable> {
        self.tables.get_mut(id).ok_or(Kind::FlowTable.missing())
    }

    /// Levels only rise along a packet's way, which is why a lookup ends.
    fn below(&self, level: u8, id: u32) -> Outcome<Reference> {
        require(self.get(id)?.context.level() > level, LEVEL).map(|()| (Kind::FlowTable, id))
    }

    fn miss_uses(&self, context: &FlowTableContext) -> Outcome<Vec<Reference>> {
        match context.table_miss_action() {
            MISS_DROPS => Ok(Vec::new()),
            MISS_FORWARDS => Ok(vec![self.below(context.level(), context.table_miss_id())?]),
            _ => Err(TABLE_FEATURE),
        }
    }
}

/// The outer headers of `parameters`, if nothing else in them is set and they lie within `mask`.
fn outer_within(parameters: &FteMatchParam, mask: &FteMatchSetLyr24) -> Option<FteMatchSetLyr24> {
    let allowed = mask.as_bytes().iter().chain(std::iter::repeat(&0));
    let within = parameters.as_bytes().iter().zip(allowed).all(|(byte, allowed)| byte & !allowed == 0);
    within.then(|| *parameters.outer_headers())
}

/// The table that a command names. All such commands start as DESTROY_FLOW_TABLE does.
fn named_table(cmd: &Command, objects: &Objects) -> Outcome<u32> {
    let input = cmd.input::<DestroyFlowTableIn>()?;
    require(input.table_type() == NIC_RECEIVE && !input.other_vport(), TABLE_TYPE)?;
    objects.check(Kind::FlowTable, input.table_id(), cmd.uid).map(|()| input.table_id())
}

impl FlowTables {
    pub(crate) fn create_table(
        &mut self,
        cmd: &mut Command,
        objects: &mut Objects,
        adapter: &Description,
    ) -> Outcome {
        let caps = adapter.receive_tables();
        require(caps.ft_support(), ABSENT)?;
        let input = cmd.input::<CreateFlowTableIn>()?;
        let mut context = *input.flow_table_context();
        require(input.table_type() == NIC_RECEIVE && !input.other_vport() && cmd.op_mod == SET, TABLE_TYPE)?;
        require(
            context.log_size() <= caps.log_max_ft_size() && context.level() <= caps.max_ft_level(),
            TABLE_SHAPE,
        )?;
        let features =
            [context.reformat_en(), context.decap_en(), context.sw_owner(), context.termination_table()];
        require(!features.contains(&true), TABLE_FEATURE)?;
        // Linux's `mlx5_cmd_create_flow_table` names the next table even to firmware that cannot go there.
        if !caps.identified_miss_table_mode() {
            context.set_table_miss_action(MISS_DROPS)?;
        }
        let uses = self.miss_uses(&context)?;
        let id = objects.create(Kind::FlowTable, cmd.uid, &uses)?;
        self.tables.insert(id, FlowTable { context, groups: BTreeMap::new(), entries: BTreeMap::new() });
        cmd.reply_number(id)
    }

    pub(crate) fn modify_table(
        &mut self,
        cmd: &mut Command,
        objects: &mut Objects,
        adapter: &Description,
    ) -> Outcome {
        let id = named_table(cmd, objects)?;
        require(adapter.receive_tables().flow_table_modify(), TABLE_FEATURE)?;
        let input = cmd.input::<ModifyFlowTableIn>()?;
        require(input.modify_field_select() == SELECT_MISS_TABLE, OP_MOD)?;
        let (mut context, new) = (self.get(id)?.context, input.flow_table_context());
        context.set_table_miss_action(new.table_miss_action())?.set_table_miss_id(new.table_miss_id())?;
        objects.replace_uses(Kind::FlowTable, id, cmd.uid, &self.miss_uses(&context)?)?;
        self.get_mut(id)?.context = context;
        Ok(())
    }

    pub(crate) fn query_table(&self, cmd: &mut Command, objects: &Objects) -> Outcome {
        let context = self.get(named_table(cmd, objects)?)?.context;
        *cmd.output::<QueryFlowTableOut>()?.flow_table_context_mut() = context;
        Ok(())
    }

    pub(crate) fn destroy_table(&mut self, cmd: &mut Command, objects: &mut Objects) -> Outcome {
        let id = named_table(cmd, objects)?;
        objects.destroy(Kind::FlowTable, id, cmd.uid)?;
        self.tables.remove(id);
        self.root.take_if(|root| *root == id);
        Ok(())
    }

    pub(crate) fn set_root(&mut self, cmd: &mut Command, objects: &Objects) -> Outcome {
        require(cmd.input::<SetFlowTableRootIn>()?.table_type() == NIC_RECEIVE, TABLE_TYPE)?;
        self.root = match cmd.op_mod {
            SET => Some(named_table(cmd, objects)?),
            DISCONNECT_ROOT => None,
            _ => return Err(OP_MOD),
        };
        Ok(())
    }

    pub(crate) fn create_group(
        &mut self,
        cmd: &mut Command,
        objects: &mut Objects,
        adapter: &Description,
    ) -> Outcome {
        let table_id = named_table(cmd, objects)?;
        let input = cmd.input::<CreateFlowGroupIn>()?;
        let enabled = input.match_criteria_enable() & match_criteria::OUTER_HEADERS != 0;
        let allowed = if enabled {
            matchable(adapter.receive_tables().ft_field_support())?
        } else {
            FteMatchSetLyr24::default()
        };
        let mask = outer_within(input.match_criteria(), &allowed)
            .filter(|_| input.group_type() == 0)
            .ok_or(CRITERIA)?;

        let table = self.get_mut(table_id)?;
        let (first, last) = (input.start_flow_index(), input.end_flow_index());
        let apart = |other: &Group| last < *other.indices.start() || first > *other.indices.end();
        let inside = first <= last && last >> table.context.log_size() == 0;
        require(inside && table.groups.values().all(apart), GROUP_RANGE)?;
        let id = objects.create(Kind::FlowGroup, cmd.uid, &[(Kind::FlowTable, table_id)])?;
        table.groups.insert(id, Group { indices: first..=last, mask });
        cmd.reply_number(id)
    }

    pub(crate) fn destroy_group(&mut self, cmd: &mut Command, objects: &mut Objects) -> Outcome {
        let table = self.get_mut(named_table(cmd, objects)?)?;
        let id = cmd.input::<DestroyFlowGroupIn>()?.group_id();
        require(table.groups.contains_key(&id), Kind::FlowGroup.missing())?;
        objects.destroy(Kind::FlowGroup, id, cmd.uid)?;
        table.groups.remove(&id);
        Ok(())
    }

    pub(crate) fn set_entry(
        &mut self,
        cmd: &mut Command,
        objects: &mut Objects,
        adapter: &Description,
    ) -> Outcome {
        let table_id = named_table(cmd, objects)?;
        let input = cmd.input::<SetFteIn>()?;
        let (index, context) = (input.flow_index(), input.flow_context());
        let table = self.get(table_id)?;
        let group = table.groups.get(&context.group_id()).ok_or(Kind::FlowGroup.missing())?;
        require(group.indices.contains(&index), INDEX)?;
        let value = outer_within(context.match_value(), &group.mask).ok_or(OUTSIDE_MASK)?;

        let (action, counts) =
            (context.action() & !flow_action::COUNT, context.action() & flow_action::COUNT != 0);
        require(matches!(action, flow_action::ALLOW | flow_action::DROP | flow_action::FORWARD), ACTION)?;
        let caps = adapter.receive_tables();
        require(
            (!counts || caps.flow_counter()) && (cmd.op_mod != MODIFY_ENTRY || caps.flow_modify_en()),
            ENTRY_FEATURE,
        )?;
        let count = context.destination_list_size() as usize;
        require((count > 0) == (action == flow_action::FORWARD), DESTINATIONS)?;
        require(count <= 1 << caps.log_max_destination() && !context.extended_destination(), DESTINATIONS)?;
        let (destinations, rest) =
            <[DestFormatStruct]>::ref_from_prefix_with_elems(cmd.tail::<SetFteIn>(), count)
                .map_err(|_| DESTINATIONS)?;
        require(context.flow_counter_list_size() == u32::from(counts), COUNTERS)?;
        let counter =
            counts.then(|| FlowCounterList::ref_from_prefix(rest).map_err(|_| COUNTERS)).transpose()?;

        let mut entry = Entry {
            object: 0,
            mask: group.mask,
            value,
            tag: context.flow_tag(),
            counter: counter.map(|(listed, _)| listed.flow_counter_id()),
            tirs: Vec::new(),
            next: None,
        };
        let mut uses = vec![(Kind::FlowGroup, context.group_id())];
        uses.extend(entry.counter.map(|id| (Kind::FlowCounter, id)));
        for destination in destinations {
            let id = destination.destination_id();
            match destination.destination_type() {
                FlowDestination::TIR => {
                    uses.push((Kind::Tir, id));
                    entry.tirs.push(id);
                }
                FlowDestination::FLOW_TABLE if entry.next.is_none() => {
                    uses.push(self.below(table.context.level(), id)?);
                    entry.next = Some(id);
                }
                _ => return Err(DESTINATIONS),
            }
        }
        entry.object = match (cmd.op_mod, table.entries.get(&index)) {
            (SET, None) => objects.create(Kind::FlowEntry, cmd.uid, &uses)?,
            (SET, Some(_)) => return Err(ENTRY_EXISTS),
            (MODIFY_ENTRY, old) => {
                let object = old.ok_or(Kind::FlowEntry.missing())?.object;
                objects.replace_uses(Kind::FlowEntry, object, cmd.uid, &uses).map(|()| object)?
            }
            _ => return Err(OP_MOD),
        };
        self.get_mut(table_id)?.entries.insert(index, entry);
        Ok(())
    }

    pub(crate) fn delete_entry(&mut self, cmd: &mut Command, objects: &mut Objects) -> Outcome {
        let entries = &mut self.get_mut(named_table(cmd, objects)?)?.entries;
        let index = cmd.input::<DeleteFteIn>()?.flow_index();
        let object = entries.get(&index).ok_or(Kind::FlowEntry.missing())?.object;
        objects.destroy(Kind::FlowEntry, object, cmd.uid)?;
        entries.remove(&index);
        Ok(())
    }
}
