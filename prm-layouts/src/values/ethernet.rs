//! Values in the contexts of Ethernet queues and of steering.

open_enums! {
    /// The state of an Ethernet send or receive queue.
    WqState: u8 {
        RST = 0x0,
        RDY = 0x1,
        ERR = 0x3,
    }

    /// How a TIR chooses a receive queue.
    Dispatch: u8 {
        DIRECT = 0x0,
        /// By hash, from an indirection table.
        INDIRECT = 0x1,
    }

    /// A TIR's hash.
    HashFunction: u8 {
        NONE = 0x0,
        INVERTED_XOR8 = 0x1,
        TOEPLITZ = 0x2,
    }

    /// The headers that a send must carry inline, in a vport's or a send queue's context.
    InlineMode: u8 {
        NONE = 0x0,
        L2 = 0x1,
        IP = 0x2,
        TCP_UDP = 0x3,
    }

    /// The capability `wqe_inline_mode`, whose code is not that of [`InlineMode`].
    InlineDemand: u8 {
        L2 = 0x0,
        VPORT_CONTEXT = 0x1,
        NONE = 0x2,
    }

    /// Where a flow table entry sends a packet.
    FlowDestination: u8 {
        VPORT = 0x0,
        FLOW_TABLE = 0x1,
        TIR = 0x2,
    }

    /// How a completion queue lays out compressed completions.
    CompressionLayout: u8 {
        BASIC = 0x0,
        ENHANCED = 0x1,
    }

    /// What the first word of a receive's [`MiniCqe`](crate::cqe::MiniCqe) holds.
    MiniCqeFormat: u8 {
        HASH = 0x0,
        CHECKSUM = 0x1,
        FLOW_TAG_STRIDE = 0x2,
        CHECKSUM_STRIDE = 0x3,
    }
}

/// Bits of `rx_hash_field_select.selected_fields`.
pub mod hash_field {
    /// The source address.
    pub const SOURCE_IP: u32 = 1 << 0;
    /// The destination address.
    pub const DESTINATION_IP: u32 = 1 << 1;
    /// The source port.
    pub const SOURCE_PORT: u32 = 1 << 2;
    /// The destination port.
    pub const DESTINATION_PORT: u32 = 1 << 3;
    /// IPsec's security parameter index.
    pub const IPSEC_SPI: u32 = 1 << 4;
}

/// Bits of `tirc.self_lb_block`: despite the name, what a TIR accepts from its own transport domain.
pub mod self_loopback {
    /// Unicast frames.
    pub const UNICAST: u8 = 1 << 0;
    /// Multicast and broadcast frames.
    pub const MULTICAST: u8 = 1 << 1;
}

/// Bits of `flow_context.action`.
pub mod flow_action {
    /// Ends the lookup, and lets the packet go its way.
    pub const ALLOW: u16 = 1 << 0;
    /// Discards the packet.
    pub const DROP: u16 = 1 << 1;
    /// Sends it to the entry's destinations.
    pub const FORWARD: u16 = 1 << 2;
    /// Counts it in the counters that follow the destinations.
    pub const COUNT: u16 = 1 << 3;
}

/// Bits of `match_criteria_enable`: the parts of `fte_match_param` that count.
pub mod match_criteria {
    /// `outer_headers`.
    pub const OUTER_HEADERS: u8 = 1 << 0;
    /// `misc_parameters`.
    pub const MISC_PARAMETERS: u8 = 1 << 1;
    /// `inner_headers`.
    pub const INNER_HEADERS: u8 = 1 << 2;
}

/// Bits of `modify_rq_in.modify_bitmask`.
pub mod modify_rq {
    /// `vsd`.
    pub const VSD: u64 = 1 << 1;
    /// `scatter_fcs`.
    pub const SCATTER_FCS: u64 = 1 << 2;
    /// `counter_set_id`.
    pub const COUNTER_SET_ID: u64 = 1 << 3;
}
