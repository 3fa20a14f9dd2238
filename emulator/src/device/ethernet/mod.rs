//! Raw Ethernet: send and receive queues, and the steering between the port and them.
//!
//! A frame leaves a send queue for the port and, by loopback, for steering, where frames from the port go too.
//! Flow tables pick TIRs, a TIR picks a receive queue by hash, and the queue takes it into its buffers.

pub(crate) mod caps;
pub(crate) mod flow_tables;
mod hash;
mod headers;
pub(crate) mod interfaces;
mod offload;
pub(crate) mod queues;
mod receive;
pub(crate) mod replay;
mod send;
mod steering;

use prm_layouts::ifc::{Tirc, Tisc};

use super::table::Table;

#[derive(Debug, Default)]
pub(crate) struct Ethernet {
    send_queues: Table<send::Sq>,
    receive_queues: Table<receive::Rq>,
    tises: Table<Tisc>,
    tirs: Table<Tirc>,
    indirection_tables: Table<interfaces::IndirectionTable>,
    flows: flow_tables::FlowTables,
}
