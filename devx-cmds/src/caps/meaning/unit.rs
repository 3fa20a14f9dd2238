//! How a field's number stands for a count, a size or a list.

use std::fmt;

use crate::text::either;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Unit {
    Flag,
    Number,
    Bytes,
    /// A number of these.
    Of(&'static str),
    /// A count of 2^n.
    Log,
    /// 2^n bytes.
    LogBytes,
    /// Like `Log`, but 0 stands for none.
    LogOrNone,
    /// Like `LogBytes`, but 0 stands for none.
    LogBytesOrNone,
    /// A count of this times 2^n.
    Doubling(u64),
    /// This times 2^n bytes.
    DoublingBytes(u64),
    /// Bit n stands for 2^n bytes.
    Sizes,
    /// The names of bits, counted from the least significant.
    Bits(&'static [(u32, &'static str)]),
    Values(&'static [(u64, &'static str)]),
}

/// What the value of a capability stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Decoded {
    /// Whether what the meaning says holds.
    Flag(bool),
    /// How many there are.
    Count(u64),
    /// A size in bytes.
    Bytes(u64),
    /// A number and its unit.
    Quantity(u64, &'static str),
    /// The sizes in bytes that a mask offers, smallest first.
    Sizes(Vec<u64>),
    /// What a mask offers. A bit that no driver names is `bit N`.
    List(Vec<String>),
    /// The name of a code.
    Name(&'static str),
    /// The field gives no count or size.
    Nothing,
}

impl Unit {
    pub(super) fn decode(&self, value: u64) -> Option<Decoded> {
        let doubled = |base: u64| base.checked_mul(2u64.checked_pow(value.try_into().ok()?)?);
        let set_bits = (0..u64::BITS).filter(|bit| value >> bit & 1 == 1);
        Some(match *self {
            Self::Flag => Decoded::Flag(value != 0),
            Self::Number => return None,
            Self::Bytes => Decoded::Bytes(value),
            Self::Of(unit) => Decoded::Quantity(value, unit),
            Self::LogOrNone | Self::LogBytesOrNone if value == 0 => Decoded::Nothing,
            Self::Log | Self::LogOrNone => Decoded::Count(doubled(1)?),
            Self::LogBytes | Self::LogBytesOrNone => Decoded::Bytes(doubled(1)?),
            Self::Doubling(base) => Decoded::Count(doubled(base)?),
            Self::DoublingBytes(base) => Decoded::Bytes(doubled(base)?),
            Self::Sizes => Decoded::Sizes(set_bits.map(|bit| 1 << bit).collect()),
            Self::Bits(names) => Decoded::List(
                set_bits
                    .map(|bit| name_of(names, bit).map_or_else(|| format!("bit {bit}"), Into::into))
                    .collect(),
            ),
            Self::Values(names) => Decoded::Name(name_of(names, value)?),
        })
    }
}

fn name_of<T: PartialEq>(names: &[(T, &'static str)], wanted: T) -> Option<&'static str> {
    names.iter().find(|(known, _)| *known == wanted).map(|(_, name)| *name)
}

impl fmt::Display for Decoded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = |is_one| if is_one { "" } else { "s" };
        match self {
            Self::Flag(holds) => f.write_str(if *holds { "yes" } else { "no" }),
            Self::Count(count) => write!(f, "{count}"),
            Self::Bytes(bytes) => write!(f, "{bytes} byte{}", plural(*bytes == 1)),
            Self::Quantity(number, unit) => write!(f, "{number} {unit}"),
            Self::Sizes(sizes) if !sizes.is_empty() => {
                write!(f, "{} byte{}", either(sizes), plural(sizes == &[1]))
            }
            Self::List(names) if !names.is_empty() => f.write_str(&names.join(", ")),
            Self::Name(name) => f.write_str(name),
            Self::Sizes(_) | Self::List(_) | Self::Nothing => f.write_str("none"),
        }
    }
}
