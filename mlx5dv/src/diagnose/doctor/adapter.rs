//! The steps on an open adapter.

use std::fs;

use devx_cmds::Errno;
use prm_layouts::ids::Qpn;
use prm_layouts::ifc::{AllocPdIn, AllocTransportDomainIn, CreateTisIn};

use crate::address::{Endpoint, PathOptions, Peer, QKey};
use crate::device::{Device, GidSelector, Object, USE_ANOTHER_FUNCTION, Uar};
use crate::error::{Error, ErrorKind, Result};
use crate::memic::{DeviceMemory, MemicOp};
use crate::memory::{Pd, Region};
use crate::raw::{CqBuilder, Notifier, Umem};
use crate::values::{Access, LinkLayer, PortState, UarKind};

/// Less locked memory than this does not hold a few queues and their buffers.
const LEAST_LOCKED: usize = 2 << 20;

pub(super) fn context(device: &Device) -> Result<String> {
    // A query of capabilities works without DevX too, so make an object.
    // SAFETY: a protection domain names no memory.
    unsafe { Object::create(device, AllocPdIn::default()) }?.0.destroy()?;
    device.eqn()?;
    let adapter = device.attributes();
    Ok(format!("it makes objects on firmware {}, board {}", adapter.firmware_version, adapter.board_id))
}

fn register(device: &Device, kind: UarKind) -> Result<String> {
    match Uar::new(device, kind) {
        Ok(uar) => Ok(format!("page {}", uar.page().get())),
        // As `Uar::best` does, which goes on to the next kind.
        Err(error)
            if kind != UarKind::Shared && matches!(error.errno(), Some(Errno::ENOMEM | Errno::EINVAL)) =>
        {
            Err(error.with_kind(ErrorKind::Unsupported))
        }
        Err(error) => Err(error),
    }
}

pub(super) fn blueflame(device: &Device) -> Result<String> {
    register(device, UarKind::BlueFlame)
}

pub(super) fn dedicated(device: &Device) -> Result<String> {
    register(device, UarKind::Dedicated)
}

pub(super) fn shared(device: &Device) -> Result<String> {
    register(device, UarKind::Shared)
}

pub(super) fn umem(device: &Device) -> Result<String> {
    Umem::new(device, 1, Access::LOCAL_WRITE).map(|_| "a page registers".into())
}

pub(super) fn memlock(device: &Device) -> Result<String> {
    Region::new(&Pd::new(device)?, LEAST_LOCKED, Access::LOCAL_WRITE)?;
    let limits = fs::read_to_string("/proc/self/limits").unwrap_or_default();
    let soft =
        limits.lines().find_map(|line| line.strip_prefix("Max locked memory")?.split_whitespace().next());
    let limit = match soft.and_then(|bytes| bytes.parse::<u64>().ok()) {
        Some(bytes) => format!("{} KiB, unless the process has CAP_IPC_LOCK", bytes >> 10),
        None => "off".into(),
    };
    Ok(format!("{} MiB register; the limit is {limit}", LEAST_LOCKED >> 20))
}

pub(super) fn events(device: &Device) -> Result<String> {
    let (cq, _ring) = CqBuilder::new(device, 16).create()?;
    Notifier::new(&cq).map(|_| "one opens, and takes a queue's completions".into())
}

/// Other processes may have taken all of it, which breaks nothing else.
fn allocate(device: &Device) -> Result<DeviceMemory> {
    DeviceMemory::new(device, size_of::<u64>()).map_err(|error| match error.kind() {
        ErrorKind::Exhausted => error.with_kind(ErrorKind::Unsupported),
        _ => error,
    })
}

pub(super) fn memic(device: &Device) -> Result<String> {
    const PATTERN: u32 = 0x1234_5678;
    let memory = allocate(device)?;
    memory.store(0, PATTERN)?;
    match memory.load(0)? {
        PATTERN => Ok(format!("{} KiB", memory.caps().size >> 10)),
        other => Err(Error::new(ErrorKind::System, format!("{PATTERN:#x} reads back as {other:#x}"))),
    }
}

pub(super) fn memic_operations(device: &Device) -> Result<String> {
    let memory = allocate(device)?;
    memory.map_increment().and(memory.map_test_and_set())?;
    let order = memory.byte_order().ok_or_else(|| {
        Error::new(ErrorKind::System, "a probe of the operations gave a result that fits neither byte order")
            .with_advice("run `devx selftest`, and report what it prints")
    })?;
    let widths = MemicOp::ALL.iter().map(|&op| format!("{op} on {}; ", memory.caps().widths(op)));
    Ok(format!("{}{order}", widths.collect::<String>()))
}

pub(in crate::diagnose) fn net_raw(device: &Device) -> Result<String> {
    if !device.caps().general().eth_net_offloads() {
        return Err(Error::unsupported(
            "only Ethernet queues need it, and this adapter has none (eth_net_offloads)",
        ));
    }
    device.check_net_raw()?;
    // SAFETY: a transport domain names no memory.
    let (_domain, reply) = unsafe { Object::create(device, AllocTransportDomainIn::default()) }?;
    let mut command = CreateTisIn::default();
    command.ctx_mut().set_transport_domain(reply.transport_domain())?;
    // SAFETY: nor does a TIS.
    unsafe { Object::create(device, command) }
        .map_err(|error| Error::unsupported(format!("Ethernet queues cannot send: {}", error.message())))?;
    Ok("the kernel grants it, and raw send objects can be made".into())
}

pub(super) fn port(device: &Device) -> Result<String> {
    if device.is_switchdev() {
        let message =
            "its ports are those of a switch in switchdev mode: queues can receive there, but not send";
        return Err(Error::unsupported(message).with_advice(USE_ANOTHER_FUNCTION));
    }
    let chosen = device.default_port()?;
    let port = device.port(chosen)?;
    let text = format!(
        "port {chosen} is {}: {}, MTU {}",
        port.state,
        port.link_layer,
        port.active_mtu.bytes().unwrap_or(0)
    );
    let advice = match (port.state, port.link_layer) {
        (PortState::Active, _) => return Ok(text),
        (_, LinkLayer::Ethernet) => "`ip link set INTERFACE up`, and check the cable and the switch",
        (PortState::Down, _) => "check the cable and the switch",
        _ => "start a subnet manager on the fabric, such as opensm",
    };
    Err(Error::new(ErrorKind::NotFound, text).with_advice(advice))
}

pub(super) fn gid(device: &Device) -> Result<String> {
    let local = device.local_address(None, GidSelector::Best).map_err(|error| match error.kind() {
        // A missing GID is a fault, whereas a function without RDMA only lacks a feature.
        ErrorKind::MissingLibrary => error.with_kind(ErrorKind::NotFound),
        _ => error,
    })?;
    if local.port.state != PortState::Active {
        return Ok(local.to_string());
    }
    let own = Endpoint::new(local.is_global.then_some(local.gid.gid), local.port.lid, Qpn::default());
    Peer::resolve(&Pd::new(device)?, &local, &own, QKey::default(), &PathOptions::default()).map_err(|error| {
        Error::new(ErrorKind::NotFound, format!("{local}; but {}", error.message())).with_advice(
            "check with `ip address` and `ip route` that its interface is up in this network namespace, and has a \
             route to its own subnet",
        )
    })?;
    Ok(format!("{local}; it resolves"))
}
