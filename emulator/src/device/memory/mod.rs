//! The memory that the adapter can reach, and the keys that guard it.

pub(crate) mod access;
mod indirect;
pub(crate) mod memic;
pub(crate) mod mkey;
pub(crate) mod region;
pub(crate) mod signature;
pub(crate) mod umem;
pub(crate) mod umr;

use std::cell::RefCell;
use std::sync::Arc;

use prm_layouts::FieldError;
use prm_layouts::ifc::{CmdHcaCap, CmdHcaCap2};
use prm_layouts::signature::SignatureErrorCqe;

use self::memic::Cells;
use self::mkey::Mkey;
use self::region::{LOG_PAGE, Region};
use self::signature::Psv;
use super::limits;
use super::objects::Kind;
use super::table::Table;
use crate::config::{Config, Devx};
use crate::description::Description;
use crate::injection::Injector;

/// UMEMs and memory keys.
#[derive(Debug)]
pub(super) struct Memory {
    umems: Table<Region>,
    mkeys: Table<Mkey>,
    psvs: Table<Psv>,
    /// The failed checks that no completion queue has been told of.
    signature_errors: RefCell<Vec<SignatureErrorCqe>>,
    pub(super) adapter: Arc<Description>,
    /// What MEMIC keys point into.
    device_memory: Arc<Cells>,
    injector: Arc<Injector>,
}

impl Memory {
    pub(super) fn new(adapter: Arc<Description>, device_memory: Arc<Cells>, injector: Arc<Injector>) -> Self {
        Self {
            umems: Table::default(),
            mkeys: Table::default(),
            psvs: Table::default(),
            signature_errors: RefCell::default(),
            adapter,
            device_memory,
            injector,
        }
    }
}

pub(super) fn advertise(page: &mut CmdHcaCap, config: &Config) -> Result<(), FieldError> {
    if config.devx != Devx::Absent {
        page.set_log_max_umem(Kind::Umem.log_max())?;
    }
    page.set_log_max_pd(Kind::Pd.log_max())?.set_log_max_mkey(Kind::Mkey.log_max())?;
    page.set_log_max_mrw_sz(u64::BITS as u8)?.set_device_memory(true);
    page.set_log_max_klm_list_size(limits::LOG_MAX_KLM_LIST)?.set_max_indirection(limits::MAX_INDIRECTION);
    page.set_fixed_buffer_size(true).set_sig_crc32c(true);
    page.set_sho(true).set_sigerr_cqe(true).set_sigerr_domain_and_sig_type(true).set_sig_block_4048(true);
    page.set_null_mkey(true).set_terminate_scatter_list_mkey(true);
    page.set_imaicl(true).set_umr_ptr_rlky(true).set_umr_extended_translation_offset(true);
    Ok(())
}

pub(super) fn advertise_more(page: &mut CmdHcaCap2) -> Result<(), FieldError> {
    page.set_log_min_mkey_entity_size(LOG_PAGE)?.set_max_mkey_log_entity_size_mtt(limits::LOG_MAX_PAGE)?;
    page.set_min_mkey_log_entity_size_fixed_buffer(LOG_PAGE)?
        .set_min_mkey_log_entity_size_fixed_buffer_valid(true);
    Ok(())
}
