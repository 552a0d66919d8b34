//! The allocations of a `Select`, which are cached in the goroutine's [`Scratch`].

use alloc::alloc::{alloc, dealloc, handle_alloc_error};
use alloc::vec::Vec;
use core::alloc::Layout;
use core::ptr::NonNull;

use super::SlotEntry;
use crate::chan::scratch::{SCRATCH, Scratch};
use crate::chan::select::Case;
use crate::cpu::Guard;
use crate::wait::Waiter;

#[derive(Default)]
pub struct Lists {
    /// The `'static` stands for the lifetime of the owning `Select`.
    pub(super) cases: Vec<Case<'static>>,
    /// One for each type of message.
    pub(super) entries: Vec<SlotEntry>,
    /// Empty, with capacity for every case, so that selecting needs no memory.
    pub(super) waiters: Vec<Waiter>,
}

impl Clone for Lists {
    fn clone(&self) -> Self {
        // SAFETY: a `Select` gives its cases fresh slots each time that it selects.
        let duplicate = |case: &Case<'static>| unsafe { case.duplicate() };
        Self {
            cases: self.cases.iter().map(duplicate).collect(),
            entries: self.entries.clone(),
            waiters: Vec::with_capacity(self.cases.len()),
        }
    }
}

#[inline]
pub fn with_scratch<R>(access: impl FnOnce(&Scratch) -> Option<R>) -> Option<R> {
    SCRATCH.get(&Guard::enter()).and_then(access)
}

/// Uninitialised memory.
pub struct Block {
    pub start: NonNull<u8>,
    layout: Layout,
}

impl Block {
    /// The goroutine's spare block if `wanted` fits in it, or else a larger one.
    #[inline]
    pub fn take(wanted: Layout) -> Self {
        match with_scratch(|scratch| scratch.block.take()) {
            Some(block)
                if block.layout.size() >= wanted.size()
                    && block.layout.align() >= wanted.align() =>
            {
                block
            }
            other => Self::new(
                wanted,
                other.map_or(Layout::new::<usize>(), |block| block.layout),
            ),
        }
    }

    #[cold]
    fn new(wanted: Layout, least: Layout) -> Self {
        let (size, align) = (
            wanted.size().max(least.size()).max(1),
            wanted.align().max(least.align()),
        );
        let layout = Layout::from_size_align(size, align).expect("the messages fit in memory");
        // SAFETY: the size is not zero.
        let start =
            NonNull::new(unsafe { alloc(layout) }).unwrap_or_else(|| handle_alloc_error(layout));
        Self { start, layout }
    }

    /// Makes it the goroutine's spare block.
    #[inline]
    pub fn recycle(self) {
        with_scratch(|scratch| scratch.block.replace(Some(self)));
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it so.
        unsafe { dealloc(self.start.as_ptr(), self.layout) };
    }
}
