//! Counting waiters by priority.

use core::sync::atomic::{AtomicU32, Ordering::SeqCst};

use crate::Priority;

/// Every priority, at the index of its value.
pub const PRIORITIES: [Priority; 4] = [
    Priority::Normal,
    Priority::High,
    Priority::Higher,
    Priority::Highest,
];

/// The priorities from `lowest` up, the most urgent first.
#[inline]
pub fn down_to(lowest: Priority) -> impl Iterator<Item = Priority> {
    PRIORITIES[lowest as usize..].iter().copied().rev()
}

/// How many wait for something at each priority. Normal waiters need not be counted.
pub struct Waiters([AtomicU32; PRIORITIES.len()]);

impl Waiters {
    pub const fn new() -> Self {
        Self([const { AtomicU32::new(0) }; _])
    }

    pub fn add(&self, priority: Priority) {
        self.0[priority as usize].fetch_add(1, SeqCst);
    }

    pub fn remove(&self, priority: Priority) {
        self.0[priority as usize].fetch_sub(1, SeqCst);
    }

    #[inline]
    pub fn has(&self, priority: Priority) -> bool {
        self.0[priority as usize].load(SeqCst) != 0
    }

    /// The priorities above Normal that have waiters, the most urgent first.
    #[inline]
    pub fn urgent(&self) -> impl Iterator<Item = Priority> {
        down_to(Priority::High).filter(|&priority| self.has(priority))
    }

    /// The priority of the most urgent waiter.
    #[inline]
    pub fn priority(&self) -> Priority {
        self.urgent().next().unwrap_or(Priority::Normal)
    }
}
