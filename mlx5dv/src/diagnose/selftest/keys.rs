//! Checks of keys that requests change, and of their signatures.

use crc::{CRC_16_T10_DIF, CRC_32_BZIP2, CRC_32_CKSUM, CRC_32_ISCSI, CRC_32_ISO_HDLC, Crc};

use super::pair::{DEPTH, LONG, Pair};
use super::{Check, Fixture, expect, expect_bytes, pattern, wrong};
use crate::error::Result;
use crate::memory::{
    BlockSize, Interleave, Mapping, Region, Seed, Signature, SignatureCheckError, SignatureError, Signatures,
    T10Dif, UmrKey,
};
use crate::request::{Inline, Request};
use crate::transport::RcQp;
use crate::values::Access;

pub(super) const CHECKS: &[Check] = &[
    ("UMR list", list),
    ("UMR list by pointer", by_pointer),
    ("UMR interleaved", interleaved),
    ("UMR rights", rights),
    ("UMR invalidate", invalidate),
    ("UMR nested keys", nested),
    ("UMR fixed-size list", fixed_size),
    ("signature CRC32", crc32),
    ("signature CRC32C", crc32c),
    ("signature T10-DIF", t10dif),
    ("question: CRC32 bit order", crc32_order),
    ("question: signature error", error_fields),
    ("question: second signed transfer", second_transfer),
];

const BLOCK: BlockSize = BlockSize::B512;
const BLOCK_BYTES: usize = BLOCK as usize;
const BLOCKS: usize = 3;

fn source(pair: &Pair, bytes: Vec<u8>) -> Result<Region<Vec<u8>>> {
    Ok(Region::from_memory(&pair.pd, bytes, Access::REMOTE)?)
}

/// Maps the key and, under the same doorbell, writes all of it to the pair's region. Returns what has arrived.
fn send_through(pair: &mut Pair, key: &UmrKey, mapping: &Mapping) -> Result<Vec<u8>> {
    let (request, to) = (Request::map_key(key, mapping)?.unsignalled(), pair.region.remote());
    pair.here.batch(|batch| -> Result<()> {
        batch.push(request)?;
        Ok(batch.push(Request::write(key.range(..)?, to))?)
    })?;
    pair.next()?;
    pair.next()?;
    pair.region.to_vec(0, mapping.len())
}

/// Has one key reverse the order of each of these numbers of pieces.
fn reverse(fixture: &Fixture<'_>, counts: [usize; 2]) -> Result<String> {
    const PIECE: usize = 7;
    let mut pair = Pair::new(fixture)?;
    let (key, data) = (UmrKey::new(&pair.pd, counts[0].max(counts[1]))?, pattern(0, LONG));
    let own = source(&pair, data.clone())?;
    for count in counts {
        let pieces = (0..count).rev().map(|nth| nth * PIECE..(nth + 1) * PIECE);
        let ranges = pieces.clone().map(|piece| own.range(piece)).collect::<Result<Vec<_>>>()?;
        let found = send_through(&mut pair, &key, &Mapping::list(ranges, Access::empty())?)?;
        expect_bytes("what was sent", &found, &Vec::from_iter(pieces.flat_map(|it| &data[it]).copied()))?;
    }
    Ok(format!("{} entries, and then {}", counts[0], counts[1]))
}

fn list(fixture: &Fixture<'_>) -> Result<String> {
    reverse(fixture, [13, 2])
}

fn by_pointer(fixture: &Fixture<'_>) -> Result<String> {
    reverse(fixture, [1000, 99])
}

fn interleaved(fixture: &Fixture<'_>) -> Result<String> {
    const ROUNDS: usize = 100;
    const SHAPES: [(usize, usize, usize); 2] = [(0, 8, 24), (5000, 3, 0)];
    let (mut pair, data) = (Pair::new(fixture)?, pattern(0, LONG));
    let (key, own) = (UmrKey::new(&pair.pd, SHAPES.len() + 1)?, source(&pair, data.clone())?);
    let entry = |&(start, take, skip)| Ok(Interleave { range: own.range(start..)?, take, skip });
    let entries = SHAPES.iter().map(entry).collect::<Result<Vec<_>>>()?;
    let found =
        send_through(&mut pair, &key, &Mapping::interleaved(entries, ROUNDS as u32, Access::empty())?)?;
    let round = |nth| SHAPES.map(|(start, take, skip)| &data[start + nth * (take + skip)..][..take]).concat();
    expect_bytes("what was sent", &found, &Vec::from_iter((0..ROUNDS).flat_map(round)))?;
    Ok(format!("{ROUNDS} rounds of {} entries", SHAPES.len()))
}

/// Checks that a peer can write through a key until `change`, and not after it.
fn revoke(fixture: &Fixture<'_>, change: impl FnOnce(&mut Pair, &UmrKey) -> Result<()>) -> Result<String> {
    let mut pair = Pair::new(fixture)?;
    let (key, own) = (UmrKey::new(&pair.pd, 1)?, source(&pair, vec![0; 4])?);
    pair.run(Request::map_key(&key, &Mapping::list([own.range(..)?], Access::REMOTE_WRITE)?)?)?;
    let remote = key.remote();
    pair.run(Request::write(Inline(b"good"), remote))?;
    change(&mut pair, &key)?;
    let Err(error) = pair.run(Request::write(Inline(b"late"), remote)) else {
        return Err(wrong("a WRITE has succeeded after the key was changed to forbid it"));
    };
    let syndrome = error.completion().ok_or_else(|| error.clone())?.syndrome();
    expect_bytes("the memory", &own.to_vec(0, 4)?, b"good")?;
    Ok(format!("a later WRITE fails with {syndrome}"))
}

fn rights(fixture: &Fixture<'_>) -> Result<String> {
    revoke(fixture, |pair, key| pair.run(Request::set_key_access(key, Access::REMOTE_READ)).map(drop))
}

fn invalidate(fixture: &Fixture<'_>) -> Result<String> {
    revoke(fixture, |pair, key| pair.run(Request::invalidate_key(key)).map(drop))
}

fn nested(fixture: &Fixture<'_>) -> Result<String> {
    const TURN: usize = 5;
    let depth = fixture.device.caps().general().max_indirection();
    fixture.device.require(true, depth > 1, "keys on other keys", "max_indirection")?;
    let (mut pair, mut data) = (Pair::new(fixture)?, pattern(0, LONG));
    let own = source(&pair, data.clone())?;
    let mut ranges = [own.range(TURN..)?, own.range(..TURN)?];
    for _ in 0..depth {
        let key = UmrKey::new(&pair.pd, ranges.len())?;
        data.rotate_left(TURN);
        let found = send_through(&mut pair, &key, &Mapping::list(ranges, Access::empty())?)?;
        expect_bytes("what was sent", &found, &data)?;
        ranges = [key.range(TURN..)?, key.range(..TURN)?];
    }
    Ok(format!("{depth} deep"))
}

fn fixed_size(fixture: &Fixture<'_>) -> Result<String> {
    const PAGE: usize = 4096;
    const PAGES: usize = 16384;
    /// The pages that there really are, which the list names over and over.
    const DISTINCT: usize = 7;
    let (mut pair, data) = (Pair::new(fixture)?, pattern(0, DISTINCT * PAGE));
    let key = UmrKey::builder(&pair.pd, PAGES).fixed_size(PAGE).create()?;
    let (own, page) = (source(&pair, data.clone())?, |nth: usize| nth * 3 % DISTINCT * PAGE);
    let ranges = (0..PAGES).map(|nth| own.range(page(nth)..page(nth) + PAGE)).collect::<Result<Vec<_>>>()?;
    pair.run(Request::map_key(&key, &Mapping::list(ranges, Access::REMOTE_READ)?)?)?;
    for first in [0, PAGES / 2 - 1, PAGES - 2] {
        let place = key.remote().at((first * PAGE) as u64, 2 * PAGE)?;
        let found = pair.run(Request::read(pair.pool.take_len(2 * PAGE)?, place))?;
        let expected = [first, first + 1].map(|nth| &data[page(nth)..][..PAGE]).concat();
        expect_bytes("what was read", found.data(), &expected)?;
    }
    Ok(format!("{PAGES} pages"))
}

/// A pair with a key that can have signatures.
struct Signer {
    pair: Pair,
    key: UmrKey,
}

impl Signer {
    fn new(fixture: &Fixture<'_>) -> Result<Self> {
        // Fewer receives leave room for the key in the completion queue.
        let mut pair =
            Pair::with(fixture, |builder| builder.receive_depth(DEPTH / 2), RcQp::connect_loopback)?;
        let key = UmrKey::builder(&pair.pd, 1).signatures(&mut pair.cq)?.create()?;
        Ok(Self { pair, key })
    }

    /// What goes onto the wire for `memory`.
    fn send(&mut self, memory: &[u8], signatures: Signatures) -> Result<Vec<u8>> {
        let own = source(&self.pair, memory.into())?;
        let mapping = Mapping::list([own.range(..)?], Access::empty())?.with_signatures(signatures)?;
        send_through(&mut self.pair, &self.key, &mapping)
    }

    /// Sends signed blocks with the second's data damaged, and returns the error.
    fn damage(&mut self, mut signed: Vec<u8>, signature: Signature) -> Result<SignatureError> {
        signed[signature.signed_block_bytes()] ^= 1;
        self.send(&signed, Signatures::in_memory(signature))?;
        match self.key.check_signatures() {
            Err(SignatureCheckError::BadBlock(error)) => Ok(error),
            _ => Err(wrong("a damaged block has passed its check")),
        }
    }
}

/// Generates, strips and checks signatures, which `sign` makes of a block's number and bytes.
fn round_trip(
    fixture: &Fixture<'_>,
    signature: Signature,
    data: &[u8],
    sign: impl Fn(u32, &[u8]) -> Vec<u8>,
) -> Result<String> {
    let mut signer = Signer::new(fixture)?;
    let blocks = (0..).zip(data.chunks(BLOCK_BYTES));
    let signed = Vec::from_iter(blocks.flat_map(|(nth, block)| [block, &sign(nth, block)].concat()));
    expect_bytes("the signed data", &signer.send(data, Signatures::on_wire(signature))?, &signed)?;
    expect_bytes("the stripped data", &signer.send(&signed, Signatures::in_memory(signature))?, data)?;
    signer.key.check_signatures()?;
    expect("the block that has failed", signer.damage(signed, signature)?.block, 1)?;
    Ok("generated, stripped, and a damaged block found".into())
}

/// With the seed and the data for which an adapter's value is on record. The byte is its own mirror image.
fn crc32(fixture: &Fixture<'_>) -> Result<String> {
    let signature = Signature::crc32(BLOCK).with_seed(Seed::Zero);
    round_trip(fixture, signature, &[0xa5; BLOCKS * BLOCK_BYTES], |_, block| {
        Crc::<u32>::new(&CRC_32_CKSUM).checksum(block).to_be_bytes().into()
    })
}

fn crc32c(fixture: &Fixture<'_>) -> Result<String> {
    round_trip(fixture, Signature::crc32c(BLOCK), &pattern(0, BLOCKS * BLOCK_BYTES), |_, block| {
        Crc::<u32>::new(&CRC_32_ISCSI).checksum(block).to_le_bytes().into()
    })
}

fn counting() -> T10Dif {
    T10Dif { app_tag: 0x1234, ref_tag: 77, increments_ref_tag: true, ..T10Dif::default() }
}

fn t10dif(fixture: &Fixture<'_>) -> Result<String> {
    let dif = counting();
    round_trip(fixture, Signature::t10dif(BLOCK, dif), &pattern(0, BLOCKS * BLOCK_BYTES), |nth, block| {
        let guard = Crc::<u16>::new(&CRC_16_T10_DIF).checksum(block);
        [&guard.to_be_bytes()[..], &dif.app_tag.to_be_bytes(), &(dif.ref_tag + nth).to_be_bytes()].concat()
    })
}

fn crc32_order(fixture: &Fixture<'_>) -> Result<String> {
    let data = pattern(0, BLOCK_BYTES);
    let sent = Signer::new(fixture)?.send(&data, Signatures::on_wire(Signature::crc32(BLOCK)))?;
    let [plain, reflected] = [&CRC_32_BZIP2, &CRC_32_ISO_HDLC].map(|it| Crc::<u32>::new(it).checksum(&data));
    let candidates = [
        (plain.to_be_bytes(), "CRC-32/BZIP2, big-endian"),
        (reflected.to_le_bytes(), "zlib's, little-endian"),
        (reflected.reverse_bits().to_be_bytes(), "zlib's with its bits reversed, big-endian"),
    ];
    let found = &sent[BLOCK_BYTES..];
    let known = candidates.iter().find(|(bytes, _)| bytes == found);
    Ok(known.map_or_else(|| format!("none that is known: {found:02x?}"), |(_, name)| (*name).into()))
}

/// rdma-core's manual and NVIDIA's tests disagree on which value is which, and on where the offset lies.
fn error_fields(fixture: &Fixture<'_>) -> Result<String> {
    let (mut signer, signature) = (Signer::new(fixture)?, Signature::t10dif(BLOCK, counting()));
    let signed = signer.send(&pattern(0, BLOCKS * BLOCK_BYTES), Signatures::on_wire(signature))?;
    let second = signature.signed_block_bytes();
    let guard = u16::from_be_bytes([signed[second + BLOCK_BYTES], signed[second + BLOCK_BYTES + 1]]);
    let error = signer.damage(signed, signature)?;
    let place = match u32::from(guard) {
        guard if guard == error.stored => "`actual`",
        guard if guard == error.computed => "`expected`",
        _ => "neither value",
    };
    Ok(format!("offset {} for the block at {second}; the stored guard is in {place}", error.offset))
}

fn second_transfer(fixture: &Fixture<'_>) -> Result<String> {
    let (mut signer, signature) = (Signer::new(fixture)?, Signature::t10dif(BLOCK, counting()));
    let first = signer.send(&pattern(0, BLOCKS * BLOCK_BYTES), Signatures::on_wire(signature))?;
    let Signer { mut pair, key } = signer;
    pair.region.write(0, &vec![0; first.len()])?;
    Ok(match pair.run(Request::write(key.range(..)?, pair.region.remote())) {
        Ok(_) if pair.region.to_vec(0, first.len())? == first => "it starts afresh, with no SET_PSV".into(),
        Ok(_) => "its signatures differ from the first's, so map the key for each".into(),
        Err(error) => {
            format!("it fails with {}", error.completion().ok_or_else(|| error.clone())?.syndrome())
        }
    })
}
