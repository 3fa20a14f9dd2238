//! The `replay` option: the frames of a pcap or pcapng file arrive at the port, as fast as they are taken.

use std::io;
use std::path::Path;
use std::time::Duration;

use pcap_parser::Linktype;
use zerocopy::IntoBytes;

use super::headers::Headers;
use super::ingress::Ingress;
use crate::device::command::{Command, OUTPUT_TOO_SHORT};
use crate::device::data_path::DataPath;
use crate::replay::{ReplayProgress, START};
use crate::syndrome::Outcome;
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
    pub(in crate::device) fn open(path: &Path) -> io::Result<Self> {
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

    /// Reports the progress, and starts the replay if asked to.
    pub(super) fn control(&mut self, cmd: &mut Command) -> Outcome {
        self.progress.to_reply().write_to_prefix(cmd.output_bytes()).map_err(|_| OUTPUT_TOO_SHORT)?;
        self.started |= cmd.op_mod == START;
        Ok(())
    }

    /// Reads on and lets some frames arrive. Says whether it made progress.
    pub(super) fn advance(&mut self, data: &mut DataPath, ingress: &mut Ingress) -> bool {
        self.started && (0..STEPS_PER_TURN).take_while(|_| self.step(data, ingress)).count() > 0
    }

    fn step(&mut self, data: &mut DataPath, ingress: &mut Ingress) -> bool {
        let frame = self.waiting.take_if(|frame| !ingress.lacks_buffer_for(data.bus(), &frame.bytes));
        let has_arrived = frame.map(|frame| self.deliver(data, ingress, frame)).is_some();
        let has_read = self.read().unwrap_or_else(|error| {
            tracing::warn!("the replay ends after {} frames: {error}", self.progress.frames);
            (self.progress.finished, self.progress.error) = (true, Some(error.to_string()));
            true
        });
        has_arrived || has_read
    }

    fn deliver(&mut self, data: &mut DataPath, ingress: &mut Ingress, Frame { bytes, wire_length }: Frame) {
        let progress = &mut self.progress;
        progress.frames += 1;
        if bytes.len() < wire_length {
            progress.cut_short += 1;
            progress.cut_before_ports +=
                u64::from(Headers::parse(&bytes).is_none_or(|found| found.lacks_ports()));
        }
        let is_runt = bytes.len() < etherparse::Ethernet2Header::LEN;
        progress.too_short += u64::from(is_runt);
        progress.too_long += u64::from(!is_runt && !ingress.port.fits_frame(wire_length));
        // Timestamps then tell the order of frames on different queues.
        data.read_clock();
        ingress.receive_frame(data, &bytes, wire_length);
    }

    /// How soon it wants to try again.
    pub(super) fn retry_in(&self) -> Option<Duration> {
        (self.started && !self.progress.finished).then_some(RETRY)
    }
}
