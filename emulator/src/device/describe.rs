//! Makes an adapter's description: all that the subjects model, held to a profile or to a snapshot.

use std::io;

use prm_layouts::FieldError;
use prm_layouts::values::CapType;

use super::memory::{self, memic};
use super::queues::{self, events};
use super::{doorbell, ethernet, function, port, transport};
use crate::StartError;
use crate::config::{Config, LinkLayer, Role};
use crate::description::{Description, PAGES};
use crate::profile::virtual_part;
use crate::snapshot::{Bounds, Deviation, DeviationKind, merge};

/// Each subject fills in its own bits, and sets one only if the feature is modelled.
fn modelled(config: &Config) -> Result<Description, FieldError> {
    let mut adapter = Description {
        atomic: transport::caps::atomics(config),
        device_mem: memic::caps()?,
        odp: transport::caps::paging(config),
        events: events::caps(config),
        roce: port::roce_caps(config)?,
        offloads: ethernet::caps::offloads(config)?,
        flow_table: ethernet::caps::flow_tables()?,
        ..Description::default()
    };
    let Description { general, general_2, .. } = &mut adapter;
    general.set_hca_cap_2(true);
    port::advertise(general, config)?;
    doorbell::advertise(general, config)?;
    memory::advertise(general, config)?;
    queues::advertise(general, config)?;
    transport::caps::advertise(general, config)?;
    function::advertise(general, config)?;
    if config.link_layer == LinkLayer::Ethernet {
        ethernet::caps::advertise(general, config)?;
    }
    memory::advertise_more(general_2)?;
    queues::advertise_more(general_2)?;
    transport::caps::advertise_more(general_2)?;
    config.without.iter().try_for_each(|feature| feature.remove_from(&mut adapter))?;
    adapter.clear_gated_pages();
    Ok(adapter)
}

fn of_profile(config: &Config) -> Result<Description, FieldError> {
    let mut adapter = modelled(config)?;
    config.profile.apply_to(&mut adapter)?;
    if let Some(widths) = config.memic_widths {
        memic::offer(&mut adapter.device_mem, widths);
    }
    Ok(adapter)
}

/// A profile on InfiniBand does not advertise the objects of Ethernet, but makes them, as adapters do for IPoIB.
fn with_ethernet_objects(config: &Config, advertised: &Description) -> Result<Description, FieldError> {
    let mut config = config.clone();
    (config.link_layer, config.roce) = (LinkLayer::Ethernet, false);
    Ok(Description { advertised_general: Some(advertised.general), ..of_profile(&config)? })
}

/// The pages of the profile that may stand in for a snapshot's: all if it is named, or else those that an option is about.
fn assumable(config: &Config) -> Vec<CapType> {
    const OPTIONS: [(&str, CapType); 3] =
        [("odp", CapType::ODP), ("roce", CapType::ROCE), ("events", CapType::DEVICE_EVENT)];
    let is_asked_for = |kind| OPTIONS.iter().any(|&(key, page)| page == kind && config.is_given(key));
    PAGES.iter().map(|page| page.kind).filter(|&kind| config.names_profile || is_asked_for(kind)).collect()
}

pub(super) fn describe(config: &Config) -> Result<(Description, Vec<Deviation>), StartError> {
    fn internal(error: impl std::error::Error + Send + Sync + 'static) -> StartError {
        StartError::Host(io::Error::other(error))
    }
    let profile = of_profile(config).map_err(internal)?;
    let profile_part = profile.part_id;
    let (mut adapter, mut list) = match (&config.recorded, &config.caps) {
        (None, None) if config.link_layer == LinkLayer::InfiniBand => {
            (with_ethernet_objects(config, &profile).map_err(internal)?, Vec::new())
        }
        (None, None) => (profile, Vec::new()),
        (None, Some(path)) => return Err(StartError::CapsNotRead { path: path.clone() }),
        (Some(recorded), _) => {
            let bounds = Bounds {
                modelled: modelled(&config.as_recorded(recorded)).map_err(internal)?,
                with_options: modelled(config).map_err(internal)?,
                profile,
                assumable: assumable(config),
            };
            merge(recorded, &bounds).map_err(internal)?
        }
    };
    let part_id = match config.role {
        Role::Virtual => virtual_part(adapter.part_id),
        _ if config.is_given("function") && adapter.part_id == virtual_part(adapter.part_id) => profile_part,
        _ => adapter.part_id,
    };
    let recorded = config.recorded.as_ref().and_then(|recorded| recorded.part_id());
    if let Some(recorded) = recorded.filter(|&recorded| recorded != part_id) {
        list.push(Deviation::of_number(
            "part_id",
            DeviationKind::Overridden,
            recorded.into(),
            part_id.into(),
        ));
    }
    adapter.part_id = part_id;
    list.sort_by_key(|deviation| deviation.kind);
    Ok((adapter, list))
}

impl Config {
    /// How the adapter differs from the snapshot of its option `caps`, by kind. Without that option there is nothing.
    ///
    /// # Errors
    /// [`StartError::CapsNotRead`] if the snapshot has not been [given](Self::with_caps).
    pub fn deviations(&self) -> Result<Vec<Deviation>, StartError> {
        describe(self).map(|(_, list)| list)
    }
}
