//! Holds a snapshot to what the emulator can do, and lists the differences.

use prm_layouts::ifc::CmdHcaCap;
use prm_layouts::reflect::{LayoutInfo, PathError};
use prm_layouts::values::{CapType, InlineDemand};

use super::rules::Rule;
use super::{Deviation, DeviationKind, RecordedCaps};
use crate::description::{Description, PAGES, Page};

/// What a snapshot is held against.
pub(crate) struct Bounds {
    /// All that is modelled of an adapter of the snapshot's kind.
    pub(crate) modelled: Description,
    /// The same under the options that were given.
    pub(crate) with_options: Description,
    /// The profile under those options, which stands in for what the snapshot lacks.
    pub(crate) profile: Description,
}

pub(crate) fn merge(
    recorded: &RecordedCaps,
    bounds: &Bounds,
) -> Result<(Description, Vec<Deviation>), PathError> {
    let (mut adapter, mut list) = (bounds.profile.clone(), Vec::new());
    let mut unknown = |name: &str| list.push(Deviation::of_whole(name, DeviationKind::Unknown));
    match recorded.part_id() {
        Some(part_id) => adapter.part_id = part_id,
        None => unknown("part_id"),
    }
    match recorded.firmware() {
        Some(firmware) => adapter.firmware = firmware,
        None => unknown("firmware_version"),
    }
    for page in PAGES {
        match recorded.pages.get(&page.kind) {
            _ if !(page.gate)(&adapter.general) => {}
            Some(bytes) => merge_page(page, bytes, bounds, &mut adapter, &mut list)?,
            None => list.push(Deviation::of_whole(name_of(page.kind), DeviationKind::Unknown)),
        }
    }
    // The count has a second field for its upper half, so a small lower half does not make it small.
    if recorded.page(CapType::GENERAL).is_some_and(|it: CmdHcaCap| it.max_flow_counter_31_16() != 0) {
        adapter.general.set_max_flow_counter_15_0(bounds.with_options.general.max_flow_counter_15_0());
        list.retain(|it| it.name != "general.max_flow_counter_15_0");
    }
    adapter.clear_gated_pages();
    if adapter.offloads.wqe_inline_mode() == InlineDemand::VPORT_CONTEXT {
        list.push(Deviation::of_whole("nic_vport_context.min_wqe_inline_mode", DeviationKind::Unknown));
    }
    let others = recorded.pages.keys().filter(|&&kind| PAGES.iter().all(|page| page.kind != kind));
    list.extend(others.map(|&kind| Deviation::of_whole(name_of(kind), DeviationKind::NotModelled)));
    Ok((adapter, list))
}

fn name_of(page: CapType) -> String {
    page.to_string().to_lowercase()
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
    for (((path, recorded), (_, own)), (_, chosen)) in theirs.into_iter().zip(modelled).zip(with_options) {
        if [recorded, own, chosen] == [0; 3] {
            continue;
        }
        let rule = Rule::of(page.kind, &path);
        // An option that turns something on brings the values that the snapshot lacks for it.
        let advertised = if own == 0 && recorded == 0 { chosen } else { rule.apply(recorded, chosen) };
        page.layout.set(merged, &path, advertised)?;
        let is_overridden = advertised != recorded && advertised != rule.apply(recorded, own);
        let kind =
            if is_overridden { Some(DeviationKind::Overridden) } else { rule.deviation(recorded, chosen) };
        list.extend(kind.map(|kind| Deviation {
            name: format!("{prefix}.{path}"),
            kind,
            recorded: Some(recorded),
            advertised: Some(advertised),
        }));
    }
    if has_unnamed_bits(page.layout, recorded) {
        list.push(Deviation::of_whole(format!("{prefix}.unnamed"), DeviationKind::NotModelled));
    }
    Ok(())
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
