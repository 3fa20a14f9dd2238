//! An `if` that the adapter runs by itself: the server WRITEs a value to the client only if its message holds the
//! right key.
//!
//! The WRITE is posted as a NOP on a managed queue, which fetches nothing until it is enabled. The message lands in
//! that WQE's unused `imm`. A second queue pair waits for it, turns the NOP into a WRITE by a compare-swap on the
//! control segment, and then enables it.
//!
//! `DEVX_DEVICE=emu cargo run -p mlx5dv --example conditional`

use std::time::{Duration, Instant};

use mlx5dv::prm_layouts::values::WqeOpcode;
use mlx5dv::prm_layouts::wqe::{ControlSegment, DataSegment, RemoteSegment};
use mlx5dv::raw::{CqBuilder, QpBuilder};
use mlx5dv::{
    Access, CompletionQueue, ConnectOptions, Device, Inline, Masked, Pd, RcQp, Region, Remote, Request,
    Result,
};

const KEY: u32 = 0x5eed;
const VALUE: u64 = 42;
const CONTROL_BYTES: usize = size_of::<ControlSegment>();
/// `imm` ends the control segment.
const IMM_OFFSET: usize = CONTROL_BYTES - size_of::<u32>();
const PATIENCE: Duration = Duration::from_secs(10);

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let device = Device::from_env()?;
    // The raw layer posts whatever it is given.
    if !device.atomics().supports(WqeOpcode::ATOMIC_MASKED_CS, CONTROL_BYTES) {
        return Err(
            "the adapter has no masked compare-swap of 16 bytes (atomic_operations, atomic_size_qp)".into()
        );
    }
    for key in [KEY + 1, KEY] {
        let answer = ask(&Pd::new(&device)?, key)?;
        assert_eq!(answer, if key == KEY { VALUE } else { 0 });
        println!("the key {key:#x} gets {answer}");
    }
    Ok(())
}

/// One field of a control segment, as an operand of 16 bytes.
fn field(value: &ControlSegment, all_ones: &ControlSegment) -> Masked<[u64; 2]> {
    Masked { value: zerocopy::transmute!(*value), mask: zerocopy::transmute!(*all_ones) }
}

fn ask(pd: &Pd, key: u32) -> Result<u64> {
    // The memory comes first, so that it outlives the queue pairs.
    let (answer, value) = (Region::new(pd, 8, Access::REMOTE_WRITE)?, Region::new(pd, 8, Access::empty())?);
    let old_control = Region::new(pd, CONTROL_BYTES, Access::LOCAL_WRITE)?;
    value.store(0, VALUE)?;

    let new_cq = || CqBuilder::new(pd.device(), 16).create();
    let ((sends, mut sent), (arrivals, _), (steps, _)) = (new_cq()?, new_cq()?, new_cq()?);
    let (mut server, mut rings) =
        QpBuilder::new(pd, &sends).receive_cq(&arrivals).managed_sends().create()?;
    let (mut control, mut program) = QpBuilder::new(pd, &steps).cross_channel().create()?;
    control.connect(&control.endpoint(), &ConnectOptions::default())?;
    let mut cq = CompletionQueue::new(pd.device(), 512)?;
    let mut client = RcQp::new(pd, &mut cq)?;
    client.connect(&server.endpoint())?;
    server.connect(&client.endpoint(), &ConnectOptions::default())?;

    let (to, from) = (Remote::from(answer.remote()), value.mr().sge(0, 8)?);
    let to = *RemoteSegment::default().set_raddr(to.address).set_rkey(to.key);
    let from = *DataSegment::default().set_byte_count(8).set_lkey(from.key()).set_addr(from.address());
    let empty = ControlSegment::default;
    let has_key = field(empty().set_imm(KEY), empty().set_imm(u32::MAX));
    let is_write = field(empty().set_opcode(WqeOpcode::RDMA_WRITE), empty().set_opcode(WqeOpcode(u8::MAX)));

    // SAFETY: only the NOP's `imm` and opcode change, before it is enabled. The regions lend no reference.
    let _wqes = unsafe {
        let (wqes, index) = (rings.send.register_wqes(pd)?, rings.send.next_index());
        rings.send.post(Request::custom(WqeOpcode::NOP, 0).segment(&to).segment(&from))?;
        if let Some(receives) = &mut rings.receive {
            receives.post(0, wqes.sge(index, IMM_OFFSET, size_of_val(&key))?)?;
        }
        let (reply, nop) = (old_control.mr().sge(0, CONTROL_BYTES)?, wqes.remote(index, 0, CONTROL_BYTES)?);
        program.send.batch(|batch| {
            batch.push(Request::wait(arrivals.number(), 1).unsignalled())?;
            batch.push(Request::masked_compare_swap(reply, nop, has_key, is_write))?;
            batch.push(Request::wait(steps.number(), 1).unsignalled())?;
            batch.push(Request::send_enable(server.number(), 1).unsignalled())
        })?;
        wqes
    };

    client.post(Request::send(Inline(&key.to_be_bytes())))?;
    cq.wait(PATIENCE)?;
    // Only to know when to look: the server's WQE completes either way.
    let started = Instant::now();
    while sent.poll_queue(&mut rings.send, 1, |_, _| {})? == 0 {
        assert!(started.elapsed() < PATIENCE, "the WQE was never enabled");
        std::thread::yield_now();
    }
    answer.load(0)
}
