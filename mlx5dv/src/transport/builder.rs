//! The choices with which a queue pair or DC target is made.

use prm_layouts::wqe::{InlineHeader, MAX_UNITS, UNIT};

use super::QueuePair;
use super::queue_pair::{Receiving, Transport};
use crate::device::{CounterSet, GidSelector};
use crate::error::{Error, Result};
use crate::memory::Pd;
use crate::queue::{CompletionQueue, Completions, QueueOptions, SharedQueue};
use crate::raw::send_cursor::blocks_of;
use crate::values::UarKind;

/// Makes a queue pair or a DC target. Use it by the name of its transport: [`RcBuilder`](super::RcBuilder),
/// [`UcBuilder`](super::UcBuilder), [`UdBuilder`](super::UdBuilder),
/// [`DcInitiatorBuilder`](super::DcInitiatorBuilder) or [`DcTargetBuilder`](super::DcTargetBuilder).
#[doc(alias("ibv_qp_init_attr", "ibv_qp_cap"))]
#[derive(Clone, Debug)]
#[must_use]
pub struct QueueBuilder<'a, T> {
    pub(super) pd: &'a Pd,
    pub(super) options: QueueOptions,
    pub(super) transport: T,
    /// Takes the place of `options.send_depth`.
    send_requests: Option<usize>,
    max_entries: usize,
    max_inline: usize,
}

impl<'a, T> QueueBuilder<'a, T> {
    pub(super) fn new(pd: &'a Pd, transport: T) -> Self {
        Self {
            pd,
            options: QueueOptions::default(),
            transport,
            send_requests: None,
            max_entries: 1,
            max_inline: 0,
        }
    }

    /// The port, from 1.
    #[doc(alias = "port_num")]
    pub fn port(mut self, port: u8) -> Self {
        self.options.port = Some(port);
        self
    }

    /// The GID to send from.
    #[doc(alias("sgid_index", "gid_index"))]
    pub fn gid(mut self, gid: GidSelector) -> Self {
        self.options.gid = gid;
        self
    }

    /// The `pkey_index`: the place of its InfiniBand partition in the port's P_Key table. The default is 0.
    #[doc(alias = "pkey_index")]
    pub fn partition(mut self, index: u16) -> Self {
        self.options.partition = index;
        self
    }

    /// Counts its requests, errors and retries in `set`, which it keeps alive, and not in the port's counters.
    #[doc(alias = "counter_set_id")]
    pub fn counter_set(mut self, set: &CounterSet) -> Self {
        self.options.counter_set = Some(set.clone());
        self
    }
}

impl<T: Transport> QueueBuilder<'_, T> {
    /// Sizes the send queue in 64-byte blocks (WQEBBs), which are rounded up to a power of two. The default is 256.
    /// To count requests, use [`send_requests`](Self::send_requests).
    ///
    /// Most requests take one block on RC and two on UD and DC, and none may take more than half. A queue pair that
    /// only serves its peer still needs 1.
    #[doc(alias("wqebb", "log_sq_size"))]
    pub fn send_depth(mut self, blocks: usize) -> Self {
        (self.options.send_depth, self.send_requests) = (blocks, None);
        self
    }

    /// Sizes the send queue so that `count` requests can be outstanding, none of them larger than
    /// [`max_entries`](Self::max_entries) and [`max_inline`](Self::max_inline) say.
    #[doc(alias = "max_send_wr")]
    pub fn send_requests(self, count: usize) -> Self {
        Self { send_requests: Some(count), ..self }
    }

    /// The buffers or ranges in one request that [`send_requests`](Self::send_requests) allows for. The default is 1.
    /// A masked compare-swap of 8, 16 or 32 bytes counts as 2, 4 or 8, and a masked fetch-add of 16 or 32 as 2 or 4.
    #[doc(alias = "max_send_sge")]
    pub fn max_entries(self, max_entries: usize) -> Self {
        Self { max_entries, ..self }
    }

    /// The [`Inline`](crate::Inline) bytes in one request that [`send_requests`](Self::send_requests) allows for. The
    /// default is 0.
    #[doc(alias = "max_inline_data")]
    pub fn max_inline(self, max_inline: usize) -> Self {
        Self { max_inline, ..self }
    }

    /// The kind of doorbell register to try first. [`QueuePair::doorbell`] tells which it got. The default is
    /// BlueFlame where there is one and the device holds fewer than 16 registers, and else the shared one.
    pub fn doorbell(mut self, kind: UarKind) -> Self {
        self.options.doorbell = Some(kind);
        self
    }

    /// Makes the doorbell alone tell the adapter of new sends, with no doorbell record. The register is then uncached,
    /// whatever [`doorbell`](Self::doorbell) says. It needs the capability `send_dbr_mode_no_dbr_ext`.
    #[doc(alias("send_dbr_mode", "NO_DBR_EXT"))]
    pub fn without_doorbell_record(mut self) -> Self {
        self.options.has_doorbell_record = false;
        self
    }

    /// The capacity that one such queue pair takes of its [`CompletionQueue`]. A shared queue's is not in it, as that
    /// is taken once for all who share it.
    ///
    /// # Errors
    /// `InvalidInput` if a depth is 0 or above the adapter's limit.
    pub fn cq_capacity(&self) -> Result<usize> {
        let (blocks, slots) = self.sized_options()?.ring_sizes(self.pd, &self.transport.service())?;
        Ok(blocks as usize + slots as usize)
    }

    /// Creates the queue pair. On UD and DC it is ready to send.
    ///
    /// # Errors
    /// - `InvalidInput`: a depth is 0 or above the adapter's limit, or a completion queue or the counter set is of
    ///   another device.
    /// - `Exhausted`: `cq` lacks the [room](Self::cq_capacity), or locked memory or the adapter's queues have run out.
    /// - `NotFound`, `Unsupported`: the port has no such GID or no RDMA, or the adapter lacks the transport or an
    ///   option.
    /// - `Command`: firmware has refused.
    pub fn create(&self, cq: &mut CompletionQueue) -> Result<QueuePair<T>> {
        self.create_on(Completions { send: cq, receive: None })
    }

    fn create_on(&self, completions: Completions<'_>) -> Result<QueuePair<T>> {
        let pair = completions.create_qp(self.pd, &self.sized_options()?, self.transport.service())?;
        let mut transport = self.transport.clone();
        transport.bind(pair.qp.local_address());
        Ok(QueuePair { pair, transport })
    }

    /// The options, with the send queue's size in blocks.
    fn sized_options(&self) -> Result<QueueOptions> {
        let Some(count) = self.send_requests else { return Ok(self.options.clone()) };
        let (entries, inline) = (self.max_entries, self.max_inline);
        let inline_units = inline.saturating_add(size_of::<InlineHeader>()).div_ceil(UNIT);
        let units = T::HEADER_UNITS.saturating_add(entries).max(T::INLINE_HEADER_UNITS + inline_units);
        let limit = self.transport.service().max_wqe_bytes(self.pd.device()).min(MAX_UNITS * UNIT) / UNIT;
        if units > limit {
            return Err(Error::invalid(format!(
                "a request of this queue can have {} entries or {} inline bytes, not {entries} and {inline}",
                limit.saturating_sub(T::HEADER_UNITS),
                (limit.saturating_sub(T::INLINE_HEADER_UNITS) * UNIT)
                    .saturating_sub(size_of::<InlineHeader>())
            )));
        }
        // No request may take more than half of the ring.
        let send_depth = if count == 0 { 1 } else { count.max(2).saturating_mul(blocks_of(units)) };
        Ok(QueueOptions { send_depth, ..self.options.clone() })
    }
}

impl<T: Receiving> QueueBuilder<'_, T> {
    /// The receives that can be outstanding, which are rounded up to a power of two; 0 for none.
    #[doc(alias = "max_recv_wr")]
    pub fn receive_depth(mut self, receives: usize) -> Self {
        self.options.receive_depth = receives;
        self
    }

    /// Takes receives from `queue`, an SRQ, and has none of its own.
    #[doc(alias = "srq")]
    pub fn shared_receives(mut self, queue: &SharedQueue) -> Self {
        self.options.shared = Some(queue.handle().clone());
        self
    }

    /// Like [`create`](Self::create), with the receives on a completion queue of their own.
    ///
    /// # Errors
    /// As for `create`.
    #[doc(alias = "recv_cq")]
    pub fn create_split(
        &self,
        send_cq: &mut CompletionQueue,
        receive_cq: &mut CompletionQueue,
    ) -> Result<QueuePair<T>> {
        self.create_on(Completions { send: send_cq, receive: Some(receive_cq) })
    }
}
