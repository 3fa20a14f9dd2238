//! What the port has seen of RoCE v2's congestion signals.
//!
//! The adapter is one whose congestion control is turned off: it sends no congestion notification packet (CNP), and
//! ignores those that come.

use prm_layouts::ifc::{QueryCongStatisticsIn, QueryCongStatisticsOut};

use crate::device::command::Command;
use crate::syndrome::Outcome;

#[derive(Debug, Default)]
pub(crate) struct CongestionCounters {
    marked_packets: u64,
    ignored_notifications: u64,
}

impl CongestionCounters {
    pub(crate) fn count_marked_packet(&mut self) {
        self.marked_packets += 1;
    }

    pub(crate) fn count_notification(&mut self) {
        self.ignored_notifications += 1;
    }

    pub(crate) fn query(&mut self, cmd: &mut Command) -> Outcome {
        let clear = cmd.input::<QueryCongStatisticsIn>()?.clear();
        set_halves! { cmd.output::<QueryCongStatisticsOut>()?;
            set_np_ecn_marked_roce_packets_high set_np_ecn_marked_roce_packets_low = self.marked_packets;
            set_rp_cnp_ignored_high set_rp_cnp_ignored_low = self.ignored_notifications;
        }
        if clear {
            *self = Self::default();
        }
        Ok(())
    }
}
