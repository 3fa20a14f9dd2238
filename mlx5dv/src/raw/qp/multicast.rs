//! The multicast groups that a UD queue pair is in.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use devx_cmds::Errno;
use devx_cmds::caps::Feature;
use prm_layouts::ifc::AttachToMcgIn;
use prm_layouts::values::QpType;

use super::Qp;
use crate::address::{MulticastGroup, PathOptions, path};
use crate::device::Object;
use crate::error::{Error, Result};
use crate::values::{Gid, LinkLayer};

/// Firmware attaches a queue pair to a group once, however often it is asked, so the memberships are counted here.
#[derive(Debug)]
struct Attachment {
    object: Object,
    memberships: usize,
}

/// The groups of one queue pair. Firmware does not destroy a queue pair that is in any.
#[derive(Debug, Default)]
pub(super) struct Groups(Mutex<HashMap<Gid, Attachment>>);

impl Groups {
    fn lock(&self) -> MutexGuard<'_, HashMap<Gid, Attachment>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Leaves them all, after any membership that is ending on another thread.
    pub(super) fn leave_all(&self) {
        self.lock().clear();
    }
}

/// Keeps a UD queue pair in a multicast group, until this or the queue pair is dropped. A reset does not end it.
#[derive(Debug)]
#[must_use = "the queue pair leaves the group when this is dropped"]
pub struct Membership {
    /// Not the queue pair itself, which this must never keep receiving after its owner has dropped it.
    groups: Weak<Groups>,
    group: MulticastGroup,
}

impl Membership {
    /// The group.
    pub fn group(&self) -> MulticastGroup {
        self.group
    }

    /// Leaves the group, as dropping does, and reports a refusal. If the queue pair has joined it several times, it
    /// stays until the last membership ends.
    ///
    /// # Errors
    /// `System` if the kernel or firmware refuses.
    #[doc(alias("ibv_detach_mcast", "DETACH_FROM_MCG"))]
    pub fn leave(mut self) -> Result<()> {
        self.end(Object::destroy)
    }

    fn end(&mut self, detach: impl FnOnce(Object) -> Result<()>) -> Result<()> {
        let Some(groups) = std::mem::take(&mut self.groups).upgrade() else { return Ok(()) };
        // The lock is held while it detaches, so that a join on another thread is not undone.
        let mut groups = groups.lock();
        let Entry::Occupied(mut entry) = groups.entry(self.group.gid()) else { return Ok(()) };
        entry.get_mut().memberships -= 1;
        if entry.get().memberships == 0 { detach(entry.remove().object) } else { Ok(()) }
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        // A dropped object warns of a refusal itself.
        let _ = self.end(|_object| Ok(()));
    }
}

impl Qp {
    /// Joins a multicast group: the queue pair gets a copy of each datagram for it that has its Q_Key, its own
    /// included.
    ///
    /// On RoCE the GID's interface joins too, which tells the adapter the group's MAC address and switches the
    /// membership. On InfiniBand the port must have joined at the subnet manager, as for `ibv_attach_mcast`.
    ///
    /// # Errors
    /// - `InvalidInput`: it is not of UD, or the group is not of its link layer or its GID's IP family.
    /// - `Unsupported`: the adapter has no multicast groups.
    /// - `Exhausted`, `Command`: the adapter's groups or this one's places have run out, or firmware refuses.
    /// - `System`: the interface cannot join.
    #[doc(alias("ibv_attach_mcast", "ATTACH_TO_MCG"))]
    pub fn join(&self, group: &MulticastGroup) -> Result<Membership> {
        if self.service() != QpType::UD {
            let (number, service) = (self.number, self.service());
            return Err(Error::invalid(format!(
                "QP {number} is of type {service}, and only UD joins groups"
            )));
        }
        let device = self.pd.device();
        device.check_feature(Feature::Multicast)?;
        path::route(&self.local, &group.endpoint(), &PathOptions::default())?;
        match self.object.groups.lock().entry(group.gid()) {
            Entry::Occupied(entry) => entry.into_mut().memberships += 1,
            Entry::Vacant(entry) => {
                _ = entry.insert(Attachment { object: self.attach(group.gid())?, memberships: 1 })
            }
        }
        Ok(Membership { groups: Arc::downgrade(&self.object.groups), group: *group })
    }

    fn attach(&self, group: Gid) -> Result<Object> {
        let (device, port) = (self.pd.device(), self.local.port);
        let mut command = AttachToMcgIn::default();
        *command.set_qpn(self.number).multicast_gid_mut() = group.0;
        // SAFETY: the datagrams go to the receives that the queue pair has been lent.
        let (mut object, _) = unsafe { Object::create(device, command)? };
        if port.link_layer == LinkLayer::Ethernet {
            let joined = device.backend().join_on_interface(port.number, self.local.gid.index, group.ip());
            object.keep_alive(joined.map_err(|refusal| {
                let error = refusal.of(format_args!("have the interface join {}", group.ip()));
                error.advice_for(Errno::ENODEV, "choose a GID whose interface is in this network namespace")
            })?);
        }
        Ok(object)
    }
}
