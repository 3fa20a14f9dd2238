//! `mlx5dv.h`: a C program fills in one field at a time, and we must write the same bytes.

use std::process::Command;

use prm_layouts::doorbell::{ArmRequest, record, uar};
use prm_layouts::signature::field_mask;
use prm_layouts::umr::mask;
use prm_layouts::values::{CqeOpcode, CqeSyndrome, WqeOpcode};
use prm_layouts::{reflect, wqe};

use crate::{Checked, compile, output_of};

pub(crate) const HEADER: &str = "/usr/include/infiniband/mlx5dv.h";

/// One of our layouts, its C type, and for each field a value and the C that writes it into `s`.
type Segment = (&'static str, &'static str, &'static [(&'static str, u64, &'static str)]);

const SEGMENTS: &[Segment] = &[
    (
        "wqe_ctrl_seg",
        "mlx5_wqe_ctrl_seg",
        &[
            ("wqe_index", 0x8123, "mlx5dv_set_ctrl_seg(&s, v, 0, 0, 0, 0, 0, 0, 0)"),
            ("opcode", 0x83, "mlx5dv_set_ctrl_seg(&s, 0, v, 0, 0, 0, 0, 0, 0)"),
            ("opmod", 0x83, "mlx5dv_set_ctrl_seg(&s, 0, 0, v, 0, 0, 0, 0, 0)"),
            ("qpn", 0x81_2345, "mlx5dv_set_ctrl_seg(&s, 0, 0, 0, v, 0, 0, 0, 0)"),
            ("ds", 0x23, "mlx5dv_set_ctrl_seg(&s, 0, 0, 0, 0, 0, v, 0, 0)"),
            ("signature", 0x83, "mlx5dv_set_ctrl_seg(&s, 0, 0, 0, 0, 0, 0, v, 0)"),
            ("imm", 0x8123_4567, "mlx5dv_set_ctrl_seg(&s, 0, 0, 0, 0, 0, 0, 0, htobe32(v))"),
            ("dci_stream_channel_id", 0x8123, "s.dci_stream_channel_id = htobe16(v)"),
            ("fence_mode", 4, "s.fm_ce_se = MLX5_WQE_CTRL_FENCE"),
            ("fence_mode", 1, "s.fm_ce_se = MLX5_WQE_CTRL_INITIATOR_SMALL_FENCE"),
            ("completion_mode", 2, "s.fm_ce_se = MLX5_WQE_CTRL_CQ_UPDATE"),
            ("solicited", 1, "s.fm_ce_se = MLX5_WQE_CTRL_SOLICITED"),
        ],
    ),
    (
        "wqe_data_seg",
        "mlx5_wqe_data_seg",
        &[
            ("byte_count", 0x8123_4567, "mlx5dv_set_data_seg(&s, v, 0, 0)"),
            ("lkey", 0x8123_4567, "mlx5dv_set_data_seg(&s, 0, v, 0)"),
            ("addr", 0x8123_4567_89ab_cdef, "mlx5dv_set_data_seg(&s, 0, 0, v)"),
        ],
    ),
    (
        "wqe_inl_data_seg",
        "mlx5_wqe_inl_data_seg",
        &[
            ("is_inline", 1, "s.byte_count = htobe32(MLX5_INLINE_SEG)"),
            ("byte_count", 0x4123_4567, "s.byte_count = htobe32(v)"),
        ],
    ),
    (
        "wqe_raddr_seg",
        "mlx5_wqe_raddr_seg",
        &[
            ("raddr", 0x8123_4567_89ab_cdef, "s.raddr = htobe64(v)"),
            ("rkey", 0x8123_4567, "s.rkey = htobe32(v)"),
        ],
    ),
    (
        "wqe_atomic_seg",
        "mlx5_wqe_atomic_seg",
        &[
            ("swap_add", 0x8123_4567_89ab_cdef, "s.swap_add = htobe64(v)"),
            ("compare", 0x8123_4567_89ab_cdef, "s.compare = htobe64(v)"),
        ],
    ),
    (
        "wqe_av",
        "mlx5_wqe_av",
        &[
            ("qkey", 0x8123_4567, "s.key.qkey.qkey = htobe32(v)"),
            ("dc_key", 0x8123_4567_89ab_cdef, "s.key.dc_key = htobe64(v)"),
            ("ext", 1, "s.dqp_dct = htobe32(MLX5_EXTENDED_UD_AV)"),
            ("dqp_dct", 0x81_2345, "s.dqp_dct = htobe32(v)"),
            ("sl", 0xb, "s.stat_rate_sl = v"),
            ("mlid", 0x43, "s.fl_mlid = v"),
            ("rlid", 0x8123, "s.rlid = htobe16(v)"),
            ("rmac[5]", 0x83, "s.rmac[5] = v"),
            ("tclass", 0x83, "s.tclass = v"),
            ("hop_limit", 0x83, "s.hop_limit = v"),
            ("flow_label", 0x8_1235, "s.grh_gid_fl = htobe32(v)"),
            ("rgid[15]", 0x83, "s.rgid[15] = v"),
        ],
    ),
    (
        "wqe_eth_seg",
        "mlx5_wqe_eth_seg",
        &[
            ("l3_csum", 1, "s.cs_flags = MLX5_ETH_WQE_L3_CSUM"),
            ("l4_csum", 1, "s.cs_flags = MLX5_ETH_WQE_L4_CSUM"),
            ("mss", 0x8123, "s.mss = htobe16(v)"),
            ("inline_hdr_sz", 0x213, "s.inline_hdr_sz = htobe16(v)"),
            ("inline_hdr_start[1]", 0x83, "s.inline_hdr_start[1] = v"),
        ],
    ),
    (
        "wqe_srq_next_seg",
        "mlx5_wqe_srq_next_seg",
        &[
            ("next_wqe_index", 0x8123, "s.next_wqe_index = htobe16(v)"),
            ("signature", 0x83, "s.signature = v"),
        ],
    ),
    (
        "wqe_umr_ctrl_seg",
        "mlx5_wqe_umr_ctrl_seg",
        &[
            ("inline", 1, "s.flags = MLX5_WQE_UMR_CTRL_FLAG_INLINE"),
            ("fail_unless_free", 1, "s.flags = MLX5_WQE_UMR_CTRL_FLAG_CHECK_FREE"),
            ("translation_offset_en", 1, "s.flags = MLX5_WQE_UMR_CTRL_FLAG_TRNSLATION_OFFSET"),
            ("check_qpn", 1, "s.flags = MLX5_WQE_UMR_CTRL_FLAG_CHECK_QPN"),
            ("xlt_octowords", 0x8123, "s.klm_octowords = htobe16(v)"),
            ("xlt_offset", 0x8123, "s.translation_offset = htobe16(v)"),
            ("bsf_octowords", 0x8123, "s.bsf_octowords = htobe16(v)"),
            ("mkey_mask", 0x8123_4567_89ab_cdef, "s.mkey_mask = htobe64(v)"),
        ],
    ),
    (
        "mkc",
        "mlx5_wqe_mkey_context_seg",
        &[
            ("free", 1, "s.free = MLX5_WQE_MKEY_CONTEXT_FREE"),
            ("a", 1, "s.access_flags = MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_ATOMIC"),
            ("rw", 1, "s.access_flags = MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_WRITE"),
            ("rr", 1, "s.access_flags = MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_READ"),
            ("lw", 1, "s.access_flags = MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_LOCAL_WRITE"),
            ("lr", 1, "s.access_flags = MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_LOCAL_READ"),
            ("mkey_7_0", 0x83, "s.qpn_mkey = htobe32(v)"),
            ("start_addr", 0x8123_4567_89ab_cdef, "s.start_addr = htobe64(v)"),
            ("len", 0x8123_4567_89ab_cdef, "s.len = htobe64(v)"),
            ("bsf_octword_size", 0x8123_4567, "s.bsf_octword_size = htobe32(v)"),
            ("translations_octword_size", 0x8123_4567, "s.translations_octword_size = htobe32(v)"),
            ("log_page_size", 0x23, "s.log_page_size = v"),
        ],
    ),
    (
        "klm",
        "mlx5_wqe_umr_klm_seg",
        &[
            ("byte_count", 0x8123_4567, "s.byte_count = htobe32(v)"),
            ("mkey", 0x8123_4567, "s.mkey = htobe32(v)"),
            ("address", 0x8123_4567_89ab_cdef, "s.address = htobe64(v)"),
        ],
    ),
    (
        "wqe_umr_repeat_block_seg",
        "mlx5_wqe_umr_repeat_block_seg",
        &[
            ("byte_count", 0x8123_4567, "s.byte_count = htobe32(v)"),
            ("op", 0x8123_4567, "s.op = htobe32(v)"),
            ("repeat_count", 0x8123_4567, "s.repeat_count = htobe32(v)"),
            ("num_ent", 0x8123, "s.num_ent = htobe16(v)"),
        ],
    ),
    (
        "wqe_umr_repeat_ent_seg",
        "mlx5_wqe_umr_repeat_ent_seg",
        &[
            ("stride", 0x8123, "s.stride = htobe16(v)"),
            ("byte_count", 0x8123, "s.byte_count = htobe16(v)"),
            ("memkey", 0x8123_4567, "s.memkey = htobe32(v)"),
            ("va", 0x8123_4567_89ab_cdef, "s.va = htobe64(v)"),
        ],
    ),
    (
        "cqe64",
        "mlx5_cqe64",
        &[
            ("wqe_id", 0x8123, "s.wqe_id = htobe16(v)"),
            ("ml_path", 0x83, "s.ml_path = v"),
            ("slid", 0x8123, "s.slid = htobe16(v)"),
            ("src_qpn", 0x81_2345, "s.flags_rqpn = htobe32(v)"),
            ("l2_ok", 1, "s.hds_ip_ext = MLX5_CQE_L2_OK"),
            ("l3_ok", 1, "s.hds_ip_ext = MLX5_CQE_L3_OK"),
            ("l4_ok", 1, "s.hds_ip_ext = MLX5_CQE_L4_OK"),
            ("vlan_stripped", 1, "s.l4_hdr_type_etc = v"),
            ("vlan_info", 0x8123, "s.vlan_info = htobe16(v)"),
            ("srqn_uidx", 0x81_2345, "s.srqn_uidx = htobe32(v)"),
            ("imm_inval_pkey", 0x8123_4567, "s.imm_inval_pkey = htobe32(v)"),
            ("byte_cnt", 0x8123_4567, "s.byte_cnt = htobe32(v)"),
            ("timestamp", 0x8123_4567_89ab_cdef, "s.timestamp = htobe64(v)"),
            ("qpn", 0x81_2345, "s.sop_drop_qpn = htobe32(v)"),
            ("wqe_opcode", 0x83, "*(uint8_t *)&s.sop_drop_qpn = v"),
            ("wqe_counter", 0x8123, "s.wqe_counter = htobe16(v)"),
            ("signature", 0x83, "s.signature = v"),
            ("owner", 1, "mlx5dv_set_cqe_owner(&s, v)"),
            ("solicited", 1, "while (mlx5dv_get_cqe_se(&s) != v) s.op_own++"),
            ("cqe_format", 3, "while (mlx5dv_get_cqe_format(&s) != v) s.op_own++"),
            ("cqe_format", 1, "s.op_own = MLX5_INLINE_SCATTER_32"),
            ("opcode", 0xd, "while (mlx5dv_get_cqe_opcode(&s) != v) s.op_own++"),
        ],
    ),
    (
        "err_cqe",
        "mlx5_err_cqe",
        &[
            ("srqn_uidx", 0x81_2345, "s.srqn = htobe32(v)"),
            ("vendor_syndrome", 0x83, "s.vendor_err_synd = v"),
            ("syndrome", 0x83, "s.syndrome = v"),
            ("qpn", 0x81_2345, "s.s_wqe_opcode_qpn = htobe32(v)"),
            ("wqe_opcode", 0x83, "*(uint8_t *)&s.s_wqe_opcode_qpn = v"),
            ("wqe_counter", 0x8123, "s.wqe_counter = htobe16(v)"),
            ("signature", 0x83, "s.signature = v"),
            ("owner", 1, "s.op_own = MLX5_CQE_OWNER_MASK"),
        ],
    ),
];

/// Runs each of `statements`, which print a line each.
fn printed(statements: impl Iterator<Item = String>) -> Checked<Vec<String>> {
    let body: String = statements.map(|statement| format!("{{ {statement} }}\n")).collect();
    let source = format!(
        "#include <stdio.h>\n#include <string.h>\n#include \"{HEADER}\"\n\
         static void show(void *bytes, size_t size) {{\n\
             for (size_t at = 0; at < size; at++) printf(\"%02x\", ((uint8_t *)bytes)[at]);\n\
             puts(\"\");\n\
         }}\n\
         int main(void) {{\n{body}}}\n"
    );
    let folder = tempfile::tempdir()?;
    Ok(output_of(&mut Command::new(compile(folder.path(), &source)?))?.lines().map(Into::into).collect())
}

pub(crate) fn segments_match() -> Checked {
    let cases =
        || SEGMENTS.iter().flat_map(|&(ours, theirs, fields)| fields.iter().map(move |f| (ours, theirs, f)));
    let lines = printed(cases().map(|(_, c_type, (_, value, statement))| {
        // The C type has room for inlined bytes, which are further units of the WQE.
        let end = if c_type == "mlx5_wqe_eth_seg" { "s.inline_hdr - (uint8_t *)&s" } else { "sizeof s" };
        format!("struct {c_type} s; uint64_t v = {value}ULL; memset(&s, 0, sizeof s); {statement}; show(&s, {end});")
    }))?;
    assert_eq!(lines.len(), cases().count());
    for ((name, _, &(path, value, _)), theirs) in cases().zip(lines) {
        let layout = reflect::find(name).ok_or(name)?;
        let mut bytes = vec![0; layout.size()];
        layout.set(&mut bytes, path, value)?;
        let ours: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(ours, theirs, "{name}.{path}");
    }
    Ok(())
}

pub(crate) fn constants_match() -> Checked {
    let header = std::fs::read_to_string(HEADER)?;
    let operations =
        WqeOpcode::KNOWN.iter().map(|value| (format!("MLX5_OPCODE_{value}"), u64::from(value.0)));
    // Linux and DPDK know a few operations that rdma-core does not.
    let mut constants: Vec<_> = operations.filter(|(name, _)| header.contains(name)).collect();
    assert!(constants.len() >= 16);
    constants.extend(CqeOpcode::KNOWN.iter().map(|value| (format!("MLX5_CQE_{value}"), value.0.into())));
    constants.extend(
        CqeSyndrome::KNOWN.iter().map(|value| (format!("MLX5_CQE_SYNDROME_{value}"), value.0.into())),
    );
    constants.extend(
        [
            ("4 * MLX5_RCV_DBR", record::RECEIVE as u64),
            ("4 * MLX5_SND_DBR", record::SEND as u64),
            ("MLX5_CQ_DOORBELL", uar::CQ_ARM as u64),
            ("MLX5_CQ_DB_REQ_NOT_SOL", ArmRequest::new().with_solicited_only(true).into_bits().into()),
            ("MLX5_SEND_WQE_BB", wqe::BLOCK as u64),
            ("MLX5_WQE_UMR_CTRL_MKEY_MASK_LEN", mask::LEN),
            ("MLX5_WQE_UMR_CTRL_MKEY_MASK_START_ADDR", mask::START_ADDR),
            ("MLX5_WQE_UMR_CTRL_MKEY_MASK_MKEY", mask::KEY),
            ("MLX5_WQE_UMR_CTRL_MKEY_MASK_QPN", mask::QPN),
            ("MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_LOCAL_WRITE", mask::LW),
            ("MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_READ", mask::RR),
            ("MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_WRITE", mask::RW),
            ("MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_ATOMIC", mask::A),
            ("MLX5_WQE_UMR_CTRL_MKEY_MASK_FREE", mask::FREE),
            ("MLX5_WQE_UMR_CTRL_MKEY_MASK_SIG_ERR", mask::SIG_ERR),
            ("MLX5_WQE_UMR_CTRL_MKEY_MASK_BSF_ENABLE", mask::BSF_ENABLE),
            ("MLX5DV_SIG_MASK_T10DIF_GUARD", field_mask::GUARD.into()),
            ("MLX5DV_SIG_MASK_T10DIF_APPTAG", field_mask::APP_TAG.into()),
            ("MLX5DV_SIG_MASK_T10DIF_REFTAG", field_mask::REF_TAG.into()),
            ("MLX5DV_SIG_MASK_CRC32", field_mask::CRC.into()),
        ]
        .map(|(name, value)| (name.to_owned(), value)),
    );
    let lines =
        printed(constants.iter().map(|(name, _)| format!("printf(\"%lu\\n\", (unsigned long)({name}));")))?;
    assert_eq!(lines.len(), constants.len());
    for ((name, ours), theirs) in constants.iter().zip(lines) {
        assert_eq!(ours.to_string(), theirs, "{name}");
    }
    Ok(())
}
