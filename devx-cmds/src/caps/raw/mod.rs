//! One page from a saved QUERY_HCA_CAP reply.
//!
//! A reply that was cut to the size of a page is as long as a page without its header, and hex in the host's
//! order looks like hex in the adapter's. So every reading is tried, and held against [`facts`].

mod facts;

use prm_layouts::Layout;
use prm_layouts::ifc::CmdOut;
use prm_layouts::values::Status;

use super::{Capabilities, HEADER_BYTES, Mode, PAGE_BYTES, Page, ReadError, listing};
use crate::fields::{self, Field};
use crate::hex::{self, Dump, ReplyForm};
use crate::request::padded;

const WORD_BYTES: usize = size_of::<u32>();

/// One way to take the bytes.
struct Reading {
    has_header: bool,
    is_reversed: bool,
    /// The page as far as it was saved, or what the header says went wrong.
    content: Result<Vec<u8>, ReadError>,
}

impl Reading {
    /// `None` if the bytes have no such form.
    fn new(bytes: &[u8], has_header: bool, is_reversed: bool, page: Page) -> Option<Self> {
        if !has_header {
            return (bytes.len() <= PAGE_BYTES).then(|| Self {
                has_header,
                is_reversed,
                content: Ok(bytes.into()),
            });
        }
        let (start, body) = bytes.split_at_checked(HEADER_BYTES)?;
        let header: CmdOut = padded(start);
        let (status, syndrome) = (header.status(), header.syndrome());
        let has_reserved_bits =
            fields::read(CmdOut::INFO, &start[..WORD_BYTES]).iter().any(Field::is_unnamed);
        let content = match status {
            _ if has_reserved_bits => return None,
            Status::OK if is_blank(start) || body.len() == PAGE_BYTES => Ok(body.into()),
            Status::OK => return None,
            // Where the length is that of a page without a header, its first byte need not be a status.
            _ if has_whole_length(page, body.len())
                || status.name().is_some() && syndrome != 0 && is_blank(body) =>
            {
                Err(ReadError::FailedReply { status, syndrome })
            }
            _ => return None,
        };
        Some(Self { has_header, is_reversed, content })
    }

    fn contradiction(&self, page: Page) -> Option<&'static str> {
        facts::contradiction(page, self.content.as_ref().ok()?)
    }

    fn is_usual(&self, page: Page) -> bool {
        self.content.as_ref().map_or(true, |bytes| facts::is_usual(page, bytes))
    }

    fn agrees_with(&self, other: &Self) -> bool {
        match (&self.content, &other.content) {
            (Ok(a), Ok(b)) => significant(a) == significant(b),
            (a, b) => a == b,
        }
    }
}

fn significant(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
}

fn is_blank(bytes: &[u8]) -> bool {
    significant(bytes).is_empty()
}

fn has_whole_length(page: Page, length: usize) -> bool {
    [PAGE_BYTES, page.layout().size()].contains(&length)
}

/// Every reading that the dump's length and form allow, the plainest first.
fn readings(dump: &Dump, page: Page, form: ReplyForm, is_long: bool) -> Vec<Reading> {
    let group = dump.group_bytes();
    let orders = match form.is_reversed.or(dump.is_shown_reversed().then_some(true)) {
        Some(is_reversed) => vec![is_reversed],
        None if group.is_some() && !dump.is_shown_in_order() => vec![false, true],
        None => vec![false],
    };
    let headers = form.has_header.map_or(vec![is_long, !is_long], |has_header| vec![has_header]);
    let mut readings = Vec::new();
    for is_reversed in orders {
        let mut bytes = dump.bytes.clone();
        if is_reversed {
            bytes.chunks_mut(group.unwrap_or(WORD_BYTES)).for_each(<[u8]>::reverse);
        }
        readings.extend(
            headers.iter().filter_map(|&has_header| Reading::new(&bytes, has_header, is_reversed, page)),
        );
    }
    readings
}

/// Keeps those that are preferred, if any is.
fn prefer<'a>(readings: &mut Vec<&'a Reading>, is_preferred: impl Fn(&'a Reading) -> bool) {
    if readings.iter().any(|reading| is_preferred(reading)) {
        readings.retain(|reading| is_preferred(reading));
    }
}

fn choose<'a>(all: &'a [Reading], dump: &Dump, page: Page, is_long: bool) -> Result<&'a Reading, ReadError> {
    let impossible = |fact| ReadError::Impossible { page, fact };
    let plainest = all
        .first()
        .ok_or(impossible("it does not start with a reply's header, or is too long without one"))?;
    let mut left: Vec<_> = all.iter().filter(|reading| reading.contradiction(page).is_none()).collect();
    prefer(&mut left, |reading| reading.is_usual(page));
    prefer(&mut left, |reading| !reading.is_reversed && dump.seems_in_order());
    prefer(&mut left, |reading| reading.has_header && is_long);
    let Some(&chosen) = left.first() else {
        return Err(impossible(plainest.contradiction(page).unwrap_or_default()));
    };
    if let (Some(fact), false) = (plainest.contradiction(page), chosen.is_usual(page)) {
        // To set the plain reading aside takes another that is more than just possible.
        return Err(impossible(fact));
    }
    left.retain(|other| !other.agrees_with(chosen));
    let header = left.iter().any(|other| other.has_header != chosen.has_header);
    let byte_order = left.iter().any(|other| other.is_reversed != chosen.is_reversed);
    if left.is_empty() { Ok(chosen) } else { Err(ReadError::Ambiguous { page, header, byte_order }) }
}

impl Capabilities {
    /// Reads a reply that was saved in binary or as hex, as the given page. No gate applies.
    ///
    /// It has the length of the whole page or of just its layout, or 16 bytes more. Whether it starts with the
    /// reply's header, and whether the bytes of each group of digits are reversed, is found from what must hold of
    /// the page.
    ///
    /// # Errors
    /// [`ReadError::Ambiguous`] if that leaves a doubt, which [`from_reply_as`](Self::from_reply_as) settles.
    ///
    /// Also if the input is too large, is neither text nor binary data with a 32-bit word of zeros, is damaged or
    /// cut short, cannot be this page, or is the reply to a command that failed. [`ReadError`] has a variant for
    /// each.
    pub fn from_reply(input: &[u8], page: Page, mode: Mode) -> Result<Self, ReadError> {
        Self::from_reply_as(input, page, mode, ReplyForm::default())
    }

    /// Like [`from_reply`](Self::from_reply), with what is known of how it was saved.
    ///
    /// # Errors
    /// As for `from_reply`.
    pub fn from_reply_as(input: &[u8], page: Page, mode: Mode, form: ReplyForm) -> Result<Self, ReadError> {
        ReadError::check_size(input)?;
        Self::parse_reply(input, page, mode, form).map_err(|error| listing::explain(input, error))
    }

    fn parse_reply(input: &[u8], page: Page, mode: Mode, form: ReplyForm) -> Result<Self, ReadError> {
        let mut dump = hex::read(input)?;
        let length = dump.bytes.len();
        let is_long = length.checked_sub(HEADER_BYTES).is_some_and(|rest| has_whole_length(page, rest));
        let fits = is_long || has_whole_length(page, length);
        if !fits {
            dump.check_rows();
        }
        if let Some(problem) = dump.damage() {
            return Err(ReadError::Damaged(problem.clone()));
        }
        if !fits {
            return Err(ReadError::Length { page, length });
        }
        let all = readings(&dump, page, form, is_long);
        let body = choose(&all, &dump, page, is_long)?.content.clone()?;
        let layout = fields::read(page.layout(), &[0; PAGE_BYTES]);
        if let Some(lost) = layout.into_iter().find(|field| field.byte_range().end > body.len()) {
            return Err(ReadError::CutShort { page, field: lost.path });
        }
        let mut caps = Self::default();
        caps.insert(page, mode, &body);
        Ok(caps)
    }
}
