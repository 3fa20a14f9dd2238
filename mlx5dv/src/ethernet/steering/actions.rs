//! What a flow does with a frame besides leading it somewhere: tagging and counting.

use std::num::NonZeroU32;
use std::sync::Arc;

use devx_cmds::Request;
use devx_cmds::caps::{Capabilities, Page};
use prm_layouts::ifc::{AllocFlowCounterIn, FlowTableNicCap, QueryFlowCounterIn};

use crate::device::{Device, Object};
use crate::error::{Error, Result};

/// A number that a flow gives its frames, and that [comes with each](crate::ethernet::Details::flow_tag).
#[doc(alias("ibv_flow_spec_action_tag", "MLX5DV_FLOW_ACTION_TAG", "mark"))]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FlowTag(NonZeroU32);

impl FlowTag {
    const LARGEST: u32 = 0xff_ffff;

    /// The tag of this number.
    ///
    /// # Errors
    /// `InvalidInput` for 0, which stands for none, and for more than 24 bits.
    pub fn new(number: u32) -> Result<Self> {
        Self::of(number).filter(|_| number <= Self::LARGEST).ok_or_else(|| {
            Error::invalid(format!("a flow's tag is 1 to {:#x}, not {number:#x}", Self::LARGEST))
        })
    }

    /// The tag in a CQE's field.
    #[inline(always)]
    pub(in crate::ethernet) fn of(number: u32) -> Option<Self> {
        NonZeroU32::new(number).map(Self)
    }

    /// The tag as a number.
    #[inline]
    pub fn get(self) -> u32 {
        self.0.get()
    }
}

/// What a [`FlowCounter`] has counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FlowCounts {
    /// The frames that matched, whether or not a queue had room for them.
    #[doc(alias = "IBV_COUNTER_PACKETS")]
    pub packets: u64,
    /// Their bytes.
    #[doc(alias("IBV_COUNTER_BYTES", "octets"))]
    pub bytes: u64,
}

/// Counts the frames of any number of flows. Clones share it.
#[doc(alias("ibv_counters", "ibv_flow_spec_counter_action", "MLX5DV_FLOW_ACTION_COUNTERS_DEVX"))]
#[derive(Clone, Debug)]
pub struct FlowCounter {
    pub(super) object: Arc<Object>,
    id: u32,
}

impl FlowCounter {
    /// Allocates a counter, which starts at zero.
    ///
    /// # Errors
    /// `Unsupported` if the adapter has no raw Ethernet or its flows cannot count, and otherwise as for
    /// [`Object::create`].
    #[doc(alias("ibv_create_counters", "ALLOC_FLOW_COUNTER"))]
    pub fn new(device: &Device) -> Result<Self> {
        device.offloads()?;
        let caps = Capabilities::query(device, &[Page::FlowTable])?;
        let tables = caps.current::<FlowTableNicCap>(Page::FlowTable);
        let is_offered = tables.is_some_and(|it| it.flow_table_properties_nic_receive().flow_counter());
        device.require(
            true,
            is_offered,
            "flow counters",
            "flow_table_properties_nic_receive.flow_counter",
        )?;
        // SAFETY: a counter names no memory.
        let (object, reply) = unsafe { Object::create(device, AllocFlowCounterIn::default())? };
        Ok(Self { object: Arc::new(object), id: reply.flow_counter_id() })
    }

    /// The counts so far. It takes a firmware command.
    ///
    /// # Errors
    /// `Command` if firmware or the kernel refuses.
    #[doc(alias("ibv_read_counters", "QUERY_FLOW_COUNTER"))]
    pub fn read(&self) -> Result<FlowCounts> {
        let query = Request::new(*QueryFlowCounterIn::default().set_flow_counter_id(self.id));
        let counted =
            self.object.query(query.with_reply_list(1))?.list().first().copied().unwrap_or_default();
        Ok(FlowCounts { packets: counted.packets(), bytes: counted.octets() })
    }
}

/// What a [flow](super::Flow::with_actions) does with its frames on their way to a TIR. The default is nothing.
#[doc(alias = "mlx5dv_flow_action_attr")]
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct FlowActions<'a> {
    pub(super) tag: Option<FlowTag>,
    pub(super) counter: Option<&'a FlowCounter>,
}

impl<'a> FlowActions<'a> {
    /// Gives them a tag.
    pub fn tag(self, tag: impl Into<Option<FlowTag>>) -> Self {
        Self { tag: tag.into(), ..self }
    }

    /// Counts them.
    pub fn count(self, counter: impl Into<Option<&'a FlowCounter>>) -> Self {
        Self { counter: counter.into(), ..self }
    }
}
