//! The InfiniBand transport headers as bytes: the base header and its extensions.
//!
//! RC, UC, UD and XRC follow the InfiniBand specification. The formats of DC and of masked atomics are not public,
//! so those are our own, with opcodes that the specification leaves free.

use bytes::{Buf, BufMut};

use super::packet::{
    AckSyndrome, Atomic, Extra, Header, Operation, Part, Psn, Remote, Service, Session, WideAtomic,
};

pub(super) const BASE_SIZE: usize = 12;
/// The byte of the base header that switches may change, and the ICRC therefore leaves out.
pub(super) const CONGESTION_BYTE: usize = 4;

const DEFAULT_PARTITION: u16 = 0xffff;
const SOLICITED: u8 = 0x80;
const MIGRATED: u8 = 0x40;
const PAD_SHIFT: u8 = 4;
const ACK_REQUEST: u32 = 1 << 31;
const NUMBER: u32 = 0xff_ffff;

const SERVICE: u8 = 0xe0;
const RC: u8 = 0x00;
const UC: u8 = 0x20;
const UD: u8 = 0x60;
const XRC: u8 = 0xa0;
const DC: u8 = 0xc0;
/// RC operations that the specification does not define.
const RC_EXTENDED: u8 = 0xe0;

const SEND: u8 = 0x00;
const WRITE: u8 = 0x06;
const READ: u8 = 0x0c;
const READ_RESPONSE_FIRST: u8 = 0x0d;
const READ_RESPONSE_MIDDLE: u8 = 0x0e;
const READ_RESPONSE_LAST: u8 = 0x0f;
const READ_RESPONSE_ONLY: u8 = 0x10;
const ACKNOWLEDGE: u8 = 0x11;
const ATOMIC_RESPONSE: u8 = 0x12;
const COMPARE_SWAP: u8 = 0x13;
const FETCH_ADD: u8 = 0x14;
const SEND_LAST_INVALIDATE: u8 = 0x16;
const SEND_ONLY_INVALIDATE: u8 = 0x17;
const MASKED_COMPARE_SWAP: u8 = 0x1e;
const MASKED_FETCH_ADD: u8 = 0x1f;

/// The six opcodes from [`SEND`], and from [`WRITE`]: first, last, and whether an immediate follows.
const MESSAGE_PARTS: [(bool, bool, bool); 6] = [
    (true, false, false),
    (false, false, false),
    (false, true, false),
    (false, true, true),
    (true, true, false),
    (true, true, true),
];

const ACK_WITHOUT_CREDITS: u8 = 0x1f;
const RNR_NAK: u8 = 0x20;
const RNR_TIMER: u8 = 0x1f;
const NAK: u8 = 0x60;
const NAKS: [AckSyndrome; 4] = [
    AckSyndrome::OutOfSequence,
    AckSyndrome::InvalidRequest,
    AckSyndrome::AccessError,
    AckSyndrome::OperationError,
];

/// Appends the headers, the payload and the padding that brings it to whole words.
pub(super) fn emit(header: &Header, payload: &[u8], out: &mut Vec<u8>) {
    let service = match (header.service, header.operation) {
        (Service::Connected, Operation::Atomic(_, atomic)) if atomic.is_masked() => RC_EXTENDED,
        (Service::Connected, _) => RC,
        (Service::UnreliableConnected, _) => UC,
        (Service::Extended { .. }, _) => XRC,
        (Service::Datagram { .. }, _) => UD,
        (Service::Dynamic(_), _) => DC,
    };
    let pad = payload.len().wrapping_neg() % 4;
    out.put_u8(service | operation_code(&header.operation));
    out.put_u8(if header.solicited { SOLICITED } else { 0 } | MIGRATED | (pad as u8) << PAD_SHIFT);
    out.put_u16(DEFAULT_PARTITION);
    out.put_u32(header.destination);
    out.put_u32(if header.ack_request { ACK_REQUEST } else { 0 } | header.psn.get());
    match header.service {
        Service::Extended { srq } if header.operation.is_request() => out.put_u32(srq),
        Service::Connected | Service::UnreliableConnected | Service::Extended { .. } => {}
        Service::Datagram { q_key, source } => {
            out.put_u32(q_key);
            out.put_u32(source);
        }
        Service::Dynamic(session) => {
            out.put_u64(session.access_key);
            out.put_u64(session.serial);
            out.put_u32(session.initiator);
            out.put_u32(session.first_psn.get());
        }
    }
    emit_extensions(&header.operation, out);
    out.put_slice(payload);
    out.put_bytes(0, pad);
}

fn operation_code(operation: &Operation) -> u8 {
    let message = |base: u8, part: Part, extra: Extra| {
        let shape = (part.first, part.last, part.last && extra != Extra::None);
        base + MESSAGE_PARTS.iter().take_while(|&&other| other != shape).count() as u8
    };
    match *operation {
        Operation::Send(Part::ONLY, Extra::Invalidate(_)) => SEND_ONLY_INVALIDATE,
        Operation::Send(Part { last: true, .. }, Extra::Invalidate(_)) => SEND_LAST_INVALIDATE,
        Operation::Send(part, extra) => message(SEND, part, extra),
        Operation::Write(part, _, extra) => message(WRITE, part, extra),
        Operation::Read(_) => READ,
        Operation::Atomic(_, Atomic::CompareSwap { .. }) => COMPARE_SWAP,
        Operation::Atomic(_, Atomic::FetchAdd { .. }) => FETCH_ADD,
        Operation::Atomic(_, Atomic::MaskedCompareSwap { .. } | Atomic::Wide(WideAtomic::CompareSwap)) => {
            MASKED_COMPARE_SWAP
        }
        Operation::Atomic(_, Atomic::MaskedFetchAdd { .. } | Atomic::Wide(WideAtomic::FetchAdd)) => {
            MASKED_FETCH_ADD
        }
        Operation::ReadResponse { part, .. } => match (part.first, part.last) {
            (true, false) => READ_RESPONSE_FIRST,
            (false, false) => READ_RESPONSE_MIDDLE,
            (false, true) => READ_RESPONSE_LAST,
            (true, true) => READ_RESPONSE_ONLY,
        },
        Operation::AtomicResponse { .. } => ATOMIC_RESPONSE,
        Operation::Acknowledge { .. } => ACKNOWLEDGE,
    }
}

fn emit_extensions(operation: &Operation, out: &mut Vec<u8>) {
    let put_remote = |out: &mut Vec<u8>, remote: Remote, with_length: bool| {
        out.put_u64(remote.address);
        out.put_u32(remote.key);
        if with_length {
            out.put_u32(remote.length);
        }
    };
    let put_verdict = |out: &mut Vec<u8>, syndrome: AckSyndrome, messages: u32| {
        let code = match syndrome {
            AckSyndrome::Ack => ACK_WITHOUT_CREDITS,
            AckSyndrome::RnrNak(timer) => RNR_NAK | timer & RNR_TIMER,
            nak => NAK + NAKS.iter().take_while(|&&other| other != nak).count() as u8,
        };
        out.put_u32(u32::from(code) << 24 | messages & NUMBER);
    };
    match *operation {
        Operation::Write(Part { first: true, .. }, remote, _) | Operation::Read(remote) => {
            put_remote(out, remote, true);
        }
        Operation::Atomic(remote, atomic) => {
            put_remote(out, remote, atomic.is_masked());
            let operands: &[u64] = match atomic {
                Atomic::CompareSwap { swap, compare } => &[swap, compare],
                Atomic::FetchAdd { add } => &[add, 0],
                Atomic::MaskedCompareSwap { swap, compare, swap_mask, compare_mask } => {
                    &[swap, compare, swap_mask, compare_mask]
                }
                Atomic::MaskedFetchAdd { add, boundaries } => &[add, boundaries],
                Atomic::Wide(_) => &[],
            };
            operands.iter().for_each(|&operand| out.put_u64(operand));
        }
        Operation::ReadResponse { part, messages } if part.first || part.last => {
            put_verdict(out, AckSyndrome::Ack, messages);
        }
        Operation::AtomicResponse { original, messages } => {
            put_verdict(out, AckSyndrome::Ack, messages);
            out.put_u64(original);
        }
        Operation::Acknowledge { syndrome, messages } => put_verdict(out, syndrome, messages),
        _ => {}
    }
    if let Operation::Send(part, extra) | Operation::Write(part, _, extra) = *operation
        && let (true, Extra::Immediate(value) | Extra::Invalidate(value)) = (part.last, extra)
    {
        out.put_u32(value);
    }
}

/// Whether it is that of a CNP (`IB_BTH_OPCODE_CNP` in Linux).
pub(super) fn is_notification(transport: &[u8]) -> bool {
    const CNP: u8 = 0x81;
    transport.len() >= BASE_SIZE && transport.starts_with(&[CNP])
}

/// Splits a packet into its headers and its payload, or finds it malformed.
pub(super) fn parse(mut bytes: &[u8]) -> Option<(Header, &[u8])> {
    let bytes = &mut bytes;
    let [opcode, flags, ..] = word(bytes)?.to_be_bytes();
    let destination = word(bytes)? & NUMBER;
    let sequence = word(bytes)?;
    let is_response = (READ_RESPONSE_FIRST..=ATOMIC_RESPONSE).contains(&(opcode & !SERVICE));
    let service = match opcode & SERVICE {
        RC | RC_EXTENDED => Service::Connected,
        UC => Service::UnreliableConnected,
        XRC => Service::Extended { srq: if is_response { 0 } else { word(bytes)? & NUMBER } },
        UD => Service::Datagram { q_key: word(bytes)?, source: word(bytes)? & NUMBER },
        DC => Service::Dynamic(Session {
            access_key: long(bytes)?,
            serial: long(bytes)?,
            initiator: word(bytes)? & NUMBER,
            first_psn: Psn::new(word(bytes)?),
        }),
        _ => return None,
    };
    let header = Header {
        service,
        operation: parse_operation(opcode & !SERVICE, bytes)?,
        destination,
        psn: Psn::new(sequence),
        ack_request: sequence & ACK_REQUEST != 0,
        solicited: flags & SOLICITED != 0,
    };
    let length = bytes.len().checked_sub(usize::from(flags >> PAD_SHIFT & 3))?;
    Some((header, &bytes[..length]))
}

fn word(bytes: &mut &[u8]) -> Option<u32> {
    bytes.try_get_u32().ok()
}

fn long(bytes: &mut &[u8]) -> Option<u64> {
    bytes.try_get_u64().ok()
}

fn parse_operation(code: u8, bytes: &mut &[u8]) -> Option<Operation> {
    let remote =
        |bytes: &mut &[u8]| Some(Remote { address: long(bytes)?, key: word(bytes)?, length: word(bytes)? });
    Some(match code {
        SEND..READ => {
            let (first, last, immediate) = MESSAGE_PARTS[usize::from(code % WRITE)];
            let target = if code >= WRITE && first { remote(bytes)? } else { Remote::default() };
            let extra = if immediate { Extra::Immediate(word(bytes)?) } else { Extra::None };
            let part = Part { first, last };
            if code < WRITE { Operation::Send(part, extra) } else { Operation::Write(part, target, extra) }
        }
        SEND_LAST_INVALIDATE | SEND_ONLY_INVALIDATE => Operation::Send(
            Part { first: code == SEND_ONLY_INVALIDATE, last: true },
            Extra::Invalidate(word(bytes)?),
        ),
        READ => Operation::Read(remote(bytes)?),
        READ_RESPONSE_FIRST..=READ_RESPONSE_ONLY => Operation::ReadResponse {
            part: Part {
                first: matches!(code, READ_RESPONSE_FIRST | READ_RESPONSE_ONLY),
                last: code >= READ_RESPONSE_LAST,
            },
            messages: if code == READ_RESPONSE_MIDDLE { 0 } else { word(bytes)? & NUMBER },
        },
        ACKNOWLEDGE => {
            let aeth = word(bytes)?;
            let syndrome = match (aeth >> 24) as u8 {
                ..RNR_NAK => AckSyndrome::Ack,
                code if code & !RNR_TIMER == RNR_NAK => AckSyndrome::RnrNak(code & RNR_TIMER),
                code => *NAKS.get(usize::from(code.checked_sub(NAK)?))?,
            };
            Operation::Acknowledge { syndrome, messages: aeth & NUMBER }
        }
        ATOMIC_RESPONSE => {
            Operation::AtomicResponse { messages: word(bytes)? & NUMBER, original: long(bytes)? }
        }
        COMPARE_SWAP | FETCH_ADD => {
            let target = Remote { address: long(bytes)?, key: word(bytes)?, length: 8 };
            let (swap, compare) = (long(bytes)?, long(bytes)?);
            let atomic = if code == FETCH_ADD {
                Atomic::FetchAdd { add: swap }
            } else {
                Atomic::CompareSwap { swap, compare }
            };
            Operation::Atomic(target, atomic)
        }
        MASKED_COMPARE_SWAP | MASKED_FETCH_ADD => {
            let target = remote(bytes)?;
            let atomic = match (code, target.length as usize > size_of::<u64>()) {
                (MASKED_FETCH_ADD, true) => Atomic::Wide(WideAtomic::FetchAdd),
                (MASKED_FETCH_ADD, false) => {
                    Atomic::MaskedFetchAdd { add: long(bytes)?, boundaries: long(bytes)? }
                }
                (_, true) => Atomic::Wide(WideAtomic::CompareSwap),
                (_, false) => Atomic::MaskedCompareSwap {
                    swap: long(bytes)?,
                    compare: long(bytes)?,
                    swap_mask: long(bytes)?,
                    compare_mask: long(bytes)?,
                },
            };
            Operation::Atomic(target, atomic)
        }
        _ => return None,
    })
}
