//! What `decode` must find in the bytes that libmlx5 wrote.

use devx_cmds::decode::{Finding, Format, Record, decode_as};
use prm_layouts::wqe::{BLOCK, ControlSegment, UNIT};
use serde_json::{Value, json};
use zerocopy::FromBytes;

use crate::offloads::{Domain, KeyChange};
use crate::vector::{Inputs, Piece, Vector};

/// The record of each WQE of the vector.
fn records(vector: &Vector) -> Vec<Record> {
    let bytes = hex::decode(vector.expected().wqe.replace('.', "0")).unwrap();
    let (mut rest, mut records) = (&bytes[..], Vec::new());
    while let Ok((control, _)) = ControlSegment::ref_from_prefix(rest) {
        let size = usize::from(control.ds()) * UNIT;
        match &decode_as(&rest[..size], Format::Wqe).unwrap()[..] {
            [Finding::Record(record)] if record.problems.is_empty() => records.push(record.clone()),
            other => panic!("{other:?}"),
        }
        rest = &rest[size.next_multiple_of(BLOCK)..];
    }
    records
}

/// `found` may have more keys than `expected`, at any depth. A null stands for a key that must be absent.
#[track_caller]
fn assert_has(found: &Value, expected: &Value) {
    match expected {
        Value::Object(keys) => keys.iter().for_each(|(key, value)| assert_has(&found[key], value)),
        Value::Array(items) => {
            assert_eq!(found.as_array().map(Vec::len), Some(items.len()), "{found}, not {expected}");
            items.iter().enumerate().for_each(|(index, item)| assert_has(&found[index], item));
        }
        _ => assert_eq!(found, expected),
    }
}

fn address(piece: &Piece) -> String {
    format!("{:#x}", piece.addr.0)
}

pub(crate) fn check(vector: &Vector) {
    let inputs = &vector.inputs;
    let data =
        |piece: &Piece| json!({"byte_count": piece.length, "lkey": piece.lkey, "addr": address(piece)});
    let data: Vec<_> = inputs.sges.iter().map(data).collect();
    let first = match (inputs.op.as_str(), &inputs.key) {
        (_, Some(key)) => umr(inputs, key),
        ("local_invalidate", _) => {
            json!({"wqe_opcode_name": "UMR", "mkey": inputs.invalidate_rkey, "mkc.free": 1, "check_qpn": true, "entries": null})
        }
        ("memcpy", _) => {
            let scratch = inputs.scratch.as_ref().unwrap();
            json!({"wqe_opcode_name": "MMO", "local_key": scratch.lkey, "local_address": address(scratch), "data": data})
        }
        ("tso", _) => {
            json!({"wqe_opcode_name": "TSO", "mss": inputs.mss, "inline_hdr_sz": inputs.header.len() / 2, "data": data})
        }
        _ => return,
    };
    let mut expected = vec![first; inputs.copies];
    let sides = inputs.key.iter().flat_map(|key| key.memory.iter().chain(&key.wire));
    expected.extend(
        sides.map(|side| json!({"wqe_opcode_name": "SET_PSV", "psv": side.psv, "ref_tag": side.ref_tag})),
    );
    expected.extend(inputs.then_send.then(|| json!({"wqe_opcode_name": "SEND"})));
    assert_has(
        &records(vector).into_iter().map(|record| Value::Object(record.fields)).collect(),
        &expected.into(),
    );
}

fn umr(inputs: &Inputs, key: &KeyChange) -> Value {
    let entry = |(index, piece): (usize, &Piece)| {
        let stride = key.skips.get(index).map(|skip| piece.length + skip);
        json!({"byte_count": piece.length, "mkey": piece.lkey, "address": address(piece), "stride": stride})
    };
    let has_layout = key.layout != "same";
    let entries = has_layout.then(|| inputs.sges.iter().enumerate().map(entry).collect::<Vec<_>>());
    let len = inputs.sges.iter().map(|piece| piece.length).sum::<usize>() * key.repeat.max(1) as usize;
    let right = |bit: u8| key.ibv_access.map(|flags| flags >> bit & 1);
    json!({
        "wqe_opcode_name": "UMR", "mkey": key.mkey, "mkc.free": 0,
        "mkc.lw": right(0), "mkc.rw": right(1), "mkc.rr": right(2), "mkc.a": right(3),
        "mkc.len": has_layout.then(|| format!("{len:#x}")),
        "entries": entries,
        "repeat_count": (key.layout == "interleaved").then_some(key.repeat),
        "memory": key.memory.as_ref().map(domain), "wire": key.wire.as_ref().map(domain),
        "check_byte_mask": (key.memory.is_some() || key.wire.is_some()).then_some(key.check_mask),
    })
}

fn domain(side: &Domain) -> Value {
    let is_dif = side.signature.starts_with("t10dif");
    json!({
        "signature": side.signature.replace("checksum", "ip_checksum").to_uppercase(),
        "block": side.block, "psv": side.psv, "seed_of_ones": side.seed_of_ones,
        "app_tag": is_dif.then_some(side.app_tag), "ref_tag": is_dif.then_some(side.ref_tag),
        "increment_ref_tag": is_dif.then_some(side.ref_remap),
    })
}
