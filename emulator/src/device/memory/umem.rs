//! UMEMs: host memory that the kernel has pinned for a DevX program, under a number.

use prm_layouts::ids::UmemId;
use prm_layouts::ifc::{CreateUmemIn, Mtt};
use zerocopy::FromBytes;

use super::Memory;
use super::region::{LOG_PAGE, Region};
use crate::device::command::{Command, INPUT_TOO_SHORT};
use crate::device::objects::{Kind, Objects};
use crate::syndrome::{Outcome, refusals, require};

refusals! {
    EMPTY_UMEM = 0x0402, BAD_PARAM, "the UMEM has no pages, or its page_offset lies beyond the first";
}

impl Memory {
    pub(crate) fn create_umem(&mut self, command: &mut Command, objects: &mut Objects) -> Outcome {
        let umem = command.input::<CreateUmemIn>()?.umem();
        let list = command.tail::<CreateUmemIn>();
        let (entries, _) = <[Mtt]>::ref_from_prefix_with_elems(list, umem.num_of_mtt() as usize)
            .map_err(|_| INPUT_TOO_SHORT)?;
        let (log_page_size, start) = (umem.log_page_size() + LOG_PAGE, u64::from(umem.page_offset()));
        let size = (entries.len() as u64).checked_mul(1 << log_page_size).ok_or(EMPTY_UMEM)?;
        require(size > 0 && start >> log_page_size == 0, EMPTY_UMEM)?;
        let mut region = Region::of_pages(list, log_page_size, start, size - start)?;
        region.writable = entries.iter().all(Mtt::wr_en);
        let number = objects.create(Kind::Umem, command.uid, &[])?;
        self.umems.insert(number, region);
        command.reply_number(number)
    }

    pub(crate) fn destroy_umem(&mut self, command: &mut Command, objects: &mut Objects) -> Outcome {
        let number = command.destroy_object(objects, Kind::Umem)?;
        self.umems.remove(number);
        Ok(())
    }

    pub(crate) fn umem_slice(&self, id: UmemId, offset: u64, length: u64) -> Outcome<Region> {
        self.umems.get(id.get()).ok_or(Kind::Umem.missing())?.slice(offset, length)
    }
}
