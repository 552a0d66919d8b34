//! The queue of parked goroutines: Go's `waitq` of `sudog`s.
//!
//! A queue lives under its primitive's spin lock. Its nodes lie in descriptors and on the heap,
//! never on stacks, so that walking it does not unpack them.
//!
//! A goroutine that waits in one queue with no deadline is claimed by being taken off it. In a
//! [claimable](super::claim) wait its waker must also win a compare-and-swap, and the goroutine takes
//! its losing nodes off their queues when it wakes.

use core::cell::Cell;
use core::ptr::NonNull;

use super::claim::{self, WaitOptions};
use super::storage::waiter_of;
use crate::cpu::Guard;
use crate::sched::{self, G, GPtr, WaitReason, Waiting};

/// The most goroutines to wake under one guard.
pub(super) const WAKE_BATCH: usize = 32;

type Link = Option<NonNull<Waiter>>;

/// A goroutine's place in one queue. The `Cell`s belong to that queue's lock, and then to the waker.
pub struct Waiter {
    next: Cell<Link>,
    /// Stale in the head.
    previous: Cell<Link>,
    g: GPtr,
    /// The primitive's own: where a message is, say. Go's `sudog.elem`.
    slot: Cell<*mut ()>,
    /// The number under which its waker claims the goroutine, or 0 if the wait is not claimable.
    case: u32,
    /// Valid only in a claimable wait.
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

/// Parked goroutines, in the order that they came.
pub struct WaitQueue {
    head: Link,
    /// Stale while the queue is empty.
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

    /// It may be false on account of nodes whose goroutines another waker has claimed.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.head.is_none()
    }

    /// Adds the running goroutine at the back.
    ///
    /// # Safety
    /// The caller calls [`Enqueued::park`] before it releases `guard` or begins another wait.
    #[inline(always)]
    pub unsafe fn enqueue(
        &mut self,
        guard: &Guard,
        reason: WaitReason,
        slot: *mut (),
        options: WaitOptions,
    ) -> Enqueued {
        // SAFETY: the caller's promise; `Enqueued::park` returns only once the node is off the queue.
        unsafe {
            let enqueued = Enqueued::new(guard, reason, slot, options);
            self.push(enqueued.waiter);
            enqueued
        }
    }

    /// Adds the running goroutine before the first that it `overtakes`.
    ///
    /// # Safety
    /// As for [`enqueue`](Self::enqueue).
    #[inline(always)]
    pub(super) unsafe fn enqueue_before(
        &mut self,
        guard: &Guard,
        reason: WaitReason,
        slot: *mut (),
        options: WaitOptions,
        overtakes: impl Fn(&G) -> bool,
    ) -> Enqueued {
        let (mut previous, mut next) = (None, self.head);
        // SAFETY: as in `enqueue`. The other nodes are on the queue, so their goroutines are waiting.
        unsafe {
            let enqueued = Enqueued::new(guard, reason, slot, options);
            while let Some(other) = next.filter(|other| !overtakes(other.as_ref().g.as_ref())) {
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
            enqueued
        }
    }

    /// # Safety
    /// `waiter` is new, and its goroutine has begun a wait that its `case` suits. The wait lasts until
    /// the node has claimed the goroutine or been given to [`remove`](Self::remove).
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

    /// Takes the node of a claimable wait off, unless a waker has.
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

    /// Takes the first goroutine that no other waker has claimed (Go's `waitq.dequeue`).
    #[inline(always)]
    pub fn claim(&mut self) -> Option<Claimed> {
        self.claim_if(|_| true)
    }

    /// As [`claim`](Self::claim), but it stops at a node whose slot is not `wanted`.
    #[inline(always)]
    pub(super) fn claim_if(&mut self, wanted: impl Fn(*mut ()) -> bool) -> Option<Claimed> {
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
            // SAFETY: as above, so its goroutine is still in the wait.
            if unsafe { claim::claim(node.g, node.case) }.is_some() {
                return Some(Claimed(waiter));
            }
        }
    }

    /// Wakes a bounded number of goroutines, and returns whether more are left. A caller that wakes
    /// all releases the lock and the guard between batches.
    #[must_use]
    pub fn wake_batch(&mut self, guard: &Guard) -> bool {
        for _ in 0..WAKE_BATCH {
            let Some(claimed) = self.claim() else { break };
            claimed.wake(guard);
        }
        !self.is_empty()
    }
}

/// A parked goroutine that only the owner of this may wake: a [`Waiting`], with the node by which it
/// was claimed. The node and its slot stay valid until the wake.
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

    /// Makes the coming wake a spurious one: the slot is null and, in a claimable wait, the waker's
    /// number is that of no node.
    pub fn abort(&self) {
        self.set_slot(core::ptr::null_mut());
        // SAFETY: the goroutine is parked.
        claim::abort_claim(unsafe { self.goroutine().as_ref() });
    }

    #[inline(always)]
    pub fn wake(self, guard: &Guard) {
        // SAFETY: the type's invariant.
        sched::ready(guard, unsafe { Waiting::from_raw(self.goroutine()) });
    }
}

/// The running goroutine, on a queue. It must unlock the queue and park, under the same guard.
#[must_use = "the goroutine is on a queue and must park"]
pub struct Enqueued {
    waiter: NonNull<Waiter>,
    options: WaitOptions,
}

impl Enqueued {
    /// # Safety
    /// As for [`WaitQueue::enqueue`].
    #[inline(always)]
    unsafe fn new(guard: &Guard, reason: WaitReason, slot: *mut (), options: WaitOptions) -> Self {
        // SAFETY: the caller's promise. The goroutine is running, so its own node is on no queue.
        unsafe {
            let g = if options.is_claimable() {
                claim::prepare_claimable(guard, reason, options)
            } else {
                sched::prepare_park(guard, reason).into_raw()
            };
            let waiter = waiter_of(g);
            waiter.write(Waiter::new(g, slot, options.is_claimable().into()));
            Self { waiter, options }
        }
    }

    /// Parks. Returns the slot as the waker left it, or `None` if the deadline came first. In that
    /// case it calls `relock`, which locks the queue and passes it to its second argument.
    ///
    /// # Safety
    /// `guard` is the one that the goroutine was queued under, and `relock` passes the same queue.
    #[inline(always)]
    pub unsafe fn park(
        self,
        guard: &mut Guard,
        relock: impl FnOnce(&Guard, &dyn Fn(&mut WaitQueue)),
    ) -> Option<*mut ()> {
        // SAFETY: the caller's promise. After a wake, the waker has finished with the node.
        unsafe {
            if !self.options.is_claimable() {
                sched::park(guard);
            } else if claim::park_claimable(guard, self.options).is_none() {
                relock(guard, &|queue| queue.remove(self.waiter));
                return None;
            }
            Some(self.waiter.as_ref().slot.get())
        }
    }
}
