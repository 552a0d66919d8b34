//! The waiters of a `Condvar` or a `Notify`, like Go's `notifyList`.
//!
//! A broadcast releases the lock between its batches. Meanwhile a new waiter must not be woken by it,
//! and a `notify_one` must not be spent on a waiter that it is about to wake anyway. So there are two
//! queues: a broadcast switches everyone else to the other one, and then empties the old one.

#![forbid(unsafe_code)]

use crate::wait::{Locked, WaitLock};

/// It keeps a `T` of its user's under the same lock.
pub struct NotifyList<T>(WaitLock<State<T>, 2>);

pub struct State<T> {
    /// How many broadcasts have begun. Its lowest bit is the index of the queue in use.
    broadcasts: usize,
    pub value: T,
}

impl<T> NotifyList<T> {
    pub const fn new(value: T) -> Self {
        let broadcasts = 0;
        Self(WaitLock::new(State { broadcasts, value }))
    }

    /// Takes the lock, to wait or to wake one waiter.
    #[inline(always)]
    pub fn lock(&self) -> Locked<'_, State<T>, 2> {
        let mut list = self.0.lock();
        list.select_queue(list.broadcasts % 2);
        list
    }

    /// Wakes every waiter, and returns how many this call woke.
    #[inline]
    pub fn notify_all(&self) -> usize {
        let mut woken = 0;
        loop {
            let mut list = self.0.lock();
            // The other queue must be empty before the switch, so finish any earlier broadcast first.
            list.select_queue((list.broadcasts + 1) % 2);
            let is_earlier_done = !list.has_waiters();
            if is_earlier_done {
                list.select_queue(list.broadcasts % 2);
                if !list.has_waiters() {
                    return woken;
                }
                list.broadcasts += 1;
            }
            // If the count changes, a later broadcast has emptied this queue and put it back in use.
            let broadcasts = list.broadcasts;
            woken += list.wake_while(|state, _| state.broadcasts == broadcasts, |_, _| {});
            if is_earlier_done {
                return woken;
            }
        }
    }
}
