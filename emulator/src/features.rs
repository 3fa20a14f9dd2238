//! The features that an adapter may lack. One that it lacks is neither advertised nor carried out.

use crate::config::Profile;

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

/// All features, less some.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Features {
    lacking: u16,
}

impl Features {
    /// All but those that `text` names.
    pub(crate) fn parse_lacking(text: &str) -> Option<Self> {
        text.split('+').try_fold(Self::default(), |features, word| {
            let (_, feature) = NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(word.trim()))?;
            Some(features.without(*feature))
        })
    }

    /// Those of them that `profile` has.
    pub(crate) fn of(self, profile: Profile) -> Self {
        match profile {
            Profile::Cx7 => self,
            Profile::Cx6Dx => self.without(Feature::NoRecord),
            Profile::Cx5 => self.without(Feature::NoRecord).without(Feature::DmaMemcpy),
        }
    }

    fn without(self, feature: Feature) -> Self {
        Self { lacking: self.lacking | 1 << feature as u8 }
    }

    pub(crate) fn has(self, feature: Feature) -> bool {
        self.lacking & 1 << feature as u8 == 0
    }
}
