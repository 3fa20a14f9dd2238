//! Ownership of what the kernel has handed out, so that any drop order is right.

use std::any::Any;
use std::fmt;
use std::mem::{self, ManuallyDrop};
use std::sync::Arc;

use crate::backend::{Backend, Handle, Kind, Refusal};
use crate::error::Result;

/// Keeps something alive.
#[derive(Clone)]
pub(crate) struct Owner(Arc<dyn Any + Send + Sync>);

impl Owner {
    pub(crate) fn new(value: impl Send + Sync + 'static) -> Self {
        Self(Arc::new(value))
    }
}

impl fmt::Debug for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Owner")
    }
}

/// A handle that is released on drop, before everything that it uses.
///
/// If the kernel refuses, the adapter may still be using those things, so they are leaked.
pub(crate) struct Resource {
    backend: Arc<dyn Backend>,
    kind: Kind,
    handle: Handle,
    uses: Vec<Owner>,
    is_owned: bool,
}

impl Resource {
    /// # Safety
    /// `handle` is a live one of this kind and back end, which nothing else releases.
    pub(crate) unsafe fn new(backend: &Arc<dyn Backend>, kind: Kind, handle: Handle) -> Self {
        Self { backend: backend.clone(), kind, handle, uses: Vec::new(), is_owned: true }
    }

    /// One that its maker releases.
    ///
    /// # Safety
    /// `handle` is of this kind and back end, and outlives the result.
    pub(crate) unsafe fn borrowed(backend: &Arc<dyn Backend>, kind: Kind, handle: Handle) -> Self {
        Self { backend: backend.clone(), kind, handle, uses: Vec::new(), is_owned: false }
    }

    /// Keeps `used` alive until this has been released.
    pub(crate) fn using(mut self, used: impl Send + Sync + 'static) -> Self {
        self.keep_alive(used);
        self
    }

    pub(crate) fn keep_alive(&mut self, used: impl Send + Sync + 'static) {
        self.uses.push(Owner::new(used));
    }

    /// Valid for as long as `self`.
    pub(crate) fn handle(&self) -> Handle {
        self.handle
    }

    pub(crate) fn kind(&self) -> Kind {
        self.kind
    }

    /// The `T` that it keeps alive, if there is one.
    pub(crate) fn used<T: Any>(&self) -> Option<&T> {
        self.uses.iter().find_map(|owner| owner.0.downcast_ref())
    }

    /// Releases it now, and gives up the `T` that it has kept alive. If the kernel refuses, it is unchanged.
    pub(crate) fn release_and_take<T: Any + Send + Sync>(&mut self) -> Option<T> {
        let place = self.uses.iter().position(|owner| owner.0.is::<T>())?;
        if self.is_owned {
            // SAFETY: `new` was promised a live handle, and the flag lets it be released once.
            unsafe { self.backend.release(self.kind, self.handle) }.ok()?;
            self.is_owned = false;
        }
        Arc::into_inner(self.uses.remove(place).0.downcast().ok()?)
    }

    /// Releases it now, and reports a refusal.
    pub(crate) fn close(mut self) -> Result<()> {
        self.release().map_err(|refusal| refusal.of(format_args!("release {}", self.kind)))
    }

    fn release(&mut self) -> Result<(), Refusal> {
        if !mem::take(&mut self.is_owned) {
            return Ok(());
        }
        // SAFETY: `new` was promised a live handle, and the flag lets it be released once.
        unsafe { self.backend.release(self.kind, self.handle) }.inspect_err(|_| {
            let _ = ManuallyDrop::new((mem::take(&mut self.uses), self.backend.clone()));
        })
    }
}

impl Drop for Resource {
    fn drop(&mut self) {
        if let Err(refusal) = self.release() {
            let error = refusal.of(format_args!("release {}", self.kind));
            tracing::warn!(target: "devx::resource", "{}; it and what it uses are leaked", error.message());
        }
    }
}

impl fmt::Debug for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.kind, f)
    }
}
