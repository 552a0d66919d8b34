//! Switching this core to another goroutine (Go's `execute`).
//!
//! The switch is inlined into its caller, so that the compiler saves only the registers that are
//! live there. Choosing whom to switch to is not inlined.

use core::ptr::NonNull;

use super::g::G;
use super::stacks;
use super::state::{GPtr, Runnable};
use crate::arch::switch::switch;
use crate::cpu::{Cause, Guard, GuardToken, die};
use crate::sched::m::ThisM;
use crate::sched::policy::blocking;

/// What this core is about to switch to: a goroutine that it owns, or its G0, which runs `schedule`.
/// They are one type so that the fast path needs no branch between them.
#[must_use = "the goroutine would never run again"]
pub struct Next(GPtr);

impl From<Runnable> for Next {
    #[inline(always)]
    fn from(g: Runnable) -> Self {
        Self(g.into_raw())
    }
}

impl Next {
    #[inline(always)]
    pub fn g0(m: &ThisM) -> Self {
        Self(GPtr(NonNull::from_ref(&m.g0)))
    }

    #[inline(always)]
    pub fn g(&self) -> &G {
        // SAFETY: it is a G0, which is static, or was a `Runnable`.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    pub fn into_raw(self) -> GPtr {
        self.0
    }

    /// Gives a new goroutine a stack, or hands off the P for one that is inside `blocking`.
    ///
    /// # Safety
    /// No [`OwnedP`](crate::sched::p::OwnedP) from before the call is used after it.
    #[inline(always)]
    pub unsafe fn set_up(self, guard: &Guard) -> Self {
        if self.g().needs_setup() {
            // SAFETY: the caller's promise.
            unsafe { self.set_up_slow(guard.token()) }
        } else {
            self
        }
    }

    /// Like [`set_up`](Self::set_up), with the common case inlined: a parent that waits for the
    /// child it has just spawned.
    ///
    /// # Safety
    /// As for `set_up`.
    #[inline(always)]
    pub unsafe fn set_up_inline(self, guard: &Guard) -> Self {
        if !self.g().needs_setup() || self.take_cached_stack(guard) {
            return self;
        }
        // SAFETY: the caller's promise.
        unsafe { self.set_up_uncached(guard.token()) }
    }

    /// # Safety
    /// As for [`set_up`](Self::set_up).
    #[inline(never)]
    unsafe fn set_up_slow(self, token: GuardToken) -> Self {
        // SAFETY: the caller's promise.
        unsafe { self.set_up_inline(&token.guard()) }
    }

    /// # Safety
    /// As for [`set_up`](Self::set_up).
    #[inline(never)]
    unsafe fn set_up_uncached(self, token: GuardToken) -> Self {
        let (guard, g) = (&token.guard(), self.g());
        if g.is_blocking() {
            // SAFETY: the caller's promise.
            unsafe { blocking::handoff_p_for(token, g) };
        } else {
            let create = || stacks::create().unwrap_or_else(|_| die(Cause::NoMemoryForGoroutine));
            let stack = ThisM::get(guard).stack_cache.take().unwrap_or_else(create);
            // SAFETY: it needs setup and is not blocking, so it has not run. Nobody else has the stack.
            unsafe { g.set_stack(stack) };
        }
        self
    }

    /// Sets up a goroutine that needs it, if a stack is all that it needs and this core has one.
    #[inline(always)]
    fn take_cached_stack(&self, guard: &Guard) -> bool {
        let stack = (!self.g().is_blocking()).then(|| ThisM::get(guard).stack_cache.take_default());
        // SAFETY: as in `set_up_uncached`; the cache has given up the stack.
        let give = |stack| unsafe { self.g().set_stack(stack) };
        stack.flatten().map(give).is_some()
    }

    /// Switches, and returns when the running goroutine is resumed, perhaps on another core.
    ///
    /// # Safety
    /// `guard` is the outermost, so nothing else masks interrupts. The running goroutine has given up
    /// its ownership, and `self` has been set up.
    #[inline(always)]
    pub unsafe fn switch(self, guard: &mut Guard) {
        guard.debug_assert_only();
        // SAFETY: the caller's promise; both therefore have state words.
        unsafe {
            let own_word = G::current(guard).stack_word();
            guard.resume(switch(own_word, self.0.task(), self.g().stack_word()));
        }
    }
}
