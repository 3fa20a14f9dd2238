//! Queues in a dma-buf, and their descriptions. A mapping of the file behind the dma-buf stands for the other processor.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;

use memmap2::MmapRaw;
use mlx5dv::raw::{CqBuilder, CqMode, QpBuilder, SrqBuilder};
use mlx5dv::{Access, ConnectOptions, Device, DmaBuf, ErrorKind, Inline, Pd, Region, Request};
use prm_layouts::cqe::Cqe;
use prm_layouts::values::{CompletionMode, CqeOpcode, WqeOpcode};
use prm_layouts::wqe::{ControlSegment, DataSegment, RemoteSegment};
use zerocopy::{FromBytes, IntoBytes};

use super::{Writer, wait_for};
use crate::harness::{EMULATED, IN_PROCESS, Target, assert_refused};
use crate::link::pattern;
use crate::memory::dma_buf::{EXPORTER, export};
use crate::raw;

/// A multiple of any host's page.
const PAGE: usize = 64 << 10;
/// Where the other processor sees the dma-buf. Nothing is mapped there.
const FOREIGN: u64 = 0x00de_0000_0000_0000;
/// As a CQE's last byte, this would be a completion of the first pass.
const DIRT: u8 = 0x02;

tests![
    queues_of_every_kind_lie_in_one_dma_buf: EXPORTER,
    queues_in_an_unmapped_dma_buf_are_driven_by_their_descriptions: EXPORTER,
    a_layout_is_enough_to_allocate_a_queue,
    unfit_memory_is_refused_and_left_as_it_was: EXPORTER,
    a_description_leaves_out_what_its_queue_does_not_use: EMULATED,
    a_refused_queue_leaves_nothing_behind: IN_PROCESS,
];

/// A dirty dma-buf, by the page, and the file behind it.
fn pages(device: &Device, count: usize) -> (impl Fn(usize) -> DmaBuf + use<>, File) {
    let (exported, file) = export(device, &vec![DIRT; count * PAGE]);
    (move |nth| DmaBuf::with_range(&exported, (nth * PAGE) as u64, PAGE).unwrap(), file)
}

fn read<T: FromBytes + IntoBytes>(file: &File, offset: u64) -> T {
    let mut value = T::new_zeroed();
    file.read_exact_at(value.as_mut_bytes(), offset).unwrap();
    value
}

fn queues_of_every_kind_lie_in_one_dma_buf(target: &Target) {
    let pd = Pd::new(&target.open()).unwrap();
    let (page, file) = pages(pd.device(), 3);
    let (cq, mut completions) = unsafe { CqBuilder::new(pd.device(), 8).dma_buf(page(0)) }.create().unwrap();
    let (shared, mut receives) = unsafe { SrqBuilder::new(&pd, 3).dma_buf(page(1)) }.create().unwrap();
    let builder = QpBuilder::new(&pd, &cq).send_blocks(4).shared_receives(&shared);
    let size = builder.memory_size().unwrap();
    let mut writer = Writer::new(unsafe { builder.dma_buf(page(2)) });
    let bytes = read::<[u8; PAGE]>(&file, 2 * PAGE as u64);
    assert_eq!(
        bytes.iter().position(|&byte| byte != 0),
        Some(size),
        "its own bytes are zeroed, and no others"
    );
    drop(page);
    assert!(completions.peek().is_none());

    for number in 0..20 {
        writer.post([number]);
        assert_eq!(raw::next(&mut completions, &mut writer.rings).unwrap().0, number);
        writer.assert_written(number);
    }
    assert_eq!(read::<ControlSegment>(&file, 2 * PAGE as u64).wqe_index(), 16);
    assert_eq!(read::<Cqe>(&file, 0).wqe_counter(), 16);

    let into = writer.region.mr().sge(200, 5).unwrap();
    unsafe { receives.post(7, into) }.unwrap();
    unsafe { writer.rings.send.post(Request::send(Inline(b"hello")).unsignalled()) }.unwrap();
    let mut tag = None;
    wait_for(|| (completions.poll(1, |entry| tag = receives.complete(entry).ok()) == 1).then_some(()));
    assert_eq!((tag, writer.region.to_vec(200, 5).unwrap()), (Some(7), b"hello".into()));
    assert_eq!(read::<DataSegment>(&file, PAGE as u64 + 16).addr(), into.address());
}

fn queues_in_an_unmapped_dma_buf_are_driven_by_their_descriptions(target: &Target) {
    let pd = Pd::new(&target.open()).unwrap();
    let (page, file) = pages(pd.device(), 2);
    let address = |nth: usize| FOREIGN + (nth * PAGE) as u64;
    let upload = |nth: usize, bytes: &[u8]| file.write_all_at(bytes, (nth * PAGE) as u64);
    let builder = CqBuilder::new(pd.device(), 4).large_slots();
    let (cq, cq_at) = unsafe { builder.export_in(page(0), address(0), |it| upload(0, it)) }.unwrap();
    let builder = QpBuilder::new(&pd, &cq).send_blocks(4).receive_slots(4).user_index(77);
    let (mut qp, qp_at) = unsafe { builder.export_in(page(1), address(1), |it| upload(1, it)) }.unwrap();
    qp.connect(&qp.endpoint(), &ConnectOptions::default()).unwrap();

    assert_eq!(
        (cq_at.cqn, cq_at.slots, cq_at.stride, cq_at.mode),
        (cq.number().get(), 4, 128, CqMode::Ordinary)
    );
    assert_eq!((qp_at.send_blocks, qp_at.receive_slots, qp_at.receive_stride), (4, 4, 16));
    let cqe = |slot: u64| read::<Cqe>(&file, cq_at.ring - FOREIGN + slot * 128 + 64);
    assert!((0..4).all(|slot| cqe(slot) == Cqe::unused()));
    for record in [cq_at.record, qp_at.send_record, qp_at.receive_record] {
        assert_eq!(read::<u32>(&file, record - FOREIGN), 0);
    }

    let (region, data) = (Region::new(&pd, 200, Access::REMOTE).unwrap(), pattern(3, 100));
    region.write(0, &data).unwrap();
    let (from, to) = (region.mr().sge(0, 100).unwrap(), region.remote().at(100, 100).unwrap());
    let mut control = ControlSegment::default();
    control
        .set_opcode(WqeOpcode::RDMA_WRITE)
        .set_qpn(mlx5dv::Qpn::new(qp_at.qpn).unwrap())
        .set_ds(3)
        .unwrap();
    control.set_completion_mode(CompletionMode::ALWAYS).unwrap();
    let remote = *RemoteSegment::default().set_raddr(to.address).set_rkey(to.key);
    let local = *DataSegment::default().set_byte_count(100).set_lkey(from.key()).set_addr(from.address());
    let wqe = [control.as_bytes(), remote.as_bytes(), local.as_bytes()].concat();
    file.write_all_at(&wqe, qp_at.send_ring - FOREIGN).unwrap();
    file.write_all_at(&1_u32.to_be_bytes(), qp_at.send_record - FOREIGN).unwrap();
    let doorbell = std::ptr::with_exposed_provenance_mut::<u64>(qp_at.doorbell as usize);
    mlx5dv::raw::barrier::flush();
    unsafe { doorbell.write_volatile(u64::read_from_prefix(&wqe).unwrap().0) };

    wait_for(|| (cqe(0).opcode() != CqeOpcode::INVALID).then_some(()));
    assert_eq!((cqe(0).opcode(), cqe(0).srqn_uidx()), (CqeOpcode::REQ, qp_at.user_index));
    assert_eq!((qp_at.user_index, region.to_vec(100, 100).unwrap()), (77, data));
}

fn a_layout_is_enough_to_allocate_a_queue(target: &Target) {
    let pd = Pd::new(&target.open()).unwrap();
    let mut allocations = Vec::new();
    let mut allocate = |layout: std::alloc::Layout| {
        let start = NonNull::new(unsafe { std::alloc::alloc(layout) }).unwrap();
        unsafe { start.write_bytes(DIRT, layout.size()) };
        allocations.push((start, layout));
        NonNull::slice_from_raw_parts(start, layout.size())
    };
    {
        let builder = CqBuilder::new(pd.device(), 64);
        let memory = allocate(builder.memory_layout().unwrap());
        let (cq, mut completions) = unsafe { builder.memory(memory) }.create().unwrap();
        let builder = SrqBuilder::new(&pd, 100);
        let memory = allocate(builder.memory_layout().unwrap());
        let (shared, _receives) = unsafe { builder.memory(memory) }.create().unwrap();
        let builder = QpBuilder::new(&pd, &cq).send_blocks(64).shared_receives(&shared);
        let memory = allocate(builder.memory_layout().unwrap());
        let mut writer = Writer::new(unsafe { builder.memory(memory) });
        writer.post(0..64);
        assert!((0..64).all(|number| raw::next(&mut completions, &mut writer.rings).unwrap().0 == number));
        writer.assert_written(63);
    }
    allocations
        .into_iter()
        .for_each(|(start, layout)| unsafe { std::alloc::dealloc(start.as_ptr(), layout) });
}

fn unfit_memory_is_refused_and_left_as_it_was(target: &Target) {
    let device = target.open();
    let (page, file) = pages(&device, 1);
    let (builder, invalid) = (|slots| CqBuilder::new(&device, slots), ErrorKind::InvalidInput);
    let unused = |_: &[u8]| panic!("an upload to unfit memory");
    // The ring fills the page, and leaves no room for the record.
    let needs = "needs 65600 bytes that start on a page, and was given 65536";
    assert_refused(unsafe { builder(1024).dma_buf(page(0)) }.create(), invalid, needs);
    assert_refused(unsafe { builder(1024).export_in(page(0), FOREIGN, unused) }, invalid, needs);
    for address in [0, FOREIGN + 64, u64::MAX - 4095] {
        let refused = unsafe { builder(64).export_in(page(0), address, unused) };
        assert_refused(refused, invalid, &format!("at {address:#x}"));
    }
    let failed = unsafe { builder(8).export_in(page(0), FOREIGN, |_| Err(io::Error::other("no GPU"))) };
    assert_refused(failed, ErrorKind::System, "cannot upload a new queue to its dma-buf: no GPU");
    assert_eq!(read::<[u8; PAGE]>(&file, 0), [DIRT; PAGE]);

    let plain = tempfile::tempfile().unwrap();
    plain.write_all_at(&[DIRT; PAGE], 0).unwrap();
    let refused = unsafe { builder(8).dma_buf(DmaBuf::new(&plain).unwrap()) }.create();
    assert_refused(refused, ErrorKind::System, "check that the descriptor is of a dma-buf");
    assert_eq!(read::<[u8; PAGE]>(&plain, 0), [DIRT; PAGE]);

    // It cannot be mapped for writing, which is how the memory of most GPUs looks.
    let unmappable = File::open(std::env::current_exe().unwrap()).unwrap();
    assert!(MmapRaw::map_raw(&unmappable).is_err());
    let refused = unsafe { builder(8).dma_buf(DmaBuf::new(&unmappable).unwrap()) }.create();
    assert!(refused.unwrap_err().to_string().contains("use `export_in`"));
}

fn a_description_leaves_out_what_its_queue_does_not_use(target: &Target) {
    let pd = Pd::new(&target.open()).unwrap();
    let builder = || CqBuilder::new(pd.device(), 8);
    let (cq, ordinary) = builder().export().unwrap();
    let others =
        [builder().ignore_overrun().export(), builder().collapsed().export()].map(|it| it.unwrap().1);
    assert_eq!(
        [ordinary, others[0], others[1]].map(|it| (it.mode, it.slots, it.record != 0)),
        [(CqMode::Ordinary, 8, true), (CqMode::IgnoresOverrun, 16, false), (CqMode::Collapsed, 8, false)]
    );

    let builder = || QpBuilder::new(&pd, &cq);
    let used = |builder: QpBuilder<'_>| {
        let it = builder.export().unwrap().1;
        [it.send_record, it.doorbell, it.receive_ring, it.receive_record].map(|address| address != 0)
    };
    assert_eq!(used(builder()), [true; 4]);
    assert_eq!(used(builder().receive_slots(0)), [true, true, false, false]);
    assert_eq!(used(builder().without_doorbell_record()), [false, true, true, true]);
    assert_eq!(used(builder().managed_sends()), [false, false, true, true]);
}

fn a_refused_queue_leaves_nothing_behind(target: &Target) {
    let pd = Pd::new(&target.open()).unwrap();
    let (cq, _ring) = CqBuilder::new(pd.device(), 8).create().unwrap();
    let (page, before) = (pages(pd.device(), 1).0, target.adapter().live_objects());
    let refused =
        unsafe { QpBuilder::new(&pd, &cq).export_in(page(0), FOREIGN, |_| Err(io::Error::other("no"))) };
    assert_refused(refused, ErrorKind::System, "upload");
    assert_eq!(target.adapter().live_objects(), before);

    let old = Target::emulator("kernel=5.15").open();
    let refused = unsafe { CqBuilder::new(&old, 8).dma_buf(pages(&old, 1).0(0)) }.create();
    assert_refused(refused, ErrorKind::Unsupported, "Linux 6.1");
}
