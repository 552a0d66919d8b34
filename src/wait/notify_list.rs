//! Waiters that are woken one at a time or all together, like Go's `notifyList`.
//!
//! A broadcast releases the lock between its batches. Meanwhile a new waiter must not be woken by it,
//! and a `notify_one` must not be spent on a waiter that it is about to wake anyway. So there are two
//! queues: a broadcast moves all that its first batch leaves to the second, and then empties that.

use core::ops::{Deref, DerefMut};

use super::lock::{Locked, WaitLock};
use super::queue::WAKE_BATCH;
use crate::cpu::Guard;
use crate::sched::WaitReason;

const WAITING: usize = 0;
const NOTIFIED: usize = 1;

/// It keeps a `T` of its user's under the same lock.
pub struct NotifyList<T>(WaitLock<State<T>, 2>);

struct State<T> {
    /// How often waiters have been moved. A waiter is in the second queue once this has changed.
    moves: usize,
    value: T,
}

/// A [`NotifyList`] that is locked, with the guard. It gives access to the value.
pub struct LockedList<'a, T>(Locked<'a, State<T>, 2>);

impl<T> NotifyList<T> {
    pub const fn new(value: T) -> Self {
        Self(WaitLock::new(State { moves: 0, value }))
    }

    #[inline(always)]
    pub fn lock(&self) -> LockedList<'_, T> {
        LockedList(self.0.lock_for(WAITING))
    }
}

impl<T> LockedList<'_, T> {
    #[inline(always)]
    pub fn guard(&self) -> &Guard {
        self.0.guard()
    }

    /// Unlocks and parks. Returns false if `deadline` came before a notification.
    #[inline(always)]
    pub fn wait(self, reason: WaitReason, deadline: Option<u64>) -> bool {
        let moves = self.0.moves;
        let queue_of = |state: &State<T>| {
            if state.moves == moves {
                WAITING
            } else {
                NOTIFIED
            }
        };
        // SAFETY: only `notify_all` moves waiters, and it counts that.
        unsafe { self.0.wait_in(reason, 0, deadline, queue_of) }.is_some()
    }

    /// Unlocks, and wakes the first waiter. Returns whether there was one, which `before_unlock` is
    /// told as well.
    #[inline(always)]
    pub fn notify_one(self, before_unlock: impl FnOnce(&mut T, bool)) -> bool {
        let (mut list, waiter) = self.0.claim();
        before_unlock(&mut list.value, waiter.is_some());
        list.unlock_and_wake(waiter)
    }

    /// Wakes every waiter, and returns how many this call woke.
    #[inline]
    pub fn notify_all(self) -> usize {
        let mut list = self.0;
        let (Ok(woken) | Err(woken)) = list.wake_some(WAITING, WAKE_BATCH);
        if !list.has_waiters() {
            return woken;
        }
        list.moves += 1;
        // SAFETY: the count has changed.
        unsafe { list.move_waiters(NOTIFIED) };
        woken + list.relock().wake_while(|_, _| true, |_, _, _| {}).1
    }
}

impl<T> Deref for LockedList<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0.value
    }
}

impl<T> DerefMut for LockedList<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0.value
    }
}
