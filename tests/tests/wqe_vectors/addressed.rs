//! The vectors of UD and DC, whose WQEs carry an address.

use mlx5dv::raw::SendRing;
use mlx5dv::{DcKey, Inline, Payload, Peer, QKey, Request};
use prm_layouts::ids::Qpn;
use prm_layouts::wqe::AddressVector;
use serde::Deserialize;

use crate::rc::post_request;
use crate::rings::check_send;
use crate::vector::{Inputs, Vector};

/// What `ibv_create_ah` was given, with the MAC address that the kernel answered.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Route {
    link: String,
    sl: u8,
    static_rate: u8,
    dlid: u16,
    src_path_bits: u8,
    dmac: String,
    sgid_index: u8,
    hop_limit: u8,
    traffic_class: u8,
    flow_label: u32,
    dgid: Option<String>,
}

impl Route {
    /// The library takes this part from libmlx5, and adds the destination and the key.
    fn vector(&self) -> AddressVector {
        assert_eq!(self.static_rate, 0, "a static rate cannot be expressed");
        let mut vector = AddressVector::default();
        match self.link.as_str() {
            "ib" => vector
                .set_rlid(self.dlid)
                .set_grh(self.dgid.is_some())
                .set_mlid(self.src_path_bits)
                .unwrap()
                .set_sl(self.sl),
            "roce_v2" => {
                hex::decode_to_slice(&self.dmac, vector.rmac_mut()).unwrap();
                vector
                    .set_rlid((self.flow_label ^ self.flow_label >> 14) as u16 | 0xc000)
                    .set_sl((self.sl & 7) << 1)
            }
            other => panic!("a link of kind `{other}` cannot be expressed"),
        }
        .unwrap();
        if let Some(gid) = &self.dgid {
            hex::decode_to_slice(gid, vector.rgid_mut()).unwrap();
            vector
                .set_src_addr_index(self.sgid_index)
                .set_hop_limit(self.hop_limit)
                .set_tclass(self.traffic_class);
            vector.set_flow_label(self.flow_label).unwrap();
        }
        vector
    }
}

pub(crate) fn dynamic(vector: &Vector) {
    let inputs = &vector.inputs;
    let peer = Peer::from_vector(inputs.ah.vector(), Qpn::new(inputs.dctn).unwrap(), DcKey(inputs.dc_key.0));
    check_send(vector, |ring| post_request!(inputs, ring, |request| request.to(&peer)));
}

pub(crate) fn datagram(vector: &Vector) {
    let inputs = &vector.inputs;
    check_send(vector, |ring| match inputs.sges()[..] {
        _ if inputs.inline => send(inputs, ring, Inline(&inputs.data())),
        [sge] => send(inputs, ring, sge),
        ref sges => send(inputs, ring, sges),
    });
}

fn send(inputs: &Inputs, ring: &mut SendRing, payload: impl Payload + Copy) {
    let (qpn, key) = (Qpn::new(inputs.remote_qpn).unwrap(), QKey::new(inputs.qkey).unwrap());
    let peer = Peer::from_vector(inputs.ah.vector(), qpn, key);
    let mut request = match inputs.op.as_str() {
        "send" => Request::send(payload),
        "send_imm" => Request::send(payload).with_immediate(inputs.imm),
        other => panic!("UD cannot express `{other}`"),
    };
    request = if inputs.solicited { request.solicited() } else { request };
    request = if inputs.fence { request.fenced() } else { request };
    let request = request.signalled(inputs.signalled).to(&peer);
    match inputs.copies {
        1 => unsafe { ring.post(request) }.unwrap(),
        copies => ring.batch(|batch| (0..copies).for_each(|_| unsafe { batch.push(request) }.unwrap())),
    }
}
