//! The `replay` option: the frames of a pcap or pcapng file arrive at the port, as fast as they are taken.

use std::io;
use std::path::Path;
use std::time::Duration;

use pcap_parser::Linktype;
use zerocopy::IntoBytes;

use super::headers::Headers;
use crate::device::Device;
use crate::device::command::{BAD_OP_MOD, Command, OUTPUT_TOO_SHORT};
use crate::replay::{QUERY, ReplayProgress, START};
use crate::syndrome::{Outcome, require};
use crate::wire::pcap::{Frame, Reader, Record, Step};

const STEPS_PER_TURN: usize = 128;
/// Neither a posted receive nor a pipe's writer rings a doorbell, so a replay that waits for one has to look.
const RETRY: Duration = Duration::from_micros(100);

pub(crate) struct Replay {
    reader: Reader,
    /// A frame that has been read, and waits for a buffer.
    waiting: Option<Frame>,
    started: bool,
    /// That of the last packet that was not Ethernet.
    other_link: Option<Linktype>,
    progress: ReplayProgress,
}

impl Replay {
    /// Reads as far as the first frame if that takes no waiting, so that a file of the wrong kind is refused at once.
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let (reader, progress) = (Reader::open(path)?, ReplayProgress::default());
        let steps = if reader.is_regular_file() { usize::MAX } else { STEPS_PER_TURN };
        let mut replay = Self { reader, waiting: None, started: false, other_link: None, progress };
        for _ in 0..steps {
            if !replay.read()? {
                break;
            }
        }
        Ok(replay)
    }

    /// Takes one step towards the next frame, and says whether there was one to take.
    fn read(&mut self) -> io::Result<bool> {
        if self.waiting.is_some() || self.progress.finished {
            return Ok(false);
        }
        match self.reader.step()? {
            Step::Record(Record::Frame(frame)) => self.waiting = Some(frame),
            Step::Record(Record::NotEthernet(link)) => {
                self.progress.not_ethernet += 1;
                self.other_link = Some(link);
            }
            Step::Record(Record::Other) | Step::Bytes => {}
            Step::Quiet => return Ok(false),
            Step::End => match self.other_link {
                Some(link) if self.progress.frames == 0 => return Err(Record::refusal(link)),
                _ => self.progress.finished = true,
            },
        }
        Ok(true)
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

    /// Reads on and lets some frames arrive. Says whether it got any further.
    pub(crate) fn advance_replay(&mut self) -> bool {
        let Some(mut replay) = self.replay.take_if(|replay| replay.started) else { return false };
        let steps = (0..STEPS_PER_TURN).take_while(|_| self.step_replay(&mut replay)).count();
        self.replay = Some(replay);
        steps > 0
    }

    fn step_replay(&mut self, replay: &mut Replay) -> bool {
        let frame = replay.waiting.take_if(|frame| !self.would_starve(&frame.bytes));
        let has_arrived = frame.map(|frame| self.replay_frame(frame, &mut replay.progress)).is_some();
        let has_read = replay.read().unwrap_or_else(|error| {
            tracing::warn!("the replay ends after {} frames: {error}", replay.progress.frames);
            (replay.progress.finished, replay.progress.error) = (true, Some(error.to_string()));
            true
        });
        has_arrived || has_read
    }

    fn replay_frame(&mut self, Frame { bytes, wire_length }: Frame, progress: &mut ReplayProgress) {
        progress.frames += 1;
        if bytes.len() < wire_length {
            progress.cut_short += 1;
            progress.cut_before_ports +=
                u64::from(Headers::parse(&bytes).is_none_or(|found| found.lacks_ports()));
        }
        let is_runt = bytes.len() < etherparse::Ethernet2Header::LEN;
        progress.too_short += u64::from(is_runt);
        progress.too_long += u64::from(!is_runt && !self.port.fits_frame(wire_length));
        // Timestamps then tell the order of frames on different queues.
        self.platform.read_clock();
        self.receive_frame(&bytes, wire_length);
    }

    /// How soon a replay wants to try again.
    pub(crate) fn replay_retry(&self) -> Option<Duration> {
        self.replay.as_ref().filter(|replay| replay.started && !replay.progress.finished).map(|_| RETRY)
    }
}
