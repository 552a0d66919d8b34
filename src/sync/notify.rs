//! A notification that carries no data and needs no mutex.
//!
//! It is a condition variable's queue and one permit. The permit is set only when no waiter could be
//! claimed, and a goroutine queues only when it is clear. Both happen under the queue's lock, so no
//! goroutine waits while there is a permit.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use core::time::Duration;
use core::{fmt, ptr};

use super::Condvar;
use crate::cpu::Guard;
use crate::sched::WaitReason;
use crate::sched::clock::{self, Instant};

/// Tells a goroutine that something has happened, like Tokio's `Notify` or a Go `chan struct{}` of
/// capacity 1. Interrupt handlers may signal it, and it never allocates.
///
/// Waiters wake in the order that they came, and never without a notification or a time-out. Dumps
/// and traces show them as [`WaitReason::Condvar`].
///
/// Deadlock detection cannot tell who might signal it. If that is a handler attached with
/// [`attach_in_background`](crate::irq::Interrupt::attach_in_background), hold a
/// [`WakeSource`](crate::runtime::WakeSource) while waiting.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use gobare::{irq::Interrupt, platform, sync::Notify};
///
/// static PRESSED: Notify = Notify::new();
///
/// # #[gobare::main]
/// # fn main() {
/// let line = Interrupt::claim(platform::find_device("arm,pl061").unwrap(), 0).unwrap();
/// let handler = line.attach(|| {
///     // Clear the device's interrupt here.
///     PRESSED.notify_one();
/// });
/// handler.raise();
/// PRESSED.wait();
/// assert!(!PRESSED.try_wait());
/// # }
/// ```
pub struct Notify {
    queue: Condvar,
    /// Changed only under the lock of `queue`.
    permit: AtomicBool,
}

impl Notify {
    /// One with no permit and no waiters.
    pub const fn new() -> Self {
        Self {
            queue: Condvar::new(),
            permit: AtomicBool::new(false),
        }
    }

    /// Wakes the oldest waiter and returns true or, if nobody waits, stores a permit for the next
    /// wait and returns false. At most one permit is stored. Interrupt handlers may call it.
    pub fn notify_one(&self) -> bool {
        let guard = Guard::enter();
        let mut state = self.queue.state.lock(&guard);
        let waiter = state.waiters.claim();
        self.permit.store(waiter.is_none(), Relaxed);
        drop(state);
        waiter.map(|waiter| waiter.wake(&guard)).is_some()
    }

    /// Wakes every goroutine that is waiting now, and tells how many. It neither stores a permit nor
    /// takes one. Interrupt handlers may call it.
    pub fn notify_all(&self) -> usize {
        self.queue.notify_all()
    }

    /// Takes the permit if there is one, and otherwise parks until notified.
    #[inline]
    pub fn wait(&self) {
        self.wait_as(WaitReason::Condvar, None);
    }

    /// Takes the permit, and tells whether there was one. Interrupt handlers may call it.
    #[must_use]
    pub fn try_wait(&self) -> bool {
        let guard = Guard::enter();
        let _state = self.queue.state.lock(&guard);
        self.take_permit()
    }

    /// As [`wait`](Self::wait), for at most `timeout`. Returns false if the time ran out.
    #[must_use]
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        self.wait_as(WaitReason::Condvar, Some(clock::after(timeout)))
    }

    /// As [`wait`](Self::wait), until `deadline` at the latest. Returns false if the time ran out.
    #[must_use]
    pub fn wait_deadline(&self, deadline: Instant) -> bool {
        self.wait_as(WaitReason::Condvar, Some(deadline.deadline()))
    }

    pub(super) fn wait_as(&self, reason: WaitReason, deadline: Option<u64>) -> bool {
        let mut guard = Guard::enter();
        let mut state = self.queue.state.lock(&guard);
        if self.take_permit() {
            return true;
        }
        state.last_ticket += 1;
        let ticket = ptr::without_provenance_mut(state.last_ticket);
        let enqueued = state.waiters.enqueue(&guard, reason, ticket, deadline);
        drop(state);
        let notified = enqueued.park(&mut guard, |guard, leave| {
            leave(&mut self.queue.state.lock(guard).waiters)
        });
        notified.is_some()
    }

    /// The caller holds the queue's lock, so this needs no atomic swap.
    #[inline(always)]
    fn take_permit(&self) -> bool {
        let permit = self.permit.load(Relaxed);
        self.permit.store(false, Relaxed);
        permit
    }
}

impl Default for Notify {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Notify {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Notify")
            .field("permit", &self.permit.load(Relaxed))
            .finish_non_exhaustive()
    }
}
