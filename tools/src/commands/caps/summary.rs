//! The capabilities that people ask about most, in words.

use devx_cmds::caps::{Absent, Capabilities, DeviceMemoryCaps, Mode, Page};
use prm_layouts::ifc::{AtomicCaps, CmdHcaCap, PerProtocolNetworkingOffloadCaps, RoceCap};

use crate::failure::Outcome;
use crate::numbers::{bytes, count};
use crate::output::{FAINT, Output, paint};
use crate::table::Table;

/// The bits of `atomic_operations`, lowest first.
const ATOMICS: [&str; 4] = ["compare-swap", "fetch-add", "masked compare-swap", "masked fetch-add"];
/// The bits of `roce_version`, lowest first.
const ROCE_VERSIONS: [&str; 3] = ["v1", "v1.5", "v2"];

pub(super) fn print(caps: &Capabilities, out: &mut Output) -> Outcome {
    let general = caps.general();
    let limit = |log| count(power(log));
    // A page that is offered but was not read says nothing either way.
    let of_page = |page, text: Option<String>| match caps.bytes(page, Mode::Current) {
        Ok(_) | Err(Absent::NotOffered(_)) => text,
        Err(_) => Some("offered, but its page was not read".into()),
    };
    let link = if general.port_type() == 0 { "InfiniBand" } else { "Ethernet" };
    let pages: Vec<_> = caps.pages(Mode::Current).map(Page::name).collect();
    let rows = [
        ("Ports", Some(format!("{}, {link}", general.num_ports()))),
        (
            "DevX",
            (general.log_max_uctx() != 0).then(|| format!("{} contexts", limit(general.log_max_uctx()))),
        ),
        (
            "Queue pairs",
            Some(format!(
                "{}, of up to {} entries",
                limit(general.log_max_qp()),
                limit(general.log_max_qp_sz())
            )),
        ),
        (
            "Completion queues",
            Some(format!(
                "{}, of up to {} entries",
                limit(general.log_max_cq()),
                limit(general.log_max_cq_sz())
            )),
        ),
        ("Memory keys", Some(limit(general.log_max_mkey()))),
        ("Largest message", Some(bytes(power(general.log_max_msg())))),
        ("Transports", transports(general)),
        (
            "BlueFlame",
            general.bf().then(|| format!("registers of {}", bytes(power(general.log_bf_reg_size())))),
        ),
        ("RoCE", of_page(Page::Roce, caps.roce().map(roce))),
        ("RDMA atomics", of_page(Page::Atomic, caps.atomic().and_then(atomics))),
        ("Device memory", of_page(Page::DeviceMem, caps.device_memory().map(device_memory))),
        (
            "Ethernet",
            of_page(
                Page::EthernetOffloads,
                caps.ethernet_offloads().and_then(|page| ethernet(general, page)),
            ),
        ),
        (
            "Clock",
            Some(general.device_frequency_khz())
                .filter(|&khz| khz != 0)
                .map(|khz| format!("{} MHz", f64::from(khz) / 1e3)),
        ),
        ("Pages", Some(pages.join(", "))),
    ];
    let mut table = Table::default().indented();
    for (name, text) in rows {
        table.row([name.into(), text.unwrap_or_else(|| paint(FAINT, "no"))]);
    }
    writeln!(out)?;
    table.print(out)?;
    writeln!(
        out,
        "\n{}",
        paint(FAINT, "`devx caps PAGE` shows a whole page, and `devx caps --search TEXT` finds a field.")
    )
}

fn power(log: u8) -> u64 {
    2u64.saturating_pow(log.into())
}

fn listed<'a>(features: impl IntoIterator<Item = (bool, &'a str)>) -> Option<String> {
    let names: Vec<_> = features.into_iter().filter(|(offered, _)| *offered).map(|(_, name)| name).collect();
    (!names.is_empty()).then(|| names.join(", "))
}

fn set_bits(mask: u16, names: &[&str]) -> Option<String> {
    listed(names.iter().enumerate().map(|(bit, name)| (mask >> bit & 1 == 1, *name)))
}

fn transports(general: &CmdHcaCap) -> Option<String> {
    listed([
        (general.rc(), "RC"),
        (general.uc(), "UC"),
        (general.ud(), "UD"),
        (general.dct(), "DC"),
        (general.xrc(), "XRC"),
    ])
}

fn roce(page: &RoceCap) -> String {
    let versions =
        set_bits(page.roce_version().into(), &ROCE_VERSIONS).unwrap_or_else(|| "no version".into());
    format!("{versions}; {} addresses", page.roce_address_table_size())
}

fn atomics(page: &AtomicCaps) -> Option<String> {
    let sizes = set_bits(page.atomic_size_qp(), &["1", "2", "4", "8", "16", "32", "64", "128", "256"])?;
    Some(format!("{}; {sizes} bytes", set_bits(page.atomic_operations(), &ATOMICS)?))
}

fn device_memory(memory: DeviceMemoryCaps) -> String {
    let operations: Vec<_> = memory.operations().map(|op| format!("{op} on {}", memory.widths(op))).collect();
    let operations = if operations.is_empty() { "no operations".into() } else { operations.join("; ") };
    format!("{}; {operations}", bytes(memory.size as u64))
}

fn ethernet(general: &CmdHcaCap, page: &PerProtocolNetworkingOffloadCaps) -> Option<String> {
    listed([
        (page.csum_cap(), "checksums"),
        (page.vlan_cap(), "VLAN stripping"),
        (page.max_lso_cap() != 0, "TSO"),
        (page.lro_cap(), "LRO"),
        (page.rss_ind_tbl_cap() != 0, "RSS"),
        (page.enhanced_multi_pkt_send_wqe(), "multi-packet send"),
        (general.striding_rq(), "striding receive"),
        (general.cqe_compression(), "CQE compression"),
    ])
}
