//! The vectors of requests that send no packet: changes of keys, and copies.

use mlx5dv::raw::{DmaMemcpy, SendBatch};
use mlx5dv::{
    Access, BlockSize, Escape, MemoryKey, Request, Seed, Sge, Signature, Signatures, Strided, T10Dif,
};
use prm_layouts::ids::Psvn;
use serde::Deserialize;

use crate::rings::check_send;
use crate::vector::{Inputs, Vector};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct KeyChange {
    pub(crate) mkey: u32,
    pub(crate) layout: String,
    /// `ibv_access_flags`, unless the rights stay.
    pub(crate) ibv_access: Option<u8>,
    pub(crate) repeat: u32,
    pub(crate) skips: Vec<usize>,
    pub(crate) check_mask: u8,
    /// The key has been configured before.
    again: bool,
    pub(crate) memory: Option<Domain>,
    pub(crate) wire: Option<Domain>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Domain {
    pub(crate) signature: String,
    pub(crate) block: usize,
    pub(crate) psv: u32,
    pub(crate) seed_of_ones: bool,
    pub(crate) app_tag: u16,
    pub(crate) ref_tag: u32,
    pub(crate) ref_remap: bool,
    app_escape: bool,
    app_ref_escape: bool,
}

impl Domain {
    fn signature(&self) -> Signature {
        let sizes = [BlockSize::B512, BlockSize::B520, BlockSize::B4096, BlockSize::B4160];
        let block = sizes.into_iter().find(|&size| size as usize == self.block).unwrap();
        let dif = |has_ip_checksum| T10Dif {
            app_tag: self.app_tag,
            ref_tag: self.ref_tag,
            increments_ref_tag: self.ref_remap,
            has_ip_checksum,
            escape: match (self.app_ref_escape, self.app_escape) {
                (true, _) => Escape::BothTags,
                (_, true) => Escape::AppTag,
                _ => Escape::Never,
            },
        };
        let signature = match self.signature.as_str() {
            "crc32" => Signature::crc32(block),
            "crc32c" => Signature::crc32c(block),
            "t10dif_crc" => Signature::t10dif(block, dif(false)),
            "t10dif_checksum" => Signature::t10dif(block, dif(true)),
            other => panic!("the signature `{other}` cannot be expressed"),
        };
        signature.with_seed(if self.seed_of_ones { Seed::Ones } else { Seed::Zero })
    }
}

impl KeyChange {
    fn access(&self) -> Option<Access> {
        // In the order of the flags' bits.
        let rights = [Access::LOCAL_WRITE, Access::REMOTE_WRITE, Access::REMOTE_READ, Access::REMOTE_ATOMIC];
        let flags = self.ibv_access?;
        Some((0..).zip(rights).filter(|(bit, _)| flags >> bit & 1 == 1).map(|(_, right)| right).collect())
    }

    fn signatures(&self) -> Option<Signatures> {
        let signatures = match [&self.memory, &self.wire].map(|side| side.as_ref().map(Domain::signature)) {
            [Some(memory), Some(wire)] => Signatures::both(memory, wire),
            [Some(memory), None] => Signatures::in_memory(memory),
            [None, wire] => Signatures::on_wire(wire?),
        };
        Some(signatures.checking(self.check_mask))
    }
}

pub(crate) fn is_local(inputs: &Inputs) -> bool {
    inputs.key.is_some() || matches!(inputs.op.as_str(), "memcpy" | "local_invalidate")
}

pub(crate) fn send(vector: &Vector) {
    let inputs = &vector.inputs;
    check_send(vector, |ring| {
        // A lone WQE goes by BlueFlame only through `post`.
        macro_rules! post {
            ($request:expr) => {
                post!($request, false, |_| {})
            };
            ($request:expr, $has_more:expr, $more:expr) => {{
                let request = $request.signalled(inputs.signalled && !$has_more);
                let request = if inputs.fence { request.fenced() } else { request };
                if inputs.copies == 1 && !inputs.then_send && !$has_more {
                    unsafe { ring.post(request) }.unwrap();
                } else {
                    ring.batch(|batch| {
                        (0..inputs.copies).for_each(|_| unsafe { batch.push(request) }.unwrap());
                        $more(&mut *batch);
                        if inputs.then_send {
                            unsafe { batch.push(Request::send(&[] as &[Sge])) }.unwrap();
                        }
                    });
                }
            }};
        }
        let sges = inputs.sges();
        let key = match (inputs.op.as_str(), &inputs.key) {
            (_, Some(key)) => key,
            ("memcpy", _) => {
                let memcpy = DmaMemcpy::new(inputs.scratch.as_ref().unwrap().sge(), usize::MAX).unwrap();
                return post!(Request::memcpy_sges(&memcpy, sges[1], sges[0]).unwrap());
            }
            _ => return post!(Request::local_invalidate(MemoryKey::new(inputs.invalidate_rkey))),
        };
        let umr = Request::umr(MemoryKey::new(key.mkey));
        let umr = key.access().map_or(umr, |access| umr.access(access));
        let psv = |side: &Option<Domain>| Psvn::new(side.as_ref().map_or(0, |it| it.psv)).unwrap();
        let format = key.signatures().map(|it| it.format(psv(&key.memory), psv(&key.wire)));
        macro_rules! with_signatures {
            ($umr:expr) => {
                match &format {
                    Some(format) => {
                        let umr = if key.again { $umr } else { $umr.after_signature_errors(0) };
                        post!(umr.signatures(format), true, |batch| set_psvs(batch, key, inputs.signalled))
                    }
                    None => post!($umr),
                }
            };
        }
        let pattern: Vec<_> =
            sges.iter().zip(&key.skips).map(|(&sge, &skip)| Strided::new(sge, skip).unwrap()).collect();
        match key.layout.as_str() {
            "same" => with_signatures!(umr),
            "list" => with_signatures!(umr.list(&sges)),
            "interleaved" => with_signatures!(umr.interleaved(&pattern, key.repeat)),
            other => panic!("the layout `{other}` cannot be expressed"),
        }
    });
}

/// Only the last WQE of a configuration is signalled.
fn set_psvs(batch: &mut SendBatch<'_>, key: &KeyChange, is_signalled: bool) {
    for (side, is_last) in [(&key.memory, key.wire.is_none()), (&key.wire, true)] {
        if let Some(side) = side {
            let request = Request::set_psv(Psvn::new(side.psv).unwrap(), &side.signature());
            unsafe { batch.push(request.signalled(is_signalled && is_last)) }.unwrap();
        }
    }
}
