//! The scheduler's part of priority inheritance: moving a boosted goroutine to its new queue, and
//! ending the boost. `wait::PriorityBoost` has the protocol.

use core::iter;

use super::core_priority;
use super::preempt::resched_core;
use crate::cpu::atomic::{Ordering::*, fence};
use crate::cpu::{Guard, fatal};
use crate::sched::idle::{self, Work};
use crate::sched::m::{M, ThisM};
use crate::sched::p::{OwnedP, P};
use crate::sched::queue::{Place, enqueue, global};
use crate::sched::task::g::G;
use crate::sched::task::state::{CurrentG, GPtr, Runnable};

/// Moves `g` to the queue for its present priority, if it is on any.
///
/// # Safety
/// The descriptor is alive.
pub unsafe fn requeue(guard: &Guard, g: GPtr) {
    let by_priority = M::all().map(|m| &m.pinned).chain([&global::URGENT]);
    let mut shared = by_priority
        .flat_map(|queues| queues.queues())
        .chain(P::all().iter().map(|p| &p.queue.timer_woken))
        .chain([&global::NORMAL, &global::TIMER_WOKEN]);
    // SAFETY: the caller's promise.
    let taken = shared.find_map(|queue| unsafe { queue.remove(guard, g) });
    let taken = taken.or_else(|| P::all().iter().find_map(|p| take_off_ring(guard, p, g)));
    if let Some(g) = taken {
        enqueue(guard, g, Place::Back);
    }
}

fn take_off_ring(guard: &Guard, p: &P, g: GPtr) -> Option<Runnable> {
    let ring = &p.queue.ring;
    if let found @ Some(_) = ring.steal_next(g.0) {
        return found;
    }
    // Entries leave a ring only from its head, so those before it move to the global queue.
    let taken = iter::from_fn(|| ring.steal_first()).take(ring.position(g.0)? + 1);
    let mut found = None;
    let others = taken.filter_map(|other| match core::ptr::eq(&*other, g.0.as_ptr()) {
        true => found.replace(other),
        false => Some(other),
    });
    global::NORMAL.extend(guard, others);
    idle::wake_p(guard, Work::Queued);
    found
}

/// Notes that a mutex now names the running goroutine as its owner.
#[inline(always)]
pub fn mutex_acquired(me: CurrentG) {
    // Not a plain store: a handler that takes a mutex counts it for the goroutine it interrupted.
    if me.with(|g| g.mutexes_held.fetch_add(1, Relaxed)) == u32::MAX {
        // At zero its descriptor would be freed while mutexes still name it.
        fatal!("a goroutine holds more than {} mutexes", u32::MAX);
    }
}

/// Undoes [`mutex_acquired`]. The last release ends any boost.
///
/// # Safety
/// A mutex that was counted for this goroutine no longer names it.
#[inline(always)]
pub unsafe fn mutex_released(me: CurrentG) {
    if me.with(|g| g.mutexes_held.fetch_sub(1, Relaxed) == 1 && !g.attrs.is_default()) {
        end_boost();
    }
}

#[inline(never)]
fn end_boost() {
    let guard = &Guard::enter();
    let (m, g) = (ThisM::get(guard), G::current(guard));
    let base = g.base_priority();
    if g.attrs.unboost(base) {
        if OwnedP::current(guard).is_some() {
            core_priority::publish(m, base);
        }
        fence(SeqCst);
        if global::URGENT.highest().max(m.pinned.highest()) > Some(base) {
            resched_core(guard, m);
        }
    }
}
