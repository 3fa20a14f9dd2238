//! The pages of QUERY_HCA_CAP, and the bits of the general page that say which exist.

use std::fmt;
use std::str::FromStr;

use prm_layouts::Layout;
use prm_layouts::ifc::*;
use prm_layouts::reflect::LayoutInfo;
use prm_layouts::values::CapType;

use crate::text::UnknownName;

// Bits of `general_obj_types`: Linux's mlx5_ifc.h, and DPDK's mlx5_prm.h for the parse graph.
const VIRTIO_NET_Q: u64 = 1 << 0x0d;
const PARSE_GRAPH_FLEX_NODE: u64 = 1 << 0x22;
const MACSEC_OFFLOAD: u64 = 1 << 0x27;

macro_rules! pages {
    ($($Page:ident = $name:literal, $type:ident, $Layout:ident, $gate:literal, $offered:expr;)*) => {
        /// A page of capabilities.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        #[doc(alias("cap_type", "mlx5_cap_type"))]
        pub enum Page {
            $(#[doc = concat!("`", $name, "`, a [`", stringify!($Layout), "`]. Gate: ", $gate, ".")] $Page,)*
        }

        impl Page {
            /// Every page.
            pub const ALL: &'static [Self] = &[$(Self::$Page),*];

            /// The name that `devx caps` and snapshots use.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$Page => $name,)* }
            }

            /// The number by which QUERY_HCA_CAP asks for the page.
            pub const fn cap_type(self) -> CapType {
                match self { $(Self::$Page => CapType::$type,)* }
            }

            /// What the page's bytes mean.
            pub const fn layout(self) -> &'static LayoutInfo {
                match self { $(Self::$Page => $Layout::INFO,)* }
            }

            /// What must be set in the general page for this one to exist, in words.
            pub(crate) const fn gate(self) -> &'static str {
                match self { $(Self::$Page => $gate,)* }
            }

            /// Whether an adapter with this general page has the page. Never query one that it has not.
            pub fn is_offered(self, general: &CmdHcaCap) -> bool {
                let offered: fn(&CmdHcaCap) -> bool = match self { $(Self::$Page => $offered,)* };
                offered(general)
            }
        }
    };
}

// The gates of Linux's mlx5_query_hca_caps, and DPDK's for the two pages that Linux does not ask for.
pages! {
    General = "general", GENERAL, CmdHcaCap, "none", |_| true;
    EthernetOffloads = "ethernet_offloads", ETHERNET_OFFLOADS, PerProtocolNetworkingOffloadCaps,
        "eth_net_offloads", CmdHcaCap::eth_net_offloads;
    Odp = "odp", ODP, OdpCap, "pg", CmdHcaCap::pg;
    Atomic = "atomic", ATOMIC, AtomicCaps, "atomic", CmdHcaCap::atomic;
    Roce = "roce", ROCE, RoceCap, "roce", CmdHcaCap::roce;
    IpoibEnhancedOffloads = "ipoib_enhanced_offloads", IPOIB_ENHANCED_OFFLOADS, PerProtocolNetworkingOffloadCaps,
        "ipoib_enhanced_offloads", CmdHcaCap::ipoib_enhanced_offloads;
    FlowTable = "flow_table", FLOW_TABLE, FlowTableNicCap,
        "nic_flow_table or ipoib_enhanced_offloads", |g| g.nic_flow_table() || g.ipoib_enhanced_offloads();
    EswitchFlowTable = "eswitch_flow_table", ESWITCH_FLOW_TABLE, FlowTableEswitchCap,
        "eswitch_manager", CmdHcaCap::eswitch_manager;
    Eswitch = "eswitch", ESWITCH, ESwitchCap, "eswitch_manager", CmdHcaCap::eswitch_manager;
    Qos = "qos", QOS, QosCap, "qos", CmdHcaCap::qos;
    Debug = "debug", DEBUG, DebugCap, "debug", CmdHcaCap::debug;
    DeviceMem = "device_mem", DEVICE_MEM, DeviceMemCap, "device_memory", CmdHcaCap::device_memory;
    Tls = "tls", TLS, TlsCap, "tls_tx or tls_rx", |g| g.tls_tx() || g.tls_rx();
    VdpaEmulation = "vdpa_emulation", VDPA_EMULATION, VirtioEmulationCap,
        "VIRTIO_NET_Q in general_obj_types", |g| g.general_obj_types() & VIRTIO_NET_Q != 0;
    DeviceEvent = "device_event", DEVICE_EVENT, DeviceEventCap, "event_cap", CmdHcaCap::event_cap;
    Ipsec = "ipsec", IPSEC, IpsecCap, "ipsec_offload", CmdHcaCap::ipsec_offload;
    Crypto = "crypto", CRYPTO, CryptoCap, "crypto", CmdHcaCap::crypto;
    WqeBasedFlowTable = "wqe_based_flow_table", WQE_BASED_FLOW_TABLE, WqeBasedFlowTableCap,
        "wqe_based_flow_table_update_cap", CmdHcaCap::wqe_based_flow_table_update_cap;
    ParseGraphNode = "parse_graph_node", PARSE_GRAPH_NODE, ParseGraphNodeCap,
        "PARSE_GRAPH_FLEX_NODE in general_obj_types", |g| g.general_obj_types() & PARSE_GRAPH_FLEX_NODE != 0;
    Shampo = "shampo", SHAMPO, ShampoCap, "shampo", CmdHcaCap::shampo;
    Psp = "psp", PSP, PspCap, "psp", CmdHcaCap::psp;
    Macsec = "macsec", MACSEC, MacsecCap,
        "MACSEC_OFFLOAD in general_obj_types", |g| g.general_obj_types() & MACSEC_OFFLOAD != 0;
    General2 = "general_2", GENERAL_2, CmdHcaCap2, "hca_cap_2", CmdHcaCap::hca_cap_2;
    PortSelection = "port_selection", PORT_SELECTION, PortSelectionCap,
        "port_selection_cap", CmdHcaCap::port_selection_cap;
    AdvVirtualization = "adv_virtualization", ADV_VIRTUALIZATION, AdvVirtualizationCap,
        "adv_virtualization", CmdHcaCap::adv_virtualization;
    AdvRdma = "adv_rdma", ADV_RDMA, AdvRdmaCap, "adv_rdma", CmdHcaCap::adv_rdma;
    TlpEmulation = "tlp_emulation", TLP_EMULATION, TlpDevEmuCapabilities,
        "tlp_device_emulation_manager", CmdHcaCap::tlp_device_emulation_manager;
}

impl Page {
    /// The page with this number.
    pub fn from_cap_type(cap_type: CapType) -> Option<Self> {
        Self::ALL.iter().copied().find(|page| page.cap_type() == cap_type)
    }
}

impl fmt::Display for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Takes a page's name or its layout's, in either case.
impl FromStr for Page {
    type Err = UnknownName;

    fn from_str(text: &str) -> Result<Self, UnknownName> {
        let name = text.to_ascii_lowercase().replace('-', "_");
        let found = Self::ALL.iter().find(|page| page.name() == name || page.layout().name == name);
        found.copied().ok_or_else(|| {
            UnknownName::new("capability page", text, Self::ALL.iter().map(|page| page.name()))
        })
    }
}

/// Which values of a page are meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[doc(alias("HCA_CAP_OPMOD_GET_CUR", "HCA_CAP_OPMOD_GET_MAX"))]
pub enum Mode {
    /// What the adapter offers now. Programs go by these.
    Current,
    /// The most that the driver could have asked for when it started.
    Maximum,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Current { "current" } else { "maximum" })
    }
}
