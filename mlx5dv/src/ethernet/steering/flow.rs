//! Flows: the rules that lead frames to a TIR.

use devx_cmds::Errno;

use super::privilege::GRANT_NET_RAW;
use super::{Filter, Tir};
use crate::backend::{Kind, Resource};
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
    /// - `NotFound`: a virtual function gets no frames for the [destination MAC](Filter::destination_mac).
    #[doc(alias("ibv_create_flow", "mlx5dv_create_flow", "mlx5dv_create_flow_matcher"))]
    pub fn new(tir: &Tir, filter: &Filter, priority: Priority) -> Result<Self> {
        Self::of_rules([(tir, *filter, 0)], priority)
    }

    /// Each rule has a level within the priority, of which 0 is tried first.
    pub(super) fn of_rules<'a>(
        rules: impl IntoIterator<Item = (&'a Tir, Filter, u8)>,
        priority: Priority,
    ) -> Result<Self> {
        let create = |(tir, filter, level): (&Tir, Filter, u8)| {
            let ([mask, value], backend) = (filter.encode()?, tir.object().device().backend());
            filter.destination_mac.map_or(Ok(()), |mac| tir.object().device().check_reached_at(mac))?;
            let priority = priority.0 * Priority::LEVELS + level;
            // SAFETY: the TIR is live, and the rule keeps it so.
            let handle = unsafe { backend.create_flow(priority, &mask, &value, tir.object().handle()) };
            let handle =
                handle.map_err(|it| it.of("steer frames").advice_for(Errno::EPERM, GRANT_NET_RAW))?;
            // SAFETY: the handle has just been made.
            Ok(unsafe { Resource::new(backend, Kind::Flow, handle) }.using(tir.clone()))
        };
        Ok(Self { _rules: rules.into_iter().map(create).collect::<Result<_>>()? })
    }
}
