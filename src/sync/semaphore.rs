//! The semaphore.
//!
//! A release gives its permits straight to the waiters at the front, so a woken goroutine has nothing
//! left to do. A waiter's tag says how many it wants.

#![forbid(unsafe_code)]

use core::time::Duration;
use core::{fmt, mem};

use crate::cpu::clock::{self, Instant};
use crate::sched::{G, Priority, WaitReason};
use crate::wait::{Claimed, Left, Locked, WaitLock, WaitOptions};

/// A count of permits. Waiters are served by priority and then in the order that they came, so small
/// requests cannot starve a large one. Permits have no owner, so nobody inherits a priority.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use gobare::{go, sync::Semaphore};
///
/// # #[gobare::main]
/// # fn main() {
/// // As a limit: a permit goes back when it is dropped.
/// let connections = Semaphore::new(1);
/// let permit = connections.acquire();
/// assert!(connections.try_acquire().is_none());
/// drop(permit);
///
/// // As a signal, which an interrupt handler could give.
/// static FRAMES: Semaphore = Semaphore::new(0);
/// go(|| FRAMES.release(1));
/// FRAMES.acquire().forget();
/// assert_eq!(FRAMES.available_permits(), 0);
/// # }
/// ```
pub struct Semaphore {
    permits: WaitLock<usize>,
}

#[inline(always)]
fn priority_of(caller: &Locked<usize>) -> Priority {
    G::current(caller.guard()).attrs.wait_priority()
}

/// Takes `count` permits, unless there are too few or a request that goes first is waiting.
#[inline(always)]
fn try_take(permits: &mut Locked<usize>, count: usize) -> bool {
    let is_behind = |first| first >= priority_of(permits);
    let taken = count <= **permits && !permits.highest().is_some_and(is_behind);
    if taken {
        **permits -= count;
    }
    taken
}

#[inline(never)]
fn wake_waiters(permits: Locked<usize>) -> Locked<usize> {
    let take = |permits: &mut usize, _: &_, waiter: &Claimed| *permits -= waiter.tag();
    permits
        .wake_while(|&permits, wanted| wanted <= permits, take)
        .0
}

impl Semaphore {
    /// A semaphore with `permits` to give.
    pub const fn new(permits: usize) -> Self {
        Self {
            permits: WaitLock::new(permits),
        }
    }

    /// Waits for a permit.
    #[inline]
    pub fn acquire(&self) -> SemaphorePermit<'_> {
        self.acquire_many(1)
    }

    /// Waits until it can take `count` permits at once.
    #[inline]
    pub fn acquire_many(&self, count: usize) -> SemaphorePermit<'_> {
        self.take_by(count, None);
        self.permit(count)
    }

    /// Takes a permit if that needs no waiting. Interrupt handlers may call it.
    #[inline]
    pub fn try_acquire(&self) -> Option<SemaphorePermit<'_>> {
        self.try_acquire_many(1)
    }

    /// Takes `count` permits if that needs no waiting. Interrupt handlers may call it.
    #[inline]
    pub fn try_acquire_many(&self, count: usize) -> Option<SemaphorePermit<'_>> {
        let taken = try_take(&mut self.permits.lock(), count);
        taken.then(|| self.permit(count))
    }

    /// Waits at most `timeout` for a permit.
    pub fn try_acquire_for(&self, timeout: Duration) -> Option<SemaphorePermit<'_>> {
        self.take_by(1, Some(clock::after(timeout)))
            .then(|| self.permit(1))
    }

    /// Waits for a permit until `deadline` at the latest.
    pub fn try_acquire_until(&self, deadline: Instant) -> Option<SemaphorePermit<'_>> {
        self.take_by(1, Some(deadline.deadline()))
            .then(|| self.permit(1))
    }

    /// Adds `count` permits. Interrupt handlers may call it.
    ///
    /// # Panics
    /// If the number of permits overflows.
    #[inline]
    #[track_caller]
    pub fn release(&self, count: usize) {
        let mut permits = self.permits.lock();
        let Some(sum) = permits.checked_add(count) else {
            drop(permits);
            panic!("Semaphore permit count overflow");
        };
        *permits = sum;
        if permits.has_waiters() {
            wake_waiters(permits);
        }
    }

    /// How many permits nobody has.
    pub fn available_permits(&self) -> usize {
        *self.permits.lock()
    }

    fn permit(&self, count: usize) -> SemaphorePermit<'_> {
        SemaphorePermit {
            semaphore: self,
            count,
        }
    }

    /// Only a request for one permit has a deadline. Such a waiter never blocks those behind it,
    /// since it would have taken any free permit, so it need not wake them when it times out.
    #[inline(always)]
    fn take_by(&self, count: usize, deadline: Option<u64>) -> bool {
        let mut permits = self.permits.lock();
        while count != 0 && !try_take(&mut permits, count) {
            let options = WaitOptions::new(permits.guard(), WaitReason::Semaphore, deadline);
            permits = match permits.wait_once(count, options) {
                Ok(_) => break,
                Err((Left::TimedOut, _)) => return false,
                // It may have been holding back smaller requests that now come first.
                Err((Left::Interrupted, permits)) if priority_of(&permits) <= options.priority => {
                    wake_waiters(permits)
                }
                Err((Left::Interrupted, permits)) => permits,
            };
        }
        true
    }
}

impl fmt::Debug for Semaphore {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Semaphore")
            .field("permits", &self.available_permits())
            .finish()
    }
}

/// Permits of a [`Semaphore`]. Dropping this gives them back.
#[derive(Debug)]
#[must_use = "the permit goes back at once; `forget` uses it up"]
pub struct SemaphorePermit<'a> {
    semaphore: &'a Semaphore,
    count: usize,
}

impl SemaphorePermit<'_> {
    /// Uses the permits up.
    pub fn forget(self) {
        mem::forget(self);
    }
}

impl Drop for SemaphorePermit<'_> {
    #[inline]
    fn drop(&mut self) {
        self.semaphore.release(self.count);
    }
}
