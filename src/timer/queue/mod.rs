//! Timers in the order of their deadlines.
//!
//! A balanced tree whose links lie in the timers: starting one cannot run out of memory, and every
//! step is logarithmic at worst. An array heap stops to grow, and a pairing heap or a wheel is
//! cheap only on average, which would break the bound on time spent under the guard.

use core::iter;
use core::ptr::NonNull;

use intrusive_collections::{KeyAdapter, RBTree, RBTreeLink, UnsafeRef, intrusive_adapter};

use super::raw::RawTimer;
use crate::cpu::Guard;
use crate::cpu::clock::NEVER;

intrusive_adapter!(ByDeadline = UnsafeRef<RawTimer>: RawTimer { link => RBTreeLink });

impl KeyAdapter<'_> for ByDeadline {
    type Key = u64;

    #[inline(always)]
    fn get_key(&self, timer: &RawTimer) -> u64 {
        timer.deadline.get()
    }
}

pub struct TimerQueue {
    tree: RBTree<ByDeadline>,
    first: Option<NonNull<RawTimer>>,
    /// The last timer, if that is known. Timers with equal delays are started in the order in which
    /// they are due, so a new one usually belongs behind it.
    last: Option<NonNull<RawTimer>>,
    /// How many of the timers are not in the background.
    foreground: usize,
}

// SAFETY: `first` and `last` point into the tree, which is `Send`.
unsafe impl Send for TimerQueue {}

impl TimerQueue {
    pub const fn new() -> Self {
        Self {
            tree: RBTree::new(ByDeadline::NEW),
            first: None,
            last: None,
            foreground: 0,
        }
    }

    #[inline(always)]
    pub fn earliest(&self) -> u64 {
        // SAFETY: a queued timer is alive.
        self.first
            .map_or(NEVER, |timer| unsafe { timer.as_ref() }.deadline.get())
    }

    /// Whether any timer is not in the background.
    pub fn has_foreground(&self) -> bool {
        self.foreground != 0
    }

    /// Asks each timer, earliest first, whether it has waiters. Gives its deadline with its answer.
    pub fn ask_for_waiters(&self, guard: &Guard) -> impl Iterator<Item = (u64, bool)> {
        let mut cursor = self.tree.front();
        iter::from_fn(move || {
            let timer = cursor.get_ptr()?;
            cursor.move_next();
            // SAFETY: a queued timer is alive, and this is the pointer that it was started with.
            unsafe {
                let RawTimer { deadline, ops, .. } = timer.as_ref();
                Some((deadline.get(), (ops.has_waiters)(timer, guard)))
            }
        })
    }

    /// Adds `timer`, behind any with the same deadline.
    ///
    /// # Safety
    /// It is on no queue, and stays alive and in place until it has expired or been removed.
    #[inline]
    pub unsafe fn insert(&mut self, timer: NonNull<RawTimer>, deadline: u64) {
        // SAFETY: the caller's promise.
        let (fields, entry) = unsafe { (timer.as_ref(), UnsafeRef::from_raw(timer.as_ptr())) };
        fields.deadline.set(deadline);
        self.foreground += usize::from(fields.foreground);
        let last = self.last.or_else(|| self.tree.back().get_ptr());
        // SAFETY: a queued timer is alive.
        if let Some(last) = last.filter(|last| unsafe { last.as_ref() }.deadline.get() <= deadline)
        {
            self.last = Some(timer);
            // SAFETY: it is on this queue.
            return unsafe { self.tree.cursor_mut_from_ptr(last.as_ptr()) }.insert_after(entry);
        }
        self.last = last;
        if last.is_none() || deadline < self.earliest() {
            self.first = Some(timer);
        }
        self.tree.insert(entry);
    }

    /// Takes `timer` off, and tells whether it was on.
    ///
    /// # Safety
    /// It is alive, and on this queue or none.
    #[inline(always)]
    pub unsafe fn remove(&mut self, timer: NonNull<RawTimer>) -> bool {
        // SAFETY: the caller's promise.
        let fields = unsafe { timer.as_ref() };
        if !fields.link.is_linked() {
            return false;
        }
        self.foreground -= usize::from(fields.foreground);
        // SAFETY: it is linked, so it is on this queue.
        let mut cursor = unsafe { self.tree.cursor_mut_from_ptr(timer.as_ptr()) };
        cursor.remove();
        if self.first == Some(timer) {
            self.first = cursor.get_ptr();
        }
        self.last.take_if(|last| *last == timer);
        true
    }

    /// Runs up to `most` of the timers that are due.
    #[inline(always)]
    pub fn run_due(&mut self, guard: &Guard, now: u64, most: usize) {
        for _ in 0..most {
            let Some(timer) = self.first.filter(|_| self.earliest() <= now) else {
                break;
            };
            // SAFETY: the timer is on this queue, so it is alive until it has expired.
            unsafe {
                self.remove(timer);
                let expire = timer.as_ref().ops.expire;
                if let Some(deadline) = expire(timer, guard, now) {
                    self.insert(timer, deadline);
                }
            }
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests;
