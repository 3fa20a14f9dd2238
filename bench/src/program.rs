//! One side of a row for which the benchmark plays the adapter.

use anyhow::Result;

use crate::baseline::Baseline;

/// Ours or libmlx5's. Only [`time`](Self::time) is measured.
pub(crate) trait Program {
    /// Comes before each round, and before what the adapter does ahead of that.
    fn before(&mut self) -> Result<()> {
        Ok(())
    }

    /// The ns of one round.
    fn time(&mut self, baseline: &Baseline) -> f64;

    /// Comes after each round, and after what the adapter does in answer.
    fn after(&mut self) -> Result<()> {
        Ok(())
    }
}
