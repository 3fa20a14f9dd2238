//! The vectors of the send and receive queues of RC and UC.

use mlx5dv::Sge;
use mlx5dv::raw::{ReceiveRing, ReceiveRingParts};
use prm_layouts::doorbell::record;
use prm_layouts::values::CqeOpcode;
use prm_layouts::wqe::UNIT;

use crate::rings::{Completer, Memory, check_ring, check_send};
use crate::vector::Vector;

/// Posts a vector's request on a `SendRing`, after `$address` has added what the transport needs. It is a macro
/// because each kind of request has a type of its own.
macro_rules! post_request {
    ($inputs:expr, $ring:expr, |$request:ident| $address:expr) => {{
        use mlx5dv::{Inline, Request};
        let (inputs, ring): (&$crate::vector::Inputs, &mut mlx5dv::raw::SendRing) = ($inputs, $ring);
        let (sges, data, remote) = (inputs.sges(), inputs.data(), inputs.remote());
        macro_rules! post {
            ($plain:expr) => {{
                let mut plain = $plain.signalled(inputs.signalled);
                plain = if inputs.solicited { plain.solicited() } else { plain };
                let $request = if inputs.fence { plain.fenced() } else { plain };
                let request = $address;
                match inputs.copies {
                    1 => unsafe { ring.post(request) }.unwrap(),
                    copies => {
                        ring.batch(|batch| (0..copies).for_each(|_| unsafe { batch.push(request) }.unwrap()))
                    }
                }
            }};
        }
        // A lone entry has a path of its own.
        macro_rules! with_payload {
            (|$payload:ident| $make:expr) => {
                match sges[..] {
                    _ if inputs.inline => {
                        let $payload = Inline(&data);
                        post!($make)
                    }
                    [$payload] => post!($make),
                    _ => {
                        let $payload = &sges[..];
                        post!($make)
                    }
                }
            };
        }
        let key = prm_layouts::ids::MemoryKey::new(inputs.invalidate_rkey);
        match (inputs.op.as_str(), &sges[..]) {
            ("send", _) => with_payload!(|payload| Request::send(payload)),
            ("send_imm", _) => with_payload!(|payload| Request::send(payload).with_immediate(inputs.imm)),
            ("send_invalidate", _) => with_payload!(|payload| Request::send(payload).with_invalidate(key)),
            ("write", _) => with_payload!(|payload| Request::write(payload, remote)),
            ("write_imm", _) => {
                with_payload!(|payload| Request::write(payload, remote).with_immediate(inputs.imm))
            }
            ("read", &[into]) => post!(Request::read(into, remote)),
            ("read", into) => post!(Request::read(into, remote)),
            ("compare_swap", &[reply]) => {
                post!(Request::compare_swap(reply, remote, inputs.compare.0, inputs.swap.0))
            }
            ("fetch_add", &[reply]) => post!(Request::fetch_add(reply, remote, inputs.add.0)),
            (other, _) => panic!("`{other}` with {} entries cannot be expressed", sges.len()),
        }
    }};
}
pub(crate) use post_request;

pub(crate) fn send(vector: &Vector) {
    check_send(vector, |ring| post_request!(&vector.inputs, ring, |request| request));
}

pub(crate) fn receive(vector: &Vector) {
    let (inputs, stride) = (&vector.inputs, vector.inputs.max_sge.next_power_of_two() * UNIT);
    for untouched in [0, 0xff] {
        let [ring, record] = [inputs.ring_slots as usize * stride, record::SIZE].map(Memory::new);
        let parts = ReceiveRingParts { ring: ring.0, slots: inputs.ring_slots, stride, record: record.0 };
        let (mut queue, mut completer) =
            (unsafe { ReceiveRing::from_raw_parts(parts) }.unwrap(), Completer::new());
        for count in 0..inputs.index {
            unsafe { queue.post(0, Sge::new(0, 1, Default::default()).unwrap()) }.unwrap();
            assert_eq!(
                completer.complete(CqeOpcode::RESP_SEND, count).poll_queue(&mut queue, 1, |_, _| {}),
                Ok(1)
            );
        }
        ring.fill(untouched);
        match inputs.sges()[..] {
            [sge] if !sge.is_empty() => unsafe { queue.post(0, sge) }.unwrap(),
            ref sges => queue.batch(|batch| unsafe { batch.push_list(0, sges) }).unwrap(),
        }
        check_ring(vector, &ring, untouched, &record.bytes()[record::RECEIVE..record::SEND]);
    }
}
