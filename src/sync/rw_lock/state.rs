//! The reader count and writer flag of an `RwLock`: Go's `RWMutex` without its mutex `w`.
//!
//! A write unlock adds every waiting reader to the count before it wakes any, so the next writer
//! waits for them all, even those that have not run yet. A reader that times out learns from the
//! generation whether it was counted.

#![forbid(unsafe_code)]

use core::mem;

use crate::cpu::atomic::{AtomicUsize, Ordering::*};
use crate::sched::WaitReason;
use crate::wait::WaitLock;

/// The caller serialises writers: only one goroutine at a time may use the `write_` methods.
pub struct State {
    /// The number of readers in units of `READER`, with `WRITE_LOCKED` and `READERS_WAITING`.
    word: AtomicUsize,
    waiting: WaitLock<Waiting, 2>,
}

/// A writer holds the lock, or waits for the readers to unlock.
const WRITE_LOCKED: usize = 1;
/// Readers may be waiting. It is set only under the lock, and only with `WRITE_LOCKED`.
const READERS_WAITING: usize = 2;
const READER: usize = 4;

/// The wait queues.
const READERS: usize = 0;
const WRITER: usize = 1;

struct Waiting {
    /// How many readers the next write unlock admits.
    count: usize,
    /// How many times waiting readers have been admitted.
    generation: usize,
}

impl State {
    pub const fn new() -> Self {
        Self {
            word: AtomicUsize::new(0),
            waiting: WaitLock::new(Waiting {
                count: 0,
                generation: 0,
            }),
        }
    }

    pub fn is_unlocked(&self) -> bool {
        self.word.load(Relaxed) == 0
    }

    pub fn is_write_locked(&self) -> bool {
        self.word.load(Relaxed) & !READERS_WAITING == WRITE_LOCKED
    }

    #[inline(always)]
    pub fn try_read_lock(&self) -> bool {
        let read_lock = |word| (word & WRITE_LOCKED == 0).then_some(word + READER);
        self.word.try_update(Acquire, Relaxed, read_lock).is_ok()
    }

    #[inline(always)]
    pub fn read_lock(&self, deadline: Option<u64>) -> bool {
        self.try_read_lock() || self.read_lock_slow(deadline)
    }

    #[inline(never)]
    fn read_lock_slow(&self, deadline: Option<u64>) -> bool {
        let mut waiting = self.waiting.lock_for(READERS);
        let lock_or_flag = |word| {
            if word & WRITE_LOCKED == 0 {
                word + READER
            } else {
                word | READERS_WAITING
            }
        };
        if self.word.update(Acquire, Relaxed, lock_or_flag) & WRITE_LOCKED == 0 {
            return true;
        }
        waiting.count += 1;
        let generation = waiting.generation;
        if waiting.wait(WaitReason::RwLockRead, 0, deadline).is_some() {
            return true;
        }
        let mut waiting = self.waiting.lock();
        let counted = waiting.generation != generation;
        waiting.count -= usize::from(!counted);
        counted
    }

    #[inline(always)]
    pub fn read_unlock(&self) {
        if self.word.fetch_sub(READER, Release) & !READERS_WAITING == READER | WRITE_LOCKED {
            self.wake_writer();
        }
    }

    #[inline(never)]
    fn wake_writer(&self) {
        self.waiting.lock_for(WRITER).wake_one();
    }

    /// Takes the write lock if the only read locks are the caller's `own`, which it replaces.
    #[inline(always)]
    pub fn try_write_lock(&self, own: usize) -> bool {
        self.word
            .compare_exchange(own * READER, WRITE_LOCKED, Acquire, Relaxed)
            .is_ok()
    }

    /// Blocks new readers, and waits for the present ones. On a time-out it unblocks them again.
    #[inline(always)]
    pub fn write_lock(&self, deadline: Option<u64>) -> bool {
        self.word.fetch_or(WRITE_LOCKED, Acquire) == 0 || self.wait_for_readers(deadline)
    }

    #[inline(never)]
    fn wait_for_readers(&self, deadline: Option<u64>) -> bool {
        // A slow reader's wake may have been meant for an earlier writer, so look again each time.
        loop {
            let waiting = self.waiting.lock_for(WRITER);
            if self.word.load(Acquire) < READER {
                return true;
            }
            if waiting.wait(WaitReason::RwLockWrite, 0, deadline).is_none() {
                self.write_unlock_slow();
                return false;
            }
        }
    }

    #[inline(always)]
    pub fn write_unlock(&self) {
        if self
            .word
            .compare_exchange(WRITE_LOCKED, 0, Release, Relaxed)
            .is_err()
        {
            self.write_unlock_slow();
        }
    }

    #[inline(never)]
    fn write_unlock_slow(&self) {
        let mut waiting = self.waiting.lock_for(READERS);
        waiting.generation += 1;
        let admitted = mem::take(&mut waiting.count) * READER;
        self.word.update(Release, Relaxed, |word| {
            (word & !(WRITE_LOCKED | READERS_WAITING)) + admitted
        });
        // No writer can lock until this returns, so no reader joins the queue meanwhile.
        waiting.wake_up_to(usize::MAX);
    }
}
