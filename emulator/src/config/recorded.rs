//! The options that follow from a snapshot.

use std::path::Path;
use std::sync::Arc;

use prm_layouts::ifc::{AtomicCaps, CmdHcaCap, OdpCap, PerProtocolNetworkingOffloadCaps, RoceCap};
use prm_layouts::values::{CapType, InlineDemand, TimestampSupport};

use super::{Config, ConfigError, Devx, LinkLayer, Odp, Role, UserEvents, find_setting};
use crate::profile::{Profile, virtual_part};
use crate::snapshot::RecordedCaps;

/// The general page's `port_type` on InfiniBand.
const INFINIBAND: u8 = 0;

impl Config {
    /// The file of the `caps` option. The emulator does not read it: see [`with_caps`](Self::with_caps).
    pub fn caps_file(&self) -> Option<&Path> {
        self.caps.as_deref()
    }

    /// Takes a real adapter's limits and features, less [what is not modelled](Self::deviations). The options that
    /// were given override them. A page that is not known is left out, unless a profile was named, whose page then
    /// stands in.
    ///
    /// `mlx5dv::Device::emulator_config` calls this with the snapshot that the option `caps` names.
    ///
    /// # Errors
    /// The general page is not among them, or they are of an InfiniBand port and an option is about Ethernet.
    pub fn with_caps(mut self, recorded: RecordedCaps) -> Result<Self, ConfigError> {
        recorded.page::<CmdHcaCap>(CapType::GENERAL).ok_or(ConfigError::NoGeneralPage)?;
        if !self.names_profile {
            self.profile = Profile::nearest(recorded.part_id().unwrap_or_default());
        }
        let mut config = self.as_recorded(&recorded);
        for (key, value) in &self.given {
            // Each was accepted when it was parsed.
            find_setting(key).and_then(|setting| (setting.apply)(&mut config, value));
        }
        config.recorded = Some(Arc::new(recorded));
        config.checked()
    }

    /// The same, with every option that describes the adapter as the snapshot has it.
    pub(crate) fn as_recorded(&self, recorded: &RecordedCaps) -> Self {
        let general: CmdHcaCap = recorded.page(CapType::GENERAL).unwrap_or_default();
        let is_ethernet = general.port_type() != INFINIBAND;
        let is_virtual = recorded.part_id().is_some_and(|id| id == virtual_part(id));
        let odp = recorded.page(CapType::ODP).map(|page: OdpCap| page.mem_page_fault());
        let inline = recorded
            .page(CapType::ETHERNET_OFFLOADS)
            .map(|page: PerProtocolNetworkingOffloadCaps| page.wqe_inline_mode());
        let timestamps =
            recorded.page(CapType::ROCE).map_or(general.rq_ts_format(), |page: RoceCap| page.qp_ts_format());
        let mut config = Self {
            blueflame: general.bf(),
            devx: if general.log_max_uctx() == 0 { Devx::Absent } else { Devx::On },
            link_layer: if is_ethernet { LinkLayer::Ethernet } else { LinkLayer::InfiniBand },
            host_order_atomics: recorded
                .page(CapType::ATOMIC)
                .is_none_or(|page: AtomicCaps| page.supported_atomic_req_8B_endianness_mode_1()),
            inline: inline.filter(|demand| demand.name().is_some()).unwrap_or(InlineDemand::NONE),
            role: if is_virtual && is_ethernet { Role::Virtual } else { Role::Physical },
            roce: general.roce() || !is_ethernet,
            events: if general.event_cap() { UserEvents::All } else { UserEvents::Legacy },
            odp: if general.pg() {
                odp.map(|has_memory_scheme| if has_memory_scheme { Odp::Memory } else { Odp::Transport })
            } else {
                Some(Odp::Off)
            },
            without: Vec::new(),
            lag: false,
            has_lag_ports: general.num_lag_ports() > 1,
            ..self.clone()
        };
        config.host.real_time_clock = timestamps == TimestampSupport::REAL_TIME;
        config
    }
}
