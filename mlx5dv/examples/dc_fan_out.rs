//! One DC initiator writes to eight targets under one doorbell, with no queue pair for each.
//!
//! `DEVX_DEVICE=emu cargo run -p mlx5dv --example dc_fan_out`

use std::time::Duration;

use mlx5dv::{
    Access, CompletionQueue, DcInitiator, DcKey, DcTarget, Device, Inline, Pd, Region, Request, Result,
    SharedQueue,
};

const TARGETS: u64 = 8;

fn main() -> Result<()> {
    let device = Device::from_env()?;
    let (pd, mut cq) = (Pd::new(&device)?, CompletionQueue::new(&device, 512)?);
    let mut initiator = DcInitiator::new(&pd, &mut cq)?;

    // Each of these would be on another host, and would publish its endpoint, its key and its region.
    let mut sites = Vec::new();
    for number in 0..TARGETS {
        let (pd, key) = (Pd::new(&device)?, DcKey(0x5eed + number));
        let target = DcTarget::new(&pd, &mut cq, &SharedQueue::new(&pd, 1)?, key)?;
        let peer = initiator.peer(&target.endpoint(), key)?;
        sites.push((target, peer, Region::new(&pd, 64, Access::REMOTE_WRITE)?));
    }

    initiator.batch(|batch| {
        sites.iter().zip(0..).try_for_each(|((_, peer, region), number): (_, u64)| {
            let message = (100 + number).to_ne_bytes();
            let request = Request::write(Inline(&message), region.remote()).tag(number);
            // One CQE for the last shows that all are done.
            Result::<()>::Ok(batch.push(peer, request.signalled(number == TARGETS - 1))?)
        })
    })?;
    for (target, _, region) in &sites {
        let number = cq.wait(Duration::from_secs(10))?.tag();
        assert_eq!(region.load(0)?, 100 + number);
        println!("target {} holds {}", target.number(), region.load(0)?);
    }
    Ok(())
}
