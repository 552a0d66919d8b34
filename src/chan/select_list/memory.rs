//! The memory of a `Select`, which each goroutine keeps from one to the next.

use alloc::alloc::{alloc, dealloc, handle_alloc_error};
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::alloc::Layout;
use core::cell::Cell;
use core::ptr::NonNull;

use super::Place;
use crate::chan::select::Case;
use crate::cpu::Guard;
use crate::sched::GPtr;

#[derive(Default)]
pub struct Spare {
    /// Emptied.
    pub lists: Cell<Option<Box<Lists>>>,
    pub block: Cell<Option<Block>>,
}

#[derive(Default)]
pub struct Lists {
    /// They borrow for as long as their `Select` does.
    pub cases: Vec<Case<'static>>,
    /// One for each type of message.
    pub places: Vec<Place>,
}

impl Clone for Lists {
    fn clone(&self) -> Self {
        Self {
            cases: self.cases.iter().map(Case::duplicate).collect(),
            places: self.places.clone(),
        }
    }
}

/// The guard keeps out a handler, which would use the store of the goroutine that it interrupted.
#[inline]
pub fn with_spare<R>(access: impl FnOnce(&Spare) -> R) -> R {
    let guard = Guard::enter();
    let g = GPtr::current(&guard);
    let memory = g
        .extras_or_default()
        .select_memory
        .get_or_init(|| Box::<Spare>::default());
    debug_assert!(memory.is::<Spare>());
    // SAFETY: nothing else is kept there.
    access(unsafe { NonNull::from_ref(&**memory).cast().as_ref() })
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
        match with_spare(|spare| spare.block.take()) {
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
            wanted.size().max(least.size()),
            wanted.align().max(least.align()),
        );
        let layout = Layout::from_size_align(size, align).expect("the messages fit in memory");
        // SAFETY: `least` is never empty.
        let start =
            NonNull::new(unsafe { alloc(layout) }).unwrap_or_else(|| handle_alloc_error(layout));
        Self { start, layout }
    }

    #[inline]
    pub fn give_back(self) {
        with_spare(|spare| spare.block.set(Some(self)));
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it so.
        unsafe { dealloc(self.start.as_ptr(), self.layout) };
    }
}
