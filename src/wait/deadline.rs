//! The timer in each descriptor, which ends a sleep or a wait with a deadline.
//!
//! It is a raw timer because only its own goroutine starts and cancels it, and so it needs neither
//! the lock nor the space of a typed one.

use core::mem::offset_of;
use core::ptr::NonNull;

use crate::cpu::{Guard, GuardToken};
use crate::sched::{self, G, GPtr, WaitReason, Waiting};
use crate::timer::{self, RawTimer, TimerOps};

const OFFSET: usize = offset_of!(G, wait_storage.timer);

/// Parks until `deadline` (Go's `timeSleep`).
#[inline(always)]
pub fn sleep(deadline: u64) {
    sleep_as(deadline, false);
}

/// Like [`sleep`], but ignored by deadlock detection.
#[inline(always)]
pub fn sleep_in_background(deadline: u64) {
    sleep_as(deadline, true);
}

#[cfg_attr(debug_assertions, inline(never))]
#[cfg_attr(not(debug_assertions), inline(always))]
fn sleep_as(deadline: u64, background: bool) {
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
        start(guard.token(), deadline, background, &OPS);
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
    background: bool,
    ops: &'static TimerOps,
) -> NonNull<RawTimer> {
    let guard = &token.guard();
    // SAFETY: the field lies inside the descriptor, and the caller's promise held for the last wait too.
    unsafe {
        let timer = GPtr::current(guard).0.byte_add(OFFSET).cast::<RawTimer>();
        timer.write(RawTimer::new(ops, background));
        timer::start_raw(guard, timer, deadline);
        timer
    }
}

/// # Safety
/// The timer came from [`start`].
#[inline(always)]
pub(super) unsafe fn owner_of(timer: NonNull<RawTimer>) -> GPtr {
    // SAFETY: the caller's promise.
    GPtr(unsafe { timer.byte_sub(OFFSET).cast() })
}
