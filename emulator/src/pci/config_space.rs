//! PCI configuration space: a type 0 header with one BAR, and the MSI-X, PCI Express and vendor capabilities.

use super::msix;
use crate::device::bar;

pub(super) const SIZE: usize = 4096;

const MELLANOX: u16 = 0x15b3;
const ETHERNET_CONTROLLER: u32 = 0x02_00_00;
const INFINIBAND_CONTROLLER: u32 = 0x02_07_00;

const VENDOR_ID: usize = 0x00;
const DEVICE_ID: usize = 0x02;
const COMMAND: usize = 0x04;
const STATUS: usize = 0x06;
const REVISION_AND_CLASS: usize = 0x08;
const CACHE_LINE_SIZE: usize = 0x0c;
const BAR0: usize = 0x10;
const SUBSYSTEM_VENDOR_ID: usize = 0x2c;
const CAPABILITIES: usize = 0x34;
const INTERRUPT_LINE: usize = 0x3c;
const MSIX: usize = 0x40;
const MSIX_CONTROL: usize = MSIX + 2;
const MSIX_TABLE: usize = MSIX + 4;
const MSIX_PENDING: usize = MSIX + 8;
const EXPRESS: usize = 0x60;
const EXPRESS_FLAGS: usize = EXPRESS + 2;
const EXPRESS_DEVICE_CONTROL: usize = EXPRESS + 8;
const EXPRESS_LINK_CAPABILITIES: usize = EXPRESS + 12;
const EXPRESS_LINK_STATUS: usize = EXPRESS + 18;
const GATEWAY: usize = 0xc0;
const GATEWAY_SPACE: usize = GATEWAY + 4;
const GATEWAY_TICKET: usize = GATEWAY + 8;
const GATEWAY_SEMAPHORE: usize = GATEWAY + 12;

const COMMAND_MEMORY: u16 = 1 << 1;
const COMMAND_BUS_MASTER: u16 = 1 << 2;
const COMMAND_INTX_DISABLE: u16 = 1 << 10;
const STATUS_HAS_CAPABILITIES: u16 = 1 << 4;
const BAR_64_BIT_PREFETCHABLE: u64 = 0b1100;
const MSIX_ID: u8 = 0x11;
const MSIX_ENABLE_AND_MASK: u16 = 0b11 << 14;
const EXPRESS_ID: u8 = 0x10;
const EXPRESS_VERSION_2_ENDPOINT: u16 = 2;
const EXPRESS_DEVICE_CONTROL_BITS: u16 = 0x7fff;
const LINK_GEN3_X16: u16 = 16 << 4 | 3;
const VENDOR_SPECIFIC_ID: u8 = 0x09;
const GATEWAY_LENGTH: u8 = 0x18;

/// The registers, and which of their bits software may change.
pub(super) struct ConfigSpace {
    bytes: Vec<u8>,
    writable: Vec<u8>,
}

impl ConfigSpace {
    pub(super) fn new(part_id: u16, infiniband: bool) -> Self {
        let mut space = Self { bytes: vec![0; SIZE], writable: vec![0; SIZE] };
        let class = if infiniband { INFINIBAND_CONTROLLER } else { ETHERNET_CONTROLLER };
        space.preset(VENDOR_ID, &MELLANOX.to_le_bytes());
        space.preset(DEVICE_ID, &part_id.to_le_bytes());
        space.permit(COMMAND, &(COMMAND_MEMORY | COMMAND_BUS_MASTER | COMMAND_INTX_DISABLE).to_le_bytes());
        space.preset(STATUS, &STATUS_HAS_CAPABILITIES.to_le_bytes());
        space.preset(REVISION_AND_CLASS, &(class << 8).to_le_bytes());
        space.permit(CACHE_LINE_SIZE, &[u8::MAX]);
        // Software learns a BAR's size from the address bits that it cannot set.
        space.preset(BAR0, &BAR_64_BIT_PREFETCHABLE.to_le_bytes());
        space.permit(BAR0, &(!(bar::SIZE - 1)).to_le_bytes());
        space.preset(SUBSYSTEM_VENDOR_ID, &MELLANOX.to_le_bytes());
        space.permit(INTERRUPT_LINE, &[u8::MAX]);

        space.preset(CAPABILITIES, &[MSIX as u8]);
        space.preset(MSIX, &[MSIX_ID, EXPRESS as u8]);
        space.preset(MSIX_CONTROL, &(msix::VECTORS - 1).to_le_bytes());
        space.permit(MSIX_CONTROL, &MSIX_ENABLE_AND_MASK.to_le_bytes());
        space.preset(MSIX_TABLE, &msix::TABLE_OFFSET.to_le_bytes());
        space.preset(MSIX_PENDING, &msix::PENDING_OFFSET.to_le_bytes());

        space.preset(EXPRESS, &[EXPRESS_ID, GATEWAY as u8]);
        space.preset(EXPRESS_FLAGS, &EXPRESS_VERSION_2_ENDPOINT.to_le_bytes());
        space.permit(EXPRESS_DEVICE_CONTROL, &EXPRESS_DEVICE_CONTROL_BITS.to_le_bytes());
        space.preset(EXPRESS_LINK_CAPABILITIES, &LINK_GEN3_X16.to_le_bytes());
        space.preset(EXPRESS_LINK_STATUS, &LINK_GEN3_X16.to_le_bytes());

        // The gateway to firmware's own registers. It can be locked, and its status says of every address
        // space that there is none.
        space.preset(GATEWAY, &[VENDOR_SPECIFIC_ID, 0, GATEWAY_LENGTH]);
        space.permit(GATEWAY_SPACE, &u16::MAX.to_le_bytes());
        space.preset(GATEWAY_TICKET, &1u32.to_le_bytes());
        space.permit(GATEWAY_SEMAPHORE, &u32::MAX.to_le_bytes());
        space
    }

    fn preset(&mut self, offset: usize, value: &[u8]) {
        self.bytes[offset..][..value.len()].copy_from_slice(value);
    }

    fn permit(&mut self, offset: usize, mask: &[u8]) {
        self.writable[offset..][..mask.len()].copy_from_slice(mask);
    }

    /// Whether software lets the function reach memory.
    pub(super) fn is_bus_master(&self) -> bool {
        u16::from(self.bytes[COMMAND]) & COMMAND_BUS_MASTER != 0
    }

    /// Bytes beyond the end read as all ones.
    pub(super) fn read(&self, offset: usize, data: &mut [u8]) {
        data.fill(u8::MAX);
        for (byte, stored) in data.iter_mut().zip(self.bytes.iter().skip(offset)) {
            *byte = *stored;
        }
    }

    pub(super) fn write(&mut self, offset: usize, data: &[u8]) {
        for ((stored, mask), byte) in self.bytes.iter_mut().zip(&self.writable).skip(offset).zip(data) {
            *stored = *stored & !mask | byte & mask;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writing_ones_sizes_the_bar_and_leaves_the_identity() {
        let mut space = ConfigSpace::new(0x1021, false);
        space.write(0, &[0xff; 0x40]);
        let mut bytes = [0; 8];
        space.read(BAR0, &mut bytes);
        assert_eq!(u64::from_le_bytes(bytes), 0xffff_ffff_fe00_000c);
        space.read(VENDOR_ID, &mut bytes[..4]);
        assert_eq!(bytes[..4], [0xb3, 0x15, 0x21, 0x10]);
    }

    #[test]
    fn accesses_past_the_end_are_harmless() {
        let mut space = ConfigSpace::new(0x1021, false);
        space.write(usize::MAX, &[1; 4]);
        let mut bytes = [0; 4];
        space.read(SIZE - 2, &mut bytes);
        assert_eq!(bytes, [0, 0, 0xff, 0xff]);
    }
}
