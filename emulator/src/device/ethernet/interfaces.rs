//! Transport interfaces: the TIS that frames leave by, and the TIR and indirection table that they arrive by.

use prm_layouts::WithList;
use prm_layouts::ifc::{
    CreateRqtIn, CreateTirIn, CreateTisIn, ModifyRqtIn, ModifyTirIn, ModifyTisIn, QueryRqtOut, QueryTirOut,
    QueryTisOut, RqNum, Tirc, Tisc,
};
use prm_layouts::values::{Dispatch, HashFunction, hash_field, self_loopback};

use super::hash::{Hash, hash};
use super::headers::Headers;
use crate::description::Description;
use crate::device::command::Command;
use crate::device::objects::{Kind, Objects, Reference};
use crate::device::port::Port;
use crate::device::table::Table;
use crate::syndrome::{Outcome, refusals, require};

refusals! {
    TIS_FEATURE = 0x8501, BAD_PARAM, "the TIS asks for TLS or an underlay QP, neither of which is advertised";
    TIR_FEATURE = 0x8502, BAD_PARAM, "the TIR asks for TLS, LRO or tunnel offloads, none of which is advertised";
    DISPATCH = 0x8503, BAD_PARAM, "disp_type is neither direct nor indirect, or a direct TIR has a hash function";
    HASH = 0x8504, BAD_PARAM, "the TIR's hash is not Toeplitz over addresses and ports";
    TABLE_SIZE = 0x8505, BAD_PARAM, "rqt_actual_size is not a power of two within rqt_max_size and log_max_rqt_size";
    SHORT_LIST = 0x8506, BAD_INP_LEN, "the list of queues is shorter than rqt_actual_size";
    NOTHING_SELECTED = 0x8507, BAD_PARAM, "the bitmask does not select the list of queues";
}

pub(super) const LOG_MAX_TABLE_SIZE: u8 = 11;

#[derive(Debug, Default)]
pub(in crate::device) struct Interfaces {
    tises: Table<Tisc>,
    tirs: Table<Tirc>,
    indirection_tables: Table<IndirectionTable>,
}

#[derive(Debug)]
struct IndirectionTable {
    capacity: u16,
    queues: Vec<u32>,
}

impl IndirectionTable {
    fn new(capacity: u16, size: u16, list: &[RqNum], adapter: &Description) -> Outcome<Self> {
        require(
            size.is_power_of_two() && size <= capacity && capacity <= 1 << adapter.general.log_max_rqt_size(),
            TABLE_SIZE,
        )?;
        let queues = list.get(..size.into()).ok_or(SHORT_LIST)?.iter().map(RqNum::rq_num).collect();
        Ok(Self { capacity, queues })
    }

    fn uses(&self) -> Vec<Reference> {
        self.queues.iter().map(|&rqn| (Kind::Rq, rqn)).collect()
    }
}

/// Checks a TIR's context, and returns what it dispatches to.
fn check_tir(context: &Tirc) -> Outcome<Reference> {
    require(
        !context.tls_en() && !context.tunneled_offload_en() && context.packet_merge_mask() == 0,
        TIR_FEATURE,
    )?;
    // Linux's Ethernet driver hashes on the SPI too. No frame here is parsed that far, so it adds nothing.
    let known_fields = context.rx_hash_field_selector_outer().selected_fields() < hash_field::IPSEC_SPI << 1;
    match (context.disp_type(), context.rx_hash_fn()) {
        (Dispatch::DIRECT, HashFunction::NONE) => Ok((Kind::Rq, context.inline_rqn())),
        (Dispatch::INDIRECT, function) => {
            require(function <= HashFunction::TOEPLITZ && known_fields, HASH)?;
            // With no field to hash, as in Linux's TIRs for one channel, the function makes no difference.
            let hashes = context.rx_hash_field_selector_outer().selected_fields() != 0;
            require(function != HashFunction::INVERTED_XOR8 || !hashes, HASH)?;
            Ok((Kind::Rqt, context.indirect_table()))
        }
        _ => Err(DISPATCH),
    }
}

impl Interfaces {
    /// The transport domain of a TIS.
    pub(super) fn domain_of(&self, tisn: u32) -> Outcome<u32> {
        Ok(self.tises.get(tisn).ok_or(Kind::Tis.missing())?.transport_domain())
    }

    /// The RQ that a TIR picks for a frame, and the frame's hash. `sender` is the transport domain of a frame that
    /// is looped back.
    pub(super) fn pick_rq(&self, tirn: u32, headers: &Headers, sender: Option<u32>) -> Option<(u32, Hash)> {
        let tir = self.tirs.get(tirn)?;
        let kind = if headers.is_multicast() { self_loopback::MULTICAST } else { self_loopback::UNICAST };
        // Despite its name, a bit of this field lets such frames in: Linux and DPDK set it for loopback.
        if tir.self_lb_block() & kind == 0 && sender == Some(tir.transport_domain()) {
            return None;
        }
        let hash = hash(tir, headers);
        let rqn = if tir.disp_type() == Dispatch::DIRECT {
            tir.inline_rqn()
        } else {
            let queues = &self.indirection_tables.get(tir.indirect_table())?.queues;
            queues[hash.value as usize % queues.len()]
        };
        Some((rqn, hash))
    }

    pub(crate) fn create_tis(&mut self, cmd: &mut Command, objects: &mut Objects, port: &Port) -> Outcome {
        let context = *cmd.input::<CreateTisIn>()?.ctx();
        require(!context.tls_en() && context.underlay_qpn() == 0, TIS_FEATURE)?;
        port.check_affinity(context.lag_tx_port_affinity())?;
        let tisn =
            objects.create(Kind::Tis, cmd.uid, &[(Kind::TransportDomain, context.transport_domain())])?;
        self.tises.insert(tisn, context);
        cmd.reply_number(tisn)
    }

    pub(crate) fn modify_tis(&mut self, cmd: &mut Command, objects: &Objects, port: &Port) -> Outcome {
        let (input, tisn) = (cmd.input::<ModifyTisIn>()?, cmd.named_object(objects, Kind::Tis)?);
        let context = self.tises.get_mut(tisn).ok_or(Kind::Tis.missing())?;
        let (selected, wanted) = (input.bitmask(), input.ctx());
        if selected.lag_tx_port_affinity() {
            port.check_affinity(wanted.lag_tx_port_affinity())?;
            context.set_lag_tx_port_affinity(wanted.lag_tx_port_affinity())?;
        }
        if selected.strict_lag_tx_port_affinity() {
            context.set_strict_lag_tx_port_affinity(wanted.strict_lag_tx_port_affinity());
        }
        if selected.prio() {
            context.set_prio(wanted.prio())?;
        }
        Ok(())
    }

    pub(crate) fn query_tis(&self, cmd: &mut Command, objects: &Objects) -> Outcome {
        let tisn = cmd.named_object(objects, Kind::Tis)?;
        *cmd.output::<QueryTisOut>()?.tis_context_mut() = *self.tises.get(tisn).ok_or(Kind::Tis.missing())?;
        Ok(())
    }

    pub(crate) fn destroy_tis(&mut self, cmd: &mut Command, objects: &mut Objects) -> Outcome {
        cmd.destroy_object(objects, Kind::Tis).map(|tisn| self.tises.remove(tisn))
    }

    pub(crate) fn create_tir(&mut self, cmd: &mut Command, objects: &mut Objects) -> Outcome {
        let context = *cmd.input::<CreateTirIn>()?.ctx();
        let mut uses = vec![check_tir(&context)?];
        // rdma-core's tests leave the domain 0 on real firmware.
        uses.extend(
            Some((Kind::TransportDomain, context.transport_domain())).filter(|&(_, domain)| domain != 0),
        );
        let tirn = objects.create(Kind::Tir, cmd.uid, &uses)?;
        self.tirs.insert(tirn, context);
        cmd.reply_number(tirn)
    }

    pub(crate) fn modify_tir(&mut self, cmd: &mut Command, objects: &Objects) -> Outcome {
        let input = cmd.input::<ModifyTirIn>()?;
        objects.check(Kind::Tir, input.tirn(), cmd.uid)?;
        let stored = self.tirs.get_mut(input.tirn()).ok_or(Kind::Tir.missing())?;
        let (mut context, select, new) = (*stored, input.bitmask(), input.ctx());
        if select.self_lb_en() {
            context.set_self_lb_block(new.self_lb_block())?;
        }
        if select.packet_merge() {
            context.set_packet_merge_mask(new.packet_merge_mask())?;
        }
        if select.hash() {
            context.set_rx_hash_fn(new.rx_hash_fn())?.set_rx_hash_symmetric(new.rx_hash_symmetric());
            *context.rx_hash_toeplitz_key_mut() = *new.rx_hash_toeplitz_key();
            *context.rx_hash_field_selector_outer_mut() = *new.rx_hash_field_selector_outer();
        }
        check_tir(&context).map(|_| *stored = context)
    }

    pub(crate) fn query_tir(&self, cmd: &mut Command, objects: &Objects) -> Outcome {
        let tirn = cmd.named_object(objects, Kind::Tir)?;
        *cmd.output::<QueryTirOut>()?.tir_context_mut() = *self.tirs.get(tirn).ok_or(Kind::Tir.missing())?;
        Ok(())
    }

    pub(crate) fn destroy_tir(&mut self, cmd: &mut Command, objects: &mut Objects) -> Outcome {
        cmd.destroy_object(objects, Kind::Tir).map(|tirn| self.tirs.remove(tirn))
    }

    pub(crate) fn create_rqt(
        &mut self,
        cmd: &mut Command,
        objects: &mut Objects,
        adapter: &Description,
    ) -> Outcome {
        let context = cmd.input::<CreateRqtIn>()?.rqt_context();
        let table = IndirectionTable::new(
            context.rqt_max_size(),
            context.rqt_actual_size(),
            cmd.list::<CreateRqtIn>(),
            adapter,
        )?;
        let rqtn = objects.create(Kind::Rqt, cmd.uid, &table.uses())?;
        self.indirection_tables.insert(rqtn, table);
        cmd.reply_number(rqtn)
    }

    pub(crate) fn modify_rqt(
        &mut self,
        cmd: &mut Command,
        objects: &mut Objects,
        adapter: &Description,
    ) -> Outcome {
        let input = cmd.input::<ModifyRqtIn>()?;
        objects.check(Kind::Rqt, input.rqtn(), cmd.uid)?;
        require(input.bitmask().rqn_list(), NOTHING_SELECTED)?;
        let stored = self.indirection_tables.get_mut(input.rqtn()).ok_or(Kind::Rqt.missing())?;
        let table = IndirectionTable::new(
            stored.capacity,
            input.ctx().rqt_actual_size(),
            cmd.list::<ModifyRqtIn>(),
            adapter,
        )?;
        objects.replace_uses(Kind::Rqt, input.rqtn(), cmd.uid, &table.uses()).map(|()| *stored = table)
    }

    pub(crate) fn query_rqt(&self, cmd: &mut Command, objects: &Objects) -> Outcome {
        let rqtn = cmd.named_object(objects, Kind::Rqt)?;
        let table = self.indirection_tables.get(rqtn).ok_or(Kind::Rqt.missing())?;
        let context = cmd.output::<QueryRqtOut>()?.rqt_context_mut();
        context.set_rqt_max_size(table.capacity).set_rqt_actual_size(table.queues.len() as u16);
        for (slot, &rqn) in QueryRqtOut::list_mut(cmd.output_bytes()).iter_mut().zip(&table.queues) {
            slot.set_rq_num(rqn)?;
        }
        Ok(())
    }

    pub(crate) fn destroy_rqt(&mut self, cmd: &mut Command, objects: &mut Objects) -> Outcome {
        cmd.destroy_object(objects, Kind::Rqt).map(|rqtn| self.indirection_tables.remove(rqtn))
    }
}
