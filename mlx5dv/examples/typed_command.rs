//! Sends typed commands: a query, and one that creates an object.
//!
//! `DEVX_DEVICE=emu cargo run -p mlx5dv --example typed_command`

use mlx5dv::prm_layouts::ifc::{AllocQCounterIn, QueryNicVportContextIn, QueryQCounterIn};
use mlx5dv::raw::Object;
use mlx5dv::{Device, Result};

fn main() -> Result<()> {
    let device = Device::from_env()?;
    println!("{} allows 2^{} queue pairs", device.name(), device.caps().general().log_max_qp());

    // A command's type fixes its opcode and its reply.
    let reply = device.ask(QueryNicVportContextIn::default())?;
    println!("RoCE is enabled: {}", reply.nic_vport_context().roce_en());

    // SAFETY: a set of counters touches no memory of ours.
    let (counters, reply) = unsafe { Object::create(&device, AllocQCounterIn::default())? };
    let reply = counters.query(*QueryQCounterIn::default().set_counter_set_id(reply.counter_set_id()))?;
    println!("a new set of counters has seen {} RDMA WRITEs", reply.rx_write_requests());
    counters.destroy()
}
