//! Values that only a kernel driver deals in: command delivery, port registers and counter groups.

open_enums! {
    /// Whether a command reached firmware. Its [`Status`](super::Status) counts only if it did.
    Delivery: u8 {
        OK = 0x00,
        SIGNATURE_ERR = 0x01,
        TOKEN_ERR = 0x02,
        BAD_BLOCK_NUMBER = 0x03,
        OUT_POINTER_ERR = 0x04,
        IN_POINTER_ERR = 0x05,
        FIRMWARE_ERR = 0x06,
        IN_LENGTH_ERR = 0x07,
        OUT_LENGTH_ERR = 0x08,
        RESERVED_NOT_CLEAR = 0x09,
        BAD_TYPE = 0x10,
    }

    /// The `register_id` of ACCESS_REG.
    Register: u16 {
        PMTU = 0x5003,
        PTYS = 0x5004,
        PAOS = 0x5006,
        PFCC = 0x5007,
        PPCNT = 0x5008,
        PVLC = 0x500f,
        NODE_DESC = 0x6001,
        HOST_ENDIANNESS = 0x7004,
        MCQS = 0x9060,
        MCQI = 0x9061,
        MCAM = 0x907f,
    }

    /// The `grp` of register PPCNT.
    CounterGroup: u8 {
        IEEE_802_3 = 0x00,
        RFC_2863 = 0x01,
        RFC_2819 = 0x02,
        PER_PRIORITY = 0x10,
        PHYSICAL_LAYER = 0x12,
        INFINIBAND = 0x20,
    }
}
