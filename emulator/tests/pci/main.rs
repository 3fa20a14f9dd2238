//! The PCI front over its socket, under a guest that cannot be trusted.

#![allow(clippy::unwrap_used, unreachable_pub)]

mod driver;
mod traffic;

use std::os::unix::net::UnixListener;

use devx_emulator::Config;
use devx_emulator::pci::Server;
use prm_layouts::pci::{CommandSlot, Mailbox, init_segment};
use prm_layouts::values::{Delivery, Status};
use zerocopy::IntoBytes;

use driver::{BAR, CONFIG, Driver, FREE, INBOX, PAGE, RAM, inbox};

#[test]
fn a_malformed_command_is_not_delivered() {
    type Spoil = fn(&mut CommandSlot) -> &mut CommandSlot;
    let cases: [(Spoil, Delivery); 10] = [
        (|slot| slot, Delivery::OK),
        (|slot| slot.set_transport(0), Delivery::BAD_TYPE),
        (|slot| slot.set_input_length(7), Delivery::IN_LENGTH_ERR),
        (|slot| slot.set_input_length(u32::MAX), Delivery::IN_LENGTH_ERR),
        (|slot| slot.set_output_length(u32::MAX), Delivery::OUT_LENGTH_ERR),
        (|slot| slot.set_input_mailbox(INBOX + 8), Delivery::IN_POINTER_ERR),
        (|slot| slot.set_input_mailbox(2 * RAM), Delivery::IN_POINTER_ERR),
        (|slot| slot.set_output_mailbox(RAM - PAGE), Delivery::OUT_POINTER_ERR),
        (|slot| slot.set_output_mailbox(0u64.wrapping_sub(Mailbox::ALIGNMENT)), Delivery::OUT_POINTER_ERR),
        (|slot| slot.set_token(1), Delivery::TOKEN_ERR),
    ];
    let mut driver = Driver::attach();
    driver.start();
    let long_nop = inbox("nop", &[], &[0; 100]);
    for (spoil, delivery) in cases {
        let slot = driver.submit(spoil(&mut driver.prepare(&long_nop, 64)));
        assert_eq!((slot.owner(), slot.delivery()), (false, delivery));
    }
    let slot = driver.prepare(&long_nop, 64);
    driver.write(INBOX, Mailbox::default().set_next(INBOX).as_bytes());
    assert_eq!(driver.submit(&slot).delivery(), Delivery::BAD_BLOCK_NUMBER, "a chain that is a loop");
    driver.finish();
}

#[test]
fn commands_keep_to_the_functions_life() {
    let mut driver = Driver::attach();
    driver.start();
    let pd = driver.execute(&inbox("alloc_pd", &[], &[])).unwrap();
    assert_eq!(driver.execute(&inbox("init_hca", &[], &[])), Err(Status::BAD_SYS_STATE));
    driver.execute(&inbox("teardown_hca", &[], &[])).unwrap();
    assert_eq!(driver.execute(&inbox("alloc_pd", &[], &[])), Err(Status::BAD_SYS_STATE));

    driver.execute(&inbox("enable_hca", &[], &[])).unwrap();
    driver.execute(&inbox("set_issi", &[("current_issi", 1)], &[])).unwrap();
    assert_eq!(driver.execute(&inbox("init_hca", &[], &[])), Err(Status::NO_RES));
    for page in [FREE + 1, 2 * RAM] {
        let give = inbox("manage_pages", &[("op_mod", 1), ("input_num_entries", 1)], &[page]);
        assert_eq!(driver.execute(&give), Err(Status::BAD_PARAM));
    }
    driver.start();
    assert_eq!(driver.execute(&inbox("dealloc_pd", &[("pd", pd)], &[])), Err(Status::BAD_RES));
    driver.finish();
}

#[test]
fn a_command_queue_beside_the_guests_memory_is_left_alone() {
    let mut driver = Driver::attach();
    for (high, low) in [(0, 2 * RAM as u32), (u32::MAX, u32::MAX)] {
        driver.start();
        driver.store(init_segment::QUEUE_HIGH, &high.to_be_bytes());
        driver.store(init_segment::QUEUE_LOW, &low.to_be_bytes());
        driver.store(init_segment::DOORBELL, &u32::MAX.to_be_bytes());
        assert!(driver.submit(&driver.prepare(&inbox("nop", &[], &[]), 16)).owner());
    }
    driver.finish();
}

#[test]
fn any_access_to_any_register_is_survived() {
    let (mut driver, mut random) = (Driver::attach(), fastrand::Rng::with_seed(1));
    driver.start();
    let size = driver.client.region(BAR).unwrap().size;
    for _ in 0..5000 {
        let (region, end) =
            random.choice([(CONFIG, PAGE), (BAR, 2 * PAGE), (BAR, 20 * PAGE), (BAR, size)]).unwrap();
        let mut data = random.u64(..).to_be_bytes()[..1 << random.u8(..4)].to_vec();
        let offset = random.u64(..=end - data.len() as u64) & !0 << random.u8(..4);
        driver.client.region_write(region, offset, &data).unwrap();
        driver.client.region_read(region, offset, &mut data).unwrap();
    }
    driver.start();
    assert!(driver.execute(&inbox("alloc_pd", &[], &[])).is_ok());
    driver.finish();
}

#[test]
fn only_an_abandoned_socket_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let [abandoned, file] = ["abandoned", "file"].map(|name| folder.path().join(name));
    drop(UnixListener::bind(&abandoned).unwrap());
    std::fs::write(&file, "precious").unwrap();
    let _live = Server::bind(&abandoned, &Config::default()).unwrap();
    for path in [&abandoned, &file] {
        let error = Server::bind(path, &Config::default()).unwrap_err().to_string();
        assert!(error.contains("already exists") && path.exists(), "{error}");
    }
}
