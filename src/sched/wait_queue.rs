//! The queue of parked goroutines on which every blocking primitive is built.
//!
//! A queue lives under its primitive's spin lock. Its nodes lie in descriptors and on the heap,
//! never on stacks, so that walking it does not unpack them.
//!
//! A goroutine that waits in one queue for as long as it takes is claimed by being taken off it.
//! One that waits in several, or with a deadline, is *contested*: its waker must also win a
//! compare-and-swap, and the goroutine takes its losing nodes off their queues when it wakes.

use core::cell::Cell;
use core::ptr::NonNull;

use super::contest::{self, Terms};
use super::{GPtr, WaitReason, park, ready};
use crate::cpu::Guard;

/// The most goroutines to wake under one guard.
pub const WAKE_BATCH: usize = 32;

type Link = Option<NonNull<Waiter>>;

/// A goroutine's place in one queue. The `Cell`s belong to that queue's lock, and then to the waker.
pub struct Waiter {
    next: Cell<Link>,
    /// Not kept up for the head.
    previous: Cell<Link>,
    g: GPtr,
    /// The primitive's own: where a message is, say.
    slot: Cell<*mut ()>,
    /// The number under which its waker claims the goroutine, or 0 if that is not contested.
    case: u32,
    /// Kept up only when contested.
    queued: Cell<bool>,
}

impl Waiter {
    #[inline(always)]
    pub fn new(g: GPtr, slot: *mut (), case: u32) -> Self {
        let (next, previous) = (Cell::new(None), Cell::new(None));
        Self {
            next,
            previous,
            g,
            slot: Cell::new(slot),
            case,
            queued: Cell::new(true),
        }
    }
}

/// Room for `count` nodes, which the running goroutine keeps from one wait to the next.
///
/// # Safety
/// The caller is about to wait, and stops using the store before the goroutine waits again.
#[inline(always)]
pub unsafe fn spare_waiters(guard: &Guard, count: usize) -> NonNull<Waiter> {
    // SAFETY: the caller's promise; the last wait took all of them off their queues.
    let waiters = unsafe { &mut *GPtr::current(guard).extras_or_default().waiters.get() };
    waiters.reserve(count);
    NonNull::from_mut(waiters.spare_capacity_mut()).cast()
}

/// Parked goroutines, in the order that they came.
pub struct WaitQueue {
    head: Link,
    /// Not kept up while the queue is empty.
    tail: Link,
}

// SAFETY: a node stays alive, and is touched only through its queue, for as long as it is on it.
unsafe impl Send for WaitQueue {}

impl WaitQueue {
    pub const fn new() -> Self {
        Self {
            head: None,
            tail: None,
        }
    }

    /// It may be false on account of nodes that can no longer be claimed.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.head.is_none()
    }

    /// Adds the running goroutine at the back.
    #[inline(always)]
    pub fn enqueue(
        &mut self,
        guard: &Guard,
        reason: WaitReason,
        slot: *mut (),
        deadline: Option<u64>,
    ) -> Enqueued {
        self.append(guard, reason, slot, Terms::until(deadline))
    }

    /// As [`enqueue`](Self::enqueue), on any terms.
    #[inline(always)]
    pub fn append(
        &mut self,
        guard: &Guard,
        reason: WaitReason,
        slot: *mut (),
        terms: Terms,
    ) -> Enqueued {
        let enqueued = Enqueued::new(guard, reason, slot, terms);
        // SAFETY: the node is new, and `Enqueued::park` returns only once it is off the queue.
        unsafe { self.push(enqueued.waiter) };
        enqueued
    }

    /// Adds the running goroutine before the first that it `overtakes`.
    #[inline(always)]
    pub fn insert(
        &mut self,
        guard: &Guard,
        reason: WaitReason,
        slot: *mut (),
        terms: Terms,
        overtakes: impl Fn(GPtr) -> bool,
    ) -> Enqueued {
        let enqueued = Enqueued::new(guard, reason, slot, terms);
        let (mut previous, mut next) = (None, self.head);
        // SAFETY: as in `enqueue`, and the other nodes are on the queue.
        unsafe {
            while let Some(other) = next.filter(|other| !overtakes(other.as_ref().g)) {
                (previous, next) = (next, other.as_ref().next.get());
            }
            let (node, link) = (enqueued.waiter.as_ref(), Some(enqueued.waiter));
            node.previous.set(previous);
            node.next.set(next);
            match previous {
                Some(previous) => previous.as_ref().next.set(link),
                None => self.head = link,
            }
            match next {
                Some(next) => next.as_ref().previous.set(link),
                None => self.tail = link,
            }
        }
        enqueued
    }

    /// # Safety
    /// `waiter` is new, and stays alive until it has won its goroutine or been given to `remove`.
    #[inline(always)]
    pub unsafe fn push(&mut self, waiter: NonNull<Waiter>) {
        match self.head.and(self.tail) {
            // SAFETY: the caller's promise, and the tail is on the queue.
            Some(tail) => unsafe {
                waiter.as_ref().previous.set(Some(tail));
                tail.as_ref().next.set(Some(waiter));
            },
            None => self.head = Some(waiter),
        }
        self.tail = Some(waiter);
    }

    /// Takes a contested node off, unless a waker has.
    ///
    /// # Safety
    /// `waiter` is alive, and was put on this queue.
    #[inline(always)]
    pub unsafe fn remove(&mut self, waiter: NonNull<Waiter>) {
        // SAFETY: the caller's promise.
        let node = unsafe { waiter.as_ref() };
        if !node.queued.replace(false) {
            return;
        }
        let (previous, next) = (node.previous.get(), node.next.get());
        if self.head == Some(waiter) {
            self.head = next;
            return;
        }
        // SAFETY: a node that is not the head has a predecessor, and its neighbours are queued.
        unsafe {
            previous.unwrap_unchecked().as_ref().next.set(next);
            match next {
                Some(next) => next.as_ref().previous.set(previous),
                None => self.tail = previous,
            }
        }
    }

    /// Takes the first goroutine that no other waker has claimed.
    #[inline(always)]
    pub fn claim(&mut self) -> Option<Claimed> {
        self.claim_if(|_| true)
    }

    /// As [`claim`](Self::claim), but it stops at a node whose slot is not `wanted`.
    #[inline(always)]
    pub fn claim_if(&mut self, wanted: impl Fn(*mut ()) -> bool) -> Option<Claimed> {
        loop {
            let waiter = self.head?;
            // SAFETY: it is on the queue. Its goroutine takes this queue's lock before reusing it.
            let node = unsafe { waiter.as_ref() };
            if !wanted(node.slot.get()) {
                return None;
            }
            self.head = node.next.get();
            if node.case == 0 {
                return Some(Claimed(waiter));
            }
            node.queued.set(false);
            if contest::claim(node.g, node.case) {
                return Some(Claimed(waiter));
            }
        }
    }

    /// Wakes a bounded number of goroutines, and tells whether more are left. A caller that wakes
    /// all releases the lock and the guard between batches.
    #[must_use]
    pub fn wake_batch(&mut self, guard: &Guard) -> bool {
        for _ in 0..WAKE_BATCH {
            let Some(claimed) = self.claim() else { break };
            claimed.wake(guard);
        }
        !self.is_empty()
    }

    /// Wakes everyone on a queue that was taken from under its lock. None of them may be contested.
    pub fn wake_all(mut self, mut guard: Guard) {
        while self.wake_batch(&guard) {
            drop(guard);
            guard = Guard::enter();
        }
    }
}

/// A parked goroutine that only the owner of this may wake. Its node and slot stay valid till then.
#[must_use = "the goroutine would never wake"]
pub struct Claimed(NonNull<Waiter>);

impl Claimed {
    #[inline(always)]
    fn node(&self) -> &Waiter {
        // SAFETY: the type's invariant.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    pub fn goroutine(&self) -> GPtr {
        self.node().g
    }

    #[inline(always)]
    pub fn slot(&self) -> *mut () {
        self.node().slot.get()
    }

    /// Changes what [`Enqueued::park`] returns.
    #[inline(always)]
    pub fn set_slot(&self, slot: *mut ()) {
        self.node().slot.set(slot);
    }

    /// Marks the coming wake as one for nothing: the slot is null and, if the wait was contested,
    /// the winner's number is that of no node.
    pub fn turn_away(&self) {
        self.set_slot(core::ptr::null_mut());
        contest::void_claim(self.goroutine());
    }

    #[inline(always)]
    pub fn wake(self, guard: &Guard) {
        ready(guard, self.goroutine());
    }
}

/// The running goroutine, on a queue. It must unlock the queue and park, under the same guard.
#[must_use = "the goroutine is on a queue and must park"]
pub struct Enqueued {
    waiter: NonNull<Waiter>,
    terms: Terms,
}

impl Enqueued {
    #[inline(always)]
    fn new(guard: &Guard, reason: WaitReason, slot: *mut (), terms: Terms) -> Self {
        let g = if terms.is_contested() {
            contest::prepare_contest(guard, reason, terms)
        } else {
            park::prepare(guard, reason)
        };
        let waiter = NonNull::from_ref(&g.waiter).cast::<Waiter>();
        // SAFETY: the goroutine is running, so its own node is on no queue.
        unsafe { waiter.write(Waiter::new(g, slot, terms.is_contested().into())) };
        Self { waiter, terms }
    }

    /// Parks. Returns the slot as the waker left it, or `None` if the deadline came first; in that
    /// case `lock_queue` is called, and must pass the same queue, locked, to its second argument.
    #[inline(always)]
    pub fn park(
        self,
        guard: &mut Guard,
        lock_queue: impl FnOnce(&Guard, &dyn Fn(&mut WaitQueue)),
    ) -> Option<*mut ()> {
        if !self.terms.is_contested() {
            park::park(guard);
        } else if contest::park_contested(guard, self.terms).is_none() {
            // SAFETY: `lock_queue` gives the queue that the node was put on.
            lock_queue(guard, &|queue| unsafe { queue.remove(self.waiter) });
            return None;
        }
        // SAFETY: the waker has finished with the node.
        Some(unsafe { self.waiter.as_ref() }.slot.get())
    }
}
