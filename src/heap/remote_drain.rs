//! Emptying the caches of other cores.
//!
//! A few cached blocks can keep many spans from going back to the pool. So a core offers its cache
//! to the others while it sleeps, and on waking waits for at most one step of a borrower's. Before
//! an allocation is refused, a core that is awake is interrupted and empties its own.

use core::sync::atomic::{AtomicBool, AtomicU8, Ordering::*};

use super::cache;
use crate::arch::counter;
use crate::cpu::{Guard, MAX_CORES, PerCore, relax};

const OFFERED: u8 = 1;
const TAKEN: u8 = 2;

struct Loan {
    state: AtomicU8,
    /// Another core waits for this one to empty its cache.
    recalled: AtomicBool,
}

static LOANS: PerCore<Loan> = PerCore::new(
    [const {
        Loan {
            state: AtomicU8::new(0),
            recalled: AtomicBool::new(false),
        }
    }; MAX_CORES],
);

/// Takes a step in emptying this core's cache, if that is wanted. Returns whether to call again.
#[inline]
pub fn handle_drain_request(guard: &Guard) -> bool {
    let recalled = &LOANS.get(guard).recalled;
    if !recalled.load(Relaxed) {
        return false;
    }
    let more = cache::drain_own_cache(guard);
    if !more {
        recalled.store(false, Release);
    }
    more
}

/// Runs `sleep`, during which other cores may drain this core's cache.
///
/// # Safety
///
/// Nothing on this core may use the heap until `sleep` returns.
#[inline]
pub unsafe fn with_cache_offered(guard: &Guard, sleep: impl FnOnce()) {
    let state = &LOANS.get(guard).state;
    state.store(OFFERED, Release);
    sleep();
    state.fetch_and(!OFFERED, Relaxed);
    while state.load(Acquire) & TAKEN != 0 {
        relax();
    }
}

/// Gives back some blocks of this core or of a sleeping one. Returns false once they have none.
pub fn drain_caches(guard: &Guard) -> bool {
    cache::drain_own_cache(guard)
        || LOANS.iter().enumerate().any(|(core, Loan { state, .. })| {
            state
                .compare_exchange(OFFERED, OFFERED | TAKEN, Acquire, Relaxed)
                .is_ok()
                && {
                    // SAFETY: the core is asleep, and waits for the loan to end when it wakes.
                    let drained = unsafe { cache::drain(guard, core) };
                    state.fetch_and(!TAKEN, Release);
                    drained
                }
        })
}

/// Empties every core's cache, before an allocation is refused.
#[cold]
pub fn drain_all_caches() {
    unsafe extern "Rust" {
        /// Has `core` call `handle_drain_request`, unless it is not to be disturbed.
        safe fn gobare_recall_cache(core: usize) -> bool;
    }
    // A core with interrupts masked does not answer, and a busy one fills its cache again.
    let deadline = counter::now() + counter::frequency() / 10;
    let in_time = || counter::now() < deadline;
    while in_time() && drain_caches(&Guard::enter()) {}
    // A handler or a critical section could be what the other core is waiting for.
    if Guard::enter().is_nested() {
        return;
    }
    for core in (0..MAX_CORES).filter(|&core| !cache::is_empty(core)) {
        let recalled = &LOANS.of(core).recalled;
        recalled.store(true, Relaxed);
        if !gobare_recall_cache(core) {
            recalled.store(false, Relaxed);
        }
    }
    while in_time() && LOANS.iter().any(|loan| loan.recalled.load(Acquire)) {
        relax();
    }
}
