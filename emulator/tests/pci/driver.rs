//! The least of a virtual machine and its driver: shared memory, registers and the command queue.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::thread::{self, JoinHandle};

use devx_emulator::Config;
use devx_emulator::pci::Server;
use prm_layouts::Layout;
use prm_layouts::pci::{CommandSlot, Mailbox, init_segment};
use prm_layouts::reflect;
use prm_layouts::values::{Delivery, Opcode, Status};
use tempfile::TempDir;
use vfio_user::Client;
use zerocopy::IntoBytes;

pub const BAR: u32 = 0;
pub const CONFIG: u32 = 7;
pub const PAGE: u64 = 4096;

/// The guest's memory starts here, on the bus and in its file. The file has as much again on either side.
pub const RAM: u64 = 256 * PAGE;
pub const QUEUE: u64 = RAM;
pub const INBOX: u64 = RAM + PAGE;
pub const OUTBOX: u64 = RAM + 4 * PAGE;
const FIRMWARE_PAGES: u64 = RAM + 16 * PAGE;
/// What the tests may use as they like.
pub const FREE: u64 = RAM + 32 * PAGE;

pub struct Driver {
    pub client: Client,
    memory: File,
    server: JoinHandle<()>,
    _folder: TempDir,
}

/// The inbox of the command `name`, with `fields` set and `list` after it.
pub fn inbox(name: &str, fields: &[(&str, u64)], list: &[u64]) -> Vec<u8> {
    let layout = reflect::find(&format!("{name}_in")).unwrap();
    let opcode = Opcode::from_name(if name == "set_fte" { "set_flow_table_entry" } else { name }).unwrap();
    let mut bytes = vec![0; layout.bits / 8];
    for &(path, value) in [("opcode", opcode.0.into())].iter().chain(fields) {
        layout.set(&mut bytes, path, value).unwrap();
    }
    bytes.extend(list.iter().flat_map(|entry| entry.to_be_bytes()));
    bytes
}

impl Driver {
    pub fn attach() -> Self {
        let folder = TempDir::new().unwrap();
        let socket = folder.path().join("socket");
        let server = Server::bind(&socket, &Config::default()).unwrap();
        let server = thread::spawn(|| server.serve(|_| {}).unwrap());
        let memory = tempfile::tempfile().unwrap();
        memory.set_len(3 * RAM).unwrap();
        let mut client = Client::new(&socket).unwrap();
        client.dma_map(RAM, RAM, RAM, memory.as_raw_fd()).unwrap();
        Self { client, memory, server, _folder: folder }
    }

    /// Resets the function, and does what a driver does before it makes its first object.
    pub fn start(&mut self) {
        const COMMAND_REGISTER: u64 = 4;
        const MEMORY_AND_BUS_MASTER: u8 = 0b110;
        self.client.reset().unwrap();
        self.client.region_write(CONFIG, COMMAND_REGISTER, &[MEMORY_AND_BUS_MASTER]).unwrap();
        self.store(init_segment::QUEUE_LOW, &(QUEUE as u32).to_be_bytes());
        let pages: Vec<u64> = (0..16).map(|page| FIRMWARE_PAGES + page * PAGE).collect();
        for input in [
            inbox("enable_hca", &[], &[]),
            inbox("set_issi", &[("current_issi", 1)], &[]),
            inbox("manage_pages", &[("op_mod", 1), ("input_num_entries", 16)], &pages),
            inbox("init_hca", &[], &[]),
        ] {
            self.execute(&input).unwrap();
        }
    }

    /// Disconnects, and checks that the server never panicked or wrote beside the guest's memory.
    pub fn finish(self) {
        for start in [0, 2 * RAM] {
            assert!(self.read(start, RAM as usize).iter().all(|&byte| byte == 0));
        }
        drop(self.client);
        self.server.join().unwrap();
    }

    pub fn read(&self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.memory.read_exact_at(&mut bytes, address).unwrap();
        bytes
    }

    pub fn load<T: Layout>(&self, address: u64) -> T {
        T::read_from_bytes(&self.read(address, T::SIZE)).ok().unwrap()
    }

    pub fn write(&self, address: u64, bytes: &[u8]) {
        self.memory.write_all_at(bytes, address).unwrap();
    }

    pub fn store(&mut self, offset: u64, bytes: &[u8]) {
        self.client.region_write(BAR, offset, bytes).unwrap();
    }

    /// Lays out a command's mailboxes, and gives the slot that goes with them.
    pub fn prepare(&self, input: &[u8], output_length: usize) -> CommandSlot {
        let mut slot = CommandSlot::default();
        let (head, rest) = input.split_at(slot.input().len());
        slot.input_mut().copy_from_slice(head);
        slot.set_transport(CommandSlot::PCI_TRANSPORT).set_owner(true);
        slot.set_input_length(input.len() as u32).set_input_mailbox(INBOX);
        slot.set_output_length(output_length as u32).set_output_mailbox(OUTBOX);
        for (first, message) in [(INBOX, rest), (OUTBOX, &vec![0; output_length])] {
            for (number, piece) in (0..).zip(message.chunks(Mailbox::DATA_BYTES)) {
                let address = first + u64::from(number) * Mailbox::ALIGNMENT;
                let mut mailbox = Mailbox::default();
                mailbox.data_mut()[..piece.len()].copy_from_slice(piece);
                self.write(
                    address,
                    mailbox.set_block_number(number).set_next(address + Mailbox::ALIGNMENT).as_bytes(),
                );
            }
        }
        slot
    }

    /// Rings for `slot`, and gives it as the adapter leaves it.
    pub fn submit(&mut self, slot: &CommandSlot) -> CommandSlot {
        self.write(QUEUE, slot.as_bytes());
        self.store(init_segment::DOORBELL, &1u32.to_be_bytes());
        self.load(QUEUE)
    }

    /// Gives the number of the object that the command made, if it is of that kind.
    pub fn execute(&mut self, input: &[u8]) -> Result<u64, Status> {
        let slot = self.submit(&self.prepare(input, 16));
        assert_eq!((slot.owner(), slot.delivery()), (false, Delivery::OK));
        match *slot.output() {
            [0, .., a, b, c, _, _, _, _] => Ok(u32::from_be_bytes([0, a, b, c]).into()),
            [status, ..] => Err(Status(status)),
        }
    }
}
