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
            impl $Type { pastey::paste! {$(
                accessors! {
                    $(#[$field_meta])*
                    $offset $field [<set_ $field>] [<$field _mut>]: $($Number $(($width))?)? $(&$View)? $(..$Element)?
                }
            )*}}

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

// There are thousands of these, and the crate's build time follows their size. So each body is one call, and only the
// names pass through `paste!`.
macro_rules! accessors {
    ($(#[$meta:meta])* $offset:literal $get:ident $set:ident $get_mut:ident: $Number:ident) => {
        $(#[$meta])*
        #[doc = concat!("\n\nAt bit ", stringify!($offset), ".")]
        #[inline]
        pub fn $get(&self) -> $Number {
            $crate::declare::field::get(&self.0, $offset)
        }

        /// Sets the field.
        #[inline]
        pub fn $set(&mut self, value: $Number) -> &mut Self {
            $crate::declare::field::set(&mut self.0, $offset, value);
            self
        }
    };
    ($(#[$meta:meta])* $offset:literal $get:ident $set:ident $get_mut:ident: $Number:ident($width:literal)) => {
        $(#[$meta])*
        #[doc = concat!("\n\nAt bit ", stringify!($offset), ".")]
        #[inline]
        pub fn $get(&self) -> $Number {
            $crate::declare::field::get_narrow(&self.0, $offset, $width)
        }

        #[doc = concat!("Sets the field, unless the value needs more than ", $width, " bits.")]
        #[inline]
        pub fn $set(&mut self, value: $Number) -> Result<&mut Self, $crate::FieldError> {
            $crate::declare::field::set_narrow(self, stringify!($get), $offset, $width, value)
        }
    };
    ($(#[$meta:meta])* $offset:literal $get:ident $set:ident $get_mut:ident: &$View:tt) => {
        $(#[$meta])*
        #[doc = concat!("\n\nAt bit ", stringify!($offset), ".")]
        #[inline]
        pub fn $get(&self) -> &$View {
            $crate::declare::traits::view(&self.0, $offset)
        }

        /// The member, for writing.
        #[inline]
        pub fn $get_mut(&mut self) -> &mut $View {
            $crate::declare::traits::view_mut(&mut self.0, $offset)
        }
    };
    // A list lies beyond the layout's own bytes: `WithList` reaches it.
    ($(#[$meta:meta])* $offset:literal $get:ident $set:ident $get_mut:ident: ..$Element:tt) => {};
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
