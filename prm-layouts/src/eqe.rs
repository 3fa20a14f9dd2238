//! Event queue entries. `mlx5_ifc.h` describes them; the event type says which member of `event_data` holds.

pub use crate::ifc::{
    CmdInterCompEvent, CompEvent, CqError, DctEvents, Eqe, EventAuto, MemoryPageFaultEvent,
    PortStateChangeEvent, QpEvents,
};

impl Eqe {
    /// The place of the byte that holds `owner`, which the adapter writes last.
    pub const OWNER_OFFSET: usize = 63;
}

impl EventAuto {
    /// A page fault of the memory scheme, which Linux's union leaves out.
    pub fn memory_page_fault_event(&self) -> &MemoryPageFaultEvent {
        zerocopy::transmute_ref!(self)
    }

    /// The same, to change it.
    pub fn memory_page_fault_event_mut(&mut self) -> &mut MemoryPageFaultEvent {
        zerocopy::transmute_mut!(self)
    }
}
