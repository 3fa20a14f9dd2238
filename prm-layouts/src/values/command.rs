//! Values in command headers.

open_enums! {
    /// How firmware answered a command.
    Status: u8 {
        OK = 0x00,
        INT_ERR = 0x01,
        BAD_OP = 0x02,
        BAD_PARAM = 0x03,
        BAD_SYS_STATE = 0x04,
        BAD_RES = 0x05,
        RES_BUSY = 0x06,
        NOT_READY = 0x07,
        LIM_ERR = 0x08,
        BAD_RES_STATE = 0x09,
        IX_ERR = 0x0a,
        NO_RES = 0x0f,
        BAD_QP_STATE = 0x10,
        BAD_PKT = 0x30,
        BAD_SIZE_OUTS_CQES = 0x40,
        BAD_INP_LEN = 0x50,
        BAD_OUTP_LEN = 0x51,
    }

    /// A page of QUERY_HCA_CAP.
    CapType: u16 {
        GENERAL = 0x00,
        ETHERNET_OFFLOADS = 0x01,
        ODP = 0x02,
        ATOMIC = 0x03,
        ROCE = 0x04,
        IPOIB_OFFLOADS = 0x05,
        IPOIB_ENHANCED_OFFLOADS = 0x06,
        FLOW_TABLE = 0x07,
        ESWITCH_FLOW_TABLE = 0x08,
        ESWITCH = 0x09,
        QOS = 0x0c,
        DEBUG = 0x0d,
        DEVICE_MEM = 0x0f,
        TLS = 0x11,
        VDPA_EMULATION = 0x13,
        DEVICE_EVENT = 0x14,
        IPSEC = 0x15,
        CRYPTO = 0x1a,
        /// From DPDK's `mlx5_prm.h`.
        WQE_BASED_FLOW_TABLE = 0x1b,
        /// From DPDK's `mlx5_prm.h`.
        PARSE_GRAPH_NODE = 0x1c,
        SHAMPO = 0x1d,
        PSP = 0x1e,
        MACSEC = 0x1f,
        GENERAL_2 = 0x20,
        PORT_SELECTION = 0x25,
        ADV_VIRTUALIZATION = 0x26,
        ADV_RDMA = 0x28,
        TLP_EMULATION = 0x2a,
    }

    /// An operation on device memory: its bit in `memic_operations`, and its number in MODIFY_MEMIC.
    MemicOperation: u8 {
        /// A store adds its value.
        INCREMENT = 0,
        /// A load returns the old value and leaves 1.
        TEST_AND_SET = 1,
    }
}

impl CapType {
    /// The `op_mod` that asks for this page's current values, or else for its maximum ones.
    pub const fn op_mod(self, current: bool) -> u16 {
        self.0 << 1 | current as u16
    }

    /// The page that an `op_mod` asks for, and whether for its current values.
    pub const fn from_op_mod(op_mod: u16) -> (Self, bool) {
        (Self(op_mod >> 1), op_mod & 1 == 1)
    }
}
