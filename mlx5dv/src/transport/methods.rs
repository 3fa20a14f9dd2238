//! The methods that the transports have in common.

/// Those of a type whose field `pair` is a [`Pair`](crate::queue::Pair).
macro_rules! queue_pair_methods {
    () => {
        /// The free blocks of the send queue. Most requests take one on RC, and two on UD and DC.
        #[inline]
        pub fn send_room(&self) -> usize {
            self.pair.send.room()
        }

        /// Its number.
        pub fn number(&self) -> prm_layouts::ids::Qpn {
            self.pair.qp.number()
        }

        /// The port and GID that it sends from, and why.
        pub fn local_address(&self) -> &$crate::LocalAddress {
            self.pair.qp.local_address()
        }

        /// The kind of doorbell register that it got.
        pub fn doorbell(&self) -> $crate::UarKind {
            self.pair.qp.uar().kind()
        }

        /// Its whole context as firmware has it now.
        pub fn query(&self) -> $crate::Result<prm_layouts::ifc::Qpc> {
            self.pair.qp.query()
        }

        /// Its state and settings as firmware has them now.
        pub fn attributes(&self) -> $crate::Result<$crate::QpAttributes> {
            Ok((&self.query()?).into())
        }

        /// Moves it to the error state, in which every request completes as flushed.
        pub fn fail(&mut self) -> $crate::Result<()> {
            self.pair.qp.fail()
        }

        /// Whether all that was posted to it has been polled.
        pub fn is_idle(&self) -> bool {
            self.pair.is_idle()
        }

        /// Moves it to the error state, and polls `cq` until none of its requests is outstanding there. `visit`
        /// gets all that completes meanwhile, of other queue pairs too.
        ///
        /// With two completion queues, call it for each. The receives that it has taken from a shared queue count
        /// as its own, and the others stay posted.
        pub fn drain(
            &mut self,
            cq: &mut $crate::CompletionQueue,
            timeout: std::time::Duration,
            visit: impl FnMut(Result<$crate::Completion, $crate::CqError>),
        ) -> $crate::Result<()> {
            self.pair.drain(cq, timeout, visit)
        }
    };
}

/// Those of such a type that can have receives of its own.
macro_rules! receive_methods {
    () => {
        /// Posts a receive into the whole of `buffer`.
        #[inline(always)]
        pub fn post_receive(
            &mut self,
            tag: u64,
            buffer: $crate::Buffer,
        ) -> Result<(), $crate::Refused<$crate::Buffer>> {
            self.receive_batch(|batch| batch.push(tag, buffer))
        }

        /// Posts all the receives that `fill` pushes at once, even if it returns an error or panics.
        #[inline(always)]
        pub fn receive_batch<R>(&mut self, fill: impl FnOnce(&mut $crate::ReceiveBatch<'_>) -> R) -> R {
            $crate::queue::ReceiveQueue::batch(self.pair.receive.as_mut(), fill)
        }

        /// The receives that can still be posted.
        #[inline]
        pub fn receive_room(&self) -> usize {
            self.pair.receive.as_ref().map_or(0, $crate::queue::ReceiveQueue::room)
        }
    };
}

/// The named groups of choices, of a builder whose field `options` is [`QueueOptions`](crate::queue::QueueOptions).
macro_rules! builder_methods {
    (address) => {
        /// The port, from 1.
        pub fn port(mut self, port: u8) -> Self {
            self.options.port = Some(port);
            self
        }

        /// The GID to send from.
        pub fn gid(mut self, gid: $crate::GidSelector) -> Self {
            self.options.gid = gid;
            self
        }

        /// The index of its InfiniBand partition in the port's P_Key table. The default is 0.
        pub fn partition(mut self, index: u16) -> Self {
            self.options.partition = index;
            self
        }
    };
    (sends) => {
        /// The 64-byte blocks of the send queue, which are rounded up to a power of two. Most requests take one
        /// on RC and two on UD and DC, and none may take more than half. A queue pair that only serves its
        /// peer still needs 1.
        pub fn send_depth(mut self, blocks: usize) -> Self {
            self.options.send_depth = blocks;
            self
        }

        /// The kind of doorbell register to try first. The queue pair's `doorbell` tells which it got.
        pub fn doorbell(mut self, kind: $crate::UarKind) -> Self {
            self.options.doorbell = kind;
            self
        }
    };
    (receives) => {
        /// The receives that can be outstanding, which are rounded up to a power of two; 0 for none.
        pub fn receive_depth(mut self, receives: usize) -> Self {
            self.options.receive_depth = receives;
            self
        }

        /// Takes receives from `queue`, and has none of its own.
        pub fn shared_receives(mut self, queue: &$crate::SharedQueue) -> Self {
            self.options.shared = Some(queue.share().clone());
            self
        }
    };
    ($($group:ident),*) => { $(builder_methods!($group);)* };
}

pub(super) use builder_methods;
pub(super) use queue_pair_methods;
pub(super) use receive_methods;
