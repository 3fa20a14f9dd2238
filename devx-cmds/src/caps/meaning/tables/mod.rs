//! The meanings of each page: a field, its unit, the function of an open driver that shows its use, and one line.
//!
//! A field that no open driver uses has no entry, whatever its name suggests. The drivers are those of Linux 7.3,
//! rdma-core, UCX, DPDK, SPDK and gpunetio.

use super::Meaning;
use crate::caps::Page;

macro_rules! meanings {
    ($($first:ident $(.$step:ident)*: $unit:expr, $evidence:literal, $text:literal;)*) => {
        use crate::caps::meaning::{Meaning, Unit::*};

        pub(super) static MEANINGS: &[Meaning] = &[$(Meaning {
            ending: concat!(stringify!($first) $(, ".", stringify!($step))*),
            unit: $unit,
            evidence: $evidence,
            text: $text,
        }),*];
    };
}

mod atomic;
mod crypto;
mod device_mem;
mod ethernet_offloads;
mod general_2;
mod general_ethernet;
mod general_function;
mod general_memory;
mod general_queues;
mod ipsec;
mod odp;
mod qos;
mod roce;
mod tls;

static TABLES: &[(Page, &[Meaning])] = &[
    (Page::General, general_queues::MEANINGS),
    (Page::General, general_memory::MEANINGS),
    (Page::General, general_ethernet::MEANINGS),
    (Page::General, general_function::MEANINGS),
    (Page::General2, general_2::MEANINGS),
    (Page::Atomic, atomic::MEANINGS),
    (Page::Crypto, crypto::MEANINGS),
    (Page::DeviceMem, device_mem::MEANINGS),
    (Page::EthernetOffloads, ethernet_offloads::MEANINGS),
    (Page::Ipsec, ipsec::MEANINGS),
    (Page::Odp, odp::MEANINGS),
    (Page::Qos, qos::MEANINGS),
    (Page::Roce, roce::MEANINGS),
    (Page::Tls, tls::MEANINGS),
];

pub(super) fn of(page: Page) -> impl Iterator<Item = &'static Meaning> {
    TABLES.iter().filter(move |table| table.0 == page).flat_map(|table| table.1)
}
