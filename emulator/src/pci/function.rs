//! The PCI function: which part of the adapter each register access reaches.

use prm_layouts::pci::init_segment;

use super::command_queue::{CommandQueue, Observer};
use super::config_space::ConfigSpace;
use super::guest_bus::GuestBus;
use crate::config::LinkLayer;
use crate::device::{Clock, Device, bar};
use crate::{Config, StartError};

const COMMAND_INTERFACE_REVISION: u16 = 5;
const HEALTH_COUNTER_MASK: u32 = 0xff_ffff;
const UARS: u64 = bar::FIRST_UAR as u64 * bar::UAR_SIZE as u64;

pub(super) struct Function {
    pub(super) device: Device,
    config_space: ConfigSpace,
    commands: CommandQueue,
    health: u32,
}

impl Function {
    pub(super) fn new(config: &Config) -> Result<Self, StartError> {
        if config.describes_host() {
            return Err(StartError::NeedsProcess);
        }
        let mut device = Device::new(config, Box::new(GuestBus::default()), Clock::real())?;
        device.await_driver();
        Ok(Self {
            config_space: config_space_of(&device),
            device,
            commands: CommandQueue::default(),
            health: 0,
        })
    }

    pub(super) fn bus(&mut self) -> Option<&mut GuestBus> {
        self.device.bus_mut()
    }

    /// Forgets all that the driver did. The monitor's mappings and vectors stay.
    pub(super) fn reset(&mut self) {
        self.device.reset();
        self.device.await_driver();
        self.commands = CommandQueue::default();
        self.config_space = config_space_of(&self.device);
        self.follow_bus_mastering();
    }

    pub(super) fn read_config(&self, offset: usize, data: &mut [u8]) {
        self.config_space.read(offset, data);
    }

    pub(super) fn write_config(&mut self, offset: usize, data: &[u8]) {
        self.config_space.write(offset, data);
        self.follow_bus_mastering();
    }

    fn follow_bus_mastering(&mut self) {
        let is_master = self.config_space.is_bus_master();
        if let Some(bus) = self.bus() {
            bus.is_master = is_master;
        }
    }

    pub(super) fn read_bar(&mut self, offset: u64, data: &mut [u8]) {
        self.device.release_doorbell();
        match offset {
            ..UARS => {
                for (offset, bytes) in
                    (offset..).step_by(size_of::<u32>()).zip(data.chunks_mut(size_of::<u32>()))
                {
                    bytes.copy_from_slice(&self.read_register(offset).to_be_bytes()[..bytes.len()]);
                }
            }
            // Doorbells cannot be read back.
            UARS..bar::MEMIC => data.fill(u8::MAX),
            bar::MEMIC.. => self.device.memic_read(offset, data),
        }
    }

    pub(super) fn write_bar(&mut self, offset: u64, data: &[u8], observer: &mut Observer<'_>) {
        if (UARS..bar::MEMIC).contains(&offset) {
            let page = offset / bar::UAR_SIZE as u64;
            return self.device.uar_write(page as u32, offset as usize % bar::UAR_SIZE, data);
        }
        self.device.release_doorbell();
        if offset >= bar::MEMIC {
            self.device.memic_write(offset, data);
        } else if let Ok(word) = data.try_into() {
            self.write_register(offset, u32::from_be_bytes(word), observer);
        }
    }

    fn read_register(&mut self, offset: u64) -> u32 {
        let halves = |high: u16, low: u16| u32::from(high) << 16 | u32::from(low);
        let [major, minor, sub_minor] = self.device.identity.firmware;
        match offset {
            init_segment::FIRMWARE_VERSION => halves(minor, major),
            init_segment::INTERFACE_REVISION => halves(COMMAND_INTERFACE_REVISION, sub_minor),
            init_segment::QUEUE_HIGH => self.commands.address_high,
            init_segment::QUEUE_LOW => self.commands.low_register(),
            init_segment::TIMER_HIGH => (self.device.ticks() >> 32) as u32,
            init_segment::TIMER_LOW => self.device.ticks() as u32,
            init_segment::HEALTH_COUNTER => {
                self.health = self.health.wrapping_add(1);
                self.health & HEALTH_COUNTER_MASK
            }
            // In the other registers zero means initialised, healthy, and no timeouts that override the driver's.
            _ => 0,
        }
    }

    fn write_register(&mut self, offset: u64, value: u32, observer: &mut Observer<'_>) {
        match offset {
            init_segment::QUEUE_HIGH => self.commands.address_high = value,
            init_segment::QUEUE_LOW => self.commands.set_low_register(value),
            init_segment::DOORBELL => self.commands.ring(&mut self.device, value, observer),
            _ => {}
        }
    }
}

fn config_space_of(device: &Device) -> ConfigSpace {
    ConfigSpace::new(device.identity.part_id, device.config.link_layer == LinkLayer::InfiniBand)
}
