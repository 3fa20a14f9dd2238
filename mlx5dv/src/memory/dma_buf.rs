//! Memory of another device, which its driver has exported as a dma-buf.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use devx_cmds::Errno;
use memmap2::{MmapOptions, MmapRaw};
use prm_layouts::ids::UmemId;
use prm_layouts::ifc::{CreateMkeyIn, Klm, Mtt};
use prm_layouts::values::AccessMode;
use rustix::param::page_size;

use super::{DeviceBuffer, Extent, Memory, Mr, Pd, Register, key};
use crate::backend::{DmaBufRange, Keys, Kind, Refusal, Resource};
use crate::device::Device;
use crate::error::{Error, ErrorKind, Result};
use crate::values::Access;

/// A translation list is counted in units of the size of a KLM entry.
const PAGES_PER_OCTWORD: usize = size_of::<Klm>() / size_of::<Mtt>();

/// A dma-buf, or a range of one: GPU memory from `cuMemGetHandleForAddressRange` or `hsa_amd_portable_export_dmabuf`,
/// or host memory from `/dev/udmabuf`. It has no host pointer, and its addresses count from 0.
///
/// It is pinned as a UMEM under a direct key, which needs Linux 6.1 and rdma-core 43. Where that is refused, or
/// [if asked](Self::unpinned), it is registered by `ibv_reg_dmabuf_mr`. The emulator in this process also takes what
/// `/dev/udmabuf` would: a memfd that is sealed against shrinking.
#[doc(alias("dmabuf", "ibv_reg_dmabuf_mr", "mlx5dv_devx_umem_reg_ex", "gpu", "GPUDirect"))]
#[derive(Debug)]
pub struct DmaBuf {
    file: OwnedFd,
    offset: u64,
    len: usize,
    is_unpinned: bool,
}

impl DmaBuf {
    /// The whole of a dma-buf. The descriptor is duplicated.
    ///
    /// # Errors
    /// `InvalidInput` if it is empty, and `Exhausted` if the process has no descriptor left.
    pub fn new(file: impl AsFd) -> Result<Self> {
        Self::with_range(&file, 0, size_of_file(&file)?.try_into().unwrap_or(usize::MAX))
    }

    /// `len` bytes of a dma-buf at `offset`, which is a multiple of the page size.
    ///
    /// # Errors
    /// As for [`new`](Self::new); `InvalidInput` also if the range is misaligned or lies outside it.
    pub fn with_range(file: impl AsFd, offset: u64, len: usize) -> Result<Self> {
        let (size, page) = (size_of_file(&file)?, page_size());
        if len == 0 {
            return Err(Error::invalid("a dma-buf of 0 bytes cannot be registered"));
        }
        if offset.checked_add(len as u64).is_none_or(|end| end > size) {
            return Err(Error::out_of_bounds("the dma-buf", offset, len, size));
        }
        if !offset.is_multiple_of(page as u64) {
            return Err(Error::invalid(format!(
                "offset {offset} of the dma-buf is not on a page of {page} bytes"
            )));
        }
        let file =
            file.as_fd().try_clone_to_owned().map_err(|error| Error::io("duplicate a dma-buf", &error))?;
        Ok(Self { file, offset, len, is_unpinned: false })
    }

    /// Registers it by `ibv_reg_dmabuf_mr` where the kernel offers that, which takes on-demand paging. It then has an
    /// [`ibv_mr`](crate::verbs::mr_of), and its exporter may move it.
    ///
    /// If the exporter does, a request with it as local data faults. Without
    /// [`Paging::local_data`](crate::Paging::local_data), a queue pair of this library then stalls. A peer's access is
    /// served.
    #[must_use]
    pub fn unpinned(self) -> Self {
        Self { is_unpinned: true, ..self }
    }

    /// Its length in bytes.
    #[expect(clippy::len_without_is_empty, reason = "it is never empty")]
    pub fn len(&self) -> usize {
        self.len
    }

    fn range(&self) -> DmaBufRange<'_> {
        DmaBufRange { file: self.file.as_fd(), offset: self.offset, len: self.len }
    }

    fn failure(&self, refusal: Refusal) -> Error {
        let not_one = "check that the descriptor is of a dma-buf, whose exporter lets this adapter reach it";
        let error = refusal.of(format_args!("register {} bytes of a dma-buf", self.len));
        match error.kind() {
            ErrorKind::Unsupported => error.with_advice("use Linux 6.1 and rdma-core 43, or later ones"),
            _ => error.advice_for(Errno::EINVAL, not_one),
        }
    }

    /// Not the default, as `mlx5_ib_mr_wqe_pfault_handler` drops the page fault of a DevX queue pair.
    fn register_unpinned(&self, pd: &Pd, access: Access) -> Result<(Resource, Keys)> {
        let backend = pd.device().backend();
        // SAFETY: the PD is live, and the kernel keeps the dma-buf.
        let made = unsafe { backend.register_dma_buf(pd.handle(), self.range(), access) };
        let (handle, keys) = made.map_err(|refusal| self.failure(refusal))?;
        // SAFETY: the handle has just been made.
        Ok((unsafe { Resource::new(backend, Kind::Mr, handle) }, keys))
    }

    /// Pins it as a UMEM.
    pub(crate) fn register_umem(&self, device: &Device, access: Access) -> Result<(Resource, UmemId)> {
        device.check_devx()?;
        let made = device.backend().register_dma_buf_umem(self.range(), access);
        let (handle, id) = made.map_err(|refusal| self.failure(refusal))?;
        // SAFETY: the handle has just been made.
        Ok((unsafe { Resource::new(device.backend(), Kind::Umem, handle) }, id))
    }

    /// Maps it into this process, which not every exporter allows.
    pub(crate) fn map(&self) -> std::io::Result<MmapRaw> {
        MmapOptions::new().offset(self.offset).len(self.len).map_raw(&self.file)
    }

    /// A UMEM under a direct key, as in rdma-core's `test_mlx5_cuda_umem.py`, with the page size stated as DPDK's
    /// `mlx5_devx_cmd_mkey_create` does.
    fn register_pinned(&self, pd: &Pd, access: Access) -> Result<(Resource, Keys)> {
        // The kernel refuses this right for a UMEM. Only the key needs it.
        let (umem, id) = self.register_umem(pd.device(), access - Access::REMOTE_ATOMIC)?;

        let octwords =
            self.len.div_ceil(page_size()).div_ceil(PAGES_PER_OCTWORD).try_into().unwrap_or(u32::MAX);
        let mut command = CreateMkeyIn::default();
        command.set_mkey_umem_valid(true).set_mkey_umem_id(id).set_translations_octword_actual_size(octwords);
        let context = command.memory_key_mkey_entry_mut().set_access_mode_1_0(AccessMode::MTT.0)?;
        context.set_log_page_size(page_size().ilog2() as u8)?.set_translations_octword_size(octwords);
        // SAFETY: the key covers only the dma-buf, which is no memory of Rust's, and keeps its UMEM.
        let (object, key) = unsafe { key::create(pd, command, &[], self.len, access)? };
        Ok((object.into_resource().using(umem), Keys { local: key, remote: key }))
    }
}

fn size_of_file(file: impl AsFd) -> Result<u64> {
    let status =
        rustix::fs::fstat(file).map_err(|errno| Error::io("find the size of a dma-buf", &errno.into()))?;
    Ok(status.st_size.try_into().unwrap_or(0))
}

impl AsFd for DmaBuf {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Register for DmaBuf {
    fn byte_len(&self) -> usize {
        self.len
    }

    unsafe fn register(&mut self, pd: &Pd, access: Access) -> Result<Mr> {
        let ways = [Self::register_pinned, Self::register_unpinned];
        let [first, second] = if self.is_unpinned { [ways[1], ways[0]] } else { ways };
        let access = access.completed();
        let (resource, keys) = first(self, pd, access).or_else(|error| match error.kind() {
            ErrorKind::Unsupported | ErrorKind::MissingLibrary | ErrorKind::Command => {
                second(self, pd, access)
                    .map_err(|other| if other.kind() == ErrorKind::Unsupported { error } else { other })
            }
            _ => Err(error),
        })?;
        Ok(Mr::of(pd, resource, keys, access, Extent::zero_based(self.len)))
    }
}

impl Memory for DmaBuf {
    type Buffer = DeviceBuffer;
}
