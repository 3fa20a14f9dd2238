//! The in-process front plays the kernel's part. Here both answer the same calls, and the kernel is right.

use std::ptr::NonNull;

use libc::{EBUSY, EFAULT, EINVAL, ENOENT, ENOMEM, EOPNOTSUPP, EPERM, EREMOTEIO};
use mlx5dv::Device;
use mlx5dv::devx_emulator::{Config, host::Adapter};
use prm_layouts::ifc::*;
use prm_layouts::values::{Opcode, Status};
use zerocopy::{FromBytes, IntoBytes};

use crate::fronts::{Answer, Call, Front, Libmlx5, Mailbox};

pub const OK: i32 = 0;
const LOCAL_WRITE: u32 = 1 << 0;
const REMOTE_WRITE: u32 = 1 << 1;
const REMOTE_READ: u32 = 1 << 2;
const REMOTE_ATOMIC: u32 = 1 << 3;
const MW_BIND: u32 = 1 << 4;
const ZERO_BASED: u32 = 1 << 5;
const ON_DEMAND: u32 = 1 << 6;
pub const PAGE: usize = 4096;
const DEVICE_MEMORY: usize = 128 << 10;

/// What each call was, and its error number and firmware status.
type Transcript = Vec<(String, i32, Status)>;

pub struct Table<'a> {
    front: &'a dyn Front,
    transcript: Transcript,
    surprises: Vec<String>,
    /// The last command's reply.
    output: Vec<u8>,
}

impl Table<'_> {
    fn note(&mut self, what: &str, expected: Option<i32>, answer: Answer, status: Status) -> u64 {
        let errno = answer.err().unwrap_or(OK);
        if expected.is_some_and(|expected| expected != errno) {
            self.surprises.push(format!("{what}: {errno}, not {expected:?}"));
        }
        self.transcript.push((what.into(), errno, status));
        answer.unwrap_or(0)
    }

    pub fn call(&mut self, what: &str, expected: i32, call: Call) -> u64 {
        self.note(what, Some(expected), self.front.call(call), Status::OK)
    }

    pub fn send(
        &mut self,
        what: &str,
        expected: impl Into<Option<i32>>,
        mailbox: Mailbox,
        input: &[u8],
    ) -> u64 {
        self.output = vec![0; 2 * PAGE];
        let answer = self.front.send(mailbox, input, &mut self.output);
        self.note(what, expected.into(), answer, Status(self.output[0]))
    }

    /// Gives the handle and the number of a new object.
    pub fn create(&mut self, what: &str, input: &[u8]) -> (u64, u32) {
        let handle = self.send(what, OK, Mailbox::Create, input);
        (handle, AllocPdOut::ref_from_prefix(&self.output).unwrap().0.pd().get())
    }
}

pub fn on_both_fronts(calls: fn(&mut Table)) {
    let in_process = Adapter::start(&Config::default()).unwrap().open().unwrap();
    let fronts: [&dyn Front; 2] = [&Libmlx5::open(), &in_process];
    let [kernel, ours] = fronts.map(|front| {
        let mut table = Table { front, transcript: Vec::new(), surprises: Vec::new(), output: Vec::new() };
        calls(&mut table);
        table
    });
    assert_eq!(kernel.surprises, [""; 0], "the table is wrong about the kernel");
    let pairs = kernel.transcript.iter().zip(&ours.transcript);
    let differences: Vec<_> =
        pairs.filter(|(kernel, ours)| kernel != ours).map(|pair| format!("{pair:?}")).collect();
    assert!(differences.is_empty(), "the kernel, then the in-process front:\n{}", differences.join("\n"));
    println!("{} calls agree", kernel.transcript.len());
}

pub fn bare(opcode: Opcode, len: usize) -> Vec<u8> {
    let mut input = NopIn::default().set_opcode(opcode).as_bytes().to_vec();
    input.resize(len, 0);
    input
}

pub fn pages(len: usize, protection: i32) -> NonNull<[u8]> {
    // SAFETY: the mapping is new, and is never removed.
    let start = unsafe {
        libc::mmap(std::ptr::null_mut(), PAGE, protection, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0)
    };
    NonNull::slice_from_raw_parts(NonNull::new(start.cast()).unwrap(), len)
}

pub fn opcodes_are_filtered_alike(_: &Device) {
    on_both_fronts(|table| {
        let (pd, _) = table.create("a PD", &bare(Opcode::ALLOC_PD, 16));
        let unnamed = [0, 0xaff, 0xb7f, 0xd00, 0xffff].map(Opcode);
        for &opcode in Opcode::KNOWN.iter().chain(&unnamed) {
            let ways = [("general", Mailbox::General), ("create", Mailbox::Create)];
            for (way, mailbox) in
                ways.into_iter().chain([("modify", Mailbox::Modify(pd)), ("query", Mailbox::Query(pd))])
            {
                table.send(&format!("{opcode} as {way}"), None, mailbox, &bare(opcode, PAGE));
            }
        }
    });
}

pub fn calls_are_refused_alike(_: &Device) {
    on_both_fronts(|table| {
        mailboxes(table);
        objects(table);
        host_memory(table);
        on_demand_memory(table);
        device_memory(table);
        flow_counters(table);
    });
}

fn mailboxes(table: &mut Table) {
    table.send("NOP", OK, Mailbox::General, &bare(Opcode::NOP, 16));
    table.send("an inbox below a header", EINVAL, Mailbox::General, &bare(Opcode::NOP, 15));
    table.send("the largest inbox", OK, Mailbox::General, &bare(Opcode::NOP, 65_535));
    table.send("an inbox of 64 KiB", EINVAL, Mailbox::General, &bare(Opcode::NOP, 65_536));
    table.send("ACCESS_REG", EINVAL, Mailbox::General, &bare(Opcode::ACCESS_REG, 64));
    table.send("ALLOC_MEMIC", EINVAL, Mailbox::Create, &bare(Opcode::ALLOC_MEMIC, 64));
    table.send("a create as a general command", EINVAL, Mailbox::General, &bare(Opcode::ALLOC_PD, 16));
    table.send("a create that is cut short", EREMOTEIO, Mailbox::Create, &bare(Opcode::CREATE_TIS, 16));
    let missing_page = *QueryHcaCapIn::default().set_opcode(Opcode::QUERY_HCA_CAP).set_op_mod(0x7e);
    table.send("a missing capability page", EREMOTEIO, Mailbox::General, missing_page.as_bytes());
    let tunnelled = *GeneralObjInCmdHdr::default().set_opcode(Opcode::ALLOC_PD).set_vhca_tunnel_id(1);
    table.send("a tunnelled create", EINVAL, Mailbox::Create, tunnelled.as_bytes());
}

fn objects(table: &mut Table) {
    let (domain, number) = table.create("a transport domain", &bare(Opcode::ALLOC_TRANSPORT_DOMAIN, 16));
    let mut create = CreateTisIn::default();
    create.set_opcode(Opcode::CREATE_TIS).ctx_mut().set_transport_domain(number).unwrap();
    let (tis, tisn) = table.create("a TIS", create.as_bytes());
    let (other, _) = table.create("another TIS", create.as_bytes());
    let query = *QueryTisIn::default().set_opcode(Opcode::QUERY_TIS).set_tisn(tisn).unwrap();
    table.send("a query", OK, Mailbox::Query(tis), query.as_bytes());
    table.send("a query on another object's handle", EINVAL, Mailbox::Query(other), query.as_bytes());
    table.send("a query on another kind's handle", EINVAL, Mailbox::Query(domain), query.as_bytes());
    table.send("a query as a modify", EINVAL, Mailbox::Modify(tis), query.as_bytes());
    let destroy = *DestroyTisIn::default().set_opcode(Opcode::DESTROY_TIS).set_tisn(tisn).unwrap();
    table.send("a destroy as a modify", EINVAL, Mailbox::Modify(tis), destroy.as_bytes());
    table.call("destroying what is in use", EINVAL, Call::DestroyObject(domain));
    for object in [tis, other, domain] {
        table.call("destroying in order", OK, Call::DestroyObject(object));
    }
    table.send("an object on one that is gone", EREMOTEIO, Mailbox::Create, create.as_bytes());
}

fn host_memory(table: &mut Table) {
    let (writable, read_only) =
        (pages(PAGE, libc::PROT_READ | libc::PROT_WRITE), pages(PAGE, libc::PROT_READ));
    let pd = table.call("a PD", OK, Call::AllocPd);
    for (what, memory, access, umem_errno, mr_errno) in [
        ("no rights", writable, 0, OK, OK),
        ("remote read", writable, REMOTE_READ, OK, OK),
        ("both writes", writable, LOCAL_WRITE | REMOTE_WRITE, OK, OK),
        ("remote write alone", writable, REMOTE_WRITE, EINVAL, EINVAL),
        ("atomics", writable, LOCAL_WRITE | REMOTE_ATOMIC, EINVAL, OK),
        ("atomics alone", writable, REMOTE_ATOMIC, EINVAL, EINVAL),
        ("windows", writable, LOCAL_WRITE | MW_BIND, EINVAL, OK),
        ("an unknown right", writable, 1 << 15, EINVAL, EINVAL),
        ("no bytes", pages(0, libc::PROT_READ), 0, EINVAL, EINVAL),
        ("reading a read-only page", read_only, 0, OK, OK),
        ("writing a read-only page", read_only, LOCAL_WRITE, EFAULT, EFAULT),
    ] {
        if let umem @ 1.. =
            table.call(&format!("a UMEM: {what}"), umem_errno, Call::RegisterUmem(memory, access))
        {
            table.call("deregistering it", OK, Call::DeregisterUmem(umem));
        }
        if let mr @ 1.. =
            table.call(&format!("an MR: {what}"), mr_errno, Call::RegisterMr(pd, memory, access))
        {
            table.call("freeing its PD", EBUSY, Call::DeallocPd(pd));
            table.call("deregistering it", OK, Call::DeregisterMr(mr));
        }
    }
    table.call("freeing the PD", OK, Call::DeallocPd(pd));
}

fn on_demand_memory(table: &mut Table) {
    let (writable, read_only) =
        (pages(PAGE, libc::PROT_READ | libc::PROT_WRITE), pages(PAGE, libc::PROT_READ));
    let (pd, paged, whole) =
        (table.call("a PD", OK, Call::AllocPd), ON_DEMAND | LOCAL_WRITE, (0, PAGE as u32));
    for (what, errno, call) in [
        ("a page on demand", OK, Call::RegisterMr(pd, writable, paged | REMOTE_ATOMIC)),
        ("a read-only one, for writes", OK, Call::RegisterMr(pd, read_only, paged)),
        ("one with remote write alone", EINVAL, Call::RegisterMr(pd, writable, ON_DEMAND | REMOTE_WRITE)),
        ("an implicit key", OK, Call::RegisterImplicit(pd, paged | REMOTE_WRITE)),
        ("one that would be pinned", EINVAL, Call::RegisterImplicit(pd, LOCAL_WRITE)),
    ] {
        if let mr @ 1.. = table.call(what, errno, call) {
            table.call("freeing its PD", EBUSY, Call::DeallocPd(pd));
            table.call("deregistering it", OK, Call::DeregisterMr(mr));
        }
    }
    table.call("a UMEM on demand", EINVAL, Call::RegisterUmem(writable, paged));
    for (what, errno, memory, access, range) in [
        ("a page", OK, writable, paged, whole),
        ("past the end", EFAULT, writable, paged, (1, PAGE as u32)),
        ("a read-only page", EPERM, read_only, paged, whole),
        ("under a read-only key", EPERM, writable, ON_DEMAND, whole),
        ("what is pinned", ENOENT, writable, LOCAL_WRITE, whole),
    ] {
        table.call(&format!("prefetching {what}"), errno, Call::Prefetch(pd, memory, access, range));
    }
    table.call("freeing the PD", OK, Call::DeallocPd(pd));
}

fn flow_counters(table: &mut Table) {
    let [(counter, id), (other, _)] =
        [(); 2].map(|()| table.create("a flow counter", &bare(Opcode::ALLOC_FLOW_COUNTER, 16)));
    let query = *QueryFlowCounterIn::default().set_opcode(Opcode::QUERY_FLOW_COUNTER).set_flow_counter_id(id);
    table.send("reading it", OK, Mailbox::Query(counter), query.as_bytes());
    table.send("reading it on another's handle", EINVAL, Mailbox::Query(other), query.as_bytes());
    for object in [counter, other] {
        table.call("freeing it", OK, Call::DestroyObject(object));
    }
}

fn device_memory(table: &mut Table) {
    table.call("no device memory", EINVAL, Call::AllocDm(0, 0));
    table.call("more than there is", EINVAL, Call::AllocDm(DEVICE_MEMORY + 1, 0));
    table.call("too large an alignment", EINVAL, Call::AllocDm(64, 30));
    let (pd, dm) = (table.call("a PD", OK, Call::AllocPd), table.call("a page", OK, Call::AllocDm(PAGE, 8)));
    table.call("more than is left", ENOMEM, Call::AllocDm(DEVICE_MEMORY, 0));
    for (operation, errno) in [(0, OK), (1, OK), (1, OK), (2, EOPNOTSUPP), (32, EOPNOTSUPP)] {
        table.call(&format!("the window of operation {operation}"), errno, Call::MapOp(dm, operation));
    }
    for (what, offset, len, access) in [
        ("not zero-based", 0, PAGE, LOCAL_WRITE),
        ("past the end", 64, PAGE, ZERO_BASED),
        ("with remote write alone", 0, PAGE, ZERO_BASED | REMOTE_WRITE),
        ("for windows", 0, PAGE, ZERO_BASED | MW_BIND),
    ] {
        table.call(&format!("a key {what}"), EINVAL, Call::RegisterDm(pd, dm, offset, len, access));
    }
    let mr =
        table.call("a key", OK, Call::RegisterDm(pd, dm, 64, 64, ZERO_BASED | LOCAL_WRITE | REMOTE_ATOMIC));
    table.call("freeing memory under a key", EBUSY, Call::FreeDm(dm));
    table.call("dropping the key", OK, Call::DeregisterMr(mr));
    table.call("freeing the memory", OK, Call::FreeDm(dm));
    let all = table.call("all that there is", OK, Call::AllocDm(DEVICE_MEMORY, 0));
    table.call("freeing that", OK, Call::FreeDm(all));
}
