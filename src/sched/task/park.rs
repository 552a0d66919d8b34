//! Parking the running goroutine (Go's `gopark`).
//!
//! A goroutine calls [`prepare_park`], leaves the result where its waker will find it, and calls
//! [`park`], all under one guard. `wait` builds the safe interfaces on that. A debug build inlines
//! `park` no further than the public operation, which keeps it small and quick to compile.
//!
//! A goroutine can also be *awake* in a wait: it runs although its waker has yet to come. A large
//! select joins its queues in that state, a step at a time. And a change of priority *interrupts* a
//! goroutine that holds a lock, which then moves its own timer and its own place in a queue.
//!
//! ```text
//!                                interrupt
//!  allow_interrupt             ────────────▶           set_awake
//! ────────────────▶ interruptible          awake ◀───────────────
//!                         │    ◀────────────  │
//!                   ready │      park_awake   │ ready
//!                         ▼                   ▼
//!                      queued          the wait is over
//! ```

use super::attrs::Priority;
use super::g::G;
use super::ready::{interrupt, ready_slow};
use super::reason::WaitReason;
use super::state::{GPtr, Waiting};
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
    // SAFETY: the caller's promise.
    unsafe { pick_and_set_up(guard.token()).switch(guard) };
}

/// [`park`] for a goroutine that has often just woken the one that it waits for, as on a channel. The
/// case of run-next is inline.
///
/// # Safety
/// As for `park`.
#[inline(always)]
pub unsafe fn park_for_peer(guard: &mut Guard) {
    // SAFETY: the caller's promise.
    unsafe {
        let next = match pick::run_next(guard) {
            Some(g) => Next::from(g).set_up(guard),
            None => pick_and_set_up(guard.token()),
        };
        next.switch(guard);
    }
}

/// # Safety
/// As for [`park`].
#[inline(never)]
unsafe fn pick_and_set_up(token: GuardToken) -> Next {
    let guard = &token.guard();
    // SAFETY: `park` has the outermost guard exclusively, so no `OwnedP` exists.
    unsafe { pick::next(guard, || {}).set_up_inline(guard) }
}

/// Lets a change of priority interrupt the wait that the running goroutine has prepared at `priority`.
///
/// # Safety
/// The goroutine has not yet left its [`Waiting`] for a waker. After [`park`] it does not leave the
/// wait while it [is awake](super::attrs::SchedAttrs::is_awake).
#[inline]
pub unsafe fn allow_interrupt(guard: &Guard, priority: Priority) {
    if G::current(guard).attrs.set_interruptible() != priority {
        // SAFETY: it is running.
        unsafe { interrupt(guard, GPtr::current(guard), priority) };
    }
}

/// Parks a goroutine that is awake in a wait at `priority`, until that is ended or interrupted.
///
/// # Safety
/// As for [`allow_interrupt`], after the call.
#[inline(never)]
pub unsafe fn park_awake(guard: &mut Guard, reason: WaitReason, priority: Priority) {
    // SAFETY: it parks at once. Its `Waiting` is the waker's already, unless that has come and gone.
    unsafe {
        let g = prepare_park(guard, reason);
        match g.attrs.set_interruptible_if_awake() {
            None => ready_slow(guard.token(), g),
            Some(now) if now != priority => _ = interrupt(guard, g.into_raw(), priority),
            Some(_) => _ = g.into_raw(),
        }
        park(guard);
    }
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
