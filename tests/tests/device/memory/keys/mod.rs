//! Keys that requests change.

pub(crate) mod lifetimes;
pub(crate) mod mapping;
pub(crate) mod raw;
pub(crate) mod signatures;

use std::fmt::Debug;

use mlx5dv::{
    Access, CompletionKind, KeyError, Mapping, Memory, Pd, PostError, Refused, Region, Request, UmrKey,
};

use super::run;
use crate::harness::Need;
use crate::link::{Link, pattern};

const UMR: Need = Need("UMRs on indirect keys", |device| UmrKey::new(&Pd::new(device).unwrap(), 4).is_ok());
const INTERLEAVED: Need =
    Need("interleaved keys", |device| !device.caps().general().repeated_block_disabled());
const KSM: Need = Need("KSM keys", |device| device.caps().general().fixed_buffer_size());

/// A region that holds `pattern(seed, len)`.
fn filled(pd: &Pd, seed: u64, len: usize) -> Region<Vec<u8>> {
    Region::from_memory(pd, pattern(seed, len), Access::REMOTE).unwrap()
}

fn whole(region: &Region<impl Memory>, access: Access) -> Mapping {
    Mapping::list([region.range(..).unwrap()], access).unwrap()
}

#[track_caller]
fn map(link: &mut Link, key: &UmrKey, mapping: &Mapping) {
    assert_eq!(run(link, Request::map_key(key, mapping).unwrap()).kind(), CompletionKind::KeyChange);
}

/// All that a peer reads through the key.
#[track_caller]
fn read_through(link: &mut Link, key: &UmrKey) -> Vec<u8> {
    let len = key.remote().len as usize;
    let target = Region::new(&link.pd, len, Access::LOCAL_WRITE).unwrap();
    run(link, Request::read(target.range(..).unwrap(), key.remote()));
    target.to_vec(0, len).unwrap()
}

/// Asserts why a request was refused, and returns it.
#[track_caller]
fn refused<R: Debug>(result: Result<(), Refused<R>>, why: KeyError) -> R {
    let refused = result.unwrap_err();
    assert_eq!(refused.error(), PostError::Key(why));
    refused.into_inner()
}
