//! Choosing what this core runs next from what it has at hand: Go's `findRunnable`, up to where that
//! starts to steal.
//!
//! In order:
//! 1. The most urgent goroutine above Normal.
//! 2. Every other time, a pinned goroutine, or another core's need for the P.
//! 3. A *woken* goroutine: one that a timer or a handler made ready. See [`turns`](super::turns).
//! 4. Run-next, then the P's ring, then the global queue.
//!
//! A pending flag announces each of the first three, so [`fast`] can go straight to the fourth. A
//! due timer counts as a goroutine of its priority: see [`timers`].

use super::preempt::recheck_boost;
use super::timers::{self, DueTimers};
use super::{core_priority, pin};
use crate::cpu::atomic::Ordering::Relaxed;
use crate::cpu::{Guard, GuardToken};
use crate::sched::idle::{self, Work, gomaxprocs};
use crate::sched::m::ThisM;
use crate::sched::p::OwnedP;
use crate::sched::pending::Pending;
use crate::sched::queue::global;
use crate::sched::task::attrs::Priority;
use crate::sched::task::g::G;
use crate::sched::task::pack_always;
use crate::sched::task::state::{Runnable, Waiting};
use crate::sched::task::switch::Next;
use crate::sched::{stats, trace};

/// The outcome of [`fast`].
enum Fast {
    Found(Runnable),
    /// The switch has been counted, and the global queue must be polled.
    PollGlobal,
    Empty,
}

/// The fast path, for a core with no pending flag: run-next, or else the ring.
#[inline(always)]
fn fast(p: &OwnedP) -> Fast {
    if p.count_switch() {
        return Fast::PollGlobal;
    }
    p.get().map_or(Fast::Empty, Fast::Found)
}

/// Takes run-next, if the fast path is open.
#[inline(always)]
pub fn run_next(guard: &Guard) -> Option<Runnable> {
    let p = OwnedP::unless_pending(guard, Pending::all())?;
    p.take_next_unless_polling()
}

/// What to switch to after a goroutine has parked or finished: G0, if none is at hand. It calls
/// `before_slow_path` if it leaves the fast one.
///
/// # Safety
/// As for [`slow`].
#[inline(always)]
pub unsafe fn next(guard: &Guard, before_slow_path: impl FnOnce()) -> Next {
    match OwnedP::unless_pending(guard, Pending::all()).map(|p| fast(&p)) {
        Some(Fast::Found(g)) => g.into(),
        other => {
            before_slow_path();
            // SAFETY: the caller's promise.
            unsafe { next_slow(guard.token(), matches!(other, Some(Fast::PollGlobal))) }
        }
    }
}

/// Takes `woken` to run next without passing through run-next, if the fast path is open.
#[inline(always)]
pub fn bypass_queue(guard: &Guard, woken: Waiting) -> Option<Runnable> {
    let p = OwnedP::unless_pending(guard, Pending::all()).filter(|_| woken.attrs.is_default())?;
    p.pick_unless_polling(|| Some(woken.into_runnable()))
}

/// The slow path of [`next`]. Timers wake goroutines often, so that case skips its other checks.
///
/// # Safety
/// As for [`slow`].
#[inline(never)]
unsafe fn next_slow(token: GuardToken, poll_global: bool) -> Next {
    let guard = &token.guard();
    if !poll_global
        && let Some(p) = OwnedP::unless_pending(guard, !Pending::WOKEN)
        && global::WOKEN.is_empty()
        && let Some(g) = p.pick_unless_polling(|| woken(&p, || timers::fire_own(&p)))
    {
        return g.into();
    }
    // SAFETY: the caller's promise.
    unsafe { next_or_g0(token, poll_global) }
}

/// What [`slow`] finds, or else G0.
///
/// # Safety
/// As for [`slow`].
#[inline(never)]
unsafe fn next_or_g0(token: GuardToken, poll_global: bool) -> Next {
    let guard = &token.guard();
    let m = ThisM::get(guard);
    let needs_g0 = m.has_pending(Pending::PACK_ALWAYS) && pack_always::pack_after_switch(guard);
    // SAFETY: the caller's promise.
    let found = (!needs_g0).then(|| unsafe { slow(guard, Priority::Normal, poll_global) });
    let Some(g) = found.flatten() else {
        stats::charge_cpu_time(m, G::current(guard));
        return Next::g0(m);
    };
    trace::go_start(guard, &g);
    g.into()
}

/// Takes a goroutine of at least priority `least`, heeding every pending flag. It may release the P
/// instead. `poll_global` is set after [`Fast::PollGlobal`].
///
/// # Safety
/// No [`OwnedP`] from before the call is used after it.
#[inline(always)]
pub unsafe fn slow(guard: &Guard, least: Priority, poll_global: bool) -> Option<Runnable> {
    const FOR_PINNED: Pending = Pending::PINNED.union(Pending::P_WANTED);
    let m = ThisM::get(guard);
    let Some(p) = OwnedP::current(guard) else {
        return pin::is_reserved(m).then(|| on_reserved_core(guard.token(), least))?;
    };
    let queue = &p.p().queue;
    let skips_woken = p.p().turns.is_others_turn() && (!queue.is_empty() || global::len() != 0);
    // A Normal timer waits for those that were woken before it, but only until the next poll.
    let has_woken = !queue.woken.is_empty() || !global::WOKEN.is_empty();
    match skips_woken || has_woken && !poll_global && !p.is_poll_due() {
        true => timers::fire_for_pick(guard, least.max(Priority::High)),
        false => timers::fire_for_pick(guard, least),
    }
    let poll_global = poll_global || p.count_switch();
    let pending = m.pending();
    if pending.intersects(Pending::RELEASE_P | Pending::URGENT | FOR_PINNED)
        || least > Priority::Normal
    {
        // SAFETY: the caller's promise, and `p` is not used once it has been released.
        if pending.contains(Pending::RELEASE_P) && unsafe { release_p_if_needed(guard.token()) } {
            return None;
        }
        let urgent = core_priority::pick_urgent(&p, least);
        if urgent.is_some() || least > Priority::Normal {
            return urgent;
        }
        if pending.intersects(FOR_PINNED) {
            // SAFETY: as above.
            return unsafe { pinned_or_unpinned(guard.token(), poll_global) };
        }
    }
    unpinned(&p, poll_global)
}

/// Lets pinned goroutines, of this core or of one that waits for the P, alternate with all others.
///
/// # Safety
/// As for [`slow`].
#[inline(never)]
unsafe fn pinned_or_unpinned(token: GuardToken, poll_global: bool) -> Option<Runnable> {
    let guard = &token.guard();
    let p = OwnedP::current(guard)?;
    let (m, pinned_turn) = (p.m(), &p.p().pinned_turn);
    let was_pinned_turn = pinned_turn.load(Relaxed);
    pinned_turn.store(true, Relaxed);
    if !was_pinned_turn && let Some(g) = unpinned(&p, poll_global) {
        return Some(g);
    }
    // A core that was given the P for its pinned goroutine runs that before passing the P on.
    let must_run_pinned = !m.ran_pinned.replace(true) && m.pinned.highest().is_some();
    let p = match !must_run_pinned && m.has_pending(Pending::P_WANTED) {
        // SAFETY: the caller's promise.
        true => unsafe { idle::pass_p_to_waiting_core(p) }.err()?,
        false => p,
    };
    pinned_turn.store(false, Relaxed);
    pinned(&p).or_else(|| unpinned(&p, poll_global))
}

/// A reserved core runs its pinned goroutines without a P.
#[inline(never)]
fn on_reserved_core(token: GuardToken, least: Priority) -> Option<Runnable> {
    let guard = &token.guard();
    let pinned = &ThisM::get(guard).pinned;
    timers::fire_for_pick(guard, least);
    let priority = pinned.highest().filter(|&highest| highest >= least)?;
    let g = pinned.pop(guard, priority)?;
    recheck_boost(guard, &g, priority);
    Some(g)
}

/// Releases the P if this core may not keep it or another waits for it, and returns whether it did.
///
/// # Safety
/// If it returns true, no [`OwnedP`] from before the call is used again.
#[cold]
unsafe fn release_p_if_needed(token: GuardToken) -> bool {
    let guard = &token.guard();
    let Some(p) = OwnedP::current(guard) else {
        return true;
    };
    p.m().acknowledge(Pending::RELEASE_P);
    // SAFETY: the caller's promise.
    unsafe {
        if p.p().index >= gomaxprocs() || pin::is_reserved(p.m()) {
            idle::handoff_p(p);
            return true;
        }
        idle::pass_p_to_waiting_core(p).is_ok()
    }
}

fn pinned(p: &OwnedP) -> Option<Runnable> {
    let m = p.m();
    m.acknowledge(Pending::PINNED);
    let g = m.pinned.pop(p.guard(), Priority::Normal);
    if m.pinned.highest().is_some() {
        m.request(Pending::PINNED);
    }
    g
}

#[inline(always)]
fn unpinned(p: &OwnedP, poll_global: bool) -> Option<Runnable> {
    let (m, guard, turns) = (p.m(), p.guard(), &p.p().turns);
    if m.has_pending(Pending::DRAW_GLOBAL) {
        OwnedP::draw_global(guard.token());
    }
    if poll_global && let Some(g) = global::NORMAL.pop(guard) {
        // Run-next and the woken keep their slice, or those who switch often would lose theirs.
        if p.p().queue.ring.peek_next().is_none() && !m.has_pending(Pending::WOKEN) {
            return Some(g);
        }
        p.put(g);
    }
    let queued = || p.get().or_else(|| p.get_global());
    if !m.has_pending(Pending::WOKEN) {
        return queued();
    }
    if !global::WOKEN.is_empty() {
        take_global_woken(guard.token());
    }
    if let found @ Some(_) = turns.take_other(queued).or_else(|| woken(p, || None)) {
        return found;
    }
    m.acknowledge(Pending::WOKEN);
    // Only this core adds to its P's list, but any core may have added to these.
    let has_woken = has_shared_woken();
    if has_woken {
        m.request(Pending::WOKEN);
    }
    turns.end_streak(has_woken);
    queued()
}

/// Whether a woken goroutine, or a due Normal timer, waits for whichever P comes first.
#[inline(always)]
pub(super) fn has_shared_woken() -> bool {
    !global::WOKEN.is_empty() || !DueTimers::get().cores(Priority::Normal).is_empty()
}

/// Takes a woken goroutine, or else what `otherwise` finds, unless it is the others' turn.
#[inline(always)]
fn woken(p: &OwnedP, otherwise: impl FnOnce() -> Option<Runnable>) -> Option<Runnable> {
    p.p()
        .turns
        .take_woken(|| p.p().queue.woken.pop(p.guard()).or_else(otherwise))
}

/// Moves one goroutine from the global woken list to this P's.
#[cold]
#[inline(never)]
fn take_global_woken(token: GuardToken) {
    let guard = &token.guard();
    if let Some(p) = OwnedP::current(guard)
        && let Some(g) = global::WOKEN.pop(guard)
    {
        p.p().queue.woken.push(guard, g);
        // A core that looked while it was on neither list may have gone idle.
        idle::wake_p(guard, Work::Queued);
    }
}
