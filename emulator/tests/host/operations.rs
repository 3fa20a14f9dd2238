//! What each kind of request does.

use std::time::{Duration, Instant};

use devx_cmds::Errno;
use devx_emulator::host::Adapter;
use prm_layouts::doorbell::{ArmRequest, CqDoorbell, uar};
use prm_layouts::ids::{MemoryKey, Qpn};
use prm_layouts::ifc::{CreateMkeyIn, Klm};
use prm_layouts::values::{
    AccessMode, CqeFormat, CqeOpcode, EventType, FenceMode, Opcode, RequesterScatter, ResponderScatter,
    WqeOpcode,
};
use prm_layouts::wqe::{AtomicSegment, MaskedAtomic32Segment, masked_atomic_opmod};
use zerocopy::IntoBytes;

use crate::driver::{ALL_ACCESS, Driver, remote};

fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 251) as u8 + 1).collect()
}

fn operands(swap_add: u64, compare: u64) -> Vec<u8> {
    AtomicSegment::default().set_swap_add(swap_add).set_compare(compare).as_bytes().to_vec()
}

#[test]
fn messages_of_several_packets_arrive_whole_on_a_bad_network_too() {
    for options in ["", "loss=20%,reorder=20%,duplicate=20%,seed=1"] {
        let driver = Driver::stepped(options);
        let ((mut a, mut b), region) = (driver.pair(), driver.region(ALL_ACCESS));
        region.memory.write(0, &pattern(4000));
        b.post_receive(&region.local(12000, 4000));
        a.post(WqeOpcode::RDMA_WRITE, &[&region.remote(4000), &region.local(0, 1), &region.local(1, 3999)]);
        a.post(WqeOpcode::RDMA_READ, &[&region.remote(4000), &region.local(8000, 4000)]);
        a.write(WqeOpcode::SEND_IMM, &[&region.local(8000, 4000)], |control| {
            control.set_imm(7).set_fence_mode(FenceMode::READS).unwrap();
        });
        a.ring();
        driver.exhaust();
        assert_eq!(a.cq.outcomes(), [None; 3]);
        let received = b.cq.poll().unwrap();
        assert_eq!(
            (received.opcode(), received.byte_cnt(), received.imm_inval_pkey()),
            (CqeOpcode::RESP_SEND_IMM, 4000, 7)
        );
        assert_eq!(region.memory.read(12000, 4000), pattern(4000));
    }
}

#[test]
fn without_a_fence_a_send_overtakes_the_read_before_it() {
    let driver = Driver::stepped("");
    let ((mut a, mut b), region) = (driver.pair(), driver.region(ALL_ACCESS));
    region.memory.write(0, b"new");
    b.post_receive(&region.local(200, 3));
    a.post(WqeOpcode::RDMA_READ, &[&region.remote(0), &region.local(100, 3)]);
    a.post(WqeOpcode::SEND, &[&region.local(100, 3)]);
    driver.adapter.settle();
    assert_eq!(a.cq.outcomes(), [None; 2]);
    assert_eq!((region.memory.read(100, 3), region.memory.read(200, 3)), (b"new".to_vec(), vec![0; 3]));
}

#[test]
fn an_atomic_reply_is_in_the_order_that_the_capability_says() {
    for (options, reply) in [("", 254u64.to_ne_bytes()), ("atomic-reply=big", 254u64.to_be_bytes())] {
        let driver = Driver::stepped(options);
        let ((mut a, _b), region) = (driver.pair(), driver.region(ALL_ACCESS));
        region.memory.write(0, &254u64.to_ne_bytes());
        a.post(WqeOpcode::ATOMIC_FA, &[&region.remote(0), &operands(2, 0), &region.local(8, 8)]);
        a.post(WqeOpcode::ATOMIC_CS, &[&region.remote(0), &operands(9, 255), &region.local(16, 8)]);
        a.post(WqeOpcode::ATOMIC_CS, &[&region.remote(0), &operands(7, 256), &region.local(16, 8)]);
        driver.adapter.settle();
        assert_eq!(a.cq.outcomes(), [None; 3]);
        assert_eq!(region.memory.read(0, 16), [7u64.to_ne_bytes(), reply].concat());
    }
}

#[test]
fn masked_atomics_keep_to_their_masks() {
    let driver = Driver::stepped("");
    let ((mut a, _b), region) = (driver.pair(), driver.region(ALL_ACCESS));
    region.memory.write(0, &0x12ffu64.to_ne_bytes());
    region.memory.write(8, &0x00ffu32.to_ne_bytes());
    let mut narrow = MaskedAtomic32Segment::default();
    narrow.set_swap_add(0x0101).set_compare(0x80);
    let masked_swap = [operands(0xab00, 0x00ff), operands(0xff00, 0x00ff)].concat();
    a.write(
        WqeOpcode::ATOMIC_MASKED_CS,
        &[&region.remote(0), &masked_swap, &region.local(16, 8)],
        |control| {
            control.set_opmod(masked_atomic_opmod(8));
        },
    );
    a.write(
        WqeOpcode::ATOMIC_MASKED_FA,
        &[&region.remote(8), narrow.as_bytes(), &region.local(24, 4)],
        |control| {
            control.set_opmod(masked_atomic_opmod(4));
        },
    );
    a.ring();
    driver.adapter.settle();
    assert_eq!(a.cq.outcomes(), [None; 2]);
    assert_eq!(region.memory.read(0, 8), 0xabffu64.to_ne_bytes());
    assert_eq!(region.memory.read(8, 4), 0x0100u32.to_ne_bytes());
    assert_eq!(region.memory.read(24, 4), 0x00ffu32.to_be_bytes());
}

#[test]
fn scattering_to_the_cqe_leaves_the_buffer_alone() {
    let driver = Driver::stepped("");
    let scatter = |qpc: &mut prm_layouts::ifc::Qpc| {
        qpc.set_cs_res(ResponderScatter::UP_TO_32B).set_cs_req(RequesterScatter::UP_TO_32B);
    };
    let ((mut a, mut b), region) = (driver.pair_with(scatter, |_| {}), driver.region(ALL_ACCESS));
    region.memory.write(0, &pattern(33));
    b.post_receive(&region.local(100, 64));
    b.post_receive(&region.local(200, 64));
    a.post(WqeOpcode::RDMA_READ, &[&region.remote(0), &region.local(300, 32)]);
    a.post(WqeOpcode::SEND, &[&region.local(0, 32)]);
    a.post(WqeOpcode::SEND, &[&region.local(0, 33)]);
    driver.adapter.settle();
    for (cqe, buffer) in [(a.cq.poll().unwrap(), 300), (b.cq.poll().unwrap(), 100)] {
        assert_eq!((cqe.cqe_format(), &cqe.as_bytes()[..32]), (CqeFormat::SCATTER_32, &pattern(32)[..]));
        assert_eq!(region.memory.read(buffer, 32), [0; 32]);
    }
    assert_eq!(b.cq.poll().unwrap().cqe_format(), CqeFormat::PLAIN);
    assert_eq!(region.memory.read(200, 33), pattern(33));
}

#[test]
fn an_indirect_key_joins_pieces() {
    let driver = Driver::stepped("");
    let ((mut a, _b), region) = (driver.pair(), driver.region(ALL_ACCESS));
    let mut input = CreateMkeyIn::default();
    let context = input
        .set_opcode(Opcode::CREATE_MKEY)
        .set_translations_octword_actual_size(2)
        .memory_key_mkey_entry_mut();
    context.set_access_mode_1_0(AccessMode::KLM.0).unwrap().set_pd(driver.pd.1).set_qpn(Qpn::MAX);
    context.set_lr(true).set_lw(true).set_rw(true).set_len(5).set_translations_octword_size(4);
    let mut command = input.as_bytes().to_vec();
    for (offset, length) in [(200, 2), (100, 3)] {
        let mut entry = Klm::default();
        command.extend(
            entry
                .set_mkey(region.key)
                .set_address(region.memory.address(offset))
                .set_byte_count(length)
                .as_bytes(),
        );
    }
    let key = MemoryKey::from_parts(driver.create(&command).unwrap().1, 0).unwrap();
    region.memory.write(0, b"hello");
    a.post(WqeOpcode::RDMA_WRITE, &[&remote(key, 0), &region.local(0, 5)]);
    driver.adapter.settle();
    assert_eq!(a.cq.outcomes(), [None]);
    assert_eq!([region.memory.read(200, 3), region.memory.read(100, 4)].concat(), b"he\0llo\0");
}

#[test]
fn a_nop_completes_with_the_clock_s_reading() {
    let driver = Driver::stepped("cx5");
    let (mut a, _b) = driver.pair();
    driver.adapter.advance(Duration::from_millis(2));
    a.post(WqeOpcode::NOP, &[]);
    driver.adapter.settle();
    let ticks = 2 * u64::from(driver.context.query_device().clock_khz);
    assert_eq!((a.cq.poll().unwrap().timestamp(), driver.context.read_clock()), (ticks, ticks));
}

#[test]
fn arming_raises_one_event_for_each_sequence_number() {
    let driver = Driver::stepped("");
    let ((mut a, _b), channel) = (driver.pair(), driver.context.create_event_channel().unwrap());
    driver.context.subscribe(&channel, Some(a.cq.handle), &[EventType::COMP], 42).unwrap();
    // Enough rounds for the kernel's own event queue to wrap.
    for round in 0..200u32 {
        for (sequence, raised) in [(round % 4, Ok(42)), (round % 4, Err(Errno::EAGAIN))] {
            let request =
                ArmRequest::new().with_sequence(sequence as u8).with_consumer_index(a.cq.consumed as u32);
            let doorbell = CqDoorbell::new().with_cqn(a.cq.number).with_request(request);
            unsafe { driver.uar.base.add(uar::CQ_ARM).cast().write_volatile(doorbell.into_bits().to_be()) };
            driver.adapter.settle();
            assert_eq!(channel.read().unwrap_err(), Errno::EAGAIN);
            a.post(WqeOpcode::NOP, &[]);
            driver.adapter.settle();
            assert_eq!(channel.read().map(|(cookie, _)| cookie), raised);
            assert_eq!(a.cq.outcomes(), [None]);
        }
    }
}

#[test]
fn a_running_adapter_needs_no_steps() {
    let driver = Driver::on(Adapter::start(&Default::default()).unwrap());
    let ((mut a, _b), region) = (driver.pair(), driver.region(ALL_ACCESS));
    let deadline = Instant::now() + Duration::from_secs(60);
    for round in 0..100u8 {
        region.memory.write(0, &[round]);
        a.post(WqeOpcode::RDMA_WRITE, &[&region.remote(1), &region.local(0, 1)]);
        while a.cq.poll().is_none() {
            assert!(Instant::now() < deadline);
            std::thread::yield_now();
        }
        assert_eq!(region.memory.read(1, 1), [round]);
    }
}
