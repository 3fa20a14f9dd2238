//! Records of send WQEs.

use prm_layouts::Layout;
use prm_layouts::values::{CompletionMode, WqeOpcode};
use prm_layouts::wqe::{
    AddressVector, AtomicSegment, BLOCK, ControlSegment, DataSegment, EthernetSegment, InlineHeader,
    RemoteSegment, UNIT,
};
use serde_json::json;

use super::message::{EthernetWqe, Subject};
use super::record::{Kind, Record, wide};
use crate::hex::Dump;
use crate::request::padded;

/// Whether bytes that no header describes are one WQE.
pub(super) fn looks_like_wqe(bytes: &[u8]) -> bool {
    let control: ControlSegment = padded(bytes);
    let size = usize::from(control.ds()) * UNIT;
    let fills_dump = (size..=size.next_multiple_of(BLOCK)).contains(&bytes.len());
    size > UNIT
        && fills_dump
        && control.qpn().get() != 0
        && control.opcode() != WqeOpcode::NOP
        && control.opcode().name().is_some()
}

/// `subject` is what the dump's header says, if it has one.
pub(super) fn from_dump(dump: &mut Dump, subject: Option<Subject>) -> Option<Record> {
    let control: ControlSegment = padded(&dump.bytes);
    let (size, length) = (usize::from(control.ds()) * UNIT, dump.bytes.len());
    let has_more = size > 0 && dump.bytes.iter().skip(size).any(|&byte| byte != 0);
    let announced = if let Some(Subject::Wqe(announced)) = subject { announced } else { None };
    // libmlx5 logs a WQE's own bytes and no others. A piece of a ring goes on with what earlier WQEs have left.
    let is_piece =
        length > size && length.is_multiple_of(UNIT) && !(has_more && subject == Some(Subject::Wqe(None)));
    match announced {
        Some(announced) => dump.expect_length(announced.length.max(UNIT), "this WQE"),
        None if !is_piece => dump.expect_length(size.max(UNIT), "this WQE"),
        None if has_more => {
            let fault = format!("the dump has {length} bytes, but this WQE has {size}: the rest is left out");
            dump.complain(dump.first_line(), fault);
        }
        None => {}
    }
    if !dump.holds(0..ControlSegment::SIZE) {
        return None;
    }
    let (opcode, qpn, index) = (control.opcode(), control.qpn().get(), control.wqe_index());
    let mut record = Record::new(Kind::Wqe);
    record.set_named("wqe_opcode", opcode.0, opcode.name()).set("opmod", control.opmod());
    record.set("wqe_index", index).set("qpn", qpn).set("ds", control.ds());
    let flags = ControlSegment::INFO.field("fence_mode").map(|field| dump.bytes[field.offset / 8]);
    record.set("fm_ce_se", flags).set("imm", control.imm());

    let contradiction = match announced {
        Some(EthernetWqe { ring_blocks, index: slot, .. })
            if u32::from(index).checked_rem(ring_blocks) != slot.checked_rem(ring_blocks) =>
        {
            Some(format!("it says that it is WQE {index}, but it lies in slot {slot}"))
        }
        _ if size == 0 => Some("its size is 0".into()),
        _ if opcode.name().is_none() => Some(format!("its opcode, {opcode}, is unknown")),
        _ => None,
    };
    record.set("consistent", contradiction.is_none());
    record.explanation = match contradiction {
        Some(why) => format!(
            "this is not a valid WQE: {why}\ntry: look for two threads posting to one queue, or a write over the ring"
        ),
        None => {
            let signalled =
                if control.completion_mode() >= CompletionMode::ALWAYS { "signalled" } else { "unsignalled" };
            let mut segments = Segments { dump, at: UNIT, end: size, told: String::new() };
            segments.read(opcode, announced.is_some(), &mut record);
            format!("{opcode} on QP {qpn:#x} (WQE {index}), {signalled}{}", segments.told)
        }
    };
    Some(record)
}

/// A walk over the segments after the control segment, as far as they are sound.
struct Segments<'a> {
    dump: &'a Dump,
    at: usize,
    end: usize,
    told: String,
}

impl Segments<'_> {
    fn peek<L: Layout>(&self) -> Option<L> {
        let end = self.at + L::SIZE;
        (end <= self.end && self.dump.holds(self.at..end)).then(|| padded(&self.dump.bytes[self.at..]))
    }

    fn take<L: Layout>(&mut self) -> Option<L> {
        self.peek().inspect(|_| self.at += L::SIZE)
    }

    fn read(&mut self, opcode: WqeOpcode, ethernet: bool, record: &mut Record) -> Option<()> {
        let (remote, atomic) = match opcode {
            WqeOpcode::SEND
            | WqeOpcode::SEND_IMM
            | WqeOpcode::SEND_INVAL
            | WqeOpcode::TSO
            | WqeOpcode::ENHANCED_MPSW => (false, false),
            WqeOpcode::RDMA_WRITE | WqeOpcode::RDMA_WRITE_IMM | WqeOpcode::RDMA_READ => (true, false),
            WqeOpcode::ATOMIC_CS | WqeOpcode::ATOMIC_FA => (true, true),
            _ => return None,
        };
        // A WQE does not name its transport. A send that starts with an empty data segment is Ethernet's.
        let starts_empty = opcode == WqeOpcode::SEND && self.peek::<DataSegment>()?.byte_count() == 0;
        let only_ethernet = matches!(opcode, WqeOpcode::TSO | WqeOpcode::ENHANCED_MPSW);
        if !remote && (ethernet || only_ethernet || starts_empty) {
            let segment: EthernetSegment = self.take()?;
            let inlined = usize::from(segment.inline_hdr_sz());
            record.set("transport", "eth").set("inline_hdr_sz", inlined).set("mss", segment.mss());
            self.told += &format!("\nEthernet: {inlined} bytes of header inline");
            self.at += inlined.saturating_sub(segment.inline_hdr_start().len()).next_multiple_of(UNIT);
        } else if let Some(vector) =
            self.peek::<AddressVector>().filter(|vector| vector.ext() && vector.rlid() != 0)
        {
            self.at += AddressVector::SIZE;
            record
                .set("transport", "datagram")
                .set("remote_qpn", vector.dqp_dct().get())
                .set("rlid", vector.rlid());
            self.told += &format!("\nto: QP or DC target {:#x}", vector.dqp_dct().get());
        }
        if remote {
            let segment: RemoteSegment = self.take()?;
            record.set("raddr", wide(segment.raddr())).set("rkey", segment.rkey().get());
            self.told +=
                &format!("\nremote: address {:#x}, rkey {:#x}", segment.raddr(), segment.rkey().get());
        }
        if atomic {
            let segment: AtomicSegment = self.take()?;
            record.set("swap_add", wide(segment.swap_add())).set("compare", wide(segment.compare()));
        }
        let data: Vec<_> = std::iter::from_fn(|| self.data()).collect();
        record.set("data", data);
        Some(())
    }

    fn data(&mut self) -> Option<serde_json::Value> {
        let offset = self.at;
        let header: InlineHeader = self.peek()?;
        if header.is_inline() {
            self.at += (InlineHeader::SIZE + header.byte_count() as usize).next_multiple_of(UNIT);
            let overruns = if self.at > self.end { ", which is more than the WQE holds" } else { "" };
            self.told += &format!("\ndata: {} bytes inline{overruns}", header.byte_count());
            return Some(json!({"offset": offset, "byte_count": header.byte_count(), "inline": true}));
        }
        let segment: DataSegment = self.take()?;
        let (count, lkey, address) = (segment.byte_count(), segment.lkey().get(), segment.addr());
        let length =
            if count == 0 { "a count of 0, which means 2 GiB,".into() } else { format!("{count} bytes") };
        self.told += &format!("\ndata: {length} at {address:#x}, lkey {lkey:#x}");
        Some(json!({"offset": offset, "byte_count": count, "lkey": lkey, "addr": wide(address)}))
    }
}
