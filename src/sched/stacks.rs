//! Each core's warm stacks.
//!
//! A goroutine gets a stack only when it first runs, and the one that it leaves is kept for the
//! next. A kept stack is suspended inside `lifecycle::run_goroutines`, so it is resumed like any
//! other and `vm` may pack it like any other.

use core::cell::Cell;
use core::sync::atomic::{AtomicUsize, Ordering::*};

use super::g::G;
use super::lifecycle;
use super::priority::Priority;
use crate::arch::on_system_stack;
use crate::arch::switch::Context;
use crate::vm::{DEFAULT_STACK_LIMIT, OutOfMemory, Stack};

const KEPT: usize = 32;
const FIRST_SIZE: usize = 4096;

static DEFAULT_LIMIT: AtomicUsize = AtomicUsize::new(DEFAULT_STACK_LIMIT);

/// Sets the limit of stacks that have yet to be bound, and returns the old one.
pub fn set_default_limit(bytes: usize) -> usize {
    DEFAULT_LIMIT.swap(bytes.next_multiple_of(FIRST_SIZE).max(FIRST_SIZE), Relaxed)
}

#[inline(always)]
pub fn default_limit() -> usize {
    DEFAULT_LIMIT.load(Relaxed)
}

/// Whether `g` needs nothing special of its stack.
#[inline(always)]
pub(super) fn wants_ordinary(g: &G) -> bool {
    g.extras().is_none_or(|extras| {
        extras.min_stack <= FIRST_SIZE
            && extras.max_stack.is_none()
            && extras.priority == Priority::Normal
    })
}

/// Whether the stack that `g` leaves is as good as new.
#[inline(always)]
pub(super) fn is_reusable(g: &G, stack: &Stack) -> bool {
    stack.peak_size() == FIRST_SIZE && stack.limit() == default_limit() && wants_ordinary(g)
}

/// Makes a stack for `g`, suspended at the start of `lifecycle::run_goroutines`.
#[inline]
pub(super) fn create(
    g: &G,
    new: impl FnOnce(usize, usize) -> Result<&'static Stack, OutOfMemory>,
) -> Result<&'static Stack, OutOfMemory> {
    let (size, limit) = g
        .extras()
        .map_or((0, None), |extras| (extras.min_stack, extras.max_stack));
    let stack = new(
        size.max(FIRST_SIZE),
        limit.unwrap_or_else(|| default_limit().max(size)),
    )?;
    if g.extras()
        .is_some_and(|extras| extras.priority > Priority::Normal)
    {
        stack.keep_resident(true);
    }
    let context = stack.top() - size_of::<Context>();
    // SAFETY: the top page of a new stack is mapped, and nobody else knows of it.
    unsafe {
        core::ptr::with_exposed_provenance_mut::<Context>(context)
            .write(Context::starting(lifecycle::run_goroutines));
    }
    stack.state().store(context, Release);
    Ok(stack)
}

/// Only its own core touches it.
pub(super) struct WarmStacks {
    len: Cell<usize>,
    /// The stack that the core has just left for good.
    abandoned: Cell<Option<&'static Stack>>,
    stacks: [Cell<Option<&'static Stack>>; KEPT],
}

impl WarmStacks {
    pub const fn new() -> Self {
        Self {
            len: Cell::new(0),
            abandoned: Cell::new(None),
            stacks: [const { Cell::new(None) }; KEPT],
        }
    }

    #[inline(always)]
    pub fn take(&self) -> Option<&'static Stack> {
        loop {
            let last = self.len.get().wrapping_sub(1);
            let stack = self.stacks.get(last)?.get()?;
            self.len.set(last);
            if stack.limit() == default_limit() {
                return Some(stack);
            }
            discard(stack);
        }
    }

    /// Keeps the stack in use, which the core is about to suspend, if there is room.
    #[inline(always)]
    pub fn keep(&self, stack: &'static Stack) -> bool {
        let Some(place) = self.stacks.get(self.len.get()) else {
            return false;
        };
        place.set(Some(stack));
        self.len.set(self.len.get() + 1);
        true
    }

    /// # Safety
    /// The stack's goroutine has finished, and the core goes straight to the scheduler.
    pub unsafe fn abandon(&self, stack: &'static Stack) {
        self.abandoned.set(Some(stack));
    }

    #[inline]
    pub fn destroy_abandoned(&self) {
        if let Some(stack) = self.abandoned.take() {
            // SAFETY: the promise made to `abandon`; only the scheduler calls this.
            unsafe { stack.destroy() };
        }
    }
}

#[cold]
fn discard(stack: &'static Stack) {
    on_system_stack(|| {
        stack.claim();
        // SAFETY: it was kept, so no goroutine has it, and it has been claimed.
        unsafe { stack.destroy() };
    });
}
