//! A notification that carries no data and needs no mutex.
//!
//! The permit is set only when no waiter could be claimed, and a goroutine queues only when it is
//! clear. Both happen under one lock, so no goroutine waits while there is a permit.

#![forbid(unsafe_code)]

use core::time::Duration;
use core::{fmt, mem};

use crate::cpu::clock::{self, Instant};
use crate::sched::{G, Priority, WaitReason};
use crate::wait::NotifyList;

/// Tells a goroutine that something has happened, like Tokio's `Notify` or a Go `chan struct{}` of
/// capacity 1. Interrupt handlers may signal it, and it never allocates.
///
/// Waiters wake by priority and then in the order that they came, and never without a notification or
/// a time-out. Dumps and traces show them as [`WaitReason::Condvar`].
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
    waiters: NotifyList<State>,
}

struct State {
    permit: bool,
    /// The highest priority that a goroutine has waited at.
    highest_waiter: Priority,
}

impl Notify {
    /// One with no permit and no waiters.
    pub const fn new() -> Self {
        Self {
            waiters: NotifyList::new(State {
                permit: false,
                highest_waiter: Priority::Normal,
            }),
        }
    }

    /// Wakes the first waiter and returns true or, if nobody waits, stores a permit for the next
    /// wait and returns false. At most one permit is stored. Interrupt handlers may call it.
    pub fn notify_one(&self) -> bool {
        self.waiters
            .lock()
            .notify_one(|state, woke| state.permit = !woke)
    }

    /// Wakes every goroutine that is waiting now, and returns how many. It neither stores a permit
    /// nor takes one. Interrupt handlers may call it.
    pub fn notify_all(&self) -> usize {
        self.waiters.lock().notify_all()
    }

    /// Takes the permit if there is one, and otherwise parks until notified.
    #[inline]
    pub fn wait(&self) {
        self.wait_as(WaitReason::Condvar, None);
    }

    /// Takes the permit, and returns whether there was one. Interrupt handlers may call it.
    #[must_use]
    pub fn try_wait(&self) -> bool {
        mem::take(&mut self.waiters.lock().permit)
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

    /// As [`wait`](Self::wait), or [`wait_deadline`](Self::wait_deadline) if there is a `deadline`,
    /// but goroutine dumps and traces show `reason`. Returns false if the time ran out.
    ///
    /// ```
    /// # #![no_std]
    /// # #![no_main]
    /// use gobare::{go, runtime::WaitReason, sync::Notify};
    ///
    /// static TRANSFER_DONE: Notify = Notify::new();
    ///
    /// # #[gobare::main]
    /// # fn main() {
    /// go(|| TRANSFER_DONE.notify_one());
    /// assert!(TRANSFER_DONE.wait_with_reason(WaitReason::Io, None));
    /// # }
    /// ```
    #[inline]
    pub fn wait_with_reason(&self, reason: WaitReason, deadline: Option<Instant>) -> bool {
        self.wait_as(reason, deadline.map(Instant::deadline))
    }

    fn wait_as(&self, reason: WaitReason, deadline: Option<u64>) -> bool {
        let mut list = self.waiters.lock();
        let priority = G::current(list.guard()).attrs.wait_priority();
        list.highest_waiter = list.highest_waiter.max(priority);
        mem::take(&mut list.permit) || list.wait(reason, deadline)
    }

    pub(crate) fn highest_waiter(&self) -> Priority {
        self.waiters.lock().highest_waiter
    }
}

impl Default for Notify {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Notify {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let permit = self.waiters.lock().permit;
        f.debug_struct("Notify")
            .field("permit", &permit)
            .finish_non_exhaustive()
    }
}
