//! The header's functions, on an emulator that runs only when it is told to.

use libloading::Library;
use mlx5dv::devx_emulator::host::Adapter;
use mlx5dv::raw::{Cq, CqBuilder, CqDescription, Qp, QpBuilder, QpDescription};
use mlx5dv::{Access, ConnectOptions, Device, Inline, Pd, Region, Remote, Request, Sge};
use prm_layouts::values::{CqeOpcode, CqeSyndrome};
use prm_layouts::wqe::BLOCK;

use crate::compile;

/// Gives the header's inline functions names in a library.
const WRAPPERS: &str = "
typedef const struct devx_qp *qp;
void put_write(qp q, uint16_t i, uint64_t a, uint32_t lkey, uint32_t n, uint64_t to, uint32_t rkey)
{ devx_write(q, i, DEVX_SIGNALLED, a, lkey, n, to, rkey); }
void put_dump(qp q, uint16_t i, uint64_t a, uint32_t lkey) { devx_dump(q, i, a, lkey); }
void put_receive(qp q, uint16_t i, uint64_t a, uint32_t lkey, uint32_t n) { devx_receive(q, i, a, lkey, n); }
void ring(qp q, uint16_t head) { devx_ring(q, head); }
int take(const struct devx_cq *cq, struct devx_poller *p, struct devx_completion *c) { return devx_poll(cq, p, c); }
";

/// `enum devx_polled`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Polled {
    Empty,
    Completed,
    Failed,
    Overwritten,
    Lapped,
}

/// `struct devx_completion`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
struct Completion {
    qpn: u32,
    bytes: u32,
    index: u16,
    opcode: u8,
    syndrome: u8,
}

/// Room for `struct devx_poller`.
type Poller = [u64; 2];
type ExportCq = fn(&Device) -> mlx5dv::Result<(Cq, CqDescription)>;

const ORDINARY: ExportCq = |device| CqBuilder::new(device, 4).large_slots().export();
const OVERRUN: ExportCq = |device| CqBuilder::new(device, 3).ignore_overrun().export();
const COLLAPSED: ExportCq = |device| CqBuilder::new(device, 4).collapsed().export();

fn library() -> Library {
    let folder = compile(WRAPPERS, &["-std=c99", "-O2", "-shared", "-fPIC", "-o", "wrappers.so"]);
    unsafe { Library::new(folder.path().join("wrappers.so")) }.unwrap()
}

/// A queue pair that is connected to itself, and that only the header's functions drive.
struct Driven<'a> {
    library: &'a Library,
    adapter: Adapter,
    qp: Qp,
    qp_at: QpDescription,
    cq_at: CqDescription,
    poller: Poller,
    head: u16,
    region: Region,
}

impl<'a> Driven<'a> {
    fn new(library: &'a Library, export_cq: ExportCq, choose: fn(QpBuilder<'_>) -> QpBuilder<'_>) -> Self {
        let adapter = Adapter::stepped(&Default::default()).unwrap();
        let pd = Pd::new(&Device::open_emulated(&adapter).unwrap()).unwrap();
        let (cq, cq_at) = export_cq(pd.device()).unwrap();
        let (mut qp, qp_at) =
            choose(QpBuilder::new(&pd, &cq).send_blocks(32).receive_slots(0)).export().unwrap();
        qp.connect(&qp.endpoint(), &ConnectOptions::default()).unwrap();
        let region = Region::new(&pd, 4096, Access::REMOTE).unwrap();
        Self { library, adapter, qp, qp_at, cq_at, poller: [0; 2], head: 0, region }
    }

    fn function<F: Copy>(&self, name: &str) -> F {
        *unsafe { self.library.get::<F>(name) }.unwrap()
    }

    fn sge(&self, offset: usize, len: usize) -> Sge {
        self.region.mr().sge(offset, len).unwrap()
    }

    fn place(&self, offset: u64) -> Remote {
        self.region.remote().at(0, 0).unwrap().offset(offset)
    }

    /// Copies `len` bytes of the region from `source` to `offset`.
    fn write(&mut self, source: u64, len: u32, offset: u64) {
        let put: extern "C" fn(&QpDescription, u16, u64, u32, u32, u64, u32) = self.function("put_write");
        let (from, to) = (self.sge(0, 0).offset(source), self.place(offset));
        put(&self.qp_at, self.head, from.address(), from.key().get(), len, to.address, to.key.get());
        self.head += 1;
    }

    /// Rings, and lets the adapter do all that it can.
    fn run(&self) {
        self.function::<extern "C" fn(&QpDescription, u16)>("ring")(&self.qp_at, self.head);
        self.adapter.settle();
    }

    fn poll(&mut self) -> (Polled, Completion) {
        use Polled::*;
        let take: extern "C" fn(&CqDescription, &mut Poller, &mut Completion) -> i32 = self.function("take");
        let mut completion = Completion::default();
        let polled = take(&self.cq_at, &mut self.poller, &mut completion);
        ([Empty, Completed, Failed, Overwritten, Lapped][polled as usize], completion)
    }

    /// The outcome and index of each completion that waits.
    fn drain(&mut self) -> Vec<(Polled, u16)> {
        let polls = std::iter::repeat_with(|| self.poll()).take(16);
        polls.take_while(|it| it.0 != Polled::Empty).map(|(polled, it)| (polled, it.index)).collect()
    }
}

#[test]
fn wqes_are_those_of_the_rust_rings() {
    let library = library();
    let mut it = Driven::new(&library, ORDINARY, |builder| builder);
    it.write(0, 100, 200);
    it.write(0, 0, 300);
    let byte = it.sge(5, 1);
    let dump: extern "C" fn(&QpDescription, u16, u64, u32) = it.function("put_dump");
    dump(&it.qp_at, 2, byte.address(), byte.key().get());

    let (cq, _completions) = CqBuilder::new(it.qp.pd().device(), 4).create().unwrap();
    let (_qp, rings) = QpBuilder::new(it.qp.pd(), &cq).create().unwrap();
    let parts = mlx5dv::raw::SendRingParts { qpn: it.qp.number(), ..rings.send.parts() };
    let mut ring = unsafe { mlx5dv::raw::SendRing::from_raw_parts(parts) }.unwrap();
    ring.stage(|batch| unsafe {
        batch.push(Request::write(it.sge(0, 100), it.place(200))).unwrap();
        batch.push(Request::write((), it.place(300))).unwrap();
        batch.push(Request::dump(byte)).unwrap();
    });
    let blocks = |ring: *const u8| unsafe { ring.cast::<[[u8; BLOCK]; 3]>().read() };
    assert_eq!(
        blocks(std::ptr::with_exposed_provenance(it.qp_at.send_ring as usize)),
        blocks(parts.ring.as_ptr())
    );
}

#[test]
fn writes_complete_in_every_mode_with_and_without_a_record() {
    let library = library();
    let choices: [fn(QpBuilder<'_>) -> QpBuilder<'_>; 2] = [|it| it, |it| it.without_doorbell_record()];
    for (export_cq, reported) in [(ORDINARY, 3), (OVERRUN, 3), (COLLAPSED, 1)] {
        for choose in choices {
            let mut it = Driven::new(&library, export_cq, choose);
            for round in 1..30 {
                assert_eq!(it.poll().0, Polled::Empty);
                it.region.store(0, round).unwrap();
                (1..=3).for_each(|word| it.write(0, 8, 8 * word));
                it.run();
                let expected = (it.head - reported..it.head).map(|index| (Polled::Completed, index));
                assert_eq!(it.drain(), Vec::from_iter(expected));
                assert_eq!([8, 16, 24].map(|offset| it.region.load(offset).unwrap()), [round; 3]);
            }
        }
    }
}

#[test]
fn every_lap_is_noticed() {
    let library = library();
    for unread in 4..=17 {
        let mut it = Driven::new(&library, OVERRUN, |builder| builder);
        (0..unread).for_each(|_| it.write(0, 8, 8));
        it.run();
        assert_eq!([it.poll().0, it.poll().0], [Polled::Lapped; 2], "{unread} unread");
    }
}

#[test]
fn a_failure_is_never_taken_for_a_success() {
    use Polled::*;
    let library = library();
    let each = vec![(Completed, 0), (Failed, 1), (Failed, 2)];
    for (export_cq, expected) in
        [(ORDINARY, each.clone()), (OVERRUN, each), (COLLAPSED, vec![(Overwritten, 2)])]
    {
        let mut it = Driven::new(&library, export_cq, |builder| builder);
        [0, 1 << 20, 0].into_iter().for_each(|source| it.write(source, 8, 8));
        it.run();
        assert_eq!(it.drain(), expected);
    }

    let mut it = Driven::new(&library, COLLAPSED, |builder| builder);
    for (source, syndrome) in [(1 << 20, CqeSyndrome::LOCAL_PROT_ERR), (0, CqeSyndrome::WR_FLUSH_ERR)] {
        it.write(source, 8, 8);
        it.run();
        let (polled, completion) = it.poll();
        assert_eq!((polled, completion.syndrome, completion.qpn), (Failed, syndrome.0, it.qp_at.qpn));
    }
}

#[test]
fn receives_go_round_their_ring() {
    let library = library();
    let mut it = Driven::new(&library, ORDINARY, |builder| builder.receive_slots(2).scatter_entries(2));
    let (cq, _completions) = CqBuilder::new(it.qp.pd().device(), 16).create().unwrap();
    let (mut sender, mut rings) = QpBuilder::new(it.qp.pd(), &cq).create().unwrap();
    unsafe { it.qp.reset() }.unwrap();
    sender.connect(&it.qp.endpoint(), &ConnectOptions::default()).unwrap();
    it.qp.connect(&sender.endpoint(), &ConnectOptions::default()).unwrap();

    let receive: extern "C" fn(&QpDescription, u16, u64, u32, u32) = it.function("put_receive");
    for index in 0..5 {
        let (into, message) =
            (it.sge(100 * usize::from(index), 100), vec![index as u8 + 1; 10 + usize::from(index)]);
        receive(&it.qp_at, index, into.address(), into.key().get(), 100);
        unsafe { rings.send.post(Request::send(Inline(&message))) }.unwrap();
        it.adapter.settle();
        let (polled, completion) = it.poll();
        assert_eq!(
            (polled, completion.index, completion.opcode),
            (Polled::Completed, index, CqeOpcode::RESP_SEND.0)
        );
        assert_eq!(it.region.to_vec(100 * usize::from(index), completion.bytes as usize).unwrap(), message);
    }
}
