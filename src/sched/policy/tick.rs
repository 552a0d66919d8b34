//! The tick, which ends time slices. It does the job of `retake` in Go's `sysmon`.
//!
//! The slice is a fixed tick: it ends whoever is running if others wait, however late that
//! goroutine started. So a switch never reads the counter or sets the timer. The tick keeps its
//! phase while its P passes from core to core, and starts afresh only after the P has had no work.

#![forbid(unsafe_code)]

use core::time::Duration;

use super::{pick, pin};
use crate::arch::vectors::Frame;
use crate::cpu::atomic::{AtomicU64, Ordering::Relaxed};
use crate::cpu::clock::{self, NEVER};
use crate::cpu::{Guard, GuardToken};
use crate::sched::m::ThisM;
use crate::sched::p::{OwnedP, P};
use crate::sched::queue::global;
use crate::sched::task::attrs::Priority;
use crate::sched::task::g::G;
use crate::sched::{stats, trace};
use crate::upcall;
use crate::vm::scavenger;

/// In the units of [`clock::now`].
static SLICE: AtomicU64 = AtomicU64::new(0);

pub fn set_time_slice(slice: Duration) {
    SLICE.store(clock::ticks(slice), Relaxed);
}

/// In the units of [`clock::now`].
pub fn time_slice() -> u64 {
    SLICE.load(Relaxed)
}

/// When the scheduler needs this core's next timer interrupt.
#[inline(always)]
pub fn next_tick(guard: &Guard) -> u64 {
    ThisM::get(guard).next_tick.get()
}

/// Has this core, which has just acquired `p`, go on with that one's slice or begin a new one.
pub(in crate::sched) fn resume(guard: &Guard, p: &P) {
    // A slice that ended while the P was free kept nobody waiting on it.
    let tick = p.next_tick.load(Relaxed);
    let is_over = p.queue.is_empty() && tick <= clock::now();
    set_next_tick(guard, if is_over { NEVER } else { tick });
}

/// Has the slice end at `tick`, or a whole slice from now if that is [`NEVER`].
pub(in crate::sched) fn set_next_tick(guard: &Guard, tick: u64) {
    let tick = if tick == NEVER {
        clock::now() + time_slice()
    } else {
        tick
    };
    ThisM::get(guard).next_tick.set(tick);
    upcall::reprogram_timer(guard);
}

/// The scheduler's part of the timer interrupt. `interrupted` is `None` on an idle core.
#[inline(always)]
pub fn tick_if_due(guard: &Guard, interrupted: Option<&Frame>, now: u64) {
    let next_tick = &ThisM::get(guard).next_tick;
    if now >= next_tick.get() {
        next_tick.set(interrupted.map_or(NEVER, |frame| tick(guard, frame, next_tick.get(), now)));
    }
}

/// Marks the running goroutine's slice as expired; `preempt` acts on that when the interrupt ends.
/// Returns the time of the next tick, given that this one was `due` then.
#[inline(never)]
fn tick(guard: &Guard, interrupted: &Frame, due: u64, now: u64) -> u64 {
    let (m, g) = (ThisM::get(guard), G::current(guard));
    stats::charge_cpu_time(m, g);
    // A slice that went to interrupts does not count against the goroutine.
    if m.uncounted.get() >= time_slice() / 2 {
        m.uncounted.set(0);
        g.attrs.count_tick();
    }
    m.slice_expired.set(true);
    trace::cpu_sample(guard, interrupted);
    // Scavenging is Normal work.
    let is_urgent =
        g.attrs.priority() > Priority::Normal || m.has_handoff() || global::URGENT.has_urgent();
    if !pin::is_reserved(m) && !is_urgent {
        scavenger::at_tick(guard, now);
    }
    // A core that has fallen behind still gives the next goroutine half a slice.
    (due + time_slice()).max(clock::now() + time_slice() / 2)
}

/// Starts a new slice if the last has expired, and returns whether it had.
#[inline(always)]
pub(super) fn end_slice_if_expired(guard: &Guard) -> bool {
    let expired = ThisM::get(guard).slice_expired.get();
    if expired {
        end_slice(guard.token());
    }
    expired
}

/// Brings every kind of queued goroutine nearer to its turn, so that none starves.
#[inline(never)]
fn end_slice(token: GuardToken) {
    let guard = &token.guard();
    ThisM::get(guard).slice_expired.set(false);
    let Some(p) = OwnedP::current(guard) else {
        return;
    };
    // Run-next would have inherited the slice that is over.
    if let Some(g) = p.take_next() {
        p.put(g);
    }
    // A P with work of its own would otherwise take only one goroutine at each poll.
    if !p.p().queue.is_empty() {
        p.start_drawing_global();
    }
    let has_woken = !p.p().queue.woken.is_empty() || pick::has_shared_woken();
    p.p().turns.end_slice(has_woken);
}
