//! The layouts against a table of the capability fields that other open headers name.

use std::fs;

use prm_layouts::reflect;

use crate::{Checked, folder};

pub(crate) fn every_public_capability_is_named() -> Checked {
    let table = fs::read_to_string(folder().join("../capability-fields.tsv"))?;
    assert_eq!(table.lines().skip(1).count(), 248);
    for row in table.lines().skip(1) {
        let [layout, offset, bits, names] = row.split('\t').collect::<Vec<_>>()[..] else {
            return Err(format!("not four columns: {row}").into());
        };
        let offset = usize::from_str_radix(offset.trim_start_matches("0x"), 16)?;
        let fields = reflect::find(layout).ok_or(row)?.fields;
        let field = fields.iter().find(|field| field.offset == offset).ok_or(row)?;
        assert_eq!(field.bits, bits.parse::<usize>()?, "{row}");
        assert!(names.split([' ', ';', ',']).any(|name| name == field.name), "{} for {row}", field.name);
        assert!(field.source.is_some() || names.contains("linux"), "no source for {row}");
    }
    Ok(())
}
