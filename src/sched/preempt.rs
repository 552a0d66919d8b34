//! The tick, and taking the core from a goroutine that could go on running.
//!
//! The slice is a fixed tick: it ends whoever is running if others wait, however late that
//! goroutine started. So the switch path never reads the counter or sets the timer.

use core::sync::atomic::{AtomicU64, Ordering::*, fence};
use core::time::Duration;

use super::attention::{PINNED, PROC_WANTED, SURRENDER, URGENT};
use super::g::GPtr;
use super::m::{M, RESERVED, count};
use super::observe::{self, Stop};
use super::p::{Held, global_len};
use super::pick::{self, DUE_STREAK};
use super::priority::{self, Priority, WAITING};
use super::ready::{Place, enqueue, run_next};
use super::wake::IDLE;
use super::{clock, interrupt, lifecycle, park};
use crate::arch::interrupts;
use crate::arch::vectors::Frame;
use crate::cpu::{Guard, Guarded};
use crate::heap;
use crate::vm::scavenger;

/// In ticks of the counter.
static SLICE: AtomicU64 = AtomicU64::new(0);

pub fn set_slice(slice: Duration) {
    SLICE.store(clock::ticks(slice), Relaxed);
}

pub(super) fn slice() -> u64 {
    SLICE.load(Relaxed)
}

/// Ends the running goroutine's slice, which was due to end at `due`. Returns when the next does.
#[inline(never)]
pub(super) fn tick(guard: &Guard, interrupted: &Frame, due: u64, now: u64) -> u64 {
    let (m, g) = (M::current(guard), GPtr::current(guard));
    m.usage.charge(g);
    g.route.count_tick();
    m.slice_over.set(true);
    observe::tick(guard, interrupted);
    if !RESERVED.has(m) {
        scavenger::at_tick(guard, now, heap::drain_own_cache);
    }
    // A core that has fallen behind still gives the next goroutine time to get somewhere.
    (due + slice()).max(clock::now() + slice() / 2)
}

/// Whether the interrupted goroutine should give way.
#[inline(always)]
pub(super) fn is_called_for(guard: &Guard) -> bool {
    let m = M::current(guard);
    let may_be = || m.slice_over.get() || m.attention.has(URGENT | PINNED | SURRENDER);
    m.heir.get().is_some() || may_be() && is_outdone(guard.proof())
}

#[inline(never)]
fn is_outdone(proof: Guarded) -> bool {
    let guard = &proof.guard();
    let g = GPtr::current(guard);
    let priority = g.route.priority();
    let held = Held::current(guard);
    if held.is_some() && WAITING.highest() > Some(priority) {
        return true;
    }
    let called_for = has_rival(guard, priority, held);
    if !called_for {
        // The slice of an outranked goroutine, which waits in run-next, ends all the same.
        end_slice_if_over(guard);
    }
    called_for
}

#[inline(never)]
fn has_rival(guard: &Guard, priority: Priority, held: Option<Held>) -> bool {
    let m = M::current(guard);
    let beats = |rival: Option<Priority>| {
        rival > Some(priority) || m.slice_over.get() && rival == Some(priority)
    };
    if beats(m.pinned.highest()) {
        return true;
    }
    let queued = || (global_len() != 0).then_some(Priority::Normal);
    let Some(held) = held else {
        // Inside `blocking`, it gives way only to work that no other core can serve.
        let (free, held) = IDLE.with(guard, |idle| (idle.free(), idle.held));
        return !RESERVED.has(m)
            && free != 0
            && (beats(WAITING.highest()) || held == 0 && beats(queued()));
    };
    if m.rank.load(Relaxed) != priority as u8 {
        m.set_rank(priority);
        fence(SeqCst);
        // Another core may have chosen this one by the old rank.
        place_waiting(guard.proof());
    }
    let own = (held.p.has_work() || m.attention.has(PROC_WANTED)).then_some(Priority::Normal);
    m.attention.has(SURRENDER) || beats(WAITING.highest().or(own).or_else(queued))
}

/// Called on the goroutine's own stack, after its registers have been copied there.
#[unsafe(no_mangle)]
extern "C" fn gobare_preempted() {
    // SAFETY: `gobare_interrupt` left the goroutine guarded for this.
    let mut guard = unsafe { Guard::adopt() };
    let next = match M::current(&guard).heir.take() {
        Some(heir) => Some(make_way_for(&guard, heir)),
        None => preempt(guard.proof()),
    };
    if let Some(next) = next {
        park::switch_to(&mut guard, next);
    }
    // An interrupt before the frame is off the stack could preempt again, and pile another on top.
    interrupts::mask();
    unmark(&guard);
    // SAFETY: masked, unmarked, and the exception return follows.
    unsafe { guard.release_masked() };
}

/// Clears the core's mark, for one that will unmask by other means than releasing the guard. A
/// deferred interrupt is still pending, and a deferred preemption becomes one.
#[inline(always)]
pub(super) fn unmark(guard: &Guard) {
    let core = guard.core();
    core.marked.store(false, Relaxed);
    if core.preemption_deferred.load(Relaxed) {
        core.preemption_deferred.store(false, Relaxed);
        interrupt::send(core.index);
    }
}

/// Called when a goroutine that has woken a higher one releases the guard.
#[unsafe(no_mangle)]
fn gobare_deferred_preemption() {
    let mut guard = Guard::enter();
    if is_called_for(&guard)
        && let Some(next) = preempt(guard.proof())
    {
        park::switch_to(&mut guard, next);
    }
}

#[inline(always)]
fn preempt(proof: Guarded) -> Option<GPtr> {
    let stop = if end_slice_if_over(&proof.guard()) {
        Stop::SliceOver
    } else {
        Stop::Outranked
    };
    give_way(proof, stop, false)
}

/// Queues the running goroutine, which a handler has found an heir to, and sets the heir up.
#[inline(always)]
fn make_way_for(guard: &Guard, heir: GPtr) -> GPtr {
    let m = M::current(guard);
    let is_over = end_slice_if_over(guard);
    count(&m.usage.preemptions, 1);
    m.set_rank(heir.route.priority());
    // Either has a full barrier, after which no core chooses this one by its old rank.
    let (held, g) = (Held::last(guard), GPtr::current(guard));
    if is_over {
        held.push(g)
    } else {
        run_next(held, g)
    }
    if WAITING.has_urgent() {
        place_waiting(guard.proof());
    }
    // The same handler may have made a claim on this core after it woke the heir.
    if m.attention.has(PINNED | SURRENDER) {
        guard.defer_preemption();
    }
    lifecycle::set_up(guard, heir)
}

/// Finds a core for the most urgent goroutine that waits, after this one's rank has changed.
#[cold]
#[inline(never)]
fn place_waiting(proof: Guarded) {
    if let Some(waiting) = WAITING.highest() {
        priority::find_core(&proof.guard(), waiting);
    }
}

/// Queues the heir after all, since the interrupted goroutine cannot be preempted just now.
#[cold]
#[inline(never)]
pub(super) fn disinherit(proof: Guarded) {
    let guard = &proof.guard();
    if let Some(heir) = M::current(guard).heir.take() {
        enqueue(guard, heir, Place::Back);
    }
}

#[inline(always)]
fn end_slice_if_over(guard: &Guard) -> bool {
    let is_over = M::current(guard).slice_over.get();
    if is_over {
        end_slice(guard.proof());
    }
    is_over
}

/// Makes sure that every kind of waiting goroutine gets nearer to its turn.
#[inline(never)]
fn end_slice(proof: Guarded) {
    let guard = &proof.guard();
    M::current(guard).slice_over.set(false);
    let Some(held) = Held::current(guard) else {
        return;
    };
    // Run-next would have inherited the slice that is over.
    if let Some(inheritor) = held.queue().take_next() {
        held.push(GPtr(inheritor));
    }
    // A P with work of its own would otherwise take only one in each round of polling.
    if held.p.has_work() {
        held.draw();
    }
    if held.p.due_streak.get() != 0 {
        held.p.due_streak.set(DUE_STREAK);
    }
}

/// Finds a goroutine that has as much right to run as the running one, and queues the running one.
/// Returns whom to switch to, or `None` to go on.
#[inline(never)]
pub(super) fn give_way(proof: Guarded, stop: Stop, poll: bool) -> Option<GPtr> {
    let guard = &proof.guard();
    let (m, g) = (M::current(guard), GPtr::current(guard));
    let had_proc = m.proc().is_some();
    let next = pick::carefully(guard, g.route.priority(), poll);
    let must_leave = if had_proc {
        m.proc().is_none()
    } else {
        stop != Stop::Yield && !RESERVED.has(m)
    };
    if next.is_none() && !must_leave {
        return None;
    }
    if stop != Stop::Yield {
        count(&m.usage.preemptions, 1);
    }
    observe::stopped(guard, g, stop);
    let place = match stop {
        // Through the global queue, long runners spread evenly over the cores.
        Stop::SliceOver => Place::Global,
        // It keeps what is left of its slice.
        Stop::Outranked => Place::Next,
        Stop::Yield | Stop::NoProc => Place::Back,
    };
    enqueue(guard, g, place);
    let Some(next) = next else {
        return Some(m.g0());
    };
    observe::started(guard, next);
    Some(lifecycle::set_up(guard, next))
}
