//! The protocol by which one core has another's cache drained. It touches no hardware.
//!
//! - A core *offers* its cache while it sleeps. Another core may then *take* it, for one step of
//!   draining. On waking, the owner withdraws the offer and waits for that step to end.
//! - A core that is awake is sent a *request*, and drains its own cache. If it falls asleep
//!   first, the requester takes the cache and finishes the request.
//!
//! A lock on the cache would be simpler, but would cost every allocation an atomic exchange.

#![forbid(unsafe_code)]

#[cfg(all(test, loom))]
mod loom_tests;

use crate::cpu::atomic::{AtomicBool, AtomicU8, Ordering::*};
use crate::cpu::relax;

/// Set and cleared by the owner.
const OFFERED: u8 = 1;
/// Set and cleared by the core that is draining.
const TAKEN: u8 = 2;

/// Who may use one core's cache, and whether its owner has been asked to drain it.
pub struct DrainState {
    access: AtomicU8,
    requested: AtomicBool,
}

impl DrainState {
    pub const fn new() -> Self {
        Self {
            access: AtomicU8::new(0),
            requested: AtomicBool::new(false),
        }
    }

    /// For the owner: offers the cache while `sleep` runs, and returns once no other core has it.
    #[inline]
    pub fn offer_during(&self, sleep: impl FnOnce()) {
        self.access.store(OFFERED, Release);
        sleep();
        self.access.fetch_and(!OFFERED, Relaxed);
        while self.access.load(Acquire) & TAKEN != 0 {
            relax();
        }
    }

    /// Runs `step` with sole use of the cache, if it is on offer and no other core has taken it.
    #[inline]
    pub fn try_drain<R>(&self, step: impl FnOnce() -> R) -> Option<R> {
        self.access
            .compare_exchange(OFFERED, OFFERED | TAKEN, Acquire, Relaxed)
            .ok()?;
        let result = step();
        self.access.fetch_and(!TAKEN, Release);
        Some(result)
    }

    /// Asks the owner to drain its cache. `interrupt` has it call
    /// [`handle_request`](Self::handle_request), or returns false, which cancels the request.
    #[inline]
    pub fn request(&self, interrupt: impl FnOnce() -> bool) {
        self.requested.store(true, Relaxed);
        if !interrupt() {
            self.requested.store(false, Relaxed);
        }
    }

    /// Whether a request is outstanding. Once the owner has completed it, the caller sees all that
    /// the owner freed.
    #[inline]
    pub fn is_requested(&self) -> bool {
        self.requested.load(Acquire)
    }

    /// For whoever has the cache: runs `step` if there is a request. `step` returns false once the
    /// cache is empty, which completes the request. Returns whether to call again.
    #[inline]
    pub fn handle_request(&self, step: impl FnOnce() -> bool) -> bool {
        if !self.requested.load(Relaxed) {
            return false;
        }
        let more = step();
        if !more {
            self.requested.store(false, Release);
        }
        more
    }
}
