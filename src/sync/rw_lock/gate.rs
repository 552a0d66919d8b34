//! What stands between the readers of a lock and its one present writer.
//!
//! Opening counts every waiting reader as inside before it wakes any, so the next writer waits for
//! them all, even those that have not run yet. A reader whose time runs out learns from the number of
//! openings whether it was counted.

use core::{mem, ptr};

use crate::cpu::atomic::{Ordering::*, Word};
use crate::cpu::{Guard, SpinLock};
use crate::sched::WaitReason;
use crate::sched::wait_queue::WaitQueue;

/// Only one goroutine at a time, the writer, may shut and open it.
pub struct Gate {
    /// The readers inside in units of `READER`, with `SHUT` and `AWAITED`.
    word: Word,
    waiting: SpinLock<Waiting>,
}

const SHUT: usize = 1;
/// Readers may be waiting. It is set only under the lock, and only with `SHUT`.
const AWAITED: usize = 2;
const READER: usize = 4;

struct Waiting {
    readers: WaitQueue,
    /// How many readers the next opening lets in.
    count: usize,
    openings: usize,
    writer: WaitQueue,
}

impl Gate {
    pub const fn new() -> Self {
        Self {
            word: Word::new(0),
            waiting: SpinLock::new(Waiting {
                readers: WaitQueue::new(),
                count: 0,
                openings: 0,
                writer: WaitQueue::new(),
            }),
        }
    }

    pub fn is_open_and_empty(&self) -> bool {
        self.word.load(Relaxed) == 0
    }

    pub fn is_shut_and_empty(&self) -> bool {
        self.word.load(Relaxed) & !AWAITED == SHUT
    }

    #[inline(always)]
    pub fn try_enter(&self) -> bool {
        let enter = |word| (word & SHUT == 0).then_some(word + READER);
        self.word.try_update(Acquire, Relaxed, enter).is_ok()
    }

    #[inline(always)]
    pub fn enter(&self, deadline: Option<u64>) -> bool {
        self.try_enter() || self.wait_for_opening(deadline)
    }

    #[inline(never)]
    fn wait_for_opening(&self, deadline: Option<u64>) -> bool {
        let mut guard = Guard::enter();
        let mut waiting = self.waiting.lock(&guard);
        let enter_or_flag = |word| {
            if word & SHUT == 0 {
                word + READER
            } else {
                word | AWAITED
            }
        };
        if self.word.update(Acquire, Relaxed, enter_or_flag) & SHUT == 0 {
            return true;
        }
        waiting.count += 1;
        let openings = waiting.openings;
        let enqueued =
            waiting
                .readers
                .enqueue(&guard, WaitReason::RwLockRead, ptr::null_mut(), deadline);
        drop(waiting);
        let woken = enqueued.park(&mut guard, |guard, leave| {
            leave(&mut self.waiting.lock(guard).readers)
        });
        if woken.is_some() {
            return true;
        }
        let mut waiting = self.waiting.lock(&guard);
        let counted = waiting.openings != openings;
        waiting.count -= usize::from(!counted);
        counted
    }

    #[inline(always)]
    pub fn leave(&self) {
        if self.word.fetch_sub(READER, Release) & !AWAITED == READER | SHUT {
            self.wake_writer();
        }
    }

    #[inline(never)]
    fn wake_writer(&self) {
        let guard = Guard::enter();
        let writer = self.waiting.lock(&guard).writer.claim();
        if let Some(writer) = writer {
            writer.wake(&guard);
        }
    }

    /// Shuts the gate if the only readers inside are the caller's `own`, which thereby leave.
    #[inline(always)]
    pub fn try_shut(&self, own: usize) -> bool {
        self.word
            .compare_exchange(own * READER, SHUT, Acquire, Relaxed)
            .is_ok()
    }

    /// Shuts the gate and waits for the readers to leave. If the deadline comes first it reopens.
    #[inline(always)]
    pub fn shut(&self, deadline: Option<u64>) -> bool {
        self.word.fetch_or(SHUT, Acquire) == 0 || self.wait_until_empty(deadline)
    }

    #[inline(never)]
    fn wait_until_empty(&self, deadline: Option<u64>) -> bool {
        // A slow reader's wake may have been meant for an earlier writer, so look again each time.
        loop {
            let mut guard = Guard::enter();
            let mut waiting = self.waiting.lock(&guard);
            if self.word.load(Acquire) < READER {
                return true;
            }
            let enqueued =
                waiting
                    .writer
                    .enqueue(&guard, WaitReason::RwLockWrite, ptr::null_mut(), deadline);
            drop(waiting);
            let woken = enqueued.park(&mut guard, |guard, leave| {
                leave(&mut self.waiting.lock(guard).writer)
            });
            drop(guard);
            if woken.is_none() {
                self.admit_waiting();
                return false;
            }
        }
    }

    #[inline(always)]
    pub fn open(&self) {
        if self
            .word
            .compare_exchange(SHUT, 0, Release, Relaxed)
            .is_err()
        {
            self.admit_waiting();
        }
    }

    #[inline(never)]
    fn admit_waiting(&self) {
        let mut guard = Guard::enter();
        let mut waiting = self.waiting.lock(&guard);
        waiting.openings += 1;
        let admitted = mem::take(&mut waiting.count) * READER;
        self.word.update(Release, Relaxed, |word| {
            (word & !(SHUT | AWAITED)) + admitted
        });
        // The gate stays open until this returns, so nobody joins the queue meanwhile.
        while waiting.readers.wake_batch(&guard) {
            drop(waiting);
            drop(guard);
            guard = Guard::enter();
            waiting = self.waiting.lock(&guard);
        }
    }
}
