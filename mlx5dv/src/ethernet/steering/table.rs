//! Indirection tables (RQT).

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use devx_cmds::Request;
use prm_layouts::ids::Qpn;
use prm_layouts::ifc::{CreateRqtIn, ModifyRqtIn, QueryRqtIn, RqNum};

use crate::device::{Device, Object};
use crate::error::{Error, Result};
use crate::ethernet::WorkQueue;

/// An RQT, which maps hashes to queues: a frame goes to entry `hash % size`. Clones share it.
#[doc(alias("ibv_rwq_ind_table", "RQT", "RETA"))]
#[derive(Clone, Debug)]
pub struct IndirectionTable(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    /// Declared before `queues`, so that it is destroyed first: firmware does not destroy an RQ that a table names.
    object: Object,
    queues: Mutex<Vec<WorkQueue>>,
    number: u32,
    size: u16,
}

impl IndirectionTable {
    /// The size that [`Rss::new`](super::Rss::new) chooses: large enough to share evenly among any few queues.
    pub const DEFAULT_SIZE: usize = 512;

    /// A table of `size` entries, which is a power of two. A shorter list of queues is repeated to fill it.
    ///
    /// # Errors
    /// `InvalidInput` if `size` is no power of two or above [`max_size`](Self::max_size), and otherwise as for
    /// [`set`](Self::set).
    #[doc(alias("ibv_create_rwq_ind_table", "CREATE_RQT"))]
    pub fn new(queues: &[impl AsRef<WorkQueue>], size: usize) -> Result<Self> {
        let device = device_of(queues)?;
        let limit = Self::max_size(device);
        if !size.is_power_of_two() || size > limit {
            return Err(Error::invalid(format!(
                "an indirection table of this adapter has a power of two of entries up to {limit}, not {size}"
            )));
        }
        let (size, mut command) = (size as u16, CreateRqtIn::default());
        let (queues, entries) = fill(device, queues, size)?;
        command.rqt_context_mut().set_rqt_max_size(size).set_rqt_actual_size(size);
        // SAFETY: a table names no memory.
        let (object, reply) = unsafe { Object::create(device, Request::new(command).with_list(&entries))? };
        Ok(Self(Arc::new(Shared { object, queues: queues.into(), number: reply.rqtn(), size })))
    }

    /// The largest table that an adapter takes.
    pub fn max_size(device: &Device) -> usize {
        // An inbox holds less than 64 KiB.
        const LOG_LARGEST_LIST: u8 = 13;
        1 << device.caps().general().log_max_rqt_size().min(LOG_LARGEST_LIST)
    }

    /// Fills it anew, also under traffic. Frames that have reached a queue stay there.
    ///
    /// # Errors
    /// `InvalidInput` if the list is empty, is longer than the table or has a queue of another device, and `Command` if
    /// firmware or the kernel refuses.
    #[doc(alias = "MODIFY_RQT")]
    pub fn set(&self, queues: &[impl AsRef<WorkQueue>]) -> Result<()> {
        let Shared { object, number, size, .. } = &*self.0;
        let (queues, entries) = fill(object.device(), queues, *size)?;
        let mut command = ModifyRqtIn::default();
        command.set_rqtn(*number)?.bitmask_mut().set_rqn_list(true);
        command.ctx_mut().set_rqt_actual_size(*size);
        let mut kept = self.queues();
        // SAFETY: a table names no memory.
        unsafe { object.modify(Request::new(command).with_list(&entries))? };
        *kept = queues;
        Ok(())
    }

    /// The queue of each entry, as firmware has them now.
    ///
    /// # Errors
    /// `Command` if firmware or the kernel refuses.
    #[doc(alias = "QUERY_RQT")]
    pub fn query(&self) -> Result<Vec<Qpn>> {
        let request =
            Request::new(*QueryRqtIn::default().set_rqtn(self.0.number)?).with_reply_list(self.size());
        let reply = self.0.object.query(request)?;
        reply.list().iter().take(self.size()).map(|entry| Ok(Qpn::new(entry.rq_num())?)).collect()
    }

    /// How many entries it has.
    pub fn size(&self) -> usize {
        self.0.size.into()
    }

    /// The queue that gets a frame with this hash, as an index into the list that the table was last given.
    pub fn queue_of(&self, hash: u32) -> usize {
        hash as usize % self.size().max(1) % self.queues().len().max(1)
    }

    pub(super) fn number(&self) -> u32 {
        self.0.number
    }

    pub(super) fn device(&self) -> &Device {
        self.0.object.device()
    }

    fn queues(&self) -> MutexGuard<'_, Vec<WorkQueue>> {
        self.0.queues.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) fn device_of(queues: &[impl AsRef<WorkQueue>]) -> Result<&Device> {
    let first =
        queues.first().ok_or_else(|| Error::invalid("an indirection table needs at least one queue"))?;
    Ok(first.as_ref().object().device())
}

fn fill(
    device: &Device,
    queues: &[impl AsRef<WorkQueue>],
    size: u16,
) -> Result<(Vec<WorkQueue>, Vec<RqNum>)> {
    device_of(queues)?;
    if queues.len() > size.into() {
        return Err(Error::invalid(format!(
            "a list of {} queues is longer than the indirection table, which has {size} entries",
            queues.len()
        )));
    }
    let queues: Vec<WorkQueue> = queues.iter().map(|queue| queue.as_ref().clone()).collect();
    let entry = |queue: &WorkQueue| {
        device.check_same(queue.object().device(), "a queue of the list")?;
        Ok(*RqNum::default().set_rq_num(queue.number().get())?)
    };
    let entries = queues.iter().cycle().take(size.into()).map(entry).collect::<Result<_>>()?;
    Ok((queues, entries))
}
