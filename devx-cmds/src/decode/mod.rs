//! Finds CQEs, WQEs, command dumps and one-line errors in a log or a paste, and explains them.
//!
//! ```
//! use devx_cmds::decode::{Decoder, Finding};
//!
//! let log = "NET/IB : Got completion with error 12, opcode 0, len 0, vendor err 129\n";
//! for finding in Decoder::new(log.as_bytes()) {
//!     if let Finding::Record(record) = finding? {
//!         assert_eq!(record.fields["syndrome_name"], "TRANSPORT_RETRY_EXC_ERR");
//!     }
//! }
//! # Ok::<(), std::io::Error>(())
//! ```

mod command;
mod completion;
mod interpret;
mod lines;
mod message;
mod record;
mod scanner;
mod wqe;

use std::io::{self, Read};

pub use interpret::Format;
pub use lines::{MAX_BINARY_RUN, MAX_LINE_BYTES};
pub use record::{Finding, Kind, Record};

use self::interpret::Interpreter;
use self::lines::Lines;
use self::scanner::{Found, Scanner};
use crate::hex::row::Groups;
use crate::hex::{self, Contents};
use crate::text::{self, TextError};

/// The findings of a log, in order. It is read as a stream, in constant memory.
///
/// The log is UTF-8, or UTF-16 with a byte-order mark. Binary data is an error of the kind
/// [`InvalidData`](io::ErrorKind::InvalidData).
///
/// A failed completion is held back while flushes may follow it. The reader of a growing log can return
/// [`WouldBlock`](io::ErrorKind::WouldBlock) once it has given three bytes: what was held then comes, then that
/// error, and decoding goes on. Any other error is the last item.
pub struct Decoder<R> {
    lines: Option<Lines<R>>,
    failure: Option<io::Error>,
    scanner: Scanner,
    interpreter: Interpreter,
}

impl<R: Read> Decoder<R> {
    /// Decodes what `log` yields.
    pub fn new(log: R) -> Self {
        let (scanner, interpreter) = (Scanner::new(Groups::Logged), Interpreter::new(None));
        Self { lines: Some(Lines::new(log)), failure: None, scanner, interpreter }
    }
}

impl<R: Read> Iterator for Decoder<R> {
    type Item = io::Result<Finding>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(finding) = self.interpreter.ready.pop_front() {
                return Some(Ok(finding));
            }
            if let Some(failure) = self.failure.take() {
                return Some(Err(failure));
            }
            match self.lines.as_mut()?.next_line() {
                Ok(Some(line)) => self.scanner.push_line(line),
                Err(pause) if pause.kind() == io::ErrorKind::WouldBlock => {
                    self.failure = Some(pause);
                    self.scanner.close_if_whole();
                }
                end => {
                    self.failure = end.err();
                    self.lines = None;
                    self.scanner.close();
                }
            }
            self.scanner.found.drain(..).for_each(|found| self.interpreter.take(found));
            if self.lines.is_none() || self.failure.is_some() {
                self.interpreter.release();
            }
        }
    }
}

impl<R> std::fmt::Debug for Decoder<R> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Decoder").finish_non_exhaustive()
    }
}

/// Reads binary data, or every hex dump in a text, as one format, whatever the text around it says.
///
/// # Errors
/// [`TextError::Binary`] if the input is not text, and none of its 32-bit words is zero. Without such a word,
/// binary data cannot be told from hex in UTF-16 that lacks its byte-order mark.
pub fn decode_as(input: &[u8], format: Format) -> Result<Vec<Finding>, TextError> {
    let mut scanner = Scanner::new(Groups::Any);
    match hex::contents(input)? {
        Contents::Text(text) => text::lines(&text).for_each(|line| scanner.push_line(line.as_bytes())),
        Contents::Binary(dump) => {
            scanner.found.push_back(Found::Dump { line: 0, subject: None, report: None, dump });
        }
    }
    scanner.close();
    let mut interpreter = Interpreter::new(Some(format));
    scanner.found.into_iter().for_each(|found| interpreter.take(found));
    interpreter.release();
    Ok(interpreter.ready.into())
}
