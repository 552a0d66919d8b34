//! The timer in each descriptor, which ends a sleep or a wait with a deadline.
//!
//! It is a raw timer because only its own goroutine starts and cancels it, and so it needs neither
//! the lock nor the space of a typed one.

use core::ptr::NonNull;

use super::storage::{owner_of, timer_of};
use crate::cpu::{Guard, GuardToken};
use crate::sched::{self, GPtr, WaitReason, Waiting};
use crate::timer::{self, RawTimer, TimerOps};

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
    const OPS: TimerOps = TimerOps {
        expire: |timer, guard, _| {
            // SAFETY: a sleeper has no other waker, and gave its `Waiting` up to this timer.
            sched::ready_from_timer(guard, unsafe { Waiting::from_raw(owner_of(timer)) });
            None
        },
        has_waiters: |_, _| false,
    };
    let mut guard = Guard::enter();
    // SAFETY: it parks at once, and only the timer's expiry wakes it.
    unsafe {
        sched::prepare_park(&guard, WaitReason::Sleep).into_raw();
        start(guard.token(), deadline, foreground, &OPS);
        sched::park(&mut guard);
    }
}

/// Starts the running goroutine's timer.
///
/// # Safety
/// The goroutine has begun a wait, which ends only once the timer has expired or been cancelled.
#[inline(never)]
pub(super) unsafe fn start(
    token: GuardToken,
    deadline: u64,
    foreground: bool,
    ops: &'static TimerOps,
) -> NonNull<RawTimer> {
    let guard = &token.guard();
    // SAFETY: the caller's promise, which held for the last wait too, so the timer is not pending.
    unsafe {
        let timer = timer_of(GPtr::current(guard));
        timer.write(RawTimer::new(ops, foreground));
        timer::start_raw(guard, timer, deadline);
        timer
    }
}
