//! Work that waits for a completion queue, and work that enables the WQEs of a managed queue.

use prm_layouts::values::WqeOpcode;
use prm_layouts::wqe::{EnableSegment, WaitSegment};

use super::{Qp, QueuePairs};
use crate::device::fault::Fault;
use crate::device::objects::Kind;
use crate::device::queues::send_ring::{Doorbell, Reach};
use crate::device::transport::Context;
use crate::device::transport::target::Receives;
use crate::syndrome::require;

const NOT_MASTER: Fault =
    Fault::operation("WAIT, SEND_ENABLE and RECV_ENABLE need a queue pair with cd_master");
const NO_CQ: Fault = Fault::operation("the WAIT names no completion queue of this context");
const NOT_MANAGED: Fault = Fault::operation(
    "the ENABLE names no queue pair of this context that has cd_slave_send, or cd_slave_receive and its own ring",
);

impl QueuePairs {
    pub(in crate::device::transport) fn end_waits(&mut self, cx: &mut Context) -> bool {
        // One whose completion queue is gone goes on too, and fails.
        let is_over = |(_, wait): &(&u32, &WaitSegment)| cx.data.has_completed(wait) != Some(false);
        let over: Vec<u32> = self.waits.iter().filter(is_over).map(|(&number, _)| number).collect();
        for &number in &over {
            self.waits.remove(&number);
            self.with_qp(cx, number, |qp, _| qp.requester.transfer.blocked = false);
        }
        !over.is_empty()
    }
}

impl Qp {
    /// Says whether the wait is over.
    pub(super) fn wait(
        &self,
        cx: &Context,
        others: &mut QueuePairs,
        wait: &WaitSegment,
    ) -> Result<bool, Fault> {
        require(self.context.cd_master(), NOT_MASTER)?;
        cx.data.objects().check(Kind::Cq, wait.cqn().get(), self.uid).map_err(|_| NO_CQ)?;
        let is_over = cx.data.has_completed(wait).ok_or(NO_CQ)?;
        if !is_over {
            others.waits.insert(self.number, *wait);
        }
        Ok(is_over)
    }

    pub(super) fn enable(
        &mut self,
        cx: &mut Context,
        others: &mut QueuePairs,
        opcode: WqeOpcode,
        enable: &EnableSegment,
    ) -> Result<(), Fault> {
        require(self.context.cd_master(), NOT_MASTER)?;
        let (number, count, uid) = (enable.qpn().get(), enable.max_index(), self.uid);
        let doorbell = Doorbell { copy: &[], reach: Reach::Enabled(count) };
        let is_own = number == self.number;
        let qp = if is_own { Some(self) } else { others.pairs.get_mut(number) };
        let qp = qp.filter(|qp| qp.uid == uid).ok_or(NOT_MANAGED)?;
        match (opcode, &mut qp.target.receives) {
            (WqeOpcode::RECV_ENABLE, Receives::Own(ring)) if qp.context.cd_slave_receive() => {
                ring.enable(count)
            }
            (WqeOpcode::SEND_ENABLE, _) if qp.context.cd_slave_send() && is_own => {
                return cx.data.ring(qp.scope(), &mut qp.requester.ring, doorbell);
            }
            (WqeOpcode::SEND_ENABLE, _) if qp.context.cd_slave_send() => {
                others.doorbell(cx, number, doorbell)
            }
            _ => return Err(NOT_MANAGED),
        }
        Ok(())
    }
}
