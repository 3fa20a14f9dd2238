//! Receive-side scaling for all kinds of traffic at once.

use zerocopy::IntoBytes;

use super::table::device_of;
use super::{
    Filter, Flow, FlowActions, HashConfig, HashFields, IndirectionTable, Priority, Tir, TrafficType,
};
use crate::error::Result;
use crate::ethernet::WorkQueue;

/// Spreads frames over queues by their hash. A TIR hashes only one [`TrafficType`], so this has one for each.
#[derive(Debug)]
pub struct Rss {
    tirs: Vec<(TrafficType, Tir)>,
    table: IndirectionTable,
}

impl Rss {
    /// Spreads evenly over `queues`, with a table of the [default size](IndirectionTable::DEFAULT_SIZE) where the
    /// adapter and the list allow that.
    ///
    /// # Errors
    /// As for [`IndirectionTable::new`] and [`over`](Self::over).
    pub fn new(queues: &[impl AsRef<WorkQueue>], config: &HashConfig) -> Result<Self> {
        let size = IndirectionTable::DEFAULT_SIZE.max(queues.len().next_power_of_two());
        let limit = IndirectionTable::max_size(device_of(queues)?);
        Self::over(&IndirectionTable::new(queues, size.min(limit))?, config)
    }

    /// Spreads as `table` says.
    ///
    /// # Errors
    /// As for [`Tir::hashed`].
    pub fn over(table: &IndirectionTable, config: &HashConfig) -> Result<Self> {
        let tirs = TrafficType::ALL.into_iter().map(|kind| Ok((kind, Tir::hashed(table, config, kind)?)));
        Ok(Self { tirs: tirs.collect::<Result<_>>()?, table: table.clone() })
    }

    /// Spreads the frames that match `filter`, until the result is dropped.
    ///
    /// # Errors
    /// As for [`Flow::new`].
    pub fn steer(&self, filter: &Filter, priority: Priority) -> Result<Flow> {
        self.steer_with(filter, priority, FlowActions::default())
    }

    /// Like [`steer`](Self::steer), and tags or counts the frames.
    ///
    /// # Errors
    /// As for [`Flow::with_actions`].
    pub fn steer_with(&self, filter: &Filter, priority: Priority, actions: FlowActions<'_>) -> Result<Flow> {
        let filter = filter.checked()?;
        let rules = self.tirs.iter().filter_map(|(kind, tir)| {
            let level = u8::from(kind.protocol().is_none()) + u8::from(kind.is_ipv6().is_none());
            Some((tir, filter.narrowed(*kind)?, level))
        });
        Flow::of_rules(rules, priority, actions)
    }

    /// Its table, which predicts a hash's queue and can be changed under traffic.
    pub fn table(&self) -> &IndirectionTable {
        &self.table
    }

    /// The key and the fields, as firmware has them now.
    ///
    /// # Errors
    /// As for [`Tir::query`].
    pub fn query_hash(&self) -> Result<HashConfig> {
        let mut config = HashConfig { fields: HashFields::empty(), ..HashConfig::default() };
        for (kind, tir) in self.tirs.iter().filter(|(kind, _)| kind.protocol().is_some()) {
            let context = tir.query()?;
            config.key.0.copy_from_slice(context.rx_hash_toeplitz_key().as_bytes());
            config.fields |= kind.selected(context.rx_hash_field_selector_outer());
        }
        Ok(config)
    }

    /// Changes the key and the fields, also under traffic: one kind of frame after another.
    ///
    /// # Errors
    /// `Command` if firmware or the kernel refuses. Some kinds of frame may then have the new hash, and others the old.
    #[doc(alias = "MODIFY_TIR")]
    pub fn set_hash(&self, config: &HashConfig) -> Result<()> {
        self.tirs.iter().try_for_each(|(kind, tir)| tir.set_hash(config, *kind))
    }
}
