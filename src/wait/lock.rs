//! A spin lock with wait queues, like Linux's `wait_queue_head`: the safe way to park and wake.
//!
//! Queueing, unlocking and parking are one call, and the queues cannot be moved while a goroutine
//! waits, which is all that [`WaitQueue`] asks of its users.

use core::mem::ManuallyDrop;
use core::ops::{Deref, DerefMut};
use core::ptr::{self, NonNull};

use super::claim::WaitOptions;
use super::enqueued::Left;
use super::queue::{Claimed, Stale, WAKE_BATCH, WaitQueue};
use crate::cpu::{self, Guard, SpinLock};
use crate::sched::{Priority, WaitReason};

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

    /// The state, with the guard.
    #[inline(always)]
    pub fn with_guard(&mut self) -> (&mut S, &Guard) {
        let (inner, guard) = self.parts();
        (&mut inner.state, guard)
    }

    /// Lets interrupts and other cores in, and takes the lock again.
    #[inline]
    pub fn relock(self) -> Self {
        let (lock, queue) = (self.lock, self.queue);
        drop(self);
        cpu::let_spinners_in();
        lock.lock_for(queue)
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

    /// It may be true on account of waiters whose deadlines have just come.
    #[inline(always)]
    pub fn has_waiters(&self) -> bool {
        !self.inner().queues[self.queue].is_empty()
    }

    /// The priority of the first waiter.
    #[inline(always)]
    pub fn highest(&self) -> Option<Priority> {
        self.inner().queues[self.queue].highest()
    }

    /// Takes the first waiter off the queue. It may release the lock on the way.
    #[inline(always)]
    pub fn claim(mut self) -> (Self, Option<Claimed>) {
        loop {
            match self.own_queue().0.claim() {
                Ok(waiter) => return (self, waiter),
                Err(Stale) => self = self.relock(),
            }
        }
    }

    /// Unlocks, and then wakes `waiter`. Returns whether there was one.
    #[inline(always)]
    pub fn unlock_and_wake(self, waiter: Option<Claimed>) -> bool {
        let guard = self.unlock();
        waiter.map(|waiter| waiter.wake(&guard)).is_some()
    }

    /// Unlocks, and wakes the first waiter. Returns whether there was one.
    #[inline(always)]
    pub fn wake_one(self) -> bool {
        let (this, waiter) = self.claim();
        this.unlock_and_wake(waiter)
    }

    /// Wakes up to `most` waiters of the queue with this index, and keeps the lock. Returns how many
    /// it woke, as an error if stale nodes cut the step short.
    #[inline]
    pub fn wake_some(&mut self, queue: usize, most: usize) -> Result<usize, usize> {
        let (inner, guard) = self.parts();
        for woken in 0..most {
            match inner.queues[queue].claim() {
                Ok(Some(waiter)) => waiter.wake(guard),
                Ok(None) => return Ok(woken),
                Err(Stale) => return Err(woken),
            }
        }
        Ok(most)
    }

    /// Wakes waiters in order for as long as their tags are `wanted`, and returns how many. It calls
    /// `woken` just before each. The lock and the guard are released between batches.
    #[inline]
    pub fn wake_while(
        mut self,
        wanted: impl Fn(&S, usize) -> bool,
        mut woken: impl FnMut(&mut S, &Guard, &Claimed),
    ) -> (Self, usize) {
        let (queue, mut count) = (self.queue, 0);
        loop {
            let (Inner { queues, state }, guard) = self.parts();
            for _ in 0..WAKE_BATCH {
                match queues[queue].claim_if(|tag, _| wanted(state, tag.addr())) {
                    Ok(Some(waiter)) => {
                        woken(state, guard, &waiter);
                        waiter.wake(guard);
                        count += 1;
                    }
                    Ok(None) => return (self, count),
                    Err(Stale) => break,
                }
            }
            self = self.relock();
        }
    }

    /// Joins the queue, unlocks and parks. Returns the tag as the waker left it, or `None` if
    /// `deadline` came first.
    #[inline(always)]
    pub fn wait(self, reason: WaitReason, tag: usize, deadline: Option<u64>) -> Option<usize> {
        let queue = self.queue;
        // SAFETY: nothing moves a waiter out of the queue that it joined.
        unsafe { self.wait_in(reason, tag, deadline, |_| queue) }
    }

    /// Like [`wait`](Self::wait), but it also ends when the goroutine's priority changes. Unless a
    /// waker came, it returns with the lock.
    #[inline(always)]
    pub fn wait_once(self, tag: usize, options: WaitOptions) -> Result<usize, (Left, Self)> {
        let queue = self.queue;
        // SAFETY: as in `wait`.
        unsafe { self.wait_once_in(tag, options, |_| queue) }
    }

    /// # Safety
    /// `queue_of` gives the index of the queue that the waiter is in, in any later state.
    #[inline(always)]
    pub(super) unsafe fn wait_in(
        mut self,
        reason: WaitReason,
        tag: usize,
        deadline: Option<u64>,
        queue_of: impl Fn(&S) -> usize,
    ) -> Option<usize> {
        loop {
            let options = WaitOptions::new(&self.guard, reason, deadline);
            // SAFETY: the caller's promise.
            self = match unsafe { self.wait_once_in(tag, options, &queue_of) } {
                Ok(tag) => return Some(tag),
                Err((Left::TimedOut, _)) => return None,
                Err((Left::Interrupted, this)) => this,
            }
        }
    }

    /// # Safety
    /// As for [`wait_in`](Self::wait_in).
    #[inline(always)]
    unsafe fn wait_once_in(
        mut self,
        tag: usize,
        options: WaitOptions,
        queue_of: impl Fn(&S) -> usize,
    ) -> Result<usize, (Left, Self)> {
        let (lock, queue) = (self.lock, self.queue);
        let (Inner { queues, state }, guard) = self.parts();
        // SAFETY: it parks at once, and the borrow of the lock keeps the queues in place. The state is
        // used only while the lock is held, as it is after a wait that no waker ended.
        unsafe {
            let enqueued = queues[queue_of(state)].enqueue(guard, as_slot(tag), options);
            let relock = |guard: &Guard| {
                lock.0.lock_raw(guard);
                let Inner { queues, state } = &mut *lock.0.data();
                NonNull::from_mut(&mut queues[queue_of(state)])
            };
            let mut guard = self.unlock();
            match enqueued.park(&mut guard, relock, || lock.0.unlock_raw()) {
                Ok(slot) => Ok(slot.addr()),
                Err(left) => Err((left, Self { lock, queue, guard })),
            }
        }
    }

    /// Moves every waiter to the queue with index `to`, which the other methods use from then on.
    ///
    /// # Safety
    /// The state now tells those waiters so: see [`wait_in`](Self::wait_in).
    pub(super) unsafe fn move_waiters(&mut self, to: usize) {
        let from = core::mem::replace(&mut self.queue, to);
        if let Ok([from, to]) = self.parts().0.queues.get_disjoint_mut([from, to]) {
            // SAFETY: the caller's promise.
            unsafe { to.append(from) };
        }
    }

    #[inline(always)]
    fn own_queue(&mut self) -> (&mut WaitQueue, &Guard) {
        let index = self.queue;
        let (inner, guard) = self.parts();
        (&mut inner.queues[index], guard)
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
