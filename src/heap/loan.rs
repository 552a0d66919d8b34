//! Emptying the caches of idle cores.
//!
//! A few cached blocks can keep many spans from going back to the pool. So a core offers its cache
//! to the others while it sleeps, and on waking waits for at most one step of a borrower's.

use core::sync::atomic::{AtomicBool, AtomicU8, Ordering::*};

use super::cache;
use crate::arch::counter;
use crate::cpu::{Guard, MAX_CORES, PerCore, relax};

const OFFERED: u8 = 1;
const TAKEN: u8 = 2;

struct Loan {
    state: AtomicU8,
    /// The core has no goroutine to run, so it will soon be asleep if it is not yet.
    idle: AtomicBool,
}

static LOANS: PerCore<Loan> = PerCore::new(
    [const {
        Loan {
            state: AtomicU8::new(0),
            idle: AtomicBool::new(false),
        }
    }; MAX_CORES],
);

/// Says whether this core is without a goroutine to run.
#[inline(always)]
pub fn set_idle(guard: &Guard, idle: bool) {
    LOANS.get(guard).idle.store(idle, Relaxed);
}

/// Runs `sleep`, which must not use the heap, with this core's cache on offer.
#[inline]
pub fn lend_cache(guard: &Guard, sleep: impl FnOnce()) {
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

/// Empties the cache of this core and of every idle one, before an allocation is refused.
#[cold]
pub fn drain_idle_caches() {
    // A core that serves one interrupt after another may never be found asleep and empty.
    let deadline = counter::now() + counter::frequency() / 10;
    while counter::now() < deadline {
        let guard = Guard::enter();
        if drain_caches(&guard) {
            continue;
        }
        // A handler or a critical section could be what the other core is waiting for.
        let awaited = |core| LOANS.of(core).idle.load(Relaxed) && !cache::is_empty(core);
        if guard.is_nested() || !(0..MAX_CORES).any(awaited) {
            return;
        }
        relax();
    }
}
