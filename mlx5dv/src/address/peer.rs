//! The destination of UD and DC requests, in the form that their WQEs carry.

use std::fmt;

use prm_layouts::ids::Qpn;
use prm_layouts::wqe::AddressVector;

use super::path;
use crate::address::{Endpoint, PathOptions};
use crate::device::LocalAddress;
use crate::error::{Error, Result};
use crate::memory::Pd;

/// The key that a datagram must carry for a UD queue pair to take it. It keeps programs apart, and is no secret.
#[doc(alias("remote_qkey", "Q_Key"))]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct QKey(u32);

impl QKey {
    /// The Q_Key with this value.
    ///
    /// # Errors
    /// `InvalidInput` if the top bit is set: those keys are privileged, and a WQE cannot name one.
    pub fn new(key: u32) -> Result<Self> {
        if key.leading_ones() > 0 {
            return Err(Error::invalid(format!(
                "the Q_Key {key:#x} has its top bit set, which is privileged"
            )));
        }
        Ok(Self(key))
    }

    /// The key as a number.
    pub fn get(self) -> u32 {
        self.0
    }
}

/// 0x11111111, which `ibv_ud_pingpong` and perftest use too.
impl Default for QKey {
    fn default() -> Self {
        Self(0x1111_1111)
    }
}

/// The access key that a request must carry for a DC target to take it.
#[doc(alias("dct_access_key", "remote_dc_key"))]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DcKey(pub u64);

/// The key of a [`Peer`], which says its transport: [`QKey`] for UD and [`DcKey`] for DC.
pub trait PeerKey: Copy + sealed::Key {}

impl PeerKey for QKey {}
impl PeerKey for DcKey {}

mod sealed {
    use super::{AddressVector, DcKey, QKey};

    pub trait Key {
        fn put(self, vector: &mut AddressVector);
    }

    impl Key for QKey {
        fn put(self, vector: &mut AddressVector) {
            vector.set_dc_key(0).set_qkey(self.0);
        }
    }

    impl Key for DcKey {
        fn put(self, vector: &mut AddressVector) {
            vector.set_dc_key(self.0);
        }
    }
}

/// Where a UD or DC request goes, like an `ibv_ah` with a QP number: an [`Endpoint`] and its key, resolved once into
/// the adapter's address vector.
///
/// It is 48 plain bytes and holds nothing in the kernel, so it can be copied and shared at will, and used with
/// any queue of its transport on the port that resolved it.
#[doc(alias("ibv_ah", "ah", "mlx5_wqe_av", "AV"))]
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C, align(16))] // Copied to a WQE a unit at a time.
pub struct Peer<K> {
    vector: AddressVector,
    key: std::marker::PhantomData<K>,
}

impl<K: PeerKey> Peer<K> {
    /// Finds the way from `local` to `endpoint`. On Ethernet the kernel may have to ask the network for a MAC
    /// address, which blocks.
    ///
    /// # Errors
    /// - `InvalidInput`: an option is out of range, or the endpoint lacks the GID or LID that the port needs, or is of
    ///   another IP family.
    /// - `TimedOut`, `System`: the kernel finds no route to it, or no MAC address.
    #[doc(alias = "ibv_create_ah")]
    pub fn resolve(
        pd: &Pd,
        local: &LocalAddress,
        endpoint: &Endpoint,
        key: K,
        options: &PathOptions,
    ) -> Result<Self> {
        let vector = path::resolve(pd, &path::route(local, endpoint, options)?)?;
        Ok(Self::from_vector(vector, endpoint.qpn, key))
    }

    /// Completes a vector from elsewhere, such as that of an `ibv_ah`.
    pub fn from_vector(mut vector: AddressVector, qpn: Qpn, key: K) -> Self {
        key.put(vector.set_dqp_dct(qpn).set_ext(true));
        Self { vector, key: std::marker::PhantomData }
    }

    /// Another queue pair or target behind the same port, with no new resolution.
    #[must_use]
    pub fn neighbour(&self, qpn: Qpn, key: K) -> Self {
        Self::from_vector(self.vector, qpn, key)
    }

    /// The number of its queue pair or target.
    pub fn qpn(&self) -> Qpn {
        self.vector.dqp_dct()
    }

    /// What its WQEs carry.
    pub fn vector(&self) -> &AddressVector {
        &self.vector
    }
}

// The vector holds the access key, which does not belong in a log.
impl<K> fmt::Debug for Peer<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Peer");
        fields.field("gid", &crate::values::Gid(*self.vector.rgid())).field("qpn", &self.vector.dqp_dct());
        fields.finish_non_exhaustive()
    }
}
