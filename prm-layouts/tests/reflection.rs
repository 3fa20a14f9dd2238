//! Every field of every layout, reached by its path.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

use std::collections::BTreeSet;

use prm_layouts::Layout;
use prm_layouts::ifc::{CreateCqIn, Qpc};
use prm_layouts::reflect::{self, LayoutInfo, PathError, Place, Shape, Value};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Room for two entries of most trailing lists.
const LIST_ROOM: usize = 16;

fn places(layout: &'static LayoutInfo) -> Vec<Place> {
    let mut places = Vec::new();
    layout.walk(&vec![0; layout.size() + LIST_ROOM], |entry| {
        let place = layout.resolve(entry.path).unwrap();
        assert_eq!((place.offset, place.shape.bits()), (entry.offset, entry.shape.bits()), "{}", entry.path);
        places.push(place);
    });
    places
}

/// The slow and obvious way to write a field, most significant bit first.
fn write_bit_by_bit(bytes: &mut [u8], offset: usize, bits: usize, value: u64) {
    for (index, at) in (offset..offset + bits).rev().enumerate() {
        let mask = 0x80 >> (at % 8);
        bytes[at / 8] = if value >> index & 1 == 1 { bytes[at / 8] | mask } else { bytes[at / 8] & !mask };
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 6,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn set_then_get_leaves_the_neighbours_alone(background: [u8; 29], first: u64) {
        let (mut random, mut numbers) = (first, 0);
        for layout in reflect::layouts() {
            let mut bytes: Vec<u8> = background.iter().copied().cycle().take(layout.size() + LIST_ROOM).collect();
            let mut expected = bytes.clone();
            for place in places(layout) {
                random = random.rotate_left(7).wrapping_add(0x9e37_79b9_7f4a_7c15);
                if let Shape::Number { bits, .. } = place.shape {
                    let value = random >> (64 - bits);
                    place.set(&mut bytes, value).unwrap();
                    write_bit_by_bit(&mut expected, place.offset, bits, value);
                    prop_assert_eq!(place.get(&bytes), Ok(Value::Number(value)));
                    prop_assert!(bits == 64 || place.set(&mut bytes, 1 << bits).is_err());
                    numbers += 1;
                } else {
                    let value = vec![random as u8; place.shape.bits() / 8];
                    place.set_bytes(&mut bytes, &value).unwrap();
                    expected[place.offset / 8..place.end()].copy_from_slice(&value);
                    prop_assert_eq!(place.get(&bytes), Ok(Value::Bytes(&value)));
                }
                prop_assert!(bytes == expected, "{}.{} in {}", place.layout, place.field, layout.name);
            }
        }
        prop_assert!(numbers > 4400);
    }
}

#[test]
fn names_are_unique() {
    let mut layouts = BTreeSet::new();
    for layout in reflect::layouts() {
        assert!(layouts.insert(layout.name), "{}", layout.name);
        let fields: BTreeSet<_> = layout.fields.iter().map(|field| field.name).collect();
        assert_eq!(fields.len(), layout.fields.len(), "{}", layout.name);
    }
}

#[test]
fn what_the_overlay_adds_lies_in_reserved_bits() {
    for layout in reflect::layouts().filter(|layout| !layout.is_union) {
        for added in layout.fields.iter().filter(|field| field.source.is_some()) {
            let overlaps = |other: &&reflect::Field| {
                other.offset < added.offset + added.bits && added.offset < other.offset + other.bits
            };
            assert_eq!(layout.fields.iter().filter(overlaps).count(), 1, "{}.{}", layout.name, added.name);
        }
    }
}

#[test]
fn a_bad_path_says_what_is_wrong() {
    let fault = |path| CreateCqIn::INFO.get(&[0; CreateCqIn::SIZE], path).unwrap_err();
    assert!(
        matches!(fault("cq_context.nope"), PathError::NoSuchField { layout, .. } if layout.name == "cqc")
    );
    assert!(matches!(fault("opcode.low"), PathError::NotALayout { is_array: false, .. }));
    assert!(matches!(fault("opcode[0]"), PathError::NotAnArray { .. }));
    assert!(matches!(fault("pas[-1]"), PathError::BadIndex { .. }));
    assert!(matches!(fault("pas[99999999999]"), PathError::IndexOutOfRange { .. }));
    assert_eq!(fault("pas[0]").to_string(), "pas ends at byte 280, but there are only 272 bytes");
}

#[test]
fn a_short_message_prints_the_fields_that_it_holds() {
    let mut bytes = [0; Qpc::SIZE];
    Qpc::INFO.set(&mut bytes, "st", 2).unwrap();
    Qpc::INFO.set(&mut bytes, "q_key", 0x1234).unwrap();
    assert_eq!(Qpc::INFO.display(&bytes).to_string(), "st = UD (0x2)\nq_key = 0x1234\n");
    assert_eq!(Qpc::INFO.display(&bytes[..8]).to_string(), "st = UD (0x2)\n");
}
