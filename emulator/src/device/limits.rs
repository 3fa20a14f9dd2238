//! The most that any adapter advertises, which is what a ConnectX-6 Dx reports. What is enforced is in its description.

pub(crate) const LOG_MAX_RING: u8 = 15;
pub(crate) const LOG_MAX_CQ_SIZE: u8 = 22;
pub(crate) const LOG_MAX_EQ_SIZE: u8 = 22;
pub(crate) const LOG_MAX_MESSAGE: u8 = 30;
pub(crate) const LOG_MAX_READS: u8 = 4;
pub(crate) const LOG_MAX_KLM_LIST: u8 = 16;
/// The largest page of a memory key, where `log_page_size` has five bits in a UMR.
pub(crate) const LOG_MAX_PAGE: u8 = 31;
pub(crate) const MAX_INDIRECTION: u8 = 4;
pub(crate) const MAX_SEND_WQE: usize = 1024;
pub(crate) const MAX_DC_WQE: usize = 256;
pub(crate) const MAX_RECEIVE_WQE: usize = 512;
pub(crate) const LOG_BLUEFLAME_REGISTER: u8 = 9;
pub(crate) const MAX_GROUP_MEMBERS: usize = 240;
/// The longest DMA memcpy that UCX asks of a BlueField: `UCT_GGA_MAX_MSG_SIZE`.
pub(crate) const LOG_MAX_COPY: u8 = 21;
