//! A stepped adapter with a connected pair of queues, made by the emulator's own test driver.

#![allow(dead_code, reason = "each target uses a part")]

#[path = "../../emulator/tests/host/driver.rs"]
pub mod driver;

use std::alloc::{Layout, dealloc};
use std::time::Duration;

use driver::{ALL_ACCESS, Driver, Memory, Qp, Region};
use prm_layouts::ids::MemoryKey;
use prm_layouts::ifc::QpContextExtension;
use prm_layouts::values::AtomicMode;
use zerocopy::IntoBytes;

pub struct Rig {
    pub driver: Driver,
    pub region: Region,
    /// A free key with signatures, for UMRs.
    pub key: MemoryKey,
    pub qps: [Qp; 2],
}

impl Rig {
    pub fn new(options: &str) -> Self {
        let driver = Driver::stepped(options);
        let key = driver.free_key(|context| _ = context.set_bsf_en(true).set_bsf_octword_size(4)).unwrap();
        let qp = || {
            let extension = *QpContextExtension::default().set_mmo(true);
            driver
                .qp_with(driver.cq(), extension.as_bytes(), |context| _ = context.set_cd_master(true))
                .unwrap()
        };
        let qps = [qp(), qp()];
        for (qp, peer) in qps.iter().zip(qps.iter().rev()) {
            driver
                .connect(qp, peer.number, |input| _ = input.qpc_mut().set_atomic_mode(AtomicMode::UP_TO_32B))
                .unwrap();
        }
        Self { region: driver.region(ALL_ACCESS), key, qps, driver }
    }

    /// Lets the adapter work and a timeout pass. A WQE may ask for endless retries, so the turns are counted.
    pub fn run(&self) {
        for _ in 0..2 {
            (0..8).take_while(|_| self.driver.adapter.step()).count();
            self.driver.adapter.advance(Duration::from_millis(10));
        }
    }

    /// Whatever happened, closing the context must free everything.
    pub fn finish(self) {
        let Self { driver: Driver { adapter, context, .. }, region, qps: [a, b], .. } = self;
        drop(context);
        assert_eq!(adapter.live_objects(), 0, "{:#?}", adapter.history());
        drop(adapter);
        for memory in [region.memory, a.memory, a.cq.memory, b.memory, b.cq.memory] {
            // SAFETY: the driver allocated it so, and the adapter that used it is gone.
            unsafe { dealloc(memory.0.as_ptr(), Layout::from_size_align(Memory::SIZE, 4096).unwrap()) };
        }
    }
}
