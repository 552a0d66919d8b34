//! The locked, unbounded queues of runnable goroutines that any core may use.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use intrusive_collections::{LinkedList, LinkedListLink, UnsafeRef, intrusive_adapter};

use super::g::{G, GPtr};
use crate::cpu::{Guard, MAX_CORES, SpinLock};

intrusive_adapter!(Queued = UnsafeRef<G>: G { queue_link => LinkedListLink });

/// Tells the shared queues apart, so that a goroutine can say which it is on.
#[derive(Clone, Copy)]
pub enum Tag {
    Global,
    GlobalDue,
    Due {
        proc: usize,
    },
    Ranked {
        core: Option<usize>,
        priority: usize,
    },
}

impl Tag {
    const fn number(self) -> u8 {
        const RANKED: usize = 3 + MAX_CORES;
        (match self {
            Self::Global => 1,
            Self::GlobalDue => 2,
            Self::Due { proc } => 3 + proc,
            Self::Ranked {
                core: None,
                priority,
            } => RANKED + priority,
            Self::Ranked {
                core: Some(core),
                priority,
            } => RANKED + 4 * (core + 1) + priority,
        }) as u8
    }
}

pub struct SharedQueue {
    /// Written under the lock; read without it to see whether locking is worthwhile.
    len: AtomicUsize,
    tag: u8,
    list: SpinLock<LinkedList<Queued>>,
}

impl SharedQueue {
    pub const fn new(tag: Tag) -> Self {
        Self {
            tag: tag.number(),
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
            g.queued_in.store(self.tag, Relaxed);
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

    /// Takes `g` off, if it is on this queue.
    pub fn remove(&self, guard: &Guard, g: GPtr) -> bool {
        let is_here = || g.queued_in.load(Relaxed) == self.tag;
        let Some(mut list) = is_here()
            .then(|| self.list.lock(guard))
            .filter(|_| is_here())
        else {
            return false;
        };
        // SAFETY: only this queue writes its tag, under the lock, for as long as `g` is on it.
        unsafe { list.cursor_mut_from_ptr(g.0.as_ptr()) }.remove();
        g.queued_in.store(0, Relaxed);
        self.len.store(self.len() - 1, Relaxed);
        true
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
            g.queued_in.store(0, Relaxed);
            len -= 1;
            each(g.into());
        }
        self.len.store(len, Relaxed);
    }
}
