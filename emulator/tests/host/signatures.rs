//! Block signatures. The values for blocks of 0xa5 are those that NVIDIA's `ibverbs-tests` expect of adapters.

use prm_layouts::ids::{MemoryKey, Psvn};
use prm_layouts::ifc::{CreatePsvIn, CreatePsvOut};
use prm_layouts::signature::{BlockFormat, Bsf, DifFormat, SetPsvSegment, SignatureErrorCqe};
use prm_layouts::umr::mask;
use prm_layouts::values::{
    BsfSize, CrcKind, DifEscape, DifGuard, FenceMode, Opcode, SignatureBlock, SignatureDomain, WqeOpcode,
};
use zerocopy::IntoBytes;

use crate::driver::{ALL_ACCESS, Driver, Qp, Region, local, remote};
use crate::remapping::remap;

const BLOCK: [u8; 512] = [0xa5; 512];
/// The first block's T10-DIF, from a seed of all ones.
const DIF: [u8; 8] = [0xec, 0x7d, 0x56, 0x78, 0xf0, 0xde, 0xbc, 0x9a];
/// Where the key's memory is in the region, and where the wire's bytes go to or come from.
const MEMORY: usize = 0;
const WIRE: usize = 8192;

type Format = fn(&mut BlockFormat, &mut DifFormat);

fn dif(_: &mut BlockFormat, dif: &mut DifFormat) {
    dif.set_valid(true)
        .set_repeat(true)
        .set_guard(DifGuard::CRC)
        .set_ones_seed(true)
        .set_increment_ref_tag(true);
    dif.set_app_tag_check_mask(u16::MAX).set_escape(DifEscape::APP).unwrap();
}

fn crc32c(format: &mut BlockFormat, _: &mut DifFormat) {
    format.set_repeat(true).set_crc(CrcKind::CRC32C).unwrap();
}

fn bsf(memory: Option<(SignatureBlock, Format)>, wire: Option<(SignatureBlock, Format)>) -> Bsf {
    let mut bsf = *Bsf::default().set_check_byte_mask(u8::MAX).set_size(BsfSize::WITH_INLINE).unwrap();
    let parts = |format: Format| {
        let (mut block, mut dif) = Default::default();
        format(&mut block, &mut dif);
        (block, dif)
    };
    if let Some((block, format)) = memory {
        (*bsf.memory_mut(), *bsf.memory_dif_mut()) = parts(format);
        bsf.set_memory_block(block);
    }
    if let Some((block, format)) = wire {
        (*bsf.wire_mut(), *bsf.wire_dif_mut()) = parts(format);
        bsf.set_wire_block(block);
    }
    bsf
}

struct Rig {
    driver: Driver,
    qp: Qp,
    peer: Qp,
    region: Region,
    key: MemoryKey,
    psv: Psvn,
}

impl Rig {
    fn unconfigured(options: &str) -> Self {
        let driver = Driver::stepped(options);
        let key = driver.free_key(|context| _ = context.set_bsf_en(true).set_bsf_octword_size(4)).unwrap();
        let (mut input, mut reply) = (CreatePsvIn::default(), CreatePsvOut::default());
        input.set_opcode(Opcode::CREATE_PSV).set_pd(driver.pd.1).set_num_psv(1).unwrap();
        driver.context.obj_create(input.as_bytes(), reply.as_mut_bytes()).unwrap();
        let ((qp, peer), region) = (driver.pair(), driver.region(ALL_ACCESS));
        Self { driver, qp, peer, region, key, psv: reply.psv0_index() }
    }

    fn new(options: &str, bsf: Bsf, length: usize) -> Self {
        let mut rig = Self::unconfigured(options);
        rig.configure(bsf, length, true);
        let mut start = *SetPsvSegment::default().set_psv(rig.psv);
        start.dif_mut().set_app_tag(0x5678).set_ref_tag(0xf0de_bc9a);
        rig.qp.post(WqeOpcode::SET_PSV, &[start.as_bytes()]);
        rig
    }

    fn configure(&mut self, mut bsf: Bsf, length: usize, error_count: bool) {
        bsf.memory_mut().set_psv(self.psv);
        bsf.wire_mut().set_psv(self.psv);
        remap(
            &mut self.qp,
            self.key,
            length as u64,
            &self.region.local(MEMORY, length as u32),
            |request, context| {
                let fields = request.mkey_mask() | mask::BSF_ENABLE | mask::SIG_ERR;
                request.set_bsf_octowords(4).set_mkey_mask(fields);
                context.set_bsf_en(true).set_expected_sigerr_count(error_count);
                bsf.as_bytes().to_vec()
            },
        );
    }

    fn post(&mut self, opcode: WqeOpcode, length: usize) {
        let segments = [&self.region.remote(WIRE)[..], &local(self.key, 0, length as u32)];
        self.qp.post_fenced(FenceMode::INITIATOR_SMALL, opcode, &segments);
        self.driver.exhaust();
    }

    /// Gives what arrives at the far end, and the reports.
    fn transfer(
        &mut self,
        opcode: WqeOpcode,
        from: &[u8],
        length: usize,
    ) -> (Vec<u8>, Vec<SignatureErrorCqe>) {
        let is_read = opcode == WqeOpcode::RDMA_READ;
        let (source, target, wire) =
            if is_read { (WIRE, MEMORY, from.len()) } else { (MEMORY, WIRE, length) };
        self.region.memory.write(source, from);
        self.post(opcode, wire);
        let all: Vec<_> = std::iter::from_fn(|| self.qp.cq.poll()).collect();
        assert!(all.iter().all(|cqe| cqe.as_error().is_none()) && all.last().unwrap().wqe_opcode() == opcode);
        (
            self.region.memory.read(target, length),
            all.iter().filter_map(|cqe| cqe.as_signature_error().copied()).collect(),
        )
    }
}

#[test]
fn each_checksum_is_the_one_that_adapters_make() {
    let cases: [(Format, &[u8]); 5] = [
        (dif, &DIF),
        (
            |block, format| _ = (dif(block, format), format.set_ones_seed(false)),
            &[0x9e, 0xc6, 0x56, 0x78, 0xf0, 0xde, 0xbc, 0x9a],
        ),
        (
            |block, _| _ = block.set_repeat(true).set_zero_seed(true).set_crc(CrcKind::CRC32),
            &[0x69, 0x9a, 0xca, 0x21],
        ),
        (|block, dif| _ = (crc32c(block, dif), block.set_zero_seed(true)), &[0x42, 0x07, 0xe6, 0xb4]),
        // 256 words of 0xa5a5 add up to 0xa5a5 again, as RFC 1071 has it.
        (
            |block, format| _ = (dif(block, format), format.set_guard(DifGuard::IP_CHECKSUM)),
            &[0x5a, 0x5a, 0x56, 0x78, 0xf0, 0xde, 0xbc, 0x9a],
        ),
    ];
    for (format, signature) in cases {
        let (signed, format) = ([&BLOCK, signature].concat(), Some((SignatureBlock::B512, format)));
        let made = Rig::new("", bsf(format, None), signed.len()).transfer(
            WqeOpcode::RDMA_READ,
            &BLOCK,
            signed.len(),
        );
        assert_eq!(made, (signed.clone(), vec![]));
        assert_eq!(
            Rig::new("", bsf(None, format), 512).transfer(WqeOpcode::RDMA_WRITE, &BLOCK, signed.len()),
            made
        );
        let stripped =
            Rig::new("", bsf(format, None), signed.len()).transfer(WqeOpcode::RDMA_WRITE, &signed, 512);
        assert_eq!(stripped, (BLOCK.into(), vec![]));
    }
    // A program for the ConnectX-6 Dx, github.com/changchengx/irdma, expects this one.
    let mut rig = Rig::new("", bsf(Some((SignatureBlock::B4096, crc32c)), None), 4100);
    assert_eq!(
        rig.transfer(WqeOpcode::RDMA_READ, &[b'a'; 4096], 4100).0[4096..],
        0x26c7_4ca2u32.to_le_bytes()
    );
}

#[test]
fn a_report_names_the_field_its_values_and_the_end_of_the_block() {
    for (at, fields, actual, expected) in [
        (0, [true, false, false], 0xec7d_5678_f0de_bc9a, 0x9916_5678_f0de_bc9a),
        (514, [false, true, false], 0xec7d_a978_f0de_bc9a, 0xec7d_5678_f0de_bc9a),
        (516, [false, false, true], 0xec7d_5678_0fde_bc9a, 0xec7d_5678_f0de_bc9a_u64),
    ] {
        let mut signed = [&BLOCK[..], &DIF].concat();
        signed[at] ^= 0xff;
        let mut rig = Rig::new("", bsf(Some((SignatureBlock::B512, dif)), None), 520);
        let [report] = rig.transfer(WqeOpcode::RDMA_WRITE, &signed, 512).1[..] else {
            panic!("not one report")
        };
        let whole = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
        assert_eq!([report.bad_guard(), report.bad_app_tag(), report.bad_ref_tag()], fields);
        assert_eq!(whole(report.actual_trans_sig(), report.actual_ref_tag()), actual);
        assert_eq!(whole(report.expected_trans_sig(), report.expected_ref_tag()), expected);
        assert_eq!(
            (report.mkey(), report.domain(), report.sig_err_offset()),
            (rig.key, SignatureDomain::MEMORY, 519)
        );
    }
}

#[test]
fn a_key_reports_once_until_it_is_armed_again_and_an_escaped_block_never() {
    let format = bsf(Some((SignatureBlock::B512, dif)), None);
    let (mut rig, mut signed) = (Rig::new("", format, 520), [&BLOCK[..], &[0; 8]].concat());
    for (error_count, reports) in [(true, 1), (true, 0), (false, 1)] {
        rig.configure(format, 520, error_count);
        assert_eq!(rig.transfer(WqeOpcode::RDMA_WRITE, &signed, 512).1.len(), reports);
    }
    signed[514..516].fill(0xff);
    rig.configure(format, 520, true);
    assert_eq!(rig.transfer(WqeOpcode::RDMA_WRITE, &signed, 512).1, []);
}

#[test]
fn bytes_that_are_not_checked_can_be_copied() {
    let both = Some((SignatureBlock::B512, dif as Format));
    let mut format = bsf(both, both);
    format.set_same_block_structure(true).set_check_byte_mask(0x10).set_copy_byte_mask(0x20);
    let spoilt = [&BLOCK[..], &[0, 0, 0xa9, 0x78, 0, 0, 0, 0]].concat();
    let expected = [&BLOCK[..], &[0xec, 0x7d, 0xa9, 0x78], &DIF[4..]].concat();
    for opcode in [WqeOpcode::RDMA_WRITE, WqeOpcode::RDMA_READ] {
        assert_eq!(Rig::new("", format, 520).transfer(opcode, &spoilt, 520), (expected.clone(), vec![]));
    }
}

#[test]
fn domains_of_different_blocks_convert_on_a_bad_network_and_report_to_the_responder() {
    let (data, format): (Vec<u8>, _) = (
        (0..4096).map(|index| (index % 251) as u8).collect(),
        bsf(Some((SignatureBlock::B4096, crc32c)), Some((SignatureBlock::B512, dif))),
    );
    let stored =
        [&data[..], &crc::Crc::<u32>::new(&crc::CRC_32_ISCSI).checksum(&data).to_le_bytes()].concat();
    for seed in 0..10 {
        let mut rig = Rig::new(&format!("loss=10%,duplicate=20%,seed={seed}"), format, 4100);
        let (mut wire, reports) = rig.transfer(WqeOpcode::RDMA_WRITE, &stored, 8 * 520);
        assert_eq!(
            (&wire[7 * 520..][..512], &wire[8 * 520 - 4..], reports),
            (&data[7 * 512..], &[0xf0, 0xde, 0xbc, 0xa1][..], vec![])
        );

        // Twelve bytes go first, so that the next packet ends within the second signature.
        wire[5 * 520 + 519] ^= 1;
        rig.region.memory.write(MEMORY, &[0; 4100]);
        rig.region.memory.write(WIRE, &wire);
        for part in [0..12, 12..wire.len()] {
            let data = rig.region.local(WIRE + part.start, part.len() as u32);
            rig.qp.post(WqeOpcode::RDMA_WRITE, &[&remote(rig.key, part.start as u64), &data]);
        }
        rig.driver.exhaust();
        assert_eq!(
            (rig.qp.cq.outcomes(), rig.region.memory.read(MEMORY, 4100)),
            (vec![None; 2], stored.clone())
        );
        let report = *rig.peer.cq.poll().unwrap().as_signature_error().unwrap();
        assert_eq!((report.domain(), report.sig_err_offset()), (SignatureDomain::WIRE, 6 * 520 - 1));
    }
}

#[test]
fn a_psv_is_destroyed_by_its_number() {
    let driver = Driver::stepped("");
    let mut input = CreatePsvIn::default();
    input.set_opcode(Opcode::CREATE_PSV).set_pd(driver.pd.1).set_num_psv(1).unwrap();
    let psvs = [(); 2].map(|()| driver.context.obj_create(input.as_bytes(), &mut [0; 32]).unwrap());
    assert_eq!(psvs.map(|psv| driver.context.obj_destroy(psv)), [Ok(()); 2]);
}

#[test]
fn a_signature_key_needs_its_capability_its_psv_and_room() {
    let format = bsf(Some((SignatureBlock::B512, crc32c)), None);
    let mut unset = Rig::unconfigured("");
    unset.configure(format, 516, true);
    for (mut rig, reason) in [
        (unset, "no SET_PSV"),
        (Rig::new("without=crc32c", format, 516), "advertised block signatures"),
        (Rig::new("", format, 515), "outside the memory key's range"),
    ] {
        rig.post(WqeOpcode::RDMA_WRITE, 512);
        assert!(rig.qp.cq.failure().contains(reason), "{reason}");
    }
    let refusal = Driver::stepped("without=signature")
        .free_key(|context| _ = context.set_bsf_en(true).set_bsf_octword_size(4));
    assert!(refusal.unwrap_err().contains("sho"));
}
