//! Where a queue's memory comes from, and its registration as a UMEM.

use std::io;
use std::ptr::NonNull;

use prm_layouts::ids::UmemId;
use rustix::param::page_size;

use crate::backend::Owner;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::memory::{DmaBuf, Umem};
use crate::values::Access;

/// Memory of the caller's that this process can reach. One is made only under the promise that the memory is the
/// queue's until that is gone.
#[derive(Debug)]
pub(crate) enum UserMemory {
    Host(NonNull<[u8]>),
    DmaBuf(DmaBuf),
}

/// Copies a queue's first contents to memory that this process cannot reach.
type Upload<'a> = Box<dyn FnOnce(&[u8]) -> io::Result<()> + 'a>;

pub(crate) enum Placement<'a> {
    /// Pages of the library's.
    Own,
    User(UserMemory),
    /// A dma-buf that only another processor reaches, at `address`.
    Foreign {
        memory: DmaBuf,
        address: u64,
        upload: Upload<'a>,
    },
}

impl From<Option<UserMemory>> for Placement<'_> {
    fn from(memory: Option<UserMemory>) -> Self {
        memory.map_or(Self::Own, Self::User)
    }
}

/// The UMEM of a queue, on any memory.
#[derive(Debug)]
pub(crate) struct QueueUmem {
    id: UmemId,
    _registration: Owner,
}

impl QueueUmem {
    fn new(id: UmemId, registration: impl Send + Sync + 'static) -> Self {
        Self { id, _registration: Owner::new(registration) }
    }

    pub(crate) fn id(&self) -> UmemId {
        self.id
    }
}

impl Placement<'_> {
    /// Registers `size` bytes, zeroes them and lets `fill` edit them. Also returns their address, which for foreign
    /// memory is the other processor's and must not be dereferenced.
    pub(super) fn register(
        self,
        device: &Device,
        size: usize,
        access: Access,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(QueueUmem, NonNull<u8>)> {
        let of_host = |umem: Umem| (umem.memory().cast::<u8>(), QueueUmem::new(umem.id(), umem));
        let is_zeroed = matches!(self, Self::Own);
        let (start, umem) = match self {
            Self::Own => of_host(Umem::new(device, size, access)?),
            Self::User(UserMemory::Host(memory)) => {
                check_fit(size, memory.len(), memory.as_ptr().cast())?;
                let used = NonNull::slice_from_raw_parts(memory.cast(), size);
                // SAFETY: the memory is the queue's until that is gone.
                of_host(unsafe { Umem::from_raw_parts(device, used, access)? })
            }
            Self::User(UserMemory::DmaBuf(memory)) => {
                let mapping = memory.map().map_err(|error| {
                    Error::io("map the dma-buf of a queue", &error)
                        .with_advice("if its exporter allows no mapping, use `export_in`")
                })?;
                let start = check_fit(size, memory.len(), mapping.as_mut_ptr())?;
                let (resource, id) = memory.register_umem(device, access.completed())?;
                (start, QueueUmem::new(id, resource.using(mapping)))
            }
            Self::Foreign { memory, address, upload } => {
                let start =
                    check_fit(size, memory.len(), std::ptr::without_provenance_mut(address as usize))?;
                let (resource, id) = memory.register_umem(device, access.completed())?;
                let mut contents = vec![0; size];
                fill(&mut contents);
                upload(&contents).map_err(|error| Error::io("upload a new queue to its dma-buf", &error))?;
                return Ok((QueueUmem::new(id, resource), start));
            }
        };
        // SAFETY: the memory has that size and is the queue's, and no object names the UMEM yet.
        unsafe {
            if !is_zeroed {
                start.write_bytes(0, size);
            }
            fill(NonNull::slice_from_raw_parts(start, size).as_mut());
        }
        Ok((umem, start))
    }
}

/// Checks that `len` bytes at `start` hold a queue of `size` bytes.
fn check_fit(size: usize, len: usize, start: *mut u8) -> Result<NonNull<u8>> {
    let address = start.addr();
    let fits = size <= len && address.is_multiple_of(page_size()) && address.checked_add(size).is_some();
    NonNull::new(start).filter(|_| fits).ok_or_else(|| {
        Error::invalid(format!(
            "the queue needs {size} bytes that start on a page, and was given {len} at {address:#x}"
        ))
    })
}
