//! What a send WQE asks for.

use prm_layouts::values::{WqeOpcode, atomic_operation};
use prm_layouts::wqe::{
    AddressVector, AtomicSegment, MAX_READ_UNITS, MMO_DMA_OPMOD, MaskedAtomic32Segment, MmoSegment,
    RemoteSegment, UNIT, XrcSegment, masked_atomic_opmod,
};

use super::service_type::ServiceType;
use crate::description::Description;
use crate::device::fault::Fault;
use crate::device::transport::caps::atomic_sizes;
use crate::device::wqe::{Segments, SgList, Wqe};
use crate::syndrome::require;
use crate::wire::packet::{Atomic, Extra, Remote, WideAtomic};

/// The widths in bytes of the masked atomics that span several words.
const WIDE_OPERANDS: [usize; 2] = [16, 32];

const OPCODE: Fault =
    Fault::operation("the WQE's opcode is not modelled, or not allowed on this type of queue pair");
const OPMOD: Fault = Fault::operation("the WQE's opmod does not go with its opcode");
const COMPACT: Fault =
    Fault::operation("the address vector lacks bit 31 of dqp_dct, and compact ones are not offered");
const DC_SIZE: Fault = Fault::operation("the WQE is larger than max_wqe_sz_sq_dc");
const SIZE: Fault = Fault::operation("the WQE is larger than max_wqe_sz_sq");
const NO_ATOMIC: Fault = Fault::operation(
    "the atomic operation or its width is not in atomic_operations, atomic_size_qp or atomic_size_dc",
);
const READ_SIZE: Fault = Fault::operation("the WQE of a READ is larger than 512 bytes");
const ATOMIC_LENGTH: Fault =
    Fault::length("an atomic operation's buffer must be exactly as wide as its operand");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    /// Sends nothing, and is done as soon as it has started.
    Local,
    /// Sends nothing, and like a READ is done later.
    Copy,
    Send(Extra),
    Write(Remote, Extra),
    Read(Remote),
    Atomic(Remote, Atomic),
}

impl Action {
    /// Whether it writes to local memory, so that a fence waits for it.
    pub(super) fn fetches(self) -> bool {
        matches!(self, Self::Read(_) | Self::Atomic(..) | Self::Copy)
    }

    pub(super) fn sends(self) -> bool {
        !matches!(self, Self::Local | Self::Copy)
    }
}

#[derive(Debug)]
pub(super) struct Request<'a> {
    pub(super) action: Action,
    pub(super) vector: Option<&'a AddressVector>,
    /// On XRC, the peer's shared receive queue.
    pub(super) srq: Option<u32>,
    /// The data segments.
    pub(super) list: &'a [u8],
    pub(super) length: usize,
}

impl<'a> Request<'a> {
    pub(super) fn parse(
        wqe: &'a Wqe,
        service_type: ServiceType,
        adapter: &Description,
    ) -> Result<Self, Fault> {
        require(wqe.size() <= adapter.general.max_wqe_sz_sq().into(), SIZE)?;
        let (control, mut segments) = (&wqe.control, wqe.segments());
        let opcode = control.opcode();
        let local = |action, list| Ok(Self { action, vector: None, srq: None, list, length: 0 });
        match opcode {
            WqeOpcode::NOP | WqeOpcode::UMR | WqeOpcode::SET_PSV => return local(Action::Local, &[]),
            WqeOpcode::WAIT | WqeOpcode::SEND_ENABLE | WqeOpcode::RECV_ENABLE => {
                return require(control.opmod() == 0, OPMOD).and(local(Action::Local, &[]));
            }
            WqeOpcode::DUMP => {
                return require(control.opmod() == 0, OPMOD).and(local(Action::Local, segments.0));
            }
            WqeOpcode::MMO if service_type.is_reliable() => {
                require(control.opmod() == MMO_DMA_OPMOD, OPMOD)?;
                segments.take::<MmoSegment>()?;
                return local(Action::Copy, segments.0);
            }
            _ => {}
        }
        require(service_type.allows(opcode), OPCODE)?;
        require(
            !service_type.is_dc_initiator() || wqe.size() <= adapter.general.max_wqe_sz_sq_dc().into(),
            DC_SIZE,
        )?;
        require(opcode != WqeOpcode::RDMA_READ || wqe.size() <= MAX_READ_UNITS * UNIT, READ_SIZE)?;
        let vector = if service_type.is_connected() { None } else { Some(segments.take::<AddressVector>()?) };
        require(vector.is_none_or(AddressVector::ext), COMPACT)?;
        let srq = service_type.is_xrc().then(|| segments.take::<XrcSegment>()).transpose()?;
        let srq = srq.map(|segment| segment.xrc_srqn().get());

        let immediate = Extra::Immediate(control.imm());
        let mut action = match opcode {
            WqeOpcode::SEND => Action::Send(Extra::None),
            WqeOpcode::SEND_IMM => Action::Send(immediate),
            WqeOpcode::SEND_INVAL => Action::Send(Extra::Invalidate(control.imm())),
            WqeOpcode::RDMA_WRITE => Action::Write(remote(&mut segments)?, Extra::None),
            WqeOpcode::RDMA_WRITE_IMM => Action::Write(remote(&mut segments)?, immediate),
            WqeOpcode::RDMA_READ => Action::Read(remote(&mut segments)?),
            WqeOpcode::ATOMIC_CS
            | WqeOpcode::ATOMIC_FA
            | WqeOpcode::ATOMIC_MASKED_CS
            | WqeOpcode::ATOMIC_MASKED_FA => {
                let target = remote(&mut segments)?;
                let (length, atomic) = atomic(opcode, control.opmod(), &mut segments)?;
                let sizes = u32::from(atomic_sizes(adapter, service_type.is_dc_initiator()));
                require(
                    adapter.atomic.atomic_operations() & capability_of(opcode) != 0 && sizes & length != 0,
                    NO_ATOMIC,
                )?;
                Action::Atomic(Remote { length, ..target }, atomic)
            }
            _ => return Err(OPCODE),
        };
        let length = SgList::new(segments.0).total()?;
        match &mut action {
            Action::Atomic(target, _) => require(length == target.length as usize, ATOMIC_LENGTH)?,
            _ if control.opmod() != 0 => return Err(OPMOD),
            Action::Write(target, _) | Action::Read(target) => target.length = length as u32,
            Action::Send(_) | Action::Local | Action::Copy => {}
        }
        Ok(Self { action, vector, srq, list: segments.0, length })
    }
}

fn remote(segments: &mut Segments) -> Result<Remote, Fault> {
    let segment = segments.take::<RemoteSegment>()?;
    Ok(Remote { address: segment.raddr(), key: segment.rkey().get(), length: 0 })
}

/// An atomic operation's bit in `atomic_operations`.
fn capability_of(opcode: WqeOpcode) -> u16 {
    match opcode {
        WqeOpcode::ATOMIC_CS => atomic_operation::COMPARE_SWAP,
        WqeOpcode::ATOMIC_FA => atomic_operation::FETCH_ADD,
        WqeOpcode::ATOMIC_MASKED_CS => atomic_operation::MASKED_COMPARE_SWAP,
        _ => atomic_operation::MASKED_FETCH_ADD,
    }
}

/// The width and the operands of an atomic operation.
fn atomic(opcode: WqeOpcode, opmod: u8, segments: &mut Segments) -> Result<(u32, Atomic), Fault> {
    let masked = matches!(opcode, WqeOpcode::ATOMIC_MASKED_CS | WqeOpcode::ATOMIC_MASKED_FA);
    if masked && opmod == masked_atomic_opmod(4) {
        let operands = segments.take::<MaskedAtomic32Segment>()?;
        let (swap, compare) = (operands.swap_add().into(), operands.compare().into());
        let (swap_mask, compare_mask) = (operands.swap_mask().into(), operands.compare_mask().into());
        return Ok(match opcode {
            WqeOpcode::ATOMIC_MASKED_CS => {
                (4, Atomic::MaskedCompareSwap { swap, compare, swap_mask, compare_mask })
            }
            _ => (4, Atomic::MaskedFetchAdd { add: swap, boundaries: compare }),
        });
    }
    if let Some(&width) = WIDE_OPERANDS.iter().find(|&&width| masked && opmod == masked_atomic_opmod(width)) {
        let is_swap = opcode == WqeOpcode::ATOMIC_MASKED_CS;
        let wide = if is_swap { WideAtomic::CompareSwap } else { WideAtomic::FetchAdd };
        segments.skip(wide.operand_bytes(width as u32))?;
        return Ok((width as u32, Atomic::Wide(wide)));
    }
    require(opmod == if masked { masked_atomic_opmod(8) } else { 0 }, OPMOD)?;
    let operands = segments.take::<AtomicSegment>()?;
    let (swap, compare) = (operands.swap_add(), operands.compare());
    let atomic = match opcode {
        WqeOpcode::ATOMIC_CS => Atomic::CompareSwap { swap, compare },
        WqeOpcode::ATOMIC_FA => Atomic::FetchAdd { add: swap },
        WqeOpcode::ATOMIC_MASKED_FA => Atomic::MaskedFetchAdd { add: swap, boundaries: compare },
        _ => {
            let masks = segments.take::<AtomicSegment>()?;
            Atomic::MaskedCompareSwap {
                swap,
                compare,
                swap_mask: masks.swap_add(),
                compare_mask: masks.compare(),
            }
        }
    };
    Ok((8, atomic))
}
