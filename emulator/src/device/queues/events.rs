//! Which events programs can subscribe to.

use prm_layouts::ifc::DeviceEventCap;
use prm_layouts::values::EventType;

use crate::config::{Config, UserEvents};
use crate::description::Description;

/// The events of an object that programs can subscribe to, besides completions. Linux asks the adapter for a DC
/// key violation only if it is listed.
pub(crate) const OBJECT_EVENTS: &[EventType] = &[
    EventType::COMM_EST,
    EventType::CQ_ERROR,
    EventType::WQ_CATAS_ERROR,
    EventType::WQ_INVAL_REQ_ERROR,
    EventType::WQ_ACCESS_ERROR,
    EventType::SRQ_CATAS_ERROR,
    EventType::SRQ_LAST_WQE,
    EventType::SRQ_RQ_LIMIT,
    EventType::DCT_DRAINED,
    EventType::DCT_KEY_VIOLATION,
];
/// The events of the adapter as a whole.
pub(crate) const ADAPTER_EVENTS: &[EventType] = &[EventType::PORT_CHANGE];

/// The first word of a mask of event types, which holds all that are modelled.
pub(crate) fn event_mask(types: &[EventType]) -> u64 {
    types.iter().fold(0, |bits, kind| bits | 1 << kind.0)
}

/// Whether a program may subscribe to an event of an object. Without a page of events, Linux goes by its own list.
pub(crate) fn offers_object_event(adapter: &Description, kind: EventType) -> bool {
    OBJECT_EVENTS.contains(&kind)
        && is_listed(adapter, adapter.events.user_affiliated_events()[0].get(), kind)
}

/// The same, for an event of the adapter as a whole.
pub(crate) fn offers_adapter_event(adapter: &Description, kind: EventType) -> bool {
    ADAPTER_EVENTS.contains(&kind)
        && is_listed(adapter, adapter.events.user_unaffiliated_events()[0].get(), kind)
}

fn is_listed(adapter: &Description, mask: u64, kind: EventType) -> bool {
    !adapter.general.event_cap() || mask & event_mask(&[kind]) != 0
}

pub(in crate::device) fn caps(config: &Config) -> DeviceEventCap {
    let mut page = DeviceEventCap::default();
    if config.events == UserEvents::All {
        page.user_affiliated_events_mut()[0] = event_mask(OBJECT_EVENTS).into();
    }
    page.user_unaffiliated_events_mut()[0] = event_mask(ADAPTER_EVENTS).into();
    page
}
