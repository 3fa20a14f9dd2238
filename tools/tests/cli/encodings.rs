//! A file gives the same result however an editor has saved it.

use crate::{devx_reading, sample};

fn forms(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let each_line = |change: fn(&str) -> String| text.lines().map(change).collect::<String>().into_bytes();
    vec![
        ("UTF-16LE", windows.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("UTF-16BE", windows.encode_utf16().flat_map(u16::to_be_bytes).collect()),
        ("a byte-order mark and CRLF", windows.into_bytes()),
        ("CR", text.replace('\n', "\r").into_bytes()),
        ("no last line end", text.trim_end().into()),
        ("blank lines at the end", format!("{text}\n \n").into_bytes()),
        ("spaces round each line", each_line(|line| format!("  {line} \t\n"))),
        ("tabs", each_line(|line| line.replace("  ", "\t") + "\n")),
    ]
}

#[test]
fn every_file_format_takes_every_ordinary_form() {
    for (arguments, name) in [
        ("decode", "errors.log"),
        ("decode --as device_mem_cap", "device_mem.hex"),
        ("caps device_mem --from -", "device_mem.hex"),
        ("caps --from -", "snapshot-v1.json"),
        ("-d emu cmd -f -", "queue.devx"),
    ] {
        let (arguments, clean) = (format!("{arguments} --json"), String::from_utf8(sample(name)).unwrap());
        let expected = devx_reading(&arguments, &clean).json();
        for (form, bytes) in forms(&clean) {
            assert_eq!(devx_reading(&arguments, bytes).json(), expected, "{name} with {form}");
        }
    }
}

#[test]
fn wide_text_without_a_byte_order_mark_is_refused_with_the_cure() {
    let text = "# ответ\n00000040 00005678 00000000 00002000    \n";
    let wide: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for arguments in ["decode", "decode --as klm", "caps tls --from -", "cmd --dry-run -f -"] {
        devx_reading(arguments, &wide).fails(2, "save text as UTF-8");
    }
}
