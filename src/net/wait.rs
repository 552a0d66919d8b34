//! Blocking socket calls, and their time-outs.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::time::Duration;

use super::{Error, Result};
use crate::runtime::{WaitReason, WakeSource};
use crate::sync::{Condvar, MutexGuard, WaitTimeoutResult};
use crate::time::Instant;

/// `None` waits without a limit.
pub type Deadline = Option<Instant>;

/// A time-out too long for the clock is no limit.
pub fn deadline(timeout: Option<Duration>) -> Deadline {
    timeout.and_then(|timeout| Instant::now().checked_add(timeout))
}

/// Repeats `attempt` after each notification, until it returns `Some` or the deadline has passed.
#[inline]
pub fn until<S, T>(
    changed: &Condvar,
    locked: &mut MutexGuard<S>,
    deadline: Deadline,
    mut attempt: impl FnMut(&mut S) -> Option<Result<T>>,
) -> Result<T> {
    let mut timed_out = false;
    loop {
        match attempt(locked) {
            Some(outcome) => return outcome,
            None if timed_out => return Err(Error::TimedOut),
            None => {}
        }
        timed_out = park(changed, locked, deadline).timed_out();
    }
}

/// Out of line, or the compiler makes one copy of the caller's loop with a deadline and one without,
/// and then stops inlining smoltcp into them.
#[inline(never)]
fn park<S>(changed: &Condvar, locked: &mut MutexGuard<S>, deadline: Deadline) -> WaitTimeoutResult {
    // Deadlock detection ignores the device and the poller's timer, but either may end this wait.
    let _wake_source = WakeSource::new();
    changed.wait_with_reason(locked, WaitReason::Io, deadline)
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
