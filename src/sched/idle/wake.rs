//! Waking idle cores for work.

#![forbid(unsafe_code)]

use super::state::{WakeResult, Work, needs_wakeup, with_state};
use crate::cpu::{Guard, GuardToken};
use crate::machine::interrupt::send_ipi;
use crate::sched::m::M;
use crate::sched::p::P;
use crate::sched::pending::{self, Pending};
use crate::sched::policy::preempt::resched_core;
use crate::sched::policy::timers::DueTimers;
use crate::sched::policy::{core_priority, pin};
use crate::sched::queue::global;
use crate::sched::task::attrs::Priority;

/// Sees that a core comes for the `work` that the caller has just added (Go's `wakep`).
#[inline(always)]
pub fn wake_p(guard: &Guard, work: Work) {
    #[cold]
    #[inline(never)]
    fn wake(token: GuardToken) {
        let guard = &token.guard();
        let woken = with_state(guard, |state| {
            state.wake_unless_spinning(guard.core_index())
        });
        interrupt_woken(guard, woken);
    }
    if needs_wakeup(work) {
        wake(guard.token());
    }
}

/// Why [`start_idle_m`] failed.
pub enum StartError {
    NoFreeP,
    /// A P is free, but no core is.
    NoIdleCore,
}

/// Wakes an idle core with a P, even if another is spinning (Go's `startm`).
#[inline]
pub fn start_idle_m(guard: &Guard) -> Result<(), StartError> {
    let woken = with_state(guard, |state| {
        let woken = state.wake_any(guard.core_index());
        woken.ok_or_else(|| match state.free_ps().is_empty() {
            true => StartError::NoFreeP,
            false => StartError::NoIdleCore,
        })
    })?;
    interrupt_woken(guard, Some(woken));
    Ok(())
}

/// Gets a core out of WFI to take its wake-up. This core, if it is the one, is out already.
#[inline]
pub(super) fn interrupt_woken(guard: &Guard, core: Option<usize>) {
    if let Some(core) = core.filter(|&core| core != guard.core_index()) {
        send_ipi(core);
    }
}

/// Wakes a core for whatever is queued. It must follow every change to the idle state.
pub fn recheck_queues(guard: &Guard) {
    core_priority::find_core_for_queued(guard);
    let queues = || P::all().iter().map(|p| &p.queue);
    let has_timers = !DueTimers::get().is_empty();
    if has_timers {
        // The core that marked them may have given up its P since.
        pending::request_all(Pending::WOKEN);
    }
    let is_queued = has_timers
        || global::len() != 0
        || global::URGENT.highest().is_some()
        || queues().any(|queue| !queue.ring.is_empty() || !queue.woken.is_empty());
    if is_queued {
        wake_p(guard, Work::Queued);
    } else if queues().any(|queue| queue.ring.peek_next().is_some()) {
        wake_p(guard, Work::RunNext);
    }
}

/// Like [`recheck_queues`], for the goroutines that are pinned to `m`, and for its own due
/// timers if it is reserved.
#[inline]
pub fn recheck_pinned(guard: &Guard, m: &M) {
    let due = DueTimers::get().only_of(m.index()).highest();
    if let Some(priority) = m.pinned.highest().max(due.filter(|_| pin::is_reserved(m))) {
        wake_for_pinned(guard, m, priority);
    }
}

/// Sees that `m` comes for the goroutine that has just been put on its pinned queue.
pub fn wake_for_pinned(guard: &Guard, m: &M, priority: Priority) {
    m.request(Pending::PINNED);
    match with_state(guard, |state| state.wake_core(m.index())) {
        WakeResult::Woken => interrupt_woken(guard, Some(m.index())),
        WakeResult::AlreadyAwake if priority > Priority::Normal => resched_core(guard, m),
        WakeResult::AlreadyAwake => {}
        WakeResult::WaitsForP => {
            pending::request_all(Pending::P_WANTED);
            if let Some(lower) = core_priority::lowest_core_below(priority, None) {
                lower.request(Pending::RELEASE_P);
                resched_core(guard, lower);
            }
        }
    }
}
