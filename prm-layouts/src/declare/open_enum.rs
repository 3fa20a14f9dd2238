//! The macros that give values their names.

/// Declares enumerations that keep values they do not know, because firmware sends such values.
macro_rules! open_enums {
    ($(
        $(#[$meta:meta])*
        $Type:ident: $Raw:ty {$(
            $(#[$value_meta:meta])*
            $NAME:ident = $value:literal,
        )*}
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $Type(pub $Raw);

        impl $Type {
            $(
                $(#[$value_meta])*
                #[doc = concat!("\n\nThe value ", stringify!($value), ".")]
                pub const $NAME: Self = Self($value);
            )*

            /// Every value that has a name.
            pub const KNOWN: &'static [Self] = &[$(Self::$NAME),*];

            /// The constant's name, if this value has one.
            pub fn name(self) -> Option<&'static str> {
                $crate::reflect::name_of(<Self as $crate::declare::field::FieldValue>::NAMES, self.0.into())
            }

            /// The value with this name, in either case.
            pub fn from_name(name: &str) -> Option<Self> {
                let named = |value: &Self| value.name().is_some_and(|known| known.eq_ignore_ascii_case(name));
                Self::KNOWN.iter().copied().find(named)
            }

            /// The value as a number.
            #[inline]
            pub const fn into_bits(self) -> $Raw {
                self.0
            }

            /// The value of a number, known or not.
            #[inline]
            pub const fn from_bits(bits: $Raw) -> Self {
                Self(bits)
            }
        }

        impl $crate::declare::field::FieldValue for $Type {
            const WIDTH: usize = <$Raw>::BITS as usize;
            const NAMES: &'static [(u64, &'static str)] =
                &[$(($value, $crate::declare::field::prm_name(stringify!($NAME)))),*];

            #[inline]
            fn from_raw(raw: u64) -> Self {
                Self(raw as $Raw)
            }

            #[inline]
            fn into_raw(self) -> u64 {
                self.0.into()
            }
        }

        impl core::fmt::Display for $Type {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                match self.name() {
                    Some(name) => f.pad(name),
                    None => write!(f, "{:#x}", self.0),
                }
            }
        }

        impl core::fmt::Debug for $Type {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                core::fmt::Display::fmt(self, f)
            }
        }
    )*};
}

/// Declares the bits of masks, each mask in a module of its own.
macro_rules! masks {
    ($(
        $(#[$meta:meta])*
        $mask:ident: $Raw:ty {$(
            $(#[$bit_meta:meta])*
            $NAME:ident = $bit:literal,
        )*}
    )*) => {$(
        $(#[$meta])*
        pub mod $mask {
            $($(#[$bit_meta])* pub const $NAME: $Raw = 1 << $bit;)*

            /// Each of these, with its name.
            pub const NAMES: &[(u64, &str)] = &[$((1 << $bit, stringify!($NAME))),*];
        }
    )*};
}
