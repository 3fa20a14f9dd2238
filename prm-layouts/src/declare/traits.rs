//! What all layouts have in common.

use core::fmt::Debug;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned, big_endian};

use crate::reflect::{LayoutInfo, Shape};

/// A big-endian 16-bit element of an array or list.
pub type Be16 = big_endian::U16;
/// A big-endian 32-bit element of an array or list.
pub type Be32 = big_endian::U32;
/// A big-endian 64-bit element of an array or list.
pub type Be64 = big_endian::U64;

/// A hardware format of fixed size. Convert to and from bytes with [`zerocopy`]'s traits.
pub trait Layout:
    FromBytes + IntoBytes + KnownLayout + Immutable + Unaligned + Clone + Default + Debug + Send + Sync + 'static
{
    /// The size in bytes, without any trailing list.
    const SIZE: usize = size_of::<Self>();
    /// The name and members, for reflection.
    const INFO: &'static LayoutInfo;
}

/// A layout that is followed by a list of any length, such as the page addresses after `create_cq_in`.
pub trait WithList: Layout {
    /// One entry of the list.
    type Item: FromBytes + IntoBytes + KnownLayout + Immutable + Unaligned;

    /// The size in bytes of a message with `count` entries.
    fn size_with(count: usize) -> usize {
        count.saturating_mul(size_of::<Self::Item>()).saturating_add(Self::SIZE)
    }

    /// The whole entries of a message that starts with this layout.
    fn list(message: &[u8]) -> &[Self::Item] {
        let tail = message.get(Self::SIZE..).unwrap_or_default();
        <[Self::Item]>::ref_from_prefix(tail).map_or(&[], |(list, _)| list)
    }

    /// Like [`list`](Self::list), for writing.
    fn list_mut(message: &mut [u8]) -> &mut [Self::Item] {
        let tail = message.get_mut(Self::SIZE..).unwrap_or_default();
        <[Self::Item]>::mut_from_prefix(tail).map_or(&mut [], |(list, _)| list)
    }
}

/// A type that a member is viewed as in place.
pub(crate) trait View: FromBytes + IntoBytes + KnownLayout + Immutable + Unaligned + Sized {
    const SHAPE: Shape;
    /// Arrays of bytes are byte strings; all others are arrays of elements.
    const IS_BYTE: bool = false;
}

impl View for u8 {
    const SHAPE: Shape = Shape::Number { bits: 8, names: &[] };
    const IS_BYTE: bool = true;
}

impl View for Be16 {
    const SHAPE: Shape = Shape::Number { bits: 16, names: &[] };
}

impl View for Be32 {
    const SHAPE: Shape = Shape::Number { bits: 32, names: &[] };
}

impl View for Be64 {
    const SHAPE: Shape = Shape::Number { bits: 64, names: &[] };
}

impl<T: View, const N: usize> View for [T; N] {
    const SHAPE: Shape =
        if T::IS_BYTE { Shape::Bytes { len: N } } else { Shape::Array { element: &T::SHAPE, count: N } };
}

const IN_BOUNDS: &str = "LayoutInfo::new checks every member's place at compile time";

/// The member at bit `offset` of a layout's bytes.
#[inline(always)]
pub(crate) fn view<T: View>(bytes: &[u8], offset: usize) -> &T {
    T::ref_from_prefix(&bytes[offset / 8..])
        .map_or_else(|_| unreachable!("{IN_BOUNDS}"), |(member, _)| member)
}

/// Like [`view`], for writing.
#[inline(always)]
pub(crate) fn view_mut<T: View>(bytes: &mut [u8], offset: usize) -> &mut T {
    T::mut_from_prefix(&mut bytes[offset / 8..])
        .map_or_else(|_| unreachable!("{IN_BOUNDS}"), |(member, _)| member)
}
