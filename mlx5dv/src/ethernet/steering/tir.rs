//! Transport interfaces for receiving (TIR).

use std::sync::Arc;

use prm_layouts::ifc::{CreateTirIn, ModifyTirIn, QueryTirIn, Tirc};
use prm_layouts::values::{Dispatch, HashFunction};
use zerocopy::IntoBytes;

use super::{HashConfig, IndirectionTable, TrafficType};
use crate::device::{Device, Object};
use crate::error::Result;
use crate::ethernet::WorkQueue;

/// A transport interface receive (TIR), where a [flow](super::Flow) leads: to one queue, or by hash to those of a
/// table. Clones share it.
///
/// It gets no frames that were sent through the same [`Device`].
#[derive(Clone, Debug)]
pub struct Tir {
    object: Arc<Object>,
    number: u32,
}

impl Tir {
    /// Leads to one queue, with no hash.
    ///
    /// # Errors
    /// As for [`Object::create`].
    #[doc(alias = "CREATE_TIR")]
    pub fn direct(queue: &impl AsRef<WorkQueue>) -> Result<Self> {
        let (queue, mut context) = (queue.as_ref(), Tirc::default());
        context.set_disp_type(Dispatch::DIRECT)?.set_inline_rqn(queue.number().get())?;
        Self::create(queue.object().device(), context, queue.clone())
    }

    /// Hashes frames of one kind. [`Rss`](super::Rss) makes one for each.
    ///
    /// # Errors
    /// As for [`Object::create`].
    #[doc(alias = "CREATE_TIR")]
    pub fn hashed(table: &IndirectionTable, config: &HashConfig, kind: TrafficType) -> Result<Self> {
        let mut context = hash_context(config, kind)?;
        context.set_disp_type(Dispatch::INDIRECT)?.set_indirect_table(table.number())?;
        Self::create(table.device(), context, table.clone())
    }

    fn create(device: &Device, context: Tirc, target: impl Send + Sync + 'static) -> Result<Self> {
        let (domain, mut command) = (device.transport_domain()?, CreateTirIn::default());
        *command.ctx_mut() = context;
        command.ctx_mut().set_transport_domain(domain.number)?;
        // SAFETY: a TIR names no memory.
        let (mut object, reply) = unsafe { Object::create(device, command)? };
        object.keep_alive((target, domain));
        Ok(Self { object: Arc::new(object), number: reply.tirn() })
    }

    pub(super) fn set_hash(&self, config: &HashConfig, kind: TrafficType) -> Result<()> {
        let mut command = ModifyTirIn::default();
        command.set_tirn(self.number)?.bitmask_mut().set_hash(true);
        *command.ctx_mut() = hash_context(config, kind)?;
        // SAFETY: a TIR names no memory.
        unsafe { self.object.modify(command) }.map(drop)
    }

    /// Its context as firmware has it now.
    ///
    /// # Errors
    /// `Command` if firmware or the kernel refuses.
    #[doc(alias = "QUERY_TIR")]
    pub fn query(&self) -> Result<Tirc> {
        Ok(*self.object.query(*QueryTirIn::default().set_tirn(self.number)?)?.tir_context())
    }

    /// The firmware object, for commands of the caller's own.
    pub fn object(&self) -> &Object {
        &self.object
    }
}

fn hash_context(config: &HashConfig, kind: TrafficType) -> Result<Tirc> {
    let mut context = Tirc::default();
    context.set_rx_hash_fn(HashFunction::TOEPLITZ)?;
    context.rx_hash_toeplitz_key_mut().as_mut_bytes().copy_from_slice(&config.key.0);
    *context.rx_hash_field_selector_outer_mut() = kind.selector(config.fields)?;
    Ok(context)
}
