//! A pcap file of the frames that an adapter sends and receives.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use pcap_file::PcapError;
use pcap_file::pcap::{PcapPacket, PcapWriter};
use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

/// The target of the `tracing` error which says that the file of the `capture` option is incomplete.
pub const CAPTURE_TARGET: &str = "devx_emulator::capture";

/// Unbuffered, so that the file is whole when the process is killed. It stops at the first error, and says so.
#[derive(Debug, Default)]
pub(super) struct Capture(Option<Open>);

#[derive(Debug)]
struct Open {
    path: PathBuf,
    writer: PcapWriter<File>,
    /// The writer's file again.
    file: File,
    /// Where the last whole frame ends.
    length: u64,
}

fn cause(error: PcapError) -> io::Error {
    match error {
        PcapError::IoError(error) => error,
        other => io::Error::other(other),
    }
}

impl Capture {
    pub(super) fn create(path: &Path, replay: Option<&Path>, caps: Option<&Path>) -> io::Result<Self> {
        let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
        for (input, name) in [(replay, "file to replay"), (caps, "snapshot")] {
            if input.and_then(identity).is_some_and(|input| Some(input) == identity(path)) {
                return Err(io::Error::other(format!("that would empty the {name}")));
            }
        }
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        if file.metadata()?.is_file() {
            // Both ends of a link are easily given one name, and would write over each other.
            if flock(&file, FlockOperation::NonBlockingLockExclusive) == Err(Errno::WOULDBLOCK) {
                return Err(io::Error::other("another adapter is writing it"));
            }
            file.set_len(0)?;
        }
        let writer = PcapWriter::new(file.try_clone()?).map_err(cause)?;
        Ok(Self(Some(Open { path: path.into(), writer, length: file.metadata()?.len(), file })))
    }

    pub(super) fn is_on(&self) -> bool {
        self.0.is_some()
    }

    pub(super) fn record(&mut self, frame: &[u8]) {
        let Some(open) = &mut self.0 else { return };
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        match open.writer.write_packet(&PcapPacket::new(now, frame.len() as u32, frame)) {
            Ok(written) => open.length += written as u64,
            Err(error) => {
                // A pipe cannot be cut back.
                let _ = open.file.set_len(open.length);
                report(&format!("the emulator's capture {:?} is incomplete: {}", open.path, cause(error)));
                self.0 = None;
            }
        }
    }
}

/// There is no caller to return the error to, so without a subscriber it goes to stderr.
fn report(message: &str) {
    if tracing::enabled!(target: CAPTURE_TARGET, tracing::Level::ERROR) {
        tracing::error!(target: CAPTURE_TARGET, "{message}");
    } else {
        let _ = writeln!(io::stderr(), "{message}");
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        // Closing is not enough while a forked child has the file too.
        let _ = flock(&self.file, FlockOperation::Unlock);
    }
}
