//! The queue of parked goroutines: Go's `waitq` of `sudog`s, sorted by priority.
//!
//! A queue lives under its primitive's spin lock. Its nodes lie in descriptors and on the heap, so
//! that walking it unpacks no stack.
//!
//! A goroutine that waits in one queue with no deadline is claimed by being taken off it. In a
//! [claimable](super::claim) wait its waker must also win a compare-and-swap, and the goroutine takes
//! its losing nodes off their queues when it wakes. Until then they are *stale*, and wakers pass them.
//!
//! It is one list, most urgent first, with a pointer to the last node of each urgent priority. Taking
//! the head leaves those pointers alone: any above the priority of the head are known to be out of date.

use core::cell::Cell;
use core::ptr::NonNull;

use super::claim;
use crate::cpu::Guard;
use crate::sched::{self, G, GPtr, Priority, Waiting};

/// The most goroutines to wake under one guard.
pub(super) const WAKE_BATCH: usize = 8;
/// The most stale nodes to pass on the way to one goroutine.
const MAX_STALE: usize = 8;

type Link = Option<NonNull<Waiter>>;

/// A goroutine's place in one queue. The `Cell`s belong to that queue's lock, and then to the waker.
#[repr(C)]
pub struct Waiter {
    next: Cell<Link>,
    /// Out of date in the head.
    previous: Cell<Link>,
    g: GPtr,
    /// The primitive's own: where a message is, say. Go's `sudog.elem`.
    slot: Cell<*mut ()>,
    /// The number under which its waker claims the goroutine, or 0 if the wait is not claimable.
    case: u32,
    priority: Priority,
    /// Valid only in a claimable wait.
    dequeued: Cell<bool>,
    /// With it, one store fills the last four fields.
    _padding: u16,
}

impl Waiter {
    #[inline(always)]
    pub fn new(g: GPtr, slot: *mut (), case: u32, priority: Priority) -> Self {
        let (next, previous) = (Cell::new(None), Cell::new(None));
        Self {
            next,
            previous,
            g,
            slot: Cell::new(slot),
            case,
            priority,
            dequeued: Cell::new(false),
            _padding: 0,
        }
    }

    /// One that is on no queue, and that [`WaitQueue::remove`] ignores.
    pub fn unqueued(g: GPtr) -> Self {
        let waiter = Self::new(g, core::ptr::null_mut(), 0, Priority::Normal);
        waiter.dequeued.set(true);
        waiter
    }

    #[inline(always)]
    pub(super) fn slot(&self) -> *mut () {
        self.slot.get()
    }
}

/// A step's worth of stale nodes has been taken off, and more may follow. The caller releases the lock
/// and the guard, and tries again.
pub struct Stale;

/// Parked goroutines, most urgent first, and equals in the order that they came.
pub struct WaitQueue {
    head: Link,
    /// Out of date while the queue is empty.
    tail: Link,
    /// The last node of each priority from High up, if it has any.
    last_urgent: [Link; Priority::ALL.len() - 1],
}

// SAFETY: a node stays alive, and is touched only through its queue, for as long as it is on it.
unsafe impl Send for WaitQueue {}

impl WaitQueue {
    pub const fn new() -> Self {
        Self {
            head: None,
            tail: None,
            last_urgent: [None; _],
        }
    }

    /// It may be false on account of stale nodes.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.head.is_none()
    }

    /// The priority of the first node, which may be stale.
    #[inline(always)]
    pub fn highest(&self) -> Option<Priority> {
        // SAFETY: it is on the queue.
        self.head.map(|head| unsafe { head.as_ref() }.priority)
    }

    /// Adds `waiter` behind its equals or, if it goes `ahead`, before them.
    ///
    /// # Safety
    /// It is new, and its goroutine has begun a wait that its `case` suits. The wait lasts until the
    /// node has claimed the goroutine or been given to [`remove`](Self::remove).
    #[inline(always)]
    pub unsafe fn insert(&mut self, waiter: NonNull<Waiter>, priority: Priority, ahead: bool) {
        if priority > Priority::Normal {
            // SAFETY: the caller's promise.
            return unsafe { self.insert_run(waiter, waiter, ahead) };
        }
        // SAFETY: the caller's promise, and the other nodes are on the queue.
        unsafe {
            match self.head {
                None => (self.head, self.tail) = (Some(waiter), Some(waiter)),
                Some(_) if !ahead => self.link(self.tail, waiter, waiter, None),
                Some(head) if head.as_ref().priority == Priority::Normal => {
                    self.link(None, waiter, waiter, self.head);
                }
                Some(_) => self.insert_run(waiter, waiter, ahead),
            }
        }
    }

    /// Adds the linked nodes from `first` to `last`, which have one priority.
    ///
    /// # Safety
    /// As for [`insert`](Self::insert), for each of them.
    #[inline(never)]
    unsafe fn insert_run(&mut self, first: NonNull<Waiter>, last: NonNull<Waiter>, ahead: bool) {
        // SAFETY: the caller's promise, and the other nodes are on the queue.
        unsafe {
            let priority = first.as_ref().priority as usize;
            let highest = self.highest().unwrap_or_default() as usize;
            self.last_urgent[highest..].fill(None);
            let previous = match (priority + usize::from(ahead)).checked_sub(1) {
                Some(from) => self.last_urgent[from..].iter().find_map(|last| *last),
                None => self.head.and(self.tail),
            };
            let next = previous.map_or(self.head, |previous| previous.as_ref().next.get());
            self.link(previous, first, last, next);
            if let Some(own) = priority
                .checked_sub(1)
                .map(|index| &mut self.last_urgent[index])
                && (own.is_none() || !ahead)
            {
                *own = Some(last);
            }
        }
    }

    /// # Safety
    /// `previous` and `next` are neighbours on the queue, or its ends. The others are alive.
    #[inline(always)]
    unsafe fn link(
        &mut self,
        previous: Link,
        first: NonNull<Waiter>,
        last: NonNull<Waiter>,
        next: Link,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            first.as_ref().previous.set(previous);
            last.as_ref().next.set(next);
            match previous {
                Some(previous) => previous.as_ref().next.set(Some(first)),
                None => self.head = Some(first),
            }
            match next {
                Some(next) => next.as_ref().previous.set(Some(last)),
                None => self.tail = Some(last),
            }
        }
    }

    /// Moves every node of `other` behind its equals here, in constant time.
    ///
    /// # Safety
    /// Their goroutines then look for them in this queue.
    pub(super) unsafe fn append(&mut self, other: &mut Self) {
        while let Some(first) = other.head {
            // SAFETY: the nodes are on `other` until its head has passed them, and the pointer to the
            // last of the head's priority is up to date.
            unsafe {
                let last = other.last_of(first.as_ref().priority).unwrap_unchecked();
                other.head = last.as_ref().next.get();
                self.insert_run(first, last, false);
            }
        }
    }

    /// The last node of `priority`, if that is urgent, or else the last of all.
    fn last_of(&self, priority: Priority) -> Link {
        let index = (priority as usize).checked_sub(1);
        let last = index.map_or(self.tail, |index| self.last_urgent[index]);
        last.filter(|_| self.highest() >= Some(priority))
    }

    /// Whether `g` was the last to join at `priority`.
    pub fn ends_with(&self, g: GPtr, priority: Priority) -> bool {
        // SAFETY: it is on the queue.
        self.last_of(priority)
            .is_some_and(|last| unsafe { last.as_ref() }.g == g)
    }

    /// Takes the node of a claimable wait off, unless a waker has.
    ///
    /// # Safety
    /// `waiter` is alive, and was put on this queue.
    #[inline(always)]
    pub unsafe fn remove(&mut self, waiter: NonNull<Waiter>) {
        // SAFETY: the caller's promise.
        let node = unsafe { waiter.as_ref() };
        if node.dequeued.replace(true) {
            return;
        }
        let (previous, next) = (node.previous.get(), node.next.get());
        if self.head == Some(waiter) {
            self.head = next;
            return;
        }
        // SAFETY: a node that is not the head has a predecessor, and its neighbours are queued.
        unsafe {
            let before = previous.unwrap_unchecked().as_ref();
            before.next.set(next);
            match next {
                Some(next) => next.as_ref().previous.set(previous),
                None => self.tail = previous,
            }
            if let Some(index) = (node.priority as usize).checked_sub(1)
                && self.last_urgent[index] == Some(waiter)
            {
                self.last_urgent[index] = previous.filter(|_| before.priority == node.priority);
            }
        }
    }

    /// Whether a goroutine other than `me` can be claimed. It takes stale nodes off on the way.
    pub fn has_open(&mut self, me: GPtr) -> Result<bool, Stale> {
        let (mut next, mut stale) = (self.head, 0);
        while let Some(waiter) = next {
            // SAFETY: it is on the queue, so its goroutine is still in the wait.
            let (node, g) = unsafe { (waiter.as_ref(), waiter.as_ref().g.as_ref()) };
            next = node.next.get();
            if node.g == me {
                continue;
            }
            if node.case == 0 || g.wake_claim.is_open() {
                return Ok(true);
            }
            // SAFETY: it is on the queue, and its wait is claimable.
            unsafe { self.remove(waiter) };
            stale += 1;
            if stale == MAX_STALE {
                return Err(Stale);
            }
        }
        Ok(false)
    }

    /// Takes the first goroutine that no other waker has claimed (Go's `waitq.dequeue`).
    #[inline(always)]
    pub fn claim(&mut self) -> Result<Option<Claimed>, Stale> {
        self.claim_if(|_, _| true)
    }

    /// As [`claim`](Self::claim), but it stops at a node whose slot and priority are not `wanted`.
    #[inline(always)]
    pub fn claim_if(
        &mut self,
        wanted: impl Fn(*mut (), Priority) -> bool,
    ) -> Result<Option<Claimed>, Stale> {
        let mut stale = 0;
        while let Some(waiter) = self.head {
            // SAFETY: it is on the queue. Its goroutine takes this queue's lock before reusing it.
            let node = unsafe { waiter.as_ref() };
            if !wanted(node.slot.get(), node.priority) {
                break;
            }
            self.head = node.next.get();
            if node.case == 0 {
                return Ok(Some(Claimed(waiter)));
            }
            node.dequeued.set(true);
            // SAFETY: as above, so its goroutine is still in the wait.
            if unsafe { claim::claim(node.g, node.case) }.is_some() {
                return Ok(Some(Claimed(waiter)));
            }
            core::hint::cold_path();
            stale += 1;
            if stale == MAX_STALE {
                return Err(Stale);
            }
        }
        Ok(None)
    }

    /// Wakes a bounded number of the goroutines of at least priority `least`. A caller that wakes all
    /// releases the lock and the guard between batches.
    pub fn wake_batch(&mut self, guard: &Guard, least: Priority) {
        for _ in 0..WAKE_BATCH {
            let Ok(Some(claimed)) = self.claim_if(|_, priority| priority >= least) else {
                break;
            };
            claimed.wake(guard);
        }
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
    pub fn descriptor(&self) -> &G {
        // SAFETY: the goroutine cannot leave its wait.
        unsafe { self.goroutine().as_ref() }
    }

    #[inline(always)]
    pub fn priority(&self) -> Priority {
        self.node().priority
    }

    #[inline(always)]
    pub fn slot(&self) -> *mut () {
        self.node().slot()
    }

    /// Changes the slot that the goroutine finds when it wakes.
    #[inline(always)]
    pub fn set_slot(&self, slot: *mut ()) {
        self.node().slot.set(slot);
    }

    /// Makes the coming wake a spurious one: the slot is null, and a claimable wait is aborted.
    pub fn abort(&self) {
        self.set_slot(core::ptr::null_mut());
        claim::abort_claim(self.descriptor());
    }

    #[inline(always)]
    pub fn into_waiting(self) -> Waiting {
        // SAFETY: the type's invariant.
        unsafe { Waiting::from_raw(self.goroutine()) }
    }

    #[inline(always)]
    pub fn wake(self, guard: &Guard) {
        sched::ready(guard, self.into_waiting());
    }
}

#[cfg(all(test, not(loom)))]
mod tests;
