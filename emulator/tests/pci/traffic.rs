//! A session that makes most kinds of object and moves data, and the same session with its bytes spoilt.

use devx_emulator::BusCounts;
use fastrand::Rng;
use prm_layouts::Layout;
use prm_layouts::cqe::Cqe;
use prm_layouts::doorbell::uar;
use prm_layouts::ids::{MemoryKey, Qpn, Srqn};
use prm_layouts::values::{CompletionMode, CqeOpcode, QpType, WqeOpcode};
use prm_layouts::wqe::{
    BLOCK, ControlSegment, DataSegment, EthernetSegment, RemoteSegment, UNIT, XrcSegment,
};
use zerocopy::IntoBytes;

use crate::driver::{Driver, FREE, OUTBOX, PAGE, RAM, inbox};

const EQ_RING: u64 = FREE;
const CQ_RING: u64 = FREE + PAGE;
const QP_RING: u64 = FREE + 2 * PAGE;
const SQ_RING: u64 = FREE + 3 * PAGE;
const RQ_RING: u64 = FREE + 4 * PAGE;
/// Each ring's doorbell record lies this far behind it.
const RECORD: u64 = 8 * PAGE;
const SOURCE: u64 = FREE + 5 * PAGE;
const TARGET: u64 = FREE + 6 * PAGE;
const MESSAGE: [u8; 64] = [0x42; 64];

const XRC_USER_INDEX: u32 = 77;

fn message_at(key: MemoryKey, address: u64) -> DataSegment {
    *DataSegment::default().set_byte_count(MESSAGE.len() as u32).set_lkey(key).set_addr(address)
}

struct Session<'a> {
    driver: &'a mut Driver,
    /// Spoils about one message in ten.
    spoiler: Option<&'a mut Rng>,
}

impl Session<'_> {
    fn spoil(&mut self, mut bytes: Vec<u8>) -> Vec<u8> {
        if let Some(random) = self.spoiler.as_mut().filter(|_| !bytes.is_empty())
            && random.u8(..10) == 0
        {
            // Most bytes of a command mean nothing, so aim beside those that are set.
            let set: Vec<usize> = (0..bytes.len()).filter(|&index| bytes[index] != 0).collect();
            for _ in 0..random.u8(1..4) {
                let end = (random.choice(&set).unwrap_or(&0) + random.usize(1..6)).min(bytes.len());
                let values = [0, 0xff, random.u8(..), 1 << random.u8(..8)];
                bytes[end.saturating_sub(random.usize(1..=8))..end].fill(random.choice(values).unwrap());
            }
        }
        bytes
    }

    fn command(&mut self, name: &str, fields: &[(&str, u64)], list: &[u64]) -> u64 {
        let input = self.spoil(inbox(name, fields, list));
        let number = self.driver.execute(&input);
        assert!(number.is_ok() || self.spoiler.is_some(), "{name}: {number:?}");
        number.unwrap_or(0)
    }

    fn write(&mut self, address: u64, bytes: &[u8]) {
        let bytes = self.spoil(bytes.to_vec());
        self.driver.write(address, &bytes);
    }

    fn post(&mut self, page: u64, ring: u64, queue: u64, opcode: WqeOpcode, segments: &[&[u8]]) {
        let mut control = ControlSegment::default();
        control.set_opcode(opcode).set_qpn(Qpn::new(queue as u32).unwrap());
        control
            .set_ds(1 + segments.len() as u8)
            .unwrap()
            .set_completion_mode(CompletionMode::ALWAYS)
            .unwrap();
        let wqe = [control.as_bytes(), &segments.concat()].concat();
        self.write(ring, &wqe);
        self.write(ring + RECORD, &1u64.to_be_bytes());
        for (offset, word) in (0..).step_by(UNIT / 2).zip(self.spoil(wqe).chunks(UNIT / 2)) {
            self.driver.store((page * PAGE + uar::SEND as u64 + offset) % (32 << 20), word);
        }
    }

    /// Starts the adapter. Gives a UAR page, a PD, a CQ, and a key for all memory.
    fn start(&mut self) -> (u64, u64, u64, MemoryKey) {
        self.driver.start();
        self.driver.write(FREE, &vec![0; 2 * RECORD as usize]);
        self.driver.write(CQ_RING, &Cqe::unused().as_bytes().repeat(PAGE as usize / Cqe::SIZE));
        self.driver.write(SOURCE, &MESSAGE);
        let (page, pd) = (self.command("alloc_uar", &[], &[]), self.command("alloc_pd", &[], &[]));
        let fields = [("eq_context_entry.uar_page", page), ("eq_context_entry.log_eq_size", 4)];
        let eq = self.command("create_eq", &fields, &[EQ_RING]) & 0xff;
        let fields = [
            ("uar_page", page),
            ("log_cq_size", 4),
            ("c_eqn_or_apu_element", eq),
            ("dbr_addr", CQ_RING + RECORD),
        ];
        let cq = self.nested("create_cq", &[], "cq_context", &fields, &[CQ_RING]);
        let fields = [("pd", pd), ("qpn", 0xff_ffff), ("lr", 1), ("lw", 1), ("rw", 1), ("length64", 1)];
        let key = MemoryKey::new(
            (self.nested("create_mkey", &[], "memory_key_mkey_entry", &fields, &[]) as u32) << 8,
        );
        (page, pd, cq, key)
    }

    fn completions(&mut self) -> Vec<Cqe> {
        self.command("nop", &[], &[]);
        let entries = (0..16).map(|slot| self.driver.load::<Cqe>(CQ_RING + slot * Cqe::SIZE as u64));
        entries.filter(|cqe| cqe.opcode() != CqeOpcode::INVALID).collect()
    }

    /// Writes `MESSAGE` to `remote` by RDMA, and sends it to `TARGET + 64` as a frame. Gives the CQ's entries.
    fn run(&mut self, remote: u64) -> Vec<Cqe> {
        let (page, pd, cq, key) = self.start();
        let data = |address| message_at(key, address);

        let qp = self.loopback_qp(page, pd, cq, &[]);
        let remote = *RemoteSegment::default().set_raddr(remote).set_rkey(key);
        self.post(page, QP_RING, qp, WqeOpcode::RDMA_WRITE, &[remote.as_bytes(), data(SOURCE).as_bytes()]);

        let sq = self.ethernet_queues(page, pd, cq);
        self.write(RQ_RING, data(TARGET + MESSAGE.len() as u64).as_bytes());
        self.write(RQ_RING + RECORD, &1u32.to_be_bytes());
        self.post(
            page,
            SQ_RING,
            sq,
            WqeOpcode::SEND,
            &[EthernetSegment::default().as_bytes(), data(SOURCE).as_bytes()],
        );
        self.completions()
    }

    /// Posts a NOP, and then a write of device memory to `TARGET`. The record counts both when the NOP's doorbell
    /// arrives, and only then do the stores to device memory.
    fn run_with_late_stores(&mut self, rings_again: bool) {
        const MEMIC: u64 = 16 << 20;
        let (page, pd, cq, key) = self.start();
        let size = MESSAGE.len() as u64;
        self.command(
            "alloc_memic",
            &[("range_start_addr", MEMIC), ("range_size", PAGE), ("memic_size", size)],
            &[],
        );
        let mode = [("access_mode_4_2", 1), ("access_mode_1_0", 1), ("start_addr", MEMIC), ("len", size)];
        let fields = [&mode[..], &[("pd", pd), ("qpn", 0xff_ffff), ("lr", 1)]].concat();
        let index = self.nested("create_mkey", &[], "memory_key_mkey_entry", &fields, &[]);
        let source = message_at(MemoryKey::from_parts(index as u32, 0).unwrap(), 0);
        let qp = Qpn::new(self.loopback_qp(page, pd, cq, &[]) as u32).unwrap();

        let nop = *ControlSegment::default().set_qpn(qp).set_ds(1).unwrap();
        let write = *nop.clone().set_opcode(WqeOpcode::RDMA_WRITE).set_wqe_index(1).set_ds(3).unwrap();
        let target = *RemoteSegment::default().set_raddr(TARGET).set_rkey(key);
        self.write(QP_RING, nop.as_bytes());
        self.write(
            QP_RING + BLOCK as u64,
            &[write.as_bytes(), target.as_bytes(), source.as_bytes()].concat(),
        );
        self.write(QP_RING + RECORD, &2u64.to_be_bytes());
        let register = page * PAGE + uar::SEND as u64;
        self.driver.store(register, &nop.as_bytes()[..8]);
        self.command("nop", &[], &[]);
        (MEMIC..).step_by(8).zip(MESSAGE.chunks(8)).for_each(|(at, word)| self.driver.store(at, word));
        if rings_again {
            self.driver.store(register, &write.as_bytes()[..8]);
        }
    }

    /// Posts a WRITE as the kernel or as a program, by a BlueFlame copy that a command interrupts. Gives the bus counts.
    fn run_with_slow_copy(&mut self, is_kernel: bool) -> [u64; 6] {
        let (page, _, cq, _) = self.start();
        let uid = if is_kernel { 0 } else { self.command("create_uctx", &[], &[]) };
        let pd = self.command("alloc_pd", &[("uid", uid)], &[]);
        let qp = Qpn::new(self.loopback_qp(page, pd, cq, &[]) as u32).unwrap();
        let mut control = *ControlSegment::default().set_opcode(WqeOpcode::RDMA_WRITE).set_qpn(qp);
        control.set_ds(2).unwrap().set_completion_mode(CompletionMode::ALWAYS).unwrap();
        self.write(QP_RING, control.as_bytes());
        self.write(QP_RING + RECORD, &1u64.to_be_bytes());
        let block = self.driver.read(QP_RING, BLOCK);
        for (at, word) in (page * PAGE + uar::SEND as u64..).step_by(8).zip(block.chunks(8)) {
            self.driver.store(at, word);
            self.command("nop", &[], &[]);
        }
        assert_eq!(self.completions()[0].opcode(), CqeOpcode::REQ);
        let slot = self
            .driver
            .submit(&self.driver.prepare(BusCounts::command(None).as_bytes(), BusCounts::REPLY_LEN));
        let rest = self.driver.read(OUTBOX, BusCounts::REPLY_LEN - slot.output().len());
        BusCounts::from_reply(&[&slot.output()[..], &rest].concat()).unwrap().to_array()
    }

    /// Sends `MESSAGE` to `TARGET` through an XRC queue of the queue pair's domain, or of another.
    fn run_xrc(&mut self, in_domain: bool) -> Vec<Cqe> {
        let (page, pd, cq, key) = self.start();
        let [own, other] = [(); 2].map(|()| self.command("alloc_xrcd", &[], &[]));
        let fields = [
            ("xrcd", if in_domain { own } else { other }),
            ("pd", pd),
            ("cqn", cq),
            ("user_index", XRC_USER_INDEX.into()),
            ("log_xrc_srq_size", 4),
            ("log_rq_stride", 1),
            ("db_record_addr_l", (RQ_RING + RECORD) >> 2),
        ];
        let srq = self.nested("create_xrc_srq", &[], "xrc_srq_context_entry", &fields, &[RQ_RING]);
        self.write(RQ_RING + UNIT as u64, message_at(key, TARGET).as_bytes());
        self.write(RQ_RING + RECORD, &1u32.to_be_bytes());
        let qp = self.loopback_qp(page, pd, cq, &[("st", QpType::XRC.0.into()), ("xrcd", own)]);
        let named = *XrcSegment::default().set_xrc_srqn(Srqn::new(srq as u32).unwrap());
        self.post(
            page,
            QP_RING,
            qp,
            WqeOpcode::SEND,
            &[named.as_bytes(), message_at(key, SOURCE).as_bytes()],
        );
        self.completions()
    }

    /// A command with `outer` fields, and `inner` ones in its member `context`.
    fn nested(
        &mut self,
        name: &str,
        outer: &[(&str, u64)],
        context: &str,
        inner: &[(&str, u64)],
        list: &[u64],
    ) -> u64 {
        let paths: Vec<_> = inner.iter().map(|&(path, value)| (format!("{context}.{path}"), value)).collect();
        let inner = paths.iter().map(|(path, value)| (path.as_str(), *value));
        self.command(name, &inner.chain(outer.iter().copied()).collect::<Vec<_>>(), list)
    }

    fn loopback_qp(&mut self, page: u64, pd: u64, cq: u64, more: &[(&str, u64)]) -> u64 {
        let (port, migrated) = (("primary_address_path.vhca_port_num", 1), ("pm_state", 3));
        let owners = [("pd", pd), ("uar_page", page), ("cqn_snd", cq), ("dbr_addr", QP_RING + RECORD)];
        let fields = [&owners[..], &[migrated, ("rq_type", 3), ("log_sq_size", 4)], more].concat();
        let qp = self.nested("create_qp", &[], "qpc", &fields, &[QP_RING]);
        self.nested("rst2init_qp", &[("qpn", qp)], "qpc", &[port, migrated, ("rwe", 1)], &[]);
        let path =
            [port, ("primary_address_path.fl", 1), ("mtu", 3), ("log_msg_max", 30), ("remote_qpn", qp)];
        self.nested("init2rtr_qp", &[("qpn", qp)], "qpc", &path, &[]);
        self.command("rtr2rts_qp", &[("qpn", qp)], &[]);
        qp
    }

    /// A send queue whose frames all come back to a receive queue.
    fn ethernet_queues(&mut self, page: u64, pd: u64, cq: u64) -> u64 {
        const TIR: u64 = 2 << 56;
        let domain = self.command("alloc_transport_domain", &[], &[]);
        let tis = self.command("create_tis", &[("ctx.transport_domain", domain)], &[]);
        let queue = |ring: u64, log_stride| {
            let shape = [("wq.wq_type", 1), ("wq.log_wq_sz", 4), ("wq.log_wq_stride", log_stride)];
            [shape, [("cqn", cq), ("wq.pd", pd), ("wq.dbr_addr", ring + RECORD)]].concat()
        };
        let sending = [("ctx.wq.uar_page", page), ("ctx.tis_lst_sz", 1), ("ctx.tis_num_0", tis)];
        let sq = self.nested("create_sq", &sending, "ctx", &queue(SQ_RING, 6), &[SQ_RING]);
        self.command("modify_sq", &[("sqn", sq), ("ctx.state", 1)], &[]);
        let rq = self.nested("create_rq", &[], "ctx", &queue(RQ_RING, 4), &[RQ_RING]);
        self.command("modify_rq", &[("rqn", rq), ("ctx.state", 1)], &[]);
        let sizes = [("rqt_max_size", 1), ("rqt_actual_size", 1)];
        let rqt = self.nested("create_rqt", &[], "rqt_context", &sizes, &[rq << 32]);
        let fields =
            [("transport_domain", domain), ("disp_type", 1), ("indirect_table", rqt), ("rx_hash_fn", 2)];
        // Without these bits, a TIR takes no frame from its own transport domain.
        let tir = self.nested("create_tir", &[("ctx.self_lb_block", 3)], "ctx", &fields, &[]);
        let table = ("table_id", self.command("create_flow_table", &[], &[]));
        let group = self.command("create_flow_group", &[table], &[]);
        let forward = [("group_id", group), ("action", 4), ("destination_list_size", 1)];
        self.nested("set_fte", &[table], "flow_context", &forward, &[TIR | tir << 32]);
        self.command("set_flow_table_root", &[table], &[]);
        sq
    }
}

#[test]
fn rdma_and_frames_reach_the_guests_memory() {
    let mut driver = Driver::attach();
    let completions = Session { driver: &mut driver, spoiler: None }.run(TARGET);
    let opcodes: Vec<_> = completions.iter().map(Cqe::opcode).collect();
    assert_eq!(opcodes, [CqeOpcode::REQ, CqeOpcode::RESP_SEND, CqeOpcode::REQ]);
    assert_eq!(driver.read(TARGET, 2 * MESSAGE.len()), MESSAGE.repeat(2));
    driver.finish();
}

#[test]
fn an_xrc_request_reaches_only_the_shared_queues_of_its_domain() {
    let mut driver = Driver::attach();
    let refused = Session { driver: &mut driver, spoiler: None }.run_xrc(false);
    let reason = devx_emulator::failure_reason(refused[0].as_error().unwrap());
    assert_eq!(reason, Some("the request names no XRC SRQ of the queue pair's domain"));
    assert_eq!(driver.read(TARGET, MESSAGE.len()), [0; MESSAGE.len()]);

    let completions = Session { driver: &mut driver, spoiler: None }.run_xrc(true);
    let reported: Vec<_> = completions.iter().map(|cqe| (cqe.opcode(), cqe.srqn_uidx())).collect();
    assert_eq!(reported, [(CqeOpcode::RESP_SEND, XRC_USER_INDEX), (CqeOpcode::REQ, 0)]);
    assert_eq!(driver.read(TARGET, MESSAGE.len()), MESSAGE);
    driver.finish();
}

#[test]
fn a_wqe_does_not_overtake_the_stores_to_device_memory_before_its_doorbell() {
    let mut driver = Driver::attach();
    for rings_again in [true, false] {
        Session { driver: &mut driver, spoiler: None }.run_with_late_stores(rings_again);
        let arrived = (0..10_000).find_map(|_| {
            std::thread::sleep(std::time::Duration::from_millis(1));
            Some(driver.read(TARGET, MESSAGE.len())).filter(|bytes| !bytes.contains(&0))
        });
        assert_eq!(arrived.unwrap(), MESSAGE);
    }
    driver.finish();
}

#[test]
fn a_slow_blueflame_copy_counts_as_one_unless_it_is_the_kernel_s() {
    let mut driver = Driver::attach();
    // A reset lies between them, which keeps the sum.
    for is_kernel in [false, true] {
        let counts = Session { driver: &mut driver, spoiler: None }.run_with_slow_copy(is_kernel);
        assert_eq!(counts, [1, 64, 0, 0, 0, 64]);
    }
    driver.finish();
}

#[test]
fn a_write_beside_the_guests_memory_fails() {
    let mut driver = Driver::attach();
    for address in [0, RAM - 1, 2 * RAM - 1, 2 * RAM, u64::MAX - 1] {
        let completions = Session { driver: &mut driver, spoiler: None }.run(address);
        assert_eq!(completions[0].opcode(), CqeOpcode::REQ_ERR, "{address:#x}");
    }
    driver.finish();
}

#[test]
fn spoilt_commands_wqes_and_doorbells_leave_the_adapter_usable() {
    let rounds = std::env::var("DEVX_HOSTILE_ROUNDS").map_or(300, |text| text.parse().unwrap());
    let (mut driver, mut random) = (Driver::attach(), Rng::with_seed(1));
    let mut failures = 0;
    for _ in 0..rounds {
        let completions = Session { driver: &mut driver, spoiler: Some(&mut random) }.run(TARGET);
        Session { driver: &mut driver, spoiler: Some(&mut random) }.run_xrc(true);
        failures += completions.iter().filter_map(Cqe::as_error).count();
    }
    assert!(failures > 0, "no spoilt request came as far as a queue");
    assert_eq!(Session { driver: &mut driver, spoiler: None }.run(TARGET).len(), 3);
    driver.finish();
}
