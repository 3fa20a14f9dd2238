//! Spoils each command of each constructor in turn.

use std::any::Any;

use mlx5dv::diagnose::{self, Verdict};
use mlx5dv::ethernet::{DropCounter, Filter, Flow, FlowCounter, Priority, ReceiveQueue, Rss, SendQueue};
use mlx5dv::memic::DeviceMemory;
use mlx5dv::raw::{CqBuilder, QpBuilder, Uar, Umem};
use mlx5dv::{
    Access, CompletionQueue, DcInitiator, DcKey, DcTarget, Device, ErrorKind, Events, IndirectKey, Mr,
    MulticastGroup, Pd, Pool, Prefetch, RcQp, Region, Result, SharedQueue, UarKind, UcQp, UdQp, Wake,
};

use crate::Rig;

type Constructor = fn(&mut Rig) -> Result<Box<dyn Any>>;

fn kept<T: 'static>(made: Result<T>) -> Result<Box<dyn Any>> {
    Ok(Box::new(made?))
}

const CONSTRUCTORS: &[(&str, Constructor)] = &[
    ("Device", |rig| kept(Device::open_emulated(&rig.adapter).and_then(|it| it.check_devx().map(|()| it)))),
    ("Pd", |rig| kept(Pd::new(&rig.device))),
    ("Region", |rig| kept(Region::new(&rig.pd, 100_000, Access::REMOTE))),
    ("Pool", |rig| kept(Pool::new(&rig.pd, 4, 4096))),
    ("IndirectKey", |rig| kept(IndirectKey::new(&rig.pd, &[(rig.region.mr(), 0..64)], Access::REMOTE_READ))),
    ("Umem", |rig| kept(Umem::new(&rig.device, 4096, Access::LOCAL_WRITE))),
    ("Uar", |rig| kept(Uar::new(&rig.device, UarKind::BlueFlame))),
    ("CompletionQueue", |rig| kept(CompletionQueue::new(&rig.device, 64))),
    ("RcQp", |rig| kept(RcQp::builder(&rig.pd).doorbell(UarKind::BlueFlame).create(&mut rig.cq))),
    ("RcQp on two queues", |rig| {
        let mut receives = CompletionQueue::new(&rig.device, 256)?;
        kept(RcQp::builder(&rig.pd).create_split(&mut rig.cq, &mut receives))
    }),
    ("a connection", |rig| kept(rig.pair())),
    ("UcQp", |rig| {
        let mut qp = UcQp::new(&rig.pd, &mut rig.cq)?;
        kept(qp.connect(&qp.endpoint()).map(|()| qp))
    }),
    ("Membership", |rig| {
        let qp = UdQp::new(&rig.pd, &mut rig.cq)?;
        kept(qp.join(&MulticastGroup::roce([233, 252, 0, 1])?).map(|membership| (qp, membership)))
    }),
    ("an on-demand Region", |rig| kept(Ok(Region::on_demand(&rig.pd, vec![0_u8; 8], Access::REMOTE)?))),
    ("an implicit Mr", |rig| {
        // SAFETY: the key has no rights, and no request names it.
        let (everything, byte) = (unsafe { Mr::implicit(&rig.pd, Access::empty())? }, 0_u8);
        kept(everything.prefetch((&raw const byte).addr(), 1, Prefetch::Read).map(|()| everything))
    }),
    ("a Flow that drops and counts", |rig| {
        kept(Flow::dropping(&rig.device, &Filter::any(), Priority::FIRST, &FlowCounter::new(&rig.device)?))
    }),
    ("UdQp", |rig| kept(UdQp::new(&rig.pd, &mut rig.cq))),
    ("DcInitiator", |rig| kept(DcInitiator::new(&rig.pd, &mut rig.cq))),
    ("DcTarget", |rig| kept(DcTarget::new(&rig.pd, &mut rig.cq, &SharedQueue::new(&rig.pd, 15)?, DcKey(1)))),
    ("RcQp on a SharedQueue", |rig| {
        let shared = SharedQueue::new(&rig.pd, 15)?;
        shared.arm_limit(2)?;
        kept(RcQp::builder(&rig.pd).shared_receives(&shared).create(&mut rig.cq))
    }),
    ("a reset", |rig| {
        let mut qp = UdQp::new(&rig.pd, &mut rig.cq)?;
        kept(qp.fail().and_then(|()| qp.reset()).map(|()| qp))
    }),
    ("Events", |rig| {
        let (events, mut cq) = (Events::new(&rig.device)?, CompletionQueue::new(&rig.device, 8)?);
        kept(events.watch(&cq, 0).and_then(|()| cq.arm(Wake::Any)).map(|_| (events, cq)))
    }),
    ("raw queues", |rig| {
        let (cq, _ring) = CqBuilder::new(&rig.device, 16).large_slots().create()?;
        kept(QpBuilder::new(&rig.pd, &cq).receive_slots(4).create())
    }),
    ("Ethernet queues", |rig| {
        let counter = DropCounter::new(&rig.device)?;
        let queues = [ReceiveQueue::builder(&rig.pd).buffers(2).drop_counter(&counter).create()?];
        let rss = Rss::new(&queues, &Default::default())?;
        let flow = rss.steer(&Filter::any().ether_type(0x0800), Priority::FIRST)?;
        kept(SendQueue::new(&rig.pd).map(|sender| (sender, flow, rss)))
    }),
    ("DeviceMemory", |rig| {
        let memory = DeviceMemory::new(&rig.device, 64)?;
        kept(Ok((
            memory.map_increment()?,
            memory.map_test_and_set()?,
            memory.register(&rig.pd, Access::REMOTE_WRITE)?,
        )))
    }),
];

/// Calls `check` with the outcome of each constructor, once for each of its commands that `fault` can strike.
/// It is given the count of objects from before.
fn sweep(fault: &str, check: impl Fn(Rig, Constructor, Result<Box<dyn Any>>, usize)) {
    for &(name, make) in CONSTRUCTORS {
        for step in 1.. {
            let mut rig = Rig::new();
            let before = rig.adapter.live_objects();
            rig.inject(&fault.replace("@N", &format!("@{step}")));
            let made = make(&mut rig);
            if rig.adapter.faults_struck() == 0 {
                assert!(made.is_ok() && step > 1, "{name} is not reached by {fault}: {:?}", made.err());
                break;
            }
            println!("{name}, step {step}: {:?}", made.as_ref().err());
            rig.adapter.inject(&[]);
            check(rig, make, made, before);
        }
    }
}

fn assert_clear(error: &mlx5dv::Error) {
    let names_a_step = error.command().is_some() || error.message().starts_with("cannot ");
    assert!(names_a_step && error.kind() != ErrorKind::InvalidInput, "{error}");
}

#[test]
fn a_refused_step_leaks_nothing_and_leaves_the_device_usable() {
    for status in ["int_err", "lim_err", "no_res", "bad_param"] {
        sweep(&format!("fail:command@N:{status}"), |mut rig, make, made, before| {
            // Some steps have a way round: another kind of doorbell, or a page that the kernel frees later.
            made.map(drop).unwrap_or_else(|error| assert_clear(&error));
            assert_eq!(rig.adapter.live_objects(), before);
            drop(make(&mut rig).unwrap());
            rig.assert_usable();
            assert_eq!(rig.close(), 0);
        });
    }
}

#[test]
fn an_adapter_that_dies_at_any_step_can_be_let_go() {
    sweep("lose:command@N", |rig, _, made, _| {
        made.map(drop).unwrap_or_else(|error| assert_clear(&error));
        assert_clear(&Pd::new(&rig.device).unwrap_err());
        assert_eq!(rig.close(), 0);
    });
}

/// An object with a false number cannot be destroyed, so this one may leak.
#[test]
fn a_corrupt_reply_does_not_spoil_what_is_made_next() {
    sweep("corrupt:command@N", |mut rig, _, made, _| {
        drop(made);
        // Like libmlx5, the front keeps a doorbell page, false number and all, and hands its registers out again.
        let _set_aside = [(); 16].map(|()| Uar::new(&rig.device, UarKind::BlueFlame).unwrap());
        rig.assert_usable();
    });
}

#[test]
fn corrupt_capabilities_make_errors_and_no_panic() {
    for page in 1..=5 {
        let device = Device::open(&format!("emu:fault=corrupt:QUERY_HCA_CAP@{page}")).unwrap();
        let findings: Vec<_> = diagnose::selftest(&device, &quick()).collect();
        assert!(page > 1 || findings.iter().any(|finding| finding.verdict == Verdict::Fail));
    }
}

fn quick() -> diagnose::SelftestOptions {
    let mut options = diagnose::SelftestOptions::default();
    options.only = ["capabilities", "objects", "BlueFlame", "invalidate", "fetch-add", "MEMIC inc"]
        .map(Into::into)
        .into();
    options
}

#[test]
fn what_firmware_will_not_destroy_keeps_its_memory() {
    let mut rig = Rig::new();
    let (pool, (mut here, there)) = (Pool::new(&rig.pd, 1, 64).unwrap(), rig.pair().unwrap());
    here.post_receive(0, pool.take().unwrap()).unwrap();
    rig.inject("fail:DESTROY_QP");
    drop((here, there));
    assert!(rig.cq.try_next().unwrap().is_none());
    rig.adapter.inject(&[]);
    rig.assert_usable();
    assert!(rig.close() > 0 && pool.available() == 0, "the adapter may still write to the buffer");
}

#[test]
fn a_slow_command_is_waited_for() {
    let device = Device::open("emu:fault=delay:ALLOC_PD:50").unwrap();
    let started = std::time::Instant::now();
    Pd::new(&device).unwrap();
    assert!(started.elapsed().as_millis() >= 50);
}
