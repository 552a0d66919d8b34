//! Getting goroutines their stacks.
//!
//! Unless it has a [`Reserved`] one, a goroutine gets a stack only when it first runs. The one that it
//! leaves is kept warm for the core's next. A kept stack is suspended at the start of
//! `lifecycle::run_goroutines`, so it is resumed like any other and `vm` may pack it like any other.

use core::cell::Cell;
use core::mem::ManuallyDrop;
use core::sync::atomic::{AtomicUsize, Ordering::*};
use core::time::Duration;

use super::g::GPtr;
use super::m::M;
use super::priority::Priority;
use super::{clock, lifecycle, park};
use crate::arch::switch::Context;
use crate::cpu::Guard;
use crate::vm::{DEFAULT_STACK_LIMIT, MAX_STACK_LIMIT, OutOfMemory, PAGE, Stack};

const KEPT: usize = 32;

static DEFAULT_LIMIT: AtomicUsize = AtomicUsize::new(DEFAULT_STACK_LIMIT);

/// Sets the limit of stacks that have yet to be bound, and returns the old one.
#[track_caller]
pub fn set_default_limit(bytes: usize) -> usize {
    assert!(
        bytes <= MAX_STACK_LIMIT,
        "a stack cannot be larger than 1 GiB"
    );
    DEFAULT_LIMIT.swap(bytes.next_multiple_of(PAGE).max(PAGE), Relaxed)
}

#[inline(always)]
pub fn default_limit() -> usize {
    DEFAULT_LIMIT.load(Relaxed)
}

/// Whether the stack that a goroutine leaves is as good as new.
#[inline(always)]
pub(super) fn is_reusable(stack: &Stack) -> bool {
    stack.is_minimal() && stack.limit() == default_limit()
}

/// Makes an ordinary stack, suspended at the start of `lifecycle::run_goroutines`.
#[inline]
pub(super) fn create() -> Result<&'static Stack, OutOfMemory> {
    Stack::new(0, default_limit())
        .inspect(|stack| suspend_at(stack, stack.top(), lifecycle::run_goroutines))
}

#[inline(always)]
fn suspend_at(new_stack: &Stack, start: usize, entry: extern "C" fn() -> !) {
    let context = start - size_of::<Context>();
    // SAFETY: the stack is new or has just been claimed, so its top page is mapped and unused.
    unsafe {
        core::ptr::with_exposed_provenance_mut::<Context>(context).write(Context::starting(entry));
        new_stack.set_idle(context);
    }
}

/// A stack that is made before its goroutine, while failure can still be reported.
///
/// It is not packed before its first run. Empty, it would pack to nearly nothing, and more
/// goroutines would be accepted than there is memory for once they have started.
pub struct Reserved(&'static Stack);

/// How many reserved stacks have yet to run.
static UNSTARTED: AtomicUsize = AtomicUsize::new(0);

impl Reserved {
    pub fn new(min_size: usize, limit: Option<usize>) -> Result<Self, OutOfMemory> {
        let limit = limit.unwrap_or_else(default_limit);
        // One that is packed could not be had without memory.
        let suits = |stack: &Stack| min_size <= PAGE && stack.limit() == limit && stack.try_claim();
        let warm = M::current(&Guard::enter()).warm_stacks.take_if(suits);
        let stack = warm.map_or_else(|| Self::fresh(min_size, limit), Ok)?;
        stack.keep_resident(true);
        // Lower than a warm stack's context, or a packer that saw the word before it was claimed
        // would find it unchanged.
        suspend_at(stack, stack.top() - align_of::<Context>(), start_reserved);
        UNSTARTED.fetch_add(1, Relaxed);
        Ok(Self(stack))
    }

    fn fresh(min_size: usize, limit: usize) -> Result<&'static Stack, OutOfMemory> {
        // The stacks reserved before can be packed as soon as they have had a turn.
        let mut naps = [1, 2, 4, 8, 16, 32].into_iter().map(Duration::from_millis);
        loop {
            // Read first: another core may start them all after the search has passed them over.
            let more_to_pack = UNSTARTED.load(Acquire) != 0;
            let stack = Stack::try_new(min_size, limit);
            let worth_waiting = stack.is_err() && more_to_pack && !Guard::enter().is_nested();
            match naps.next().filter(|_| worth_waiting) {
                Some(nap) => park::sleep(clock::after(nap), false),
                None => return stack,
            }
        }
    }

    pub(super) fn bind(self, g: GPtr) {
        g.set_stack(ManuallyDrop::new(self).0);
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        UNSTARTED.fetch_sub(1, Relaxed);
        discard(self.0);
    }
}

extern "C" fn start_reserved() -> ! {
    let g = GPtr::running();
    let urgent = g
        .extras()
        .is_some_and(|extras| extras.priority > Priority::Normal);
    // SAFETY: the goroutine is running.
    unsafe { g.own_stack() }.keep_resident(urgent);
    UNSTARTED.fetch_sub(1, Release);
    lifecycle::run_goroutines()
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
            let stack = self.take_if(|_| true)?;
            if stack.limit() == default_limit() {
                return Some(stack);
            }
            discard(stack);
        }
    }

    /// Takes the stack that was kept last, if it `suits`.
    #[inline(always)]
    fn take_if(&self, suits: impl FnOnce(&Stack) -> bool) -> Option<&'static Stack> {
        let last = self.len.get().wrapping_sub(1);
        let stack = self.stacks.get(last)?.get().filter(|stack| suits(stack))?;
        self.len.set(last);
        Some(stack)
    }

    /// Keeps the stack in use, which the core is about to suspend, if there is room.
    #[inline(always)]
    pub fn keep(&self, stack: &'static Stack) -> bool {
        let len = self.len.get();
        let Some(place) = self.stacks.get(len) else {
            return false;
        };
        place.set(Some(stack));
        self.len.set(len + 1);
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
#[inline(never)]
fn discard(stack: &'static Stack) {
    stack.claim();
    // SAFETY: no goroutine has it, and it has been claimed.
    unsafe { stack.destroy() };
}
