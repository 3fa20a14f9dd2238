//! Sets of queue counters, which Linux shows as `hw_counters`. A queue counts in the set that its context names.

use prm_layouts::ifc::{QueryQCounterIn, QueryQCounterOut};
use prm_layouts::values::CqeSyndrome;

use crate::device::command::Command;
use crate::device::function::vport::own_vport;
use crate::device::objects::{Kind, Objects};
use crate::device::table::Table;
use crate::syndrome::{Outcome, require};

/// The `counter_set_id` of a queue that counts nowhere.
const NO_SET: u8 = 0;

/// Declares the counters, each with the field of the reply that reports it.
macro_rules! queue_counters {
    ($($name:ident $setter:ident,)*) => {
        #[derive(Clone, Copy, Debug)]
        pub(crate) enum QueueCounter { $($name),* }

        const SETTERS: &[fn(&mut QueryQCounterOut, u32) -> &mut QueryQCounterOut] = &[$(QueryQCounterOut::$setter),*];
    };
}

queue_counters! {
    WriteRequests set_rx_write_requests,
    ReadRequests set_rx_read_requests,
    AtomicRequests set_rx_atomic_requests,
    DcConnections set_rx_dct_connect,
    OutOfBuffer set_out_of_buffer,
    OutOfSequence set_out_of_sequence,
    DuplicateRequests set_duplicate_request,
    RnrNaks set_rnr_nak_retry_err,
    SequenceNaks set_packet_seq_err,
    ImpliedNaks set_implied_nak_seq_err,
    AckTimeouts set_local_ack_timeout_err,
    CqOverflows set_cq_overflow,

    RequesterErrors set_req_cqe_error,
    RequesterFlushes set_req_cqe_flush_error,
    RequesterLength set_req_local_length_error,
    RequesterOperation set_local_operation_error,
    RequesterProtection set_req_local_protection,
    RequesterBinding set_req_mw_binding,
    RequesterBadResponse set_req_bad_response,
    RequesterRemoteInvalid set_req_remote_invalid_request,
    RequesterRemoteAccess set_req_remote_access_errors,
    RequesterRemoteOperation set_req_remote_operation_errors,
    RequesterRetries set_req_transport_retries_exceeded,
    RequesterRnrRetries set_req_rnr_retries_exceeded,

    ResponderErrors set_resp_cqe_error,
    ResponderFlushes set_resp_cqe_flush_error,
    ResponderLength set_resp_local_length_error,
    ResponderOperation set_resp_local_qp_error,
    ResponderProtection set_resp_local_protection,
    ResponderInvalid set_resp_remote_invalid_request,
    ResponderAccess set_resp_remote_access_errors,
}

impl QueueCounter {
    /// The counter of the requests that fail with `syndrome`.
    pub(crate) fn of_requester(syndrome: CqeSyndrome) -> Self {
        match syndrome {
            CqeSyndrome::WR_FLUSH_ERR => Self::RequesterFlushes,
            CqeSyndrome::LOCAL_LENGTH_ERR => Self::RequesterLength,
            CqeSyndrome::LOCAL_PROT_ERR => Self::RequesterProtection,
            CqeSyndrome::MW_BIND_ERR => Self::RequesterBinding,
            CqeSyndrome::BAD_RESP_ERR => Self::RequesterBadResponse,
            CqeSyndrome::REMOTE_INVAL_REQ_ERR => Self::RequesterRemoteInvalid,
            CqeSyndrome::REMOTE_ACCESS_ERR => Self::RequesterRemoteAccess,
            CqeSyndrome::REMOTE_OP_ERR => Self::RequesterRemoteOperation,
            CqeSyndrome::TRANSPORT_RETRY_EXC_ERR => Self::RequesterRetries,
            CqeSyndrome::RNR_RETRY_EXC_ERR => Self::RequesterRnrRetries,
            _ => Self::RequesterOperation,
        }
    }

    /// The counter of a responder's failures with `syndrome`.
    pub(crate) fn of_responder(syndrome: CqeSyndrome) -> Self {
        match syndrome {
            CqeSyndrome::LOCAL_LENGTH_ERR => Self::ResponderLength,
            CqeSyndrome::LOCAL_PROT_ERR => Self::ResponderProtection,
            CqeSyndrome::REMOTE_INVAL_REQ_ERR => Self::ResponderInvalid,
            CqeSyndrome::LOCAL_ACCESS_ERR => Self::ResponderAccess,
            _ => Self::ResponderOperation,
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct CounterSets(Table<[u32; SETTERS.len()]>);

/// Checks the `counter_set_id` of a queue's context.
pub(crate) fn check_counter_set(objects: &Objects, set: u8) -> Outcome {
    require(set == NO_SET || objects.exists(Kind::CounterSet, set.into()), Kind::CounterSet.missing())
}

impl CounterSets {
    pub(crate) fn count(&mut self, set: u8, counter: QueueCounter) {
        if let Some(counts) = self.0.get_mut(set.into()) {
            counts[counter as usize] = counts[counter as usize].wrapping_add(1);
        }
    }

    pub(crate) fn allocate(&mut self, cmd: &mut Command, objects: &mut Objects) -> Outcome {
        let set = objects.create(Kind::CounterSet, cmd.uid, &[])?;
        self.0.insert(set, [0; SETTERS.len()]);
        cmd.reply_number(set)
    }

    pub(crate) fn deallocate(&mut self, cmd: &mut Command, objects: &mut Objects) -> Outcome {
        cmd.destroy_object(objects, Kind::CounterSet).map(|set| self.0.remove(set))
    }

    pub(crate) fn query(&mut self, cmd: &mut Command, objects: &Objects) -> Outcome {
        own_vport(cmd)?;
        let input = cmd.input::<QueryQCounterIn>()?;
        let (set, clear) = (input.counter_set_id().into(), input.clear());
        objects.check_uses(cmd.uid, &[(Kind::CounterSet, set)])?;
        let counts = self.0.get_mut(set).ok_or(Kind::CounterSet.missing())?;
        let output = cmd.output::<QueryQCounterOut>()?;
        SETTERS.iter().zip(&*counts).for_each(|(set, &count)| _ = set(output, count));
        if clear {
            counts.fill(0);
        }
        Ok(())
    }
}
