//! A core with nothing to run: it waits in WFI with no tick, and handles interrupts meanwhile.

use super::state::with_state;
use super::wake::{interrupt_woken, recheck_pinned, recheck_queues};
use super::watcher::Watcher;
use crate::arch::interrupts;
use crate::cpu::clock::{self, NEVER};
use crate::cpu::{Cause, Guard, die};
use crate::machine::interrupt::dispatch;
use crate::sched::m::ThisM;
use crate::sched::p::OwnedP;
use crate::sched::policy::{pin, tick};
use crate::vm::scavenger;
use crate::{heap, upcall};

/// Proof that every core is idle and in WFI, or about to enter it. None holds a lock, and none can
/// leave that state, since the idle lock is held.
pub struct AllIdle<'a> {
    guard: &'a Guard,
    wakeup_count: u64,
}

impl AllIdle<'_> {
    pub fn guard(&self) -> &Guard {
        self.guard
    }

    /// A number that changes whenever a core has been given something to run.
    pub fn wakeup_count(&self) -> u64 {
        self.wakeup_count
    }
}

/// Releases the P, and waits until the core is woken (Go's `stopm`). Returns whether it then counts
/// as spinning.
///
/// # Safety
/// The caller is G0, masked, with no lock and no [`OwnedP`].
pub(super) unsafe fn stop_m(guard: &Guard, spinning: bool) -> bool {
    let m = ThisM::get(guard);
    let core = m.index();
    // SAFETY: the caller's promise.
    let p = OwnedP::current(guard).map(|p| unsafe { p.detach() }.index);
    let (woken, is_watcher) = with_state(guard, |state| {
        (state.go_idle(core, p, spinning), state.is_watcher(core))
    });
    interrupt_woken(guard, woken);
    recheck_pinned(guard, m);
    recheck_queues(guard);

    m.counters.set_awake(false);
    scavenger::note_activity();
    let mut watcher = is_watcher.then(Watcher::new);
    let wakeup = loop {
        if let Some(wakeup) = with_state(guard, |state| state.take_wakeup(core)) {
            break wakeup;
        }
        // SAFETY: the caller's promise.
        unsafe { cpu_idle(guard, watcher.as_ref().map_or(NEVER, Watcher::deadline)) };
        watcher = watcher.and_then(|watcher| watcher.poll_if_due(guard));
    };
    m.counters.set_awake(true);
    m.next_tick.set(clock::now() + tick::time_slice());
    upcall::reprogram_timer(guard);
    if let Some(p) = wakeup.p {
        // SAFETY: it was given to this core, which had none.
        unsafe { OwnedP::attach(guard, p.into()) };
    }
    wakeup.spinning
}

/// Waits for one interrupt, until `deadline` at the latest, and handles it. The last core to get
/// here checks for deadlock.
///
/// # Safety
/// As for [`stop_m`].
unsafe fn cpu_idle(guard: &Guard, deadline: u64) {
    let m = ThisM::get(guard);
    let scavenge_at = match pin::is_reserved(m) {
        true => NEVER,
        false => scavenger::before_sleep(guard, deadline, heap::drain_caches),
    };
    m.next_tick.set(deadline.min(scavenge_at));
    upcall::reprogram_timer_for_idle(guard);
    let is_deadlocked = with_state(guard, |state| {
        state.enter_wfi(m.index()).is_some_and(|wakeup_count| {
            upcall::is_deadlocked(&AllIdle {
                guard,
                wakeup_count,
            })
        })
    });
    if is_deadlocked {
        die(Cause::Deadlock);
    }
    // SAFETY: the wait does not allocate, and no handler runs while the core is masked.
    unsafe { heap::with_cache_offered(guard, interrupts::wait) };
    with_state(guard, |state| state.leave_wfi(m.index()));
    // SAFETY: the caller's promise.
    unsafe { dispatch(guard, None, || {}) };
}
