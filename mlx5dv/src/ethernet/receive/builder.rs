//! Creates receive queues through DevX.

use std::ops::RangeInclusive;
use std::sync::Arc;

use devx_cmds::caps::Feature;
use prm_layouts::ids::Qpn;
use prm_layouts::ifc::{Cqc, CreateRqIn};
use prm_layouts::values::{CompressionLayout, MiniCqeFormat, WqState, WqType};
use prm_layouts::wqe::UNIT;

use super::buffers::Buffers;
use super::{DropCounter, ReceiveQueue, WorkQueue};
use crate::backend::Owner;
use crate::device::{Object, timestamp_format};
use crate::error::{Error, Result};
use crate::ethernet::Compression;
use crate::ethernet::mtu::FCS_BYTES;
use crate::ethernet::raw::{FrameRing, FrameRingParts};
use crate::memory::Pd;
use crate::raw::ring_memory::{MAX_SLOTS, RingMemory, log_size};
use crate::raw::{Cq, CqBuilder, ReceiveRingParts};
use crate::values::Access;

/// An Ethernet function has one port.
const PORT: u8 = 1;

/// How a striding queue divides each buffer. A frame takes as many strides in a row as it needs, so small frames
/// lie close together and one WQE serves many.
#[doc(alias("mlx5dv_striding_rq_init_attr", "MPRQ"))]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Strides {
    /// The bytes of a stride: a power of two from 64 to 8192.
    #[doc(alias = "single_stride_log_num_of_bytes")]
    pub bytes: usize,
    /// The strides of a buffer: a power of two from 8 to 16,384, that together have 16 KiB or more.
    #[doc(alias = "single_wqe_log_num_of_strides")]
    pub count: usize,
}

impl Default for Strides {
    /// 128 KiB in strides of 256 bytes, which every adapter with striding takes.
    fn default() -> Self {
        Self { bytes: 256, count: Self::LEAST_UNEXTENDED }
    }
}

impl Strides {
    /// Fewer need the capability `ext_stride_num_range`.
    const LEAST_UNEXTENDED: usize = 512;

    /// A stride is at least one of the host's cache lines, which Linux's `mlx5e` calls a rule of the hardware.
    fn filling_cache_line(self, is_long: bool) -> Result<Self> {
        let message =
            "this host's cache lines have 128 bytes, so its strides cannot have 64 (cache_line_128byte)";
        if is_long && self.bytes < 128 { Err(Error::unsupported(message)) } else { Ok(self) }
    }

    /// The limits are those of Linux's `mlx5e` and of DPDK, but for the most strides, on which polling relies.
    pub(in crate::ethernet) fn checked(self) -> Result<Self> {
        let fits =
            |value: usize, limits: RangeInclusive<usize>| value.is_power_of_two() && limits.contains(&value);
        let Self { bytes, count } = self;
        if fits(bytes, 64..=8192) && fits(count, 8..=1 << 14) && bytes * count >= 16 << 10 {
            return Ok(self);
        }
        Err(Error::invalid(format!(
            "a buffer cannot have {count} strides of {bytes} bytes: it takes 8 to 16,384 strides of 64 to 8192 \
             bytes, both powers of two, and 16 KiB or more in all"
        )))
    }
}

/// Makes a receive queue, safe or raw.
#[doc(alias("ibv_wq_init_attr", "mlx5dv_wq_init_attr"))]
#[derive(Clone, Debug)]
#[must_use]
pub struct ReceiveBuilder<'a> {
    pd: &'a Pd,
    buffers: Option<usize>,
    spare_buffers: Option<usize>,
    buffer_bytes: Option<usize>,
    scatter_entries: usize,
    strides: Option<Strides>,
    compression: Compression,
    strip_vlan: bool,
    keep_fcs: bool,
    pad_end: bool,
    drop_counter: Option<&'a DropCounter>,
}

impl<'a> ReceiveBuilder<'a> {
    const LEAST_DEFAULT_BYTES: usize = 2048;

    /// A queue of 512 buffers for the port's longest frame, which leaves frames as they are.
    pub fn new(pd: &'a Pd) -> Self {
        Self {
            pd,
            buffers: None,
            spare_buffers: None,
            buffer_bytes: None,
            scatter_entries: 1,
            strides: None,
            compression: Compression::Off,
            strip_vlan: false,
            keep_fcs: false,
            pad_end: false,
            drop_counter: None,
        }
    }

    /// The buffers that can be posted, which are rounded up to a power of two: 512, or 8 with striding.
    pub fn buffers(self, buffers: usize) -> Self {
        Self { buffers: Some(buffers), ..self }
    }

    /// The buffers that a safe queue has besides, to post while [packets](super::Packet) hold others. There are
    /// as many again by default.
    pub fn spare_buffers(self, spare_buffers: usize) -> Self {
        Self { spare_buffers: Some(spare_buffers), ..self }
    }

    /// The longest frame that a safe queue without striding takes, from 64 to 65,535 bytes. By default
    /// that is the [port's longest](crate::Device::max_frame_len) with its FCS, and 2048 at least.
    pub fn buffer_bytes(self, buffer_bytes: usize) -> Self {
        Self { buffer_bytes: Some(buffer_bytes), ..self }
    }

    /// The entries that a raw queue without striding can scatter one frame over.
    pub fn scatter_entries(self, scatter_entries: usize) -> Self {
        Self { scatter_entries, ..self }
    }

    /// Lets many frames share each buffer.
    #[doc(alias = "MLX5DV_WQ_INIT_ATTR_MASK_STRIDING_RQ")]
    pub fn striding(self, strides: impl Into<Option<Strides>>) -> Self {
        Self { strides: strides.into(), ..self }
    }

    /// Lets the adapter compress completions.
    pub fn compression(self, compression: Compression) -> Self {
        Self { compression, ..self }
    }

    /// Moves a frame's VLAN tag to its [details](crate::ethernet::Details::vlan).
    #[doc(alias = "IBV_WQ_FLAGS_CVLAN_STRIPPING")]
    pub fn strip_vlan(self, strip_vlan: bool) -> Self {
        Self { strip_vlan, ..self }
    }

    /// Leaves the 4-byte FCS at the end of each frame.
    #[doc(alias = "IBV_WQ_FLAGS_SCATTER_FCS")]
    pub fn keep_fcs(self, keep_fcs: bool) -> Self {
        Self { keep_fcs, ..self }
    }

    /// Lets the adapter write on to the end of a frame's last cache line, which some hosts take faster.
    #[doc(alias = "IBV_WQ_FLAGS_PCI_WRITE_END_PADDING")]
    pub fn pad_end(self, pad_end: bool) -> Self {
        Self { pad_end, ..self }
    }

    /// Counts the frames that find no buffer there, in place of the port's `hw_counters/out_of_buffer`.
    pub fn drop_counter(self, counter: impl Into<Option<&'a DropCounter>>) -> Self {
        Self { drop_counter: counter.into(), ..self }
    }

    /// Creates a safe queue with its buffers, ready to receive.
    ///
    /// # Errors
    /// - `InvalidInput`: a size is out of range, striding is combined with scattering, or the counter is of another
    ///   device.
    /// - `Unsupported`: the adapter has no raw Ethernet, or lacks a feature that was asked for.
    /// - `Exhausted`, `Command`: memory or the adapter's queues have run out, or firmware refuses.
    #[doc(alias("ibv_create_wq", "mlx5dv_create_wq", "CREATE_RQ"))]
    pub fn create(&self) -> Result<ReceiveQueue> {
        let slots = 1 << self.check()?;
        let bytes = match (self.strides, self.buffer_bytes) {
            // That is 16 KiB at least, and a frame spans strides, so it fits at any MTU.
            (Some(strides), _) => strides.bytes * strides.count,
            (None, None) => (self.pd.device().max_frame_len()? + FCS_BYTES).max(Self::LEAST_DEFAULT_BYTES),
            (None, Some(bytes @ 64..=0xffff)) => bytes,
            (None, Some(bytes)) => {
                return Err(Error::invalid(format!(
                    "a buffer for frames has 64 to 65,535 bytes, not {bytes}"
                )));
            }
        };
        let buffers =
            Buffers::new(self.pd, slots, self.spare_buffers.unwrap_or(slots), bytes, self.strides.is_some())?;
        let (queue, ring) = self.create_over(buffers.memory())?;
        // SAFETY: the ring is new, and has that many slots.
        Ok(unsafe { ReceiveQueue::start(queue, ring, buffers) })
    }

    /// Creates a raw queue, ready but with no buffer posted.
    ///
    /// # Errors
    /// As for [`create`](Self::create).
    pub fn create_raw(&self) -> Result<(WorkQueue, FrameRing)> {
        self.create_over(())
    }

    /// Checks the options against the capabilities, and returns the logarithm of the number of WQEs.
    fn check(&self) -> Result<u8> {
        let device = self.pd.device();
        let (caps, offloads) = (device.caps().general(), device.offloads()?);
        device.check_feature_if(self.strip_vlan, Feature::VlanStripping)?;
        device.require(self.keep_fcs, offloads.scatter_fcs(), "keeping the FCS", "scatter_fcs")?;
        device.require(self.pad_end, caps.end_pad(), "end padding", "end_pad")?;
        let (compresses, enhanced) =
            (self.compression != Compression::Off, self.compression == Compression::Enhanced);
        device.check_feature_if(compresses, Feature::CqeCompression)?;
        let offered = caps.enhanced_cqe_compression();
        device.require(enhanced, offered, "enhanced CQE compression", "enhanced_cqe_compression")?;
        if let Some(strides) = self.strides {
            // `log_max_stride_sz_rq` is about WQEs, and does not limit their size.
            let Strides { count, .. } = strides.checked()?.filling_cache_line(caps.cache_line_128byte())?;
            device.check_feature(Feature::StridingRq)?;
            let few = count < Strides::LEAST_UNEXTENDED;
            device.require(
                few,
                caps.ext_stride_num_range(),
                "fewer than 512 strides",
                "ext_stride_num_range",
            )?;
            if self.scatter_entries != 1 {
                return Err(Error::invalid("a striding queue cannot scatter a frame over several entries"));
            }
        }
        if let Some(counter) = self.drop_counter {
            device.check_same(counter.0.device(), "the drop counter")?;
        }
        let buffers = self.buffers.unwrap_or(if self.strides.is_some() { 8 } else { 512 });
        log_size("receive buffers", buffers, MAX_SLOTS.min(1 << caps.log_max_wq_sz()), "log_max_wq_sz")
    }

    fn create_cq(&self, log_slots: u8) -> Result<(Cq, crate::raw::CompletionRingParts)> {
        // A compressed block is given back whole, and its first buffers may be filled again before that.
        let factor = if self.compression == Compression::Off { 1 } else { 2 };
        let slots = (factor * self.strides.map_or(1, |strides| strides.count)) << log_slots;
        let compress = |context: &mut Cqc| {
            let layout = match self.compression {
                Compression::Off => return Ok(()),
                Compression::Basic => CompressionLayout::BASIC,
                Compression::Enhanced => CompressionLayout::ENHANCED,
            };
            context.set_cqe_comp_en(true).set_cqe_compression_layout(layout)?;
            Ok(context.set_mini_cqe_res_format(MiniCqeFormat::HASH).map(drop)?)
        };
        // SAFETY: the ring's size and place stay, and the `CompletionRing` is not polled.
        let (cq, ring) = unsafe { CqBuilder::new(self.pd.device(), slots).hook(compress) }.create()?;
        Ok((cq, ring.parts()))
    }

    /// `memory` is kept for as long as the adapter may write to it.
    fn create_over(&self, memory: impl Send + Sync + 'static) -> Result<(WorkQueue, FrameRing)> {
        let (device, log_slots) = (self.pd.device(), self.check()?);
        let caps = device.caps().general();
        let entries = if self.strides.is_some() { 2 } else { self.scatter_entries };
        let stride = UNIT
            << log_size(
                "entries for a receive",
                entries,
                usize::from(caps.max_wqe_sz_rq()) / UNIT,
                "max_wqe_sz_rq",
            )?;
        let (cq, completions) = self.create_cq(log_slots)?;
        let rings = RingMemory::new(device, stride << log_slots, Access::empty(), None)?;
        let receive =
            ReceiveRingParts { ring: rings.at(0), slots: 1 << log_slots, stride, record: rings.record() };
        let parts =
            FrameRingParts { receive, completions, strides: self.strides, compression: self.compression };
        // SAFETY: both rings are new, and the queue that the result will hold keeps them.
        let ring = unsafe { FrameRing::from_raw_parts(parts)? };

        let mut command = CreateRqIn::default();
        let context = command.ctx_mut();
        context
            .set_cqn(cq.number())
            .set_flush_in_error_en(true)
            .set_ts_format(timestamp_format(caps.rq_ts_format()))?;
        context.set_vsd(!self.strip_vlan).set_scatter_fcs(self.keep_fcs);
        context.set_counter_set_id(device.counter_set_id(PORT, self.drop_counter.map(|counter| &counter.0)));
        let wq = context.wq_mut();
        rings.describe_wq(wq, self.pd, log_slots, stride)?;
        wq.set_end_padding_mode(self.pad_end.into())?;
        if let Some(Strides { bytes, count }) = self.strides {
            wq.set_wq_type(WqType::CYCLIC_STRIDING)?.set_strides(bytes.ilog2() as u8, count.ilog2() as u8)?;
        }

        // SAFETY: the queue keeps its own memory, and writes to other memory only as its WQEs say.
        let (mut object, reply) = unsafe { Object::create(device, command)? };
        object.keep_alive((cq.clone(), rings.umem, memory, self.pd.clone(), self.drop_counter.cloned()));
        let queue = WorkQueue { object: Arc::new(object), number: Qpn::new(reply.rqn())?, cq };
        // SAFETY: the ring is unused.
        unsafe { queue.set_state(WqState::RDY)? };
        Ok((queue.clone(), ring.owned_by(Owner::new(queue))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_smallest_stride_needs_short_cache_lines() {
        let fits = |bytes, is_long| Strides { bytes, count: 512 }.filling_cache_line(is_long).is_ok();
        assert_eq!([fits(64, false), fits(64, true), fits(128, true)], [true, false, true]);
    }
}
