//! On-demand paging: a queue that meets a page which is not present tells the driver, and waits for its answer.
//!
//! The events are those that Linux's `odp.c` reads. A requester stops meanwhile, and a responder sends RNR NAKs.

use std::collections::HashMap;

use prm_layouts::FieldError;
use prm_layouts::eqe::Eqe;
use prm_layouts::ids::Qpn;
use prm_layouts::ifc::PageFaultResumeIn;
use prm_layouts::values::{EventType, PageFaultKind};

use super::Context;
use super::caps::Modes;
use crate::device::command::Command;
use crate::device::fault::{AbsentPage, Fault};
use crate::device::memory::access::Access;
use crate::device::memory::region::LOG_PAGE;
use crate::syndrome::{Outcome, require};
use crate::wire::packet::{Remote, Service};

const UNRESOLVED: Fault = Fault::protection("the driver could not bring in a page of on-demand memory");
/// How many further pages a fault of the memory scheme suggests. The number is ours.
const PREFETCH_PAGES: u16 = 15;

/// What has met the page. Only the transport scheme tells the driver.
#[derive(Clone, Copy, Debug)]
pub(super) enum Cause {
    /// The buffers of the send WQE at this index.
    Request { index: u16, fetches: bool },
    /// The buffers of a receive WQE, in a queue pair's own ring or in a shared queue.
    Receive { index: u16, shared: Option<u32> },
    /// The memory that a peer's request names.
    Remote { remote: Remote, access: Access },
}

impl Cause {
    /// Whether the page of on-demand paging lets `service` wait for it.
    fn is_offered(self, cx: &Context, service: Service) -> bool {
        let odp = &cx.data.adapter().odp;
        let scheme = if cx.modes.memory_page_faults {
            odp.memory_page_fault_scheme_cap()
        } else {
            odp.transport_page_fault_scheme_cap()
        };
        let can = match service {
            Service::Connected => scheme.rc_odp_caps(),
            Service::UnreliableConnected => scheme.uc_odp_caps(),
            Service::Extended { .. } => scheme.xrc_odp_caps(),
            Service::Datagram { .. } => scheme.ud_odp_caps(),
            Service::Dynamic(_) => scheme.dc_odp_caps(),
        };
        match self {
            Self::Request { .. } => can.send(),
            Self::Receive { shared: None, .. } => can.receive(),
            Self::Receive { .. } => can.srq_receive(),
            Self::Remote { access: Access::Atomic, .. } => can.atomic(),
            Self::Remote { access: Access::RemoteRead, .. } => can.read(),
            Self::Remote { .. } => can.write(),
        }
    }
}

/// Names a fault to the driver.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Token(u32);

/// The faults that the driver has yet to answer, each with its queue.
#[derive(Debug, Default)]
pub(super) struct OutstandingFaults {
    queues: HashMap<Token, u32>,
    last: Token,
}

impl OutstandingFaults {
    /// Tokens have 24 bits in the transport scheme.
    fn next_token(&mut self) -> Token {
        self.last = Token((self.last.0 + 1) & 0xff_ffff);
        self.last
    }

    /// The queue that an answer is for.
    pub(super) fn take(&mut self, resume: Resume) -> Option<u32> {
        self.queues.remove(&resume.token)
    }
}

/// The driver's answer to a fault.
#[derive(Clone, Copy, Debug)]
pub(super) struct Resume {
    token: Token,
    failed: bool,
}

impl Resume {
    pub(super) fn parse(command: &Command, modes: Modes) -> Outcome<Self> {
        command.require_kernel()?;
        let info = command.input::<PageFaultResumeIn>()?.page_fault_info();
        let (memory, transport) = (info.mem_page_fault_info(), info.trans_page_fault_info());
        Ok(if modes.memory_page_faults {
            Self { token: Token(memory.fault_token_31_0()), failed: memory.error() }
        } else {
            Self { token: Token(transport.fault_token()), failed: transport.error() }
        })
    }
}

/// The one fault that a requester or a responder can have outstanding.
#[derive(Debug, Default)]
pub(super) struct PageFault {
    state: State,
}

#[derive(Clone, Copy, Debug, Default)]
enum State {
    #[default]
    Idle,
    Pending(Token, AbsentPage),
    /// The next access to this page fails.
    Unresolved(AbsentPage),
}

impl PageFault {
    /// Forgets that the driver has failed, once the queue has got on without that page.
    pub(super) fn forget_failure(&mut self) {
        if !self.is_pending() {
            self.state = State::Idle;
        }
    }

    pub(super) fn is_pending(&self) -> bool {
        matches!(self.state, State::Pending(..))
    }

    /// Succeeds if the access that failed with `fault` is to be tried again, once the driver has brought a page in.
    pub(super) fn wait(
        &mut self,
        cx: &mut Context,
        queue: u32,
        service: Service,
        fault: Fault,
        cause: Cause,
    ) -> Result<(), Fault> {
        let page = fault.absent.filter(|_| cause.is_offered(cx, service)).ok_or(fault)?;
        match self.state {
            State::Pending(..) => Ok(()),
            State::Unresolved(failed) if failed == page => {
                self.state = State::Idle;
                Err(UNRESOLVED)
            }
            State::Idle | State::Unresolved(_) => {
                let token = cx.page_faults.next_token();
                let event = if cx.modes.memory_page_faults {
                    memory_event(token, page)
                } else {
                    transport_event(token, queue, cause)
                };
                require(event.is_ok_and(|event| cx.data.post_event(event)), fault)?;
                cx.page_faults.queues.insert(token, queue);
                self.state = State::Pending(token, page);
                Ok(())
            }
        }
    }

    /// Says whether the answer is to this fault. One that comes after a reset is to none.
    pub(super) fn resume(&mut self, resume: Resume) -> bool {
        let State::Pending(token, page) = self.state else { return false };
        if token == resume.token {
            self.state = if resume.failed { State::Unresolved(page) } else { State::Idle };
        }
        token == resume.token
    }
}

fn new_event(kind: PageFaultKind) -> Eqe {
    *Eqe::default().set_event_type(EventType::PAGE_FAULT).set_event_sub_type(kind.0)
}

fn memory_event(token: Token, page: AbsentPage) -> Result<Eqe, FieldError> {
    let mut event = new_event(PageFaultKind::MEMORY);
    let about = event.event_data_mut().memory_page_fault_event_mut();
    about
        .set_token_31_0(token.0)
        .set_last(true)
        .set_mkey(page.key)
        .set_va(page.address >> LOG_PAGE << LOG_PAGE);
    about.set_demand_fault_pages(1)?.set_post_demand_fault_pages(PREFETCH_PAGES);
    Ok(event)
}

/// No bytes are reported as committed, so the driver brings in all that the request names.
fn transport_event(token: Token, queue: u32, cause: Cause) -> Result<Eqe, FieldError> {
    let (queue, index, is_requester, stores) = match cause {
        Cause::Remote { remote, access } => {
            let writes = !matches!(access, Access::RemoteRead);
            let mut event = new_event(PageFaultKind::RDMA);
            let about = event.event_data_mut().rdma_page_fault_event_mut();
            about.set_r_key(remote.key).set_rdma_va(remote.address).set_rdma_op_len(remote.length);
            about.set_rdma(true).set_write(writes).set_qp_number(token.0)?;
            return Ok(event);
        }
        Cause::Request { index, fetches } => (queue, index, true, fetches),
        // With neither bit, the number is that of a shared queue.
        Cause::Receive { index, shared } => (shared.unwrap_or(queue), index, false, shared.is_none()),
    };
    let mut event = new_event(PageFaultKind::WQE);
    let about = event.event_data_mut().wqe_associated_page_fault_event_mut();
    about.set_token(token.0).set_qpn(Qpn::new(queue)?).set_wqe_index(index);
    about.set_requestor(is_requester).set_write_read(stores);
    Ok(event)
}
