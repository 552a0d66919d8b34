//! The condition variable.

use core::fmt;
use core::time::Duration;

use lock_api::RawMutex as _;

use super::{MutexGuard, RawMutex};
use crate::cpu::clock::{self, Instant};
use crate::sched::WaitReason;
use crate::wait::NotifyList;

/// Waits for a change in what a [`Mutex`](super::Mutex) protects, like Go's `sync.Cond`. Waiters
/// wake by priority and then in the order that they came, and never without a notification or a time-out.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use gobare::{go, sync::{Condvar, Mutex}};
///
/// # #[gobare::main]
/// # fn main() {
/// static READY: Mutex<bool> = Mutex::new(false);
/// static CHANGED: Condvar = Condvar::new();
///
/// go(|| {
///     *READY.lock() = true;
///     CHANGED.notify_one();
/// });
/// let mut ready = READY.lock();
/// CHANGED.wait_while(&mut ready, |ready| !*ready);
/// assert!(*ready);
/// # }
/// ```
pub struct Condvar {
    waiters: NotifyList<()>,
}

/// How a wait with a time limit ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WaitTimeoutResult(bool);

impl WaitTimeoutResult {
    /// Whether the time ran out.
    pub fn timed_out(self) -> bool {
        self.0
    }
}

impl Condvar {
    /// One that nobody waits on.
    pub const fn new() -> Self {
        Self {
            waiters: NotifyList::new(()),
        }
    }

    /// Wakes the first waiter, and returns whether there was one. Interrupt handlers may call it.
    #[inline]
    pub fn notify_one(&self) -> bool {
        self.waiters.lock().notify_one(|(), _| {})
    }

    /// Wakes every waiter, and returns how many. Interrupt handlers may call it.
    pub fn notify_all(&self) -> usize {
        self.waiters.lock().notify_all()
    }

    /// Unlocks the mutex and parks, in one step. Once notified, it locks the mutex again.
    #[inline]
    pub fn wait<T: ?Sized>(&self, locked: &mut MutexGuard<T>) {
        self.wait_by(locked, None);
    }

    /// As [`wait`](Self::wait), for at most `timeout`.
    pub fn wait_for<T: ?Sized>(
        &self,
        locked: &mut MutexGuard<T>,
        timeout: Duration,
    ) -> WaitTimeoutResult {
        self.wait_by(locked, Some(clock::after(timeout)))
    }

    /// As [`wait`](Self::wait), until `deadline` at the latest.
    pub fn wait_until<T: ?Sized>(
        &self,
        locked: &mut MutexGuard<T>,
        deadline: Instant,
    ) -> WaitTimeoutResult {
        self.wait_by(locked, Some(deadline.deadline()))
    }

    /// Waits for as long as `condition` holds.
    pub fn wait_while<T: ?Sized>(
        &self,
        locked: &mut MutexGuard<T>,
        condition: impl FnMut(&mut T) -> bool,
    ) {
        self.wait_while_by(locked, condition, None);
    }

    /// As [`wait_while`](Self::wait_while), for at most `timeout` in all.
    pub fn wait_while_for<T: ?Sized>(
        &self,
        locked: &mut MutexGuard<T>,
        condition: impl FnMut(&mut T) -> bool,
        timeout: Duration,
    ) -> WaitTimeoutResult {
        self.wait_while_by(locked, condition, Some(clock::after(timeout)))
    }

    /// As [`wait_while`](Self::wait_while), until `deadline` at the latest.
    pub fn wait_while_until<T: ?Sized>(
        &self,
        locked: &mut MutexGuard<T>,
        condition: impl FnMut(&mut T) -> bool,
        deadline: Instant,
    ) -> WaitTimeoutResult {
        self.wait_while_by(locked, condition, Some(deadline.deadline()))
    }

    /// As [`wait`](Self::wait), or [`wait_until`](Self::wait_until) if there is a `deadline`, but
    /// goroutine dumps and traces show `reason`. It is for a library whose callers should see what
    /// they wait for, not how the library waits. The reason has no other effect.
    ///
    /// ```
    /// # #![no_std]
    /// # #![no_main]
    /// use gobare::{go, runtime::WaitReason, sync::{Condvar, Mutex}};
    ///
    /// static RECEIVED: Mutex<Option<u8>> = Mutex::new(None);
    /// static READABLE: Condvar = Condvar::new();
    ///
    /// # #[gobare::main]
    /// # fn main() {
    /// go(|| {
    ///     *RECEIVED.lock() = Some(7);
    ///     READABLE.notify_one();
    /// });
    /// let mut received = RECEIVED.lock();
    /// while received.is_none() {
    ///     READABLE.wait_with_reason(&mut received, WaitReason::Io, None);
    /// }
    /// # }
    /// ```
    #[inline]
    pub fn wait_with_reason<T: ?Sized>(
        &self,
        locked: &mut MutexGuard<T>,
        reason: WaitReason,
        deadline: Option<Instant>,
    ) -> WaitTimeoutResult {
        self.wait_as(reason, locked, deadline.map(Instant::deadline))
    }

    fn wait_while_by<T: ?Sized>(
        &self,
        locked: &mut MutexGuard<T>,
        mut condition: impl FnMut(&mut T) -> bool,
        deadline: Option<u64>,
    ) -> WaitTimeoutResult {
        let mut timed_out = false;
        while condition(locked) {
            if timed_out {
                return WaitTimeoutResult(true);
            }
            timed_out = self.wait_by(locked, deadline).timed_out();
        }
        WaitTimeoutResult(false)
    }

    #[inline]
    fn wait_by<T: ?Sized>(
        &self,
        locked: &mut MutexGuard<T>,
        deadline: Option<u64>,
    ) -> WaitTimeoutResult {
        self.wait_as(WaitReason::Condvar, locked, deadline)
    }

    #[inline]
    fn wait_as<T: ?Sized>(
        &self,
        reason: WaitReason,
        locked: &mut MutexGuard<T>,
        deadline: Option<u64>,
    ) -> WaitTimeoutResult {
        // SAFETY: the guard shows that the mutex is held, and is borrowed until it is held again.
        unsafe { self.release_and_park(MutexGuard::mutex(locked).raw(), reason, deadline) }
    }

    /// # Safety
    /// The caller holds `mutex`.
    unsafe fn release_and_park(
        &self,
        mutex: &RawMutex,
        reason: WaitReason,
        deadline: Option<u64>,
    ) -> WaitTimeoutResult {
        let waiters = self.waiters.lock();
        // SAFETY: the caller's promise. The mutex's next owner cannot notify before this is queued.
        unsafe { mutex.unlock() };
        let notified = waiters.wait(reason, deadline);
        mutex.lock();
        WaitTimeoutResult(!notified)
    }
}

impl Default for Condvar {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Condvar {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Condvar").finish_non_exhaustive()
    }
}
