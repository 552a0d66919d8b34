//! Due timers as work: a timer is fired at the priority of the goroutine that it is for.
//!
//! The timer interrupt fires a timer only if its goroutine [is next](is_timer_next). Otherwise it
//! [marks](mark_timers_due) that priority of that core's timers as due, and stays off for it. Due
//! timers are like a run queue that every core can see: a core fires one each time that it picks a
//! goroutine, so they are fired only as fast as their goroutines run.
//!
//! A timer may wake nobody. The core then interrupts itself, and goes on with the next when that
//! interrupt ends, so no step fires more than two.

#![cfg_attr(not(test), forbid(unsafe_code))]

use super::{core_priority, pin};
use crate::cpu::atomic::{AtomicU32, Ordering::Relaxed};
use crate::cpu::{CpuSet, Guard, GuardToken, MAX_CORES};
use crate::machine::interrupt::send_ipi;
use crate::sched::idle::{self, Work};
use crate::sched::m::{M, ThisM, random_below};
use crate::sched::p::OwnedP;
use crate::sched::pending::{self, Pending};
use crate::sched::queue::global;
use crate::sched::task::attrs::Priority;
use crate::sched::task::g::G;
use crate::sched::task::ready::ready_woken;
use crate::sched::task::state::Runnable;
use crate::upcall;

/// A byte for each priority, with a bit for each core. A bit changes only under the lock of that
/// core's timers.
static DUE: AtomicU32 = AtomicU32::new(0);

/// The priorities and cores whose timers were marked as due at one moment.
#[derive(Clone, Copy)]
pub struct DueTimers(u32);

impl DueTimers {
    #[inline(always)]
    pub fn get() -> Self {
        Self(DUE.load(Relaxed))
    }

    #[inline(always)]
    fn bit(core: usize, priority: Priority) -> u32 {
        1 << (priority as usize * MAX_CORES + core)
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline(always)]
    pub fn contains(self, core: usize, priority: Priority) -> bool {
        self.0 & Self::bit(core, priority) != 0
    }

    #[inline(always)]
    pub(in crate::sched) fn cores(self, priority: Priority) -> CpuSet {
        CpuSet::from_bits((self.0 >> (priority as usize * MAX_CORES)) as u8)
    }

    #[inline(always)]
    pub(in crate::sched) fn has_urgent(self) -> bool {
        self.0 >> MAX_CORES != 0
    }

    #[inline(always)]
    pub(in crate::sched) fn highest(self) -> Option<Priority> {
        Some(Priority::from_bits(
            self.0.checked_ilog2()? as usize / MAX_CORES,
        ))
    }

    pub(in crate::sched) fn only_of(self, core: usize) -> Self {
        Self(self.0 & u32::from_ne_bytes([1 << core; 4]))
    }
}

/// Leaves the timers of `core` at `priority` to the scheduler, and gets a core to come for them.
#[cold]
#[inline(never)]
pub fn mark_timers_due(token: GuardToken, core: usize, priority: Priority) {
    let guard = &token.guard();
    let m = ThisM::get(guard);
    DUE.fetch_or(DueTimers::bit(core, priority), Relaxed);
    if pin::is_reserved(M::of(core)) {
        // It has no P, and no tick, to bring it back for them.
        idle::wake_for_pinned(guard, M::of(core), priority);
    }
    if priority > Priority::Normal {
        m.request(Pending::URGENT);
        return core_priority::find_core(guard, priority);
    }
    match m.priority.is(Priority::Normal) {
        true => m.request(Pending::WOKEN),
        false => pending::request_all(Pending::WOKEN),
    }
    idle::wake_p(guard, Work::Queued);
}

/// Undoes [`mark_timers_due`], and returns whether they were marked.
#[inline]
pub fn unmark_timers(core: usize, priority: Priority) -> bool {
    let marked = DueTimers::get().contains(core, priority);
    if marked {
        DUE.fetch_and(!DueTimers::bit(core, priority), Relaxed);
    }
    marked
}

/// Whether an interrupt should fire a timer of `priority`, because its goroutine would be the next
/// to run here. One that runs on a lent priority must not hold back its lender's time-out.
#[inline(always)]
pub fn is_timer_next(guard: &Guard, priority: Priority) -> bool {
    #[cold]
    #[inline(never)]
    fn is_next_among_equals(token: GuardToken, priority: Priority) -> bool {
        let guard = &token.guard();
        G::current(guard).is_boosted() || highest_queued(guard) < Some(priority)
    }
    let running = G::current(guard).attrs.priority();
    priority > running || priority == running && is_next_among_equals(guard.token(), priority)
}

/// The highest priority among the queued goroutines that would go before one that a timer wakes now.
fn highest_queued(guard: &Guard) -> Option<Priority> {
    let m = ThisM::get(guard);
    if pin::is_reserved(m) {
        return m.pinned.highest();
    }
    let is_local = OwnedP::current(guard).is_some_and(|p| !p.p().queue.woken.is_empty());
    let woken = (is_local || !global::WOKEN.is_empty()).then_some(Priority::Normal);
    m.pinned.highest().max(global::URGENT.highest()).max(woken)
}

/// Before a pick among goroutines of at least priority `least`: fires the most urgent due timer,
/// unless a more urgent goroutine is queued.
#[inline(always)]
pub(super) fn fire_for_pick(guard: &Guard, least: Priority) {
    if !DueTimers::get().is_empty() {
        fire_if(guard.token(), &|guard, due| {
            Some(due) >= highest_queued(guard).max(Some(least))
        });
    }
}

/// When an interrupt ends: fires the most urgent due timer, if that [is next](is_timer_next).
#[inline(always)]
pub(super) fn fire_if_next(guard: &Guard) {
    if !DueTimers::get().is_empty() {
        fire_if(guard.token(), &is_timer_next);
    }
}

#[inline(never)]
fn fire_if(token: GuardToken, is_wanted: &dyn Fn(&Guard, Priority) -> bool) {
    let guard = &token.guard();
    let m = ThisM::get(guard);
    let most_urgent = || {
        let due = DueTimers::get();
        let due = if pin::is_reserved(m) {
            due.only_of(m.index())
        } else {
            due
        };
        due.highest()
            .map(|priority| (priority, due.cores(priority)))
    };
    let Some((priority, cores)) = most_urgent().filter(|due| is_wanted(guard, due.0)) else {
        return;
    };
    // At random, so that an overloaded core's timers do not starve another's.
    if let Some(core) = cores.next_from(random_below(guard, MAX_CORES))
        && let Some(g) = upcall::fire_timer(token, core, priority)
    {
        ready_woken(guard, g);
    }
    let is_left_behind = |(due, _)| highest_queued(guard) < Some(due) && is_wanted(guard, due);
    if !m.has_handoff() && most_urgent().is_some_and(is_left_behind) {
        m.request(Pending::WOKEN);
        send_ipi(m.index());
    }
}

/// Fires a due Normal timer of this core's. Its goroutine needs no queue if it is an ordinary one.
#[inline(always)]
pub(super) fn fire_own(p: &OwnedP) -> Option<Runnable> {
    let (guard, core) = (p.guard(), p.m().index());
    if !DueTimers::get().contains(core, Priority::Normal) {
        return None;
    }
    let g = upcall::fire_timer(guard.token(), core, Priority::Normal)?;
    if g.attrs.is_default() {
        return Some(g.into_runnable());
    }
    ready_woken(guard, g);
    None
}

#[cfg(all(test, loom))]
mod loom_tests;
