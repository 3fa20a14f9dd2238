//! Which handler each command goes to.

use prm_layouts::values::Opcode;

use super::Device;
use super::command::{Command, NOT_MODELLED};
use super::ethernet::Ethernet;
use super::function::{Function, lifecycle, uctx, vport};
use super::injected;
use super::memory::mkey;
use super::objects::Kind;
use super::transport::Transports;
use crate::syndrome::Outcome;

impl Device {
    /// Runs one command. A refusal is in the output's status and syndrome.
    pub(crate) fn execute(&mut self, input: &[u8], output: &mut [u8]) {
        self.release_doorbell();
        self.platform.read_clock();
        let mut command = Command::new(input, output);
        let outcome = self.try_execute(&mut command);
        if let Err(refusal) = outcome {
            command.refuse(refusal);
        }
        self.platform.history.record_command(&command, outcome);
    }

    fn try_execute(&mut self, command: &mut Command) -> Outcome {
        command.check_lengths()?;
        self.function.lifecycle.check_stage(command.opcode)?;
        command.check_sender(&self.objects)?;
        let effect = injected::before_command(&self.injector, &mut self.platform.clock, command.opcode)?;
        self.dispatch(command)?;
        injected::after_command(effect, command);
        Ok(())
    }

    /// The table of commands. A handler can reach only what its row passes to it.
    fn dispatch(&mut self, cmd: &mut Command) -> Outcome {
        let Self { config, adapter, caps, port, objects, memory, memic, eqs, cqs, .. } = self;
        let Transports { qps, dcts, srqs, groups, .. } = &mut self.transports;
        let Ethernet { sqs, rqs, interfaces, flows, .. } = &mut self.ethernet;
        let Function { lifecycle, registers, vport, counters } = &mut self.function;
        let (bus, bus_counters) = (&mut *self.platform.bus, &mut self.platform.bus_counters);
        match cmd.opcode {
            Opcode::NOP => Ok(()),
            Opcode::QUERY_HCA_CAP => caps.query(cmd),
            Opcode::SET_HCA_CAP => caps.set(cmd),
            Opcode::QUERY_ROCE_ADDRESS => port.query_roce_address(cmd),
            Opcode::SET_ROCE_ADDRESS => port.set_roce_address(cmd),
            Opcode::QUERY_LAG => port.query_lag(cmd),

            Opcode::CREATE_UCTX => uctx::create(cmd, objects, config.devx),
            Opcode::DESTROY_UCTX => cmd.destroy_stateless(objects, Kind::Uctx),
            Opcode::ALLOC_PD => bus_counters.allocate_pd(cmd, objects),
            Opcode::DEALLOC_PD => bus_counters.deallocate_pd(cmd, objects),
            crate::bus_counts::OPCODE => bus_counters.query(cmd, objects),
            Opcode::ALLOC_UAR => cmd.create_stateless(objects, Kind::Uar),
            Opcode::DEALLOC_UAR => cmd.destroy_stateless(objects, Kind::Uar),

            Opcode::CREATE_UMEM => memory.create_umem(cmd, objects),
            Opcode::DESTROY_UMEM => memory.destroy_umem(cmd, objects),
            Opcode::CREATE_MKEY => memory.create_mkey(cmd, objects, memic),
            Opcode::QUERY_MKEY => memory.query_mkey(cmd, objects),
            Opcode::DESTROY_MKEY => memory.destroy_mkey(cmd, objects),
            Opcode::CREATE_PSV => memory.create_psvs(cmd, objects),
            Opcode::DESTROY_PSV => memory.destroy_psv(cmd, objects),
            Opcode::QUERY_SPECIAL_CONTEXTS => mkey::query_special_keys(cmd),
            Opcode::ALLOC_MEMIC => memic.allocate(cmd),
            Opcode::MODIFY_MEMIC => memic.modify(cmd),
            Opcode::DEALLOC_MEMIC => memic.deallocate(cmd),

            Opcode::CREATE_EQ => eqs.create(cmd, objects, memory, adapter),
            Opcode::QUERY_EQ => eqs.query(cmd, objects),
            Opcode::DESTROY_EQ => eqs.destroy(cmd, objects),
            Opcode::CREATE_CQ => cqs.create(cmd, objects, memory, bus),
            Opcode::MODIFY_CQ => cqs.modify(cmd, objects, memory, bus),
            Opcode::QUERY_CQ => cqs.query(cmd, objects, bus),
            Opcode::DESTROY_CQ => cqs.destroy(cmd, objects),
            Opcode::CREATE_RMP => srqs.create_rmp(cmd, objects, memory, adapter),
            Opcode::MODIFY_RMP => srqs.modify_rmp(cmd, objects),
            Opcode::QUERY_RMP => srqs.query_rmp(cmd, objects, bus),
            Opcode::DESTROY_RMP => srqs.destroy(cmd, objects, Kind::Rmp),
            Opcode::ALLOC_XRCD => cmd.create_stateless(objects, Kind::XrcDomain),
            Opcode::DEALLOC_XRCD => cmd.destroy_stateless(objects, Kind::XrcDomain),
            Opcode::CREATE_XRC_SRQ => srqs.create_xrc(cmd, objects, memory, adapter),
            Opcode::ARM_XRC_SRQ => srqs.arm_xrc(cmd, objects),
            Opcode::QUERY_XRC_SRQ => srqs.query_xrc(cmd, objects),
            Opcode::DESTROY_XRC_SRQ => srqs.destroy(cmd, objects, Kind::XrcSrq),

            Opcode::CREATE_QP => qps.create(cmd, objects, memory, cqs, config, adapter),
            Opcode::RST2INIT_QP
            | Opcode::INIT2INIT_QP
            | Opcode::INIT2RTR_QP
            | Opcode::RTR2RTS_QP
            | Opcode::RTS2RTS_QP
            | Opcode::SQERR2RTS_QP
            | Opcode::SQD_RTS_QP
            | Opcode::_2ERR_QP
            | Opcode::_2RST_QP => self.transport_engine().modify_qp(cmd),
            Opcode::QUERY_QP => qps.query(cmd, objects, bus),
            Opcode::DESTROY_QP => qps.destroy(cmd, objects),
            Opcode::PAGE_FAULT_RESUME => self.transport_engine().resume_page_fault(cmd),
            Opcode::ATTACH_TO_MCG => groups.attach(cmd, objects, qps, adapter),
            Opcode::DETACH_FROM_MCG => groups.detach(cmd, objects),
            Opcode::CREATE_DCT => dcts.create(cmd, objects, cqs, port, adapter),
            Opcode::ARM_DCT_FOR_KEY_VIOLATION => dcts.arm(cmd, objects),
            Opcode::DRAIN_DCT => self.transport_engine().drain_dct(cmd),
            Opcode::QUERY_DCT => dcts.query(cmd, objects),
            Opcode::DESTROY_DCT => dcts.destroy(cmd, objects),

            Opcode::ENABLE_HCA => lifecycle.enable_hca(cmd).map(|()| self.reset_keeping_lifecycle()),
            Opcode::DISABLE_HCA => lifecycle.disable_hca(cmd).map(|()| self.reset_keeping_lifecycle()),
            Opcode::INIT_HCA => lifecycle.init_hca(),
            Opcode::TEARDOWN_HCA => lifecycle.teardown_hca(cmd).map(|()| self.reset_keeping_lifecycle()),
            Opcode::QUERY_ISSI => lifecycle.query_issi(cmd),
            Opcode::SET_ISSI => lifecycle.set_issi(cmd),
            Opcode::QUERY_PAGES => lifecycle.query_pages(cmd),
            Opcode::MANAGE_PAGES => lifecycle.manage_pages(cmd, bus),
            Opcode::QUERY_ADAPTER => lifecycle::query_adapter(cmd),
            Opcode::ACCESS_REG => registers.access(cmd, port, &mut counters.port, bus, eqs),

            Opcode::QUERY_VPORT_STATE => vport::query_state(cmd, port),
            Opcode::QUERY_NIC_VPORT_CONTEXT => vport.query_nic_context(cmd, port, adapter),
            Opcode::MODIFY_NIC_VPORT_CONTEXT => vport.modify_nic_context(cmd, adapter),
            Opcode::QUERY_HCA_VPORT_CONTEXT => vport.query_hca_context(cmd, port),
            Opcode::MODIFY_HCA_VPORT_CONTEXT => vport.modify_hca_context(cmd, port),
            Opcode::QUERY_HCA_VPORT_PKEY => vport::query_pkey(cmd),
            Opcode::QUERY_HCA_VPORT_GID => vport::query_gid(cmd, port),
            Opcode::QUERY_VPORT_COUNTER => counters.vport.query(cmd),
            Opcode::QUERY_VNIC_ENV => counters.vnic.query(cmd),
            Opcode::QUERY_CONG_STATISTICS => counters.congestion.query(cmd),
            Opcode::ALLOC_Q_COUNTER => counters.sets.allocate(cmd, objects),
            Opcode::QUERY_Q_COUNTER => counters.sets.query(cmd, objects),
            Opcode::DEALLOC_Q_COUNTER => counters.sets.deallocate(cmd, objects),

            crate::replay::OPCODE => self.ethernet.control_replay(cmd),
            Opcode::ALLOC_TRANSPORT_DOMAIN => cmd.create_stateless(objects, Kind::TransportDomain),
            Opcode::DEALLOC_TRANSPORT_DOMAIN => cmd.destroy_stateless(objects, Kind::TransportDomain),
            Opcode::CREATE_TIS => interfaces.create_tis(cmd, objects, port),
            Opcode::MODIFY_TIS => interfaces.modify_tis(cmd, objects, port),
            Opcode::QUERY_TIS => interfaces.query_tis(cmd, objects),
            Opcode::DESTROY_TIS => interfaces.destroy_tis(cmd, objects),
            Opcode::CREATE_SQ => sqs.create(cmd, objects, memory, interfaces, config, adapter),
            Opcode::MODIFY_SQ => self.ethernet_engine().modify_sq(cmd),
            Opcode::QUERY_SQ => sqs.query(cmd, objects),
            Opcode::DESTROY_SQ => sqs.destroy(cmd, objects),
            Opcode::CREATE_RQ => rqs.create(cmd, objects, memory, config, adapter),
            Opcode::MODIFY_RQ => self.ethernet_engine().modify_rq(cmd),
            Opcode::QUERY_RQ => rqs.query(cmd, objects, bus),
            Opcode::DESTROY_RQ => rqs.destroy(cmd, objects),
            Opcode::CREATE_RQT => interfaces.create_rqt(cmd, objects, adapter),
            Opcode::MODIFY_RQT => interfaces.modify_rqt(cmd, objects, adapter),
            Opcode::QUERY_RQT => interfaces.query_rqt(cmd, objects),
            Opcode::DESTROY_RQT => interfaces.destroy_rqt(cmd, objects),
            Opcode::CREATE_TIR => interfaces.create_tir(cmd, objects),
            Opcode::MODIFY_TIR => interfaces.modify_tir(cmd, objects),
            Opcode::QUERY_TIR => interfaces.query_tir(cmd, objects),
            Opcode::DESTROY_TIR => interfaces.destroy_tir(cmd, objects),
            Opcode::CREATE_FLOW_TABLE => flows.create_table(cmd, objects, adapter),
            Opcode::MODIFY_FLOW_TABLE => flows.modify_table(cmd, objects, adapter),
            Opcode::QUERY_FLOW_TABLE => flows.query_table(cmd, objects),
            Opcode::DESTROY_FLOW_TABLE => flows.destroy_table(cmd, objects),
            Opcode::SET_FLOW_TABLE_ROOT => flows.set_root(cmd, objects),
            Opcode::CREATE_FLOW_GROUP => flows.create_group(cmd, objects, adapter),
            Opcode::DESTROY_FLOW_GROUP => flows.destroy_group(cmd, objects),
            Opcode::SET_FLOW_TABLE_ENTRY => flows.set_entry(cmd, objects, adapter),
            Opcode::DELETE_FLOW_TABLE_ENTRY => flows.delete_entry(cmd, objects),
            Opcode::ALLOC_FLOW_COUNTER => flows.counters.allocate(cmd, objects),
            Opcode::QUERY_FLOW_COUNTER => flows.counters.query(cmd, objects, adapter),
            Opcode::DEALLOC_FLOW_COUNTER => flows.counters.deallocate(cmd, objects),

            _ => Err(NOT_MODELLED),
        }
    }
}
