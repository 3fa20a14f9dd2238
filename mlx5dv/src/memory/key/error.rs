//! Why a safe queue refuses a request with a key, and why a key does not vouch for its data.

use super::SignatureError;
use crate::error::Error;

/// Why a [`UmrKey`](crate::UmrKey) cannot be changed or used now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// A range of it exists: by itself, or in a request, a completion or the mapping of another key.
    #[error("the key is in use: a request, a completion, a mapping or a variable still has a range of it")]
    RangeInUse,
    /// A request to change it is outstanding on another work queue.
    #[error("the key is in use: another work queue is changing it, so wait for that completion")]
    OtherQueue,
    /// An outstanding request points at its memory for long lists.
    #[error("the key is in use: the adapter may still read its last list, so wait for that completion")]
    ListInUse,
    /// It points at nothing.
    #[error("the key is not mapped: it is new or invalidated, or a request to change it has not succeeded")]
    NotMapped,
    /// It would get a right that the memory under it lacks.
    #[error("the key points at memory that was registered without a right that it is to get")]
    BeyondRights,
    /// It has signatures, and the work queue's completion queue has no place for the CQE of their error.
    #[error(
        "a key with signatures is only for work queues of the completion queue that `signatures` was given, and not \
         for a shared receive queue"
    )]
    OtherCompletionQueue,
}

impl From<KeyError> for Error {
    fn from(error: KeyError) -> Self {
        Self::invalid(error)
    }
}

/// Why [`check_signatures`](crate::UmrKey::check_signatures) does not vouch for the data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SignatureCheckError {
    /// The first block that has failed its check.
    #[error(transparent)]
    BadBlock(SignatureError),
    /// No safe queue has mapped the key with signatures, so it hears of no error.
    #[error(
        "no safe queue has mapped the key with signatures; on a raw ring, a bad block is a `PollError::Signature`"
    )]
    NotSigned,
}

impl From<SignatureCheckError> for Error {
    fn from(error: SignatureCheckError) -> Self {
        match error {
            SignatureCheckError::BadBlock(error) => error.into(),
            SignatureCheckError::NotSigned => Self::invalid(error),
        }
    }
}
