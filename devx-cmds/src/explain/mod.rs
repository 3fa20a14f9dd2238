//! What an error means, whose fault it is and what to try.

mod completion;
mod firmware;
mod known;
mod operation;
mod verbs_status;

pub use completion::{CompletionFailure, Side, error_cqe};
pub(crate) use firmware::{command_name, kernel_advice, status_advice, status_text};
pub use known::{Basis, Evidence, firmware_syndrome};
pub use verbs_status::VerbsStatus;
