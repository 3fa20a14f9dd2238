//! Holds a snapshot to what the emulator can do, and lists the differences.

use std::collections::BTreeSet;

use prm_layouts::Layout;
use prm_layouts::ifc::CmdHcaCap;
use prm_layouts::reflect::{LayoutInfo, PathError};
use prm_layouts::values::{CapType, InlineDemand};
use zerocopy::IntoBytes;

use super::rules::Rule;
use super::{Deviation, DeviationKind, RecordedCaps};
use crate::description::{Description, PAGES, Page};

/// What a snapshot is held against.
pub(crate) struct Bounds {
    /// All that is modelled of an adapter of the snapshot's kind.
    pub(crate) modelled: Description,
    /// The same under the options that were given.
    pub(crate) with_options: Description,
    /// The profile under those options.
    pub(crate) profile: Description,
    /// The pages that the user wants from the profile if the snapshot lacks them.
    pub(crate) assumable: Vec<CapType>,
}

pub(crate) fn merge(
    recorded: &RecordedCaps,
    bounds: &Bounds,
) -> Result<(Description, Vec<Deviation>), PathError> {
    let (mut adapter, mut list) = (bounds.profile.clone(), Vec::new());
    let assumed = |name: &str| Deviation::of_whole(name, DeviationKind::Assumed);
    match recorded.part_id() {
        Some(part_id) => adapter.part_id = part_id,
        None => list.push(assumed("part_id")),
    }
    match recorded.firmware() {
        Some(firmware) => adapter.firmware = firmware,
        None => list.push(assumed("firmware_version")),
    }
    let general: CmdHcaCap = recorded.page(CapType::GENERAL).unwrap_or_default();
    for page in PAGES {
        let is_turned_on_by_option = !(page.gate)(&general);
        match recorded.pages.get(&page.kind) {
            _ if !(page.gate)(&adapter.general) => {}
            Some(bytes) => merge_page(page, bytes, bounds, &mut adapter, &mut list)?,
            None if is_turned_on_by_option || bounds.assumable.contains(&page.kind) => {
                list.push(assumed(&name_of(page.kind)));
            }
            None => leave_out(page, &mut adapter, &mut list)?,
        }
    }
    keep_flow_counters(&general, bounds, &mut adapter, &mut list);
    adapter.clear_gated_pages();
    if adapter.offloads.wqe_inline_mode() == InlineDemand::VPORT_CONTEXT {
        list.push(assumed("nic_vport_context.min_wqe_inline_mode"));
    }
    let others = recorded.pages.keys().filter(|&&kind| PAGES.iter().all(|page| page.kind != kind));
    list.extend(others.map(|&kind| Deviation::of_whole(name_of(kind), DeviationKind::NotModelled)));
    Ok((adapter, list))
}

fn name_of(page: CapType) -> String {
    page.to_string().to_lowercase()
}

fn leave_out(page: &Page, adapter: &mut Description, list: &mut Vec<Deviation>) -> Result<(), PathError> {
    list.push(Deviation::of_whole(name_of(page.kind), DeviationKind::Unknown));
    let Some(gate) = page.gate_name else { return Ok(()) };
    list.push(Deviation::of_number(format!("general.{gate}"), DeviationKind::Unknown, 1, 0));
    CmdHcaCap::INFO.set(adapter.general.as_mut_bytes(), gate, 0)
}

/// Their count has a second field for its upper half, so a small lower half does not make it small.
fn keep_flow_counters(
    recorded: &CmdHcaCap,
    bounds: &Bounds,
    adapter: &mut Description,
    list: &mut Vec<Deviation>,
) {
    let (theirs, own) =
        (recorded.max_flow_counter_15_0(), bounds.with_options.general.max_flow_counter_15_0());
    if recorded.max_flow_counter_31_16() != 0 && theirs < own {
        const NAME: &str = "general.max_flow_counter_15_0";
        adapter.general.set_max_flow_counter_15_0(own);
        list.retain(|it| it.name != NAME);
        list.push(Deviation::of_number(NAME, DeviationKind::Fixed, theirs.into(), own.into()));
    }
}

fn merge_page(
    page: &Page,
    recorded: &[u8],
    bounds: &Bounds,
    adapter: &mut Description,
    list: &mut Vec<Deviation>,
) -> Result<(), PathError> {
    let mut recorded = recorded.to_vec();
    recorded.resize(recorded.len().max(page.layout.size()), 0);
    let (prefix, merged) = (name_of(page.kind), (page.bytes_mut)(adapter));
    merged.fill(0);
    let [theirs, modelled, with_options] =
        [&recorded[..], (page.bytes)(&bounds.modelled), (page.bytes)(&bounds.with_options)]
            .map(|bytes| numbers(page.layout, bytes));
    let in_use = modelled.iter().chain(&with_options).filter(|&&(_, value)| value != 0);
    let structures_in_use = BTreeSet::from_iter(in_use.filter_map(|(path, _)| structure_of(path)));
    let mut structures_left_out = BTreeSet::new();
    for ((&(ref path, recorded), &(_, own)), &(_, chosen)) in theirs.iter().zip(&modelled).zip(&with_options)
    {
        if [recorded, own, chosen] == [0; 3] {
            continue;
        }
        // One line says as much as the hundred of such a structure's fields.
        if let Some(structure) = structure_of(path).filter(|it| !structures_in_use.contains(it)) {
            structures_left_out.insert(format!("{prefix}.{structure}"));
            continue;
        }
        let rule = Rule::of(page.kind, path);
        // An option that turns something on brings the values that the snapshot lacks for it.
        let advertised = if own == 0 && recorded == 0 { chosen } else { rule.apply(recorded, chosen) };
        page.layout.set(merged, path, advertised)?;
        let is_overridden = advertised != recorded && advertised != rule.apply(recorded, own);
        let kind =
            if is_overridden { Some(DeviationKind::Overridden) } else { rule.deviation(recorded, chosen) };
        list.extend(
            kind.map(|kind| Deviation::of_number(format!("{prefix}.{path}"), kind, recorded, advertised)),
        );
    }
    let unnamed = has_unnamed_bits(page.layout, recorded).then(|| format!("{prefix}.unnamed"));
    let wholes = structures_left_out.into_iter().chain(unnamed);
    list.extend(wholes.map(|name| Deviation::of_whole(name, DeviationKind::NotModelled)));
    Ok(())
}

/// The structure of a page that a field is in, if any.
fn structure_of(path: &str) -> Option<&str> {
    path.split_once('.').map(|(structure, _)| structure)
}

/// The path and the value of each field that is a number.
fn numbers(layout: &LayoutInfo, bytes: &[u8]) -> Vec<(String, u64)> {
    let mut fields = Vec::new();
    layout.walk(&bytes[..layout.size()], |entry| {
        fields.extend(entry.value.number().map(|number| (entry.path.to_owned(), number)));
    });
    fields
}

/// Whether a bit is set outside the fields that are numbers.
fn has_unnamed_bits(layout: &LayoutInfo, mut bytes: Vec<u8>) -> bool {
    const FIRST_BIT: u8 = 0x80;
    layout.walk(&vec![0; layout.size()], |entry| {
        if entry.value.number().is_some() {
            (entry.offset..entry.offset + entry.shape.bits())
                .for_each(|bit| bytes[bit / 8] &= !(FIRST_BIT >> (bit % 8)));
        }
    });
    bytes.iter().any(|&byte| byte != 0)
}
