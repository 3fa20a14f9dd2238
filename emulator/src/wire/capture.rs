//! A pcap file of the frames that an adapter sends and receives.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use pcap_file::PcapError;
use pcap_file::pcap::{PcapPacket, PcapWriter};

/// Unbuffered, so that the file is whole when the process is killed. It stops at the first error.
#[derive(Debug, Default)]
pub(super) struct Capture(Option<PcapWriter<File>>);

impl Capture {
    pub(super) fn create(path: &Path, replay: Option<&Path>) -> io::Result<Self> {
        let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
        if replay.and_then(identity).is_some_and(|replay| Some(replay) == identity(path)) {
            return Err(io::Error::other("that would empty the file to replay"));
        }
        match PcapWriter::new(File::create(path)?) {
            Ok(writer) => Ok(Self(Some(writer))),
            Err(PcapError::IoError(error)) => Err(error),
            Err(error) => Err(io::Error::other(error)),
        }
    }

    pub(super) fn is_on(&self) -> bool {
        self.0.is_some()
    }

    pub(super) fn record(&mut self, frame: &[u8]) {
        let Some(writer) = &mut self.0 else { return };
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        if let Err(error) = writer.write_packet(&PcapPacket::new(now, frame.len() as u32, frame)) {
            tracing::error!(?error, "the capture stops here, as its file cannot be written");
            self.0 = None;
        }
    }
}
