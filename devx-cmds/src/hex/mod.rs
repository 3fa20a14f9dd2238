//! Bytes as people save and paste them: binary, or hex in the form of any common dumper.

mod dump;
mod form;
pub(crate) mod row;

use std::borrow::Cow;

pub(crate) use dump::Dump;
pub use dump::Problem;
pub use form::ReplyForm;

use crate::text::{self, TextError};

/// What a saved dump holds.
pub(crate) enum Contents<'a> {
    Text(Cow<'a, str>),
    Binary(Dump),
}

/// Input that is not text is taken as binary only if one of its 32-bit words is zero. No text has such a word in
/// any encoding, so the characters of hex are never mistaken for the bytes that they spell.
pub(crate) fn contents(input: &[u8]) -> Result<Contents<'_>, TextError> {
    match text::decode(input) {
        Ok(text) => Ok(Contents::Text(text)),
        Err(_) if input.chunks(4).any(|word| word == [0; 4]) => {
            Ok(Contents::Binary(Dump::from_binary(input)))
        }
        Err(error) => Err(error),
    }
}

/// Reads a file that is one dump, in binary or as hex.
pub(crate) fn read(input: &[u8]) -> Result<Dump, TextError> {
    Ok(match contents(input)? {
        Contents::Text(text) => Dump::from_text(&text),
        Contents::Binary(dump) => dump,
    })
}
