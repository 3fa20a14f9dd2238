//! Values in object contexts.

open_enums! {
    /// The state of a queue pair.
    QpState: u8 {
        RST = 0x0,
        INIT = 0x1,
        RTR = 0x2,
        RTS = 0x3,
        SQER = 0x4,
        /// It has finished the requests that it had begun, and begins no more.
        SQ_DRAINED = 0x5,
        ERR = 0x6,
        SQD = 0x7,
        SUSPENDED = 0x9,
    }

    /// The transport service of a queue pair.
    QpType: u8 {
        RC = 0x0,
        UC = 0x1,
        UD = 0x2,
        XRC = 0x3,
        DCI = 0x5,
        QP0 = 0x7,
        QP1 = 0x8,
        RAW_DATAGRAM = 0x9,
        REG_UMR = 0xc,
    }

    /// The path migration state of a queue pair.
    PathMigration: u8 {
        ARMED = 0x0,
        REARM = 0x1,
        MIGRATED = 0x3,
    }

    /// Where a queue pair takes its receives from.
    RqType: u8 {
        /// Its own ring.
        REGULAR = 0x0,
        /// A shared queue: an RMP or an SRQ.
        SHARED = 0x1,
        XRQ = 0x2,
        /// Nowhere.
        NONE = 0x3,
    }

    /// Whether a send queue has a doorbell record.
    SendRecordMode: u8 {
        DBR_VALID = 0x0,
        /// None: each doorbell goes to [`uar::SEND_WITHOUT_RECORD`](crate::doorbell::uar::SEND_WITHOUT_RECORD).
        NO_DBR_EXT = 0x1,
        NO_DBR_INT = 0x2,
    }

    /// A path MTU.
    Mtu: u8 {
        B256 = 0x1,
        B512 = 0x2,
        B1024 = 0x3,
        B2048 = 0x4,
        B4096 = 0x5,
        RAW_ETHERNET = 0x7,
    }

    /// The atomic operations that a responder accepts.
    AtomicMode: u8 {
        NONE = 0x0,
        IB_SPEC = 0x1,
        ONLY_8B = 0x2,
        UP_TO_8B = 0x3,
        UP_TO_16B = 0x4,
        UP_TO_32B = 0x5,
        UP_TO_64B = 0x6,
        UP_TO_128B = 0x7,
        UP_TO_256B = 0x8,
    }

    /// The clock of a queue's timestamps. The `*_ts_format` capabilities use another code.
    TimestampFormat: u8 {
        FREE_RUNNING = 0x0,
        DEFAULT = 0x1,
        REAL_TIME = 0x2,
    }

    /// The clocks that an adapter can stamp completions with.
    TimestampSupport: u8 {
        FREE_RUNNING = 0x0,
        REAL_TIME = 0x1,
        BOTH = 0x2,
    }

    /// How much of a READ or atomic response arrives in its CQE.
    RequesterScatter: u8 {
        DISABLE = 0x00,
        UP_TO_32B = 0x11,
        UP_TO_64B = 0x22,
    }

    /// How much of a received message arrives in its CQE.
    ResponderScatter: u8 {
        DISABLE = 0x0,
        UP_TO_32B = 0x1,
        UP_TO_64B = 0x2,
    }

    /// The size of a completion queue's slots.
    CqeSize: u8 {
        B64 = 0x0,
        B128 = 0x1,
    }

    /// The organisation of a work queue's ring.
    WqType: u8 {
        LINKED_LIST = 0x0,
        CYCLIC = 0x1,
        LINKED_LIST_STRIDING = 0x2,
        CYCLIC_STRIDING = 0x3,
    }

    /// How a memory key translates addresses.
    AccessMode: u8 {
        PA = 0x0,
        MTT = 0x1,
        KLM = 0x2,
        KSM = 0x3,
        SW_ICM = 0x4,
        MEMIC = 0x5,
        CROSSING = 0x6,
    }
}

impl Mtu {
    /// The largest payload of a packet, for the five InfiniBand sizes.
    pub const fn bytes(self) -> Option<usize> {
        match self.0 {
            code @ 1..=5 => Some(128 << code),
            _ => None,
        }
    }
}

masks! {
    /// Bits of `opt_param_mask`: the optional fields that a QP transition applies.
    optional_param: u32 {
        /// `secondary_address_path`.
        ALT_ADDR_PATH = 0,
        /// `rre`.
        RRE = 1,
        /// `rae` and `atomic_mode`.
        RAE = 2,
        /// `rwe`.
        RWE = 3,
        /// `primary_address_path.pkey_index`.
        PKEY_INDEX = 4,
        /// `q_key`.
        Q_KEY = 5,
        /// `min_rnr_nak`.
        RNR_TIMEOUT = 6,
        /// `primary_address_path`.
        PRIMARY_ADDR_PATH = 7,
        /// `log_sra_max`.
        SRA_MAX = 8,
        /// `log_rra_max`.
        RRA_MAX = 9,
        /// `pm_state`.
        PM_STATE = 10,
        /// `drain_sigerr`.
        DRAIN_SIGERR = 11,
        /// `retry_count`.
        RETRY_COUNT = 12,
        /// `rnr_retry`.
        RNR_RETRY = 13,
        /// `primary_address_path.ack_timeout`.
        ACK_TIMEOUT = 14,
        /// `lag_tx_port_affinity`.
        LAG_TX_AFF = 15,
        /// `primary_address_path.vhca_port_num`.
        PRI_PORT = 16,
        /// `counter_set_id`.
        COUNTER_SET_ID = 25,
    }

    /// Bits of `opt_param_mask_95_32`, which continues [`optional_param`].
    more_optional_param: u64 {
        /// `primary_address_path.udp_sport`.
        UDP_SPORT = 2,
        /// `mmo`, in the context's extension.
        MMO = 3,
    }

    /// Bits of `atomic_caps.atomic_operations`.
    atomic_operation: u16 {
        /// Compare-swap.
        COMPARE_SWAP = 0,
        /// Fetch-add.
        FETCH_ADD = 1,
        /// Masked compare-swap.
        MASKED_COMPARE_SWAP = 2,
        /// Masked fetch-add.
        MASKED_FETCH_ADD = 3,
    }
}

/// Values of `cmd_hca_cap.umr_fence`: the fence that a UMR needs. Any other asks for strong ordering.
pub mod umr_fence {
    /// The small fence.
    pub const SMALL: u8 = 0x1;
    /// None.
    pub const NONE: u8 = 0x2;
}
