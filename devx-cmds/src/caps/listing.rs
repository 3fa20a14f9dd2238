//! Tells what printed a listing that was taken for a snapshot.

use super::ReadError;
use crate::text;

/// A program, and words of which its output has all. The forms are those of rdma-core, mstflint and mlx5ctl.
const LISTINGS: &[(&str, &[&str])] = &[
    ("`devx caps --json`", &["\"values\"", "\"pages\"", "\"unnamed\""]),
    ("`devx caps diff --json`", &["\"a\"", "\"b\"", "\"differences\""]),
    ("`devx caps`", &["part 0x", ", firmware ", ", board "]),
    ("`devx caps`", &["  a raw reply"]),
    ("ibv_devinfo", &["hca_id:"]),
    ("ibv_devinfo", &["fw_ver", "vendor_part_id"]),
    ("ibstat", &["CA type:", "Firmware version:"]),
    ("mstconfig or mlxconfig", &["Configurations:", "Next Boot"]),
    ("mstconfig or mlxconfig", &["Device type:"]),
    ("mstconfig or mlxconfig", &["True(1)"]),
    ("mlx5ctl", &["MLX5_CAP_"]),
    ("mlx5ctl", &["mlx5ctl"]),
];

/// What the input is, in place of why it could not be read, if that is known.
pub(super) fn explain(input: &[u8], error: ReadError) -> ReadError {
    let Ok(text) = text::decode(input) else { return error };
    // A damaged dump or snapshot keeps its own error, whatever remarks stand around it.
    if text.contains("\"devx-caps\"") || is_mostly_hex(&text) {
        return error;
    }
    let printed = LISTINGS.iter().find(|(_, words)| words.iter().all(|word| text.contains(word)));
    let program =
        printed.map(|listing| listing.0).or_else(|| names_fields(&text).then_some("mlx5ctl or a like tool"));
    program.map_or(error, ReadError::Listing)
}

fn is_mostly_hex(text: &str) -> bool {
    let is_hex = |word: &&str| word.len() > 1 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    let hex: usize = text.split_whitespace().filter(is_hex).map(str::len).sum();
    2 * hex > text.split_whitespace().map(str::len).sum()
}

/// Whether several lines start with the name of a capability, as part of a listing does without its heading.
fn names_fields(text: &str) -> bool {
    const ENOUGH: usize = 3;
    const LINES_TRIED: usize = 100;
    let is_field = |name: &&str| super::Page::ALL.iter().any(|page| page.layout().field(name).is_some());
    let names = text::lines(text)
        .take(LINES_TRIED)
        .filter_map(|line| line.trim_start().split([':', ' ', '\t']).next());
    names.filter(is_field).count() >= ENOUGH
}
