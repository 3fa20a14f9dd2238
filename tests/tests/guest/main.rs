//! What only a real kernel can show. `cargo xtask guest` runs these; anywhere else they are ignored.

#![allow(clippy::unwrap_used, clippy::panic, unreachable_pub)]

mod adoption;
mod ethernet;
mod ethernet_twin;
mod fronts;
mod interface;
mod limits;
mod parity;
mod peer;
mod record;
mod rping;
mod transport_parity;
mod transport_peers;
mod transport_twins;
mod twin;
mod verbs;
mod verbs_transports;

use libtest_mimic::{Arguments, Trial};
use mlx5dv::Device;

macro_rules! tests {
    ($($module:ident::$test:ident,)*) => { [$((concat!(stringify!($module), "::", stringify!($test)), $module::$test as fn(&Device)),)*] };
}

fn main() {
    let tests = tests![
        adoption::adopted_queues_carry_data_on_both_doorbells,
        adoption::a_region_and_a_pool_stand_on_a_verbs_region,
        adoption::what_cannot_be_adopted_is_named,
        adoption::verbs_works_on_objects_of_ours,
        ethernet::our_queues_receive_from_verbs,
        ethernet::our_queues_receive_from_the_kernels_interface,
        ethernet::the_kernel_receives_striding_and_compressed,
        ethernet::the_kernel_sends_multi_packet_wqes,
        ethernet_twin::send_and_receive_queues_are_the_kernels,
        ethernet_twin::striding_compression_and_rss_are_the_kernels,
        interface::only_a_virtual_function_needs_a_foreign_mac_address_added,
        interface::the_mac_address_is_that_of_the_interface,
        limits::blueflame_passes_the_kernels_write_combining_test,
        limits::a_small_memlock_limit_is_named_with_its_cure,
        limits::opening_and_dropping_everything_leaves_nothing,
        parity::calls_are_refused_alike,
        parity::opcodes_are_filtered_alike,
        peer::data_passes_both_ways_between_devx_and_verbs,
        rping::killing_a_librdmacm_client_flushes_our_receives,
        rping::our_client_pings_a_librdmacm_server,
        rping::our_server_echoes_a_librdmacm_client,
        transport_parity::queues_and_events_are_refused_alike,
        transport_peers::a_verbs_dc_initiator_reaches_our_target,
        transport_peers::datagrams_pass_both_ways_between_devx_and_verbs,
        transport_peers::our_dc_initiator_reaches_a_verbs_target,
        transport_twins::dc_initiator_contexts_are_the_kernels,
        transport_twins::shared_queue_and_dc_target_contexts_are_the_kernels,
        transport_twins::ud_contexts_are_the_kernels,
        twin::cq_and_rc_contexts_are_the_kernels,
    ];
    // Only the guest has the emulator's record of commands. The tests read it, so they take turns.
    let in_guest = record::path().is_some();
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    let trials = tests.map(|(name, test)| {
        let run = move || Device::open(&device_name()).map(|device| test(&device)).map_err(Into::into);
        Trial::test(name, run).with_ignored_flag(!in_guest)
    });
    libtest_mimic::run(&arguments, trials.into()).exit();
}

fn device_name() -> String {
    std::env::var("DEVX_TEST_DEVICE").unwrap()
}
