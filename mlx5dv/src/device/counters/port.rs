//! Reads a port's counters from firmware and from Linux.

use devx_cmds::Errno;
use prm_layouts::ifc::{QueryVnicEnvIn, QueryVportCounterIn, QueryVportCounterOut, VnicDiagnosticStatistics};

use super::source::Source;
use super::{Counter, Counters};
use crate::backend::{Refusal, Statistics, StatisticsSource};
use crate::device::Device;
use crate::device::adapters::is_virtual;
use crate::error::{Error, ErrorKind, Result};
use crate::values::{LinkLayer, PortAttributes};

impl Device {
    /// The traffic, error, retry and congestion counters of a port, from 1. It clears none, and needs no privilege.
    ///
    /// They count for all programs. Linux keeps the values of `hw_counters` for about 10 ms, so those of queues and of
    /// congestion may be that old.
    ///
    /// # Errors
    /// As for [`port`](Self::port). A counter that cannot be read is no error: it is [absent](Counters::absent).
    #[doc(alias("hw_counters", "ethtool", "QUERY_VPORT_COUNTER", "QUERY_VNIC_ENV", "perfquery"))]
    pub fn counters(&self, port: u8) -> Result<Counters> {
        let attributes = self.port(port)?;
        let (vport, vnic) = (self.vport_counters(port), self.vnic_counters(port));
        let [hw_counters, port_counters] =
            [StatisticsSource::HwCounters, StatisticsSource::Counters].map(|it| self.statistics(port, it));
        let ethtool =
            self.check_physical(&attributes).and_then(|()| self.statistics(port, StatisticsSource::Ethtool));
        let read = |counter: Counter| {
            let offered = counter.check_offered(self);
            let shown = match counter.source() {
                Source::Vport(field) => return offered.and(vport.as_ref().map(field).map_err(Error::clone)),
                Source::Vnic(field, _) => return offered.and(vnic.as_ref().map(field).map_err(Error::clone)),
                Source::Queues(_) | Source::HwCounters => &hw_counters,
                Source::PortCounters(_) => &port_counters,
                Source::Ethtool => &ethtool,
            };
            // Linux goes by its own capabilities, so ours only explain why it does not show one.
            find(shown, counter).or_else(|error| offered.and(Err(error)))
        };
        Ok(Counters(Counter::ALL.iter().map(|&counter| (counter, read(counter))).collect()))
    }

    /// A port beyond those that firmware gives the function is a representor, or the other half of dual-port RoCE.
    fn check_own(&self, port: u8) -> Result<()> {
        if port <= self.caps().general().num_ports() {
            return Ok(());
        }
        Err(Error::unsupported(format!("port {port} belongs to another function")))
    }

    fn check_physical(&self, port: &PortAttributes) -> Result<()> {
        self.check_own(port.number)?;
        match port.link_layer {
            LinkLayer::InfiniBand => Err(Error::unsupported("only an Ethernet port has this counter")),
            // mlx5e shows zeros where firmware withholds the register (`MLX5_BASIC_PPCNT_SUPPORTED`).
            _ if is_virtual(self.attributes().part_id) => {
                Err(Error::unsupported("the physical port is read through its physical function"))
            }
            LinkLayer::Ethernet => Ok(()),
        }
    }

    fn vport_counters(&self, port: u8) -> Result<QueryVportCounterOut> {
        self.check_own(port).and_then(|()| self.check_devx())?;
        let mut query = QueryVportCounterIn::default();
        // Linux names the port only where the function has two (`mlx5_core_query_vport_counter`).
        if self.caps().general().num_ports() > 1 {
            query.set_port_num(port)?;
        }
        Ok(*self.ask(query)?)
    }

    fn vnic_counters(&self, port: u8) -> Result<VnicDiagnosticStatistics> {
        self.check_own(port).and_then(|()| self.check_devx())?;
        Ok(*self.ask(QueryVnicEnvIn::default())?.vport_env())
    }

    fn statistics(&self, port: u8, source: StatisticsSource) -> Result<Statistics> {
        self.backend().statistics(port, source).map_err(|refusal| match (source, refusal) {
            (StatisticsSource::Ethtool, Refusal::Errno(Errno::ENODEV)) => {
                Error::new(ErrorKind::NotFound, "the port has no interface in this network namespace")
            }
            _ => refusal.of(format_args!("read {source} of port {port}")),
        })
    }
}

fn find(statistics: &Result<Statistics>, counter: Counter) -> Result<u64> {
    let value = statistics.as_ref().map_err(Error::clone)?.get(counter.name());
    let value = value.ok_or_else(|| Error::unsupported("Linux does not show this counter for this port"))?;
    value.map_err(|refusal| refusal.of("read its file in sysfs"))
}
