//! The counters of a port, and of a program's own queues. Nothing here clears one.

mod port;
mod reading;
mod set;
mod source;
mod table;

pub use self::reading::Counters;
pub use self::set::CounterSet;
pub use self::table::{Counter, CounterGroup};
