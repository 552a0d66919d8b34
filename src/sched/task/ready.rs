//! Waking a goroutine (Go's `goready`).

#![forbid(unsafe_code)]

use super::g::G;
use super::state::Waiting;
use crate::cpu::{Guard, GuardToken};
use crate::sched::m::ThisM;
use crate::sched::p::OwnedP;
use crate::sched::pending::Pending;
use crate::sched::queue::{Place, enqueue};
use crate::sched::trace;

/// Makes `g` runnable. An ordinary goroutine goes in this P's run-next. Handlers may call it.
#[inline(always)]
pub fn ready(guard: &Guard, g: Waiting) {
    #[inline(never)]
    fn out_of_line(token: GuardToken, g: Waiting) {
        ready_slow(&token.guard(), g);
    }
    match OwnedP::unless_pending(guard, Pending::TRACE | Pending::RUNNING_TIMERS) {
        Some(p) if g.attrs.is_default() => p.put_next(g.into_runnable()),
        _ => out_of_line(guard.token(), g),
    }
}

/// [`ready`] for a timer's callback, with that case inlined.
#[inline(always)]
pub fn ready_from_timer(guard: &Guard, g: Waiting) {
    match OwnedP::unless_pending(guard, Pending::TRACE) {
        Some(p) if g.attrs.is_default() => p.put_timer_woken(g.into_runnable()),
        _ => ready_slow(guard, g),
    }
}

#[inline(always)]
fn ready_slow(guard: &Guard, g: Waiting) {
    if can_handoff(guard, &g) {
        ThisM::get(guard).set_handoff(g.into_runnable());
    } else {
        ready_through_queue(guard.token(), g);
    }
}

/// Whether a handler that wakes `g` can give it this core without a queue: `g` is urgent, the
/// interrupted goroutine is an ordinary one, and the core has a P that nothing else is asking for.
#[inline(always)]
fn can_handoff(guard: &Guard, g: &G) -> bool {
    let (m, interrupted) = (ThisM::get(guard), G::current(guard));
    let harmless = Pending::RUNNING_TIMERS | Pending::TIMER_WOKEN | Pending::URGENT;
    g.attrs.is_only_urgent()
        && guard.in_interrupt()
        && !m.has_pending(!harmless)
        && interrupted.attrs.is_default()
        && !m.has_handoff()
}

#[inline(never)]
fn ready_through_queue(token: GuardToken, g: Waiting) {
    let guard = &token.guard();
    trace::go_ready(guard, &g);
    let g = g.into_runnable();
    g.attrs.clear_demotion();
    let place = match ThisM::get(guard).has_pending(Pending::RUNNING_TIMERS) {
        true => Place::TimerWoken,
        false => Place::RunNext,
    };
    enqueue(guard, g, place);
}
