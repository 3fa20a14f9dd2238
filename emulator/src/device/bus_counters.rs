//! Counts what crosses the bus, for each protection domain that is not the kernel's.

use std::cell::RefCell;

use prm_layouts::ids::Pdn;
use zerocopy::IntoBytes;

use super::command::{Command, NOT_MODELLED};
use super::objects::{KERNEL_UID, Kind, Objects};
use super::table::Table;
use crate::bus_counts::{BusCounts, OF_ALL, OF_DOMAIN};
use crate::syndrome::Outcome;

#[derive(Debug, Default)]
pub(crate) struct BusCounters {
    /// In cells, as transfers share the platform.
    domains: Table<RefCell<BusCounts>>,
    /// Of the domains that are gone.
    freed: BusCounts,
}

impl BusCounters {
    pub(super) fn allocate_pd(&mut self, cmd: &mut Command, objects: &mut Objects) -> Outcome {
        let number = objects.create(Kind::Pd, cmd.uid, &[])?;
        if cmd.uid != KERNEL_UID {
            self.domains.insert(number, RefCell::default());
        }
        cmd.reply_number(number)
    }

    pub(super) fn deallocate_pd(&mut self, cmd: &Command, objects: &mut Objects) -> Outcome {
        if let Some(counts) = self.domains.take(cmd.destroy_object(objects, Kind::Pd)?) {
            self.freed = self.freed + counts.take();
        }
        Ok(())
    }

    /// Forgets the domains, and keeps their sum.
    pub(super) fn reset(&mut self) {
        *self = Self { domains: Table::default(), freed: self.total() };
    }

    #[inline]
    pub(super) fn count(&self, pd: Pdn, change: impl FnOnce(&mut BusCounts)) {
        if let Some(counts) = self.domains.get(pd.get()) {
            change(&mut counts.borrow_mut());
        }
    }

    pub(crate) fn total(&self) -> BusCounts {
        self.domains.values().fold(self.freed, |sum, counts| sum + *counts.borrow())
    }

    pub(super) fn query(&self, cmd: &mut Command, objects: &Objects) -> Outcome {
        let counts = match cmd.op_mod {
            OF_ALL => self.total(),
            OF_DOMAIN => {
                let counts = self.domains.get(cmd.named_object(objects, Kind::Pd)?);
                counts.map(|counts| *counts.borrow()).unwrap_or_default()
            }
            _ => return Err(NOT_MODELLED),
        };
        cmd.reply_prefix(counts.to_reply().as_bytes(), BusCounts::REPLY_LEN)
    }
}
