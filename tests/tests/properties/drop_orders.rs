//! Objects that use one another, with requests under way, leave nothing behind in whichever order they go.

use std::any::Any;

use mlx5dv::devx_emulator::host::Adapter;
use mlx5dv::memic::DeviceMemory;
use mlx5dv::raw::{CqBuilder, QpBuilder, Uar};
use mlx5dv::{
    Access, CompletionQueue, DcInitiator, DcKey, DcTarget, Device, IndirectKey, Pd, Pool, RcQp, Region,
    Request, Result, SharedQueue, UarKind, UdQp,
};
use proptest::prelude::*;

const OBJECTS: usize = 22;

fn everything(adapter: &Adapter) -> Result<[Box<dyn Any>; OBJECTS]> {
    let device = Device::open_emulated(adapter)?;
    let pd = Pd::new(&device)?;
    let (pool, region) = (Pool::new(&pd, 8, 256)?, Region::new(&pd, 4096, Access::REMOTE)?);
    let key = IndirectKey::new(&pd, &[(region.mr(), 0..256)], Access::REMOTE_WRITE)?;
    let (mut cq, mut other_cq) = (CompletionQueue::new(&device, 4000)?, CompletionQueue::new(&device, 256)?);
    let mut shared = SharedQueue::new(&pd, 7)?;
    let mut here = RcQp::builder(&pd).doorbell(UarKind::BlueFlame).create_split(&mut cq, &mut other_cq)?;
    let mut there = RcQp::builder(&pd).shared_receives(&shared).create(&mut cq)?;
    here.connect(&there.endpoint())?;
    there.connect(&here.endpoint())?;
    shared.post(0, pool.take()?)?;
    here.post_receive(0, pool.take()?)?;
    here.post(Request::write(pool.take_len(256)?, key.remote()))?;
    here.post(Request::send(pool.take_len(256)?))?;
    there.post(Request::read(pool.take_len(256)?, region.remote()))?;

    let (raw_cq, ring) = CqBuilder::new(&device, 16).create()?;
    let (raw_qp, rings) = QpBuilder::new(&pd, &raw_cq).create()?;
    let memory = DeviceMemory::new(&device, 64)?;
    macro_rules! boxed {
        ($($object:expr),*) => { [$(Box::new($object) as Box<dyn Any>),*] };
    }
    Ok(boxed![
        UdQp::new(&pd, &mut cq)?,
        DcInitiator::new(&pd, &mut cq)?,
        DcTarget::new(&pd, &mut cq, &shared, DcKey(1))?,
        memory.map_increment()?,
        memory.register(&pd, Access::REMOTE_READ)?,
        Uar::new(&device, UarKind::Dedicated)?,
        pool.take()?,
        memory,
        raw_cq,
        ring,
        raw_qp,
        rings,
        here,
        there,
        shared,
        cq,
        other_cq,
        key,
        pool,
        region,
        pd,
        device
    ])
}

proptest! {
    #![proptest_config(crate::config(200))]

    #[test]
    fn any_drop_order_leaks_nothing(
        order in Just(Vec::from_iter(0..OBJECTS)).prop_shuffle(),
        first_run in 0..OBJECTS,
    ) {
        let adapter = Adapter::stepped(&Default::default()).unwrap();
        // A context that is closed takes its objects with it, so the count is of one that stays open.
        let mut objects = everything(&adapter).unwrap().map(Some);
        let device = objects[OBJECTS - 1].as_ref().unwrap().downcast_ref::<Device>().unwrap().clone();
        prop_assert!(adapter.live_objects() > OBJECTS);
        for (nth, index) in order.into_iter().enumerate() {
            objects[index] = None;
            if nth >= first_run {
                adapter.settle();
            }
        }
        prop_assert_eq!(adapter.live_objects(), 0, "{:#?}", adapter.history());
        drop(device);
    }
}
