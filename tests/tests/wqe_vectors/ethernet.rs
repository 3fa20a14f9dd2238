//! The vectors of an Ethernet send queue.

use mlx5dv::ethernet::Checksums;
use mlx5dv::{Inline, Request};

use crate::rings::check_send;
use crate::vector::Vector;

pub(crate) fn send(vector: &Vector) {
    let inputs = &vector.inputs;
    if inputs.op == "tso" {
        return tso(vector);
    }
    assert_eq!(inputs.op, "send", "an Ethernet queue only sends");
    let (data, mut sges) = (inputs.data(), inputs.sges());
    let (header, rest) = data.split_at(inputs.min_inline);
    let mut skip = header.len();
    for sge in &mut sges {
        let skipped = skip.min(sge.len());
        *sge = sge.skip(skipped);
        skip -= skipped;
    }
    let checksums = if inputs.checksum { Checksums::all() } else { Checksums::empty() };
    check_send(vector, |ring| {
        macro_rules! post {
            ($payload:expr) => {{
                let request = Request::frame($payload).with_header(header).with_checksums(checksums);
                let request = request.signalled(inputs.signalled);
                let request = if inputs.solicited { request.solicited() } else { request };
                let request = if inputs.fence { request.fenced() } else { request };
                match inputs.copies {
                    1 => unsafe { ring.post(request) }.unwrap(),
                    copies => {
                        ring.batch(|batch| (0..copies).for_each(|_| unsafe { batch.push(request) }.unwrap()))
                    }
                }
            }};
        }
        match sges[..] {
            _ if inputs.inline => post!(Inline(rest)),
            [sge] => post!(sge),
            _ => post!(&sges[..]),
        }
    });
}

fn tso(vector: &Vector) {
    let inputs = &vector.inputs;
    let (header, sges) = (hex::decode(&inputs.header).unwrap(), inputs.sges());
    assert!(inputs.checksum, "a TSO fills in the checksums");
    let request = Request::tso(&header, inputs.mss, &sges[..]).signalled(inputs.signalled);
    check_send(vector, |ring| unsafe { ring.post(request) }.unwrap());
}
