//! One page from a saved QUERY_HCA_CAP reply.

use prm_layouts::ifc::CmdOut;
use prm_layouts::values::Status;

use super::{Capabilities, HEADER_BYTES, Mode, PAGE_BYTES, Page, ReadError};
use crate::hex;
use crate::request::padded;

impl Capabilities {
    /// Reads a reply that was saved in binary or as hex, as the given page. No gate applies.
    ///
    /// It holds the whole page or just its layout, with or without the reply's 16-byte header. Any other
    /// length is refused, because nothing else tells whether the header is there.
    pub fn from_reply(input: &[u8], page: Page, mode: Mode) -> Result<Self, ReadError> {
        ReadError::check_size(input)?;
        let mut dump = hex::read(input)?;
        let length = dump.bytes.len();
        let sizes = [PAGE_BYTES, page.layout().size()];
        let has_header = sizes.iter().any(|size| size + HEADER_BYTES == length);
        let fits = has_header || sizes.contains(&length);
        if !fits {
            dump.check_rows();
        }
        if let Some(problem) = dump.problems.first() {
            return Err(ReadError::Damaged(problem.clone()));
        }
        if !fits {
            return Err(ReadError::Length { page, length });
        }
        let (header, body) = dump.bytes.split_at(if has_header { HEADER_BYTES } else { 0 });
        let header: CmdOut = padded(header);
        if header.status() != Status::OK {
            return Err(ReadError::FailedReply { status: header.status(), syndrome: header.syndrome() });
        }
        let mut caps = Self::default();
        caps.insert(page, mode, body);
        Ok(caps)
    }
}
