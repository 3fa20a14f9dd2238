//! The `replay` option: the frames of a pcap or pcapng file arrive at the port, as fast as they are taken.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::time::Duration;

use pcap_file::pcap::PcapReader;
use pcap_file::pcapng::{Block, PcapNgReader};
use pcap_file::{DataLink, PcapError};
use zerocopy::IntoBytes;

use crate::device::Device;
use crate::device::command::{BAD_OP_MOD, Command, OUTPUT_TOO_SHORT};
use crate::replay::{QUERY, ReplayProgress, START};
use crate::syndrome::{Outcome, require};

const FRAMES_PER_TURN: usize = 128;
/// Posting a receive rings no doorbell, so a replay that waits for one has to look.
const RETRY: Duration = Duration::from_micros(100);
const PCAPNG_MAGIC: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];

enum Reader {
    Pcap(PcapReader<BufReader<File>>),
    PcapNg(PcapNgReader<BufReader<File>>),
}

pub(crate) struct Replay {
    reader: Reader,
    /// A frame that has been read, and waits for a buffer.
    waiting: Option<Vec<u8>>,
    started: bool,
    progress: ReplayProgress,
}

fn explain(error: PcapError) -> io::Error {
    match error {
        PcapError::IoError(error) if error.kind() != io::ErrorKind::UnexpectedEof => error,
        PcapError::IoError(_) | PcapError::IncompleteBuffer => io::Error::other("the capture is truncated"),
        other => io::Error::other(format!("not a valid pcap or pcapng file ({other})")),
    }
}

fn require_ethernet(link: DataLink) -> io::Result<()> {
    match link {
        DataLink::ETHERNET => Ok(()),
        other => Err(io::Error::other(format!("the capture's link type is {other:?}, not Ethernet"))),
    }
}

impl Reader {
    /// The next frame, and its length on the wire.
    fn next(&mut self) -> io::Result<Option<(Vec<u8>, u32)>> {
        match self {
            Self::Pcap(reader) => {
                let packet = reader.next_raw_packet().transpose().map_err(explain)?;
                Ok(packet.map(|packet| (packet.data.into_owned(), packet.orig_len)))
            }
            Self::PcapNg(reader) => loop {
                let (data, length) = match reader.next_block().transpose().map_err(explain)? {
                    None => return Ok(None),
                    Some(Block::EnhancedPacket(packet)) => (packet.data, packet.original_len),
                    Some(Block::SimplePacket(packet)) => (packet.data, packet.original_len),
                    Some(Block::Packet(packet)) => (packet.data, packet.original_len),
                    Some(Block::InterfaceDescription(interface)) => {
                        require_ethernet(interface.linktype)?;
                        continue;
                    }
                    Some(_) => continue,
                };
                // A simple packet block comes with its padding.
                return Ok(Some((data[..data.len().min(length as usize)].to_vec(), length)));
            },
        }
    }
}

impl Replay {
    /// Reads as far as the first frame, so that a file of the wrong kind is refused at once.
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let mut file = BufReader::new(File::open(path)?);
        let reader = if file.fill_buf()?.starts_with(&PCAPNG_MAGIC) {
            Reader::PcapNg(PcapNgReader::new(file).map_err(explain)?)
        } else {
            let reader = PcapReader::new(file).map_err(explain)?;
            require_ethernet(reader.header().datalink)?;
            Reader::Pcap(reader)
        };
        let mut replay = Self { reader, waiting: None, started: false, progress: ReplayProgress::default() };
        replay.read_ahead().map(|()| replay)
    }

    fn read_ahead(&mut self) -> io::Result<()> {
        self.progress.finished = true;
        if let Some((frame, length)) = self.reader.next()? {
            self.progress.cut_short += u64::from(frame.len() < length as usize);
            (self.waiting, self.progress.finished) = (Some(frame), false);
        }
        Ok(())
    }
}

impl Device {
    pub(crate) fn control_replay(&mut self, cmd: &mut Command) -> Outcome {
        require(matches!(cmd.op_mod, QUERY | START), BAD_OP_MOD)?;
        let Some(replay) = &mut self.replay else { return Ok(()) };
        replay.progress.to_reply().write_to_prefix(cmd.output_bytes()).map_err(|_| OUTPUT_TOO_SHORT)?;
        replay.started |= cmd.op_mod == START;
        Ok(())
    }

    /// Lets some frames arrive, and says whether any did.
    pub(crate) fn advance_replay(&mut self) -> bool {
        let Some(mut replay) = self.replay.take_if(|replay| replay.started) else { return false };
        let mut frames = 0;
        while frames < FRAMES_PER_TURN
            && let Some(frame) = replay.waiting.take_if(|frame| !self.would_starve(frame))
        {
            replay.progress.too_short += u64::from(frame.len() < etherparse::Ethernet2Header::LEN);
            replay.progress.too_long += u64::from(!self.fits_port(&frame));
            // Timestamps then tell the order of frames on different queues.
            self.now = self.clock.now();
            self.receive_frame(&frame);
            replay.progress.frames += 1;
            frames += 1;
            if let Err(error) = replay.read_ahead() {
                tracing::warn!("the replay ends after {} frames: {error}", replay.progress.frames);
                replay.progress.error = Some(error.to_string());
            }
        }
        self.replay = Some(replay);
        frames > 0
    }

    /// How soon a replay wants to try again.
    pub(crate) fn replay_retry(&self) -> Option<Duration> {
        self.replay.as_ref().filter(|replay| replay.started && replay.waiting.is_some()).map(|_| RETRY)
    }
}
