//! The receiving side of a queue pair or a DC target: its receives, its rights and its completion queue.

use prm_layouts::FieldError;
use prm_layouts::cqe::Cqe;
use prm_layouts::ids::{Cqn, Qpn};
use prm_layouts::values::{AtomicMode, ResponderScatter};

use super::caps::widest_atomic_mode;
use super::srq::SharedReceiveQueues;
use crate::description::Description;
use crate::device::fault::Fault;
use crate::device::memory::access::Scope;
use crate::device::queues::cq::CompletionQueues;
use crate::device::queues::receive_ring::{Receive, ReceiveRing};
use crate::syndrome::{Outcome, refusals, require};
use crate::wire::packet::Service;

refusals! {
    SCATTER = 0x0b07, BAD_PARAM, "cs_req must be 0, 0x11 or 0x22, and cs_res 0, 1 or 2; 64 bytes need 128-byte CQEs";
    NO_SCATTER = 0x0b0c, BAD_PARAM, "cs_req and cs_res need the capability sctr_data_cqe, and on a DC initiator dc_req_scat_data_cqe";
    MTU = 0x0c04, BAD_PARAM, "mtu must be from 1 (256 bytes) to 5 (4096 bytes)";
    ATOMIC_MODE = 0x0c07, BAD_PARAM, "rae needs an atomic_mode from 1 (standard) to the logarithm of the widest size in atomic_size_qp";
}

#[derive(Debug)]
pub(super) enum Receives {
    Own(ReceiveRing),
    Shared(u32),
    /// Each request names one of the domain's shared queues.
    Xrc {
        domain: u32,
    },
    None,
}

/// What peers may do, whatever the keys allow.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Rights {
    pub(super) read: bool,
    pub(super) write: bool,
    pub(super) atomic: AtomicMode,
}

/// What requests act on: the receiving side of a queue pair, or a DC target.
#[derive(Debug)]
pub(super) struct Target {
    pub(super) scope: Scope,
    pub(super) cqn: Cqn,
    /// What each receive completion starts as.
    cqe_template: Cqe,
    scatter: ResponderScatter,
    pub(super) receives: Receives,
    pub(super) rights: Rights,
    pub(super) mtu: usize,
    pub(super) rnr_timer: u8,
    pub(super) max_reads: usize,
    pub(super) counter_set: u8,
    /// Why it has failed; of a DC target, why it last failed an initiator.
    pub(super) failure: Option<&'static str>,
}

impl Target {
    pub(super) fn new(
        scope: Scope,
        cqn: Cqn,
        cqe_template: Cqe,
        scatter: ResponderScatter,
        receives: Receives,
    ) -> Self {
        Self {
            scope,
            cqn,
            cqe_template,
            scatter,
            receives,
            rights: Rights::default(),
            mtu: 0,
            rnr_timer: 0,
            max_reads: 1,
            counter_set: 0,
            failure: None,
        }
    }

    /// What the requests of its queue pair are flushed with.
    pub(super) fn flushed(&self) -> Fault {
        self.failure.map_or(Fault::FLUSHED, |reason| Fault { reason, ..Fault::FLUSHED })
    }

    /// On whose behalf a request uses keys. `None` if it names no XRC queue of the target's domain.
    pub(super) fn scope_of(&self, srqs: &SharedReceiveQueues, service: Service) -> Option<Scope> {
        let (&Receives::Xrc { domain }, Service::Extended { srq }) = (&self.receives, service) else {
            return Some(self.scope);
        };
        let context = srqs.xrc_context(srq).filter(|context| context.xrcd() == domain)?;
        Some(Scope { pd: context.pd(), ..self.scope })
    }

    /// The queue in which a receive completes, and the start of its completion. `None` if its XRC queue is gone.
    pub(super) fn completion_of(&self, srqs: &SharedReceiveQueues, receive: &Receive) -> Option<(Cqn, Cqe)> {
        let (cqn, mut cqe) = if let Receives::Xrc { .. } = self.receives {
            let (srq, context) =
                (Receives::Shared(receive.scope.queue), srqs.xrc_context(receive.scope.queue)?);
            (context.cqn(), new_cqe_template(self.scope.queue, context.user_index(), &srq).ok()?)
        } else {
            (self.cqn, self.cqe_template)
        };
        Some((cqn, *cqe.set_wqe_counter(receive.counter)))
    }

    /// How long a message may be to arrive in its completion. On XRC, where the CQ varies, none does.
    pub(super) fn inline_room(&self, cq_room: impl FnOnce(Cqn) -> usize) -> usize {
        match self.scatter {
            _ if matches!(self.receives, Receives::Xrc { .. }) => 0,
            ResponderScatter::UP_TO_32B => Cqe::INLINE_BYTES,
            ResponderScatter::UP_TO_64B => cq_room(self.cqn),
            _ => 0,
        }
    }
}

impl Rights {
    pub(super) fn new(read: bool, write: bool, atomic: bool, mode: AtomicMode, sizes: u16) -> Outcome<Self> {
        require(!atomic || (AtomicMode::IB_SPEC..=widest_atomic_mode(sizes)).contains(&mode), ATOMIC_MODE)?;
        Ok(Self { read, write, atomic: if atomic { mode } else { AtomicMode::NONE } })
    }
}

pub(super) fn check_scatter(
    adapter: &Description,
    cqs: &CompletionQueues,
    mode: ResponderScatter,
    cqn: Cqn,
) -> Outcome {
    require(mode == ResponderScatter::DISABLE || adapter.general.sctr_data_cqe(), NO_SCATTER)?;
    let narrow = matches!(mode, ResponderScatter::DISABLE | ResponderScatter::UP_TO_32B);
    require(narrow || mode == ResponderScatter::UP_TO_64B && cqs.has_128_byte_entries(cqn), SCATTER)
}

/// A completion that has only its queue's number and user index filled in.
pub(super) fn new_cqe_template(number: u32, user_index: u32, receives: &Receives) -> Result<Cqe, FieldError> {
    const NO_USER_INDEX: u32 = 0xff_ffff;
    let index = match (user_index, receives) {
        (NO_USER_INDEX, Receives::Shared(queue)) => *queue,
        (NO_USER_INDEX, _) => 0,
        _ => user_index,
    };
    let mut cqe = Cqe::default();
    cqe.set_qpn(Qpn::new(number)?).set_srqn_uidx(index)?;
    Ok(cqe)
}
