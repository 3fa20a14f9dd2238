//! Turns a peer's endpoint into the address that the adapter takes.

use devx_cmds::Errno;
use prm_layouts::ids::Qpn;
use prm_layouts::ifc::Ads;
use prm_layouts::wqe::AddressVector;

use crate::address::{ConnectOptions, Endpoint, PathOptions};
use crate::backend::Route;
use crate::device::LocalAddress;
use crate::error::{Error, Result};
use crate::memory::Pd;
use crate::values::{Gid, GidKind, LinkLayer};

pub(super) const FLOW_LABEL_BITS: u32 = 20;
const PRIORITIES: u8 = 8;
const SERVICE_LEVELS: u8 = 16;
/// RoCE v2 source ports are the top quarter of the range.
const SOURCE_PORT_BITS: u32 = 14;
pub(crate) const FIRST_SOURCE_PORT: u16 = u16::MAX << SOURCE_PORT_BITS;
/// The traffic class is the DSCP, then these bits of ECN.
pub(crate) const ECN_BITS: u32 = 2;

pub(crate) fn check_options(local: &LocalAddress, options: &PathOptions) -> Result<()> {
    let levels = if local.port.link_layer == LinkLayer::Ethernet { PRIORITIES } else { SERVICE_LEVELS };
    let PathOptions { service_level, flow_label, .. } = *options;
    if service_level >= levels {
        return Err(Error::invalid(format!("service level {service_level} is not below {levels}")));
    }
    if flow_label >> FLOW_LABEL_BITS != 0 {
        return Err(Error::invalid(format!(
            "the flow label {flow_label:#x} has more than {FLOW_LABEL_BITS} bits"
        )));
    }
    Ok(())
}

/// Checks that `peer` can be reached from `local`.
pub(crate) fn route(local: &LocalAddress, peer: &Endpoint, options: &PathOptions) -> Result<Route> {
    let (port, own) = (local.port, local.gid.gid);
    let is_ethernet = port.link_layer == LinkLayer::Ethernet;
    check_options(local, options)?;
    let problem = match peer.gid {
        None if port.needs_grh => format!("the peer has no GID, and this {} port needs one", port.link_layer),
        Some(gid) if local.gid.kind == GidKind::RoceV1 && gid.is_multicast() && gid.ip().is_ipv4() => {
            format!("{} is an IPv4 group, which needs a GID of RoCE v2", gid.ip())
        }
        Some(gid) if is_ethernet && gid.is_multicast() && peer.lid != 0 => {
            "it is a group of InfiniBand, and this port is on Ethernet: use `MulticastGroup::roce`".into()
        }
        _ if !is_ethernet && peer.lid == 0 => {
            "the peer has no LID: it is on Ethernet, or has no subnet manager".into()
        }
        Some(gid) if local.gid.kind == GidKind::RoceV2 && gid.ip().is_ipv4() != own.ip().is_ipv4() => {
            format!(
                "the peer's address {} and the local {} are of different families: choose one GID family on both ends",
                gid.ip(),
                own.ip()
            )
        }
        _ => {
            let PathOptions { service_level, traffic_class, hop_limit, flow_label } = *options;
            let (port, lid, gid, source_gid_index) = (port.number, peer.lid, peer.gid, local.gid.index);
            return Ok(Route {
                port,
                lid,
                service_level,
                gid,
                source_gid_index,
                hop_limit,
                traffic_class,
                flow_label,
            });
        }
    };
    let peer =
        if peer.gid.is_some_and(Gid::is_multicast) { "the group".into() } else { format!("QP {}", peer.qpn) };
    Err(Error::invalid(format!("cannot reach {peer}: {problem}")))
}

/// Asks the kernel for the route's address vector. On Ethernet, that is what finds the peer's MAC address.
pub(crate) fn resolve(pd: &Pd, route: &Route) -> Result<AddressVector> {
    // SAFETY: the PD is live.
    unsafe { pd.device().backend().resolve(pd.handle(), route) }.map_err(|refusal| {
        let peer = route.gid.map_or_else(|| format!("LID {}", route.lid), |gid| gid.ip().to_string());
        let silent = "check that the peer is up and answers a ping from this port's interface";
        let error = refusal
            .of(format_args!("resolve {peer} from GID {} of port {}", route.source_gid_index, route.port));
        let error = error.advice_for(Errno::ETIMEDOUT, silent).advice_for(Errno::EHOSTUNREACH, silent);
        let error =
            error.advice_for(Errno::ENODEV, "choose a GID whose address is in this network namespace");
        error.advice_for(
            Errno::ENETUNREACH,
            "add a route to it over this port's interface, or choose another GID",
        )
    })
}

/// The path of a connected queue pair, as Linux's `mlx5_set_path` fills it.
pub(crate) fn connected(
    pd: &Pd,
    local: &LocalAddress,
    own: Qpn,
    peer: &Endpoint,
    options: &ConnectOptions,
) -> Result<Ads> {
    let mut path = Ads::default();
    path.set_vhca_port_num(local.port.number);
    if options.force_loopback {
        check_loopback(pd, local)?;
        return Ok(*path.set_fl(true));
    }
    let route = route(local, peer, &options.path)?;
    if let Some(gid) = route.gid {
        path.set_src_addr_index(route.source_gid_index).set_hop_limit(route.hop_limit);
        *path.set_tclass(route.traffic_class).set_flow_label(route.flow_label)?.rgid_rip_mut() = gid.0;
    }
    if local.port.link_layer == LinkLayer::InfiniBand {
        return Ok(*path.set_rlid(route.lid).set_grh(route.gid.is_some()).set_sl(route.service_level)?);
    }
    let [first, second, rest @ ..] = *resolve(pd, &route)?.rmac();
    path.set_rmac_47_32(u16::from_be_bytes([first, second])).set_rmac_31_0(u32::from_be_bytes(rest));
    path.set_eth_prio(route.service_level)?;
    if local.gid.kind == GidKind::RoceV2 {
        path.set_udp_sport(source_port(route.flow_label, own, peer.qpn))
            .set_dscp(route.traffic_class >> ECN_BITS)?;
    }
    Ok(path)
}

fn check_loopback(pd: &Pd, local: &LocalAddress) -> Result<()> {
    let is_offered = pd.device().caps().roce().is_some_and(|caps| caps.fl_rc_qp_when_roce_enabled());
    if is_offered || local.port.link_layer == LinkLayer::InfiniBand {
        return Ok(());
    }
    let message = format!("{} cannot force loopback (fl_rc_qp_when_roce_enabled)", pd.device().name());
    Err(Error::unsupported(message)
        .with_advice("connect to the port's own address, which stays in the adapter too"))
}

/// The same in both directions, and the same as a verbs peer derives, so that both take one way through a fabric.
fn source_port(flow_label: u32, own: Qpn, peer: Qpn) -> u16 {
    let product = u64::from(own.get()) * u64::from(peer.get());
    let folded = product ^ product >> FLOW_LABEL_BITS;
    let derived = (folded ^ folded >> (2 * FLOW_LABEL_BITS)) as u32 % (1 << FLOW_LABEL_BITS);
    let label = if flow_label == 0 { derived } else { flow_label };
    (label ^ label >> SOURCE_PORT_BITS) as u16 | FIRST_SOURCE_PORT
}
