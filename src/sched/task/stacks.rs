//! Getting goroutines their stacks (Go's `stackalloc` and stack cache).
//!
//! Unless it has a [`ReservedStack`], a goroutine gets a stack only when it first runs. The one that
//! it leaves goes in the core's [`StackCache`]. A cached stack is suspended at the start of
//! `exit::run_goroutines`, so it is resumed like any other and `vm` may pack it like any other.

use core::cell::Cell;
use core::mem::ManuallyDrop;

use super::attrs::Priority;
use super::exit::run_goroutines;
use super::state::CurrentG;
use crate::arch::switch::Context;
use crate::cpu::Guard;
use crate::cpu::atomic::{AtomicUsize, Ordering::*};
use crate::sched::m::ThisM;
use crate::vm::{DEFAULT_STACK_LIMIT, MAX_STACK_LIMIT, OutOfMemory, PAGE, Stack};

const CACHE_CAPACITY: usize = 32;

static DEFAULT_LIMIT: AtomicUsize = AtomicUsize::new(DEFAULT_STACK_LIMIT);

/// Sets the stack limit of goroutines that have no stack yet, and returns the old one.
#[track_caller]
pub fn set_default_stack_limit(bytes: usize) -> usize {
    assert!(
        bytes <= MAX_STACK_LIMIT,
        "a stack cannot be larger than 1 GiB"
    );
    DEFAULT_LIMIT.swap(bytes.next_multiple_of(PAGE).max(PAGE), Relaxed)
}

#[inline(always)]
fn default_limit() -> usize {
    DEFAULT_LIMIT.load(Relaxed)
}

/// Whether the stack that a goroutine leaves is as good as new.
#[inline(always)]
pub(super) fn is_reusable(stack: &Stack) -> bool {
    stack.is_minimal() && stack.limit() == default_limit()
}

/// Makes an ordinary stack, suspended at the start of `run_goroutines`.
#[inline]
pub(super) fn create() -> Result<&'static Stack, OutOfMemory> {
    let stack = Stack::new(0, default_limit())?;
    // SAFETY: it is new.
    unsafe { suspend_at(stack, stack.top(), run_goroutines) };
    Ok(stack)
}

/// Leaves `stack` so that resuming it calls `entry`, with the stack pointer at `start`.
///
/// # Safety
/// The stack is new or has just been claimed, and no goroutine has it. `start` is aligned, and near
/// its top.
#[inline(always)]
unsafe fn suspend_at(stack: &Stack, start: usize, entry: unsafe extern "C" fn() -> !) {
    let context = start - size_of::<Context>();
    // SAFETY: the caller's promise; such a stack's top page is mapped and unused.
    unsafe {
        core::ptr::with_exposed_provenance_mut::<Context>(context).write(Context::starting(entry));
        stack.set_idle(context);
    }
}

/// A stack that is made before its goroutine, while failure can still be reported.
///
/// It is not packed before its first run. Empty, it would pack to nearly nothing, and more
/// goroutines would be accepted than there is memory for once they have started.
pub struct ReservedStack(&'static Stack);

/// How many reserved stacks have yet to run.
static UNSTARTED: AtomicUsize = AtomicUsize::new(0);

impl ReservedStack {
    #[inline(always)]
    pub fn new(min_size: usize, limit: Option<usize>) -> Result<Self, OutOfMemory> {
        let limit = limit.unwrap_or_else(default_limit);
        // `try_claim` refuses a packed stack, since unpacking it could fail.
        let suits = |stack: &Stack| min_size <= PAGE && stack.limit() == limit && stack.try_claim();
        let cached = ThisM::get(&Guard::enter()).stack_cache.take_if(suits);
        let stack = cached.map_or_else(|| Stack::try_new(min_size, limit), Ok)?;
        stack.keep_resident(true);
        // Lower than a cached stack's context, or a packer that read the state word before it was
        // claimed would find it unchanged.
        let start = stack.top() - align_of::<Context>();
        // SAFETY: it is new, or was claimed just now.
        unsafe { suspend_at(stack, start, start_reserved) };
        UNSTARTED.fetch_add(1, Relaxed);
        Ok(Self(stack))
    }

    /// Whether any have yet to run. After that they can be packed.
    pub fn any_unstarted() -> bool {
        UNSTARTED.load(Acquire) != 0
    }

    pub(super) fn into_inner(self) -> &'static Stack {
        ManuallyDrop::new(self).0
    }
}

impl Drop for ReservedStack {
    fn drop(&mut self) {
        UNSTARTED.fetch_sub(1, Relaxed);
        // SAFETY: no goroutine was given it.
        unsafe { discard(self.0) };
    }
}

/// # Safety
/// As for [`run_goroutines`].
unsafe extern "C" fn start_reserved() -> ! {
    // SAFETY: the goroutine is running, so it is alive and has a stack; and the caller's promise.
    unsafe {
        let g = CurrentG::get().ptr().as_ref();
        // An urgent goroutine must not wait for its stack to be unpacked.
        let is_urgent = g.base_priority() > Priority::Normal;
        g.own_stack().keep_resident(is_urgent);
        UNSTARTED.fetch_sub(1, Release);
        run_goroutines()
    }
}

/// One core's spare stacks.
pub struct StackCache {
    len: Cell<usize>,
    /// A stack that the core has just left for good.
    to_destroy: Cell<Option<&'static Stack>>,
    stacks: [Cell<Option<&'static Stack>>; CACHE_CAPACITY],
}

impl StackCache {
    pub const fn new() -> Self {
        Self {
            len: Cell::new(0),
            to_destroy: Cell::new(None),
            stacks: [const { Cell::new(None) }; CACHE_CAPACITY],
        }
    }

    /// Takes the stack that was put in last, if it has the default limit.
    #[inline(always)]
    pub(super) fn take_default(&self) -> Option<&'static Stack> {
        self.take_if(|stack| stack.limit() == default_limit())
    }

    /// Takes the stack that was put in last, or discards it if it no longer has the default limit.
    #[inline(always)]
    pub(super) fn take(&self) -> Option<&'static Stack> {
        let stack = self.take_if(|_| true)?;
        if stack.limit() == default_limit() {
            return Some(stack);
        }
        // SAFETY: it has just left the cache.
        unsafe { discard(stack) };
        None
    }

    /// Takes the stack that was put in last, if it `suits`.
    #[inline(always)]
    fn take_if(&self, suits: impl FnOnce(&Stack) -> bool) -> Option<&'static Stack> {
        let last = self.len.get().wrapping_sub(1);
        let stack = self.stacks.get(last)?.get().filter(|stack| suits(stack))?;
        self.len.set(last);
        Some(stack)
    }

    /// Caches the stack in use, and returns false if there is no room.
    ///
    /// # Safety
    /// Its goroutine has finished. If this succeeds, the core suspends it at `run_goroutines` before
    /// it releases the guard.
    #[inline(always)]
    pub(super) unsafe fn put(&self, stack: &'static Stack) -> bool {
        let len = self.len.get();
        let Some(place) = self.stacks.get(len) else {
            return false;
        };
        place.set(Some(stack));
        self.len.set(len + 1);
        true
    }

    /// Has the stack in use destroyed once the core is off it.
    ///
    /// # Safety
    /// Its goroutine has finished, and the core goes straight to `schedule`.
    pub(super) unsafe fn destroy_later(&self, stack: &'static Stack) {
        self.to_destroy.set(Some(stack));
    }

    /// Carries out [`destroy_later`](Self::destroy_later).
    #[inline]
    pub fn destroy_pending(&self) {
        if let Some(stack) = self.to_destroy.take() {
            // SAFETY: the promise made to `destroy_later`: the core has left it since.
            unsafe { stack.destroy() };
        }
    }
}

/// # Safety
/// The stack is suspended, and no goroutine or cache has it.
#[cold]
#[inline(never)]
unsafe fn discard(stack: &'static Stack) {
    stack.claim();
    // SAFETY: the caller's promise, and it has been claimed.
    unsafe { stack.destroy() };
}
