//! All that the portable parts of `vm` need from the machine. Host tests have a stand-in.

pub use crate::arch::mmu::{invalidate_all, publish_entries, root_table};
pub use crate::arch::paging;
pub use crate::arch::zero::zero;

use super::layout;

/// Where physical address zero lies in the linear map.
#[inline(always)]
pub fn linear_base() -> usize {
    layout::LINEAR.start
}

/// Where the record of frame zero lies.
#[inline(always)]
pub fn info_base() -> usize {
    layout::FRAME_INFO
}
