//! Shared receive queues. They come as receive memory pools (RMPs) and as XRC queues, with commands of their own.

pub(crate) mod rmp;
pub(crate) mod xrc;

use prm_layouts::ifc::{Rmpc, XrcSrqc};
use prm_layouts::values::EventType;

use crate::device::command::Command;
use crate::device::data_path::DataPath;
use crate::device::fault::Fault;
use crate::device::objects::{Kind, Objects};
use crate::device::queues::eq::QueueType;
use crate::device::queues::receive_ring::{Receive, ReceiveRing};
use crate::device::table::Table;
use crate::syndrome::{Outcome, require};

const IN_ERROR: Fault = Fault::operation("the shared receive queue is in error");

#[derive(Debug, Default)]
pub(in crate::device) struct SharedReceiveQueues {
    queues: Table<Srq>,
}

#[derive(Debug)]
struct Srq {
    /// As it was created. Its state and limit are kept below.
    context: SrqContext,
    ring: ReceiveRing,
    failed: bool,
    /// With fewer receives left than this, it raises an event. 0 for none.
    limit: u16,
}

#[derive(Debug)]
enum SrqContext {
    Rmp(Box<Rmpc>),
    Xrc(XrcSrqc),
}

impl Srq {
    fn set_limit(&mut self, limit: u16) -> Outcome {
        require(usize::from(limit) <= self.ring.size(), rmp::LIMIT)?;
        self.limit = limit;
        Ok(())
    }
}

impl SharedReceiveQueues {
    fn named(&mut self, command: &Command, objects: &Objects, kind: Kind) -> Outcome<&mut Srq> {
        self.queues.get_mut(command.named_object(objects, kind)?).ok_or(kind.missing())
    }

    pub(crate) fn destroy(&mut self, command: &mut Command, objects: &mut Objects, kind: Kind) -> Outcome {
        command.destroy_object(objects, kind).map(|number| self.queues.remove(number))
    }

    /// Takes the next WQE of a shared queue, and says whether there was one.
    pub(super) fn take(
        &mut self,
        data: &mut DataPath,
        number: u32,
        into: &mut Receive,
    ) -> Result<bool, Fault> {
        let srq = self.queues.get_mut(number).filter(|srq| !srq.failed).ok_or(IN_ERROR)?;
        let taken = data.take_receive(&mut srq.ring, into);
        if taken.is_err() {
            srq.failed = true;
            data.post_queue_event(EventType::SRQ_CATAS_ERROR, QueueType::Receive, number);
        } else if srq.limit > 0 && srq.ring.available(data.bus()).is_ok_and(|left| left < srq.limit) {
            srq.limit = 0;
            data.post_queue_event(EventType::SRQ_RQ_LIMIT, QueueType::Receive, number);
        }
        taken
    }
}
