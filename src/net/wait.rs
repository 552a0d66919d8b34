//! Blocking socket calls, and their time-outs.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::time::Duration;

use super::poller::Demand;
use super::stack::Target;
use super::{Error, Result, lock_started};
use crate::Priority;
use crate::runtime::{self, WaitReason, WakeSource};
use crate::sync::{Condvar, Mutex, MutexGuard};
use crate::time::Instant;

/// `None` waits without a limit.
pub type Deadline = Option<Instant>;

/// A time-out too long for the clock is no limit.
pub fn deadline(timeout: Option<Duration>) -> Deadline {
    timeout.and_then(|timeout| Instant::now().checked_add(timeout))
}

/// One blocking call. Once an urgent caller has to wait, its target is served at its priority until
/// the call returns.
pub struct Wait<'a> {
    pub priority: Priority,
    target: Target<'a>,
    deadline: Deadline,
    /// Set while the stack counts it among the target's waiters.
    demand: Option<Demand>,
}

impl<'a> Wait<'a> {
    /// The caller holds none of the network's locks, or it might take an inherited priority for its own.
    #[inline]
    pub fn new(target: Target<'a>, deadline: Deadline) -> Self {
        Self {
            priority: runtime::priority(),
            target,
            deadline,
            demand: None,
        }
    }

    /// Repeats `attempt` after each notification, until it returns `Some` or the deadline has passed.
    #[inline]
    pub fn until<S, T>(
        mut self,
        state: &Mutex<S>,
        changed: &Condvar,
        mut attempt: impl FnMut(&mut S) -> Option<Result<T>>,
    ) -> Result<T> {
        let (mut locked, mut timed_out) = (state.lock(), false);
        loop {
            match attempt(&mut locked) {
                Some(outcome) => return outcome,
                None if timed_out => return Err(Error::TimedOut),
                None => {}
            }
            timed_out = self.park(changed, &mut locked);
        }
    }

    /// Returns whether the time ran out. Out of line, or the compiler makes one copy of the caller's
    /// loop with a deadline and one without, and then stops inlining smoltcp into them.
    #[inline(never)]
    fn park<S>(&mut self, changed: &Condvar, locked: &mut MutexGuard<S>) -> bool {
        if self.priority > Priority::Normal && self.demand.is_none() {
            // The stack's lock comes first. The state may change meanwhile, so the caller looks again.
            MutexGuard::unlocked(locked, || self.register());
            return false;
        }
        // Deadlock detection ignores the device and the pollers' timers, but either may end this wait.
        let _wake_source = WakeSource::new();
        let outcome = changed.wait_with_reason(locked, WaitReason::Io, self.deadline);
        outcome.timed_out()
    }

    #[cold]
    fn register(&mut self) {
        lock_started().add_waiter(self.target, self.priority);
        self.demand = Some(Demand::new(self.priority));
    }

    #[cold]
    fn deregister(&mut self) {
        lock_started().remove_waiter(self.target, self.priority);
    }
}

impl Drop for Wait<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.demand.is_some() {
            self.deregister();
        }
    }
}

/// A socket's time limit for each read, or each write, in nanoseconds. 0 means none.
#[derive(Default)]
pub struct Timeout(AtomicU64);

impl Timeout {
    pub fn set(&self, timeout: Option<Duration>) -> Result<()> {
        if timeout == Some(Duration::ZERO) {
            return Err(Error::InvalidInput("a time-out cannot be zero"));
        }
        let nanos = timeout.map_or(0, |timeout| timeout.as_nanos());
        self.0.store(nanos.try_into().unwrap_or(u64::MAX), Relaxed);
        Ok(())
    }

    pub fn get(&self) -> Option<Duration> {
        Some(self.0.load(Relaxed))
            .filter(|&nanos| nanos != 0)
            .map(Duration::from_nanos)
    }

    pub fn deadline(&self) -> Deadline {
        deadline(self.get())
    }
}

/// The time-out methods of `std::net`, for a socket with the fields `read_timeout` and `write_timeout`.
macro_rules! timeout_methods {
    () => {
        /// Limits how long each later read waits. It then fails with [`Error::TimedOut`].
        pub fn set_read_timeout(&self, timeout: Option<Duration>) -> Result<()> {
            self.0.read_timeout.set(timeout)
        }

        /// Limits how long each later write waits. It then fails with [`Error::TimedOut`].
        pub fn set_write_timeout(&self, timeout: Option<Duration>) -> Result<()> {
            self.0.write_timeout.set(timeout)
        }

        /// How long a read may wait.
        pub fn read_timeout(&self) -> Result<Option<Duration>> {
            Ok(self.0.read_timeout.get())
        }

        /// How long a write may wait.
        pub fn write_timeout(&self) -> Result<Option<Duration>> {
            Ok(self.0.write_timeout.get())
        }
    };
}

pub(super) use timeout_methods;
