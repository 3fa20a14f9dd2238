//! The command queue: slots and mailbox chains in the driver's memory.

use std::sync::atomic::{Ordering, fence};

use prm_layouts::Layout;
use prm_layouts::eqe::Eqe;
use prm_layouts::ifc::{GeneralObjInCmdHdr, GeneralObjOutCmdHdr};
use prm_layouts::pci::{CommandSlot, Mailbox};
use prm_layouts::values::{Delivery, EventType, Opcode, Status};
use zerocopy::IntoBytes;

use crate::device::{Bus, BusError, Device};

const LOG_SLOTS: u32 = 5;
const ADDRESS_MASK: u32 = !0xfff;
/// A message has at least its header.
const MIN_MESSAGE: usize = 8;
/// Enough for the page list of 8 GiB in 4 KiB pages.
const MAX_MESSAGE: usize = 16 << 20;

/// A command that the driver sent, with its reply.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Executed<'a> {
    /// What was asked.
    pub opcode: Opcode,
    /// The user context that asked; 0 is the kernel.
    pub uid: u16,
    /// How the adapter answered.
    pub status: Status,
    /// Why it refused. [`syndrome_reason`](crate::syndrome_reason) has the words.
    pub syndrome: u32,
    /// The whole inbox.
    pub input: &'a [u8],
    /// The whole outbox.
    pub output: &'a [u8],
    /// How many firmware objects, allocations of device memory and windows onto them exist after it.
    pub objects: usize,
}

pub(super) type Observer<'a> = dyn FnMut(Executed<'_>) + 'a;

#[derive(Debug, Default)]
pub(super) struct CommandQueue {
    pub(super) address_high: u32,
    address_low: u32,
}

impl CommandQueue {
    /// The register that holds the address's low half, and the queue's dimensions.
    pub(super) fn low_register(&self) -> u32 {
        self.address_low | LOG_SLOTS << 4 | CommandSlot::SIZE.ilog2()
    }

    pub(super) fn set_low_register(&mut self, value: u32) {
        self.address_low = value & ADDRESS_MASK;
    }

    /// Executes each slot whose bit is set.
    pub(super) fn ring(&self, device: &mut Device, slots: u32, observer: &mut Observer<'_>) {
        let queue = u64::from(self.address_high) << 32 | u64::from(self.address_low);
        for slot in (0..1 << LOG_SLOTS).filter(|slot| slots & 1 << slot != 0) {
            // The command that creates the event queue is still polled for, so ask before it runs.
            let wants_event = device.has_event_queue_for(EventType::CMD);
            match execute_slot(device, queue + slot * CommandSlot::SIZE as u64, observer) {
                Some(()) if wants_event => device.post_event(completion(slot)),
                Some(()) => {}
                None => tracing::warn!("command slot {slot} is not in memory, or not the adapter's"),
            }
        }
    }
}

fn completion(slot: u64) -> Eqe {
    let mut event = Eqe::default();
    event.set_event_type(EventType::CMD);
    event.event_data_mut().cmd_inter_comp_event_mut().set_command_completion_vector(1 << slot);
    event
}

fn load<T: Layout>(bus: &dyn Bus, address: u64) -> Result<T, BusError> {
    let mut value = T::default();
    bus.read(address, value.as_mut_bytes()).map(|()| value)
}

fn execute_slot(device: &mut Device, address: u64, observer: &mut Observer<'_>) -> Option<()> {
    let mut slot = load::<CommandSlot>(&*device.platform.bus, address).ok().filter(CommandSlot::owner)?;
    fence(Ordering::Acquire);
    let delivery = deliver(device, &mut slot, observer).err().unwrap_or(Delivery::OK);
    slot.set_owner(false).set_delivery(delivery).ok()?;
    let (body, ownership) = slot.as_bytes().split_at(CommandSlot::OWNER_OFFSET);
    device.platform.bus.write(address, body).ok()?;
    fence(Ordering::Release);
    device.platform.bus.write(address + CommandSlot::OWNER_OFFSET as u64, ownership).ok()
}

fn deliver(device: &mut Device, slot: &mut CommandSlot, observer: &mut Observer<'_>) -> Result<(), Delivery> {
    if slot.transport() != CommandSlot::PCI_TRANSPORT {
        return Err(Delivery::BAD_TYPE);
    }
    let length =
        |length: u32| Some(length as usize).filter(|length| (MIN_MESSAGE..=MAX_MESSAGE).contains(length));
    let input_length = length(slot.input_length()).ok_or(Delivery::IN_LENGTH_ERR)?;
    let output_length = length(slot.output_length()).ok_or(Delivery::OUT_LENGTH_ERR)?;

    let mut input = slot.input().to_vec();
    let inbox = Chain { first: slot.input_mailbox(), token: slot.token(), fault: Delivery::IN_POINTER_ERR };
    inbox.walk(&*device.platform.bus, input_length.saturating_sub(input.len()), |_, block| {
        input.extend(block.data())
    })?;
    input.truncate(input_length);

    // The output mailboxes are checked first, so that a command never runs without its reply.
    let mut blocks = Vec::new();
    let outbox = Chain { first: slot.output_mailbox(), fault: Delivery::OUT_POINTER_ERR, ..inbox };
    let in_slot = output_length.min(slot.output().len());
    outbox.walk(&*device.platform.bus, output_length - in_slot, |address, _| blocks.push(address))?;

    let mut output = vec![0; output_length];
    device.execute(&input, &mut output);
    let (request, reply) = (header::<GeneralObjInCmdHdr>(&input), header::<GeneralObjOutCmdHdr>(&output));
    observer(Executed {
        opcode: request.opcode(),
        uid: request.uid(),
        status: reply.status(),
        syndrome: reply.syndrome(),
        input: &input,
        output: &output,
        objects: device.objects.count() + device.memic.count(),
    });

    let (head, rest) = output.split_at(in_slot);
    slot.output_mut()[..in_slot].copy_from_slice(head);
    let mut pieces = blocks.into_iter().zip(rest.chunks(Mailbox::DATA_BYTES));
    pieces
        .try_for_each(|(address, piece)| device.platform.bus.write(address, piece))
        .map_err(|_| outbox.fault)
}

/// The start of a message, filled up with zeros.
fn header<T: Layout>(message: &[u8]) -> T {
    let mut header = T::default();
    header.as_mut_bytes().iter_mut().zip(message).for_each(|(to, from)| *to = *from);
    header
}

struct Chain {
    first: u64,
    token: u8,
    /// What a bad pointer in this chain is reported as.
    fault: Delivery,
}

impl Chain {
    /// Visits as many mailboxes as hold `length` bytes.
    fn walk(
        &self,
        bus: &dyn Bus,
        length: usize,
        mut visit: impl FnMut(u64, &Mailbox),
    ) -> Result<(), Delivery> {
        let mut address = self.first;
        for number in 0..length.div_ceil(Mailbox::DATA_BYTES) {
            if address == 0 || !address.is_multiple_of(Mailbox::ALIGNMENT) {
                return Err(self.fault);
            }
            let mailbox: Mailbox = load(bus, address).map_err(|_| self.fault)?;
            if mailbox.block_number() as usize != number {
                return Err(Delivery::BAD_BLOCK_NUMBER);
            }
            if mailbox.token() != self.token {
                return Err(Delivery::TOKEN_ERR);
            }
            visit(address, &mailbox);
            address = mailbox.next();
        }
        Ok(())
    }
}
