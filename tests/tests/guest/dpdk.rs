//! `dpdk-testpmd` on the same adapter: its commands beside ours, and frames between its queues and ours.

use std::collections::BTreeSet;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use etherparse::PacketBuilder;
use mlx5dv::ethernet::{
    Compression, Filter, HashConfig, HashFields, IndirectionTable, Mac, Priority, ReceiveBuilder,
    ReceiveQueue, Rss, SendQueue, Strides, Tir, TrafficType,
};
use mlx5dv::{Device, Pd, Pool};
use prm_layouts::ifc::{CreateRqIn, CreateRqtIn, CreateSqIn, CreateTirIn, GeneralObjInCmdHdr};
use prm_layouts::values::Opcode;

use crate::compare::{Difference, Why, compare};
use crate::record::{Recorded, commands_of};
use crate::{random, rounds};

const PATIENCE: Duration = Duration::from_secs(120);
const OUR_MAC: Mac = Mac([2, 0, 0, 0, 0, 0x77]);
const ITS_MAC: Mac = Mac([2, 0, 0, 0, 0, 0x88]);
const QUEUES: usize = 2;

/// The driver's arguments, and the descriptors of a receive queue.
type Setup = (&'static str, usize);

// Its vector code ties the CQ's size to the ring's. The scalar code is the one that works as ours does.
const PLAIN: Setup = ("rx_vec_en=0", 256);
const UNCOMPRESSED: Setup = ("rxq_cqe_comp_en=0", 256);
const STRIDING: Setup =
    ("rx_vec_en=0,mprq_en=1,rxqs_min_mprq=1,mprq_log_stride_num=9,mprq_log_stride_size=8", 2048);

/// Sends back each frame with its MAC addresses swapped, until its input is closed.
struct Testpmd(Child);

impl Testpmd {
    fn start(device: &Device, (arguments, descriptors): Setup) -> Self {
        let function =
            std::fs::canonicalize(format!("/sys/class/infiniband/{}/device", device.name())).unwrap();
        let line = format!(
            "-l 0-1 -n 1 --in-memory --log-level=error -a {},{arguments} -- --total-num-mbufs 8192 --txq={QUEUES} --rxq={QUEUES} \
             --rxd={descriptors} --rss-udp --forward-mode=macswap",
            function.file_name().unwrap().display()
        );
        let mut command = Command::new("dpdk-testpmd");
        Self(command.args(line.split(' ')).stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap())
    }

    fn stop(mut self) {
        assert!(self.0.wait().unwrap().success());
    }
}

impl Drop for Testpmd {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn frame(to: Mac, from: Mac, port: u16, payload: &[u8]) -> Vec<u8> {
    let (builder, mut frame) =
        (PacketBuilder::ethernet2(from.0, to.0).ipv4([192, 0, 2, 8], [192, 0, 2, 9], 64), Vec::new());
    builder.udp(port, 9).write(&mut frame, payload).unwrap();
    frame
}

pub fn frames_pass_both_ways(device: &Device) {
    const BURST: u16 = 32;
    let pd = Pd::new(device).unwrap();
    let plain = ReceiveQueue::builder(&pd);
    let packed = plain.clone().striding(Strides::default()).compression(Compression::Basic);
    for (setup, builder, multi_packet) in
        [(UNCOMPRESSED, &packed, true), (PLAIN, &plain, true), (STRIDING, &packed, false)]
    {
        let mut queues = [(); QUEUES].map(|()| builder.create().unwrap());
        let rss = Rss::new(&queues, &HashConfig::default()).unwrap();
        let _flow = rss.steer(&Filter::any().destination_mac(OUR_MAC), Priority::FIRST).unwrap();
        let mut sender = SendQueue::builder(&pd).multi_packet(multi_packet).create().unwrap();
        let pool = Pool::new(&pd, BURST.into(), 1514).unwrap();
        let mut send = |frames: &[Vec<u8>]| {
            sender.batch(|batch| {
                frames.iter().for_each(|frame| batch.push(pool.take_copy(frame).unwrap()).unwrap())
            });
            sender.flush(PATIENCE).unwrap();
        };
        let mut receive = || {
            let mut frames = Vec::new();
            queues
                .iter_mut()
                .for_each(|queue| _ = queue.receive(64, |frame| frames.push(frame.to_vec())).unwrap());
            frames
        };

        let (testpmd, start) = (Testpmd::start(device, setup), Instant::now());
        while receive().is_empty() {
            assert!(start.elapsed() < PATIENCE, "testpmd does not answer");
            send(&[frame(ITS_MAC, OUR_MAC, 0, &[0; 18])]);
            std::thread::sleep(Duration::from_millis(500));
        }
        let late_answer = frame(OUR_MAC, ITS_MAC, 0, &[0; 18]);
        // More frames than the rings of either side hold.
        for round in 0..rounds(150, 5000) {
            let payloads =
                (0..BURST).map(|number| (1 + number, random(18 + (round + usize::from(number) * 97) % 1455)));
            let (frames, mut expected): (Vec<_>, BTreeSet<_>) = payloads
                .map(|(port, bytes)| {
                    (frame(ITS_MAC, OUR_MAC, port, &bytes), frame(OUR_MAC, ITS_MAC, port, &bytes))
                })
                .unzip();
            send(&frames);
            let start = Instant::now();
            while !expected.is_empty() {
                assert!(start.elapsed() < PATIENCE, "{} frames of round {round} are missing", expected.len());
                for arrived in receive().into_iter().filter(|arrived| *arrived != late_answer) {
                    assert!(
                        expected.remove(&arrived),
                        "round {round}: a frame that was not sent: {arrived:02x?}"
                    );
                }
            }
        }
        testpmd.stop();
        assert!(queues.iter().all(|queue| queue.counts().frames > 0), "RSS has used one queue");
        println!("{}: {:?}", setup.0, queues.each_ref().map(ReceiveQueue::counts));
    }
}

/// The commands with which testpmd starts its port, without the kernel's.
fn commands_of_dpdk(device: &Device, setup: Setup) -> Vec<Recorded> {
    let ((), mut commands) = commands_of(|| Testpmd::start(device, setup).stop());
    commands.retain(|command| command.input_as::<GeneralObjInCmdHdr>().uid() != 0);
    commands
}

/// The commands from the CQ of the first queue that is `wanted` on.
fn from_queue(commands: &[Recorded], wanted: impl Fn(&Recorded) -> bool) -> &[Recorded] {
    let queue = commands.iter().position(wanted).unwrap();
    &commands[commands[..queue].iter().rposition(|command| command.opcode == Opcode::CREATE_CQ).unwrap()..]
}

/// DPDK's first receive queue has one slot, and is there to drop frames.
fn is_receive_queue(command: &Recorded) -> bool {
    command.opcode == Opcode::CREATE_RQ && command.input_as::<CreateRqIn>().ctx().wq().log_wq_sz() > 0
}

const QUEUE: &[Difference] = &[
    ("*", "uid ctx.cqn ctx.wq.pd ctx.wq.wq_umem_id ctx.wq.dbr_umem_id", Why::Own),
    ("CREATE_CQ", "cq_umem_id cq_context.dbr_umem_id cq_context.uar_page", Why::Own),
];

const SEND: &[Difference] = &[
    ("*", "sqn ctx.tis_num_0 ctx.wq.uar_page cq_context.dbr_addr", Why::Own),
    (
        "CREATE_CQ",
        "cq_context.log_cq_size",
        Why::Choice(
            "it asks for a CQE every 32 frames; any of our WQEs may have one, and each does in a flush",
        ),
    ),
];

const RECEIVE: &[Difference] = &[
    ("*", "rqn", Why::Own),
    (
        "CREATE_RQ",
        "ctx.counter_set_id",
        Why::Choice(
            "it allocates a set; ours count in the port's, as its own do when that fails, unless given a `DropCounter`",
        ),
    ),
];

const STRIDES: &[Difference] = &[(
    "CREATE_CQ",
    "cq_context.mini_cqe_res_format",
    Why::OnlyTheirs(
        "its scalar code wants stride indices; we count strides and keep the hash, as its vector code does",
    ),
)];

const RSS: &[Difference] = &[
    ("*", "uid ctx.transport_domain ctx.indirect_table rqt_context.rq_num rqt_context.rq_vhca", Why::Own),
    (
        "CREATE_RQT",
        "rqt_context.rqt_max_size",
        Why::Choice("it leaves room to grow; ours, like Linux's for verbs, keeps its size"),
    ),
];

const RECEIVE_STEPS: [Opcode; 3] = [Opcode::CREATE_CQ, Opcode::CREATE_RQ, Opcode::MODIFY_RQ];

fn receive_queue(pd: &Pd, choose: impl FnOnce(ReceiveBuilder<'_>) -> ReceiveBuilder<'_>) -> ReceiveQueue {
    choose(ReceiveQueue::builder(pd).compression(Compression::Basic)).create().unwrap()
}

pub fn queues_and_rss_are_dpdks(device: &Device) {
    let (pd, theirs) = (Pd::new(device).unwrap(), commands_of_dpdk(device, PLAIN));

    let its_sq = from_queue(&theirs, |command| command.opcode == Opcode::CREATE_SQ);
    let created =
        its_sq.iter().find(|command| command.opcode == Opcode::CREATE_SQ).unwrap().input_as::<CreateSqIn>();
    let builder = SendQueue::builder(&pd).blocks(1 << created.ctx().wq().log_wq_sz());
    let (_, ours) = commands_of(|| builder.multi_packet(true).create().unwrap());
    compare(&[Opcode::CREATE_TIS], &theirs, &ours, &[("*", "uid ctx.transport_domain", Why::Own)]);
    compare(
        &[Opcode::CREATE_CQ, Opcode::CREATE_SQ, Opcode::MODIFY_SQ],
        its_sq,
        &ours,
        &[QUEUE, SEND].concat(),
    );

    let (queues, ours) = commands_of(|| [(); QUEUES].map(|()| receive_queue(&pd, |it| it.buffers(PLAIN.1))));
    compare(&RECEIVE_STEPS, from_queue(&theirs, is_receive_queue), &ours, &[QUEUE, RECEIVE].concat());

    let mut config = HashConfig::default();
    let mut theirs = theirs;
    theirs.retain(|command| match command.opcode {
        Opcode::CREATE_RQT => {
            usize::from(command.input_as::<CreateRqtIn>().rqt_context().rqt_actual_size()) == QUEUES
        }
        Opcode::CREATE_TIR => {
            let selector = *command.input_as::<CreateTirIn>().ctx().rx_hash_field_selector_outer();
            selector.l3_prot_type() && selector.l4_prot_type()
        }
        _ => false,
    });
    let its_tir =
        theirs.iter().find(|command| command.opcode == Opcode::CREATE_TIR).unwrap().input_as::<CreateTirIn>();
    config.key.0.copy_from_slice(zerocopy::IntoBytes::as_bytes(its_tir.ctx().rx_hash_toeplitz_key()));
    config.fields = HashFields::all();
    let (_, ours) = commands_of(|| {
        Tir::hashed(&IndirectionTable::new(&queues, QUEUES).unwrap(), &config, TrafficType::Ipv6Udp).unwrap()
    });
    compare(&[Opcode::CREATE_RQT, Opcode::CREATE_TIR], &theirs, &ours, RSS);
}

pub fn striding_queues_are_dpdks(device: &Device) {
    let (pd, theirs, strides) =
        (Pd::new(device).unwrap(), commands_of_dpdk(device, STRIDING), Strides::default());
    let (_, ours) =
        commands_of(|| receive_queue(&pd, |it| it.striding(strides).buffers(STRIDING.1 / strides.count)));
    compare(
        &RECEIVE_STEPS,
        from_queue(&theirs, is_receive_queue),
        &ours,
        &[QUEUE, RECEIVE, STRIDES].concat(),
    );
}
