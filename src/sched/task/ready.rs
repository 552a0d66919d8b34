//! Waking a goroutine (Go's `goready`).

use super::attrs::Priority;
use super::g::G;
use super::state::{GPtr, Runnable, Waiting};
use crate::cpu::atomic::{Ordering::SeqCst, fence};
use crate::cpu::{Guard, GuardToken};
use crate::sched::m::ThisM;
use crate::sched::p::OwnedP;
use crate::sched::pending::Pending;
use crate::sched::queue::{Place, enqueue, enqueue_first};
use crate::sched::trace;

/// Makes `g` runnable. An ordinary goroutine goes in this P's run-next. Handlers may call it.
#[inline(always)]
pub fn ready(guard: &Guard, g: Waiting) {
    ready_if(guard, g, |g| g.attrs.is_default());
}

/// [`ready`] for a goroutine that has just been made with the default settings.
#[inline(always)]
pub(super) fn ready_new(guard: &Guard, g: Waiting) {
    ready_if(guard, g, |_| true);
}

#[inline(always)]
fn ready_if(guard: &Guard, g: Waiting, is_ordinary: impl FnOnce(&G) -> bool) {
    match OwnedP::unless_pending(guard, Pending::TRACE | Pending::IN_HANDLER) {
        Some(p) if is_ordinary(&g) => p.put_next(g.into_runnable()),
        _ => ready_slow(guard.token(), g),
    }
}

/// [`ready`] for any goroutine in any context. It must be used for one that holds a lock and is in
/// no interruptible wait, since the fast path could miss a boost.
#[inline(never)]
pub(in crate::sched) fn ready_slow(token: GuardToken, g: Waiting) {
    let guard = &token.guard();
    let m = ThisM::get(guard);
    if can_handoff(guard, m, &g) {
        return m.set_handoff(g.into_runnable());
    }
    let in_handler = guard.in_interrupt() || m.has_pending(Pending::IN_HANDLER);
    ready_to(
        token,
        g,
        if in_handler {
            Place::Woken
        } else {
            Place::RunNext
        },
    );
}

/// [`ready`] for a goroutine whose timer has expired, or whose device has interrupted.
#[inline(always)]
pub fn ready_woken(guard: &Guard, g: Waiting) {
    let m = ThisM::get(guard);
    match can_handoff(guard, m, &g) {
        true => m.set_handoff(g.into_runnable()),
        false => ready_to(guard.token(), g, Place::Woken),
    }
}

/// [`ready`] for a goroutine whose wait for a lock has timed out. It goes ahead of the holders,
/// which have its priority until it takes that back.
#[inline(never)]
pub fn ready_lender(token: GuardToken, g: Waiting) {
    let guard = &token.guard();
    let Some(g) = end_wait(guard, g) else { return };
    let (priority, running) = (g.attrs.priority(), G::current(guard));
    if guard.in_interrupt() && running.is_boosted() && running.attrs.priority() == priority {
        ThisM::get(guard).slice_expired.set(true);
    }
    enqueue_first(guard, g, priority);
}

/// Runs `g` without ending its wait, if that is interruptible, and returns whether it was. It goes
/// first among those of `old` priority or its new one, whichever is higher, since it may have to
/// take back what it has lent.
///
/// # Safety
/// The descriptor is alive.
pub(in crate::sched) unsafe fn interrupt(guard: &Guard, g: GPtr, old: Priority) -> bool {
    // SAFETY: the caller's promise.
    let interrupted = unsafe { g.as_ref() }.attrs.interrupt();
    if interrupted {
        // SAFETY: it was parked, and its waker now finds it awake and does not queue it.
        let g = into_runnable(guard, unsafe { Waiting::from_raw(g) });
        let priority = g.attrs.priority().max(old);
        enqueue_first(guard, g, priority);
    }
    interrupted
}

/// Whether a handler that wakes `g` can give it this core without a queue: `g` is urgent, the
/// interrupted goroutine is an ordinary one, and the core has a P that nothing else is asking for.
#[inline(always)]
fn can_handoff(guard: &Guard, m: &ThisM, g: &G) -> bool {
    let interrupted = G::current(guard);
    let harmless = Pending::IN_HANDLER | Pending::WOKEN | Pending::URGENT | Pending::DRAW_GLOBAL;
    g.attrs.is_only_urgent()
        && guard.in_interrupt()
        && !m.has_pending(!harmless)
        && interrupted.attrs.is_default()
        && !m.has_handoff()
}

#[inline(never)]
fn ready_to(token: GuardToken, g: Waiting, place: Place) {
    let guard = &token.guard();
    if let Some(g) = end_wait(guard, g) {
        enqueue(guard, g, place);
    }
}

/// Returns `None` if `g` is awake, and so needs no queue.
#[inline(always)]
fn end_wait(guard: &Guard, g: Waiting) -> Option<Runnable> {
    let g = g.into_raw();
    // SAFETY: it was a `Waiting`, and still is unless the goroutine was awake.
    unsafe {
        g.as_ref()
            .attrs
            .end_wait()
            .then(|| into_runnable(guard, Waiting::from_raw(g)))
    }
}

#[inline(always)]
fn into_runnable(guard: &Guard, g: Waiting) -> Runnable {
    trace::go_ready(guard, &g);
    let g = g.into_runnable();
    g.attrs.clear_demotion();
    if g.holds_lock() {
        // See `policy::boost`.
        fence(SeqCst);
    }
    g
}
