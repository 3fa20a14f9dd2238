//! Queue pairs that are made through DevX.

mod attributes;
mod builder;
mod connect;
mod cross_channel;
mod doorbell_mode;
mod error_trigger;
mod export;
mod geometry;
mod memcpy;
mod multicast;
mod object;
mod rings;
mod route;
mod start;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use devx_cmds::route::Modify;
use prm_layouts::ids::Qpn;
use prm_layouts::ifc::{Init2rtrQpIn, Qp2rstIn, Qpc, QueryQpIn, Rst2initQpIn, Rtr2rtsQpIn};
use prm_layouts::values::{Opcode, PathMigration, QpState, QpType};

pub use self::attributes::QpAttributes;
pub use self::builder::QpBuilder;
pub(crate) use self::builder::QpParts;
pub(crate) use self::error_trigger::ErrorTrigger;
pub(crate) use self::geometry::Geometry;
pub use self::multicast::Membership;
pub(crate) use self::object::QpObject;
pub use self::rings::QpRings;
pub use self::route::LagPort;
pub(crate) use self::start::Service;
use crate::address::Endpoint;
use crate::device::{CounterSet, GidSelector, LocalAddress, Object, Uar};
use crate::error::{Error, Result};
use crate::memory::Pd;
use crate::request::DmaMemcpy;

/// Edits a command's context and its `opt_param_mask`.
type Hook = Box<dyn FnMut(Opcode, &mut Qpc, &mut u32) -> Result<()> + Send + Sync>;

/// The firmware's side of a queue pair: its number, its address and its state. It lives until this and its
/// [rings](QpRings) are dropped.
///
/// If it takes from a shared queue, it is stopped before it is reset or destroyed. A receive that holds a part of a
/// message then completes as flushed.
pub struct Qp {
    trigger_guard: Option<error_trigger::TriggerGuard>,
    object: Arc<QpObject>,
    number: Qpn,
    pd: Pd,
    uar: Uar,
    local: LocalAddress,
    service: Service,
    partition: u16,
    counter_set: Option<CounterSet>,
    has_shared_receives: bool,
    memcpy: Option<DmaMemcpy>,
    first_psn: u32,
    /// The fields that every command repeats.
    identity: Qpc,
    /// Where the last command left it. Only firmware knows of a failure since.
    state: QpState,
    hook: Option<Hook>,
}

/// The commands that move a queue pair forward, which all have one layout.
pub(crate) trait Transition: devx_cmds::Command<Route = Modify> {
    const FROM: QpState;
    const TO: QpState;
    fn of(qpn: Qpn, context: &Qpc, optional: u32) -> Self;
}

macro_rules! transitions {
    ($($Command:ident: $from:ident => $to:ident,)*) => {$(
        impl Transition for $Command {
            const FROM: QpState = QpState::$from;
            const TO: QpState = QpState::$to;

            fn of(qpn: Qpn, context: &Qpc, optional: u32) -> Self {
                let mut command = Self::default();
                *command.set_qpn(qpn).set_opt_param_mask(optional).qpc_mut() = *context;
                command
            }
        }
    )*};
}

transitions! {
    Rst2initQpIn: RST => INIT,
    Init2rtrQpIn: INIT => RTR,
    Rtr2rtsQpIn: RTR => RTS,
}

impl Qp {
    /// Its number.
    #[doc(alias("qp_num", "qpn"))]
    pub fn number(&self) -> Qpn {
        self.number
    }

    /// What a peer needs to connect to it.
    pub fn endpoint(&self) -> Endpoint {
        Endpoint::of(&self.local, self.number, self.first_psn)
    }

    /// The port and GID that it sends from, and why.
    pub fn local_address(&self) -> &LocalAddress {
        &self.local
    }

    /// Its protection domain.
    pub fn pd(&self) -> &Pd {
        &self.pd
    }

    /// Its doorbell register.
    pub fn uar(&self) -> &Uar {
        &self.uar
    }

    /// The firmware object, for commands of the caller's own.
    pub fn object(&self) -> &Object {
        &self.object.object
    }

    /// Its context as firmware has it now, with its state.
    ///
    /// # Errors
    /// `Command` if firmware or the kernel refuses.
    #[doc(alias("QUERY_QP", "QPC"))]
    pub fn query(&self) -> Result<Qpc> {
        Ok(*self.object().query(*QueryQpIn::default().set_qpn(self.number))?.qpc())
    }

    /// Moves it to the error state, in which every request completes as flushed.
    ///
    /// # Errors
    /// `Command` if firmware or the kernel refuses.
    #[doc(alias("IBV_QPS_ERR", "2ERR_QP"))]
    pub fn fail(&mut self) -> Result<()> {
        self.object.fail().map(|()| self.state = QpState::ERR)
    }

    /// Like [`fail`](Self::fail), and waits until each shared receive that it has taken has its CQE.
    pub(crate) fn stop(&mut self, timeout: Duration) -> Result<()> {
        self.state = QpState::ERR;
        self.object.stop(timeout)
    }

    pub(crate) fn shared_object(&self) -> Arc<QpObject> {
        self.object.clone()
    }

    /// Moves it to the reset state, which drops all requests without completing them.
    ///
    /// # Errors
    /// `Command` if firmware or the kernel refuses. With a shared queue, `System` also if the adapter dies while the
    /// last receive is awaited.
    ///
    /// # Safety
    /// Before it is [started](Self::start) or connected again, its rings must be [reset](super::SendRing::reset) and
    /// their CQEs discarded: the adapter would otherwise run old WQEs again.
    #[doc(alias("IBV_QPS_RESET", "2RST_QP"))]
    pub unsafe fn reset(&mut self) -> Result<()> {
        self.trigger_guard = None;
        self.object.release_shared_receive()?;
        // SAFETY: the caller takes care of what follows.
        unsafe { self.object().modify(*Qp2rstIn::default().set_qpn(self.number))? };
        (self.state, self.first_psn) = (QpState::RST, builder::random_psn());
        Ok(())
    }

    /// Lets another thread move it to the error state, until it is reset or dropped.
    pub(crate) fn error_trigger(&mut self) -> ErrorTrigger {
        self.trigger_guard.insert(error_trigger::TriggerGuard::new(self.object.clone())).trigger()
    }

    /// Chooses another GID of its port, before it is connected.
    pub(crate) fn send_from(&mut self, gid: GidSelector) -> Result<()> {
        self.local = self.pd.device().local_address(Some(self.local.port.number), gid)?;
        Ok(())
    }

    /// Sets the send PSN. It must not be connected yet.
    pub(crate) fn set_first_psn(&mut self, psn: u32) {
        self.first_psn = psn & crate::address::PSN_MASK;
    }

    /// Where the last command left it.
    pub(crate) fn commanded_state(&self) -> QpState {
        self.state
    }

    pub(crate) fn partition(&self) -> u16 {
        self.partition
    }

    pub(crate) fn has_shared_receives(&self) -> bool {
        self.has_shared_receives
    }

    pub(crate) fn service(&self) -> QpType {
        self.identity.st()
    }

    /// Whether it is of RC or UC.
    pub(crate) fn is_connected_transport(&self) -> bool {
        matches!(self.service(), QpType::RC | QpType::UC)
    }

    /// Sends a transition. `fill` sets its fields and returns its `opt_param_mask`.
    pub(crate) fn transition<T: Transition>(
        &mut self,
        fill: impl FnOnce(&mut Qpc) -> Result<u32>,
    ) -> Result<()> {
        self.check_state(T::OPCODE, T::FROM)?;
        let mut context = self.identity;
        context.set_pm_state(PathMigration::MIGRATED)?;
        let mut optional = fill(&mut context)?;
        self.run_hook(T::OPCODE, &mut context, &mut optional)?;
        // SAFETY: the context names only the queue's own memory, and the caller of `QpBuilder::hook` has vouched for
        // any edits.
        let send = || unsafe { self.object().modify(T::of(self.number, &context, optional)) }.map(drop);
        if T::TO == QpState::RTR { self.object.start_receiving(send) } else { send() }?;
        self.state = T::TO;
        Ok(())
    }

    fn check_state(&self, opcode: Opcode, needed: QpState) -> Result<()> {
        let (number, state) = (self.number, self.state);
        if state != needed {
            return Err(Error::invalid(format!(
                "QP {number} is in state {state}, and {opcode} needs {needed}"
            )));
        }
        Ok(())
    }

    fn run_hook(&mut self, opcode: Opcode, context: &mut Qpc, optional: &mut u32) -> Result<()> {
        self.hook.as_mut().map_or(Ok(()), |hook| hook(opcode, context, optional))
    }
}

impl fmt::Debug for Qp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Qp");
        fields.field("number", &self.number).field("service", &self.service()).field("state", &self.state);
        fields.finish_non_exhaustive()
    }
}
