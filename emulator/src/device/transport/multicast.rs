//! Multicast groups: which UD queue pairs get a copy of each datagram for a group's GID.

use std::collections::{BTreeMap, HashMap};

use prm_layouts::ifc::AttachToMcgIn;

use super::qp::QueuePairs;
use crate::description::Description;
use crate::device::command::Command;
use crate::device::objects::{Kind, Objects};
use crate::syndrome::{Outcome, refusals, require};
use crate::wire::packet::is_multicast_gid;

refusals! {
    NOT_A_GROUP = 0x0e01, BAD_PARAM, "the GID is not a multicast address";
    NOT_DATAGRAM = 0x0e02, BAD_PARAM, "only a UD queue pair can be attached to a multicast group";
    FULL = 0x0e03, LIM_ERR, "the multicast group has as many queue pairs as max_qp_mcg allows";
    NOT_ATTACHED = 0x0e04, BAD_RES, "the queue pair is not attached to that multicast group";
}

#[derive(Debug, Default)]
pub(in crate::device) struct MulticastGroups {
    /// Each member's number, with that of the object by which the attachment keeps it alive.
    members: HashMap<[u8; 16], BTreeMap<u32, u32>>,
}

/// The group and the queue pair of a command. Attaching and detaching have one layout.
fn named(command: &Command, objects: &Objects) -> Outcome<([u8; 16], u32)> {
    Ok((*command.input::<AttachToMcgIn>()?.multicast_gid(), command.named_object(objects, Kind::Qp)?))
}

impl MulticastGroups {
    /// Attaching twice has no further effect, as the InfiniBand specification demands.
    pub(crate) fn attach(
        &mut self,
        command: &mut Command,
        objects: &mut Objects,
        qps: &QueuePairs,
        adapter: &Description,
    ) -> Outcome {
        let (gid, qp) = named(command, objects)?;
        require(is_multicast_gid(gid), NOT_A_GROUP)?;
        require(qps.is_datagram(qp), NOT_DATAGRAM)?;
        if !self.members(gid).any(|member| member == qp) {
            require(self.members(gid).count() < adapter.general.max_qp_mcg() as usize, FULL)?;
            let attachment = objects.create(Kind::Attachment, command.uid, &[(Kind::Qp, qp)])?;
            self.members.entry(gid).or_default().insert(qp, attachment);
        }
        Ok(())
    }

    pub(crate) fn detach(&mut self, command: &mut Command, objects: &mut Objects) -> Outcome {
        let (gid, qp) = named(command, objects)?;
        let members = self.members.get_mut(&gid).ok_or(NOT_ATTACHED)?;
        objects.destroy(Kind::Attachment, *members.get(&qp).ok_or(NOT_ATTACHED)?, command.uid)?;
        members.remove(&qp);
        if members.is_empty() {
            self.members.remove(&gid);
        }
        Ok(())
    }

    pub(super) fn members(&self, gid: [u8; 16]) -> impl Iterator<Item = u32> {
        self.members.get(&gid).into_iter().flat_map(BTreeMap::keys).copied()
    }
}
