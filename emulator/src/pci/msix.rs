//! MSI-X vectors. The virtual machine monitor keeps the table and gives us an eventfd for each.

use std::fs::File;
use std::io::{self, Write};

pub(super) const VECTORS: u16 = 16;
pub(super) const TABLE_OFFSET: u32 = 0x2000;
pub(super) const PENDING_OFFSET: u32 = 0x3000;

#[derive(Default)]
pub(super) struct Vectors([Option<File>; VECTORS as usize]);

impl Vectors {
    /// Replaces `count` vectors from `first` on. Those that get no file are switched off.
    pub(super) fn assign(&mut self, first: usize, count: usize, files: Vec<File>) -> io::Result<()> {
        let vectors = self.0.get_mut(first..).and_then(|rest| rest.get_mut(..count));
        let mut files = files.into_iter();
        vectors.ok_or(io::ErrorKind::InvalidInput)?.fill_with(|| files.next());
        Ok(())
    }

    pub(super) fn raise(&self, vector: u16) {
        if let Some(Some(mut eventfd)) = self.0.get(usize::from(vector)).map(Option::as_ref) {
            // An eventfd refuses a write only when it is already signalled.
            let _ = eventfd.write(&1u64.to_ne_bytes());
        }
    }
}
