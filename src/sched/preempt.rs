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
use super::p::{GLOBAL, Held, global_len};
use super::pick::{self, DUE_STREAK};
use super::priority::{self, Priority, WAITING};
use super::ready::{Place, enqueue};
use super::wake::IDLE;
use super::{clock, housekeeping, interrupt, lifecycle, park};
use crate::arch::interrupts;
use crate::arch::vectors::Frame;
use crate::cpu::{Guard, Guarded};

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
        housekeeping::at_tick(guard, now);
    }
    // A core that has fallen behind still gives the next goroutine time to get somewhere.
    (due + slice()).max(clock::now() + slice() / 2)
}

/// Whether the interrupted goroutine should give way.
#[inline(always)]
pub(super) fn is_called_for(guard: &Guard) -> bool {
    let (m, g) = (M::current(guard), GPtr::current(guard));
    if !m.slice_over.get() && !m.attention.has(URGENT | PINNED | SURRENDER) {
        return false;
    }
    let priority = g.route.priority();
    let held = Held::current(guard);
    if held.is_some() && WAITING.highest() > Some(priority) {
        return true;
    }
    let called_for = has_rival(guard, priority, held);
    m.slice_over.set(m.slice_over.get() && called_for);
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
        if let Some(waiting) = WAITING.highest() {
            priority::find_core(guard, waiting);
        }
    }
    let own = (held.p.has_work() || m.attention.has(PROC_WANTED)).then_some(Priority::Normal);
    m.attention.has(SURRENDER) || beats(WAITING.highest().or(own).or_else(queued))
}

/// Called on the goroutine's own stack, after its registers have been copied there.
#[unsafe(no_mangle)]
extern "C" fn gobare_preempted() {
    // SAFETY: `gobare_interrupt` left the goroutine guarded for this.
    let mut guard = unsafe { Guard::adopt() };
    preempt(&mut guard);
    // An interrupt before the frame is off the stack could preempt again, and pile another on top.
    interrupts::mask();
    let core = guard.core();
    core.marked.store(false, Relaxed);
    if core.preemption_deferred.load(Relaxed) {
        core.preemption_deferred.store(false, Relaxed);
        interrupt::send(core.index);
    }
    // SAFETY: masked, unmarked, and the exception return follows.
    unsafe { guard.release_masked() };
}

/// Called when a goroutine that has woken a higher one releases the guard.
#[unsafe(no_mangle)]
fn gobare_deferred_preemption() {
    let mut guard = Guard::enter();
    if is_called_for(&guard) {
        preempt(&mut guard);
    }
}

#[inline(always)]
fn preempt(guard: &mut Guard) {
    let stop = if M::current(guard).slice_over.take() {
        end_slice(guard.proof());
        Stop::SliceOver
    } else {
        Stop::Outranked
    };
    if let Some(next) = give_way(guard.proof(), stop, false) {
        park::switch_to(guard, next);
    }
}

/// Makes sure that every kind of waiting goroutine gets nearer to its turn.
#[inline(never)]
fn end_slice(proof: Guarded) {
    let guard = &proof.guard();
    let Some(held) = Held::current(guard) else {
        return;
    };
    // Run-next would have inherited the slice that is over.
    if let Some(inheritor) = held.queue().take_next() {
        held.push(GPtr(inheritor));
    }
    if held.p.has_work()
        && let Some(g) = GLOBAL.pop(guard)
    {
        held.push(g);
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
    // Through the global queue, long runners spread evenly over the cores.
    enqueue(
        guard,
        g,
        if stop == Stop::SliceOver {
            Place::Global
        } else {
            Place::Back
        },
    );
    let Some(next) = next else {
        return Some(m.g0());
    };
    observe::started(guard, next);
    Some(lifecycle::set_up(guard, next))
}
