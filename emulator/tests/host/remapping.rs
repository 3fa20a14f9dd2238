//! Keys that a UMR points elsewhere.

use prm_layouts::ids::MemoryKey;
use prm_layouts::ifc::Mkc;
use prm_layouts::umr::{RepeatBlock, RepeatEntry, UmrSegment, mask};
use prm_layouts::values::{FenceMode, WqeOpcode};
use prm_layouts::wqe::{BLOCK, UNIT};
use zerocopy::IntoBytes;

use crate::driver::{ALL_ACCESS, Driver, Qp, Region, local};

/// Posts a UMR that gives `key` all rights to the `length` bytes of `list`. `edit` gives what follows the list.
pub(crate) fn remap(
    qp: &mut Qp,
    key: MemoryKey,
    length: u64,
    list: &[u8],
    edit: impl FnOnce(&mut UmrSegment, &mut Mkc) -> Vec<u8>,
) {
    let (mut request, mut context, mut list) = (UmrSegment::default(), Mkc::default(), list.to_vec());
    list.resize(list.len().next_multiple_of(BLOCK), 0);
    request.set_inline(true).set_xlt_octowords((list.len() / UNIT) as u16);
    request.set_mkey_mask(mask::FREE | mask::LEN | mask::LW | mask::RR | mask::RW);
    context.set_len(length).set_lw(true).set_rr(true).set_rw(true);
    let rest = edit(&mut request, &mut context);
    let segments = [request.as_bytes(), context.as_bytes(), &list, &rest];
    qp.write(WqeOpcode::UMR, &segments, |control| _ = control.set_imm(key.get()));
    qp.ring();
}

/// Three rounds of two bytes from 0 and one from 100, with gaps.
fn pattern(region: &Region, round: u32) -> Vec<u8> {
    let mut block = RepeatBlock::default();
    block.set_op(RepeatBlock::OP).set_byte_count(round).set_repeat_count(3).set_num_ent(2);
    let entry = |offset, count, stride| {
        let mut entry = RepeatEntry::default();
        *entry
            .set_memkey(region.key)
            .set_va(region.memory.address(offset))
            .set_byte_count(count)
            .set_stride(stride)
    };
    [block.as_bytes(), entry(0, 2, 3).as_bytes(), entry(100, 1, 2).as_bytes()].concat()
}

#[test]
fn a_pattern_takes_its_pieces_in_turn_from_any_offset() {
    let driver = Driver::stepped("");
    let ((mut a, _b), region) = (driver.pair(), driver.region(ALL_ACCESS));
    let key = driver.free_key(|_| {}).unwrap();
    region.memory.write(0, b"ab.de.gh");
    region.memory.write(100, b"c.f.i");
    remap(&mut a, key, 9, &pattern(&region, 3), |_, _| vec![]);
    a.post_fenced(
        FenceMode::INITIATOR_SMALL,
        WqeOpcode::RDMA_WRITE,
        &[&region.remote(200), &local(key, 1, 8)],
    );
    driver.adapter.settle();
    assert_eq!((a.cq.outcomes(), region.memory.read(200, 8)), (vec![None; 2], b"bcdefghi".into()));
}

#[test]
fn a_pattern_must_be_offered_and_add_up() {
    for (options, round) in [("", 4), ("without=interleaved", 3)] {
        let driver = Driver::stepped(options);
        let ((mut a, _b), region) = (driver.pair(), driver.region(ALL_ACCESS));
        remap(&mut a, driver.free_key(|_| {}).unwrap(), 9, &pattern(&region, round), |_, _| vec![]);
        driver.adapter.settle();
        assert!(a.cq.failure().contains("a pattern needs"));
    }
}

#[test]
fn a_key_is_ready_after_a_fence_or_a_completion() {
    for is_awaited in [false, true] {
        let driver = Driver::stepped("");
        let ((mut a, _b), region) = (driver.pair(), driver.region(ALL_ACCESS));
        let key = driver.free_key(|_| {}).unwrap();
        remap(&mut a, key, 8, &region.local(0, 8), |_, _| vec![]);
        if is_awaited {
            driver.adapter.settle();
        }
        a.post(WqeOpcode::RDMA_WRITE, &[&region.remote(200), &local(key, 0, 8)]);
        driver.adapter.settle();
        let failure = a.cq.failure();
        assert!(if is_awaited { failure.is_empty() } else { failure.contains("no fence") }, "{failure}");
    }
}

#[test]
fn a_list_that_is_pointed_at_must_be_aligned() {
    for (place, reason) in
        [(2048, ""), (1024, "the translations that a UMR points at must be aligned to 2 KiB")]
    {
        let driver = Driver::stepped("");
        let ((mut a, _b), region) = (driver.pair(), driver.region(ALL_ACCESS));
        let key = driver.free_key(|_| {}).unwrap();
        region.memory.write(0, b"ba");
        region.memory.write(place, &[region.local(1, 1), region.local(0, 1)].concat());
        remap(&mut a, key, 2, &[], |request, _| {
            request.set_inline(false).set_xlt_octowords(4);
            region.local(place, 64)
        });
        a.post_fenced(
            FenceMode::INITIATOR_SMALL,
            WqeOpcode::RDMA_WRITE,
            &[&region.remote(200), &local(key, 0, 2)],
        );
        driver.adapter.settle();
        assert_eq!((a.cq.failure(), region.memory.read(200, 2) == b"ab"), (reason, reason.is_empty()));
    }
}
