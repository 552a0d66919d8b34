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
        let mut list = self.0.lock();
        if !list.has_waiters_in_any_queue() {
            return 0;
        }
        // The other queue must be empty before the switch, so finish any earlier broadcast first.
        let mut woken = 0;
        loop {
            list.select_queue((list.broadcasts + 1) % 2);
            if !list.has_waiters() {
                break;
            }
            woken += Self::drain(list);
            list = self.0.lock();
        }
        list.select_queue(list.broadcasts % 2);
        list.broadcasts += 1;
        woken + Self::drain(list)
    }

    /// Empties the selected queue, which is the one not in use.
    fn drain(list: Locked<'_, State<T>, 2>) -> usize {
        // If the count changes, a later broadcast has emptied this queue and put it back in use.
        let broadcasts = list.broadcasts;
        list.wake_while(|state, _| state.broadcasts == broadcasts, |_, _| {})
    }
}
