//! Making a goroutine runnable, and choosing its queue.

use core::sync::atomic::Ordering::Relaxed;

use super::attention::{DUE, FIRING, TRACE, URGENT};
use super::g::GPtr;
use super::idle::Work;
use super::m::M;
use super::p::{GLOBAL, Held, push_global_due};
use super::priority::{self, Priority};
use super::{observe, wake};
use crate::cpu::{Guard, Guarded};

/// Where a goroutine of Normal priority that is not pinned goes, if this core has a P.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    /// It runs next, in what is left of this slice.
    Next,
    /// Ahead of the queue, behind others that timers woke.
    Due,
    Back,
    Global,
}

/// Wakes `g`, which the caller has claimed. Handlers may call it.
#[inline(always)]
pub fn ready(guard: &Guard, g: GPtr) {
    match Held::unless(guard, TRACE | FIRING) {
        Some(held) if g.route.is_plain() => {
            g.mark_runnable();
            run_next(held, g);
        }
        _ => ready_slowly(guard.proof(), g),
    }
}

/// What [`ready`] comes to while timers are firing.
#[inline(always)]
pub(super) fn ready_by_timer(guard: &Guard, g: GPtr) {
    match Held::unless(guard, TRACE) {
        Some(held) if g.route.is_plain() => {
            g.mark_runnable();
            held.push_due(g);
        }
        _ => ready_specially(guard, g),
    }
}

/// Whether a handler that wakes `g` can give it this core without going through a queue: it outranks
/// the ordinary goroutine that was interrupted, and nothing else has a claim on the core.
#[inline(always)]
fn may_succeed(guard: &Guard, g: GPtr) -> bool {
    let (m, interrupted) = (M::current(guard), GPtr::current(guard));
    g.route.is_simply_urgent()
        && guard.core().in_handler.load(Relaxed)
        && !m.attention.has(!(FIRING | DUE | URGENT))
        && interrupted.route.is_plain()
        && m.heir.get().is_none()
}

#[inline(never)]
fn ready_slowly(proof: Guarded, g: GPtr) {
    ready_specially(&proof.guard(), g);
}

#[inline(always)]
fn ready_specially(guard: &Guard, g: GPtr) {
    if may_succeed(guard, g) {
        M::current(guard).heir.set(Some(g));
        g.mark_runnable();
    } else {
        ready_through_queue(guard.proof(), g);
    }
}

#[inline(never)]
fn ready_through_queue(proof: Guarded, g: GPtr) {
    let guard = &proof.guard();
    observe::readied(guard, g);
    g.mark_runnable();
    g.route.forgive();
    let firing = M::current(guard).attention.has(FIRING);
    enqueue(guard, g, if firing { Place::Due } else { Place::Next });
}

#[inline(always)]
pub(super) fn run_next(held: Held, g: GPtr) {
    match held.queue().replace_next(g.0) {
        None => wake::for_work(held.guard, Work::RunNext),
        Some(displaced) => held.push(GPtr(displaced)),
    }
}

/// Puts `g`, which is runnable and on no queue, where it belongs.
#[inline(always)]
pub(super) fn enqueue(guard: &Guard, g: GPtr, place: Place) {
    if !g.route.is_plain() {
        let priority = g.route.priority();
        if let Some(m) = g.route.core().map(M::of) {
            return enqueue_pinned(guard.proof(), g, m, priority);
        }
        if priority > Priority::Normal {
            priority::WAITING.push(guard, g, priority);
            return priority::find_core(guard, priority);
        }
    }
    match (Held::current(guard), place) {
        (Some(held), Place::Next) => return run_next(held, g),
        (Some(held), Place::Back) => return held.push(g),
        (Some(held), Place::Due) => return held.push_due(g),
        (None, Place::Due) => push_global_due(guard, g),
        (None, _) | (_, Place::Global) => GLOBAL.push(guard, g),
    }
    wake::for_work(guard, Work::Queued);
}

#[inline(never)]
fn enqueue_pinned(proof: Guarded, g: GPtr, m: &M, priority: Priority) {
    let guard = &proof.guard();
    m.pinned.push(guard, g, priority);
    wake::for_pinned(guard, m, priority);
}
