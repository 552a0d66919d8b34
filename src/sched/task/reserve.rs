//! Allocating all that a `Builder`'s goroutine needs, while failure can still be reported.

use alloc::alloc::{alloc, dealloc};
use alloc::boxed::Box;
use alloc::string::String;
use core::alloc::Layout;
use core::mem::ManuallyDrop;
use core::ptr::NonNull;
use core::time::Duration;

use super::attrs::Priority;
use super::g::Extras;
use super::stacks::ReservedStack;
use crate::cpu::Guard;
use crate::heap;
use crate::vm::{AllocPriority, OutOfMemory};

/// A `Builder`'s settings.
pub struct SpawnOptions {
    pub name: Option<String>,
    pub min_stack: usize,
    pub max_stack: Option<usize>,
    pub core: Option<usize>,
    pub priority: Priority,
    /// Parks the caller. Timers are built on the scheduler, so it is passed in.
    pub sleep: fn(Duration),
}

/// The memory of a goroutine that has yet to be started.
pub(super) struct Reservation {
    pub task: Block,
    pub extras: Option<Box<Extras>>,
    pub stack: ReservedStack,
}

impl SpawnOptions {
    /// Allocates for a task of `layout`. If memory is short, it waits for earlier goroutines to start,
    /// since their stacks can then be packed.
    #[inline(never)]
    pub(super) fn reserve(mut self, layout: Layout) -> Result<Reservation, OutOfMemory> {
        let mut delays = [1, 2, 4, 8, 16, 32].into_iter().map(Duration::from_millis);
        loop {
            // Read first: another core may start them all after reclaim has passed them over.
            let may_succeed_later = ReservedStack::any_unstarted();
            match self.try_reserve(layout) {
                Err(OutOfMemory) if may_succeed_later && !Guard::enter().is_nested() => {
                    (self.sleep)(delays.next().ok_or(OutOfMemory)?);
                }
                result => return result,
            }
        }
    }

    /// Takes the name only if it succeeds.
    #[inline(always)]
    fn try_reserve(&mut self, layout: Layout) -> Result<Reservation, OutOfMemory> {
        let (task, mut extras) = (Block::new(layout)?, None);
        if self.name.is_some() || self.core.is_some() || self.priority != Priority::Normal {
            let new = Extras {
                core: self.core,
                base_priority: self.priority,
                ..Extras::default()
            };
            extras = Some(heap::try_box(new, AllocPriority::Program).or(Err(OutOfMemory))?);
        }
        let stack = ReservedStack::new(self.min_stack, self.max_stack)?;
        if let Some(extras) = &mut extras {
            extras.name = self.name.take();
        }
        Ok(Reservation {
            task,
            extras,
            stack,
        })
    }
}

/// Uninitialised memory from the global allocator: `Box::try_new_uninit`, which stable Rust lacks.
pub(super) struct Block(NonNull<u8>, Layout);

impl Block {
    #[inline(always)]
    pub fn new(layout: Layout) -> Result<Self, OutOfMemory> {
        assert!(layout.size() > 0);
        // SAFETY: the layout is not empty.
        let start = NonNull::new(unsafe { alloc(layout) }).ok_or(OutOfMemory)?;
        Ok(Self(start, layout))
    }

    #[inline(always)]
    pub fn into_raw(self) -> NonNull<u8> {
        ManuallyDrop::new(self).0
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { dealloc(self.0.as_ptr(), self.1) };
    }
}
