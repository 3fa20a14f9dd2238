//! The `layouts!` macro.

/// Declares layouts, and lists them in a constant `LAYOUTS` for [`crate::reflect`]. One use per module.
///
/// ```text
/// struct TypeName = prm_name [size in bits] ..ListItem = "source" {
///     0x00 flag: bool,            a number that fills its type
///     0x01 mode: u8(3),           a narrower one, whose setter can refuse
///     0x20 path: &Ads,            a view of a nested layout, `&[u8; N]` or `&[Element; N]`
///     0x40 id: u32 = "source",    a member that mlx5_ifc.h leaves reserved
///     0x60 pas: ..Be64,           the trailing list
/// }
/// ```
///
/// `union` in place of `struct` says that the members are alternatives.
macro_rules! layouts {
    ($(
        $(#[$meta:meta])*
        $kind:ident $Type:ident = $name:ident [$bits:literal] $(..$Item:tt)? $(= $source:literal)? {$(
            $(#[$field_meta:meta])*
            $offset:literal $field:ident :
                $($Number:ident $(($width:literal))?)? $(&$View:tt)? $(..$Element:tt)?
                $(= $field_source:literal)?,
        )*}
    )*) => {
        pub(crate) const LAYOUTS: &[&$crate::reflect::LayoutInfo] = &[$(<$Type as $crate::Layout>::INFO),*];

        $(
            $(#[$meta])*
            #[doc = concat!("\n\nThe layout `", stringify!($name), "`, of ", stringify!($bits), " bits.")]
            #[derive(Clone, Copy)]
            #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::KnownLayout)]
            #[derive(zerocopy::Immutable, zerocopy::Unaligned)]
            #[repr(transparent)]
            pub struct $Type([u8; usize::div_ceil($bits, 8)]);

            // Members keep the PRM's names, whatever Rust would make of them.
            #[allow(non_snake_case, clippy::len_without_is_empty, clippy::wrong_self_convention)]
            impl $Type {$(
                accessors! {
                    $(#[$field_meta])*
                    $name $offset $field: $($Number $(($width))?)? $(&$View)? $(..$Element)?
                }
            )*}

            impl $crate::Layout for $Type {
                const INFO: &'static $crate::reflect::LayoutInfo = &$crate::reflect::LayoutInfo::new(
                    stringify!($name),
                    $bits,
                    is_union!($kind),
                    source!($($source)?),
                    &[$($crate::reflect::Field::new(
                        stringify!($field),
                        $offset,
                        shape!($($Number $(($width))?)? $(&$View)? $(..$Element)?),
                        source!($($field_source)?),
                    )),*],
                );
            }

            $(impl $crate::WithList for $Type {
                type Item = $Item;
            })?

            impl $crate::declare::traits::View for $Type {
                const SHAPE: $crate::reflect::Shape =
                    $crate::reflect::Shape::Layout(<Self as $crate::Layout>::INFO);
            }

            impl Default for $Type {
                #[inline]
                fn default() -> Self {
                    zerocopy::FromZeros::new_zeroed()
                }
            }

            impl PartialEq for $Type {
                #[inline]
                fn eq(&self, other: &Self) -> bool {
                    self.0 == other.0
                }
            }

            impl Eq for $Type {}

            impl core::fmt::Debug for $Type {
                #[inline]
                fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                    core::fmt::Debug::fmt(&<Self as $crate::Layout>::INFO.display(&self.0), f)
                }
            }
        )*
    };
}

macro_rules! accessors {
    ($(#[$meta:meta])* $layout:ident $offset:literal $field:ident: $Number:ident) => { pastey::paste! {
        getter!($(#[$meta])* $offset $field: $Number, <$Number as $crate::declare::field::FieldValue>::WIDTH);

        /// Sets the field.
        #[inline]
        pub fn [<set_ $field>](&mut self, value: $Number) -> &mut Self {
            use $crate::declare::field::FieldValue;
            $crate::declare::bits::write(&mut self.0, $offset, <$Number>::WIDTH, value.into_raw());
            self
        }
    }};
    ($(#[$meta:meta])* $layout:ident $offset:literal $field:ident: $Number:ident($width:literal)) => {
        pastey::paste! {
            getter!($(#[$meta])* $offset $field: $Number, $width);

            #[doc = concat!("Sets the field, unless the value needs more than ", $width, " bits.")]
            #[inline]
            pub fn [<set_ $field>](&mut self, value: $Number) -> Result<&mut Self, $crate::FieldError> {
                use $crate::declare::field::{FieldValue, prm_name};
                let raw = value.into_raw();
                let field = prm_name(stringify!($field));
                match $crate::FieldError::check(Some(stringify!($layout)), field, $width, raw) {
                    Ok(()) => $crate::declare::bits::write(&mut self.0, $offset, $width, raw),
                    Err(error) => return Err(error),
                }
                Ok(self)
            }
        }
    };
    ($(#[$meta:meta])* $layout:ident $offset:literal $field:ident: &$View:tt) => { pastey::paste! {
        $(#[$meta])*
        #[doc = concat!("\n\nAt bit ", stringify!($offset), ".")]
        #[inline]
        pub fn $field(&self) -> &$View {
            $crate::declare::traits::view(&self.0, $offset)
        }

        /// The member, for writing.
        #[inline]
        pub fn [<$field _mut>](&mut self) -> &mut $View {
            $crate::declare::traits::view_mut(&mut self.0, $offset)
        }
    }};
    // A list lies beyond the layout's own bytes: `WithList` reaches it.
    ($(#[$meta:meta])* $layout:ident $offset:literal $field:ident: ..$Element:tt) => {};
}

macro_rules! getter {
    ($(#[$meta:meta])* $offset:literal $field:ident: $Number:ident, $width:expr) => {
        $(#[$meta])*
        #[doc = concat!("\n\nAt bit ", stringify!($offset), ".")]
        #[inline]
        pub fn $field(&self) -> $Number {
            $crate::declare::field::FieldValue::from_raw($crate::declare::bits::read(&self.0, $offset, $width))
        }
    };
}

macro_rules! shape {
    ($Number:ident) => {
        $crate::reflect::Shape::number::<$Number>(<$Number as $crate::declare::field::FieldValue>::WIDTH)
    };
    ($Number:ident($width:literal)) => {
        $crate::reflect::Shape::number::<$Number>($width)
    };
    (&$View:tt) => {
        <$View as $crate::declare::traits::View>::SHAPE
    };
    (..$Element:tt) => {
        $crate::reflect::Shape::List { element: &<$Element as $crate::declare::traits::View>::SHAPE }
    };
}

macro_rules! is_union {
    (struct) => {
        false
    };
    (union) => {
        true
    };
}

macro_rules! source {
    () => {
        None
    };
    ($source:literal) => {
        Some($source)
    };
}
