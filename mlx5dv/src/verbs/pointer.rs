//! Pointers to verbs objects, in the types of whichever bindings the caller has.

use std::ffi::c_void;
use std::ptr::NonNull;

use crate::error::{Error, Result};

/// A pointer to the verbs object that stands behind a `T` of this crate: `*mut c_void` for any, or with the
/// feature `rdma-sys` a pointer to the matching structure of that crate.
pub trait Pointer<T>: Untyped {}

/// Only this crate can name the trait, so only this crate implements it.
pub trait Untyped {
    fn erased(self) -> *mut c_void;
    fn typed(pointer: *mut c_void) -> Self;
}

impl<T> Untyped for *mut T {
    fn erased(self) -> *mut c_void {
        self.cast()
    }

    fn typed(pointer: *mut c_void) -> Self {
        pointer.cast()
    }
}

impl<T> Pointer<T> for *mut c_void {}

#[cfg(feature = "rdma-sys")]
mod typed {
    use super::Pointer;

    impl Pointer<crate::device::Device> for *mut rdma_sys::ibv_context {}
    impl Pointer<crate::memory::Pd> for *mut rdma_sys::ibv_pd {}
    impl Pointer<crate::memory::Mr> for *mut rdma_sys::ibv_mr {}
    impl Pointer<crate::raw::QpRings> for *mut rdma_sys::ibv_qp {}
    impl Pointer<crate::raw::CompletionRing> for *mut rdma_sys::ibv_cq {}
    impl Pointer<crate::raw::CompletionRing> for *mut rdma_sys::ibv_cq_ex {}
    impl Pointer<crate::raw::Srq> for *mut rdma_sys::ibv_srq {}
    impl Pointer<crate::ethernet::WorkQueue> for *mut rdma_sys::ibv_wq {}
    impl Pointer<crate::ethernet::IndirectionTable> for *mut rdma_sys::ibv_rwq_ind_table {}
}

/// `name` is that of the structure.
pub(super) fn not_null<T>(pointer: impl Untyped, name: &str) -> Result<NonNull<T>> {
    NonNull::new(pointer.erased().cast())
        .ok_or_else(|| Error::invalid(format!("the {name} is a null pointer")))
}
