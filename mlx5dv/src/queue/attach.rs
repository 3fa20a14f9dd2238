//! Creates a queue pair or DC target together with its slots, and enters it in its completion queues.

use std::sync::Arc;

use super::in_flight::InFlight;
use super::members::{DestroyNotice, DropState, Member, Members};
use super::receive::Demands;
use super::{CompletionQueue, Pair, ReceiveQueue, SendQueue, SrqHandle, SrqUser};
use crate::address::{ConnectOptions, DcKey, GRH_BYTES};
use crate::device::{CounterSet, GidSelector};
use crate::error::Result;
use crate::memory::{Pd, QueueId};
use crate::raw::qp::{Geometry, QpParts, Service};
use crate::raw::{Cq, Dct, DctBuilder, QpBuilder};
use crate::request::Offloads;
use crate::values::UarKind;

/// What can be chosen about a queue pair of any transport.
#[derive(Clone, Debug)]
pub(crate) struct QueueOptions {
    pub(crate) send_depth: usize,
    pub(crate) receive_depth: usize,
    pub(crate) shared: Option<SrqHandle>,
    pub(crate) doorbell: Option<UarKind>,
    pub(crate) has_doorbell_record: bool,
    pub(crate) port: Option<u8>,
    pub(crate) gid: GidSelector,
    pub(crate) partition: u16,
    pub(crate) counter_set: Option<CounterSet>,
    pub(crate) has_memcpy: bool,
    /// The completion queues that its WAITs may name.
    pub(crate) waits_on: Vec<Cq>,
}

impl Default for QueueOptions {
    fn default() -> Self {
        Self {
            send_depth: 256,
            receive_depth: 256,
            shared: None,
            doorbell: None,
            has_doorbell_record: true,
            port: None,
            gid: GidSelector::default(),
            partition: 0,
            counter_set: None,
            has_memcpy: false,
            waits_on: Vec::new(),
        }
    }
}

impl QueueOptions {
    /// The blocks of the send ring and the slots of the receive ring, as they will be.
    pub(crate) fn ring_sizes(&self, pd: &Pd, service: &Service) -> Result<(u32, u32)> {
        let receives = if self.shared.is_none() && service.has_receives() { self.receive_depth } else { 0 };
        Ok(Geometry::new(pd.device(), self.send_depth, receives, 1)?.ring_sizes())
    }
}

/// Where a queue pair completes.
pub(crate) struct Completions<'a> {
    pub(crate) send: &'a mut CompletionQueue,
    /// For receives, if that is another queue.
    pub(crate) receive: Option<&'a mut CompletionQueue>,
}

/// Picks one user index that is free on each CQ. Dropping the returned notice marks the QP as destroyed there.
fn reserve_index(tables: &[&Members], in_flight: Vec<Arc<InFlight>>) -> (u32, DestroyNotice, Arc<DropState>) {
    let drop_state = Arc::<DropState>::default();
    let cq_flags = tables.iter().map(|members| members.has_destroyed.clone()).collect();
    (
        Members::free_index(tables),
        DestroyNotice { in_flight, drop_state: drop_state.clone(), cq_flags },
        drop_state,
    )
}

impl Completions<'_> {
    /// Creates and [starts](crate::raw::Qp::start) a queue pair.
    pub(crate) fn create_qp(mut self, pd: &Pd, options: &QueueOptions, service: Service) -> Result<Pair> {
        let send_cq = self.send.cq.clone();
        let receive_cq = self.receive.as_ref().map_or(&send_cq, |queue| &queue.cq).clone();
        let mut builder = QpBuilder::new(pd, &send_cq).receive_cq(&receive_cq).service(service);
        builder = builder.doorbell_or_default(options.doorbell);
        builder = builder.gid(options.gid).partition(options.partition);
        builder = builder.send_blocks(options.send_depth).receive_slots(options.receive_depth);
        builder = options.port.into_iter().fold(builder, QpBuilder::port);
        builder = options.counter_set.iter().fold(builder, QpBuilder::counter_set);
        if !options.has_doorbell_record {
            builder = builder.without_doorbell_record();
        }
        builder = options.shared.iter().map(|handle| &handle.srq).fold(builder, QpBuilder::shared_receives);
        if options.has_memcpy {
            builder = builder.memcpy();
        }
        for cq in &options.waits_on {
            pd.device().check_same(cq.object().device(), "the completion queue to wait on")?;
            builder = builder.cross_channel().keep_alive(cq.clone());
        }

        // UCX and Linux ask for 32 bytes on no DC target, and a datagram would lie over its sender's address.
        let can_scatter = service.has_receives() && !matches!(service, Service::Datagram(_));
        let scatters =
            can_scatter && options.shared.as_ref().map_or(pd.scatters_to_cqe(), |it| it.demands.scatters);
        if scatters {
            builder = builder.scatter_messages_to_cqe();
        }

        let (blocks, slots) = options.ring_sizes(pd, &service)?;
        let (sends, receives) = (blocks as usize, slots as usize);
        let shared = options.shared.as_ref().map(|handle| handle.in_flight.clone());
        match &mut self.receive {
            Some(other) => {
                self.send.check_room(sends, None).and(other.check_room(receives, shared.as_ref()))?
            }
            None => self.send.check_room(sends + receives, shared.as_ref())?,
        }
        let tables: Vec<&Members> =
            [&*self.send].into_iter().chain(self.receive.as_deref()).map(|it| &it.members).collect();
        let (sends_in_flight, receives_in_flight) =
            (InFlight::new(blocks), (slots > 0).then(|| InFlight::new(slots)));
        let (index, notice, drop_state) =
            reserve_index(&tables, receives_in_flight.iter().chain([&sends_in_flight]).cloned().collect());

        let QpParts { mut qp, send, receive } =
            builder.user_index(index).keep_alive(notice).create_parts()?;
        qp.start()?;
        let send_id = QueueId::sends(&sends_in_flight, &self.send.signed_keys);
        let receive_id = QueueId::receives(&self.receive.as_deref().unwrap_or(self.send).signed_keys);
        let demands = Demands { pd: pd.id(), queue: receive_id, scatters };
        // SAFETY: the queue pair is new, keeps its memory and its work queues, and is dropped together with the queues.
        let (send, receive) = unsafe {
            let receive = receive
                .zip(receives_in_flight.clone())
                .map(|(parts, in_flight)| ReceiveQueue::new(&parts, in_flight, demands));
            (
                SendQueue::new(&send, sends_in_flight.clone(), qp.atomics(), pd.id(), send_id)?,
                receive.transpose()?,
            )
        };

        let receive_cq = self.receive.as_deref_mut().unwrap_or(self.send);
        let shared = shared.map(|in_flight| receive_cq.members.poller_of(&in_flight)).transpose()?;
        let header_bytes = if matches!(service, Service::Datagram(_)) { GRH_BYTES as u8 } else { 0 };
        let srq_user = shared.as_ref().map(|_| SrqUser::new(qp.shared_object(), qp.number()));
        let member = |send, receive, shared: Option<_>, reserved| Member {
            qpn: qp.number(),
            send,
            receive,
            srq_user: shared.as_ref().and(srq_user.as_ref().map(SrqUser::handle)),
            shared,
            header_bytes,
            scatters,
            reserved,
            drop_state: drop_state.clone(),
        };
        match self.receive {
            Some(other) => {
                self.send.members.insert(index, member(Some(sends_in_flight), None, None, sends));
                other.members.insert(index, member(None, receives_in_flight, shared, receives));
            }
            None => {
                self.send.members.insert(
                    index,
                    member(Some(sends_in_flight), receives_in_flight, shared, sends + receives),
                );
            }
        }
        let mut pair = Pair { send, receive, srq_user, qp: Box::new(qp), drop_state, drain_nop_end: None };
        pair.send.set_offloads(Offloads {
            memcpy: pair.qp.memcpy(),
            waits_on: options.waits_on.iter().map(Cq::number).collect(),
            dumps: matches!(service, Service::Connected),
        });
        pair.open_if_connectionless();
        Ok(pair)
    }
}

impl CompletionQueue {
    /// Creates a DC target that completes here. Of `options`, only its address and counter set count.
    pub(crate) fn create_dct(
        &mut self,
        pd: &Pd,
        (handle, key): (&SrqHandle, DcKey),
        options: &QueueOptions,
        behaviour: &ConnectOptions,
    ) -> Result<SrqUser<Dct>> {
        self.check_room(0, Some(&handle.in_flight))?;
        let (index, notice, drop_state) = reserve_index(&[&self.members], Vec::new());
        let mut builder =
            DctBuilder::new(pd, &self.cq, &handle.srq, key).options(behaviour).user_index(index);
        builder = builder.gid(options.gid).partition(options.partition);
        builder = options.counter_set.iter().fold(builder, DctBuilder::counter_set);
        let dct = options.port.into_iter().fold(builder, DctBuilder::port).create_using(notice)?;
        let qpn = dct.number();
        let target = SrqUser::new(dct, qpn);
        let (shared, srq_user) = (Some(self.members.poller_of(&handle.in_flight)?), Some(target.handle()));
        let member = Member {
            qpn,
            send: None,
            receive: None,
            shared,
            srq_user,
            header_bytes: 0,
            scatters: false,
            reserved: 0,
            drop_state,
        };
        self.members.insert(index, member);
        Ok(target)
    }
}
