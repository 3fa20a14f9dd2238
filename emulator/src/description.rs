//! What an adapter is: its capability pages, its part and its firmware.
//!
//! A profile or a snapshot fills it in. The subjects go by the same pages that a driver reads, so the adapter
//! enforces what it advertises.

use prm_layouts::Layout;
use prm_layouts::ifc::{
    AtomicCaps, CmdHcaCap, CmdHcaCap2, DeviceEventCap, DeviceMemCap, FlowTableNicCap, FlowTablePropLayout,
    OdpCap, PerProtocolNetworkingOffloadCaps, RoceCap,
};
use prm_layouts::reflect::LayoutInfo;
use prm_layouts::values::CapType;
use zerocopy::IntoBytes;

/// A capability page that is modelled.
#[derive(Clone, Copy)]
pub(crate) struct Page {
    pub(crate) kind: CapType,
    pub(crate) layout: &'static LayoutInfo,
    /// Whether an adapter with this general page has it.
    pub(crate) gate: fn(&CmdHcaCap) -> bool,
    /// The name of the field that says so.
    pub(crate) gate_name: Option<&'static str>,
    pub(crate) bytes: fn(&Description) -> &[u8],
    pub(crate) bytes_mut: fn(&mut Description) -> &mut [u8],
}

macro_rules! pages {
    ($($name:ident: $Layout:ident, $kind:ident $(, $gate:ident)?;)*) => {
        /// A page that the adapter lacks is all zeros.
        #[derive(Clone, Debug, Default)]
        pub(crate) struct Description {
            $(pub(crate) $name: $Layout,)*
            /// The general page that a driver reads, if it hides some of what is carried out.
            pub(crate) advertised_general: Option<CmdHcaCap>,
            /// The PCI device id.
            pub(crate) part_id: u16,
            /// Major, minor and sub-minor.
            pub(crate) firmware: [u16; 3],
        }

        /// The general page is first, as it has the gates of the others.
        pub(crate) const PAGES: &[Page] = &[$(Page {
            kind: CapType::$kind,
            layout: $Layout::INFO,
            gate: |_general| [$(_general.$gate(),)? true][0],
            gate_name: [$(Some(stringify!($gate)),)? None][0],
            bytes: |adapter| adapter.$name.as_bytes(),
            bytes_mut: |adapter| adapter.$name.as_mut_bytes(),
        }),*];
    };
}

pages! {
    general: CmdHcaCap, GENERAL;
    general_2: CmdHcaCap2, GENERAL_2, hca_cap_2;
    atomic: AtomicCaps, ATOMIC, atomic;
    device_mem: DeviceMemCap, DEVICE_MEM, device_memory;
    odp: OdpCap, ODP, pg;
    events: DeviceEventCap, DEVICE_EVENT, event_cap;
    roce: RoceCap, ROCE, roce;
    offloads: PerProtocolNetworkingOffloadCaps, ETHERNET_OFFLOADS, eth_net_offloads;
    flow_table: FlowTableNicCap, FLOW_TABLE, nic_flow_table;
}

impl Description {
    /// The pages that the adapter has.
    pub(crate) fn pages(&self) -> impl Iterator<Item = (CapType, &[u8])> {
        let general = self.advertised_general.as_ref().unwrap_or(&self.general);
        PAGES.iter().filter(|page| (page.gate)(general)).map(|page| match page.kind {
            CapType::GENERAL => (page.kind, general.as_bytes()),
            kind => (kind, (page.bytes)(self)),
        })
    }

    /// Zeroes the pages that the adapter lacks.
    pub(crate) fn clear_gated_pages(&mut self) {
        for page in PAGES {
            if !(page.gate)(&self.general) {
                (page.bytes_mut)(self).fill(0);
            }
        }
    }

    /// What the NIC's receive flow tables can do.
    pub(crate) fn receive_tables(&self) -> &FlowTablePropLayout {
        self.flow_table.flow_table_properties_nic_receive()
    }

    /// The rate of the timer. Old firmware states it only in megahertz.
    pub(crate) fn clock_khz(&self) -> u32 {
        const UNSTATED: u32 = 1_000_000;
        let stated =
            [self.general.device_frequency_khz(), self.general.device_frequency_mhz().saturating_mul(1000)];
        stated.into_iter().find(|&khz| khz != 0).unwrap_or(UNSTATED)
    }
}
