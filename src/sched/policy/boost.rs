//! The scheduler's part of priority inheritance: giving a goroutine the priority that its locks lend
//! it, wherever it is. `wait::Boost` decides what they lend.
//!
//! The priority changes under the lock of the goroutine's registry shard, and a full barrier follows.
//! Then the goroutine is looked for:
//!
//! | It is | So |
//! |---|---|
//! | In an interruptible wait | It is run, and moves its own timer and place. That passes a boost along a chain |
//! | In another wait | Its waker clears its status, passes a barrier, and then reads its priority |
//! | On a run queue | It is moved |
//! | Running | It enters the guard, passes a barrier, and then reads the priority to queue itself at |
//! | None of these | Another core is moving it, or this step has not reached it in the rings. The lender tries again |
//!
//! A boost that ends needs no second try, since a core checks the priority of what it picks.

use core::{iter, ptr};

use super::preempt::resched_core;
use crate::cpu::atomic::{Ordering::*, fence};
use crate::cpu::{Guard, is_in_program};
use crate::sched::idle::{self, Work};
use crate::sched::m::{M, random_below};
use crate::sched::p::P;
use crate::sched::pending::Pending;
use crate::sched::queue::{Place, enqueue, global};
use crate::sched::task::attrs::Priority;
use crate::sched::task::g::G;
use crate::sched::task::held::{ReadKey, Slots};
use crate::sched::task::ready::interrupt;
use crate::sched::task::registry::{self, Visit};
use crate::sched::task::state::{CurrentG, GPtr, Runnable};

/// The most goroutines that one step moves out of the way of a boosted one.
const RING_STEP: usize = 16;
/// A step begins on no other ring once it has searched this many entries.
const SEARCH_STEP: usize = 64;

/// Gives `g` the priority that it should have now. Returns false if it may still be queued at a lower
/// one, and the caller must call again after letting interrupts in.
///
/// # Safety
/// The descriptor is alive.
pub unsafe fn update_priority(guard: &Guard, g: GPtr) -> bool {
    // SAFETY: the caller's promise, and its shard is locked.
    unsafe { registry::with_live(guard, g, || update_locked(guard, g)) }.unwrap_or(true)
}

/// Lends `priority` to every goroutine that has noted `key` as a reader, in place of what was lent
/// before. It stops early once `goes_on` is false.
pub fn lend_to_readers(key: ReadKey, priority: Priority, goes_on: impl Fn() -> bool) {
    registry::for_each_while(&goes_on, |guard, g| {
        // SAFETY: it is in the registry, and its shard is locked.
        unsafe {
            match g.as_ref().held.lend_to_reader(key, priority) {
                false => Visit::Short,
                true if update_locked(guard, g) => Visit::Long,
                true => Visit::Again,
            }
        }
    });
}

/// # Safety
/// `g` is in the registry, and its shard is locked.
unsafe fn update_locked(guard: &Guard, g: GPtr) -> bool {
    // SAFETY: the caller's promise.
    let fields = unsafe { g.as_ref() };
    let priority = fields
        .base_priority()
        .max(fields.boosts.highest())
        .max(fields.held.lent());
    let old = fields.attrs.set_priority(priority);
    fence(SeqCst);
    // SAFETY: the caller's promise.
    if priority != old && unsafe { interrupt(guard, g, old) } || fields.wait_reason().is_some() {
        return true;
    }
    if priority < old {
        resched_cores_above(guard, priority, fields.attrs.core());
    }
    // SAFETY: the caller's promise.
    g == GPtr::current(guard) || is_in_program(fields.head()) || unsafe { requeue(guard, g) }
}

/// Has every core that may be running a goroutine whose boost has ended look at it again. A reserved
/// core publishes no priority, but runs only what is `pinned_to` it.
fn resched_cores_above(guard: &Guard, priority: Priority, pinned_to: Option<usize>) {
    let is_known = |core| core == guard.core_index() || Some(core) == pinned_to;
    let may_run_it = |m: &&M| m.priority.is_above(priority) || is_known(m.index());
    for m in M::all().filter(may_run_it) {
        m.request(Pending::URGENT);
        resched_core(guard, m);
    }
}

/// Moves `g` to the queue for its priority. Returns false if it was not found.
///
/// # Safety
/// The descriptor is alive.
unsafe fn requeue(guard: &Guard, g: GPtr) -> bool {
    // SAFETY: the caller's promise.
    let fields = unsafe { g.as_ref() };
    let (priority, core) = (fields.attrs.priority(), fields.attrs.core());
    let by_priority = core.map_or(&global::URGENT, |core| &M::of(core).pinned);
    // One that is queued higher may have a loan of its own to take back.
    let mut high_enough = Priority::ALL[priority as usize..].iter();
    if high_enough.any(|&queue| by_priority.of(queue).contains(fields)) {
        return true;
    }
    // SAFETY: the caller's promise.
    let mut taken = unsafe { by_priority.remove(guard, g) };
    if taken.is_none() && core.is_none() {
        if priority == Priority::Normal {
            return true;
        }
        let woken = P::all().iter().map(|p| &p.queue.woken);
        let mut shared = woken.chain([&global::NORMAL, &global::WOKEN]);
        // SAFETY: the caller's promise.
        taken = shared.find_map(|queue| unsafe { queue.remove(guard, g) });
        taken = taken.or_else(|| some_ps(guard).find_map(|p| take_off_ring(guard, p, g)));
    }
    taken.map(|g| enqueue(guard, g, Place::Back)).is_some()
}

/// As many Ps as one step can search the rings of, from a random one on.
fn some_ps(guard: &Guard) -> impl Iterator<Item = &'static P> {
    let (before, from) = P::all().split_at(random_below(guard, P::all().len()));
    let mut entries = 0;
    from.iter().chain(before).take_while(move |p| {
        let has_time = entries < SEARCH_STEP;
        entries += p.queue.ring.len();
        has_time
    })
}

/// Entries leave a ring only from its head, so those before `g` move to the global queue, a step's
/// worth at a time.
fn take_off_ring(guard: &Guard, p: &P, g: GPtr) -> Option<Runnable> {
    let ring = &p.queue.ring;
    if let found @ Some(_) = ring.steal_next(g.0) {
        return found;
    }
    let count = RING_STEP.min(ring.position(g.0)? + 1);
    let mut found = None;
    let taken = iter::from_fn(|| ring.steal_first()).take(count);
    let others = taken.filter_map(|other| match ptr::eq(&*other, g.0.as_ptr()) {
        true => found.replace(other),
        false => Some(other),
    });
    global::NORMAL.extend(guard, others);
    idle::wake_p(guard, Work::Queued);
    found
}

/// Undoes [`add_mutex`](crate::sched::task::held::HeldLocks::add_mutex).
///
/// # Safety
/// A mutex that was counted for this goroutine no longer names it.
#[inline(always)]
pub unsafe fn mutex_released(me: CurrentG) {
    if me.with(|g| g.held.remove_mutex() && !g.attrs.is_default()) {
        me.with(forget_ticks_on_loan);
    }
}

/// Undoes [`add_reader`](crate::sched::task::held::HeldLocks::add_reader), and ends what that lock lent.
#[inline(always)]
pub fn read_lock_released(me: CurrentG, key: ReadKey, among: Slots) {
    #[inline(never)]
    fn end_boost() {
        let guard = &Guard::enter();
        // SAFETY: it is running.
        unsafe { update_priority(guard, GPtr::current(guard)) };
    }
    if me.with(|g| g.held.remove_reader(key, among)) {
        end_boost();
    }
    if me.with(|g| !g.attrs.is_default()) {
        me.with(forget_ticks_on_loan);
    }
}

/// A Normal goroutine that was demoted while it was boosted starts afresh once it holds no lock.
#[inline(never)]
fn forget_ticks_on_loan(g: &G) {
    if g.base_priority() == Priority::Normal && !g.holds_lock() {
        g.attrs.clear_demotion();
    }
}

#[cfg(all(test, loom))]
mod loom_tests;
