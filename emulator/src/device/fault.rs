//! Why a work request fails.

use prm_layouts::ids::MemoryKey;
use prm_layouts::values::CqeSyndrome;

use super::BusError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fault {
    pub(crate) syndrome: CqeSyndrome,
    pub(crate) reason: &'static str,
    /// If the driver can mend it by bringing a page in, that page.
    pub(crate) absent: Option<AbsentPage>,
}

/// An address that has no page yet, under the key whose translations lack it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AbsentPage {
    pub(crate) key: MemoryKey,
    pub(crate) address: u64,
}

impl Fault {
    pub(crate) const FLUSHED: Self = Self::new(CqeSyndrome::WR_FLUSH_ERR, "the queue is in error");

    pub(crate) const fn new(syndrome: CqeSyndrome, reason: &'static str) -> Self {
        Self { syndrome, reason, absent: None }
    }

    /// The WQE makes no sense.
    pub(crate) const fn operation(reason: &'static str) -> Self {
        Self::new(CqeSyndrome::LOCAL_QP_OP_ERR, reason)
    }

    pub(crate) const fn length(reason: &'static str) -> Self {
        Self::new(CqeSyndrome::LOCAL_LENGTH_ERR, reason)
    }

    pub(crate) const fn protection(reason: &'static str) -> Self {
        Self::new(CqeSyndrome::LOCAL_PROT_ERR, reason)
    }

    pub(crate) const fn absent(key: MemoryKey, address: u64) -> Self {
        let fault =
            Self::protection("the memory key's page is not present, and this queue cannot wait for it");
        Self { absent: Some(AbsentPage { key, address }), ..fault }
    }

    /// The vendor syndrome that real adapters are seen to give with this syndrome, or 0.
    pub(crate) fn vendor_syndrome(self) -> u8 {
        match self.syndrome {
            CqeSyndrome::LOCAL_QP_OP_ERR => 0x68,
            CqeSyndrome::WR_FLUSH_ERR => 0xf9,
            CqeSyndrome::MW_BIND_ERR => 0x78,
            CqeSyndrome::REMOTE_INVAL_REQ_ERR => 0x8a,
            CqeSyndrome::REMOTE_ACCESS_ERR => 0x88,
            CqeSyndrome::REMOTE_OP_ERR => 0x89,
            CqeSyndrome::TRANSPORT_RETRY_EXC_ERR => 0x81,
            CqeSyndrome::RNR_RETRY_EXC_ERR => 0x87,
            // UCX knows this one as a message that was given up for its PSNs.
            CqeSyndrome::REMOTE_ABORTED_ERR => 0x99,
            _ => 0,
        }
    }
}

impl From<BusError> for Fault {
    fn from(_: BusError) -> Self {
        Self::protection("the host refused an access to memory that is not registered for it")
    }
}
