//! Parking the running goroutine (Go's `gopark`).
//!
//! A goroutine calls [`prepare_park`], leaves the result where its waker will find it, and calls
//! [`park`], all under one guard. `wait` builds the safe interfaces on that. A debug build inlines
//! `park` no further than the public operation, which keeps it small and quick to compile.

use super::reason::WaitReason;
use super::state::Waiting;
use super::switch::Next;
use crate::cpu::{Guard, GuardToken, fatal};
use crate::sched::m::ThisM;
use crate::sched::pending::Pending;
use crate::sched::policy::pick;
use crate::sched::trace;

/// Marks the running goroutine as waiting, and returns the right to wake it. In a handler or a
/// critical section this is a fatal error.
///
/// # Safety
/// The caller calls [`park`] before it releases `guard` or calls this again.
#[inline(always)]
pub unsafe fn prepare_park(guard: &Guard, reason: WaitReason) -> Waiting {
    if guard.is_nested() {
        cannot_block(guard.token(), reason.text());
    }
    // SAFETY: the caller's promise, and the guard is the outermost.
    let g = unsafe { Waiting::from_current(guard, reason) };
    if ThisM::get(guard).has_pending(Pending::TRACE) {
        trace::go_park(guard.token(), reason);
    }
    g
}

/// Runs other goroutines until this one has been made ready. It may then be on another core.
///
/// # Safety
/// The running goroutine has given up its ownership under `guard`, which is the outermost.
#[inline(always)]
pub unsafe fn park(guard: &mut Guard) {
    #[inline(never)]
    unsafe fn pick_and_set_up(token: GuardToken) -> Next {
        let guard = &token.guard();
        // SAFETY: `park` has the outermost guard exclusively, so no `OwnedP` exists.
        unsafe { pick::next(guard, || {}).set_up_inline(guard) }
    }
    // SAFETY: the caller's promise.
    unsafe { pick_and_set_up(guard.token()).switch(guard) };
}

/// Reports `operation` by code that holds the guard already.
#[cold]
#[inline(never)]
pub fn cannot_block(token: GuardToken, operation: &str) -> ! {
    if token.guard().in_interrupt() {
        fatal!("blocking operation ({operation}) in an interrupt handler");
    }
    fatal!("blocking operation ({operation}) in a critical section");
}
