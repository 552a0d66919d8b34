//! A wait in one queue, with the node in the goroutine's descriptor.

use core::ptr::NonNull;

use super::claim::{Outcome, Wait, WaitOptions};
use super::queue::{WaitQueue, Waiter};
use super::storage::waiter_of;
use crate::cpu::Guard;
use crate::sched::{self, GPtr};

/// Why a goroutine took itself off a queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Left {
    TimedOut,
    /// Its priority has changed, so it must join again.
    Interrupted,
}

/// The running goroutine, on a queue. It must unlock the queue and park, under the same guard.
#[must_use = "the goroutine is on a queue and must park"]
pub struct Enqueued {
    waiter: NonNull<Waiter>,
    /// `None` unless the wait is claimable.
    wait: Option<Wait>,
}

impl WaitQueue {
    /// Adds the running goroutine.
    ///
    /// # Safety
    /// The caller calls [`Enqueued::park`] before it releases `guard` or begins another wait.
    #[inline(always)]
    pub unsafe fn enqueue(
        &mut self,
        guard: &Guard,
        slot: *mut (),
        options: WaitOptions,
    ) -> Enqueued {
        // SAFETY: the caller's promise. The goroutine is running, so its own node is on no queue, and
        // `Enqueued::park` returns only once it is off again.
        unsafe {
            let wait = options.is_claimable().then(|| Wait::begin(guard, options));
            if wait.is_none() {
                sched::prepare_park(guard, options.reason).into_raw();
            }
            let (g, case) = (GPtr::current(guard), wait.is_some().into());
            let waiter = waiter_of(g);
            waiter.write(Waiter::new(g, slot, case, options.priority));
            self.insert(waiter, options.priority, options.ahead);
            Enqueued { waiter, wait }
        }
    }
}

impl Enqueued {
    /// Parks, and returns the slot as the waker left it. If no waker came, it returns with the queue
    /// locked, so that none can come between leaving it and joining again.
    ///
    /// # Safety
    /// `guard` is the one that the goroutine was queued under. `lock` locks the queue that its node is
    /// on and returns that, and `unlock` undoes it.
    #[inline(always)]
    pub unsafe fn park(
        self,
        guard: &mut Guard,
        lock: impl Fn(&Guard) -> NonNull<WaitQueue>,
        unlock: impl FnOnce(),
    ) -> Result<*mut (), Left> {
        // SAFETY: the caller's promise. After a wake, the waker has finished with the node.
        unsafe {
            let Some(mut wait) = self.wait else {
                sched::park_for_peer(guard);
                return Ok(self.waiter.as_ref().slot());
            };
            if wait.park(guard) {
                let mut queue = lock(guard);
                if wait.abort(guard) {
                    queue.as_mut().remove(self.waiter);
                    wait.finish(guard);
                    return Err(Left::Interrupted);
                }
                unlock();
            }
            if wait.finish(guard) == Outcome::TimedOut {
                lock(guard).as_mut().remove(self.waiter);
                return Err(Left::TimedOut);
            }
            Ok(self.waiter.as_ref().slot())
        }
    }
}
