//! Which handler each command goes to.

use prm_layouts::values::Opcode;

use super::Device;
use super::command::{Command, NOT_MODELLED};
use super::function::{lifecycle, uctx, vport};
use super::injected;
use super::objects::Kind;
use super::transport::xrc;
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

    fn dispatch(&mut self, cmd: &mut Command) -> Outcome {
        match cmd.opcode {
            Opcode::NOP => Ok(()),
            Opcode::QUERY_HCA_CAP => self.caps.query(cmd),
            Opcode::SET_HCA_CAP => self.caps.set(cmd),
            Opcode::QUERY_ROCE_ADDRESS => self.port.query_roce_address(cmd),
            Opcode::SET_ROCE_ADDRESS => self.port.set_roce_address(cmd),

            Opcode::CREATE_UCTX => uctx::create(cmd, &mut self.objects, self.config.devx),
            Opcode::DESTROY_UCTX => cmd.destroy_stateless(&mut self.objects, Kind::Uctx),
            Opcode::ALLOC_PD => cmd.create_stateless(&mut self.objects, Kind::Pd),
            Opcode::DEALLOC_PD => cmd.destroy_stateless(&mut self.objects, Kind::Pd),
            Opcode::ALLOC_UAR => cmd.create_stateless(&mut self.objects, Kind::Uar),
            Opcode::DEALLOC_UAR => cmd.destroy_stateless(&mut self.objects, Kind::Uar),

            Opcode::CREATE_UMEM => self.memory.create_umem(cmd, &mut self.objects),
            Opcode::DESTROY_UMEM => self.memory.destroy_umem(cmd, &mut self.objects),
            Opcode::CREATE_MKEY => self.memory.create_mkey(cmd, &mut self.objects, &self.memic),
            Opcode::QUERY_MKEY => self.memory.query_mkey(cmd, &self.objects),
            Opcode::DESTROY_MKEY => self.memory.destroy_mkey(cmd, &mut self.objects),
            Opcode::ALLOC_MEMIC => self.memic.allocate(cmd),
            Opcode::MODIFY_MEMIC => self.memic.modify(cmd),
            Opcode::DEALLOC_MEMIC => self.memic.deallocate(cmd),

            Opcode::CREATE_EQ => self.eqs.create(cmd, &mut self.objects, &self.memory),
            Opcode::QUERY_EQ => self.eqs.query(cmd, &self.objects),
            Opcode::DESTROY_EQ => self.eqs.destroy(cmd, &mut self.objects),
            Opcode::CREATE_CQ => self.cqs.create(cmd, &mut self.objects, &self.memory, &*self.platform.bus),
            Opcode::MODIFY_CQ => self.cqs.modify(cmd, &self.objects, &self.memory, &*self.platform.bus),
            Opcode::QUERY_CQ => self.cqs.query(cmd, &self.objects, &*self.platform.bus),
            Opcode::DESTROY_CQ => self.cqs.destroy(cmd, &mut self.objects),
            Opcode::CREATE_RMP => self.transports.srqs.create(cmd, &mut self.objects, &self.memory),
            Opcode::MODIFY_RMP => self.transports.srqs.modify(cmd, &self.objects),
            Opcode::QUERY_RMP => self.transports.srqs.query(cmd, &self.objects, &*self.platform.bus),
            Opcode::DESTROY_RMP => self.transports.srqs.destroy(cmd, &mut self.objects),

            Opcode::CREATE_QP => self.transports.qps.create(cmd, &mut self.objects, &self.memory, &self.cqs),
            Opcode::RST2INIT_QP
            | Opcode::INIT2INIT_QP
            | Opcode::INIT2RTR_QP
            | Opcode::RTR2RTS_QP
            | Opcode::RTS2RTS_QP
            | Opcode::SQERR2RTS_QP
            | Opcode::_2ERR_QP
            | Opcode::_2RST_QP => self.transport_engine().modify_qp(cmd),
            Opcode::QUERY_QP => self.transports.qps.query(cmd, &self.objects, &*self.platform.bus),
            Opcode::DESTROY_QP => self.transports.qps.destroy(cmd, &mut self.objects),
            Opcode::CREATE_DCT => self.transports.dcts.create(cmd, &mut self.objects, &self.cqs, &self.port),
            Opcode::ARM_DCT_FOR_KEY_VIOLATION => self.transports.dcts.arm(cmd, &self.objects),
            Opcode::DRAIN_DCT => self.transport_engine().drain_dct(cmd),
            Opcode::QUERY_DCT => self.transports.dcts.query(cmd, &self.objects),
            Opcode::DESTROY_DCT => self.transports.dcts.destroy(cmd, &mut self.objects),

            Opcode::ENABLE_HCA => {
                self.function.lifecycle.enable_hca(cmd).map(|()| self.reset_but_lifecycle())
            }
            Opcode::DISABLE_HCA => {
                self.function.lifecycle.disable_hca(cmd).map(|()| self.reset_but_lifecycle())
            }
            Opcode::INIT_HCA => self.function.lifecycle.init_hca(),
            Opcode::TEARDOWN_HCA => {
                self.function.lifecycle.teardown_hca(cmd).map(|()| self.reset_but_lifecycle())
            }
            Opcode::QUERY_ISSI => self.function.lifecycle.query_issi(cmd),
            Opcode::SET_ISSI => self.function.lifecycle.set_issi(cmd),
            Opcode::QUERY_PAGES => self.function.lifecycle.query_pages(cmd),
            Opcode::MANAGE_PAGES => self.function.lifecycle.manage_pages(cmd, &*self.platform.bus),
            Opcode::QUERY_ADAPTER => lifecycle::query_adapter(cmd),
            Opcode::ACCESS_REG => self.function.registers.access(
                cmd,
                &mut self.port,
                &mut self.function.counters,
                &mut *self.platform.bus,
                &mut self.eqs,
            ),

            Opcode::QUERY_VPORT_STATE => vport::query_state(cmd, &self.port),
            Opcode::QUERY_NIC_VPORT_CONTEXT => self.function.vport.query_nic_context(cmd, &self.port),
            Opcode::MODIFY_NIC_VPORT_CONTEXT => self.function.vport.modify_nic_context(cmd),
            Opcode::QUERY_HCA_VPORT_CONTEXT => self.function.vport.query_hca_context(cmd, &self.port),
            Opcode::QUERY_HCA_VPORT_PKEY => vport::query_pkey(cmd),
            Opcode::QUERY_HCA_VPORT_GID => vport::query_gid(cmd, &self.port),
            Opcode::QUERY_VPORT_COUNTER => self.function.counters.query_vport_counter(cmd),
            Opcode::ALLOC_Q_COUNTER => self.function.counters.alloc_q_counter(cmd, &mut self.objects),
            Opcode::QUERY_Q_COUNTER => self.function.counters.query_q_counter(cmd, &self.objects),
            Opcode::DEALLOC_Q_COUNTER => self.function.counters.dealloc_q_counter(cmd, &mut self.objects),
            Opcode::ALLOC_XRCD => cmd.create_stateless(&mut self.objects, Kind::XrcDomain),
            Opcode::DEALLOC_XRCD => cmd.destroy_stateless(&mut self.objects, Kind::XrcDomain),
            Opcode::CREATE_XRC_SRQ => xrc::create_srq(cmd, &mut self.objects, &self.memory),
            Opcode::DESTROY_XRC_SRQ => cmd.destroy_stateless(&mut self.objects, Kind::XrcSrq),

            crate::replay::OPCODE => self.control_replay(cmd),
            Opcode::ALLOC_TRANSPORT_DOMAIN => cmd.create_stateless(&mut self.objects, Kind::TransportDomain),
            Opcode::DEALLOC_TRANSPORT_DOMAIN => {
                cmd.destroy_stateless(&mut self.objects, Kind::TransportDomain)
            }
            Opcode::CREATE_TIS => self.create_tis(cmd),
            Opcode::QUERY_TIS => self.query_tis(cmd),
            Opcode::DESTROY_TIS => self.destroy_tis(cmd),
            Opcode::CREATE_SQ => self.create_sq(cmd),
            Opcode::MODIFY_SQ => self.modify_sq(cmd),
            Opcode::QUERY_SQ => self.query_sq(cmd),
            Opcode::DESTROY_SQ => self.destroy_sq(cmd),
            Opcode::CREATE_RQ => self.create_rq(cmd),
            Opcode::MODIFY_RQ => self.modify_rq(cmd),
            Opcode::QUERY_RQ => self.query_rq(cmd),
            Opcode::DESTROY_RQ => self.destroy_rq(cmd),
            Opcode::CREATE_RQT => self.create_rqt(cmd),
            Opcode::MODIFY_RQT => self.modify_rqt(cmd),
            Opcode::QUERY_RQT => self.query_rqt(cmd),
            Opcode::DESTROY_RQT => self.destroy_rqt(cmd),
            Opcode::CREATE_TIR => self.create_tir(cmd),
            Opcode::MODIFY_TIR => self.modify_tir(cmd),
            Opcode::QUERY_TIR => self.query_tir(cmd),
            Opcode::DESTROY_TIR => self.destroy_tir(cmd),
            Opcode::CREATE_FLOW_TABLE => self.create_flow_table(cmd),
            Opcode::MODIFY_FLOW_TABLE => self.modify_flow_table(cmd),
            Opcode::QUERY_FLOW_TABLE => self.query_flow_table(cmd),
            Opcode::DESTROY_FLOW_TABLE => self.destroy_flow_table(cmd),
            Opcode::SET_FLOW_TABLE_ROOT => self.set_flow_table_root(cmd),
            Opcode::CREATE_FLOW_GROUP => self.create_flow_group(cmd),
            Opcode::DESTROY_FLOW_GROUP => self.destroy_flow_group(cmd),
            Opcode::SET_FLOW_TABLE_ENTRY => self.set_flow_table_entry(cmd),
            Opcode::DELETE_FLOW_TABLE_ENTRY => self.delete_flow_table_entry(cmd),

            _ => Err(NOT_MODELLED),
        }
    }
}
