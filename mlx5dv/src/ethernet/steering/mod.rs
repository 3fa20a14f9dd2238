//! Which frames go to which queue.

mod actions;
mod filter;
mod flow;
mod hash;
mod privilege;
mod rss;
mod support;
mod table;
mod tir;

pub use self::actions::{FlowActions, FlowCounter, FlowCounts, FlowTag};
pub use self::filter::{Filter, Protocol};
pub use self::flow::{Flow, Priority};
pub use self::hash::{HashConfig, HashFields, HashKey, TrafficType, Tuple};
pub use self::rss::Rss;
pub use self::table::IndirectionTable;
pub use self::tir::Tir;
