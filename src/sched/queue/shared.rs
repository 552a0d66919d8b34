//! The locked, unbounded run queues that any core may use.

use core::ptr::NonNull;

use intrusive_collections::{LinkedList, LinkedListLink, UnsafeRef, intrusive_adapter};

use crate::cpu::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::cpu::{Guard, MAX_CORES, SpinLock};
use crate::sched::task::attrs::Priority;
use crate::sched::task::g::G;
use crate::sched::task::state::{GPtr, Runnable};

intrusive_adapter!(Queued = UnsafeRef<G>: G { queue_link => LinkedListLink });

/// Tells the shared queues apart, so that a descriptor can say in one byte which it is on.
#[derive(Clone, Copy)]
pub enum Tag {
    Global,
    GlobalWoken,
    Woken {
        p: usize,
    },
    Priority {
        core: Option<usize>,
        priority: usize,
    },
}

impl Tag {
    const fn number(self) -> u8 {
        const FIRST_PRIORITY: usize = 3 + MAX_CORES;
        (match self {
            Self::Global => 1,
            Self::GlobalWoken => 2,
            Self::Woken { p } => 3 + p,
            Self::Priority {
                core: None,
                priority,
            } => FIRST_PRIORITY + priority,
            Self::Priority {
                core: Some(core),
                priority,
            } => FIRST_PRIORITY + Priority::ALL.len() * (core + 1) + priority,
        }) as u8
    }
}

/// Runnable goroutines, oldest first. The queue owns them.
pub struct SharedQueue {
    /// Written under the lock; read without it to see whether locking is worthwhile.
    len: AtomicUsize,
    tag: u8,
    list: SpinLock<LinkedList<Queued>>,
}

impl SharedQueue {
    /// # Safety
    /// No other queue has this tag.
    pub const unsafe fn new(tag: Tag) -> Self {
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
    pub fn push(&self, guard: &Guard, g: Runnable) {
        self.extend(guard, [g]);
    }

    pub fn push_front(&self, guard: &Guard, g: Runnable) {
        let mut list = self.list.lock(guard);
        list.push_front(self.adopt(g));
        self.len.store(self.len() + 1, Relaxed);
    }

    /// The caller holds the lock, and puts the result on the list.
    #[inline(always)]
    fn adopt(&self, g: Runnable) -> UnsafeRef<G> {
        g.queued_in.store(self.tag, Relaxed);
        // SAFETY: the list then owns the goroutine, which cannot finish until it is taken off.
        unsafe { UnsafeRef::from_raw(g.into_raw().0.as_ptr()) }
    }

    /// The answer may be stale.
    pub fn contains(&self, g: &G) -> bool {
        g.queued_in.load(Relaxed) == self.tag
    }

    #[inline(always)]
    pub fn extend(&self, guard: &Guard, goroutines: impl IntoIterator<Item = Runnable>) {
        let mut list = self.list.lock(guard);
        let mut len = self.len();
        for g in goroutines {
            list.push_back(self.adopt(g));
            len += 1;
        }
        self.len.store(len, Relaxed);
    }

    #[inline(always)]
    pub fn pop(&self, guard: &Guard) -> Option<Runnable> {
        let mut first = None;
        self.take(guard, 1, |g| first = Some(g));
        first
    }

    /// Gives up to `most` goroutines to `each`, oldest first.
    #[inline(always)]
    pub fn take(&self, guard: &Guard, most: usize, mut each: impl FnMut(Runnable)) {
        if self.is_empty() {
            return;
        }
        let mut list = self.list.lock(guard);
        let mut len = self.len();
        for _ in 0..most {
            let Some(g) = list.pop_front() else { break };
            g.queued_in.store(0, Relaxed);
            len -= 1;
            // SAFETY: it was a `Runnable`, which the list has just given up.
            each(unsafe {
                Runnable::from_raw(GPtr(NonNull::new_unchecked(UnsafeRef::into_raw(g))))
            });
        }
        self.len.store(len, Relaxed);
    }

    /// Takes `g` off, if it is on this queue.
    ///
    /// # Safety
    /// The descriptor is alive.
    pub unsafe fn remove(&self, guard: &Guard, g: GPtr) -> Option<Runnable> {
        // SAFETY: the caller's promise.
        let queued_in = unsafe { &g.as_ref().queued_in };
        let is_here = || queued_in.load(Relaxed) == self.tag;
        let mut list = is_here()
            .then(|| self.list.lock(guard))
            .filter(|_| is_here())?;
        queued_in.store(0, Relaxed);
        self.len.store(self.len() - 1, Relaxed);
        // SAFETY: only this queue writes its tag, under the lock, for as long as `g` is on it.
        unsafe {
            list.cursor_mut_from_ptr(g.0.as_ptr()).remove();
            Some(Runnable::from_raw(g))
        }
    }
}

/// A queue for each priority, like Linux's `rt_prio_array`.
pub struct PriorityQueues([SharedQueue; Priority::ALL.len()]);

impl PriorityQueues {
    /// The queues of the goroutines that are pinned to `core`, or to none.
    ///
    /// # Safety
    /// No other is made for `core`.
    pub const unsafe fn new(core: Option<usize>) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe {
            [
                SharedQueue::new(Tag::Priority { core, priority: 0 }),
                SharedQueue::new(Tag::Priority { core, priority: 1 }),
                SharedQueue::new(Tag::Priority { core, priority: 2 }),
                SharedQueue::new(Tag::Priority { core, priority: 3 }),
            ]
        })
    }

    #[inline(always)]
    pub fn of(&self, priority: Priority) -> &SharedQueue {
        &self.0[priority as usize]
    }

    /// # Safety
    /// As for [`SharedQueue::remove`].
    pub unsafe fn remove(&self, guard: &Guard, g: GPtr) -> Option<Runnable> {
        // SAFETY: the caller's promise.
        self.0
            .iter()
            .find_map(|queue| unsafe { queue.remove(guard, g) })
    }

    /// Whether it holds a goroutine above Normal.
    #[inline(always)]
    pub fn has_urgent(&self) -> bool {
        self.0[1..].iter().fold(0, |any, queue| any | queue.len()) != 0
    }

    /// The highest priority that it holds a goroutine of.
    #[inline(always)]
    pub fn highest(&self) -> Option<Priority> {
        Priority::ALL
            .into_iter()
            .rev()
            .find(|&priority| !self.0[priority as usize].is_empty())
    }

    #[inline]
    pub fn push(&self, guard: &Guard, g: Runnable, priority: Priority) {
        self.0[priority as usize].push(guard, g);
    }

    #[inline]
    pub fn pop(&self, guard: &Guard, priority: Priority) -> Option<Runnable> {
        self.0[priority as usize].pop(guard)
    }
}
