//! Values in WQEs, CQEs and EQEs.

open_enums! {
    /// What a send WQE asks for.
    WqeOpcode: u8 {
        NOP = 0x00,
        SEND_INVAL = 0x01,
        RDMA_WRITE = 0x08,
        RDMA_WRITE_IMM = 0x09,
        SEND = 0x0a,
        SEND_IMM = 0x0b,
        TSO = 0x0e,
        WAIT = 0x0f,
        RDMA_READ = 0x10,
        ATOMIC_CS = 0x11,
        ATOMIC_FA = 0x12,
        ATOMIC_MASKED_CS = 0x14,
        ATOMIC_MASKED_FA = 0x15,
        RECV_ENABLE = 0x16,
        SEND_ENABLE = 0x17,
        BIND_MW = 0x18,
        FMR = 0x19,
        LOCAL_INVAL = 0x1b,
        CONFIG_CMD = 0x1f,
        SET_PSV = 0x20,
        GET_PSV = 0x21,
        CHECK_PSV = 0x22,
        DUMP = 0x23,
        UMR = 0x25,
        RGET_PSV = 0x26,
        RCHECK_PSV = 0x27,
        TAG_MATCHING = 0x28,
        ENHANCED_MPSW = 0x29,
        FLOW_TBL_ACCESS = 0x2c,
        ACCESS_ASO = 0x2d,
        MMO = 0x2f,
    }

    /// What a send WQE waits for before it starts.
    FenceMode: u8 {
        NONE = 0x0,
        INITIATOR_SMALL = 0x1,
        /// What Linux gives a UMR on an adapter whose `umr_fence` asks for the most.
        STRONG_ORDERING = 0x3,
        /// Earlier READs and atomics have completed: the fence of the verbs.
        READS = 0x4,
    }

    /// When a send WQE gets a CQE.
    CompletionMode: u8 {
        ON_ERROR = 0x0,
        ON_FIRST_ERROR = 0x1,
        ALWAYS = 0x2,
        ALWAYS_WITH_EVENT = 0x3,
    }

    /// What a CQE reports.
    CqeOpcode: u8 {
        REQ = 0x0,
        RESP_WR_IMM = 0x1,
        RESP_SEND = 0x2,
        RESP_SEND_IMM = 0x3,
        RESP_SEND_INV = 0x4,
        RESIZE_CQ = 0x5,
        NO_PACKET = 0x6,
        SIG_ERR = 0xc,
        REQ_ERR = 0xd,
        RESP_ERR = 0xe,
        INVALID = 0xf,
    }

    /// What else a CQE's slot holds.
    CqeFormat: u8 {
        PLAIN = 0x0,
        /// The payload, in the CQE's first 32 bytes.
        SCATTER_32 = 0x1,
        /// The payload, in the first half of a 128-byte slot.
        SCATTER_64 = 0x2,
        COMPRESSED = 0x3,
    }

    /// Why a work request failed.
    CqeSyndrome: u8 {
        LOCAL_LENGTH_ERR = 0x01,
        LOCAL_QP_OP_ERR = 0x02,
        LOCAL_PROT_ERR = 0x04,
        WR_FLUSH_ERR = 0x05,
        MW_BIND_ERR = 0x06,
        BAD_RESP_ERR = 0x10,
        LOCAL_ACCESS_ERR = 0x11,
        REMOTE_INVAL_REQ_ERR = 0x12,
        REMOTE_ACCESS_ERR = 0x13,
        REMOTE_OP_ERR = 0x14,
        TRANSPORT_RETRY_EXC_ERR = 0x15,
        RNR_RETRY_EXC_ERR = 0x16,
        REMOTE_ABORTED_ERR = 0x22,
    }

    /// What an EQE reports.
    EventType: u8 {
        COMP = 0x00,
        PATH_MIG = 0x01,
        COMM_EST = 0x02,
        SQ_DRAINED = 0x03,
        CQ_ERROR = 0x04,
        WQ_CATAS_ERROR = 0x05,
        PATH_MIG_FAILED = 0x07,
        INTERNAL_ERROR = 0x08,
        PORT_CHANGE = 0x09,
        CMD = 0x0a,
        PAGE_REQUEST = 0x0b,
        PAGE_FAULT = 0x0c,
        NIC_VPORT_CHANGE = 0x0d,
        ESW_FUNCTIONS_CHANGED = 0x0e,
        VHCA_STATE_CHANGE = 0x0f,
        WQ_INVAL_REQ_ERROR = 0x10,
        WQ_ACCESS_ERROR = 0x11,
        SRQ_CATAS_ERROR = 0x12,
        SRQ_LAST_WQE = 0x13,
        SRQ_RQ_LIMIT = 0x14,
        GPIO_EVENT = 0x15,
        PORT_MODULE_EVENT = 0x16,
        TEMP_WARN_EVENT = 0x17,
        XRQ_ERROR = 0x18,
        REMOTE_CONFIG = 0x19,
        DB_BF_CONGESTION = 0x1a,
        STALL_EVENT = 0x1b,
        DCT_DRAINED = 0x1c,
        DCT_KEY_VIOLATION = 0x1d,
        FPGA_ERROR = 0x20,
        FPGA_QP_ERROR = 0x21,
        GENERAL_EVENT = 0x22,
        MONITOR_COUNTER = 0x24,
        PPS_EVENT = 0x25,
        DEVICE_TRACER = 0x26,
        OBJECT_CHANGE = 0x27,
    }

    /// Why a completion queue failed.
    CqErrorSyndrome: u8 {
        OVERRUN = 0x1,
        ACCESS_VIOLATION = 0x2,
    }

    /// The sub-type of a page fault event.
    PageFaultKind: u8 {
        /// It names a WQE, whose buffers the driver must read from the ring.
        WQE = 0x0,
        /// It names the key and address of a peer's request.
        RDMA = 0x1,
        /// It names a key and an address, whoever used them.
        MEMORY = 0x2,
    }

    /// The sub-type of a port change event.
    PortChange: u8 {
        DOWN = 0x1,
        ACTIVE = 0x4,
        INITIALIZED = 0x5,
        LID = 0x6,
        PKEY = 0x7,
        GUID = 0x8,
        CLIENT_REREG = 0x9,
    }
}
