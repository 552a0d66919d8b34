//! The global allocator.
//!
//! A block of up to a page comes from the running core's cache, which is refilled from spans that
//! all cores share. A larger one is a region from `vm`. Both use the pool of frames that stacks
//! use.

mod boxed;
mod cache;
mod central;
mod drain_state;
mod remote_drain;
mod stats;

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};

pub use boxed::try_box;
pub use cache::drain_own_cache;
pub use remote_drain::{
    drain_all_caches, drain_caches, handle_drain_request, is_drain_requested, with_cache_offered,
};
pub use stats::{MemStats, Report, stats};

use crate::arch::zero::zero;
use crate::cpu::Guard;
use crate::vm::{self, AllocPriority, MIN_ALIGN, SizeClass};

/// A layout and its size class, which is computed at compile time for a constant layout.
#[derive(Clone, Copy)]
pub struct BlockLayout {
    class: Option<SizeClass>,
    layout: Layout,
}

impl BlockLayout {
    pub const fn of(layout: Layout) -> Self {
        let class = class_of(layout);
        Self { class, layout }
    }
}

/// Allocates for the runtime itself. With a high `priority`, a small block may come from the
/// reserve that the program is refused.
#[inline(always)]
pub fn allocate(
    guard: &Guard,
    layout: &BlockLayout,
    priority: AllocPriority,
) -> Option<NonNull<u8>> {
    match layout.class {
        Some(class) => cache::alloc(guard, class).or_else(|| allocate_small(class, priority)),
        None => allocate_large(layout.layout),
    }
}

/// Frees a block from [`allocate`] or from the global allocator, on any core.
///
/// # Safety
///
/// The block must have been allocated with `layout`, and be unused from now on.
#[inline(always)]
pub unsafe fn free(guard: &Guard, block: NonNull<u8>, layout: &BlockLayout) {
    // SAFETY: the caller's promise.
    unsafe {
        match layout.class {
            Some(class) => cache::free(guard, class, block),
            None => vm::free_region(block, layout.layout.size()),
        }
    }
}

/// The size class whose blocks are large and aligned enough, or `None` if a region is needed.
#[inline(always)]
const fn class_of(layout: Layout) -> Option<SizeClass> {
    if layout.align() <= MIN_ALIGN {
        SizeClass::of(layout.size())
    } else if layout.size() < layout.align() {
        SizeClass::of(layout.align())
    } else {
        SizeClass::of(layout.size().next_power_of_two())
    }
}

#[inline(never)]
fn allocate_large(layout: Layout) -> Option<NonNull<u8>> {
    with_caches_drained(|| vm::allocate_region(layout.size(), layout.align()).ok())
}

#[cold]
#[inline(never)]
fn allocate_after_refill(class: SizeClass) -> Option<NonNull<u8>> {
    with_caches_drained(|| allocate_small(class, AllocPriority::Program))
}

/// Takes a block from this core's cache, from a span that has some, or else from a new span.
#[cold]
#[inline(never)]
fn allocate_small(class: SizeClass, priority: AllocPriority) -> Option<NonNull<u8>> {
    let guard = Guard::enter();
    let block = cache::alloc(&guard, class).or_else(|| cache::refill(&guard, class));
    drop(guard);
    block.or_else(|| central::grow(class, priority))
}

/// Runs `attempt`, and if it fails, drains every cache to free spans and runs it once more.
#[inline(always)]
fn with_caches_drained<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    attempt().or_else(|| {
        drain_all_caches();
        attempt()
    })
}

struct Heap;

#[global_allocator]
static HEAP: Heap = Heap;

// SAFETY: a block is at least as large and as aligned as its layout, and has one owner at a time.
unsafe impl GlobalAlloc for Heap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let block = match class_of(layout) {
            Some(class) => {
                let cached = cache::alloc(&Guard::enter(), class);
                cached.or_else(|| allocate_after_refill(class))
            }
            None => allocate_large(layout),
        };
        block.map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: every block's address and length are multiples of `MIN_ALIGN`.
        unsafe {
            let block = self.alloc(layout);
            if !block.is_null() {
                zero(block, layout.size().next_multiple_of(MIN_ALIGN));
            }
            block
        }
    }

    #[inline(always)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller passes a block from `alloc`, with its layout. A region is freed
        // outside the guard, since that takes many steps.
        unsafe {
            let block = NonNull::new_unchecked(block);
            match class_of(layout) {
                Some(class) => cache::free(&Guard::enter(), class, block),
                None => vm::free_region(block, layout.size()),
            }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller passes a block from `alloc`, with its layout and a valid new size.
        unsafe {
            let new_layout = Layout::from_size_align_unchecked(new_size, layout.align());
            match (class_of(layout), class_of(new_layout)) {
                (Some(class), Some(new_class)) if class == new_class => return block,
                (None, None) => {
                    let region = NonNull::new_unchecked(block);
                    let resize =
                        || vm::resize_region(region, layout.size(), layout.align(), new_size).ok();
                    return with_caches_drained(resize).map_or(ptr::null_mut(), NonNull::as_ptr);
                }
                _ => {}
            }
            let moved = self.alloc(new_layout);
            if !moved.is_null() {
                ptr::copy_nonoverlapping(block, moved, layout.size().min(new_size));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}
