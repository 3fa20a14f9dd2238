//! Answers the adapter's page faults, as the handlers in Linux's `odp.c` do.

use std::ops::Range;

use prm_layouts::eqe::{Eqe, MemoryPageFaultEvent};
use prm_layouts::ids::MemoryKey;
use prm_layouts::ifc::{CreateMkeyIn, Klm, PageFaultResumeIn, QueryMkeyIn, QueryMkeyOut, RdmaPageFaultEvent};
use prm_layouts::values::{AccessMode, Opcode, PageFaultKind, Status};
use zerocopy::{FromBytes, IntoBytes};

use super::errno::{Errno, Result};
use super::kernel::Kernel;
use super::on_demand::PageIn;
use crate::device::memory::mkey::access_mode;
use crate::device::memory::region::LOG_PAGE;
use crate::device::objects::KERNEL_UID;
use crate::syndrome::require;

impl Kernel {
    pub(super) fn handle_page_fault(&mut self, event: &Eqe) {
        let handled = match PageFaultKind(event.event_sub_type()) {
            PageFaultKind::MEMORY => self.handle_memory_fault(event.event_data().memory_page_fault_event()),
            PageFaultKind::RDMA => self.handle_rdma_fault(event.event_data().rdma_page_fault_event()),
            // Linux looks the queue up among those of verbs, and gives up without an answer. Here all are of DevX.
            _ => return tracing::warn!("a DevX queue stalls: nothing answers the page fault of its WQE"),
        };
        if let Err(errno) = handled {
            tracing::warn!(%errno, "a page fault cannot be answered");
        }
    }

    fn resume(&mut self, mut input: PageFaultResumeIn) -> Result {
        self.run(KERNEL_UID, input.set_opcode(Opcode::PAGE_FAULT_RESUME).as_mut_bytes())
    }

    fn handle_memory_fault(&mut self, fault: &MemoryPageFaultEvent) -> Result {
        let bytes = |pages: u32| u64::from(pages) << LOG_PAGE;
        let needed = fault.va()..fault.va().saturating_add(bytes(fault.demand_fault_pages()));
        let suggested = needed.start.saturating_sub(bytes(fault.pre_demand_fault_pages().into()))
            ..needed.end.saturating_add(bytes(fault.post_demand_fault_pages().into()));
        let has_failed = [suggested, needed]
            .into_iter()
            .all(|range| self.page_in(fault.mkey(), range, PageIn::Around).is_err());
        if !has_failed && !fault.last() {
            return Ok(());
        }
        let mut input = PageFaultResumeIn::default();
        let answer = input.page_fault_info_mut().mem_page_fault_info_mut().set_error(has_failed);
        answer.set_fault_token_47_32(fault.token_47_32()).set_fault_token_31_0(fault.token_31_0());
        self.resume(input)
    }

    fn handle_rdma_fault(&mut self, fault: &RdmaPageFaultEvent) -> Result {
        let start = fault.rdma_va().saturating_add(fault.bytes_committed().into());
        let length = match fault.rdma_op_len().saturating_sub(fault.bytes_committed()) {
            0 => fault.packet_len().into(),
            rest => u64::from(rest),
        };
        let key = MemoryKey::new(fault.r_key());
        let has_failed = self.page_in_through(key, start..start.saturating_add(length), 0).is_err();
        let kind = u8::from(fault.rdma()) << 2 | u8::from(fault.write()) << 1 | u8::from(fault.requestor());
        let mut input = PageFaultResumeIn::default();
        let answer = input.page_fault_info_mut().trans_page_fault_info_mut().set_error(has_failed);
        answer
            .set_page_fault_type(kind)?
            .set_wq_number(fault.qp_number())?
            .set_fault_token(fault.qp_number())?;
        self.resume(input)
    }

    /// Follows indirect keys, and passes over pinned memory (`pagefault_single_data_segment`).
    fn page_in_through(&mut self, key: MemoryKey, wanted: Range<u64>, depth: u8) -> Result {
        if self.paging.knows(key) {
            return self.page_in(key, wanted, PageIn::Exactly);
        }
        let (mut start, entries) = self.pieces_of(key)?;
        require(entries.is_empty() || depth < self.general.max_indirection(), Errno::EFAULT)?;
        for entry in entries {
            let end = start.saturating_add(entry.byte_count().into());
            let (from, to) = (wanted.start.max(start), wanted.end.min(end));
            if from < to {
                let [from, to] = [from, to].map(|address| entry.address().saturating_add(address - start));
                self.page_in_through(entry.mkey(), from..to, depth + 1)?;
            }
            start = end;
        }
        Ok(())
    }

    /// A key's first address and, if it is indirect, its entries.
    fn pieces_of(&mut self, key: MemoryKey) -> Result<(u64, Vec<Klm>)> {
        let mut input = *QueryMkeyIn::default().set_opcode(Opcode::QUERY_MKEY).set_mkey_index(key.index())?;
        let context = *self.query::<QueryMkeyOut>(KERNEL_UID, input.as_mut_bytes())?.memory_key_mkey_entry();
        if !matches!(access_mode(&context), AccessMode::KLM | AccessMode::KSM) {
            return Ok((context.start_addr(), Vec::new()));
        }
        // The list lies where the create command has it.
        let (first, count) = (size_of::<CreateMkeyIn>(), context.translations_octword_size() as usize);
        let mut output = vec![0; first + count * size_of::<Klm>()];
        require(self.execute(KERNEL_UID, input.as_mut_bytes(), &mut output)? == Status::OK, Errno::EFAULT)?;
        Ok((
            context.start_addr(),
            <[Klm]>::ref_from_bytes(&output[first..]).map_err(|_| Errno::EIO)?.to_vec(),
        ))
    }
}
