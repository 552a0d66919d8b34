//! The messages that a channel holds.

use alloc::collections::{LinkedList, VecDeque};

/// An unbounded channel grows by segments of at most this many bytes.
const SEGMENT_BYTES: usize = 16 * 1024;

/// A queue that never moves what it holds, because that would take unbounded time under a lock.
pub struct Buffer<T> {
    /// Empty only if `rest` is.
    front: VecDeque<T>,
    rest: LinkedList<VecDeque<T>>,
}

impl<T> Buffer<T> {
    #[inline]
    pub fn with_capacity(capacity: usize) -> Self {
        Self {
            front: VecDeque::with_capacity(capacity),
            rest: LinkedList::new(),
        }
    }

    #[inline(always)]
    pub fn push(&mut self, message: T) {
        if self.rest.is_empty() && self.front.len() < self.front.capacity() {
            self.front.push_back(message);
        } else {
            self.push_beyond_front(message);
        }
    }

    #[cold]
    #[inline(never)]
    fn push_beyond_front(&mut self, message: T) {
        let back = self.rest.back().unwrap_or(&self.front);
        if back.len() == back.capacity() {
            let most = (SEGMENT_BYTES / size_of::<T>().max(1)).max(1);
            let segment = VecDeque::with_capacity((back.len() * 2).max(4).min(most));
            if self.front.is_empty() {
                self.front = segment;
            } else {
                self.rest.push_back(segment);
            }
        }
        let back = self.rest.back_mut().unwrap_or(&mut self.front);
        back.push_back(message);
    }

    /// Undoes a `pop`.
    pub fn push_front(&mut self, message: T) {
        if !self.front.is_empty() && self.front.len() == self.front.capacity() {
            self.rest.push_front(core::mem::take(&mut self.front));
        }
        self.front.push_front(message);
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<T> {
        let message = self.front.pop_front();
        if !self.rest.is_empty() && self.front.is_empty() {
            self.advance();
        }
        message
    }

    #[cold]
    fn advance(&mut self) {
        self.front = self.rest.pop_front().unwrap_or_default();
    }
}
