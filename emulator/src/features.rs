//! The features that a profile or the option `without` can take from an adapter.

use prm_layouts::FieldError;

use crate::description::Description;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Feature {
    Crc32c,
    CrossChannel,
    DmaMemcpy,
    IgnoreOverrun,
    Interleaved,
    Ksm,
    NoRecord,
    Signature,
    Tso,
    UdpPort,
    WideAtomics,
}

/// Declares the features' names once, for parsing and for the message that lists them.
macro_rules! names {
    ($($name:literal $feature:ident),*) => {
        const NAMES: &[(&str, Feature)] = &[$(($name, Feature::$feature)),*];
        pub(crate) const EXPECTED: &str = concat!("features joined by +, of these:" $(, " ", $name)*);
    };
}

names! {
    "crc32c" Crc32c, "cross-channel" CrossChannel, "dma-memcpy" DmaMemcpy, "ignore-overrun" IgnoreOverrun,
    "interleaved" Interleaved, "ksm" Ksm, "no-record" NoRecord, "signature" Signature, "tso" Tso,
    "udp-port" UdpPort, "wide-atomics" WideAtomics
}

impl Feature {
    /// Reads names that are joined by `+`.
    pub(crate) fn parse_list(text: &str) -> Option<Vec<Self>> {
        let find = |word: &str| NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(word.trim()));
        text.split('+').map(|word| find(word).map(|&(_, feature)| feature)).collect()
    }

    /// Clears its capabilities, so that it is neither advertised nor carried out.
    pub(crate) fn remove_from(self, adapter: &mut Description) -> Result<(), FieldError> {
        let Description { general, general_2, atomic, offloads, .. } = adapter;
        match self {
            Self::Crc32c => _ = general.set_sig_crc32c(false),
            Self::CrossChannel => _ = general.set_cd(false),
            Self::DmaMemcpy => _ = general.set_dma_mmo_qp(false).set_log_dma_mmo_max_size(0)?,
            Self::IgnoreOverrun => _ = general.set_cq_oi(false),
            Self::Interleaved => _ = general.set_repeated_block_disabled(true),
            Self::Ksm => _ = general.set_fixed_buffer_size(false),
            Self::NoRecord => {
                general_2.set_send_dbr_mode_no_dbr_ext(false).set_log_max_send_dbr_less_qp_sq(0)?;
            }
            Self::Signature => {
                general.set_sho(false).set_sigerr_cqe(false).set_sigerr_domain_and_sig_type(false);
                general.set_sig_block_4048(false).set_sig_crc32c(false).set_drain_sigerr(false);
            }
            Self::Tso => _ = offloads.set_max_lso_cap(0)?,
            Self::UdpPort => _ = general.set_rts2rts_qp_udp_sport(false),
            Self::WideAtomics => {
                // Bit n stands for 2^n bytes, so a size is its own mask.
                let narrow = (size_of::<u32>() | size_of::<u64>()) as u16;
                let (qp, dc) = (atomic.atomic_size_qp(), atomic.atomic_size_dc());
                atomic.set_atomic_size_qp(qp & narrow).set_atomic_size_dc(dc & narrow);
            }
        }
        Ok(())
    }
}
