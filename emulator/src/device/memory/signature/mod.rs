//! Block signatures: a key's BSF, and the PSVs that it names.

mod domain;
mod stream;

use std::cell::Cell;

use prm_layouts::ids::{MemoryKey, Pdn, Psvn};
use prm_layouts::ifc::{CreatePsvIn, CreatePsvOut, Mkc};
use prm_layouts::signature::{BlockFormat, Bsf, DifFormat, DifTuple, SetPsvSegment, SignatureErrorCqe};
use prm_layouts::values::{BsfSize, CqeOpcode, CqeSyndrome, CrcKind, DifGuard, SignatureBlock};

use self::domain::{Checksum, Domain, Signature};
pub(super) use self::stream::{KeyMemory, Stream};
use super::Memory;
use super::access::Scope;
use crate::description::Description;
use crate::device::command::{Command, NOT_MODELLED};
use crate::device::fault::Fault;
use crate::device::objects::{Kind, Objects};
use crate::syndrome::{Outcome, refusals, require};

refusals! {
    PSV_COUNT = 0x0581, BAD_PARAM, "num_psv must be from 1 to 4";
}

const BAD_BSF: Fault = Fault::new(
    CqeSyndrome::MW_BIND_ERR,
    "the BSF is not one of 64 bytes with advertised block signatures, of one structure where it says so",
);
const NO_BSF: Fault = Fault::protection("the memory key has bsf_en, and no UMR has given it a BSF");
const NO_PSV: Fault = Fault::protection("no PSV of this protection domain has that number");
const PSV_NOT_SET: Fault = Fault::protection("a PSV that the memory key's BSF names has had no SET_PSV");

#[derive(Debug)]
pub(super) struct Psv {
    pd: Pdn,
    start: Option<DifTuple>,
}

/// What a BSF says. Each domain's first tags are left to its PSV.
#[derive(Clone, Copy, Debug)]
pub(super) struct Formats {
    memory: Option<(Domain, Psvn)>,
    wire: Option<(Domain, Psvn)>,
    check_mask: u8,
    copy_mask: Option<u8>,
}

/// What a key that was created with `bsf_en` has.
#[derive(Debug, Default)]
pub(super) struct Signatures {
    pub(super) formats: Option<Formats>,
    /// The lowest bit of the number of errors that it has reported.
    error_count: Cell<bool>,
    arrived: Cell<Signature>,
}

fn domain(
    block: SignatureBlock,
    format: &BlockFormat,
    dif: &DifFormat,
    adapter: &Description,
) -> Result<Option<(Domain, Psvn)>, Fault> {
    let seed = if format.zero_seed() { 0 } else { u32::MAX };
    let is_dif = dif.valid() && dif.repeat() && matches!(dif.guard(), DifGuard::CRC | DifGuard::IP_CHECKSUM);
    let checksum = match format.crc() {
        CrcKind::NONE if block == SignatureBlock::NONE && !dif.valid() => return Ok(None),
        CrcKind::NONE if is_dif => Checksum::Dif(*dif),
        CrcKind::CRC32 if format.repeat() => Checksum::Crc32 { seed },
        CrcKind::CRC32C if format.repeat() && adapter.general.sig_crc32c() => Checksum::Crc32c { seed },
        _ => return Err(BAD_BSF),
    };
    require(block != SignatureBlock::B4048 || adapter.general.sig_block_4048(), BAD_BSF)?;
    let block = block.bytes().ok_or(BAD_BSF)? as u64;
    Ok(Some((Domain { block, checksum, start: DifTuple::default() }, format.psv())))
}

impl Formats {
    pub(super) fn parse(bsf: &Bsf, adapter: &Description) -> Result<Self, Fault> {
        tracing::trace!(target: "devx_emulator::wqe", ?bsf);
        require(bsf.size() == BsfSize::WITH_INLINE && bsf.extended().iter().all(|&byte| byte == 0), BAD_BSF)?;
        let copy_mask = bsf.same_block_structure().then(|| bsf.copy_byte_mask());
        let wire_block = if copy_mask.is_some() { bsf.memory_block() } else { bsf.wire_block() };
        let memory = domain(bsf.memory_block(), bsf.memory(), bsf.memory_dif(), adapter)?;
        let wire = domain(wire_block, bsf.wire(), bsf.wire_dif(), adapter)?;
        require(copy_mask.is_none() || bsf.memory().crc() == bsf.wire().crc(), BAD_BSF)?;
        Ok(Self { memory, wire, check_mask: bsf.check_byte_mask(), copy_mask })
    }
}

impl Memory {
    pub(crate) fn create_psvs(&mut self, command: &mut Command, objects: &mut Objects) -> Outcome {
        require(self.adapter.general.sho(), NOT_MODELLED)?;
        let (input, uid) = (command.input::<CreatePsvIn>()?, command.uid);
        let reply = command.output::<CreatePsvOut>()?;
        let setters = [
            CreatePsvOut::set_psv0_index,
            CreatePsvOut::set_psv1_index,
            CreatePsvOut::set_psv2_index,
            CreatePsvOut::set_psv3_index,
        ];
        let setters =
            setters.get(..input.num_psv().into()).filter(|some| !some.is_empty()).ok_or(PSV_COUNT)?;
        for set in setters {
            let number = objects.create(Kind::Psv, uid, &[(Kind::Pd, input.pd().get())])?;
            self.psvs.insert(number, Psv { pd: input.pd(), start: None });
            set(reply, Psvn::new(number)?);
        }
        Ok(())
    }

    pub(crate) fn destroy_psv(&mut self, command: &mut Command, objects: &mut Objects) -> Outcome {
        command.destroy_object(objects, Kind::Psv).map(|number| self.psvs.remove(number))
    }

    pub(crate) fn set_psv(&mut self, scope: Scope, segment: &SetPsvSegment) -> Result<(), Fault> {
        let psv = self.psvs.get_mut(segment.psv().get()).filter(|psv| psv.pd == scope.pd).ok_or(NO_PSV)?;
        psv.start = Some(*segment.dif());
        Ok(())
    }

    pub(super) fn stream<'a>(&self, context: &Mkc, signatures: &'a Signatures) -> Result<Stream<'a>, Fault> {
        let Formats { memory, wire, check_mask, copy_mask } = signatures.formats.ok_or(NO_BSF)?;
        let started = |(domain, psv): (Domain, Psvn)| {
            let psv = self.psvs.get(psv.get()).filter(|psv| psv.pd == context.pd()).ok_or(NO_PSV)?;
            Ok::<_, Fault>(Domain { start: psv.start.ok_or(PSV_NOT_SET)?, ..domain })
        };
        let (memory, wire) = (memory.map(started).transpose()?, wire.map(started).transpose()?);
        Ok(Stream { memory, wire, check_mask, copy_mask, arrived: &signatures.arrived })
    }

    /// A key reports one error, and the next only once a UMR says that the driver has counted it.
    pub(super) fn note_signature_error(
        &self,
        key: MemoryKey,
        context: &Mkc,
        signatures: &Signatures,
        mut error: SignatureErrorCqe,
    ) {
        let expected = context.expected_sigerr_count();
        if signatures.error_count.replace(expected) != expected
            && error.set_opcode(CqeOpcode::SIG_ERR).is_ok()
        {
            self.signature_errors.borrow_mut().push(*error.set_mkey(key));
        }
    }

    #[inline]
    pub(crate) fn take_signature_errors(&mut self) -> Vec<SignatureErrorCqe> {
        std::mem::take(self.signature_errors.get_mut())
    }
}
