//! Draining the caches of other cores, because a few cached blocks can keep many spans from being
//! freed. `drain_state` has the protocol.

use core::time::Duration;

use super::cache;
use super::drain_state::DrainState;
use crate::cpu::{Guard, MAX_CORES, PerCore, clock, relax};
use crate::upcall;

static STATES: PerCore<DrainState> = PerCore::new([const { DrainState::new() }; MAX_CORES]);

/// Whether another core has asked this one to drain its cache.
#[inline(always)]
pub fn is_drain_requested(guard: &Guard) -> bool {
    STATES.get(guard).is_requested()
}

/// Takes a step of draining this core's cache, if another core has asked for that. Returns whether
/// to call again.
#[inline]
pub fn handle_drain_request(guard: &Guard) -> bool {
    STATES
        .get(guard)
        .handle_request(|| cache::drain_own_cache(guard))
}

/// Runs `sleep`, during which other cores may drain this core's cache.
///
/// # Safety
///
/// Nothing on this core may use the heap until `sleep` returns.
#[inline]
pub unsafe fn with_cache_offered(guard: &Guard, sleep: impl FnOnce()) {
    STATES.get(guard).offer_during(sleep);
}

/// Frees a batch of blocks from this core's cache or a sleeping core's. Returns false if they had
/// none.
pub fn drain_caches(guard: &Guard) -> bool {
    cache::drain_own_cache(guard)
        || STATES.iter().enumerate().any(|(core, state)| {
            // SAFETY: `try_drain` gives the step sole use of that core's cache.
            state.try_drain(|| unsafe { cache::drain(guard, core) }) == Some(true)
        })
}

/// Drains every core's cache, before an allocation is refused.
#[cold]
pub fn drain_all_caches() {
    // Give up after 100 ms: a core that is masked or runs an urgent goroutine does not answer, and a
    // busy one refills its cache.
    let deadline = clock::after(Duration::from_millis(100));
    let in_time = || clock::now() < deadline;
    while in_time() && drain_caches(&Guard::enter()) {}
    // The other core may be spinning on a lock that this handler or critical section holds.
    if Guard::enter().is_nested() {
        return;
    }
    for core in (0..MAX_CORES).filter(|&core| !cache::is_empty(core)) {
        STATES
            .of(core)
            .request(|| upcall::interrupt_unless_reserved(core));
    }
    while in_time() && STATES.iter().any(DrainState::is_requested) {
        (0..MAX_CORES).for_each(|core| answer_for(&Guard::enter(), core));
        relax();
    }
}

/// Takes a step of the request to `core`, if that is this one or has gone to sleep.
fn answer_for(guard: &Guard, core: usize) {
    let state = STATES.of(core);
    if core == guard.core_index() {
        handle_drain_request(guard);
    } else if state.is_requested() {
        // SAFETY: `try_drain` gives the step sole use of that core's cache.
        state.try_drain(|| state.handle_request(|| unsafe { cache::drain(guard, core) }));
    }
}
