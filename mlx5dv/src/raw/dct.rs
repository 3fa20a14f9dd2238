//! Creates DC targets through DevX. The fields are those that Linux and UCX set.

use std::fmt;

use devx_cmds::caps::Feature;
use prm_layouts::ids::Qpn;
use prm_layouts::ifc::{ArmDctIn, CmdHcaCap, CreateDctIn, Dctc, QueryDctIn, QueryLagIn};

use super::{Cq, Srq};
use crate::address::path::{self, ECN_BITS};
use crate::address::{ConnectOptions, DcKey, Endpoint};
use crate::device::{CounterSet, Device, GidSelector, LocalAddress, Object};
use crate::error::{Error, Result};
use crate::memory::Pd;
use crate::values::{Access, GidKind, LinkLayer};

type Hook<'a> = Box<dyn FnOnce(&mut Dctc) -> Result<()> + 'a>;

/// Linux and UCX make no target on bonded ports unless firmware says that it works there.
fn works_on_ports(caps: &CmdHcaCap, is_bonded: impl FnOnce() -> bool) -> bool {
    caps.lag_dct() != 0 || caps.num_lag_ports() < 2 || !is_bonded()
}

fn check_bond(device: &Device) -> Result<()> {
    // Firmware may refuse this PCI function the query, which UCX takes to mean no bond.
    let is_bonded = || device.ask(QueryLagIn::default()).is_ok_and(|reply| reply.ctx().lag_state() != 0);
    if works_on_ports(device.caps().general(), is_bonded) {
        return Ok(());
    }
    Err(Error::unsupported(format!(
        "{} has no DC targets while its ports are bonded (lag_dct)",
        device.name()
    )))
}

/// The firmware's side of a DC target, which serves any initiator that knows its key. It has no rings: messages
/// take receives from a shared queue. Dropping it blocks until the requests under way are done.
#[derive(Debug)]
pub struct Dct {
    object: Object,
    endpoint: Endpoint,
    local: LocalAddress,
}

impl Dct {
    /// Its number.
    pub fn number(&self) -> Qpn {
        self.endpoint.qpn
    }

    /// What an initiator needs to reach it, besides the key.
    pub fn endpoint(&self) -> Endpoint {
        self.endpoint
    }

    /// The port and GID that it answers from, and why.
    pub fn local_address(&self) -> &LocalAddress {
        &self.local
    }

    /// The firmware object, for commands of the caller's own.
    pub fn object(&self) -> &Object {
        &self.object
    }

    /// Its context as firmware has it now, with the count of requests that had a wrong key.
    ///
    /// # Errors
    /// `Command` if firmware or the kernel refuses.
    #[doc(alias = "QUERY_DCT")]
    pub fn query(&self) -> Result<Dctc> {
        Ok(*self.object.query(*QueryDctIn::default().set_dctn(self.number().get())?)?.dct_context_entry())
    }

    /// Asks for one [event](crate::EventKind::KeyViolation) when a request comes with a wrong key. Linux
    /// passes it on only if firmware lists it in `device_event.user_affiliated_events`.
    ///
    /// # Errors
    /// `Command` if firmware or the kernel refuses.
    #[doc(alias = "ARM_DCT_FOR_KEY_VIOLATION")]
    pub fn arm_key_violation(&self) -> Result<()> {
        // SAFETY: the command names no memory.
        unsafe { self.object.modify(*ArmDctIn::default().set_dct_number(self.number().get())?) }.map(drop)
    }
}

/// Makes a DC target.
#[must_use]
pub struct DctBuilder<'a> {
    pd: &'a Pd,
    cq: &'a Cq,
    receives: &'a Srq,
    key: DcKey,
    options: ConnectOptions,
    port: Option<u8>,
    gid: GidSelector,
    partition: u16,
    counter_set: Option<CounterSet>,
    user_index: u32,
    hook: Option<Hook<'a>>,
}

impl<'a> DctBuilder<'a> {
    /// A target that takes `receives` and completes them on `cq`.
    pub fn new(pd: &'a Pd, cq: &'a Cq, receives: &'a Srq, key: DcKey) -> Self {
        let (options, gid) = Default::default();
        Self {
            pd,
            cq,
            receives,
            key,
            options,
            port: None,
            gid,
            partition: 0,
            counter_set: None,
            user_index: 0,
            hook: None,
        }
    }

    /// Takes `path`, `max_mtu`, `min_rnr_timer` and `remote_access` from `options`.
    pub fn options(self, options: &ConnectOptions) -> Self {
        Self { options: *options, ..self }
    }

    /// The port, from 1.
    #[doc(alias = "port_num")]
    pub fn port(self, port: u8) -> Self {
        Self { port: Some(port), ..self }
    }

    /// The GID to answer from.
    #[doc(alias = "sgid_index")]
    pub fn gid(self, gid: GidSelector) -> Self {
        Self { gid, ..self }
    }

    /// The `pkey_index`: the place of its InfiniBand partition in the port's P_Key table. The default is 0.
    #[doc(alias = "pkey_index")]
    pub fn partition(self, partition: u16) -> Self {
        Self { partition, ..self }
    }

    /// Counts its requests, errors and retries in `set`, which it keeps alive, and not in the port's counters.
    #[doc(alias = "counter_set_id")]
    pub fn counter_set(self, set: &CounterSet) -> Self {
        Self { counter_set: Some(set.clone()), ..self }
    }

    /// A number of 24 bits that each of its CQEs carries.
    #[doc(alias = "uidx")]
    pub fn user_index(self, user_index: u32) -> Self {
        Self { user_index, ..self }
    }

    /// Lets `hook` edit the context just before CREATE_DCT.
    ///
    /// # Safety
    /// The edits aim the adapter at no other memory.
    pub unsafe fn hook(self, hook: impl FnOnce(&mut Dctc) -> Result<()> + 'a) -> Self {
        Self { hook: Some(Box::new(hook)), ..self }
    }

    /// Creates the target, which serves at once.
    ///
    /// # Errors
    /// - `InvalidInput`: an option is out of range, or a queue or the counter set is of another device.
    /// - `Unsupported`: the adapter has no DC transport, or no targets while its ports are bonded.
    /// - Any error of [`Device::local_address`], [`Object::create`] or the hook.
    #[doc(alias = "CREATE_DCT")]
    pub fn create(self) -> Result<Dct> {
        self.create_using(())
    }

    /// The target keeps `used` alive.
    pub(crate) fn create_using(self, used: impl Send + Sync + 'static) -> Result<Dct> {
        let (device, options) = (self.pd.device(), &self.options);
        device.check_feature(Feature::Dc)?;
        check_bond(device)?;
        device.check_same(self.cq.object().device(), "the completion queue")?;
        self.cq.check_not_collapsed("receives")?;
        device.check_same(self.receives.object().device(), "the shared queue")?;
        self.counter_set.iter().try_for_each(|set| set.check_device(device))?;
        let local = device.local_address(self.port, self.gid)?;
        let mtu = options.mtu(local.port.active_mtu, options.max_mtu)?;
        path::check_options(&local, &options.path)?;

        let mut command = CreateDctIn::default();
        let context = command.dct_context_entry_mut().set_user_index(self.user_index)?;
        context.set_pd(self.pd.number()).set_cqn(self.cq.number()).set_srqn_xrqn(self.receives.number());
        context.set_dc_access_key(self.key.0).set_mtu(mtu)?.set_min_rnr_nak(options.min_rnr_timer)?;
        context.set_port(local.port.number).set_pkey_index(self.partition).set_my_addr_index(local.gid.index);
        context.set_counter_set_id(device.counter_set_id(local.port.number, self.counter_set.as_ref()));
        context.set_tclass(options.path.traffic_class).set_hop_limit(options.path.hop_limit);
        context.set_flow_label(options.path.flow_label)?;
        if local.port.link_layer == LinkLayer::Ethernet {
            context.set_eth_prio(options.path.service_level)?;
        }
        if local.gid.kind == GidKind::RoceV2 {
            context.set_dscp(options.path.traffic_class >> ECN_BITS)?;
        }
        context.set_rre(options.remote_access.contains(Access::REMOTE_READ));
        context.set_rwe(options.remote_access.contains(Access::REMOTE_WRITE));
        if let Some(mode) = device.dc_atomics().mode()
            && options.remote_access.contains(Access::REMOTE_ATOMIC)
        {
            context.set_rae(true).set_atomic_mode(mode)?;
        }
        self.hook.map_or(Ok(()), |hook| hook(context))?;

        // SAFETY: the target reaches memory only as WQEs and keys allow.
        let (mut object, reply) = unsafe { Object::create(device, command)? };
        object.keep_alive((used, self.receives.clone(), self.cq.clone(), self.pd.clone(), self.counter_set));
        let endpoint = Endpoint { mtu, ..Endpoint::of(&local, Qpn::new(reply.dctn())?, 0) };
        Ok(Dct { object, endpoint, local })
    }
}

impl fmt::Debug for DctBuilder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DctBuilder").field("options", &self.options).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_bond_without_the_capability_has_no_targets() {
        let mut caps = CmdHcaCap::default();
        assert!(works_on_ports(&caps, || unreachable!("an adapter that cannot bond is not asked")));
        caps.set_num_lag_ports(2).unwrap();
        assert!(works_on_ports(&caps, || false) && !works_on_ports(&caps, || true));
        assert!(works_on_ports(caps.set_lag_dct(1).unwrap(), || true));
    }
}
