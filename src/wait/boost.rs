//! Priority inheritance: a lock *boosts* its owner to the priority of its most urgent waiter.
//!
//! Each lock records what it lends, and brings that up to date under its own spin lock whenever its
//! owner or its first waiter changes. So a boost ends as soon as the lock is released or the waiter
//! gives up, and nothing polls. An owner that waits for another lock is interrupted by the change, and
//! passes it on as it joins that queue again: a chain is followed a step at a time.

use super::claim::WaitOptions;
use super::lock::Locked;
use crate::cpu::{Guard, GuardToken};
use crate::sched::{self, GPtr, Priority};

/// What one lock lends.
pub struct Boost {
    /// The owner, while the priority is above Normal.
    owner: Option<GPtr>,
    priority: Priority,
}

impl Boost {
    pub const NONE: Self = Self {
        owner: None,
        priority: Priority::Normal,
    };

    /// Lends `priority` to `owner`, in place of what was lent before. Returns false if the owner could
    /// not be moved to its queue yet: a waiter then lets interrupts in, and calls again.
    ///
    /// # Safety
    /// The owner's descriptor stays alive until the next call, and that comes before a drop.
    #[inline(always)]
    #[must_use]
    pub unsafe fn lend(&mut self, guard: &Guard, owner: GPtr, priority: Priority) -> bool {
        // SAFETY: the caller's promise.
        priority == Priority::Normal && self.owner.is_none()
            || unsafe { self.change(guard.token(), owner, priority) }
    }

    /// Keeps the running goroutine at `priority` at least, so that those to whom it has lent that cannot
    /// keep it from taking the loan back.
    ///
    /// # Safety
    /// That goroutine [lowers](Self::lower_to) the result to Normal.
    #[inline(always)]
    pub unsafe fn keep_current(guard: &Guard, priority: Priority) -> Self {
        let mut own = Self::NONE;
        // SAFETY: the caller's promise. It is running, so it needs no move to another queue.
        let _ = unsafe { own.lend(guard, GPtr::current(guard), priority) };
        own
    }

    /// Lends no more than `priority`.
    #[inline(always)]
    pub fn lower_to(&mut self, guard: &Guard, priority: Priority) {
        if let Some(owner) = self.owner.filter(|_| priority < self.priority) {
            // SAFETY: the promise made to `lend`.
            unsafe { self.change(guard.token(), owner, priority) };
        }
    }

    /// # Safety
    /// As for [`lend`](Self::lend).
    #[inline(never)]
    unsafe fn change(&mut self, token: GuardToken, owner: GPtr, priority: Priority) -> bool {
        let guard = &token.guard();
        // SAFETY: the caller's promise, now and in the last call.
        unsafe {
            // Added first, so that a priority that stays is never missing.
            let is_lent = owner.as_ref().boosts.add(priority);
            if let Some(old) = self.owner.take() {
                old.as_ref().boosts.remove(self.priority);
                if old != owner {
                    sched::update_priority(guard, old);
                }
            }
            (self.owner, self.priority) = (is_lent.then_some(owner), priority);
            sched::update_priority(guard, owner)
        }
    }
}

/// The waiters of a lock, with what they lend.
impl<const QUEUES: usize> Locked<'_, Boost, QUEUES> {
    /// Has the waiters, and the caller that is about to join them with `options`, lend to `owner`.
    /// Returns false if the caller must [`relock`](Self::relock) and call again.
    ///
    /// # Safety
    /// As for [`Boost::lend`].
    #[inline(always)]
    #[must_use]
    pub unsafe fn lend(&mut self, owner: GPtr, options: &mut WaitOptions) -> bool {
        if options.priority == Priority::Normal {
            self.lend_no_more_than_waiters();
            return true;
        }
        options.lends = true;
        let priority = options.priority.max(self.highest().unwrap_or_default());
        let (boost, guard) = self.with_guard();
        // SAFETY: the caller's promise.
        unsafe { boost.lend(guard, owner, priority) }
    }

    /// Takes back what a goroutine that has left the queue had lent.
    #[inline(always)]
    pub fn lend_no_more_than_waiters(&mut self) {
        if self.owner.is_some() {
            let highest = self.highest().unwrap_or_default();
            let (boost, guard) = self.with_guard();
            boost.lower_to(guard, highest);
        }
    }
}
