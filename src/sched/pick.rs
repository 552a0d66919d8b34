//! Choosing what this core runs next, from what it has at hand.
//!
//! In order: the most urgent goroutine above Normal; every other time, a pinned one, or another
//! core's need for the P; one that a timer woke; run-next; the P's queue; the global queue.

use core::sync::atomic::{Ordering::*, fence};

use super::attention::{DUE, PACK, PINNED, PROC_WANTED, SURRENDER, URGENT};
use super::g::GPtr;
use super::idle::Work;
use super::m::{M, RESERVED};
use super::p::{GLOBAL, GLOBAL_DUE, Held, P, gomaxprocs};
use super::priority::{self, Priority, WAITING};
use super::wake::{self, IDLE};
use super::{housekeeping, interrupt, observe};
use crate::cpu::{Guard, Guarded};

/// After this many goroutines that timers woke, one from the queue gets a turn.
pub const DUE_STREAK: u8 = 32;

/// What the fast path came to.
pub enum Quick {
    Found(GPtr),
    /// The switch has been counted, and it is the global queue's turn.
    Poll,
    Nothing,
}

#[inline(always)]
pub fn quickly(held: Held) -> Quick {
    if held.count_switch() {
        return Quick::Poll;
    }
    held.pop().map_or(Quick::Nothing, Quick::Found)
}

/// The goroutine to run after one that has parked or finished, or G0 if none is at hand.
#[inline(always)]
pub fn next(guard: &Guard) -> GPtr {
    next_after(guard, || {})
}

/// Like [`next`], and calls `if_slow` before it leaves the fast path.
#[inline(always)]
pub fn next_after(guard: &Guard, if_slow: impl FnOnce()) -> GPtr {
    match Held::unless(guard, u32::MAX).map(quickly) {
        Some(Quick::Found(g)) => g,
        other => {
            if_slow();
            next_slowly(guard.proof(), matches!(other, Some(Quick::Poll)))
        }
    }
}

/// Takes `woken`, which the caller has claimed, to run next without passing through run-next, if
/// nothing else has a claim on the core.
#[inline(always)]
pub fn directly(guard: &Guard, woken: GPtr) -> Option<GPtr> {
    let held = Held::unless(guard, u32::MAX).filter(|_| woken.route.is_plain())?;
    held.unless_poll(|| Some(woken))
        .inspect(|woken| woken.mark_runnable())
}

#[inline(never)]
fn next_slowly(proof: Guarded, poll: bool) -> GPtr {
    let guard = &proof.guard();
    // Timers wake goroutines often enough to be spared the checks for all that is rare.
    if !poll
        && let Some(held) = Held::unless(guard, !DUE)
        && GLOBAL_DUE.is_empty()
        && let Some(g) = held.unless_poll(|| due(held))
    {
        return g;
    }
    next_carefully(proof, poll)
}

#[inline(never)]
fn next_carefully(proof: Guarded, poll: bool) -> GPtr {
    let guard = &proof.guard();
    let m = M::current(guard);
    let via_scheduler = m.attention.has(PACK) && housekeeping::pack_later(guard);
    let Some(g) = (!via_scheduler)
        .then(|| carefully(guard, Priority::Normal, poll))
        .flatten()
    else {
        m.usage.charge(GPtr::current(guard));
        return m.g0();
    };
    observe::started(guard, g);
    g
}

/// Takes a goroutine of at least priority `least`, heeding the attention word. It may give up the
/// P instead. `poll` is set after [`Quick::Poll`].
#[inline(always)]
pub fn carefully(guard: &Guard, least: Priority, poll: bool) -> Option<GPtr> {
    let m = M::current(guard);
    let Some(held) = Held::current(guard) else {
        return RESERVED
            .has(m)
            .then(|| reserved(guard.proof(), least))
            .flatten();
    };
    let poll = poll || held.count_switch();
    if poll {
        held.restart_poll();
    }
    let claims = m.attention.get();
    if claims & (SURRENDER | URGENT | PINNED | PROC_WANTED) != 0 || least > Priority::Normal {
        if claims & SURRENDER != 0 && surrender(guard.proof()) {
            return None;
        }
        let urgent = urgent(held, least);
        if urgent.is_some() || least > Priority::Normal {
            return urgent;
        }
        if claims & (PINNED | PROC_WANTED) != 0 {
            return in_turns(guard.proof(), poll);
        }
    }
    unpinned(held, poll)
}

/// Lets pinned goroutines, of this core or of one that wants the P, alternate with all others.
#[inline(never)]
fn in_turns(proof: Guarded, poll: bool) -> Option<GPtr> {
    let guard = &proof.guard();
    let held = Held::current(guard)?;
    let m = held.m;
    let unpinned = || unpinned(held, poll);
    if !held.p.pinned_turn.replace(true)
        && m.served_pinned.get()
        && let Some(g) = unpinned()
    {
        return Some(g);
    }
    held.p.pinned_turn.set(false);
    // A core that was given the P for its pinned goroutine runs that before passing the P on.
    let owes_turn = !m.served_pinned.replace(true) && m.pinned.highest().is_some();
    if !owes_turn && m.attention.has(PROC_WANTED) && pass_to_wanting(held) {
        return None;
    }
    pinned(held).or_else(unpinned)
}

#[inline(never)]
fn reserved(proof: Guarded, least: Priority) -> Option<GPtr> {
    let guard = &proof.guard();
    let pinned = &M::current(guard).pinned;
    pinned.pop(guard, pinned.highest().filter(|&highest| highest >= least)?)
}

/// Gives up the P if it may not be kept or is urgently wanted, and tells whether it did.
#[cold]
fn surrender(proof: Guarded) -> bool {
    let guard = &proof.guard();
    let Some(held) = Held::current(guard) else {
        return true;
    };
    held.m.attention.clear(SURRENDER);
    if held.p.index >= gomaxprocs() || RESERVED.has(held.m) {
        held.hand_off();
        return true;
    }
    pass_to_wanting(held)
}

fn pass_to_wanting(held: Held) -> bool {
    let Held { m, guard, .. } = held;
    m.attention.clear(PROC_WANTED);
    let taker = IDLE.with(guard, |idle| {
        (idle.wanting != 0)
            .then(|| idle.pass_to_wanting(held.let_go(), m.index()))
            .flatten()
    });
    interrupt::wake(guard, taker);
    taker.is_some()
}

/// Takes the most urgent goroutine above Normal, and keeps this core's rank true.
#[inline(always)]
fn urgent(Held { m, guard, p }: Held, least: Priority) -> Option<GPtr> {
    let mut lowered = false;
    loop {
        let (own, shared) = (m.pinned.highest(), WAITING.highest());
        let Some(priority) = own
            .max(shared)
            .filter(|&found| found >= least.max(Priority::High))
        else {
            if least > Priority::Normal || lowered || !m.attention.has(URGENT) {
                return None;
            }
            m.rank.store(Priority::Normal as u8, Relaxed);
            m.attention.clear(URGENT);
            fence(SeqCst);
            lowered = true;
            continue;
        };
        let pinned_first = if own == shared {
            p.pinned_turn.replace(!p.pinned_turn.get())
        } else {
            own > shared
        };
        let queue = if pinned_first { &m.pinned } else { &WAITING };
        let Some(g) = queue.pop(guard, priority) else {
            continue;
        };
        m.set_rank(priority);
        fence(SeqCst);
        if let Some(left) = WAITING.highest() {
            priority::find_core(guard, left);
        }
        return Some(g);
    }
}

fn pinned(Held { m, guard, .. }: Held) -> Option<GPtr> {
    m.attention.clear(PINNED);
    let g = m.pinned.pop(guard, Priority::Normal);
    if m.pinned.highest().is_some() {
        m.attention.set(PINNED);
    }
    g
}

#[inline(always)]
fn unpinned(held: Held, poll: bool) -> Option<GPtr> {
    let Held { p, m, guard } = held;
    if poll && let Some(g) = GLOBAL.pop(guard) {
        // Run-next keeps the slice that it inherits, or those who switch often would lose theirs.
        if p.queue.peek_next().is_none() {
            return Some(g);
        }
        held.push(g);
    }
    let refill = || (!GLOBAL.is_empty()).then(|| Held::refill(guard.proof()))?;
    let queued = || held.pop().or_else(refill);
    if !m.attention.has(DUE) {
        return queued();
    }
    if !GLOBAL_DUE.is_empty() {
        adopt_due(guard.proof(), p);
    }
    if p.due_streak.get() >= DUE_STREAK {
        p.due_streak.set(0);
        if let Some(g) = queued() {
            return Some(g);
        }
    }
    if let Some(g) = due(held) {
        return Some(g);
    }
    p.due_streak.set(0);
    m.attention.clear(DUE);
    // Only the P's own core adds to its queue, but any may have added to this one.
    if !GLOBAL_DUE.is_empty() {
        m.attention.set(DUE);
    }
    queued()
}

/// Takes a goroutine that a timer woke, unless they have had their streak.
#[inline(always)]
fn due(Held { p, guard, .. }: Held) -> Option<GPtr> {
    let streak = p.due_streak.get();
    let g = (streak < DUE_STREAK).then(|| p.due.pop(guard))??;
    p.due_streak.set(streak + 1);
    Some(g)
}

#[cold]
#[inline(never)]
fn adopt_due(proof: Guarded, p: &P) {
    let guard = &proof.guard();
    if let Some(g) = GLOBAL_DUE.pop(guard) {
        p.due.push(guard, g);
        // A core that looked while it was on neither queue has gone to sleep.
        wake::for_work(guard, Work::Queued);
    }
}
