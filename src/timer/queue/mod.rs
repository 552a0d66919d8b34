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
    tree_first: Option<NonNull<RawTimer>>,
    /// The earliest timer of all, and its deadline. One that is never due may be passed over.
    first: Option<NonNull<RawTimer>>,
    earliest: u64,
}

// SAFETY: the pointers point into the list and the tree, which are `Send`.
unsafe impl Send for TimerQueue {}

impl TimerQueue {
    pub const fn new() -> Self {
        Self {
            list: LinkedList::new(ByDeadline::NEW),
            tree: RBTree::new(ByDeadline::NEW),
            tree_first: None,
            first: None,
            earliest: NEVER,
        }
    }

    #[inline(always)]
    pub fn earliest(&self) -> u64 {
        self.earliest
    }

    /// The earliest timer, if it is due.
    #[inline(always)]
    pub fn first_due(&self, now: u64) -> Option<NonNull<RawTimer>> {
        self.first.filter(|_| self.earliest <= now)
    }

    /// Returns whether it is the earliest now.
    ///
    /// # Safety
    /// `timer` is on no queue, and stays alive and in place until it has been removed.
    #[inline(always)]
    pub unsafe fn insert(&mut self, timer: NonNull<RawTimer>, deadline: u64) -> bool {
        // SAFETY: the caller's promise.
        let entry = unsafe { UnsafeRef::from_raw(timer.as_ptr()) };
        entry.deadline.set(deadline);
        entry.in_tree.set(false);
        if deadline < self.earliest {
            (self.first, self.earliest) = (Some(timer), deadline);
            self.list.push_front(entry);
            return true;
        }
        let mut cursor = self.list.back_mut();
        for _ in 0..MAX_WALK {
            if cursor
                .get()
                .is_none_or(|other| other.deadline.get() <= deadline)
            {
                cursor.insert_after(entry);
                return false;
            }
            cursor.move_prev();
        }
        self.insert_in_tree(entry);
        false
    }

    #[inline(never)]
    fn insert_in_tree(&mut self, entry: UnsafeRef<RawTimer>) {
        entry.in_tree.set(true);
        let deadline = entry.deadline.get();
        let inserted = self.tree.insert(entry).as_cursor().get_ptr();
        if self
            .tree_first()
            .is_none_or(|first| deadline < first.deadline.get())
        {
            self.tree_first = inserted;
        }
    }

    #[inline(always)]
    fn tree_first(&self) -> Option<&RawTimer> {
        // SAFETY: it is in the tree.
        self.tree_first.map(|first| unsafe { first.as_ref() })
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
        if Some(timer) == self.first {
            self.find_first();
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
        }
    }

    #[inline(always)]
    fn find_first(&mut self) {
        let front = self.list.front();
        self.earliest = front.get().map_or(NEVER, |timer| timer.deadline.get());
        self.first = front.get_ptr();
        if let Some(deadline) = self.tree_first().map(|timer| timer.deadline.get())
            && deadline < self.earliest
        {
            (self.first, self.earliest) = (self.tree_first, deadline);
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests;
