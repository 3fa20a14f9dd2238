//! Messages as text.

use core::fmt;

use super::{Entry, LayoutInfo, Value};

/// Prints the non-zero values of a message: `path = value` lines with `Display`, a struct with `Debug`.
#[derive(Clone, Copy)]
pub struct Printer<'a> {
    layout: &'a LayoutInfo,
    bytes: &'a [u8],
    zeros: bool,
}

impl LayoutInfo {
    /// Prints a message that starts with this layout.
    pub fn display<'a>(&'a self, bytes: &'a [u8]) -> Printer<'a> {
        Printer { layout: self, bytes, zeros: false }
    }
}

impl Printer<'_> {
    /// Prints the values that are zero too.
    #[must_use]
    pub fn with_zeros(self) -> Self {
        Self { zeros: true, ..self }
    }

    fn each(&self, mut print: impl FnMut(Entry<'_>)) {
        self.layout.walk(self.bytes, |entry| {
            if self.zeros || !entry.value.is_zero() {
                print(entry);
            }
        });
    }
}

impl fmt::Display for Printer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut result = Ok(());
        self.each(|entry| result = result.and_then(|()| writeln!(f, "{} = {entry}", entry.path)));
        result
    }
}

impl fmt::Debug for Printer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct(self.layout.name);
        self.each(|entry| {
            fields.field(entry.path, &format_args!("{entry}"));
        });
        fields.finish()
    }
}

/// Prints the value alone, with its name if it has one.
impl fmt::Display for Entry<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.value.number().and_then(|number| Some((self.shape.name_of(number)?, number))) {
            Some((name, number)) => write!(f, "{name} ({number:#x})"),
            None => self.value.fmt(f),
        }
    }
}

/// Bytes longer than a GID or a hash key are mostly padding, so their trailing zeros are counted.
const LONGEST_IN_FULL: usize = 40;

/// Numbers that fit a byte are decimal; wider ones and bytes are hexadecimal.
impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Number(number @ 0..=0xff) => write!(f, "{number}"),
            Self::Number(number) => write!(f, "{number:#x}"),
            Self::Bytes(bytes) => {
                let used = bytes.iter().rposition(|&byte| byte != 0).map_or(1, |last| last + 1);
                let shown = if bytes.len() > LONGEST_IN_FULL { used } else { bytes.len() };
                f.write_str("0x")?;
                bytes[..shown].iter().try_for_each(|byte| write!(f, "{byte:02x}"))?;
                match bytes.len() - shown {
                    0 => Ok(()),
                    zeros => write!(f, " and {zeros} zero bytes"),
                }
            }
        }
    }
}
