//! A spin lock with wait queues, like Linux's `wait_queue_head`: the safe way to park and wake.
//!
//! Queueing, unlocking and parking are one call, and the queues cannot be moved while a goroutine
//! waits, which is all that [`WaitQueue`] asks of its users.

use core::mem::ManuallyDrop;
use core::ops::{Deref, DerefMut};
use core::ptr;

use super::claim::WaitOptions;
use super::queue::{Claimed, Enqueued, WAKE_BATCH, WaitQueue};
use crate::cpu::{Guard, SpinLock};
use crate::sched::{G, WaitReason};

/// A state `S`, and `QUEUES` queues of goroutines that wait for it to change.
///
/// Each waiter has a *tag*, a number whose meaning is the caller's.
pub struct WaitLock<S, const QUEUES: usize = 1>(SpinLock<Inner<S, QUEUES>>);

struct Inner<S, const QUEUES: usize> {
    queues: [WaitQueue; QUEUES],
    state: S,
}

impl<S, const QUEUES: usize> WaitLock<S, QUEUES> {
    pub const fn new(state: S) -> Self {
        let queues = [const { WaitQueue::new() }; QUEUES];
        Self(SpinLock::new(Inner { queues, state }))
    }

    /// Enters the guard and takes the lock, to wait in or wake from the first queue.
    #[inline(always)]
    pub fn lock(&self) -> Locked<'_, S, QUEUES> {
        self.lock_for(0)
    }

    /// Like [`lock`](Self::lock), for the queue with this index.
    #[inline(always)]
    pub fn lock_for(&self, queue: usize) -> Locked<'_, S, QUEUES> {
        let guard = Guard::enter();
        self.0.lock_raw(&guard);
        Locked {
            lock: self,
            queue,
            guard,
        }
    }

    /// Like [`lock`](Self::lock), if that needs no waiting.
    pub fn try_lock(&self) -> Option<Locked<'_, S, QUEUES>> {
        let guard = Guard::enter();
        self.0.try_lock_raw(&guard).then(|| Locked {
            lock: self,
            queue: 0,
            guard,
        })
    }

    /// The state, without the lock.
    pub fn data(&self) -> *mut S {
        // SAFETY: the pointer is to a live `Inner`, and nothing is read.
        unsafe { &raw mut (*self.0.data()).state }
    }
}

/// A [`WaitLock`] that is held, with the guard. It gives access to the state.
pub struct Locked<'a, S, const QUEUES: usize = 1> {
    lock: &'a WaitLock<S, QUEUES>,
    /// The queue that the methods use, unless they take another.
    queue: usize,
    guard: Guard,
}

impl<'a, S, const QUEUES: usize> Locked<'a, S, QUEUES> {
    #[inline(always)]
    pub fn guard(&self) -> &Guard {
        &self.guard
    }

    #[inline(always)]
    fn parts(&mut self) -> (&mut Inner<S, QUEUES>, &Guard) {
        // SAFETY: the lock is held.
        (unsafe { &mut *self.lock.0.data() }, &self.guard)
    }

    #[inline(always)]
    fn inner(&self) -> &Inner<S, QUEUES> {
        // SAFETY: the lock is held.
        unsafe { &*self.lock.0.data() }
    }

    /// Releases the lock, and keeps the guard.
    #[inline(always)]
    fn unlock(self) -> Guard {
        let this = ManuallyDrop::new(self);
        // SAFETY: the lock is held, and `this` is not dropped or used again.
        unsafe {
            this.lock.0.unlock_raw();
            ptr::read(&this.guard)
        }
    }

    /// Has the other methods use the queue with this index.
    #[inline(always)]
    pub fn select_queue(&mut self, queue: usize) {
        self.queue = queue;
    }

    /// It may be true on account of waiters whose deadlines have just come.
    #[inline(always)]
    pub fn has_waiters(&self) -> bool {
        !self.inner().queues[self.queue].is_empty()
    }

    #[inline(always)]
    pub fn has_waiters_in_any_queue(&self) -> bool {
        !self.inner().queues.iter().all(WaitQueue::is_empty)
    }

    /// Takes the oldest waiter off the queue.
    #[inline(always)]
    pub fn claim(&mut self) -> Option<Claimed> {
        self.own_queue().0.claim()
    }

    /// Unlocks, and then wakes `waiter`. Returns whether there was one.
    #[inline(always)]
    pub fn unlock_and_wake(self, waiter: Option<Claimed>) -> bool {
        let guard = self.unlock();
        waiter.map(|waiter| waiter.wake(&guard)).is_some()
    }

    /// Unlocks, and wakes the oldest waiter. Returns whether there was one.
    #[inline(always)]
    pub fn wake_one(mut self) -> bool {
        let waiter = self.claim();
        self.unlock_and_wake(waiter)
    }

    /// Wakes up to `most` waiters of the queue with this index, and keeps the lock.
    #[inline]
    pub fn wake_some(&mut self, queue: usize, most: usize) {
        let (inner, guard) = self.parts();
        let waiters = core::iter::from_fn(|| inner.queues[queue].claim());
        waiters.take(most).for_each(|waiter| waiter.wake(guard));
    }

    /// Wakes waiters, oldest first, for as long as their tags are `wanted`, and returns how many. It
    /// calls `woken` for each. The lock and the guard are released between batches.
    #[inline]
    pub fn wake_while(
        mut self,
        wanted: impl Fn(&S, usize) -> bool,
        mut woken: impl FnMut(&mut S, usize),
    ) -> usize {
        let (lock, queue, mut count) = (self.lock, self.queue, 0);
        loop {
            let (Inner { queues, state }, guard) = self.parts();
            for _ in 0..WAKE_BATCH {
                let Some(waiter) = queues[queue].claim_if(|tag| wanted(state, tag.addr())) else {
                    return count;
                };
                woken(state, waiter.tag());
                waiter.wake(guard);
                count += 1;
            }
            drop(self);
            self = lock.lock_for(queue);
        }
    }

    /// Wakes the waiters whose tags are at most `last`, in batches, and returns how many. With tags that
    /// count up, that leaves out those who arrive between the batches.
    #[inline]
    pub fn wake_up_to(self, last: usize) -> usize {
        self.wake_while(|_, tag| tag <= last, |_, _| {})
    }

    /// Joins the back of the queue, unlocks and parks. Returns the tag as the waker left it, or `None`
    /// if `deadline` came first.
    #[inline(always)]
    pub fn wait(self, reason: WaitReason, tag: usize, deadline: Option<u64>) -> Option<usize> {
        self.wait_with(reason, tag, WaitOptions::until(deadline))
    }

    /// Like [`wait`](Self::wait), with any options.
    #[inline(always)]
    pub fn wait_with(
        mut self,
        reason: WaitReason,
        tag: usize,
        options: WaitOptions,
    ) -> Option<usize> {
        let (queue, guard) = self.own_queue();
        // SAFETY: it parks at once.
        unsafe {
            let enqueued = queue.enqueue(guard, reason, as_slot(tag), options);
            self.unlock_and_park(enqueued)
        }
    }

    /// Like [`wait_with`](Self::wait_with), but it goes before the first waiter that it `overtakes`.
    #[inline(always)]
    pub fn wait_ahead(
        mut self,
        reason: WaitReason,
        tag: usize,
        options: WaitOptions,
        overtakes: impl Fn(&G) -> bool,
    ) -> Option<usize> {
        let (queue, guard) = self.own_queue();
        // SAFETY: it parks at once.
        unsafe {
            let enqueued = queue.enqueue_before(guard, reason, as_slot(tag), options, overtakes);
            self.unlock_and_park(enqueued)
        }
    }

    #[inline(always)]
    fn own_queue(&mut self) -> (&mut WaitQueue, &Guard) {
        let index = self.queue;
        let (inner, guard) = self.parts();
        (&mut inner.queues[index], guard)
    }

    /// # Safety
    /// `enqueued` is from this one's own queue and guard.
    #[inline(always)]
    unsafe fn unlock_and_park(self, enqueued: Enqueued) -> Option<usize> {
        let (lock, index) = (self.lock, self.queue);
        // SAFETY: the caller's promise, and the borrow of the lock keeps the queue in place.
        let slot = unsafe {
            enqueued.park(&mut self.unlock(), |guard, remove| {
                remove(&mut lock.0.lock(guard).queues[index]);
            })
        };
        slot.map(<*mut ()>::addr)
    }
}

#[inline(always)]
fn as_slot(tag: usize) -> *mut () {
    ptr::without_provenance_mut(tag)
}

impl<S, const QUEUES: usize> Deref for Locked<'_, S, QUEUES> {
    type Target = S;

    #[inline(always)]
    fn deref(&self) -> &S {
        &self.inner().state
    }
}

impl<S, const QUEUES: usize> DerefMut for Locked<'_, S, QUEUES> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut S {
        &mut self.parts().0.state
    }
}

impl<S, const QUEUES: usize> Drop for Locked<'_, S, QUEUES> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the lock is held, and the guard is dropped only after this.
        unsafe { self.lock.0.unlock_raw() };
    }
}

/// The slot of a waiter in a [`WaitLock`].
impl Claimed {
    #[inline(always)]
    pub fn tag(&self) -> usize {
        self.slot().addr()
    }

    /// Changes what [`Locked::wait`] returns.
    #[inline(always)]
    pub fn set_tag(&self, tag: usize) {
        self.set_slot(as_slot(tag));
    }
}
