//! The rings that the adapter shares with a driver.

pub(crate) mod cq;
pub(crate) mod eq;
pub(crate) mod memory;
pub(crate) mod receive_ring;
pub(crate) mod rmp;
pub(crate) mod send_ring;
