//! Moving Ps between cores, and limiting how many there are and which cores may have one.

use super::state::{State, with_state};
use super::wake::{interrupt_woken, recheck_queues};
use crate::cpu::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::cpu::{AtomicCpuSet, CpuSet, Guard, num_online};
use crate::machine::interrupt::send_ipi;
use crate::sched::m::{M, ThisM};
use crate::sched::p::OwnedP;
use crate::sched::pending::Pending;
use crate::sched::trace;

// Copies from the idle state, for readers without its lock. They are written under it.
static GOMAXPROCS: AtomicUsize = AtomicUsize::new(0);
static RESERVED: AtomicCpuSet = AtomicCpuSet::new();

/// How many goroutines can run at once.
#[inline]
pub fn gomaxprocs() -> usize {
    GOMAXPROCS.load(Relaxed)
}

/// The cores that run only the goroutines pinned to them, and do so without a P.
#[inline(always)]
pub fn reserved_cores() -> CpuSet {
    RESERVED.get()
}

/// This core's P, which it takes from the free ones if it has none (Go's `pidleget`). It prefers the
/// one that it owned last.
pub fn acquire_p(guard: &Guard) -> Option<OwnedP<'_>> {
    OwnedP::current(guard).or_else(|| {
        let m = ThisM::get(guard);
        let index = with_state(guard, |state| state.acquire_p(m.index(), m.last_p().index))?;
        // SAFETY: the core had no P, and the state has just given it this one.
        Some(unsafe { OwnedP::attach(guard, index) })
    })
}

/// Gives up the P, and sees that its goroutines run (Go's `handoffp`): on an idle core that takes the
/// P over, or else on the other cores, from the global queue.
///
/// # Safety
/// As for [`OwnedP::detach`].
pub unsafe fn handoff_p(p: OwnedP) {
    let (guard, core) = (p.guard(), p.m().index());
    // SAFETY: the caller's promise.
    let p = unsafe { p.detach() };
    if !p.queue.is_empty() {
        let pass =
            |state: &mut State| (p.index < gomaxprocs()).then(|| state.pass_p(p.index, core))?;
        if let taker @ Some(_) = with_state(guard, pass) {
            return interrupt_woken(guard, taker);
        }
    }
    // SAFETY: the state still counts the P as this core's.
    unsafe { p.queue.drain_to_global(guard) };
    let taker = with_state(guard, |state| state.release_p(p.index, core));
    interrupt_woken(guard, taker);
    recheck_queues(guard);
}

/// Passes the P, with its queue, to a core that waits for one. If none does, it returns the P.
///
/// # Safety
/// As for [`OwnedP::detach`], if it succeeds.
pub unsafe fn pass_p_to_waiting_core(p: OwnedP) -> Result<(), OwnedP> {
    let (guard, core) = (p.guard(), p.m().index());
    p.m().acknowledge(Pending::P_WANTED);
    let taker = with_state(guard, |state| match state.next_waiting_core(core) {
        // SAFETY: the caller's promise.
        Some(_) => Ok(state.pass_p(unsafe { p.detach() }.index, core)),
        None => Err(p),
    })?;
    interrupt_woken(guard, taker);
    Ok(())
}

/// Allows `count` Ps, at most one for each core, and returns how many there were (Go's `procresize`).
/// Those that are now too many are released soon: see [`all_ps_resized`].
pub fn set_gomaxprocs(guard: &Guard, count: usize) -> usize {
    let count = count.clamp(1, num_online());
    let previous = with_state(guard, |state| {
        state.allow_ps(count);
        GOMAXPROCS.swap(count, Relaxed)
    });
    trace::gomaxprocs(guard, count);
    if count < previous {
        for m in M::all() {
            m.request(Pending::RELEASE_P);
            send_ipi(m.index());
        }
    }
    while let taker @ Some(_) = with_state(guard, |state| state.give_p_to_waiting_core(0)) {
        interrupt_woken(guard, taker);
    }
    recheck_queues(guard);
    previous
}

/// Whether every P beyond GOMAXPROCS has been released.
pub fn all_ps_resized(guard: &Guard) -> bool {
    with_state(guard, |state| !state.has_excess_ps())
}

/// Adds `core` to the [`reserved_cores`], unless that would leave no other.
pub fn try_reserve(guard: &Guard, core: usize) -> bool {
    with_state(guard, |state| {
        let reserved = state.reserve(core);
        if reserved {
            RESERVED.insert(core);
        }
        reserved
    })
}
