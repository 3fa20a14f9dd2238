//! The kernel's event queue, and the channels through which its entries reach users.

use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use prm_layouts::doorbell::{EqDoorbell, record, uar};
use prm_layouts::eqe::Eqe;
use prm_layouts::ids::{Eqn, UarPage};
use prm_layouts::ifc::CreateEqIn;
use prm_layouts::values::{EventType, Opcode};
use prm_layouts::{Be64, Layout};
use rustix::event::{EventfdFlags, eventfd};
use zerocopy::IntoBytes;

use super::context::{Context, Handle};
use super::devx::DevxObject;
use super::errno::{self, Errno, Result};
use super::kernel::{Kernel, with_pages};
use crate::device::memory::region::LOG_PAGE;
use crate::device::objects::{KERNEL_UID, SHARED_UID};
use crate::device::queues::eq::QueueType;
use crate::device::queues::events::{
    ADAPTER_EVENTS, OBJECT_EVENTS, event_mask, offers_adapter_event, offers_object_event,
};
use crate::syndrome::require;

const LOG_RING: u8 = 6;
const RING_BYTES: usize = Eqe::SIZE << LOG_RING;
/// The most types that one subscription can name.
const MAX_TYPES: usize = 16;
/// How many events a channel holds before it loses some.
const MAX_UNREAD: usize = 1 << 16;

/// Before commit 85fe9f565d2d, `get_legacy_obj_type` filed a shared queue's subscriptions among those of queue
/// pairs, where its events are not looked for.
const FIRST_WITH_SHARED_QUEUE_EVENTS: (u16, u16) = (6, 17);

/// What an event is about. Linux tells objects apart by these classes alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Subject {
    Adapter,
    /// A queue pair or a completion queue, whose events are of different types.
    Plain(u32),
    ReceiveQueue(u32),
    SendQueue(u32),
    DcTarget(u32),
}

impl Subject {
    fn of_object(object: &DevxObject, kernel: (u16, u16)) -> Self {
        match object.family.create {
            Opcode::CREATE_RMP if kernel < FIRST_WITH_SHARED_QUEUE_EVENTS => Self::Plain(object.number),
            Opcode::CREATE_RQ | Opcode::CREATE_RMP => Self::ReceiveQueue(object.number),
            Opcode::CREATE_SQ => Self::SendQueue(object.number),
            Opcode::CREATE_DCT => Self::DcTarget(object.number),
            _ => Self::Plain(object.number),
        }
    }

    fn of_event(event: &Eqe) -> Self {
        let data = event.event_data();
        let number = data.qp_events().qpn_rqn_sqn();
        match event.event_type() {
            EventType::PORT_CHANGE => Self::Adapter,
            EventType::COMP => Self::Plain(data.comp_event().cq_number().get()),
            EventType::CQ_ERROR => Self::Plain(data.cq_error().cqn().get()),
            EventType::DCT_DRAINED | EventType::DCT_KEY_VIOLATION => Self::DcTarget(number),
            _ if data.qp_events().r#type() == QueueType::Receive as u8 => Self::ReceiveQueue(number),
            _ if data.qp_events().r#type() == QueueType::Send as u8 => Self::SendQueue(number),
            _ => Self::Plain(number),
        }
    }
}

#[derive(Debug)]
struct Subscription {
    /// The opcode that made the object.
    creator: Option<Opcode>,
    kind: EventType,
    channel: Weak<Channel>,
    cookie: u64,
}

#[derive(Debug, Default)]
pub(super) struct Events {
    number: Eqn,
    page: u32,
    /// The bus address of the ring.
    ring: u64,
    consumed: u32,
    subscriptions: HashMap<Subject, Vec<Subscription>>,
}

impl Events {
    pub(super) fn unsubscribe(&mut self, object: &DevxObject, kernel: (u16, u16)) {
        let subject = Subject::of_object(object, kernel);
        let Some(list) = self.subscriptions.get_mut(&subject) else { return };
        list.retain(|subscription| subscription.creator != Some(object.family.create));
        if list.is_empty() {
            self.subscriptions.remove(&subject);
        }
    }
}

#[derive(Debug, Default)]
struct Unread {
    events: VecDeque<(u64, Eqe)>,
    overflowed: bool,
}

#[derive(Debug)]
struct Channel {
    /// Readable while anything is unread.
    signal: OwnedFd,
    unread: Mutex<Unread>,
}

impl Channel {
    fn unread(&self) -> MutexGuard<'_, Unread> {
        self.unread.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn push(&self, cookie: u64, event: &Eqe) {
        let mut unread = self.unread();
        if unread.events.len() < MAX_UNREAD {
            unread.events.push_back((cookie, *event));
        } else {
            unread.overflowed = true;
        }
        // It can fail only if the count is at its limit, and then the descriptor is readable already.
        let _ = rustix::io::write(&self.signal, &1u64.to_ne_bytes());
    }
}

/// A DevX event channel. Its descriptor is readable while an event waits. Dropping it ends its subscriptions.
#[derive(Debug)]
pub struct EventChannel(Arc<Channel>);

impl EventChannel {
    /// `mlx5dv_devx_get_event` on a channel that does not block: the subscription's cookie, and the entry.
    ///
    /// `EAGAIN` means that there is none, and `EOVERFLOW`, once, that some were lost.
    pub fn read(&self) -> Result<(u64, Eqe)> {
        let mut unread = self.0.unread();
        require(!std::mem::take(&mut unread.overflowed), Errno::EOVERFLOW)?;
        let event = unread.events.pop_front().ok_or(Errno::EAGAIN)?;
        if unread.events.is_empty() {
            rustix::io::read(&self.0.signal, &mut [0; size_of::<u64>()]).map_err(|_| Errno::EIO)?;
        }
        Ok(event)
    }
}

impl AsFd for EventChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.signal.as_fd()
    }
}

impl Kernel {
    /// One queue takes both completion events and all others.
    pub(super) fn create_event_queue(&mut self) -> Result {
        let page = self.allocate(KERNEL_UID, Opcode::ALLOC_UAR)?;
        let ring = self.bus()?.allocate(RING_BYTES).ok_or(Errno::ENOMEM)?;
        let mut unused = Eqe::default();
        unused.set_owner(true);
        self.device
            .platform
            .bus
            .write(ring, &unused.as_bytes().repeat(1 << LOG_RING))
            .map_err(|_| Errno::EIO)?;
        let mut types =
            event_mask(OBJECT_EVENTS) | event_mask(ADAPTER_EVENTS) | event_mask(&[EventType::PAGE_FAULT]);
        let adapter = &self.device.adapter;
        if !(adapter.general.event_cap() && offers_object_event(adapter, EventType::DCT_KEY_VIOLATION)) {
            types &= !event_mask(&[EventType::DCT_KEY_VIOLATION]);
        }
        let mut input = CreateEqIn::default();
        input.set_opcode(Opcode::CREATE_EQ).event_bitmask_mut()[0] = Be64::new(types);
        input.eq_context_entry_mut().set_uar_page(UarPage::new(page)?).set_log_eq_size(LOG_RING)?;
        let number =
            Eqn::new(self.create(SHARED_UID, &mut with_pages(&input, ring, RING_BYTES, LOG_PAGE, 0))?)?;
        self.events = Events { number, page, ring, ..Events::default() };
        self.arm_event_queue();
        Ok(())
    }

    fn arm_event_queue(&mut self) {
        let Events { number, page, consumed, .. } = self.events;
        let doorbell =
            EqDoorbell::new().with_eqn(number).with_consumer_index(consumed & record::CQ_INDEX_MASK);
        self.device.uar_write(page, uar::EQ_ARM, &doorbell.into_bits().to_be_bytes());
    }

    fn next_event(&mut self) -> Option<Eqe> {
        let (mut event, consumed) = (Eqe::default(), self.events.consumed);
        let offset = u64::from(consumed % (1 << LOG_RING)) * Eqe::SIZE as u64;
        self.device.platform.bus.read(self.events.ring + offset, event.as_mut_bytes()).ok()?;
        require(event.owner() == (consumed >> LOG_RING & 1 == 1), ()).ok()?;
        self.events.consumed = consumed.wrapping_add(1);
        Some(event)
    }

    /// The interrupt handler.
    pub(super) fn dispatch_events(&mut self) {
        while self.bus().is_ok_and(|bus| std::mem::take(&mut bus.interrupted)) {
            while let Some(event) = self.next_event() {
                if event.event_type() == EventType::PAGE_FAULT {
                    self.handle_page_fault(&event);
                    continue;
                }
                let Some(list) = self.events.subscriptions.get_mut(&Subject::of_event(&event)) else {
                    continue;
                };
                list.retain(|subscription| {
                    let Some(channel) = subscription.channel.upgrade() else { return false };
                    if subscription.kind == event.event_type() {
                        channel.push(subscription.cookie, &event);
                    }
                    true
                });
            }
            self.arm_event_queue();
        }
    }
}

impl Context {
    /// `mlx5dv_devx_query_eqn`. There is one completion vector.
    pub fn query_eqn(&self, vector: u32) -> Result<Eqn> {
        require(vector == 0, Errno::EINVAL)?;
        Ok(self.adapter.lock().events.number)
    }

    /// `mlx5dv_devx_create_event_channel`, with the events' data.
    pub fn create_event_channel(&self) -> Result<EventChannel> {
        let signal = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let signal = signal.map_err(errno::from_system)?;
        Ok(EventChannel(Arc::new(Channel { signal, unread: Mutex::default() })))
    }

    /// `mlx5dv_devx_subscribe_devx_event`, for a DevX object or else for the adapter. It lasts as long as they do.
    pub fn subscribe(
        &self,
        channel: &EventChannel,
        object: Option<Handle>,
        types: &[EventType],
        cookie: u64,
    ) -> Result {
        self.require_devx()?;
        let mut kernel = self.adapter.lock();
        let object = object.map(|handle| self.devx_object(&kernel, handle)).transpose()?;
        let (adapter, version) = (&kernel.device.adapter, kernel.version());
        let is_allowed = |kind: &EventType| match object {
            Some(_) => *kind == EventType::COMP || offers_object_event(adapter, *kind),
            None => offers_adapter_event(adapter, *kind),
        };
        require((1..=MAX_TYPES).contains(&types.len()) && types.iter().all(is_allowed), Errno::EINVAL)?;
        let subject = object.map_or(Subject::Adapter, |object| Subject::of_object(object, version));
        let creator = object.map(|object| object.family.create);
        let list = kernel.events.subscriptions.entry(subject).or_default();
        list.retain(|subscription| subscription.channel.strong_count() > 0);
        list.extend(types.iter().map(|&kind| Subscription {
            creator,
            kind,
            channel: Arc::downgrade(&channel.0),
            cookie,
        }));
        Ok(())
    }
}
