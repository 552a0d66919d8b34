//! All that the portable parts of `vm` need from the machine. `tests::hardware` simulates it.

#![forbid(unsafe_code)]

pub use core::ptr::copy_nonoverlapping as copy;
pub use core::sync::atomic::AtomicUsize as AtomicWord;

pub use super::lock::{with_space, yield_lock};
pub use crate::arch::mmu::{invalidate_all, physical_address, publish_entries, root_table};
pub use crate::arch::paging;
pub use crate::arch::system_stack::{goroutine_stack_pointer, on_goroutine_stack};
pub use crate::arch::zero::zero;
use crate::vm::layout;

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
