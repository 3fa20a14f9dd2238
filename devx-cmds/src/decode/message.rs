//! The lines in which loggers announce a dump or report an error, each read in its own number base.

use std::ops::Range;
use std::sync::LazyLock;

use prm_layouts::values::{CqErrorSyndrome, CqeOpcode, CqeSyndrome, Opcode, Status};
use regex::bytes::{Captures, Regex};

use crate::Direction;
use crate::explain::{CompletionFailure, VerbsStatus};

/// What the dump after a header holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Subject {
    /// One CQE that reports an error.
    ErrorCqe,
    /// Any CQE, or a whole ring of them.
    Cqes,
    Wqe(Option<EthernetWqe>),
    /// `framed`: the mailbox is still inside its command slot and blocks.
    Command {
        opcode: Opcode,
        direction: Direction,
        framed: bool,
    },
}

/// What Linux's Ethernet driver says of a WQE that it dumps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct EthernetWqe {
    pub(super) ring_blocks: u32,
    pub(super) index: u32,
    pub(super) length: usize,
}

/// An error told in one line.
#[derive(Clone, Debug)]
pub(super) enum Report {
    Completion(CompletionFailure),
    Command(CommandFailure),
    CqEvent { cqn: u32, syndrome: CqErrorSyndrome },
}

#[derive(Clone, Debug, Default)]
pub(super) struct CommandFailure {
    pub(super) opcode: Option<Opcode>,
    pub(super) op_mod: Option<u16>,
    pub(super) uid: Option<u16>,
    pub(super) status: Option<Status>,
    pub(super) syndrome: u32,
}

/// A header, a report, or both: the report then stands in if the dump was not pasted.
#[derive(Clone, Debug)]
pub(super) struct Message {
    pub(super) subject: Option<Subject>,
    pub(super) report: Option<Report>,
}

/// Every form holds one of these, wherever a mailer has wrapped it, so that most lines of a log cost one pass.
pub(super) const TRIGGER: &str = concat!(
    r"synd|(^\W*|dump\W+)[cw]qe|wqe\W*(dump|$)|\bcq:|error\W+cq|\bQP\W*(\d+\W*(error|$)|$)",
    r"|vendor[\W_]*(err|$)|\bwc\W*(error|$)|completion\W*(with|$)|dump\W*(command|$)"
);

type Reader = fn(&Captures<'_>) -> Option<Message>;

const FORMS: &[(&str, Reader)] = &[
    // libmlx5, and Linux's mlx5_ib
    (r"got completion with error:|dump error cqe", |_| header(Subject::ErrorCqe)),
    // libmlx5's debug log
    (r"dump cqe for cqn \w+:", |_| header(Subject::Cqes)),
    // DPDK
    (r"Error CQ(E)?:? at \[\w+\], len=\d+", |c| {
        header(if c.get(1).is_some() { Subject::ErrorCqe } else { Subject::Cqes })
    }),
    // mlx5_ib
    (r"WC error: (\d+),", |c| {
        let report = Some(Report::Completion(CompletionFailure::from(VerbsStatus(decimal(c, 1)?))));
        Some(Message { subject: Some(Subject::ErrorCqe), report })
    }),
    // mlx5e
    (
        r"Error cqe on cqn \w+, ci \w+, s?qn 0x(\w+), (?:opcode 0x(\w+), )?syndrome 0x(\w+), vendor syndrome 0x(\w+)",
        |c| {
            let mut failure = CompletionFailure::from(CqeSyndrome(hex(c, 3)?));
            failure.qpn = hex(c, 1);
            failure.opcode = hex(c, 2).map(CqeOpcode);
            failure.vendor_syndrome = hex(c, 4);
            Some(Message { subject: Some(Subject::ErrorCqe), report: Some(Report::Completion(failure)) })
        },
    ),
    // mlx5e
    (r"WQE DUMP: WQ size (\d+) WQ cur size \d+, WQE index 0x(\w+), len: (\d+)", |c| {
        header(Subject::Wqe(Some(EthernetWqe {
            ring_blocks: decimal(c, 1)?,
            index: hex(c, 2)?,
            length: decimal(c, 3)?,
        })))
    }),
    // libmlx5's debug log
    (r"dump wqe at \w+", |_| header(Subject::Wqe(None))),
    // mlx5_core's debug log
    (r"dump command (data )?[\w ]+\(0x(\w+)\) (IN|OUT)PUT", |c| {
        let direction = if c[3].eq_ignore_ascii_case(b"in") { Direction::Request } else { Direction::Reply };
        header(Subject::Command { opcode: Opcode(hex(c, 2)?), direction, framed: c.get(1).is_none() })
    }),
    // NCCL: all decimal. The opcode of a failed completion is undefined.
    (
        r"(?:error |status=)(?:\w+\()?(\d+)\)?,? opcode[ =]\S+ (?:len|reqSize)[ =]\S+ vendor[ _]err[ =](\d+)",
        |c| verbs(decimal(c, 1)?, decimal(c, 2)),
    ),
    // Open MPI: all decimal.
    (r"status number (\d+) for wr_id \w+ opcode -?\d+ vendor error (\d+)", |c| {
        verbs(decimal(c, 1)?, decimal(c, 2))
    }),
    // perftest
    (r"Failed status (\d+): wr_id -?\w+ syndrom 0x(\w+)", |c| verbs(decimal(c, 1)?, hex(c, 2))),
    // UCX: the hardware type and value are decimal.
    (r"synd 0x(\w+) vend 0x(\w+) hw_synd (\d+)/(\d+)", |c| {
        let mut failure = CompletionFailure::from(CqeSyndrome(hex(c, 1)?));
        failure.vendor_syndrome = hex(c, 2);
        (failure.hw_syndrome_type, failure.hw_syndrome) = (decimal(c, 3), decimal(c, 4));
        report(Report::Completion(failure))
    }),
    // mlx5_ib
    (r"\bQP (\d+) error: ([a-z/ ]+) \(0x(\w+) 0x(\w+) 0x(\w+)\)", |c| {
        let mut failure = qp_error(group(c, 2)?);
        (failure.qpn, failure.vendor_syndrome) = (decimal(c, 1), hex(c, 3));
        (failure.hw_syndrome_type, failure.hw_syndrome) = (hex(c, 4), hex(c, 5));
        report(Report::Completion(failure))
    }),
    // mlx5_core
    (
        r"\(0x(\w+)\) op_mod\(0x(\w+)\)(?: uid\((\d+)\))? failed, status [\w ()]*\(0x(\w+)\), syndrome \(0x(\w+)\)",
        |c| {
            report(Report::Command(CommandFailure {
                opcode: Some(Opcode(hex(c, 1)?)),
                op_mod: hex(c, 2),
                uid: decimal(c, 3),
                status: Some(Status(hex(c, 4)?)),
                syndrome: hex(c, 5)?,
            }))
        },
    ),
    // UCX: hex, with or without 0x. It names the command or its object, or gives the opcode.
    (
        r"mlx5dv_devx_\w+\((?:opcode=)?(?:0x)?([\w ]+)\) failed(?: on \w+)?, syndrome (?:0x)?([0-9a-f]+)",
        |c| {
            let named = |name: &str| crate::command::find(name).ok().map(|command| command.opcode);
            let by_name =
                || group(c, 1).and_then(|name| named(name).or_else(|| named(&format!("CREATE_{name}"))));
            let opcode = hex(c, 1).map(Opcode).or_else(by_name);
            report(Report::Command(CommandFailure {
                opcode,
                syndrome: hex(c, 2)?,
                ..CommandFailure::default()
            }))
        },
    ),
    // DPDK
    (r"failed errno=\d+ status=(?:0x)?([0-9a-f]+) syndrome=(?:0x)?([0-9a-f]+)", |c| {
        let status = hex(c, 1).map(Status);
        report(Report::Command(CommandFailure { status, syndrome: hex(c, 2)?, ..CommandFailure::default() }))
    }),
    // mlx5_core
    (r"CQ error on CQN 0x(\w+), syndrome 0x(\w+)", |c| {
        report(Report::CqEvent { cqn: hex(c, 1)?, syndrome: CqErrorSyndrome(hex(c, 2)?) })
    }),
];

static ANY_FORM: LazyLock<Regex> = LazyLock::new(|| any_of(FORMS.iter().map(|(form, _)| *form)));
static EACH_FORM: LazyLock<Vec<Regex>> =
    LazyLock::new(|| FORMS.iter().map(|(form, _)| any_of([format!("^{form}").as_str()])).collect());

/// Matches any of the patterns, as ASCII in either case.
#[allow(clippy::expect_used, reason = "the patterns are constants, which every test of the decoder compiles")]
pub(super) fn any_of<'a>(patterns: impl IntoIterator<Item = &'a str>) -> Regex {
    Regex::new(&format!("(?i-u){}", Vec::from_iter(patterns).join("|"))).expect("a valid pattern")
}

/// The first message in `text`, whose words are one space apart, and where it lies.
pub(super) fn find(text: &str) -> Option<(Message, Range<usize>)> {
    ANY_FORM.find_iter(text.as_bytes()).find_map(|found| {
        let mut forms = EACH_FORM.iter().zip(FORMS).filter(|(form, _)| form.is_match(found.as_bytes()));
        let message = forms.find_map(|(form, (_, read))| read(&form.captures(found.as_bytes())?))?;
        Some((message, found.range()))
    })
}

/// Linux looks the CQE syndrome up among the names of verbs statuses, so 0x13, a remote access error, is
/// printed as "invalid EE context state". Undo that.
fn qp_error(words: &str) -> CompletionFailure {
    let Some(status) = VerbsStatus::from_kernel_text(words) else { return CompletionFailure::default() };
    match CqeSyndrome(status.0) {
        syndrome if syndrome.name().is_some() => syndrome.into(),
        _ => status.into(),
    }
}

fn header(subject: Subject) -> Option<Message> {
    Some(Message { subject: Some(subject), report: None })
}

fn report(report: Report) -> Option<Message> {
    Some(Message { subject: None, report: Some(report) })
}

fn verbs(status: u8, vendor_syndrome: Option<u8>) -> Option<Message> {
    let mut failure = CompletionFailure::from(VerbsStatus(status));
    failure.vendor_syndrome = vendor_syndrome;
    report(Report::Completion(failure))
}

fn group<'a>(captures: &Captures<'a>, index: usize) -> Option<&'a str> {
    str::from_utf8(captures.get(index)?.as_bytes()).ok()
}

fn hex<T: TryFrom<u64>>(captures: &Captures<'_>, index: usize) -> Option<T> {
    u64::from_str_radix(group(captures, index)?, 16).ok()?.try_into().ok()
}

fn decimal<T: std::str::FromStr>(captures: &Captures<'_>, index: usize) -> Option<T> {
    group(captures, index)?.parse().ok()
}
