//! Sets of queue counters that belong to the program.

use std::sync::Arc;

use prm_layouts::ifc::{AllocQCounterIn, QueryQCounterIn, QueryQCounterOut};

use super::source::Source;
use super::{Counter, Counters};
use crate::device::{Device, Object};
use crate::error::Result;

/// A set of queue counters (a Q counter) for the requests, errors and retries of the queue pairs that are given it.
/// Those then count here, and not in the [port's counters](Device::counters) of queues. Clones share it, and its queue
/// pairs keep it alive.
///
/// All programs share the adapter's `max_qp_cnt` sets, which are 255 at most.
///
/// ```
/// use mlx5dv::{CompletionQueue, Counter, CounterSet, Device, Pd, RcQp};
///
/// let device = Device::open("emu")?;
/// let (pd, mut cq) = (Pd::new(&device)?, CompletionQueue::new(&device, 1024)?);
/// let set = CounterSet::new(&device)?;
/// let qp = RcQp::builder(&pd).counter_set(&set).create(&mut cq)?;
/// assert_eq!(set.read()?.get(Counter::PacketSeqErr)?, 0);
/// # Ok::<(), mlx5dv::Error>(())
/// ```
#[doc(alias("q_counter", "counter_set_id"))]
#[derive(Clone, Debug)]
pub struct CounterSet {
    object: Arc<Object>,
    id: u8,
}

impl CounterSet {
    /// Allocates a set.
    ///
    /// # Errors
    /// As for [`Object::create`]: `Exhausted` if the adapter has no set left.
    #[doc(alias = "ALLOC_Q_COUNTER")]
    pub fn new(device: &Device) -> Result<Self> {
        // SAFETY: a set of counters names no memory.
        let (object, reply) = unsafe { Object::create(device, AllocQCounterIn::default())? };
        Ok(Self { object: Arc::new(object), id: reply.counter_set_id() })
    }

    /// Its counts so far, all of one moment. It does not clear them.
    ///
    /// # Errors
    /// `Command` if firmware or the kernel refuses.
    #[doc(alias = "QUERY_Q_COUNTER")]
    pub fn read(&self) -> Result<Counters> {
        let reply = self.query()?;
        let values = Counter::ALL.iter().filter_map(|&counter| match counter.source() {
            Source::Queues(field) => {
                Some((counter, counter.check_offered(self.device()).map(|()| field(&reply).into())))
            }
            _ => None,
        });
        Ok(Counters(values.collect()))
    }

    pub(crate) fn query(&self) -> Result<QueryQCounterOut> {
        Ok(*self.object.query(*QueryQCounterIn::default().set_counter_set_id(self.id))?)
    }

    pub(crate) fn device(&self) -> &Device {
        self.object.device()
    }

    /// Refuses a set of another device.
    pub(crate) fn check_device(&self, device: &Device) -> Result<()> {
        device.check_same(self.device(), "the counter set")
    }
}

impl Device {
    /// The `counter_set_id` of a queue on `port`: that of its `own` set, or else of the one behind the port's
    /// `hw_counters`, or else 0, which counts nowhere. A queue works without one, so a refusal is no error, as in UCX.
    pub(crate) fn counter_set_id(&self, port: u8, own: Option<&CounterSet>) -> u8 {
        own.map_or_else(|| self.backend().counter_set(port), |set| Ok(set.id)).unwrap_or_else(|refusal| {
            let error = refusal.of(format_args!("find the counters of port {port}"));
            tracing::warn!(target: "devx::resource", "{}; they will leave this queue out", error.message());
            0
        })
    }
}
