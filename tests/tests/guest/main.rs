//! What only a real kernel can show. `cargo xtask guest` runs these; anywhere else they are ignored.
//!
//! Those of `bus`, `ucx`, `dpdk` and `soft_roce`, and those under loss, need more in the guest, and run only when asked for
//! with `--ignored`.

#![allow(clippy::unwrap_used, clippy::panic, unreachable_pub)]

mod adoption;
mod bus;
mod clock;
mod compare;
mod counters;
mod dpdk;
mod ethernet;
mod ethernet_twin;
mod fronts;
mod interface;
mod limits;
mod namespace;
mod parity;
mod peer;
mod record;
mod rping;
mod soft_roce;
mod transport_parity;
mod transport_peers;
mod transport_twins;
mod twin;
mod ucx;
mod verbs;
mod verbs_commands;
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
        adoption::an_adopted_queue_pages_in_its_local_data,
        adoption::what_cannot_be_adopted_is_named,
        adoption::verbs_works_on_objects_of_ours,
        clock::the_time_of_day_is_libmlx5s,
        counters::every_counter_is_what_linux_shows,
        ethernet::our_queues_receive_from_verbs,
        ethernet::our_queues_receive_from_the_kernels_interface,
        ethernet::the_kernel_receives_striding_and_compressed,
        ethernet::the_kernel_sends_multi_packet_wqes,
        ethernet_twin::flow_actions_are_the_kernels,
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
        peer::uc_data_passes_both_ways_between_devx_and_verbs,
        peer::verbs_reaches_our_on_demand_memory,
        rping::killing_a_librdmacm_client_flushes_our_receives,
        rping::our_client_pings_a_librdmacm_server,
        rping::our_server_echoes_a_librdmacm_client,
        transport_parity::queues_and_events_are_refused_alike,
        transport_peers::a_verbs_dc_initiator_reaches_our_target,
        transport_peers::datagrams_pass_both_ways_between_devx_and_verbs,
        transport_peers::multicasts_pass_both_ways_between_devx_and_verbs,
        transport_peers::our_dc_initiator_reaches_a_verbs_target,
        transport_twins::dc_initiator_contexts_are_the_kernels,
        transport_twins::joining_and_leaving_a_group_are_the_kernels,
        transport_twins::shared_queue_and_dc_target_contexts_are_the_kernels,
        transport_twins::ud_contexts_are_the_kernels,
        twin::cq_and_rc_contexts_are_the_kernels,
        twin::uc_contexts_are_the_kernels,
        verbs_commands::a_command_for_another_object_is_refused,
        verbs_commands::queues_are_queried_and_modified,
        verbs_commands::work_queues_and_tables_are_queried_and_modified,
    ];
    let on_request = tests![
        bus::a_lone_write_moves_no_more_than_the_best_peers,
        bus::a_small_rpc_moves_no_more_than_the_best_peers,
        counters::under_loss_sysfs_has_each_retry,
        dpdk::frames_pass_both_ways,
        dpdk::queues_and_rss_are_dpdks,
        dpdk::striding_queues_are_dpdks,
        soft_roce::datagrams_pass_both_ways,
        soft_roce::rc_carries_every_operation_both_ways,
        soft_roce::uc_carries_sends_and_writes_both_ways,
        soft_roce::under_loss_datagrams_are_whole_or_missing,
        soft_roce::under_loss_rc_loses_nothing,
        ucx::dc_contexts_are_ucxs,
        ucx::rc_contexts_are_ucxs,
    ];
    // Only the guest has the emulator's record of commands. The tests read it, so they take turns.
    let in_guest = record::path().is_some();
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    let trial = |(name, test): (&str, fn(&Device)), is_ignored| {
        let run = move || Device::open(&device_name()).map(|device| test(&device)).map_err(Into::into);
        Trial::test(name, run).with_ignored_flag(is_ignored)
    };
    let trials =
        tests.map(|test| trial(test, !in_guest)).into_iter().chain(on_request.map(|test| trial(test, true)));
    libtest_mimic::run(&arguments, trials.collect()).exit();
}

fn device_name() -> String {
    std::env::var("DEVX_TEST_DEVICE").unwrap()
}

/// The output of a line of shell, which must succeed.
fn run(line: &str) -> String {
    let output = std::process::Command::new("sh").args(["-c", line]).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn random(len: usize) -> Vec<u8> {
    std::iter::repeat_with(|| fastrand::u8(..)).take(len).collect()
}

/// How often to repeat something: `short`, unless `DEVX_TEST_LONG` is set.
fn rounds(short: usize, long: usize) -> usize {
    if std::env::var_os("DEVX_TEST_LONG").is_some() { long } else { short }
}
