//! What the workers of a round share, and the checks at its end.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gobare::sync::WaitGroup;

use super::{channels::Channels, locks::Locks, priorities};
use crate::support::Rng;

/// A count that comes out right only if its increments exclude each other.
#[derive(Default)]
pub struct RacyCounter {
    racy: AtomicU64,
    atomic: AtomicU64,
}

impl RacyCounter {
    /// Reads, runs `between`, and writes.
    pub fn increment(&self, between: impl FnOnce()) {
        let read = self.racy.load(Relaxed);
        between();
        self.racy.store(read + 1, Relaxed);
        self.atomic.fetch_add(1, Relaxed);
    }

    /// Returns the count.
    pub fn check(&self, what: &str) -> u64 {
        let (racy, atomic) = (self.racy.load(Relaxed), self.atomic.load(Relaxed));
        assert_eq!(racy, atomic, "increments under {what}");
        atomic
    }
}

pub struct Shared {
    pub channels: Channels,
    pub operations: AtomicU64,
    /// The goroutines that nobody joins.
    pub detached: WaitGroup,
    pub locks: Locks,
    in_critical_section: RacyCounter,
}

impl Shared {
    pub fn new(channels: Channels) -> Self {
        Self {
            channels,
            operations: AtomicU64::new(0),
            detached: WaitGroup::new(),
            locks: Locks::new(),
            in_critical_section: RacyCounter::default(),
        }
    }

    pub fn send_in_a_critical_section(&self, rng: &mut Rng) {
        let send = || self.channels.try_send(rng);
        critical_section::with(|_| {
            self.in_critical_section.increment(send);
            priorities::note_unmasking();
        });
    }

    /// Returns the number of operations performed.
    pub fn check(&self) -> u64 {
        self.channels.check();
        self.locks.check();
        self.in_critical_section.check("the critical section");
        self.operations.load(Relaxed)
    }
}
