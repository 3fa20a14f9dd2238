//! The target of dynamic connections.

use prm_layouts::ids::Qpn;
use prm_layouts::ifc::Dctc;

use super::QueueBuilder;
use crate::address::{ConnectOptions, DcKey, Endpoint};
use crate::device::LocalAddress;
use crate::error::Result;
use crate::memory::Pd;
use crate::queue::{CompletionQueue, SharedQueue, SrqHandle, SrqUser};
use crate::raw;

/// A DC target (DCT), which serves every [initiator](super::DcInitiator) that knows its key. Messages take their
/// receives from a shared queue.
///
/// An initiator's failure leaves it as it was. If one falls silent in the middle of a message, that receive fails as
/// aborted. Keep the target's completion queue: [dropping that](CompletionQueue#dropping) stops it.
#[doc(alias = "DCT")]
#[derive(Debug)]
pub struct DcTarget {
    pub(crate) dct: SrqUser<raw::Dct>,
    endpoint: Endpoint,
    local: LocalAddress,
}

impl DcTarget {
    /// A target that allows all that a region's key does. [`builder`](Self::builder) has the choices.
    ///
    /// # Errors
    /// As for [`DcTargetBuilder::create`](DcTargetBuilder#method.create).
    #[doc(alias("mlx5dv_create_qp", "CREATE_DCT"))]
    pub fn new(pd: &Pd, cq: &mut CompletionQueue, receives: &SharedQueue, key: DcKey) -> Result<Self> {
        Self::builder(pd, receives, key).create(cq)
    }

    /// Starts to describe a target.
    pub fn builder<'a>(pd: &'a Pd, receives: &SharedQueue, key: DcKey) -> DcTargetBuilder<'a> {
        QueueBuilder::new(
            pd,
            Dct { receives: receives.handle().clone(), key, options: ConnectOptions::default() },
        )
    }

    /// What an initiator needs to reach it, besides the key.
    pub fn endpoint(&self) -> Endpoint {
        self.endpoint
    }

    /// Its number.
    #[doc(alias("dctn", "remote_dctn"))]
    pub fn number(&self) -> Qpn {
        self.endpoint.qpn
    }

    /// The port and GID that it answers from, and why.
    pub fn local_address(&self) -> &LocalAddress {
        &self.local
    }

    /// Its context as firmware has it now, with the count of requests that had a wrong key.
    ///
    /// # Errors
    /// `Command` if firmware or the kernel refuses, and `InvalidInput` if it has been
    /// [stopped](CompletionQueue#dropping).
    #[doc(alias = "QUERY_DCT")]
    pub fn query(&self) -> Result<Dctc> {
        self.dct.with(raw::Dct::query)
    }

    /// Asks for one [event](crate::EventKind::KeyViolation) when a request comes with a wrong key.
    ///
    /// # Errors
    /// As for [`query`](Self::query).
    #[doc(alias = "ARM_DCT_FOR_KEY_VIOLATION")]
    pub fn arm_key_violation(&self) -> Result<()> {
        self.dct.with(raw::Dct::arm_key_violation)
    }
}

/// Makes a [`DcTarget`].
pub type DcTargetBuilder<'a> = QueueBuilder<'a, Dct>;

/// The other end of dynamic connections: what a [`DcTargetBuilder`] makes.
#[doc(alias = "MLX5DV_DCTYPE_DCT")]
#[derive(Clone, Debug)]
pub struct Dct {
    receives: SrqHandle,
    key: DcKey,
    options: ConnectOptions,
}

impl DcTargetBuilder<'_> {
    /// Takes the path, `max_mtu`, `min_rnr_timer` and `remote_access` from `options`.
    pub fn options(mut self, options: &ConnectOptions) -> Self {
        self.transport.options = *options;
        self
    }

    /// Creates the target, which serves at once. `cq` needs room for the shared queue.
    ///
    /// # Errors
    /// As for [`raw::DctBuilder::create`]; `Exhausted` also if `cq` lacks that room.
    pub fn create(&self, cq: &mut CompletionQueue) -> Result<DcTarget> {
        let Dct { receives, key, options } = &self.transport;
        let dct = cq.create_dct(self.pd, (receives, *key), &self.options, options)?;
        let (endpoint, local) = dct.with(|dct| Ok((dct.endpoint(), dct.local_address().clone())))?;
        Ok(DcTarget { dct, endpoint, local })
    }
}
