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

masks! {
    /// Bits of `rx_hash_field_select.selected_fields`.
    hash_field: u32 {
        /// The source address.
        SOURCE_IP = 0,
        /// The destination address.
        DESTINATION_IP = 1,
        /// The source port.
        SOURCE_PORT = 2,
        /// The destination port.
        DESTINATION_PORT = 3,
        /// IPsec's security parameter index.
        IPSEC_SPI = 4,
    }

    /// Bits of `tirc.self_lb_block`: despite the name, what a TIR accepts from its own transport domain.
    self_loopback: u8 {
        /// Unicast frames.
        UNICAST = 0,
        /// Multicast and broadcast frames.
        MULTICAST = 1,
    }

    /// Bits of `flow_context.action`.
    flow_action: u16 {
        /// Ends the lookup, and lets the packet go its way.
        ALLOW = 0,
        /// Discards the packet.
        DROP = 1,
        /// Sends it to the entry's destinations.
        FORWARD = 2,
        /// Counts it in the counters that follow the destinations.
        COUNT = 3,
    }

    /// Bits of `match_criteria_enable`: the parts of `fte_match_param` that count.
    match_criteria: u8 {
        /// `outer_headers`.
        OUTER_HEADERS = 0,
        /// `misc_parameters`.
        MISC_PARAMETERS = 1,
        /// `inner_headers`.
        INNER_HEADERS = 2,
    }

    /// Bits of `modify_rq_in.modify_bitmask`.
    modify_rq: u64 {
        /// `vsd`.
        VSD = 1,
        /// `scatter_fcs`.
        SCATTER_FCS = 2,
        /// `counter_set_id`.
        COUNTER_SET_ID = 3,
    }
}
