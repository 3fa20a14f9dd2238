//! Flows: the rules that lead frames to a TIR, or drop them.

use devx_cmds::Errno;

use super::privilege::GRANT_NET_RAW;
use super::support::check_steering;
use super::{Filter, FlowActions, FlowCounter, FlowTag, Tir};
use crate::backend::{Kind, Resource, RuleActions};
use crate::device::Device;
use crate::error::{Error, Result};

/// Which of two flows gets a frame that matches both: that of the lower number, from 0 to 4.
///
/// Linux puts flows for multicast addresses behind all others, whatever their priority.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Priority(u8);

impl Priority {
    /// Tried first.
    pub const FIRST: Self = Self(0);
    /// Tried last.
    pub const LAST: Self = Self(4);

    /// Each takes three of the kernel's sixteen, as RSS tells TCP and UDP from other IP, and IP from the rest.
    const LEVELS: u8 = 3;

    /// The priority of this number.
    ///
    /// # Errors
    /// `InvalidInput` above 4.
    pub fn new(number: u8) -> Result<Self> {
        Some(Self(number))
            .filter(|&priority| priority <= Self::LAST)
            .ok_or_else(|| Error::invalid(format!("a priority is 0 to {}, not {number}", Self::LAST.0)))
    }

    /// The kernel's priority for a level within this one.
    fn of_level(self, level: u8) -> u8 {
        self.0 * Self::LEVELS + level
    }
}

/// Takes the frames that match a filter away from the kernel, until it is dropped.
#[doc(alias = "ibv_flow")]
#[derive(Debug)]
#[must_use = "a flow ends when it is dropped"]
pub struct Flow {
    _rules: Vec<Resource>,
}

impl Flow {
    /// Leads the frames that match `filter` to `tir`. Flows of the same filter and priority each get a copy.
    ///
    /// # Errors
    /// - `InvalidInput`: the filter contradicts itself, or its VLAN id or a prefix is out of range.
    /// - `PermissionDenied`: the process lacks CAP_NET_RAW.
    /// - `Unsupported`: the adapter's flow tables cannot be chained, or cannot match a field of the filter.
    /// - `NotFound`: a virtual function gets no frames for the [destination MAC](Filter::destination_mac).
    #[doc(alias("ibv_create_flow", "mlx5dv_create_flow", "mlx5dv_create_flow_matcher"))]
    pub fn new(tir: &Tir, filter: &Filter, priority: Priority) -> Result<Self> {
        Self::with_actions(tir, filter, priority, FlowActions::default())
    }

    /// Like [`new`](Self::new), and tags or counts the frames.
    ///
    /// Linux makes one rule of all flows that have the same filter and priority. So they share the first one's tag,
    /// and only one of them may have a counter. All flows for multicast addresses have [one priority](Priority).
    ///
    /// # Errors
    /// As for [`new`](Self::new); `InvalidInput` also if the counter is of another device, and `System` if such a flow
    /// has another tag, has a counter too, or drops.
    pub fn with_actions(
        tir: &Tir,
        filter: &Filter,
        priority: Priority,
        actions: FlowActions<'_>,
    ) -> Result<Self> {
        Self::of_rules([(tir, *filter, 0)], priority, actions)
    }

    /// Has the adapter discard the frames that match `filter`, so that neither a flow of a later priority nor the
    /// kernel gets them. `counter` counts them.
    ///
    /// Linux ignores `priority` if the filter is for multicast addresses. Such a flow keeps the frames from the kernel,
    /// but another flow that matches them may get them first.
    ///
    /// # Errors
    /// As for [`with_actions`](Self::with_actions); `Unsupported` also if the adapter has no raw Ethernet.
    #[doc(alias("ibv_flow_spec_action_drop", "MLX5DV_FLOW_ACTION_DROP"))]
    pub fn dropping<'a>(
        device: &Device,
        filter: &Filter,
        priority: Priority,
        counter: impl Into<Option<&'a FlowCounter>>,
    ) -> Result<Self> {
        device.offloads()?;
        let actions = FlowActions::default().count(counter);
        Ok(Self { _rules: vec![create_rule(device, None, filter, priority.of_level(0), actions)?] })
    }

    /// Each rule has a level within the priority, of which 0 is tried first.
    pub(super) fn of_rules<'a>(
        rules: impl IntoIterator<Item = (&'a Tir, Filter, u8)>,
        priority: Priority,
        actions: FlowActions<'_>,
    ) -> Result<Self> {
        let create = |(tir, filter, level): (&Tir, Filter, u8)| {
            create_rule(tir.object().device(), Some(tir), &filter, priority.of_level(level), actions)
        };
        Ok(Self { _rules: rules.into_iter().map(create).collect::<Result<_>>()? })
    }
}

/// Without a TIR the rule drops.
fn create_rule(
    device: &Device,
    tir: Option<&Tir>,
    filter: &Filter,
    priority: u8,
    FlowActions { tag, counter }: FlowActions<'_>,
) -> Result<Resource> {
    const SAME_RULE: &str = "flows of one filter and priority must all drop or all not, and can have one tag and one \
        counter between them: choose another priority or, as Linux gives all multicast flows the same, \
        another filter";
    let ([mask, value], backend) = (filter.encode()?, device.backend());
    filter.destination_mac.map_or(Ok(()), |mac| device.check_reached_at(mac))?;
    counter.map_or(Ok(()), |counter| device.check_same(counter.object.device(), "the flow counter"))?;
    let actions = RuleActions {
        tir: tir.map(|tir| tir.object().handle()),
        counter: counter.map(|counter| counter.object.handle()),
        tag: tag.map(FlowTag::get),
    };
    // SAFETY: the objects are live and of this device, and the rule keeps them so.
    let handle = unsafe { backend.create_flow(priority, &mask, &value, actions) }.map_err(|refusal| {
        if let Err(error) = check_steering(device, &mask) {
            return error;
        }
        let error = refusal.of("steer frames").advice_for(Errno::EPERM, GRANT_NET_RAW);
        let error = error.advice_for(Errno::EEXIST, SAME_RULE);
        if counter.is_some() { error.advice_for(Errno::EINVAL, SAME_RULE) } else { error }
    })?;
    // SAFETY: the handle has just been made.
    Ok(unsafe { Resource::new(backend, Kind::Flow, handle) }.using((tir.cloned(), counter.cloned())))
}
