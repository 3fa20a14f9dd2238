//! Where queues are made.

use clap::{Args, ValueEnum};
use mlx5dv::connection::Connection;
use mlx5dv::{
    ConnectOptions, DcInitiator, DcInitiatorBuilder, DcKey, DcTarget, DcTargetBuilder, Device, GidSelector,
    LocalAddress, Pd, RcBuilder, RcQp, SharedQueue, UarKind, UdBuilder, UdQp,
};

use crate::numbers;

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Doorbell {
    /// Write-combining, with a copy of a lone WQE
    Blueflame,
    /// Non-cached, of the queue's own
    Dedicated,
    /// Non-cached, of the whole device
    Shared,
}

#[derive(Debug, Args)]
pub(super) struct Placement {
    /// The doorbell register to try first
    #[arg(long, value_name = "KIND", default_value = "blueflame", ignore_case = true)]
    doorbell: Doorbell,
    /// The port, from 1; by default the first that is active
    #[arg(long, value_name = "N", value_parser = numbers::within::<u8>(1..=u8::MAX.into()))]
    port: Option<u8>,
    /// The GID to send from: an index of `devx list`, an address, ipv4 or ipv6
    #[arg(long, value_name = "GID", value_parser = parse_gid)]
    gid: Option<GidSelector>,
}

fn parse_gid(text: &str) -> Result<GidSelector, &'static str> {
    match (text.to_ascii_lowercase().as_str(), text.parse(), text.parse()) {
        ("ipv4", ..) => Ok(GidSelector::Ipv4),
        ("ipv6", ..) => Ok(GidSelector::Ipv6),
        (_, Ok(index), _) => Ok(GidSelector::Index(index)),
        (_, _, Ok(address)) => Ok(GidSelector::Address(address)),
        _ => Err("expected an index up to 255, an IP address, ipv4 or ipv6"),
    }
}

impl Placement {
    pub(super) fn place(&self) -> Place {
        let doorbell = match self.doorbell {
            Doorbell::Blueflame => UarKind::BlueFlame,
            Doorbell::Dedicated => UarKind::Dedicated,
            Doorbell::Shared => UarKind::Shared,
        };
        Place {
            doorbell,
            port: self.port,
            gid: self.gid.unwrap_or_default(),
            options: ConnectOptions::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Place {
    doorbell: UarKind,
    port: Option<u8>,
    gid: GidSelector,
    pub(super) options: ConnectOptions,
}

impl Place {
    /// The same GID as a connected queue pair, on the terms of its connection.
    pub(super) fn beside(mut self, qp: &RcQp, connection: &Connection) -> Self {
        let (local, terms) = (qp.local_address(), connection.negotiated());
        if local.is_global {
            self.gid = GidSelector::Index(local.gid.index);
        }
        self.options.max_mtu = terms.mtu;
        self.options.initiator_depth = terms.initiator_depth.max(1);
        self
    }

    pub(super) fn local_address(&self, device: &Device) -> mlx5dv::Result<LocalAddress> {
        device.local_address(self.port, self.gid)
    }

    pub(super) fn with_shared_doorbell(self) -> Self {
        Self { doorbell: UarKind::Shared, ..self }
    }

    pub(super) fn rc<'a>(&self, pd: &'a Pd) -> RcBuilder<'a> {
        self.port.into_iter().fold(RcQp::builder(pd).doorbell(self.doorbell).gid(self.gid), RcBuilder::port)
    }

    pub(super) fn ud<'a>(&self, pd: &'a Pd) -> UdBuilder<'a> {
        self.port.into_iter().fold(UdQp::builder(pd).doorbell(self.doorbell).gid(self.gid), UdBuilder::port)
    }

    pub(super) fn dc<'a>(&self, pd: &'a Pd) -> DcInitiatorBuilder<'a> {
        let builder = DcInitiator::builder(pd).doorbell(self.doorbell).gid(self.gid).options(&self.options);
        self.port.into_iter().fold(builder, DcInitiatorBuilder::port)
    }

    pub(super) fn dc_target<'a>(
        &self,
        pd: &'a Pd,
        receives: &SharedQueue,
        key: DcKey,
    ) -> DcTargetBuilder<'a> {
        let builder = DcTarget::builder(pd, receives, key).gid(self.gid).options(&self.options);
        self.port.into_iter().fold(builder, DcTargetBuilder::port)
    }
}
