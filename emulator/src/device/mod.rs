//! The adapter itself, which both fronts share.
//!
//! A front feeds it commands ([`Device::execute`]) and doorbells ([`Device::uar_write`]), lets it work
//! ([`Device::run`]), and gives it memory and interrupts through a [`Bus`].
//!
//! [`Device`] only owns the subjects and connects them. Each subject keeps its state private, has its own commands
//! and capability bits, and is passed what it needs. Imports run one way: `memory`, `queues`, `port`, `function`,
//! then `transport` and `ethernet`, which do not know each other.

// The PCI front uses much that the in-process one does not.
#![cfg_attr(not(feature = "pci"), allow(dead_code))]

pub(crate) mod bar;
mod bus;
mod bus_counters;
pub(crate) mod caps;
mod clock;
pub(crate) mod command;
mod data_path;
mod describe;
mod dispatch;
mod doorbell;
pub(crate) mod ethernet;
mod fault;
pub(crate) mod function;
mod history;
pub(crate) mod injected;
mod limits;
pub(crate) mod memory;
pub(crate) mod objects;
mod platform;
pub(crate) mod port;
pub(crate) mod queues;
mod run;
mod schedule;
mod table;
pub(crate) mod transport;
mod wqe;

use std::any::Any;
use std::sync::Arc;

pub(crate) use bus::{Bus, BusError};
pub(crate) use clock::Clock;
use prm_layouts::eqe::Eqe;
use prm_layouts::values::EventType;
pub(crate) use run::Progress;

use self::caps::Caps;
use self::data_path::DataPath;
use self::doorbell::{AwaitedCopies, PendingDoorbell, Withholding};
use self::ethernet::{Ethernet, Replay};
use self::function::{Function, lifecycle::Lifecycle};
use self::memory::{Memory, access::Scope, memic::Memic, umr::Umr};
use self::objects::{Objects, Reference};
use self::platform::Platform;
use self::port::Port;
use self::queues::{cq::CompletionQueues, eq::EventQueues};
use self::schedule::Schedule;
use self::transport::Transports;
use crate::description::Description;
use crate::identity::Identity;
use crate::injection::Injector;
use crate::wire::Wire;
use crate::{Config, StartError};

pub(crate) struct Device {
    pub(crate) config: Config,
    pub(crate) adapter: Arc<Description>,
    pub(crate) identity: Identity,
    pub(crate) platform: Platform,
    pub(crate) wire: Wire,

    // What a reset forgets.
    pub(crate) injector: Arc<Injector>,
    caps: Caps,
    pub(crate) port: Port,
    pub(crate) objects: Objects,
    pub(crate) memic: Memic,
    memory: Memory,
    eqs: EventQueues,
    cqs: CompletionQueues,
    transports: Transports,
    function: Function,
    ethernet: Ethernet,
    pending_doorbell: PendingDoorbell,
    awaited_copies: AwaitedCopies,
    withholding: Withholding,
    schedule: Schedule,
    /// Kept so that recovering doorbells allocates nothing.
    queues_on_page: Vec<Reference>,
}

impl Device {
    pub(crate) fn new(config: &Config, bus: Box<dyn Bus>, clock: Clock) -> Result<Self, StartError> {
        let adapter = Arc::new(describe::describe(config)?.0);
        let replay = config
            .replay
            .as_ref()
            .map(|path| Replay::open(path).map_err(|cause| StartError::Replay { path: path.clone(), cause }));
        // This fails before the wire is opened, as opening a capture empties its file.
        let replay = replay.transpose()?;
        let wire = Wire::open(config)?;
        let identity = Identity::new(&adapter, config.role, wire.node());
        let platform = Platform::new(bus, clock, identity.clock_khz, config.host.real_time_clock);
        Ok(Self::powered_on(config.clone(), adapter, identity, platform, wire, replay))
    }

    fn powered_on(
        config: Config,
        adapter: Arc<Description>,
        identity: Identity,
        platform: Platform,
        wire: Wire,
        replay: Option<Replay>,
    ) -> Self {
        let injector = Arc::<Injector>::default();
        injector.set(&config.faults);
        let memic = Memic::new(&config, &adapter, Arc::clone(&injector));
        Self {
            identity,
            platform,
            wire,
            caps: Caps::new(&adapter),
            port: Port::new(&config, Arc::clone(&adapter), &identity),
            objects: Objects::new(&adapter),
            memory: Memory::new(Arc::clone(&adapter), Arc::clone(&memic.cells), Arc::clone(&injector)),
            memic,
            cqs: CompletionQueues::new(Arc::clone(&adapter), Arc::clone(&injector)),
            injector,
            eqs: EventQueues::default(),
            transports: Transports::default(),
            function: Function::new(&config, identity),
            ethernet: Ethernet::new(&config, replay),
            pending_doorbell: PendingDoorbell::default(),
            awaited_copies: AwaitedCopies::new(),
            withholding: Withholding::new(),
            schedule: Schedule::default(),
            queues_on_page: Vec::new(),
            config,
            adapter,
        }
    }

    /// Forgets all that a driver has done. The link, the capture, the replay, the history and the bus counts stay.
    pub(crate) fn reset(&mut self) {
        let (platform, wire) = (self.platform.take(), std::mem::take(&mut self.wire));
        let (adapter, replay) = (Arc::clone(&self.adapter), self.ethernet.take_replay());
        *self = Self::powered_on(self.config.clone(), adapter, self.identity, platform, wire, replay);
        self.platform.bus_counters.reset();
        self.platform.read_clock();
    }

    /// The reset that bring-up and teardown commands cause. The function's stage and pages stay.
    fn reset_keeping_lifecycle(&mut self) {
        let lifecycle = std::mem::take(&mut self.function.lifecycle);
        self.reset();
        self.function.lifecycle = lifecycle;
    }

    /// Leaves the function disabled, as a driver finds it after power-on.
    pub(crate) fn await_driver(&mut self) {
        self.function.lifecycle = Lifecycle::disabled();
    }

    /// Raises or lowers the port, and tells the driver.
    pub(crate) fn set_port_up(&mut self, up: bool) {
        self.port.set_up(&mut *self.platform.bus, &mut self.eqs, up);
    }

    pub(crate) fn set_local_loopback(&mut self, on: bool) {
        self.function.vport.set_local_loopback(&self.adapter, on);
    }

    #[inline]
    fn transport_engine(&mut self) -> transport::Engine<'_> {
        let Self {
            platform,
            objects,
            memory,
            eqs,
            cqs,
            transports,
            port,
            wire,
            schedule,
            caps,
            function,
            ..
        } = self;
        let data = DataPath::new(platform, objects, memory, eqs, cqs);
        transport::Engine::new(transports, data, port, wire, schedule, &mut function.counters, caps.modes())
    }

    #[inline]
    fn ethernet_engine(&mut self) -> ethernet::Engine<'_> {
        let Self { platform, objects, memory, eqs, cqs, ethernet, port, wire, schedule, function, .. } = self;
        let data = DataPath::new(platform, objects, memory, eqs, cqs);
        ethernet::Engine::new(ethernet, data, port, wire, schedule, &function.vport, &mut function.counters)
    }

    /// Carries out a UMR as the kernel's queue would, for a front that has none. Fails with the reason.
    pub(crate) fn kernel_umr(&mut self, umr: Umr) -> Result<(), &'static str> {
        let Self { platform, objects, memory, .. } = self;
        memory.execute_umr(&*platform.bus, objects, Scope::default(), true, umr).map_err(|fault| fault.reason)
    }

    /// The bus, as the type that the front gave.
    pub(crate) fn bus_mut<B: Bus>(&mut self) -> Option<&mut B> {
        (&mut *self.platform.bus as &mut dyn Any).downcast_mut()
    }

    /// A load from the part of the BAR that holds device memory and its operations.
    pub(crate) fn memic_read(&mut self, offset: u64, into: &mut [u8]) {
        self.memic.read_bar(&mut self.platform.history, offset, into);
    }

    /// A store to that part.
    pub(crate) fn memic_write(&mut self, offset: u64, from: &[u8]) {
        self.memic.write_bar(&mut self.platform.history, offset, from);
    }

    pub(crate) fn has_event_queue_for(&self, event: EventType) -> bool {
        self.eqs.has_queue_for(event)
    }

    /// Gives an event to every queue that asked for its type.
    pub(crate) fn post_event(&mut self, event: Eqe) {
        self.eqs.post(&mut *self.platform.bus, event);
    }

    /// The free-running timer.
    pub(crate) fn ticks(&self) -> u64 {
        self.platform.ticks_at(self.platform.clock.now())
    }

    /// The last commands, failed requests, and dropped packets and doorbells, oldest first.
    pub(crate) fn history(&self) -> Vec<String> {
        self.platform.history.lines()
    }
}
