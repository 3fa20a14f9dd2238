//! The commands of send queues (SQ) and receive queues (RQ).

use prm_layouts::ifc::{CreateRqIn, CreateSqIn, ModifyRqIn, ModifySqIn, QueryRqOut, QuerySqOut, Wq};
use prm_layouts::values::{InlineMode, TimestampFormat, WqState, WqType, modify_rq};
use prm_layouts::wqe::{BLOCK, UNIT};

use super::caps::{LOG_STRIDE_BYTES, MIN_LOG_STRIDES};
use super::receive::Rq;
use super::send::Sq;
use crate::device::command::Command;
use crate::device::memory::access::Scope;
use crate::device::objects::{KERNEL_UID, Kind, Reference};
use crate::device::queues::memory::QueueMemory;
use crate::device::queues::receive_ring::{Order, ReceiveRing};
use crate::device::queues::send_ring::SendRing;
use crate::device::{Device, limits};
use crate::syndrome::{Outcome, refusals, require};

refusals! {
    NOT_RESET = 0x8601, BAD_PARAM, "an SQ or RQ must be created in state 0 (reset)";
    WQ_TYPE = 0x8602, BAD_PARAM, "an SQ must be cyclic, an RQ cyclic or striding, and neither can have signatures";
    SIZE = 0x8603, BAD_PARAM, "the queue is larger than log_max_wq_sz allows";
    STRIDE = 0x8604, BAD_PARAM, "log_wq_stride is a plain logarithm: 6 for an SQ, 4 to 9 for an RQ, 5 for a striding RQ";
    STRIDES = 0x8605, BAD_PARAM, "a striding RQ has 8 to 65,536 strides in a WQE, of 64 to 8,192 bytes each";
    FEATURE = 0x8606, BAD_PARAM, "the queue asks for a feature that is not advertised";
    TIS_LIST = 0x8607, BAD_PARAM, "tis_lst_sz must be 1; only the kernel's control queues have no TIS";
    STATE = 0x8608, BAD_RES_STATE, "the state given is not the queue's, or the new state cannot follow it";
    FIELD = 0x8609, BAD_PARAM, "modify_bitmask selects a field that cannot be changed";
}

fn check_wq(wq: &Wq, state: WqState, timestamps: TimestampFormat) -> Outcome {
    require(state == WqState::RST, NOT_RESET)?;
    require(!wq.wq_signature(), WQ_TYPE)?;
    require(!wq.shampo_enable() && timestamps != TimestampFormat::REAL_TIME, FEATURE)?;
    require(wq.log_wq_sz() <= limits::LOG_MAX_RING, SIZE)
}

/// The way back from an error is through reset.
fn check_transition(present: WqState, from: WqState, to: WqState) -> Outcome {
    require(from == present && to.name().is_some() && (from, to) != (WqState::ERR, WqState::RDY), STATE)
}

/// Linux names no PD for its queue that drops frames, nor on InfiniBand for the one that tests write-combining.
fn excuse_missing_pd(uses: &mut Vec<Reference>, uid: u16) {
    uses.retain(|&used| used != (Kind::Pd, 0) || uid != KERNEL_UID);
}

fn receive_order(wq: &Wq) -> Outcome<Order> {
    let stride = 1 << wq.log_wq_stride();
    let order = match wq.wq_type() {
        WqType::CYCLIC => {
            return require((UNIT..=limits::MAX_RECEIVE_WQE).contains(&stride), STRIDE)
                .map(|()| Order::Cyclic);
        }
        WqType::CYCLIC_STRIDING => Order::CyclicWithHeader,
        WqType::LINKED_LIST_STRIDING => Order::Linked,
        _ => return Err(WQ_TYPE),
    };
    require(stride == 2 * UNIT, STRIDE)?;
    require(
        LOG_STRIDE_BYTES.contains(&wq.log_stride_bytes()) && wq.log_strides() >= MIN_LOG_STRIDES,
        STRIDES,
    )?;
    Ok(order)
}

impl Device {
    pub(crate) fn create_sq(&mut self, cmd: &mut Command) -> Outcome {
        let context = *cmd.input::<CreateSqIn>()?.ctx();
        let wq = context.wq();
        check_wq(wq, context.state(), context.ts_format())?;
        require(wq.wq_type() == WqType::CYCLIC, WQ_TYPE)?;
        require(1 << wq.log_wq_stride() == BLOCK, STRIDE)?;
        require(
            !context.hairpin() && !context.allow_swp() && context.packet_pacing_rate_limit_index() == 0,
            FEATURE,
        )?;
        require(context.min_wqe_inline_mode() <= InlineMode::L2, FEATURE)?;

        let mut memory =
            QueueMemory::of_wq(&self.memory, wq, cmd.tail::<CreateSqIn>(), BLOCK << wq.log_wq_sz())?;
        excuse_missing_pd(&mut memory.uses, cmd.uid);
        memory.uses.extend([(Kind::Cq, context.cqn().get()), (Kind::Uar, wq.uar_page().get())]);
        let domain = match context.tis_lst_sz() {
            0 if cmd.uid == KERNEL_UID => None,
            1 => {
                memory.uses.push((Kind::Tis, context.tis_num_0()));
                Some(
                    self.ethernet
                        .tises
                        .get(context.tis_num_0())
                        .ok_or(Kind::Tis.missing())?
                        .transport_domain(),
                )
            }
            _ => return Err(TIS_LIST),
        };
        let number = self.objects.create(Kind::Sq, cmd.uid, &memory.uses)?;
        let privileged = cmd.uid == KERNEL_UID;
        let ring = SendRing::new(memory.ring, memory.record, wq.log_wq_sz(), number, !privileged);
        self.ethernet
            .send_queues
            .insert(number, Sq { number, context, ring, domain, privileged, scheduled: false });
        cmd.reply_number(number)
    }

    pub(crate) fn modify_sq(&mut self, cmd: &mut Command) -> Outcome {
        let (input, number) = (cmd.input::<ModifySqIn>()?, cmd.named_object(&self.objects, Kind::Sq)?);
        let sq = self.ethernet.send_queues.get_mut(number).ok_or(Kind::Sq.missing())?;
        check_transition(sq.context.state(), input.sq_state(), input.ctx().state())?;
        require(input.modify_bitmask() == 0, FIELD)?;
        sq.context.set_state(input.ctx().state())?;
        match sq.context.state() {
            WqState::RST => sq.ring.reset(),
            WqState::ERR => self.ring_sq(number, &[]),
            _ => {}
        }
        Ok(())
    }

    pub(crate) fn query_sq(&mut self, cmd: &mut Command) -> Outcome {
        let sq = self
            .ethernet
            .send_queues
            .get(cmd.named_object(&self.objects, Kind::Sq)?)
            .ok_or(Kind::Sq.missing())?;
        let context = cmd.output::<QuerySqOut>()?.sq_context_mut();
        *context = sq.context;
        context.wq_mut().set_hw_counter(sq.ring.next.into()).set_sw_counter(sq.ring.posted.into());
        Ok(())
    }

    pub(crate) fn destroy_sq(&mut self, cmd: &mut Command) -> Outcome {
        cmd.destroy_object(&mut self.objects, Kind::Sq).map(|number| self.ethernet.send_queues.remove(number))
    }

    pub(crate) fn create_rq(&mut self, cmd: &mut Command) -> Outcome {
        let context = *cmd.input::<CreateRqIn>()?.ctx();
        let wq = context.wq();
        check_wq(wq, context.state(), context.ts_format())?;
        require(context.mem_rq_type() == 0 && !context.hairpin() && !context.delay_drop_en(), FEATURE)?;
        let order = receive_order(wq)?;

        let mut memory = QueueMemory::of_wq(
            &self.memory,
            wq,
            cmd.tail::<CreateRqIn>(),
            1 << (wq.log_wq_sz() + wq.log_wq_stride()),
        )?;
        excuse_missing_pd(&mut memory.uses, cmd.uid);
        memory.uses.push((Kind::Cq, context.cqn().get()));
        self.check_counter_set(context.counter_set_id())?;
        let number = self.objects.create(Kind::Rq, cmd.uid, &memory.uses)?;
        let scope = Scope { pd: wq.pd(), queue: number };
        let ring =
            ReceiveRing::new(memory.ring, memory.record, wq.log_wq_sz(), wq.log_wq_stride(), order, scope);
        self.ethernet.receive_queues.insert(number, Rq::new(number, context, ring));
        cmd.reply_number(number)
    }

    /// Set 0 stands for none.
    fn check_counter_set(&self, set: u8) -> Outcome {
        require(set == 0 || self.objects.exists(Kind::CounterSet, set.into()), Kind::CounterSet.missing())
    }

    pub(crate) fn modify_rq(&mut self, cmd: &mut Command) -> Outcome {
        let (input, number) = (cmd.input::<ModifyRqIn>()?, cmd.named_object(&self.objects, Kind::Rq)?);
        let (new, select) = (input.ctx(), input.modify_bitmask());
        require(select & !(modify_rq::VSD | modify_rq::SCATTER_FCS | modify_rq::COUNTER_SET_ID) == 0, FIELD)?;
        if select & modify_rq::COUNTER_SET_ID != 0 {
            self.check_counter_set(new.counter_set_id())?;
        }
        let rq = self.ethernet.receive_queues.get_mut(number).ok_or(Kind::Rq.missing())?;
        check_transition(rq.context.state(), input.rq_state(), new.state())?;
        if select & modify_rq::VSD != 0 {
            rq.context.set_vsd(new.vsd());
        }
        if select & modify_rq::SCATTER_FCS != 0 {
            rq.context.set_scatter_fcs(new.scatter_fcs());
        }
        if select & modify_rq::COUNTER_SET_ID != 0 {
            rq.context.set_counter_set_id(new.counter_set_id());
        }
        rq.context.set_state(new.state())?;
        match new.state() {
            WqState::RST => rq.reset(),
            WqState::ERR => self.flush_rq(number),
            _ => {}
        }
        Ok(())
    }

    pub(crate) fn query_rq(&mut self, cmd: &mut Command) -> Outcome {
        let rq = self
            .ethernet
            .receive_queues
            .get(cmd.named_object(&self.objects, Kind::Rq)?)
            .ok_or(Kind::Rq.missing())?;
        let context = cmd.output::<QueryRqOut>()?.rq_context_mut();
        *context = rq.context;
        let posted = rq.ring.taken.wrapping_add(rq.ring.available(&*self.platform.bus).unwrap_or(0));
        context.wq_mut().set_hw_counter(rq.ring.taken.into()).set_sw_counter(posted.into());
        Ok(())
    }

    pub(crate) fn destroy_rq(&mut self, cmd: &mut Command) -> Outcome {
        cmd.destroy_object(&mut self.objects, Kind::Rq)
            .map(|number| self.ethernet.receive_queues.remove(number))
    }
}
