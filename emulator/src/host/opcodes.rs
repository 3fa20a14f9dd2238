//! Which commands Linux 6.12 lets through each DevX entry point (`devx.c` of mlx5_ib).

use std::ops::Range;

use prm_layouts::values::Opcode;

/// Commands in this range are general ones, whatever they do.
const GENERAL_RANGE: Range<u16> = 0xb00..0xd00;

macro_rules! opcodes {
    ($($name:ident)*) => { &[$(Opcode::$name),*] };
}

/// General commands that need no DevX context.
const OPEN_TO_ALL: &[Opcode] =
    opcodes![QUERY_HCA_CAP QUERY_HCA_VPORT_CONTEXT QUERY_ESW_VPORT_CONTEXT QUERY_ESW_FUNCTIONS];

const GENERAL: &[Opcode] = opcodes![
    NOP GET_DROPPED_PACKET_LOG QUERY_ADAPTER QUERY_ISSI QUERY_NIC_VPORT_CONTEXT QUERY_VPORT_STATE
    QUERY_VPORT_COUNTER QUERY_ROCE_ADDRESS QUERY_VNIC_ENV QUERY_LAG QUERY_CONG_STATUS QUERY_CONG_PARAMS
    QUERY_CONG_STATISTICS
];

/// The commands of one kind of object.
#[derive(Debug)]
pub(super) struct Family {
    pub(super) create: Opcode,
    /// The kernel sends this one itself.
    pub(super) destroy: Opcode,
    pub(super) modify: &'static [Opcode],
    pub(super) query: &'static [Opcode],
}

macro_rules! families {
    ($($create:ident $destroy:ident [$($modify:ident)*] [$($query:ident)*];)*) => {
        const FAMILIES: &[Family] = &[$(Family {
            create: Opcode::$create,
            destroy: Opcode::$destroy,
            modify: opcodes![$($modify)*],
            query: opcodes![$($query)*],
        }),*];
    };
}

families! {
    CREATE_GENERAL_OBJECT DESTROY_GENERAL_OBJECT [MODIFY_GENERAL_OBJECT] [QUERY_GENERAL_OBJECT];
    CREATE_MKEY DESTROY_MKEY [] [QUERY_MKEY];
    CREATE_CQ DESTROY_CQ [MODIFY_CQ] [QUERY_CQ];
    CREATE_QP DESTROY_QP
        [RST2INIT_QP INIT2INIT_QP INIT2RTR_QP RTR2RTS_QP RTS2RTS_QP SQERR2RTS_QP _2ERR_QP _2RST_QP] [QUERY_QP];
    CREATE_DCT DESTROY_DCT [ARM_DCT_FOR_KEY_VIOLATION] [QUERY_DCT];
    CREATE_RMP DESTROY_RMP [MODIFY_RMP] [QUERY_RMP];
    CREATE_SRQ DESTROY_SRQ [] [QUERY_SRQ];
    CREATE_XRC_SRQ DESTROY_XRC_SRQ [ARM_XRC_SRQ] [QUERY_XRC_SRQ];
    CREATE_XRQ DESTROY_XRQ [ARM_XRQ MODIFY_XRQ SET_XRQ_DC_PARAMS_ENTRY RELEASE_XRQ_ERROR]
        [QUERY_XRQ QUERY_XRQ_DC_PARAMS_ENTRY QUERY_XRQ_ERROR_PARAMS];
    CREATE_SQ DESTROY_SQ [MODIFY_SQ] [QUERY_SQ];
    CREATE_RQ DESTROY_RQ [MODIFY_RQ ARM_RQ] [QUERY_RQ];
    CREATE_RQT DESTROY_RQT [MODIFY_RQT] [QUERY_RQT];
    CREATE_TIR DESTROY_TIR [MODIFY_TIR] [QUERY_TIR];
    CREATE_TIS DESTROY_TIS [MODIFY_TIS] [QUERY_TIS];
    CREATE_FLOW_TABLE DESTROY_FLOW_TABLE [MODIFY_FLOW_TABLE] [QUERY_FLOW_TABLE];
    CREATE_FLOW_GROUP DESTROY_FLOW_GROUP [] [QUERY_FLOW_GROUP];
    SET_FLOW_TABLE_ENTRY DELETE_FLOW_TABLE_ENTRY [SET_FLOW_TABLE_ENTRY] [QUERY_FLOW_TABLE_ENTRY];
    CREATE_SCHEDULING_ELEMENT DESTROY_SCHEDULING_ELEMENT [MODIFY_SCHEDULING_ELEMENT] [QUERY_SCHEDULING_ELEMENT];
    CREATE_PSV DESTROY_PSV [] [];
    ALLOC_PD DEALLOC_PD [] [];
    ALLOC_XRCD DEALLOC_XRCD [] [];
    ALLOC_TRANSPORT_DOMAIN DEALLOC_TRANSPORT_DOMAIN [] [];
    ALLOC_Q_COUNTER DEALLOC_Q_COUNTER [] [QUERY_Q_COUNTER];
    ALLOC_FLOW_COUNTER DEALLOC_FLOW_COUNTER [] [QUERY_FLOW_COUNTER];
    ALLOC_PACKET_REFORMAT_CONTEXT DEALLOC_PACKET_REFORMAT_CONTEXT [] [QUERY_PACKET_REFORMAT_CONTEXT];
    ALLOC_MODIFY_HEADER_CONTEXT DEALLOC_MODIFY_HEADER_CONTEXT [] [QUERY_MODIFY_HEADER_CONTEXT];
    SET_L2_TABLE_ENTRY DELETE_L2_TABLE_ENTRY [SET_L2_TABLE_ENTRY] [QUERY_L2_TABLE_ENTRY];
    ADD_VXLAN_UDP_DPORT DELETE_VXLAN_UDP_DPORT [ADD_VXLAN_UDP_DPORT] [];
    ATTACH_TO_MCG DETACH_FROM_MCG [] [];
}

pub(super) fn is_open_to_all(opcode: Opcode) -> bool {
    OPEN_TO_ALL.contains(&opcode)
}

pub(super) fn is_general(opcode: Opcode) -> bool {
    is_open_to_all(opcode) || GENERAL.contains(&opcode) || GENERAL_RANGE.contains(&opcode.0)
}

/// The kind of object that a command creates, if it is one that DevX may send.
pub(super) fn created_by(opcode: Opcode) -> Option<&'static Family> {
    FAMILIES.iter().find(|family| family.create == opcode)
}
