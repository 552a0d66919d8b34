//! The semaphore.
//!
//! A release gives its permits straight to the waiters at the front, so a woken goroutine has nothing
//! left to do. A waiter's slot says how many it wants.

use core::time::Duration;
use core::{fmt, mem, ptr};

use crate::cpu::{Guard, SpinLock};
use crate::sched::WaitReason;
use crate::sched::clock::{self, Instant};
use crate::sched::wait_queue::{WAKE_BATCH, WaitQueue};

/// A count of permits. Waiters are served in the order that they came, so small requests cannot
/// starve a large one.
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
    state: SpinLock<State>,
}

struct State {
    permits: usize,
    waiters: WaitQueue,
}

impl State {
    #[inline(always)]
    fn take(&mut self, count: usize) -> bool {
        let taken = self.waiters.is_empty() && count <= self.permits;
        if taken {
            self.permits -= count;
        }
        taken
    }

    /// Serves a batch of waiters, and tells whether there may be more to serve.
    #[inline(never)]
    fn serve(&mut self, guard: &Guard) -> bool {
        for _ in 0..WAKE_BATCH {
            let Some(waiter) = self
                .waiters
                .claim_if(|wanted| wanted.addr() <= self.permits)
            else {
                return false;
            };
            self.permits -= waiter.slot().addr();
            waiter.wake(guard);
        }
        true
    }
}

impl Semaphore {
    /// A semaphore with `permits` to give.
    pub const fn new(permits: usize) -> Self {
        Self {
            state: SpinLock::new(State {
                permits,
                waiters: WaitQueue::new(),
            }),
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
        let taken = self.state.lock(&Guard::enter()).take(count);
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
    pub fn release(&self, mut count: usize) {
        loop {
            let guard = Guard::enter();
            let mut state = self.state.lock(&guard);
            let Some(permits) = state.permits.checked_add(mem::take(&mut count)) else {
                break;
            };
            state.permits = permits;
            if state.waiters.is_empty() || !state.serve(&guard) {
                return;
            }
        }
        panic!("Semaphore permit count overflow");
    }

    /// How many permits nobody has.
    pub fn available_permits(&self) -> usize {
        self.state.lock(&Guard::enter()).permits
    }

    fn permit(&self, count: usize) -> SemaphorePermit<'_> {
        SemaphorePermit {
            semaphore: self,
            count,
        }
    }

    /// Only a request for one permit has a deadline. Such a waiter holds nobody up, since with one
    /// permit free it would have been served, so it can leave without serving those behind it.
    #[inline(always)]
    fn take_by(&self, count: usize, deadline: Option<u64>) -> bool {
        let mut guard = Guard::enter();
        let mut state = self.state.lock(&guard);
        if count == 0 || state.take(count) {
            return true;
        }
        let wanted = ptr::without_provenance_mut(count);
        let enqueued = state
            .waiters
            .enqueue(&guard, WaitReason::Semaphore, wanted, deadline);
        drop(state);
        enqueued
            .park(&mut guard, |guard, leave| {
                leave(&mut self.state.lock(guard).waiters)
            })
            .is_some()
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
