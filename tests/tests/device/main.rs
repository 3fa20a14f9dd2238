//! The tests that run on whatever `DEVX_TEST_DEVICE` names: the emulator in this process by default, `mlx5_0` in
//! the guest, or a real adapter. A test that cannot run there is shown as ignored.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::undocumented_unsafe_blocks)]

#[macro_use]
mod harness;
mod link;

mod async_connections;
mod clock;
mod commands;
mod connections;
mod counters;
mod dc;
mod departures;
mod ethernet;
mod events;
mod memic;
mod memic_lock;
mod memory;
mod multicast;
mod operations;
mod queues;
mod raw;
mod raw_queues;
mod rc;
mod reuse;
mod routes;
mod shared_memic;
mod shared_queues;
mod sizing;
mod small_messages;
mod uc;
mod ud;
mod unwinding;
mod wraps;

fn main() -> std::process::ExitCode {
    harness::run(&[
        clock::TESTS,
        commands::TESTS,
        ethernet::actions::TESTS,
        ethernet::bus::TESTS,
        ethernet::forward::TESTS,
        ethernet::rate::TESTS,
        ethernet::receive::TESTS,
        ethernet::rss::TESTS,
        ethernet::send::TESTS,
        ethernet::steering::TESTS,
        ethernet::tso::TESTS,
        memic::TESTS,
        memic_lock::TESTS,
        memory::dma_buf::TESTS,
        memory::host::TESTS,
        memory::keys::lifetimes::TESTS,
        memory::keys::mapping::TESTS,
        memory::keys::raw::TESTS,
        memory::keys::signatures::TESTS,
        memory::on_demand::TESTS,
        memory::on_demand::by_wqe::TESTS,
        memory::ranges::TESTS,
        operations::cross_channel::TESTS,
        operations::dump::TESTS,
        operations::lock_table::TESTS,
        operations::memcpy::TESTS,
        operations::wide_atomics::TESTS,
        queues::TESTS,
        raw::TESTS,
        raw_queues::TESTS,
        raw_queues::cq_modes::TESTS,
        raw_queues::memory::TESTS,
        raw_queues::no_record::TESTS,
        rc::TESTS,
        reuse::TESTS,
        routes::TESTS,
        sizing::TESTS,
        small_messages::TESTS,
        uc::TESTS,
        ud::TESTS,
        multicast::TESTS,
        counters::loss::TESTS,
        counters::port::TESTS,
        counters::sets::TESTS,
        wraps::TESTS,
        dc::TESTS,
        shared_queues::TESTS,
        departures::TESTS,
        unwinding::TESTS,
        events::TESTS,
        connections::TESTS,
        connections::tcp::TESTS,
        connections::rdmacm::TESTS,
        async_connections::TESTS,
        async_connections::tcp::TESTS,
        async_connections::rdmacm::TESTS,
        shared_memic::TESTS,
    ])
}
