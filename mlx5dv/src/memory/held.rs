//! What a queue keeps while the adapter uses a request's memory. Every safe queue holds its memory in this form.

use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::key::Remapping;
use super::mr::Registration;
use super::pooled::{Descriptor, Pooled};
use super::{Bounds, Buffer, DeviceBuffer, Gather, Mr, Part, RegionRange, Sge};

// What the pointer is of, in the low bits that alignment leaves free. A buffer has none set, so the common case
// costs one test.
const BUFFER: usize = 0;
const DEVICE_BUFFER: usize = 1;
const REGISTRATION: usize = 2;
const GATHER: usize = 3;
const REGISTRATIONS: usize = 4;
const REMAPPING: usize = 5;
/// The registration of one range, whose [`Bounds`] are kept beside it.
const RANGE: usize = 6;
const KIND_BITS: usize = 7;

const _: () = assert!(
    align_of::<Descriptor>() > KIND_BITS
        && align_of::<Registration>() > KIND_BITS
        && align_of::<Vec<Part>>() > KIND_BITS
        && align_of::<Remapping>() > KIND_BITS
);

/// Nothing, a buffer, registrations, a gather list or the change of a key, in one word.
pub struct Held(*mut ());

// SAFETY: each thing that it can own is `Send` and `Sync`.
unsafe impl Send for Held {}
// SAFETY: as above.
unsafe impl Sync for Held {}

/// What a user can have back of a [`Held`].
#[derive(Debug)]
pub(crate) enum Unpacked {
    Buffer(Option<Buffer>),
    DeviceBuffer(DeviceBuffer),
    /// Registrations or the change of a key, which have been dropped.
    Nothing,
    Gather(Gather),
}

impl Held {
    pub(crate) const NOTHING: Self = Self(ptr::null_mut());

    #[inline(always)]
    fn of<T>(pointer: *const T, kind: usize) -> Self {
        Self(pointer.cast::<()>().cast_mut().wrapping_byte_add(kind))
    }

    #[inline(always)]
    fn kind(&self) -> usize {
        self.0.addr() & KIND_BITS
    }

    #[inline(always)]
    fn pointer<T>(&self) -> *mut T {
        self.0.wrapping_byte_sub(self.kind()).cast()
    }

    #[inline(always)]
    pub(crate) fn is_at_most_a_buffer(&self) -> bool {
        self.kind() == BUFFER
    }

    /// Takes note that its request has succeeded. Only the change of a key cares, and is over with that.
    #[inline(always)]
    pub(crate) fn succeed(&mut self) {
        #[cold]
        #[inline(never)]
        fn succeed(held: Held) {
            // SAFETY: the caller has checked what the pointer was made from, and it is given up.
            unsafe { Box::<Remapping>::from_raw(ManuallyDrop::new(held).pointer()) }.succeed();
        }

        if self.kind() == REMAPPING {
            succeed(std::mem::replace(self, Self::NOTHING));
        }
    }

    /// Ends the change of a key as one that may have failed. A completion must not hold it, as the user may keep that.
    pub(crate) fn leave_in_doubt(&mut self) {
        if self.kind() == REMAPPING {
            *self = Self::NOTHING;
        }
    }

    pub(crate) fn unpack(self) -> Unpacked {
        let held = ManuallyDrop::new(self);
        // SAFETY: the kind says what the pointer was made from, and it is given up.
        unsafe {
            match held.kind() {
                BUFFER => {
                    Unpacked::Buffer(NonNull::new(held.pointer()).map(|it| Buffer(Pooled::from_raw(it))))
                }
                DEVICE_BUFFER => Unpacked::DeviceBuffer(DeviceBuffer(Pooled::from_raw(
                    NonNull::new_unchecked(held.pointer()),
                ))),
                REGISTRATION | RANGE => {
                    drop(Arc::<Registration>::from_raw(held.pointer()));
                    Unpacked::Nothing
                }
                REGISTRATIONS => {
                    drop(Box::<Vec<Mr>>::from_raw(held.pointer()));
                    Unpacked::Nothing
                }
                REMAPPING => {
                    drop(Box::<Remapping>::from_raw(held.pointer()));
                    Unpacked::Nothing
                }
                _ => Unpacked::Gather(Gather(Box::from_raw(held.pointer()))),
            }
        }
    }

    /// The buffer, if that is what it holds. Anything else is dropped.
    #[inline(always)]
    pub(crate) fn into_buffer(self) -> Option<Buffer> {
        #[cold]
        #[inline(never)]
        fn discard(_: Held) {}

        if self.kind() != BUFFER {
            discard(self);
            return None;
        }
        // SAFETY: a pointer of this kind is null or of a buffer, and it is given up.
        NonNull::new(ManuallyDrop::new(self).0.cast())
            .map(|descriptor| Buffer(unsafe { Pooled::from_raw(descriptor) }))
    }

    /// The range, if that is what it holds. Anything else is dropped.
    ///
    /// # Safety
    /// If it holds a range, `bounds` are of that.
    #[inline(always)]
    pub(crate) unsafe fn into_range(self, bounds: Bounds) -> Option<RegionRange> {
        (self.kind() == RANGE).then(|| {
            // SAFETY: the pointer is of a registration, and it is given up.
            let mr = Mr::sharing(unsafe { Arc::from_raw(ManuallyDrop::new(self).pointer()) });
            RegionRange::new(Sge::of(bounds.address.get(), bounds.len.get(), mr.local_key()), mr)
        })
    }

    /// Its buffer, or else the parts that a user can want back.
    pub(crate) fn into_returned(self) -> (Option<Buffer>, Box<[Part]>) {
        match self.unpack() {
            Unpacked::Buffer(buffer) => (buffer, Box::default()),
            Unpacked::DeviceBuffer(buffer) => (None, Box::new([buffer.into()])),
            Unpacked::Nothing => (None, Box::default()),
            Unpacked::Gather(gather) => (None, gather.0.into_boxed_slice()),
        }
    }

    #[inline(always)]
    fn host_buffer(&self) -> Option<&Descriptor> {
        // SAFETY: a pointer of this kind is null or of a buffer, which `self` owns.
        if self.kind() == BUFFER { unsafe { self.0.cast::<Descriptor>().as_ref() } } else { None }
    }

    /// The bytes in use of its buffer; none if it holds anything else.
    #[inline(always)]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: a `Buffer` has a host pointer. A queue lends nothing while the adapter uses it.
        self.host_buffer().map_or(&[], |buffer| unsafe { &*buffer.used_bytes() })
    }

    /// The bytes before those.
    pub(crate) fn skipped_bytes(&self) -> &[u8] {
        // SAFETY: as for `bytes`.
        self.host_buffer().map_or(&[], |buffer| unsafe { &*buffer.skipped_bytes() })
    }

    /// Makes a receive's memory show the `message`, and says whether it can hold that. It is given the bytes that came
    /// in the CQE, if any. Only a range has `bounds`.
    ///
    /// # Safety
    /// It holds memory that may be written, with which the adapter is done. If that is a range, `bounds` are its own.
    /// `scattered` is no longer than `message.end`.
    #[inline(always)]
    pub(crate) unsafe fn accept_message(
        &mut self,
        message: Range<u32>,
        scattered: &[u8],
        bounds: Bounds,
    ) -> bool {
        // SAFETY: the pointer is not null, and the kind says what it is of. The bytes fit, as the message does.
        unsafe {
            match self.kind() {
                BUFFER => {
                    let buffer = &mut *self.0.cast::<Descriptor>();
                    let fits = buffer.try_use(message.start, message.end);
                    if fits {
                        buffer.copy_in(scattered);
                    }
                    fits
                }
                DEVICE_BUFFER => {
                    scattered.is_empty()
                        && (*self.pointer::<Descriptor>()).try_use(message.start, message.end)
                }
                RANGE => {
                    scattered.is_empty() && message.start <= message.end && message.end <= bounds.len.get()
                }
                _ => false,
            }
        }
    }

    /// Like [`accept_message`](Self::accept_message), for one of `len` bytes with no header. It declines all but a
    /// buffer that is in use from its start.
    ///
    /// # Safety
    /// As for `accept_message`.
    #[inline(always)]
    pub(crate) unsafe fn accept_in_buffer(&mut self, len: u32, scattered: &[u8]) -> bool {
        // SAFETY: a pointer of this kind is of a buffer, which `self` owns. The bytes fit, as the message does.
        unsafe {
            let fits = self.kind() == BUFFER && (*self.0.cast::<Descriptor>()).try_resize(len);
            if fits {
                (*self.0.cast::<Descriptor>()).copy_in(scattered);
            }
            fits
        }
    }
}

impl From<Buffer> for Held {
    #[inline(always)]
    fn from(buffer: Buffer) -> Self {
        Self::of(buffer.0.into_raw().as_ptr(), BUFFER)
    }
}

impl From<DeviceBuffer> for Held {
    #[inline(always)]
    fn from(buffer: DeviceBuffer) -> Self {
        Self::of(buffer.0.into_raw().as_ptr(), DEVICE_BUFFER)
    }
}

impl From<Mr> for Held {
    #[inline(always)]
    fn from(mr: Mr) -> Self {
        Self::of(Arc::as_ptr(ManuallyDrop::new(mr).registration()), REGISTRATION)
    }
}

impl From<RegionRange> for Held {
    #[inline(always)]
    fn from(range: RegionRange) -> Self {
        Self::of(Arc::as_ptr(ManuallyDrop::new(range.mr).registration()), RANGE)
    }
}

impl FromIterator<Mr> for Held {
    fn from_iter<I: IntoIterator<Item = Mr>>(registrations: I) -> Self {
        Self::of(Box::into_raw(Box::new(Vec::from_iter(registrations))), REGISTRATIONS)
    }
}

impl From<Gather> for Held {
    #[inline(always)]
    fn from(gather: Gather) -> Self {
        Self::of(Box::into_raw(gather.0), GATHER)
    }
}

impl From<Remapping> for Held {
    fn from(remapping: Remapping) -> Self {
        Self::of(Box::into_raw(Box::new(remapping)), REMAPPING)
    }
}

impl Drop for Held {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn release(word: *mut ()) {
            drop(Held(word).unpack());
        }

        if !self.0.is_null() {
            release(self.0);
        }
    }
}

impl fmt::Debug for Held {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind() {
            BUFFER if self.0.is_null() => f.write_str("nothing"),
            BUFFER => write!(f, "a buffer of {} bytes", self.bytes().len()),
            DEVICE_BUFFER => f.write_str("a device buffer"),
            REGISTRATION | REGISTRATIONS | RANGE => f.write_str("ranges of regions"),
            REMAPPING => f.write_str("the change of a key"),
            _ => f.write_str("a gather list"),
        }
    }
}
