//! A dma-buf as source and target. Its bytes are checked through the memfd that it is made of.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;

use mlx5dv::raw::{Object, Umem};
use mlx5dv::{
    Access, CqError, Device, DmaBuf, ErrorKind, Part, Pd, Pool, Prefetch, Qpn, Region, Remote, Request,
};
use prm_layouts::ifc::CreateMkeyIn;
use prm_layouts::values::AccessMode;
use rustix::fs::{MemfdFlags, SealFlags};

use super::run;
use crate::harness::{IN_PROCESS, KERNEL, Need, PATIENCE, Target, assert_refused};
use crate::link::{Link, next, pattern};

const UDMABUF: &str = "/dev/udmabuf";
/// The guest has it, so there a missing device is a failure.
pub(crate) const EXPORTER: Need =
    Need("/dev/udmabuf", |device| device.is_emulated() || File::open(UDMABUF).is_ok());
/// A multiple of any host's page.
const PAGE: usize = 64 << 10;

tests![
    a_dma_buf_is_the_source_and_target_of_rdma: EXPORTER,
    part_of_a_dma_buf_is_reached_at_its_offset_and_no_further: EXPORTER,
    a_pool_on_a_dma_buf_lends_offsets: EXPORTER,
    what_is_no_dma_buf_is_refused_and_handed_back,
    a_key_made_through_devx_has_no_verbs_region: EXPORTER + KERNEL,
    a_key_on_a_umem_need_not_state_its_page_size,
    an_old_kernel_needs_on_demand_paging: IN_PROCESS,
];

fn memfd(bytes: &[u8]) -> File {
    let file = File::from(
        rustix::fs::memfd_create("dma-buf", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING).unwrap(),
    );
    file.write_all_at(bytes, 0).unwrap();
    file
}

/// A dma-buf of these bytes, and the file behind it. The emulator in this process takes that file itself.
pub(crate) fn export(device: &Device, bytes: &[u8]) -> (OwnedFd, File) {
    /// `struct udmabuf_create` of Linux's udmabuf.h.
    #[repr(C)]
    struct Create {
        memfd: u32,
        flags: u32,
        offset: u64,
        size: u64,
    }
    const UDMABUF_CREATE: u32 = rustix::ioctl::opcode::write::<Create>(b'u', 0x42);
    const CLOEXEC: u32 = 1;

    let file = memfd(bytes);
    rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK).unwrap();
    if device.name() == "emu" {
        return (file.try_clone().unwrap().into(), file);
    }
    let create =
        Create { memfd: file.as_raw_fd() as u32, flags: CLOEXEC, offset: 0, size: bytes.len() as u64 };
    let exporter = File::open(UDMABUF).unwrap();
    let exported = unsafe { libc::ioctl(exporter.as_raw_fd(), UDMABUF_CREATE.into(), &raw const create) };
    assert!(exported >= 0, "{}", std::io::Error::last_os_error());
    (unsafe { OwnedFd::from_raw_fd(exported) }, file)
}

fn read(file: &File, offset: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    file.read_exact_at(&mut bytes, offset as u64).unwrap();
    bytes
}

fn a_dma_buf_is_the_source_and_target_of_rdma(target: &Target) {
    let device = target.open();
    let (exported, file) = export(&device, &[0; 2 * PAGE]);
    let memory = use_as_source_and_target(&device, DmaBuf::new(exported).unwrap(), &file, false);
    // Given back, it can be registered again; by `ibv_reg_dmabuf_mr`, where the adapter has on-demand paging.
    use_as_source_and_target(&device, memory.unpinned(), &file, device.paging().is_ok());
}

fn use_as_source_and_target(device: &Device, memory: DmaBuf, file: &File, is_paged: bool) -> DmaBuf {
    let (link, mut expected) = (&mut Link::new(device), pattern(1, 2 * PAGE));
    file.write_all_at(&expected, 0).unwrap();
    let region = Region::from_memory(&link.pd, memory, Access::REMOTE).unwrap();
    // The kernel prefetches only for a key that is not pinned.
    assert_eq!(region.mr().prefetch(0, PAGE, Prefetch::Write).is_ok(), is_paged);
    let (host, own) = (link.region.remote(), region.remote());
    assert_eq!((region.len(), region.memory().len()), (2 * PAGE, 2 * PAGE));

    // As local data, across pages: the source of a WRITE, and the destination of a READ.
    run(link, Request::write(region.range(1000..21_000).unwrap(), host));
    assert_eq!(link.region.to_vec(0, 20_000).unwrap(), expected[1000..21_000]);
    run(link, Request::read(region.range(60_000..80_000).unwrap(), host));
    expected.copy_within(1000..21_000, 60_000);

    // As a peer's memory.
    let (new, into, reply) =
        (link.buffer(&pattern(2, 3000)), link.pool.take_len(4000).unwrap(), link.pool.take().unwrap());
    run(link, Request::write(new, own.slice(2 * PAGE as u64 - 3000..).unwrap()));
    expected[2 * PAGE - 3000..].copy_from_slice(&pattern(2, 3000));
    assert_eq!(run(link, Request::read(into, own.slice(4000..).unwrap())).data(), &expected[4000..8000]);
    let counter = u64::from_ne_bytes(expected[..8].try_into().unwrap());
    assert_eq!(run(link, Request::fetch_add(reply, own, 5)).atomic_value(), Some(counter));
    expected[..8].copy_from_slice(&counter.wrapping_add(5).to_ne_bytes());
    assert_eq!(read(file, 0, 2 * PAGE), expected);

    region.into_memory().unwrap()
}

fn part_of_a_dma_buf_is_reached_at_its_offset_and_no_further(target: &Target) {
    let device = target.open();
    let (link, (exported, file)) = (&mut Link::new(&device), export(&device, &[0; 2 * PAGE]));
    let part = DmaBuf::with_range(exported, PAGE as u64, 5000).unwrap();
    let region = Region::from_memory(&link.pd, part, Access::REMOTE_WRITE).unwrap();
    let end = link.buffer(b"end");
    run(link, Request::write(end, region.remote().slice(4997..).unwrap()));
    link.here.post(Request::write(link.buffer(b"x"), Remote::from(region.remote()).offset(5000))).unwrap();
    assert!(matches!(link.here_cq.wait(PATIENCE), Err(CqError::Failed { .. })));
    assert_eq!(read(&file, PAGE + 4996, 5), b"\0end\0");
}

fn a_pool_on_a_dma_buf_lends_offsets(target: &Target) {
    let (device, bytes) = (target.open(), pattern(3, PAGE));
    let (mut link, (exported, file)) = (Link::new(&device), export(&device, &bytes));
    let pool = Pool::from_memory(&link.pd, DmaBuf::new(exported).unwrap(), PAGE / 4).unwrap();
    let (source, sink) = (pool.take_len(5000).unwrap(), pool.take().unwrap());
    link.there.post_receive(0, sink).unwrap();
    let sent = run(&mut link, Request::send(source));
    let received = next(&mut link.there_cq);
    assert_eq!((sent.data(), received.data(), pool.available()), (&[][..], &[][..], 2));
    assert!(sent.into_buffer().is_none() && pool.available() == 3);

    let sink = received.into_device_buffer().unwrap();
    assert_eq!((sink.offset(), sink.len()), (PAGE / 4, 5000));
    assert_eq!(read(&file, sink.offset(), sink.len()), bytes[..5000]);

    link.there.post_receive(0, sink).unwrap();
    link.there.fail().unwrap();
    let Err(CqError::Failed { buffer: None, parts, .. }) = link.there_cq.wait(PATIENCE) else {
        panic!("no flush")
    };
    assert!(matches!(&parts[..], [Part::DeviceBuffer(flushed)] if flushed.offset() == PAGE / 4));
    drop(parts);
    assert_eq!(pool.into_memory().unwrap().len(), PAGE);
}

fn what_is_no_dma_buf_is_refused_and_handed_back(target: &Target) {
    let (pd, unsealed, invalid) =
        (Pd::new(&target.open()).unwrap(), memfd(&[0; PAGE]), ErrorKind::InvalidInput);
    assert_refused(DmaBuf::new(memfd(b"")), invalid, "0 bytes");
    assert_refused(DmaBuf::with_range(&unsealed, 0, PAGE + 1), invalid, "outside the dma-buf");
    assert_refused(DmaBuf::with_range(&unsealed, u64::MAX, 2), invalid, "outside the dma-buf");
    assert_refused(DmaBuf::with_range(&unsealed, 100, 8), invalid, "not on a page");
    let refused = Region::from_memory(&pd, DmaBuf::new(&unsealed).unwrap(), Access::REMOTE).unwrap_err();
    assert_eq!(refused.error().errno(), Some(devx_cmds::Errno::EINVAL));
    assert!(refused.to_string().contains("the descriptor is of a dma-buf"), "{refused}");
    assert_eq!(refused.into_memory().len(), PAGE);
}

fn a_key_made_through_devx_has_no_verbs_region(target: &Target) {
    let device = target.open();
    let memory = DmaBuf::new(export(&device, &[0; PAGE]).0).unwrap();
    let region = Region::from_memory(&Pd::new(&device).unwrap(), memory, Access::empty()).unwrap();
    let pointer = mlx5dv::verbs::mr_of::<*mut std::ffi::c_void>(region.mr());
    assert_refused(pointer, ErrorKind::Unsupported, "has no ibv_mr");
}

/// The key of rdma-core's `test_mlx5_cuda_umem.py`.
fn a_key_on_a_umem_need_not_state_its_page_size(target: &Target) {
    let device = target.open();
    let (pd, umem) = (Pd::new(&device).unwrap(), Umem::new(&device, PAGE, Access::empty()).unwrap());
    let mut command = CreateMkeyIn::default();
    let context = command.set_mkey_umem_valid(true).set_mkey_umem_id(umem.id()).memory_key_mkey_entry_mut();
    context.set_access_mode_1_0(AccessMode::MTT.0).unwrap().set_lr(true).set_len(PAGE as u64);
    context.set_pd(pd.number()).set_qpn(Qpn::MAX);
    unsafe { Object::create(&device, command) }.unwrap().0.destroy().unwrap();
}

fn an_old_kernel_needs_on_demand_paging(_: &Target) {
    let register = |options| {
        let device = Target::emulator(options).open();
        let memory = DmaBuf::new(export(&device, &[0; PAGE]).0).unwrap();
        Region::from_memory(&Pd::new(&device).unwrap(), memory, Access::empty())
    };
    register("kernel=5.15").unwrap();
    assert_refused(register("kernel=5.15,odp=off"), ErrorKind::Unsupported, "Linux 6.1");
}
