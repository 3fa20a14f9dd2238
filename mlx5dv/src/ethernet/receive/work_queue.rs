//! The firmware's side of a receive queue.

use std::sync::Arc;

use devx_cmds::caps::Feature;
use prm_layouts::ids::Qpn;
use prm_layouts::ifc::{ModifyRqIn, QueryRqIn, Rqc};
use prm_layouts::values::{WqState, modify_rq};

use crate::device::{CounterSet, Device, Object};
use crate::error::{Error, Result};
use crate::raw::Cq;

/// The firmware's side of a receive queue (RQ), which tables and TIRs name. Clones share it.
#[doc(alias("ibv_wq", "RQ"))]
#[derive(Clone, Debug)]
pub struct WorkQueue {
    pub(super) object: Arc<Object>,
    pub(super) number: Qpn,
    pub(super) cq: Cq,
}

impl WorkQueue {
    /// The number by which contexts name it.
    #[doc(alias("wq_num", "rqn"))]
    pub fn number(&self) -> Qpn {
        self.number
    }

    /// The firmware object, for commands of the caller's own.
    pub fn object(&self) -> &Object {
        &self.object
    }

    /// Its completion queue.
    pub fn cq(&self) -> &Cq {
        &self.cq
    }

    /// Its context as firmware has it now.
    ///
    /// # Errors
    /// `Command` if firmware or the kernel refuses.
    #[doc(alias = "QUERY_RQ")]
    pub fn query(&self) -> Result<Rqc> {
        Ok(*self.object.query(*QueryRqIn::default().set_rqn(self.number.get())?)?.rq_context())
    }

    /// Whether it is reset, ready or in error. Only a ready queue receives.
    ///
    /// # Errors
    /// As for [`query`](Self::query).
    pub fn state(&self) -> Result<WqState> {
        Ok(self.query()?.state())
    }

    /// Puts it in error, which flushes its buffers.
    ///
    /// # Errors
    /// As for [`query`](Self::query).
    pub fn stop(&self) -> Result<()> {
        // SAFETY: a queue in error touches no buffer.
        unsafe { self.set_state(WqState::ERR) }
    }

    /// Moves it to another state. The way back from an error is through reset.
    ///
    /// # Errors
    /// `InvalidInput` from the error state straight to ready, and `Command` if firmware or the kernel refuses.
    ///
    /// # Safety
    /// A queue starts again from its first WQE after a reset, so its [ring](crate::ethernet::raw::FrameRing::reset)
    /// must be reset before it is made ready.
    #[doc(alias("ibv_modify_wq", "MODIFY_RQ"))]
    pub unsafe fn set_state(&self, state: WqState) -> Result<()> {
        match self.state()? {
            present if present == state => Ok(()),
            WqState::ERR if state == WqState::RDY => {
                Err(Error::invalid("a work queue in error must be reset before it is made ready"))
            }
            // SAFETY: the caller vouches for the transition.
            present => unsafe { self.modify(present, state, 0, |_| {}) },
        }
    }

    /// Turns the stripping of VLAN tags on or off, on a ready queue.
    ///
    /// # Errors
    /// `Unsupported` if the adapter cannot strip tags, and `Command` if firmware refuses, as on a queue that is not
    /// ready.
    pub fn set_strip_vlan(&self, strip: bool) -> Result<()> {
        let device = self.object.device();
        device.check_feature_if(strip, Feature::VlanStripping)?;
        // SAFETY: firmware refuses unless the queue is ready, and then the state stays.
        unsafe {
            self.modify(WqState::RDY, WqState::RDY, modify_rq::VSD, |context| _ = context.set_vsd(!strip))
        }
    }

    /// Chooses whether frames keep their FCS, on a ready queue.
    ///
    /// # Errors
    /// `Unsupported` if the adapter cannot keep the FCS, and `Command` if firmware refuses, as on a queue that is not
    /// ready.
    pub fn set_keep_fcs(&self, keep: bool) -> Result<()> {
        let device = self.object.device();
        device.require(keep, device.offloads()?.scatter_fcs(), "keeping the FCS", "scatter_fcs")?;
        let edit = |context: &mut Rqc| _ = context.set_scatter_fcs(keep);
        // SAFETY: as above.
        unsafe { self.modify(WqState::RDY, WqState::RDY, modify_rq::SCATTER_FCS, edit) }
    }

    /// # Safety
    /// As for [`set_state`](Self::set_state).
    unsafe fn modify(
        &self,
        from: WqState,
        to: WqState,
        fields: u64,
        edit: impl FnOnce(&mut Rqc),
    ) -> Result<()> {
        let mut command = ModifyRqIn::default();
        command.set_rqn(self.number.get())?.set_rq_state(from)?.set_modify_bitmask(fields);
        edit(command.ctx_mut().set_state(to)?);
        // SAFETY: the caller vouches for the transition.
        unsafe { self.object.modify(command) }.map(drop)
    }
}

impl AsRef<Self> for WorkQueue {
    fn as_ref(&self) -> &Self {
        self
    }
}

/// Counts the frames that were dropped because their queue had no buffer. Clones share it.
///
/// An adapter has 255 at most, so give one to many queues.
#[doc(alias("out_of_buffer", "q_counter"))]
#[derive(Clone, Debug)]
pub struct DropCounter(pub(super) CounterSet);

impl DropCounter {
    /// Allocates a counter.
    ///
    /// # Errors
    /// As for [`Object::create`]: `Exhausted` if the adapter has no counter left.
    #[doc(alias = "ALLOC_Q_COUNTER")]
    pub fn new(device: &Device) -> Result<Self> {
        CounterSet::new(device).map(Self)
    }

    /// The count so far, which wraps.
    ///
    /// # Errors
    /// `Command` if firmware or the kernel refuses.
    #[doc(alias = "QUERY_Q_COUNTER")]
    pub fn read(&self) -> Result<u32> {
        Ok(self.0.query()?.out_of_buffer())
    }
}
