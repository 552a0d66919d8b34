//! A core with nothing to run: it waits in WFI with no tick, and handles interrupts meanwhile.

use super::state::with_state;
use super::wake::{interrupt_woken, recheck_pinned, recheck_queues};
use super::watcher::Watcher;
use crate::arch::interrupts;
use crate::cpu::clock::NEVER;
use crate::cpu::{Cause, Guard, die};
use crate::machine::interrupt::dispatch;
use crate::sched::m::ThisM;
use crate::sched::p::OwnedP;
use crate::sched::policy::{pin, tick};
use crate::vm::scavenger;
use crate::{heap, upcall};

/// Releases the P, and waits until the core is woken (Go's `stopm`). Returns whether it then counts
/// as spinning.
///
/// # Safety
/// The caller is G0, masked, with no lock and no [`OwnedP`].
pub(super) unsafe fn stop_m(guard: &Guard, spinning: bool) -> bool {
    let m = ThisM::get(guard);
    let core = m.index();
    // The P has no work, so its next owner begins a new slice.
    m.next_tick.set(NEVER);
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
    if interrupts::is_pending() {
        // A core that is woken at once, again and again, must still let interrupts in.
        // SAFETY: the caller's promise.
        unsafe { dispatch(guard, None, || {}) };
    }
    let wakeup = loop {
        if let Some(wakeup) = with_state(guard, |state| state.take_wakeup(core)) {
            break wakeup;
        }
        // SAFETY: the caller's promise.
        unsafe { cpu_idle(guard, watcher.as_ref().map_or(NEVER, Watcher::deadline)) };
        watcher = watcher.and_then(|watcher| watcher.poll_if_due(guard));
    };
    m.counters.set_awake(true);
    match wakeup.p {
        // SAFETY: it was given to this core, which had none.
        Some(p) => _ = unsafe { OwnedP::attach(guard, p.into()) },
        None => tick::set_next_tick(guard, NEVER),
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
    upcall::reprogram_timer(guard);
    let is_deadlocked = with_state(guard, |state| {
        state.enter_wfi(m.index()) && upcall::is_deadlocked(guard)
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
