//! Event queue entries. `mlx5_ifc.h` describes them; the event type says which member of `event_data` holds.

pub use crate::ifc::{
    CmdInterCompEvent, CompEvent, CqError, DctEvents, Eqe, EventAuto, PortStateChangeEvent, QpEvents,
};

impl Eqe {
    /// The place of the byte that holds `owner`, which the adapter writes last.
    pub const OWNER_OFFSET: usize = 63;
}
