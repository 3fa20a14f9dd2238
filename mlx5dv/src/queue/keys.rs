//! What the safe queues do for a [`UmrKey`](crate::UmrKey): write the WQEs that change it, and keep room for its
//! signature errors.

use prm_layouts::values::{FenceMode, umr_fence};
use prm_layouts::wqe::ControlOptions;

use super::slot::Signal;
use super::{CompletionQueue, SendBatch};
use crate::device::Device;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::{Admitted, Change, Held, Mapping, UmrKey, UmrKeyBuilder};
use crate::raw::PostError;
use crate::raw::send_cursor::blocks_of;
use crate::request::umr::{Remap, Umr};
use crate::request::writer::Segments;
use crate::request::{Bytes, CompletionKind, Request};

/// What the user has chosen about a request.
#[derive(Clone, Copy)]
pub(super) struct Chosen {
    pub(super) tag: u64,
    pub(super) options: ControlOptions,
}

impl Chosen {
    /// Gives a WQE the fence. A request's first WQE takes that.
    fn starting<Op, D>(self, request: Request<Op, D>) -> Request<Op, D> {
        Request { options: request.options.with_fence_mode(self.options.fence_mode()), ..request }
    }

    /// Raises the fence to what the adapter asks of a UMR that makes a key valid, as Linux does.
    fn with_umr_fence(self, device: &Device) -> Self {
        let fence = match (device.caps().general().umr_fence(), self.options.fence_mode()) {
            (umr_fence::SMALL, FenceMode::NONE) => FenceMode::INITIATOR_SMALL,
            (umr_fence::SMALL | umr_fence::NONE, own) => own,
            _ => FenceMode::STRONG_ORDERING,
        };
        Self { options: self.options.with_fence_mode(fence), ..self }
    }
}

impl SendBatch<'_> {
    /// Writes all the WQEs of a change, or none.
    pub(super) fn push_remap(&mut self, remap: &Remap, chosen: Chosen) -> Result<(), PostError> {
        let Remap { key, change } = remap;
        self.check_open_for(key.pd().id())?;
        let admitted = Admitted::new(key, change, self.queue_id()).map_err(PostError::Key)?;
        let umr = chosen.with_umr_fence(key.pd().device()).starting(Request::umr(key.key()));
        match change {
            Change::Map(mapping) => self.push_mapping(umr, (key, mapping), admitted, chosen),
            &Change::Access(access) => self.push_last(umr.access(access), admitted, chosen),
            Change::Invalidate => {
                self.push_last(chosen.starting(Request::local_invalidate(key.key())), admitted, chosen)
            }
        }
    }

    fn push_mapping(
        &mut self,
        mut umr: Request<Umr, ()>,
        (key, mapping): (&UmrKey, &Mapping),
        mut admitted: Admitted<'_>,
        chosen: Chosen,
    ) -> Result<(), PostError> {
        umr = umr.access(mapping.access());
        if key.psvs().is_some() {
            // With every mapping, as the last one that carried the count may have failed.
            umr = umr.without_signatures().after_signature_errors(admitted.signature_errors());
        }
        let (translations, len) = (mapping.translations(), mapping.memory_len() as u64);
        let inline = umr.translating(Bytes(translations), len);
        let Some((signatures, [memory_psv, wire_psv])) = mapping.signatures().zip(key.psvs()) else {
            if inline.max_units() > self.max_units()
                && let Some(list) = admitted.store_list(translations).map_err(PostError::Key)?
            {
                return self.push_last(umr.pointing_at(list, len), admitted, chosen);
            }
            return self.push_last(inline, admitted, chosen);
        };

        let format = signatures.format(memory_psv, wire_psv);
        let signed = inline.signatures(&format);
        let sides = [(memory_psv, signatures.memory), (wire_psv, signatures.wire)];
        let mut starts = sides.into_iter().filter_map(|(psv, side)| Some(Request::set_psv(psv, &side?)));
        self.check_room(blocks_of(signed.max_units()) + starts.clone().count())?;
        let Some(last) = starts.next_back() else { return self.push_last(signed, admitted, chosen) };
        self.push_leading(signed)?;
        starts.try_for_each(|start| self.push_leading(start))?;
        self.push_last(last, admitted, chosen)
    }

    /// Writes a WQE that is not its request's last.
    fn push_leading(&mut self, wqe: Request<impl Segments, impl Segments>) -> Result<(), PostError> {
        self.push_wqe(wqe.unsignalled(), (CompletionKind::KeyChange, Signal::Leading), || Held::NOTHING)
    }

    fn push_last(
        &mut self,
        wqe: Request<impl Segments, impl Segments>,
        admitted: Admitted<'_>,
        Chosen { tag, options }: Chosen,
    ) -> Result<(), PostError> {
        let signal = Signal::of(options);
        let wqe = wqe.tag(tag).signalled(signal == Signal::Yes);
        self.push_wqe(wqe, (CompletionKind::KeyChange, signal), || admitted.posted().into())
    }
}

impl UmrKeyBuilder<'_> {
    /// Lets it take [mappings with signatures](Mapping::with_signatures), and limits it to 16 entries. A failed check
    /// makes a CQE of its own, so the key takes one place of `cq`. While it has signatures, only work queues that
    /// complete there take its ranges.
    ///
    /// # Errors
    /// `Exhausted` if `cq` has no room, and `InvalidInput` if it is of another device.
    #[doc(alias = "MLX5DV_MKEY_INIT_ATTR_FLAGS_BLOCK_SIGNATURE")]
    pub fn signatures(mut self, cq: &mut CompletionQueue) -> Result<Self> {
        self.pd.device().check_same(cq.device(), "the completion queue")?;
        if cq.free_capacity() == 0 {
            let message = "the completion queue has no room for the signature errors of another key";
            return Err(Error::new(ErrorKind::Exhausted, message)
                .with_advice(format_args!("make it larger than {}", cq.capacity())));
        }
        self.reservation = Some(cq.signed_keys.clone());
        Ok(self.raw_signatures())
    }
}
