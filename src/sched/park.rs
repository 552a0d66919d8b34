//! Stopping the running goroutine: to wait, to sleep, or to let others run.
//!
//! To wait, a goroutine calls [`prepare`], publishes itself to its wakers, and calls [`park`], all
//! under one guard. The switch is inlined into the caller, so that the compiler saves only the
//! registers that are live there; choosing whom to switch to is not. A debug build inlines
//! no further than the public operation, which keeps it small and quick to compile.

use core::ptr::NonNull;
use core::sync::atomic::Ordering::*;

use super::attention::TRACE;
use super::contest::{start_timer, timer_owner};
use super::g::GPtr;
use super::m::M;
use super::observe::{self, Stop};
use super::p::Held;
use super::pick::{self, Quick};
use super::ready::ready_by_timer;
use super::{Timer, WaitReason, lifecycle, preempt};
use crate::arch::switch::switch;
use crate::cpu::{Guard, Guarded, fatal};

/// Marks the running goroutine as waiting, and returns it for its wakers to find.
#[inline(always)]
pub fn prepare(guard: &Guard, reason: WaitReason) -> GPtr {
    if guard.is_nested() {
        cannot_block(guard.proof(), reason.text());
    }
    let g = GPtr::current(guard);
    g.mark_waiting(reason);
    if M::current(guard).attention.has(TRACE) {
        observe::parking(guard.proof(), reason);
    }
    g
}

#[cold]
#[inline(never)]
fn cannot_block(proof: Guarded, operation: &str) -> ! {
    if proof.guard().core().in_handler.load(Relaxed) {
        fatal!("blocking operation ({operation}) in an interrupt handler");
    }
    fatal!("blocking operation ({operation}) in a critical section");
}

/// Runs other goroutines until this one has been made ready. It may then be on another core.
#[inline(always)]
pub fn park(guard: &mut Guard) {
    switch_to(guard, successor(guard.proof()));
}

#[inline(never)]
fn successor(proof: Guarded) -> GPtr {
    let guard = &proof.guard();
    let next = pick::next(guard);
    // A parent that waits for the child it has just spawned is common enough to be quick.
    if next.needs_setup.get() && lifecycle::bind_warm_stack(guard, next) {
        return next;
    }
    lifecycle::set_up(guard, next)
}

/// Switches to `next`, which this core has taken and set up, or to the scheduler if it is G0.
#[inline(always)]
pub(super) fn switch_to(guard: &mut Guard, next: GPtr) {
    // SAFETY: the outermost guard is held, so nothing else masks interrupts. Both have stacks, and
    // this core is the holder of both.
    unsafe {
        let own_word = GPtr::current(guard).stack_word();
        guard.resume(switch(own_word, next.task(), next.stack_word()));
    }
}

/// Lets the other runnable goroutines have a turn, like Go's `runtime.Gosched`.
///
/// Nothing needs this to make progress, since goroutines are preempted.
#[cfg_attr(debug_assertions, inline(never))]
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn yield_now() {
    let mut guard = Guard::enter();
    if guard.is_nested() {
        cannot_block(guard.proof(), "yield");
    }
    if let Some(next) = step_aside(&guard) {
        switch_to(&mut guard, next);
    }
}

#[inline(always)]
fn step_aside(guard: &Guard) -> Option<GPtr> {
    let g = GPtr::current(guard);
    let mut poll = false;
    if let Some(held) = Held::unless(guard, u32::MAX).filter(|_| g.route.is_plain()) {
        match pick::quickly(held) {
            Quick::Found(next) => {
                held.push(g);
                return Some(lifecycle::set_up(guard, next));
            }
            Quick::Poll => poll = true,
            Quick::Nothing => {}
        }
    }
    preempt::give_way(guard.proof(), Stop::Yield, poll)
}

/// Parks until `deadline`. A `background` sleep is the runtime's own, and hides no deadlock.
#[cfg_attr(debug_assertions, inline(never))]
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn sleep(deadline: u64, background: bool) {
    let mut guard = Guard::enter();
    prepare(&guard, WaitReason::Sleep);
    start_timer(guard.proof(), deadline, background, end_sleep);
    park(&mut guard);
}

/// A sleeper has no other waker to compete with.
unsafe fn end_sleep(timer: NonNull<Timer>, guard: &Guard, _now: u64) -> Option<u64> {
    // SAFETY: only `sleep` uses this function, with `start_timer`.
    ready_by_timer(guard, unsafe { timer_owner(timer) });
    None
}
