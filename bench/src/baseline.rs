//! The C side: libmlx5 over a null kernel, and the floor. See `libmlx5/baseline.c`.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use anyhow::{Context, Result};
use libloading::Library;
use mlx5dv::prm_layouts::wqe::AddressVector;

/// Who does the work, of `enum variant`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) enum Variant {
    /// `ibv_post_send` and `ibv_poll_cq`, without locks.
    Classic = 1,
    /// `ibv_wr_*` and `ibv_start_poll`, without locks.
    Best = 2,
    Floor = 3,
}

/// `struct view`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct View {
    pub(crate) send_ring: NonNull<u8>,
    pub(crate) receive_ring: NonNull<u8>,
    pub(crate) record: NonNull<u8>,
    pub(crate) doorbell: NonNull<u8>,
    pub(crate) cq_ring: NonNull<u8>,
    pub(crate) cq_record: NonNull<u8>,
    pub(crate) local: u64,
    pub(crate) remote: u64,
    pub(crate) send_blocks: u32,
    pub(crate) qpn: u32,
    pub(crate) lkey: u32,
    pub(crate) rkey: u32,
    pub(crate) len: u32,
    /// The key that a UMR changes, or that of the buffer which a memcpy lends the adapter.
    pub(crate) offload_key: u32,
    pub(crate) address_vector: AddressVector,
}

type Opaque = NonNull<c_void>;

macro_rules! functions {
    ($(fn $name:ident($($Argument:ty),*) $(-> $Return:ty)?;)*) => {
        pub(crate) struct Baseline {
            library: &'static Library,
            $($name: unsafe extern "C" fn($($Argument),*) $(-> $Return)?,)*
        }

        impl Baseline {
            /// Loads the library for good.
            pub(crate) fn load(path: &str) -> Result<&'static Self> {
                // SAFETY: the library is `baseline.c`, whose functions have these types.
                unsafe {
                    let library = &*Box::leak(Box::new(Library::new(path).with_context(|| format!("cannot load {path}"))?));
                    Ok(Box::leak(Box::new(Self { library, $($name: *library.get(concat!("baseline_", stringify!($name)))?,)* })))
                }
            }
        }
    };
}

functions! {
    fn row(*const c_char) -> Option<Opaque>;
    fn create(Opaque, Variant) -> Option<Opaque>;
    fn view(Opaque, *mut View);
    fn sample(Opaque, Variant, Opaque) -> f64;
    fn measure(unsafe extern "C" fn(*mut c_void), *mut c_void) -> f64;
    fn fabricate(Opaque, Opaque);
    fn difference(Opaque, Opaque, Opaque) -> *const c_char;
    fn is_counting() -> c_int;
    fn start_count();
    fn dump_count(*const c_char);
}

impl Baseline {
    /// A new queue for a row of `bench.c`; none where libmlx5 has no such API.
    pub(crate) fn queue(&'static self, row: &str, variant: Variant) -> Result<Option<Queue>> {
        let name = CString::new(row)?;
        // SAFETY: the name is terminated.
        let row =
            unsafe { (self.row)(name.as_ptr()) }.with_context(|| format!("bench.c has no row {row}"))?;
        // SAFETY: the row is one of the library's.
        Ok(unsafe { (self.create)(row, variant) }.map(|queue| Queue { baseline: self, row, variant, queue }))
    }

    /// A function of any C file of the library.
    ///
    /// # Safety
    /// `F` is a pointer to a function of its type.
    pub(crate) unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller vouches for the type, and the library is never unloaded.
        Ok(*unsafe { self.library.get::<F>(name) }.with_context(|| format!("the C side has no {name}"))?)
    }

    /// The ns that `round` takes with the state that it is for.
    ///
    /// # Safety
    /// `round` may be called with `state`.
    pub(crate) unsafe fn time_foreign(
        &self,
        round: unsafe extern "C" fn(*mut c_void),
        state: *mut c_void,
    ) -> f64 {
        // SAFETY: the library makes only that call.
        unsafe { (self.measure)(round, state) }
    }

    /// The ns that `round` takes. Under callgrind, this is all that is counted.
    pub(crate) fn time<T>(&self, round: extern "C" fn(&mut T), state: &mut T) -> f64 {
        // SAFETY: a reference is passed as a pointer is, and the library only hands it back.
        unsafe {
            let round =
                std::mem::transmute::<extern "C" fn(&mut T), unsafe extern "C" fn(*mut c_void)>(round);
            self.time_foreign(round, std::ptr::from_mut(state).cast())
        }
    }

    pub(crate) fn is_under_callgrind(&self) -> bool {
        // SAFETY: it takes nothing.
        unsafe { (self.is_counting)() != 0 }
    }

    /// Has callgrind write what `work` has measured to a file with this label.
    pub(crate) fn count(&self, label: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let label = CString::new(label)?;
        // SAFETY: it takes nothing.
        unsafe { (self.start_count)() };
        work()?;
        // SAFETY: the label is terminated.
        unsafe { (self.dump_count)(label.as_ptr()) };
        Ok(())
    }
}

/// A QP and CQ that libmlx5 has made. They are never destroyed.
#[derive(Clone, Copy)]
pub(crate) struct Queue {
    baseline: &'static Baseline,
    row: Opaque,
    variant: Variant,
    queue: Opaque,
}

impl Queue {
    pub(crate) fn baseline(&self) -> &'static Baseline {
        self.baseline
    }

    /// One round of the C loop, in ns.
    pub(crate) fn sample(&self) -> f64 {
        // SAFETY: the queue was made for this row and variant.
        unsafe { (self.baseline.sample)(self.row, self.variant, self.queue) }
    }

    pub(crate) fn view(&self) -> View {
        let mut view = MaybeUninit::uninit();
        // SAFETY: the library fills in the whole view, and has checked that the queue's parts exist.
        unsafe {
            (self.baseline.view)(self.queue, view.as_mut_ptr());
            view.assume_init()
        }
    }

    /// Writes a CQE for each request of the last round.
    pub(crate) fn fabricate(&self) {
        // SAFETY: the queue was made for this row.
        unsafe { (self.baseline.fabricate)(self.row, self.queue) }
    }

    /// The part that differs from that of another queue of the row, where the adapter would look.
    pub(crate) fn difference(&self, other: &Self) -> Option<String> {
        // SAFETY: both queues are live, and the result is null or a literal.
        unsafe {
            let part = (self.baseline.difference)(self.row, self.queue, other.queue);
            (!part.is_null()).then(|| CStr::from_ptr(part).to_string_lossy().into_owned())
        }
    }
}
