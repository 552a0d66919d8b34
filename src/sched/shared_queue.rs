//! The locked, unbounded queues of runnable goroutines that any core may use.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use intrusive_collections::{LinkedList, LinkedListLink, UnsafeRef, intrusive_adapter};

use super::g::{G, GPtr};
use crate::cpu::{Guard, SpinLock};

intrusive_adapter!(Queued = UnsafeRef<G>: G { queue_link => LinkedListLink });

pub struct SharedQueue {
    /// Written under the lock; read without it to see whether locking is worthwhile.
    len: AtomicUsize,
    list: SpinLock<LinkedList<Queued>>,
}

impl SharedQueue {
    pub const fn new() -> Self {
        Self {
            len: AtomicUsize::new(0),
            list: SpinLock::new(LinkedList::new(Queued::NEW)),
        }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline(always)]
    pub fn push(&self, guard: &Guard, g: GPtr) {
        self.extend(guard, [g]);
    }

    #[inline(always)]
    pub fn extend(&self, guard: &Guard, goroutines: impl IntoIterator<Item = GPtr>) {
        let mut list = self.list.lock(guard);
        let mut len = self.len();
        for g in goroutines {
            list.push_back(g.into());
            len += 1;
        }
        self.len.store(len, Relaxed);
    }

    #[inline(always)]
    pub fn pop(&self, guard: &Guard) -> Option<GPtr> {
        let mut first = None;
        self.take(guard, 1, |g| first = Some(g));
        first
    }

    /// Gives up to `most` goroutines to `each`, oldest first.
    #[inline(always)]
    pub fn take(&self, guard: &Guard, most: usize, mut each: impl FnMut(GPtr)) {
        if self.is_empty() {
            return;
        }
        let mut list = self.list.lock(guard);
        let mut len = self.len();
        for _ in 0..most {
            let Some(g) = list.pop_front() else { break };
            len -= 1;
            each(g.into());
        }
        self.len.store(len, Relaxed);
    }
}
