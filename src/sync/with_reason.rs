//! Waits that dumps and traces show under a reason of the caller's choice.

use super::{Condvar, MutexGuard, Notify, WaitTimeoutResult};
use crate::sched::WaitReason;
use crate::sched::clock::Instant;

impl Condvar {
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
}

impl Notify {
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
}
