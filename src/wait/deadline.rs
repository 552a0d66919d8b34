//! The timer in each descriptor, which ends a sleep or a wait with a deadline.
//!
//! It is a raw timer because only its own goroutine starts and cancels it, and so it needs neither
//! the lock nor the space of a typed one.

use core::ptr::NonNull;

use super::claim::{Outcome, TIMED_OUT, Wait, WaitOptions, claim};
use super::storage::{owner_of, timer_of};
use crate::cpu::{Guard, GuardToken};
use crate::sched::{self, G, GPtr, Priority, WaitReason, Waiting};
use crate::timer::{self, Kind, Level, RawTimer};

/// Parks until `deadline` (Go's `timeSleep`).
#[inline(always)]
pub fn sleep(deadline: u64) {
    sleep_as(deadline, true);
}

/// Like [`sleep`], but ignored by deadlock detection.
#[inline(always)]
pub fn sleep_in_background(deadline: u64) {
    sleep_as(deadline, false);
}

#[cfg_attr(debug_assertions, inline(never))]
#[cfg_attr(not(debug_assertions), inline(always))]
fn sleep_as(deadline: u64, foreground: bool) {
    let mut guard = Guard::enter();
    if G::current(&guard).holds_lock() {
        drop(guard);
        return sleep_interruptibly(deadline, foreground);
    }
    let priority = G::current(&guard).attrs.wait_priority();
    // SAFETY: it parks at once, and only the timer's expiry wakes it.
    unsafe {
        sched::prepare_park(&guard, WaitReason::Sleep).into_raw();
        start(guard.token(), deadline, priority, Kind::Sleep, foreground);
        sched::park(&mut guard);
    }
}

/// The sleep of a goroutine that holds a lock. It begins again whenever its priority changes.
#[inline(never)]
fn sleep_interruptibly(deadline: u64, foreground: bool) {
    loop {
        let mut guard = Guard::enter();
        let mut options = WaitOptions::new(&guard, WaitReason::Sleep, Some(deadline));
        options.background = !foreground;
        // SAFETY: it parks at once, and then has been woken or claimed.
        let outcome = unsafe {
            let mut wait = Wait::begin(&guard, options);
            if wait.park(&mut guard) {
                wait.abort(&guard);
            }
            wait.finish(&mut guard)
        };
        if outcome == Outcome::TimedOut {
            return;
        }
    }
}

/// Starts the running goroutine's timer.
///
/// # Safety
/// The goroutine has begun a wait that suits `kind`, and that ends only once the timer has expired or
/// been cancelled.
#[inline(never)]
pub(super) unsafe fn start(
    token: GuardToken,
    deadline: u64,
    priority: Priority,
    kind: Kind,
    foreground: bool,
) {
    let guard = &token.guard();
    // SAFETY: the caller's promise, which held for the last wait too, so the timer is not pending.
    unsafe {
        let timer = timer_of(GPtr::current(guard));
        timer.write(RawTimer::new(kind, foreground));
        timer::start_raw(guard, timer, Level::of(priority), deadline);
    }
}

/// Ends the wait that `timer` is for, unless another waker has. It may return the goroutine, for the
/// caller to wake.
///
/// # Safety
/// It is the timer in a descriptor, and has just left its queue, whose lock is still held.
#[inline(always)]
pub unsafe fn expire(token: GuardToken, timer: NonNull<RawTimer>) -> Option<Waiting> {
    // SAFETY: the caller's promise, so the goroutine is still in the wait. A sleeper has no other
    // waker, and gave its `Waiting` up to this timer.
    unsafe {
        let (kind, g) = (timer.as_ref().kind, owner_of(timer));
        if kind == Kind::Sleep {
            return Some(Waiting::from_raw(g));
        }
        let g = claim(g, TIMED_OUT)?;
        if kind != Kind::Lend {
            return Some(g);
        }
        sched::ready_lender(token, g);
        None
    }
}
