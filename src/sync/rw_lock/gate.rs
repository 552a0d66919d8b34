//! What stands between the readers of a lock and its one present writer.
//!
//! Opening counts every waiting reader as inside before it wakes any, so the next writer waits for
//! them all, even those that have not run yet. A reader whose time runs out learns from the number of
//! openings whether it was counted.

#![forbid(unsafe_code)]

use core::mem;

use crate::cpu::atomic::{AtomicUsize, Ordering::*};
use crate::sched::WaitReason;
use crate::wait::WaitLock;

/// Only one goroutine at a time, the writer, may shut and open it.
pub struct Gate {
    /// The readers inside in units of `READER`, with `SHUT` and `AWAITED`.
    word: AtomicUsize,
    waiting: WaitLock<Waiting, 2>,
}

const SHUT: usize = 1;
/// Readers may be waiting. It is set only under the lock, and only with `SHUT`.
const AWAITED: usize = 2;
const READER: usize = 4;

/// The wait queues.
const READERS: usize = 0;
const WRITER: usize = 1;

struct Waiting {
    /// How many readers the next opening lets in.
    count: usize,
    openings: usize,
}

impl Gate {
    pub const fn new() -> Self {
        Self {
            word: AtomicUsize::new(0),
            waiting: WaitLock::new(Waiting {
                count: 0,
                openings: 0,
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
        let mut waiting = self.waiting.lock_for(READERS);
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
        if waiting.wait(WaitReason::RwLockRead, 0, deadline).is_some() {
            return true;
        }
        let mut waiting = self.waiting.lock();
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
        self.waiting.lock_for(WRITER).wake_one();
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
            let waiting = self.waiting.lock_for(WRITER);
            if self.word.load(Acquire) < READER {
                return true;
            }
            if waiting.wait(WaitReason::RwLockWrite, 0, deadline).is_none() {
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
        let mut waiting = self.waiting.lock_for(READERS);
        waiting.openings += 1;
        let admitted = mem::take(&mut waiting.count) * READER;
        self.word.update(Release, Relaxed, |word| {
            (word & !(SHUT | AWAITED)) + admitted
        });
        // The gate stays open until this returns, so nobody joins the queue meanwhile.
        waiting.wake_up_to(usize::MAX);
    }
}
