//! One file or folder for each subcommand.

pub(crate) mod bench;
pub(crate) mod caps;
pub(crate) mod cmd;
pub(crate) mod counters;
pub(crate) mod decode;
pub(crate) mod diagnose;
pub(crate) mod emu;
pub(crate) mod guest;
pub(crate) mod layout;
pub(crate) mod list;
pub(crate) mod manual;
pub(crate) mod memic;
pub(crate) mod rss;
