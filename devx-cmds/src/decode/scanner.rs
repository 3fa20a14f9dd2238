//! Walks a log line by line and cuts out its dumps and one-line reports.

use std::collections::VecDeque;
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

use super::completion::{CQE_BYTES, is_error_cqe};
use super::message::{self, Message, Report, Subject, any_of};
use crate::hex::Dump;
use crate::hex::row::{Groups, ROW_BYTES, Row};

/// Over how many lines a mailer may have spread one message.
const WRAPPED_LINES: usize = 4;
/// How many lines of other programs may stand between two rows of a dump.
const LONGEST_GAP: u32 = 8;

/// Hex enough to begin a dump that has no header.
const HEX: [&str; 4] = [
    r"\b(0x)?[0-9a-f]{8}([\s,\xc2\xa0]+(0x)?[0-9a-f]{8}\b|[\s,\xc2\xa0]*$)",
    r"\b(0x)?[0-9a-f]{32,}\b",
    r"\b(0x)?[0-9a-f]{3,}:[\s\xc2\xa0]+(0x)?([0-9a-f]{2}){1,4}\b",
    r"\b(0x)?([0-9a-f]{2}[\s,\xc2\xa0]+(0x)?){3}[0-9a-f]{2}\b",
];

static TRIGGER: LazyLock<Regex> = LazyLock::new(|| any_of([message::TRIGGER]));
static WORTH_READING: LazyLock<Regex> = LazyLock::new(|| any_of(HEX.into_iter().chain([message::TRIGGER])));
/// The colours of a captured terminal, and line ends as JSON logs and rsyslog escape them.
static NOISE: LazyLock<Regex> = LazyLock::new(|| any_of([r"\x1b\[[0-9;]*[mk]", r"(\\[nr]|#01[25])"]));

pub(super) enum Found {
    /// `line` is that of the header, or else of the first row.
    Dump {
        line: u64,
        subject: Option<Subject>,
        report: Option<Report>,
        dump: Dump,
    },
    Report {
        line: u64,
        report: Report,
    },
}

/// A dump that may get more rows.
struct Open {
    line: u64,
    subject: Option<Subject>,
    report: Option<Report>,
    dump: Dump,
    gap: u32,
}

impl Open {
    fn lacks_bytes(&self) -> bool {
        let length = self.dump.bytes.len();
        match self.subject {
            Some(Subject::Wqe(Some(announced))) => length < announced.length,
            Some(Subject::ErrorCqe | Subject::Cqes) | None => length < CQE_BYTES,
            Some(_) => length == 0 || self.dump.has_offsets(),
        }
    }

    fn is_whole_cqe(&self) -> bool {
        matches!(self.subject, Some(Subject::ErrorCqe) | None) && is_error_cqe(&self.dump.bytes)
    }

    /// Whether `row` is the first of another dump.
    fn ends_before(&self, row: &Row<'_>, groups: Groups) -> bool {
        let whole_cqe = groups == Groups::Logged && self.is_whole_cqe();
        match row.offset() {
            _ if self.dump.bytes.is_empty() => false,
            Some(offset) => offset == 0 || !self.dump.has_offsets(),
            None if self.dump.has_offsets() && (self.gap > 0 || row.len() >= ROW_BYTES) => {
                self.dump.ends_with_whole_row()
            }
            None => whole_cqe || (self.gap > 0 && !self.lacks_bytes()),
        }
    }
}

pub(super) struct Scanner {
    pub(super) found: VecDeque<Found>,
    groups: Groups,
    line: u64,
    open: Option<Open>,
    /// The last lines that were neither data nor part of a message, oldest first.
    recent: VecDeque<(u64, Vec<u8>)>,
    /// For how many more lines a message that has begun may go on.
    armed: usize,
}

impl Scanner {
    pub(super) fn new(groups: Groups) -> Self {
        Self { found: VecDeque::new(), groups, line: 0, open: None, recent: VecDeque::new(), armed: 0 }
    }

    pub(super) fn push_line(&mut self, line: &[u8]) {
        self.line += 1;
        let idle = self.open.is_none() && self.armed == 0 && self.groups == Groups::Logged;
        if idle && !WORTH_READING.is_match(line) {
            return self.remember(line);
        }
        let blank = |noise: &Captures<'_>| if noise.get(1).is_some() { " " } else { "" };
        let cleaned = NOISE.replace_all(line, blank);
        let text = String::from_utf8_lossy(&cleaned);
        if text.chars().all(|c| c == '>' || c.is_whitespace()) {
            return;
        }
        if self.groups == Groups::Any && text.trim_start().starts_with('#') {
            return;
        }
        // The rows of Linux's own CQE dump carry a trigger word.
        if TRIGGER.is_match(&cleaned) && !text.contains("cqe_dump:") {
            self.armed = WRAPPED_LINES;
        }
        if self.armed > 0 {
            self.armed -= 1;
            if self.take_messages(&text) {
                return;
            }
        }
        if self.take_row(&text) {
            self.recent.clear();
            return;
        }
        self.remember(text.as_bytes());
        if let Some(open) = &mut self.open {
            open.gap += 1;
            if open.gap > LONGEST_GAP {
                self.close();
            }
        }
    }

    /// Closes the dump that is open, if it is an error CQE to which no row can be added.
    pub(super) fn close_if_whole(&mut self) {
        if self.open.as_ref().is_some_and(Open::is_whole_cqe) {
            self.close();
        }
    }

    pub(super) fn close(&mut self) {
        let Some(Open { line, subject, report, dump, .. }) = self.open.take() else { return };
        match report {
            Some(report) if dump.bytes.is_empty() => self.found.push_back(Found::Report { line, report }),
            // A few words with no header are some other part of the log.
            _ if subject.is_none() && dump.bytes.len() < ROW_BYTES && self.groups == Groups::Logged => {}
            report => self.found.push_back(Found::Dump { line, subject, report, dump }),
        }
    }

    fn remember(&mut self, line: &[u8]) {
        let oldest = (self.recent.len() == WRAPPED_LINES - 1).then(|| self.recent.pop_front()).flatten();
        let mut buffer = oldest.map(|(_, buffer)| buffer).unwrap_or_default();
        line.clone_into(&mut buffer);
        self.recent.push_back((self.line, buffer));
    }

    /// Looks for messages that end on this line.
    fn take_messages(&mut self, text: &str) -> bool {
        let mut joined = String::new();
        let mut starts = Vec::new();
        let earlier = self.recent.iter().map(|(line, bytes)| (*line, String::from_utf8_lossy(bytes)));
        for (line, text) in earlier.chain([(self.line, text.into())]) {
            starts.push((joined.len(), line));
            for word in text.trim_start_matches(|c: char| c == '>' || c.is_whitespace()).split_whitespace() {
                joined.extend([word, " "]);
            }
        }
        let this_line = starts.last().map_or(0, |&(at, _)| at);
        let mut done = 0;
        while let Some((message, range)) = message::find(&joined[done..]) {
            let start = done + range.start;
            // A mailer may have put the end of one dump and the next header on one line.
            if self.open.as_ref().is_some_and(|open| !open.dump.bytes.is_empty() && open.lacks_bytes()) {
                let before = joined.get(done.max(this_line)..start).unwrap_or_default();
                if Row::parse(before, Groups::Logged).prefix.is_none() {
                    self.take_row(before);
                }
            }
            let line = starts.iter().rfind(|&&(at, _)| at <= start).map_or(self.line, |&(_, line)| line);
            self.take_message(message, line);
            done += range.end;
        }
        if done == 0 {
            return false;
        }
        self.recent.clear();
        self.armed = 0;
        let rest = &joined[done..];
        if self.open.as_ref().is_some_and(|open| open.dump.bytes.is_empty()) && self.take_row(rest) {
            return true;
        }
        if TRIGGER.is_match(rest.as_bytes()) {
            self.armed = WRAPPED_LINES - 1;
        }
        self.remember(rest.as_bytes());
        true
    }

    fn take_message(&mut self, Message { subject, report }: Message, line: u64) {
        let Some(subject) = subject else {
            // A report from another program may fall in the middle of a dump.
            if !self.open.as_ref().is_some_and(|open| open.lacks_bytes() && open.report.is_none()) {
                self.close();
            }
            return self.found.extend(report.map(|report| Found::Report { line, report }));
        };
        // Some kernels announce one CQE twice: with its status, and then as a dump.
        let announced = |open: &Open| open.dump.bytes.is_empty() && open.subject == Some(Subject::ErrorCqe);
        if subject == Subject::ErrorCqe && report.is_none() && self.open.as_ref().is_some_and(announced) {
            return;
        }
        self.close();
        self.open = Some(Open { line, subject: Some(subject), report, dump: Dump::default(), gap: 0 });
    }

    fn take_row(&mut self, text: &str) -> bool {
        let line = self.line;
        if self.open.as_mut().is_some_and(|open| open.dump.push_marker(text, line)) {
            return true;
        }
        let row = Row::parse(text, self.groups);
        let accepted = match &self.open {
            Some(open) => open.dump.accepts(&row),
            None => Dump::default().accepts(&row),
        };
        if !accepted {
            return false;
        }
        if self.open.as_ref().is_some_and(|open| open.ends_before(&row, self.groups)) {
            self.close();
        }
        let headerless = || Open { line, subject: None, report: None, dump: Dump::default(), gap: 0 };
        let open = self.open.get_or_insert_with(headerless);
        open.dump.push(&row, line);
        open.gap = 0;
        true
    }
}
