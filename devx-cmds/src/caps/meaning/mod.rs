//! What the fields of the pages mean.

mod tables;
mod unit;

pub use unit::Decoded;

use self::unit::Unit;
use super::Page;
use super::capability::ends_in;

/// What a field means, going by how an open driver uses it. Meanings are model-labelled: a language model wrote
/// them from the drivers' source, and no vendor has confirmed them.
#[derive(Debug, PartialEq, Eq)]
pub struct Meaning {
    /// The field's path, or its last steps if a page has it in several places.
    ending: &'static str,
    unit: Unit,
    evidence: &'static str,
    text: &'static str,
}

impl Meaning {
    /// The meaning of the field at `path` in `page`, if it has one. The elements of an array share theirs.
    pub fn of(page: Page, path: &str) -> Option<&'static Self> {
        let path = path.strip_suffix(']').and_then(|path| path.rsplit_once('[')).map_or(path, |it| it.0);
        tables::of(page).find(|meaning| ends_in(path, meaning.ending))
    }

    /// One line. For a flag, it says what holds when that is set.
    pub fn text(&self) -> &'static str {
        self.text
    }

    /// The project and the function whose use of the field shows this.
    pub fn evidence(&self) -> &'static str {
        self.evidence
    }

    /// What a value of the field stands for. `None` if it is a plain number, a code that no driver names, or a
    /// logarithm of more than 64 bits hold.
    pub fn decode(&self, value: u64) -> Option<Decoded> {
        self.unit.decode(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::caps::Capability;

    #[test]
    fn every_meaning_is_of_a_field_that_can_hold_its_values() {
        for &page in Page::ALL {
            let fields = Capability::of_page(page);
            for meaning in tables::of(page) {
                let name = format!("{page}.{}", meaning.ending);
                let is_its =
                    |field: &&Capability| field.meaning().is_some_and(|it| std::ptr::eq(it, meaning));
                let bits = fields.iter().find(is_its).unwrap_or_else(|| panic!("no field is {name}")).bits();
                let fits = match meaning.unit {
                    Unit::Flag => bits == 1,
                    Unit::Bits(names) => names.iter().all(|&(bit, _)| (bit as usize) < bits),
                    Unit::Values(names) => names.iter().all(|&(value, _)| value >> bits == 0),
                    _ => bits > 1,
                };
                assert!(fits, "{name} has {bits} bits");
            }
        }
    }

    #[test]
    fn the_main_pages_have_250_meanings() {
        let pages = [Page::General, Page::Atomic, Page::Roce, Page::DeviceMem, Page::EthernetOffloads];
        assert!(pages.into_iter().flat_map(tables::of).count() >= 250);
    }
}
