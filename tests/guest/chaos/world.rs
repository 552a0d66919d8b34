//! What the actors of a round share, and the books that must balance at its end.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gobare::sync::WaitGroup;

use super::{locks::Locks, post::Office};
use crate::support::Rng;

/// A count that comes out right only if its increments exclude each other.
#[derive(Default)]
pub struct Tally {
    fragile: AtomicU64,
    exact: AtomicU64,
}

impl Tally {
    /// Reads, runs `between`, and writes.
    pub fn increment(&self, between: impl FnOnce()) {
        let read = self.fragile.load(Relaxed);
        between();
        self.fragile.store(read + 1, Relaxed);
        self.exact.fetch_add(1, Relaxed);
    }

    /// Returns the count.
    pub fn audit(&self, what: &str) -> u64 {
        let (fragile, exact) = (self.fragile.load(Relaxed), self.exact.load(Relaxed));
        assert_eq!(fragile, exact, "increments under {what}");
        exact
    }
}

pub struct World {
    pub office: Office,
    pub acts: AtomicU64,
    /// The goroutines that nobody joins.
    pub detached: WaitGroup,
    pub locks: Locks,
    in_critical_section: Tally,
}

impl World {
    pub fn new(office: Office) -> Self {
        Self {
            office,
            acts: AtomicU64::new(0),
            detached: WaitGroup::new(),
            locks: Locks::new(),
            in_critical_section: Tally::default(),
        }
    }

    pub fn send_in_a_critical_section(&self, rng: &mut Rng) {
        let send = || self.office.try_send(rng);
        critical_section::with(|_| self.in_critical_section.increment(send));
    }

    /// Returns the number of acts performed.
    pub fn audit(&self) -> u64 {
        self.office.audit();
        self.locks.audit();
        self.in_critical_section.audit("the critical section");
        self.acts.load(Relaxed)
    }
}
