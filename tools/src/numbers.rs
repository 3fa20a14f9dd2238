//! Numbers on the command line, and quantities in the output.

use std::ops::RangeInclusive;
use std::time::Duration;

use devx_cmds::text::quote;

/// Text that is not a 64-bit number.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0} is not a decimal or 0x-hexadecimal number of at most 64 bits, which may end in K, M or G")]
pub(crate) struct NumberError(String);

/// Reads a decimal or `0x` hexadecimal number, in which `_` may separate digits. It may end in K, M or G, which
/// are powers of 1024.
pub(crate) fn parse_number(text: &str) -> Result<u64, NumberError> {
    let number = text.trim().replace('_', "");
    let suffixed =
        [(['K', 'k'], 10), (['M', 'm'], 20), (['G', 'g'], 30)].into_iter().find_map(|(unit, shift)| {
            Some((number.strip_suffix("iB").unwrap_or(&number).strip_suffix(unit)?, shift))
        });
    let (digits, shift) = suffixed.unwrap_or((&number, 0));
    let value = match digits.strip_prefix("0x").or(digits.strip_prefix("0X")) {
        Some(hex) => u64::from_str_radix(hex, 16),
        None => digits.trim_end().parse(),
    };
    value.ok().and_then(|value| value.checked_mul(1 << shift)).ok_or_else(|| NumberError(quote(text)))
}

/// A clap value parser for a decimal or `0x` number within `limits`; it may end in K, M or G (powers of 1024).
pub(crate) fn within<T: TryFrom<u64>>(
    limits: RangeInclusive<u64>,
) -> impl Fn(&str) -> Result<T, String> + Clone + Send + Sync {
    move |text| {
        let value = Some(parse_number(text).map_err(|error| error.to_string())?)
            .filter(|value| limits.contains(value));
        let out_of_range = || format!("the limits are {} and {}", limits.start(), limits.end());
        value.and_then(|value| T::try_from(value).ok()).ok_or_else(out_of_range)
    }
}

/// A clap value parser for a time.
pub(crate) fn seconds(text: &str) -> Result<Duration, &'static str> {
    let number = text.trim().trim_end_matches('s').parse().ok();
    let duration = number.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|duration| !duration.is_zero()).ok_or("expected a number of seconds above 0")
}

/// A size in the largest binary unit that divides it: `128 KiB`.
pub(crate) fn bytes(size: u64) -> String {
    let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|(shift, _)| size != 0 && size.trailing_zeros() >= *shift) {
        Some((shift, unit)) => format!("{} {unit}", size >> shift),
        None => format!("{size} B"),
    }
}

/// A count in groups of three digits: `131,072`.
pub(crate) fn count(value: u64) -> String {
    match value / 1000 {
        0 => value.to_string(),
        thousands => format!("{},{:03}", count(thousands), value % 1000),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_decimal_or_hex() {
        assert_eq!(parse_number(" 0X1f "), Ok(31));
        assert_eq!(parse_number("1_000"), Ok(1000));
        assert_eq!([parse_number("4k"), parse_number("0x2MiB")], [Ok(4096), Ok(2 << 20)]);
        for bad in ["", "0x", "-1", "1f", "1.5", "18446744073709551616"] {
            assert!(parse_number(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn sizes_take_suffixes_and_limits() {
        let parse = within::<u64>(1..=1 << 30);
        assert_eq!(
            [parse("0x10"), parse("4k"), parse("2MiB"), parse("1G")],
            [16, 4096, 2 << 20, 1 << 30].map(Ok)
        );
        for bad in ["0", "2G", "K", "1.5M", "-1", "99999999999G"] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn quantities_are_readable() {
        assert_eq!([bytes(0), bytes(1536), bytes(128 << 10)], ["0 B", "1536 B", "128 KiB"]);
        assert_eq!([count(7), count(1_002_030)], ["7", "1,002,030"]);
    }
}
