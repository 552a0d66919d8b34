//! All that the portable parts of `vm` need from the machine. `tests::hardware` simulates it.

pub use core::ptr::copy_nonoverlapping as copy;
use core::sync::atomic::AtomicU64;
pub use core::sync::atomic::AtomicUsize as AtomicWord;

pub use super::assist::{request_assist, request_assist_from_all};
pub use super::lock::{with_space, yield_lock};
pub use crate::arch::mmu::{invalidate_all, physical_address, publish_entries};
pub use crate::arch::paging;
pub use crate::arch::system_stack::{goroutine_stack_pointer, on_goroutine_stack};
pub use crate::arch::zero::zero;
use crate::cpu::Guard;
use crate::vm::layout;

/// Whether the caller holds the guard, and so must not wait for another core or take many steps.
pub fn is_guarded() -> bool {
    Guard::enter().is_nested()
}

/// The root of the page tables.
#[inline(always)]
pub(in crate::vm) fn root_table() -> &'static [AtomicU64; paging::ENTRIES] {
    // SAFETY: `vm` owns the mappings once the entry code has run.
    unsafe { crate::arch::mmu::root_table() }
}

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

/// Where the record of block zero lies.
#[inline(always)]
pub fn block_info_base() -> usize {
    layout::BLOCK_INFO
}
