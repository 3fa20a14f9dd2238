//! Queue pairs that other code drives.

use std::io;

use prm_layouts::doorbell::record;

use super::doorbell_mode::DoorbellMode;
use super::{Qp, QpBuilder, QpParts};
use crate::error::Result;
use crate::memory::DmaBuf;
use crate::raw::QpDescription;
use crate::raw::description::address_of;
use crate::raw::placement::Placement;

impl QpBuilder<'_> {
    /// Like [`create`](Self::create), but leaves the rings to other code, and describes them. The addresses are this
    /// process's. The [`Qp`] still connects it, and keeps its memory and its doorbell alive.
    ///
    /// # Errors
    /// As for `create`.
    pub fn export(mut self) -> Result<(Qp, QpDescription)> {
        let placement = self.memory.take().into();
        self.export_from(placement)
    }

    /// Like [`export`](Self::export), in a dma-buf that this process does not map, such as a GPU's memory. The
    /// arguments are as for [`CqBuilder::export_in`](crate::raw::CqBuilder::export_in).
    ///
    /// # Errors
    /// As for [`create`](Self::create); `InvalidInput` also if `address` is 0 or not on a page, and `System` if
    /// `upload` fails.
    ///
    /// # Safety
    /// The copy is complete when `upload` returns, and nothing else uses those bytes while the queue pair lives.
    pub unsafe fn export_in(
        self,
        memory: DmaBuf,
        address: u64,
        upload: impl FnOnce(&[u8]) -> io::Result<()>,
    ) -> Result<(Qp, QpDescription)> {
        self.export_from(Placement::Foreign { memory, address, upload: Box::new(upload) })
    }

    fn export_from(self, placement: Placement<'_>) -> Result<(Qp, QpDescription)> {
        let (mode, user_index) = (self.doorbell_mode()?, self.user_index);
        let QpParts { mut qp, send, receive } = self.create_parts_in(placement)?;
        qp.start()?;
        let mut description = QpDescription::new(&send, receive.as_ref(), user_index);
        if mode == DoorbellMode::WithRecord {
            description.send_record = address_of(send.record) + record::SEND as u64;
        }
        if mode != DoorbellMode::Managed {
            description.doorbell = address_of(send.register);
        }
        Ok((qp, description))
    }
}
