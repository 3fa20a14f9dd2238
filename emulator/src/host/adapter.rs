//! The card, and the thread on which it runs.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::context::{Context, Resource};
use super::errno::Errno;
use super::kernel::Kernel;
use crate::device::Clock;
use crate::{BusCounts, Config, Injection, StartError};

/// How long the thread stays awake after its last work.
const VIGIL: Duration = Duration::from_micros(200);
/// The longest that a doorbell can go unseen.
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

/// An emulated adapter in this process. Clones, and the contexts opened on it, keep it running.
#[derive(Clone)]
pub struct Adapter(Arc<Owner>);

struct Owner {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    kernel: Mutex<Kernel>,
    /// How many callers wait for `kernel`. The thread would otherwise take it again before they wake.
    waiting: AtomicUsize,
    stopping: AtomicBool,
}

impl Adapter {
    /// Starts an adapter that runs by itself, as hardware does.
    pub fn start(config: &Config) -> Result<Self, StartError> {
        let shared = Shared::new(config, Clock::real())?;
        let theirs = Arc::clone(&shared);
        let thread = thread::Builder::new().name("devx-emulator".into()).spawn(move || theirs.serve());
        Ok(Self(Arc::new(Owner { shared, thread: Some(thread.map_err(StartError::Host)?) })))
    }

    /// Starts an adapter that runs commands at once, but looks at its queues only in [`step`](Self::step), and
    /// whose clock moves only in [`advance`](Self::advance).
    pub fn stepped(config: &Config) -> Result<Self, StartError> {
        Ok(Self(Arc::new(Owner {
            shared: Shared::new(config, Clock::Manual(Duration::ZERO))?,
            thread: None,
        })))
    }

    /// Takes the doorbells and gives every queue with work one turn. Says whether anything happened.
    pub fn step(&self) -> bool {
        self.lock().turn().busy
    }

    /// Steps until nothing more happens.
    pub fn settle(&self) {
        while self.step() {}
    }

    /// Moves a stepped adapter's clock on. Timeouts that this ends take effect in the next step.
    pub fn advance(&self, time: Duration) {
        self.lock().device.platform.clock.advance(time);
    }

    /// Opens a DevX context, as `mlx5dv_open_device` does.
    ///
    /// # Errors
    /// What the kernel returns if firmware refuses a DevX context, such as `EINVAL` with the option `devx=off`.
    pub fn open(&self) -> Result<Context, Errno> {
        let uid = self.lock().create_user_context()?;
        Ok(Context::new(self, Some(uid)))
    }

    /// Opens a plain verbs context. Of the DevX commands it may send only a few queries, such as QUERY_HCA_CAP.
    pub fn open_without_devx(&self) -> Result<Context, Errno> {
        Ok(Context::new(self, None))
    }

    /// How many handles and operation mappings all contexts hold, for finding leaks.
    pub fn live_objects(&self) -> usize {
        let kernel = self.lock();
        let is_counted = |(_, resource): &&(_, Resource)| !matches!(resource, Resource::SharedUar(_));
        kernel.resources.values().filter(is_counted).count() + kernel.memories.mappings()
    }

    /// The last commands, failed requests and silent drops, each with its reason, oldest first.
    pub fn history(&self) -> Vec<String> {
        self.lock().device.history()
    }

    /// What all contexts' requests have moved over the bus so far.
    ///
    /// It first takes the doorbells that have rung. One that is overwritten before the adapter looks is not counted,
    /// so for exact counts call this or [`step`](Self::step) after each.
    pub fn bus_counts(&self) -> BusCounts {
        let mut kernel = self.lock();
        kernel.take_doorbells();
        kernel.device.platform.bus_counters.total()
    }

    /// Replaces the injected faults, and counts their events from now on.
    pub fn inject(&self, faults: &[Injection]) {
        self.lock().device.injector.set(faults);
    }

    /// How many events the present faults have struck.
    pub fn faults_struck(&self) -> u64 {
        self.lock().device.injector.strikes()
    }

    /// Plugs or pulls the cable, which raises a port change event.
    pub fn set_port_up(&self, up: bool) {
        let mut kernel = self.lock();
        kernel.device.set_port_up(up);
        kernel.dispatch_events();
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Kernel> {
        let shared = &self.0.shared;
        shared.waiting.fetch_add(1, Ordering::Relaxed);
        let kernel = shared.kernel.lock().unwrap_or_else(PoisonError::into_inner);
        shared.waiting.fetch_sub(1, Ordering::Relaxed);
        kernel
    }
}

impl Shared {
    fn new(config: &Config, clock: Clock) -> Result<Arc<Self>, StartError> {
        let kernel = Mutex::new(Kernel::boot(config, clock)?);
        Ok(Arc::new(Self { kernel, waiting: AtomicUsize::new(0), stopping: AtomicBool::new(false) }))
    }

    fn serve(&self) {
        let mut last_work = Instant::now();
        while !self.stopping.load(Ordering::Relaxed) {
            let progress = self.kernel.lock().unwrap_or_else(PoisonError::into_inner).turn();
            if self.waiting.load(Ordering::Relaxed) > 0 {
                thread::yield_now();
            }
            if progress.busy {
                last_work = Instant::now();
                continue;
            }
            match last_work.elapsed() {
                idle if idle < VIGIL => thread::yield_now(),
                // The longer it has been quiet, the longer it is likely to stay so.
                idle => thread::park_timeout(
                    progress.wake_in.unwrap_or(LONGEST_SLEEP).min(LONGEST_SLEEP).min(idle / 4),
                ),
            }
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let Some(thread) = self.thread.take() else { return };
        self.shared.stopping.store(true, Ordering::Relaxed);
        thread.thread().unpark();
        if thread.join().is_err() {
            tracing::error!("the emulator's thread had panicked");
        }
    }
}

impl fmt::Debug for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Adapter").field("stepped", &self.0.thread.is_none()).finish_non_exhaustive()
    }
}
