//! Timers in the order of their deadlines.
//!
//! Most timers are started in nearly the order in which they fall due, so they join a sorted list
//! near its end and leave from its front, in a few instructions. One that belongs far from the end
//! goes in a balanced tree instead. The links lie in the timers, so starting one cannot run out of
//! memory, and every step is logarithmic at worst. An array heap stops to grow, and a pairing heap or
//! a wheel is cheap only on average, which would break the bound on time spent under the guard.

use core::ptr::NonNull;

use intrusive_collections::{
    KeyAdapter, LinkedList, RBTree, RBTreeLink, UnsafeRef, intrusive_adapter,
};

use super::raw::RawTimer;
use crate::cpu::clock::NEVER;

/// How far from the end of the list a timer may join it. Walking further would cost as much as the tree.
const MAX_WALK: usize = 16;

intrusive_adapter!(ByDeadline = UnsafeRef<RawTimer>: RawTimer { link => RBTreeLink });

impl KeyAdapter<'_> for ByDeadline {
    type Key = u64;

    #[inline(always)]
    fn get_key(&self, timer: &RawTimer) -> u64 {
        timer.deadline.get()
    }
}

pub struct TimerQueue {
    list: LinkedList<ByDeadline>,
    tree: RBTree<ByDeadline>,
    /// The first timer in the tree, and its deadline or else `NEVER`.
    tree_first: Option<NonNull<RawTimer>>,
    tree_earliest: u64,
}

// SAFETY: `tree_first` points into the tree, which is `Send`.
unsafe impl Send for TimerQueue {}

impl TimerQueue {
    pub const fn new() -> Self {
        Self {
            list: LinkedList::new(ByDeadline::NEW),
            tree: RBTree::new(ByDeadline::NEW),
            tree_first: None,
            tree_earliest: NEVER,
        }
    }

    #[inline(always)]
    fn list_earliest(&self) -> u64 {
        self.list
            .front()
            .get()
            .map_or(NEVER, |timer| timer.deadline.get())
    }

    #[inline(always)]
    pub fn earliest(&self) -> u64 {
        self.list_earliest().min(self.tree_earliest)
    }

    /// The earliest timer, if it is due.
    #[inline(always)]
    pub fn first_due(&self, now: u64) -> Option<NonNull<RawTimer>> {
        if self.list_earliest() <= now.min(self.tree_earliest) {
            return self.list.front().get_ptr();
        }
        self.tree_first.filter(|_| self.tree_earliest <= now)
    }

    /// It calls `on_first` if the timer may be the earliest.
    ///
    /// # Safety
    /// `timer` is on no queue, and stays alive and in place until it has been removed.
    #[inline(always)]
    pub unsafe fn insert(
        &mut self,
        timer: NonNull<RawTimer>,
        deadline: u64,
        on_first: impl FnOnce(),
    ) {
        // SAFETY: the caller's promise.
        let entry = unsafe { UnsafeRef::from_raw(timer.as_ptr()) };
        entry.deadline.set(deadline);
        let mut cursor = self.list.back_mut();
        for _ in 0..MAX_WALK {
            match cursor.get() {
                Some(other) if other.deadline.get() > deadline => cursor.move_prev(),
                other => {
                    if other.is_none() {
                        on_first();
                    }
                    entry.in_tree.set(false);
                    return cursor.insert_after(entry);
                }
            }
        }
        if self.tree_first.is_none() || deadline < self.tree_earliest {
            (self.tree_first, self.tree_earliest) = (Some(timer), deadline);
        }
        on_first();
        self.insert_in_tree(entry);
    }

    #[inline(never)]
    fn insert_in_tree(&mut self, entry: UnsafeRef<RawTimer>) {
        entry.in_tree.set(true);
        self.tree.insert(entry);
    }

    /// # Safety
    /// `timer` is on this queue.
    #[inline(always)]
    pub unsafe fn remove(&mut self, timer: NonNull<RawTimer>) {
        // SAFETY: the caller's promise, and `in_tree` says which part it is in.
        unsafe {
            match timer.as_ref().in_tree.get() {
                false => _ = self.list.cursor_mut_from_ptr(timer.as_ptr()).remove(),
                true => self.remove_from_tree(timer),
            }
        }
    }

    /// # Safety
    /// `timer` is in the tree.
    #[inline(never)]
    unsafe fn remove_from_tree(&mut self, timer: NonNull<RawTimer>) {
        // SAFETY: the caller's promise.
        let mut cursor = unsafe { self.tree.cursor_mut_from_ptr(timer.as_ptr()) };
        cursor.remove();
        if self.tree_first == Some(timer) {
            self.tree_first = cursor.get_ptr();
            self.tree_earliest = cursor.get().map_or(NEVER, |next| next.deadline.get());
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests;
