//! The requests of a batch. The operation, the transport and the type of buffer are chosen once for all of them, so
//! that each combination is a loop with no choice left in it.

use mlx5dv::{
    AtomicOperand, DcInitiator, DcKey, Inline, Masked, Operation as Op, OwnedPayload, Peer, PostError, QKey,
    RcQp, Remote, Request, UcQp, UdQp, op, qp_type,
};
use zerocopy::{FromBytes, IntoBytes};

use super::buffers::Local;
use crate::commands::bench::ledger::Batch;
use crate::commands::bench::pattern::{TOP_BIT, masked_count};
use crate::commands::bench::plan::Plan;
use crate::commands::bench::queues::Tag;
use crate::commands::bench::workload::{AtomicKind, Operation};

type Posted = Result<(), PostError>;

/// A queue with the peer that its transport needs.
pub(super) trait Sink<O> {
    /// Only a request that is posted by itself goes by BlueFlame.
    fn post_one<D: OwnedPayload>(&mut self, request: Request<O, D>) -> Posted;

    fn post_all<D: OwnedPayload>(&mut self, requests: impl Iterator<Item = Request<O, D>>) -> Posted;
}

macro_rules! sinks {
    ($([$($bounds:tt)*] $Sink:ty: |$sink:ident| $queue:expr $(, $peer:expr)?;)*) => {$(
        impl<O: Op> Sink<O> for $Sink where $($bounds)* {
            #[inline(always)]
            fn post_one<D: OwnedPayload>(&mut self, request: Request<O, D>) -> Posted {
                let $sink = self;
                $queue.post($($peer,)? request).map_err(|refused| refused.error())
            }

            #[inline(always)]
            fn post_all<D: OwnedPayload>(&mut self, requests: impl Iterator<Item = Request<O, D>>) -> Posted {
                let $sink = self;
                $queue.batch(#[inline(always)] |batch| {
                    for request in requests {
                        batch.push($($peer,)? request).map_err(|refused| refused.error())?;
                    }
                    Ok(())
                })
            }
        }
    )*};
}

sinks! {
    [] RcQp: |qp| qp;
    [qp_type::Uc: qp_type::Posts<O, ()>] UcQp: |qp| qp;
    [QKey: mlx5dv::Carries<O>] (&mut UdQp, &Peer<QKey>): |to| to.0, to.1;
    [] (&mut DcInitiator, &Peer<DcKey>): |to| to.0, to.1;
}

/// Posts a request for each item of `data`. `make` is given its number and its place at the target.
#[inline(never)]
fn post<O, D: OwnedPayload>(
    sink: &mut impl Sink<O>,
    (plan, batch): (&Plan, Batch),
    data: impl ExactSizeIterator<Item = D>,
    make: impl Fn(D, u64, Remote) -> Request<O, D>,
) -> Posted {
    let Batch { end, first, count, mut remote, step } = batch;
    // Each reply must be checked by itself.
    let (others, last) = match plan.terms.verify {
        true => (Tag::Requests { end, count: 1 }, Tag::Requests { end, count: 1 }),
        false => (Tag::Counted, Tag::Requests { end, count: count as u64 }),
    };
    let (others, last, mut number, beyond) = (others.pack(), last.pack(), first, first + count as u64);
    let mut requests = data.map(|data| {
        let request = make(data, number, remote);
        (number, remote) = (number + 1, remote.offset(step));
        request.signalled(number == beyond).tag(if number == beyond { last } else { others })
    });
    match count {
        1 => requests.next().map_or(Ok(()), |request| sink.post_one(request)),
        _ => sink.post_all(requests),
    }
}

/// A `T` of which every byte is this one.
fn each_byte<T: FromBytes + IntoBytes>(byte: u8) -> T {
    let mut operand = T::new_zeroed();
    operand.as_mut_bytes().fill(byte);
    operand
}

pub(super) struct Requests<'a, B> {
    pub(super) plan: &'a Plan,
    pub(super) batch: Batch,
    /// The batch takes its buffers from the end.
    pub(super) spare: &'a mut Vec<B>,
}

impl<B: Local> Requests<'_, B> {
    #[inline(always)]
    fn owning<O>(self, sink: &mut impl Sink<O>, make: impl Fn(B, u64, Remote) -> Request<O, B>) -> Posted {
        let buffers = self.spare.drain(self.spare.len() - self.batch.count..);
        post(sink, (self.plan, self.batch), buffers, make)
    }

    /// The bytes of the buffers, which stay here, if they are to go inline.
    #[inline(always)]
    fn inline(&self) -> Option<impl ExactSizeIterator<Item = Inline<'_>>> {
        let buffers = B::on_host(self.spare).filter(|_| self.plan.inline)?;
        Some(buffers[buffers.len() - self.batch.count..].iter().map(|buffer| Inline(buffer)))
    }

    #[inline(always)]
    pub(super) fn sends(self, sink: &mut impl Sink<op::Send>) -> Posted {
        if let Some(data) = self.inline() {
            return post(sink, (self.plan, self.batch), data, |data, _, _| Request::send(data));
        }
        self.owning(sink, |data, _, _| Request::send(data))
    }

    #[inline(always)]
    pub(super) fn with_data(self, sink: &mut (impl Sink<op::Send> + Sink<op::Write>)) -> Posted {
        #[inline(always)]
        fn write<D: OwnedPayload>(has_immediate: bool) -> impl Fn(D, u64, Remote) -> Request<op::Write, D> {
            move |data, _, to| match Request::write(data, to) {
                request if has_immediate => request.with_immediate(0),
                request => request,
            }
        }

        if self.plan.op == Operation::Send {
            return self.sends(sink);
        }
        let has_immediate = self.plan.has_immediate();
        if let Some(data) = self.inline() {
            return post(sink, (self.plan, self.batch), data, write(has_immediate));
        }
        self.owning(sink, write(has_immediate))
    }

    #[inline(always)]
    pub(super) fn any<S>(self, sink: &mut S) -> Posted
    where
        S: Sink<op::Send> + Sink<op::Write> + Sink<op::Read> + Sink<op::Atomic<u32>> + Sink<op::Atomic<u64>>,
        S: Sink<op::Atomic<[u64; 2]>> + Sink<op::Atomic<[u64; 4]>>,
    {
        match (self.plan.op, self.plan.atomic) {
            (Operation::Write | Operation::Send, _) => self.with_data(sink),
            (Operation::Read, _) => self.owning(sink, |buffer, _, from| Request::read(buffer, from)),
            (_, AtomicKind::Fadd) => self.owning(sink, |reply, _, at| Request::fetch_add(reply, at, 1)),
            (_, AtomicKind::Cas) => {
                self.owning(sink, |reply, number, at| Request::compare_swap(reply, at, number, number + 1))
            }
            _ if self.plan.size == size_of::<u32>() => self.masked::<u32>(sink),
            _ if self.plan.size == size_of::<u64>() => self.masked::<u64>(sink),
            _ if self.plan.size == size_of::<[u64; 2]>() => self.masked::<[u64; 2]>(sink),
            _ => self.masked::<[u64; 4]>(sink),
        }
    }

    #[inline(always)]
    fn masked<T: AtomicOperand + FromBytes + IntoBytes>(self, sink: &mut impl Sink<op::Atomic<T>>) -> Posted {
        let kind = self.plan.atomic;
        let after = move |requests| Masked {
            value: each_byte::<T>(masked_count(kind, requests) | TOP_BIT),
            mask: each_byte(!TOP_BIT),
        };
        self.owning(sink, |reply, number, at| match kind {
            AtomicKind::MaskedCas => {
                Request::masked_compare_swap(reply, at, after(number), after(number + 1))
            }
            _ => Request::masked_fetch_add(reply, at, each_byte(1), each_byte(TOP_BIT)),
        })
    }
}
