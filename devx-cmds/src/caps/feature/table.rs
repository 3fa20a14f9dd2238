//! Every feature, with the conditions that open drivers test for it.
//!
//! Firmware settings are named as in mstflint's database.

use prm_layouts::values::{MemicOperation, atomic_operation};

use super::condition::{any_of, at_least, clear, set};
use super::{Description, Topic};
use crate::caps::Page::{Atomic, DeviceMem, EthernetOffloads, General, General2, Ipsec, Qos, Tls};

/// Bit n of `atomic_size_qp` stands for 2^n bytes, so its value is the size.
const EIGHT_BYTES: u64 = 8;
const MASKED_ATOMICS: u64 =
    (atomic_operation::MASKED_COMPARE_SWAP | atomic_operation::MASKED_FETCH_ADD) as u64;
const MEMIC_OPERATIONS: u64 = 1 << MemicOperation::INCREMENT.0 | 1 << MemicOperation::TEST_AND_SET.0;

macro_rules! features {
    ($($Topic:ident { $(
        $Feature:ident = $name:literal, $title:literal, $about:literal,
        $([$($condition:expr),+ $(,)?])&&+ $(, $setting:literal)?;
    )* })*) => {
        /// Something that an adapter can do, by the name that people know. It displays as its [name](Self::name).
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Feature {
            $($(#[doc = concat!("`", $name, "`: ", $about, ".")] $Feature,)*)*
        }

        impl Feature {
            /// Every feature, by topic.
            pub const ALL: &'static [Self] = &[$($(Self::$Feature,)*)*];

            pub(super) fn description(self) -> &'static Description {
                match self {
                    $($(Self::$Feature => const {
                        &Description {
                            name: $name,
                            topic: Topic::$Topic,
                            title: $title,
                            about: $about,
                            needs: &[$(&[$($condition),+]),+],
                            setting: [$(Some($setting),)? None][0],
                        }
                    },)*)*
                }
            }
        }
    };
}

features! {
    Queues {
        Devx = "devx", "DevX", "Programs send firmware commands themselves, and make their own queues",
        [set(General, "log_max_uctx")],
        "run `mstconfig -d PCI_ADDRESS set UCTX_EN=1` and reboot, or update the firmware";

        BlueFlame = "blueflame", "BlueFlame", "A request is written straight to the adapter, which saves a DMA read",
        [set(General, "bf")];

        Srq = "srq", "shared receive queues", "Many queue pairs take their receive buffers from one queue (SRQ, RMP)",
        [set(General, "log_max_rmp")];

        CqeCompression = "cqe-compression", "CQE compression",
        "Several receive completions share one entry, which saves PCIe bandwidth",
        [set(General, "cqe_compression")];

        IgnoreOverrun = "ignore-overrun", "CQs that ignore overrun",
        "A completion queue overwrites its oldest entry, so it need not be polled",
        [set(General, "cq_oi")];

        NoDoorbellRecord = "no-doorbell-record", "sending without a doorbell record",
        "Ringing the doorbell is enough to send, which saves a GPU a barrier",
        [set(General2, "send_dbr_mode_no_dbr_ext")];

        CrossChannel = "cross-channel", "cross-channel work",
        "A queue waits for or starts another's work, with no processor involved (CORE-Direct)",
        [set(General, "cd")];

        RealTimeClock = "real-time-clock", "real-time timestamps",
        "Completions carry the time of the PTP clock in place of a cycle count",
        [set(General, "sq_ts_format"), set(General, "rq_ts_format")],
        "use a ConnectX-6 Dx or later, run `mstconfig -d PCI_ADDRESS set REAL_TIME_CLOCK_ENABLE=1` and reboot";
    }
    Transports {
        Roce = "roce", "RoCE", "RDMA over Converged Ethernet",
        [set(General, "roce")],
        "on an Ethernet port, `devlink dev param set pci/ADDRESS name enable_roce value true cmode driverinit`, then \
        `devlink dev reload pci/ADDRESS`; if that is refused, it is off in the firmware setting ROCE_CONTROL, or the \
        host has turned it off for this function";

        Rc = "rc", "RC", "Reliable connections, with sends, writes, reads and atomics",
        [set(General, "rc")];

        Uc = "uc", "UC", "Unreliable connections, with sends and writes and no acknowledgements",
        [set(General, "uc")];

        Ud = "ud", "UD", "Unreliable datagrams of one packet, to any peer",
        [set(General, "ud")];

        Xrc = "xrc", "XRC", "Extended reliable connections, each of which reaches all processes of a host",
        [set(General, "xrc")];

        Dc = "dc", "DC", "The dynamically connected transport: one reliable queue pair reaches any number of peers",
        [set(General, "dct")];

        Multicast = "multicast", "multicast", "One datagram reaches every queue pair of a group",
        [set(General, "log_max_mcg")];
    }
    Memory {
        // The conditions of Linux's `internal_fill_odp_caps`.
        Odp = "odp", "on-demand paging",
        "On-demand paging: memory is registered without pinning it, and the adapter takes page faults",
        [set(General, "pg")] && [clear(General, "umr_modify_entity_size_disabled")];

        ImplicitOdp = "implicit-odp", "implicit on-demand paging",
        "One key for on-demand paging covers the whole address space",
        [set(General, "pg")]
            && [clear(General, "umr_modify_entity_size_disabled")]
            && [set(General, "fixed_buffer_size")]
            && [set(General, "null_mkey")]
            && [set(General, "umr_extended_translation_offset")]
            && [clear(General, "umr_indirect_mkey_disabled")];

        RelaxedOrdering = "relaxed-ordering", "relaxed ordering",
        "PCIe may reorder the adapter's accesses to a memory region, which raises bandwidth on some hosts",
        [
            set(General, "relaxed_ordering_write"),
            set(General, "relaxed_ordering_read"),
            set(General, "relaxed_ordering_read_pci_enabled"),
        ];

        // Every UMR that sets rights sets the one to atomics too.
        Umr = "umr", "UMR", "User-mode memory registration: a work request maps a key onto pieces of other keys",
        [set(General, "log_max_klm_list_size")]
            && [clear(General, "umr_indirect_mkey_disabled")]
            && [clear(General, "umr_modify_atomic_disabled")];

        Memic = "memic", "device memory", "Memory on the adapter, which peers reach without crossing PCIe",
        [set(DeviceMem, "memic")] && [set(DeviceMem, "max_memic_size")],
        "use a ConnectX-5 or later, and check the firmware settings MEMIC_SIZE_LIMIT and MEMIC_BAR_SIZE";

        MemicAtomics = "memic-atomics", "MEMIC operations",
        "The host increments or test-and-sets device memory with one store or load",
        [set(DeviceMem, "memic")]
            && [set(DeviceMem, "max_memic_size")]
            && [any_of(DeviceMem, "memic_operations", MEMIC_OPERATIONS)],
        "use a ConnectX-7 or later, and check the firmware setting MEMIC_ATOMIC";
    }
    Atomics {
        Atomics = "atomics", "RDMA atomics", "Compare-swap and fetch-add on 8 bytes of a peer's memory",
        [any_of(Atomic, "atomic_operations", atomic_operation::COMPARE_SWAP as u64)]
            && [any_of(Atomic, "atomic_operations", atomic_operation::FETCH_ADD as u64)]
            && [any_of(Atomic, "atomic_size_qp", EIGHT_BYTES)];

        MaskedAtomics = "masked-atomics", "masked atomics",
        "Extended atomics: on chosen bits of an operand, which can have other sizes than 8 bytes",
        [any_of(Atomic, "atomic_operations", MASKED_ATOMICS)] && [set(Atomic, "atomic_size_qp")],
        "check the firmware setting PCI_ATOMIC_MODE, in which 2 turns them off";

        PciAtomics = "pci-atomics", "PCI atomics",
        "RDMA atomics are atomic towards the host's processors too",
        [
            set(Atomic, "fetch_add_pci_atomic"),
            set(Atomic, "swap_pci_atomic"),
            set(Atomic, "compare_swap_pci_atomic"),
        ],
        "check the firmware setting PCI_ATOMIC_MODE, in which 0 turns them off; the PCIe root port must have them too";
    }
    Offloads {
        DmaMemcpy = "dma-memcpy", "DMA memcpy", "The adapter copies between local memory regions",
        [set(General, "dma_mmo_qp"), set(General, "dma_mmo_sq")];

        // Linux's condition. Keys that are set up from user space need `sigerr_domain_and_sig_type` too.
        Signature = "signature", "signatures", "The adapter adds, checks and strips a T10-DIF or CRC for each block",
        [set(General, "sho")];

        Crypto = "crypto", "crypto", "The adapter keeps encryption keys, such as those for AES-XTS on memory keys",
        [set(General, "crypto")];

        Tls = "tls", "TLS", "The adapter encrypts or decrypts the records of kernel TLS (kTLS)",
        [set(General, "tls_tx"), set(General, "tls_rx")]
            && [set(General, "log_max_dek")]
            && [set(Tls, "tls_1_2_aes_gcm_128"), set(Tls, "tls_1_2_aes_gcm_256")];

        Ipsec = "ipsec", "IPsec", "The adapter encrypts and decrypts IPsec packets",
        [set(General, "ipsec_offload")]
            && [set(General, "log_max_dek")]
            && [set(Ipsec, "ipsec_crypto_esp_aes_gcm_128_encrypt")]
            && [set(Ipsec, "ipsec_crypto_esp_aes_gcm_128_decrypt")];

        TagMatching = "tag-matching", "tag matching", "The adapter matches MPI messages to their buffers",
        [set(General, "tag_matching")];
    }
    Ethernet {
        RawEthernet = "raw-ethernet", "raw Ethernet", "Queues send and receive whole Ethernet frames",
        [set(General, "eth_net_offloads")];

        Checksums = "checksums", "checksum offload", "The adapter computes and checks IP, TCP and UDP checksums",
        [set(EthernetOffloads, "csum_cap")];

        VlanStripping = "vlan-stripping", "VLAN stripping", "The adapter moves a frame's VLAN tag to its completion",
        [set(EthernetOffloads, "vlan_cap")];

        Tso = "tso", "TSO", "TCP segmentation offload (LSO): the adapter cuts a long packet into frames",
        [set(EthernetOffloads, "max_lso_cap")];

        Lro = "lro", "LRO", "Large receive offload: the adapter merges TCP segments",
        [set(EthernetOffloads, "lro_cap")];

        Rss = "rss", "RSS", "Receive side scaling: a hash spreads flows over queues",
        [set(EthernetOffloads, "rss_ind_tbl_cap")];

        StridingRq = "striding-rq", "striding receive queues",
        "One receive buffer takes many packets (multi-packet receive queue, MPRQ)",
        [set(General, "striding_rq")];

        MultiPacketSend = "multi-packet-send", "multi-packet sends", "One send request carries many packets (eMPW)",
        [set(EthernetOffloads, "enhanced_multi_pkt_send_wqe")];
    }
    Fabric {
        PacketPacing = "packet-pacing", "packet pacing", "Packet pacing: the adapter limits the rate of a send queue",
        [set(Qos, "packet_pacing"), set(Qos, "packet_pacing_req_ud"), set(Qos, "packet_pacing_req_uc")];

        OutOfOrder = "out-of-order", "out-of-order placement",
        "Packets are placed in the order in which they arrive, as adaptive routing needs",
        [
            set(General, "dp_ordering_ooo_rw_rc"),
            set(General, "dp_ordering_ooo_rw_dc"),
            set(General, "dp_ordering_ooo_all_rc"),
            set(General, "dp_ordering_ooo_all_dc"),
            set(General, "dp_ordering_ooo_all_xrc"),
            set(General, "dp_ordering_ooo_all_uc"),
            set(General, "dp_ordering_ooo_all_ud"),
        ];

        // The function makes the bond, or else chooses a port in that of its physical function.
        Lag = "lag", "bonded ports", "Link aggregation: the ports of a bond act as one RDMA device",
        [at_least(General, "num_lag_ports", 2)] && [set(General, "lag_master"), set(General, "lag_tx_port_affinity")];
    }
}
