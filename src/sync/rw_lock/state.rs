//! The reader count and writer flag of an `RwLock`: Go's `RWMutex` without its mutex `w`.
//!
//! A write unlock counts each waiting reader as it wakes it, and the next writer cannot come until it
//! has finished. So that one waits for them all, even those that have not run yet.
//!
//! Waiting readers lend their priority to the writer. A waiting writer lends its own to the readers,
//! which it finds by the key that each has noted before it was counted.

use core::num::NonZero;

use crate::cpu::atomic::{AtomicU16, AtomicUsize, Ordering::*};
use crate::cpu::{Guard, clock};
use crate::sched::{self, CurrentG, Priority, ReadKey, Slots, WaitReason};
use crate::sync::RawMutex;
use crate::wait::{Boost, Claimed, Left, Locked, WaitLock, WaitOptions};

/// The caller serialises writers: only the owner of one mutex may use the `write_` methods.
pub struct State {
    /// The number of readers in units of `READER`, with `WRITE_LOCKED` and `READERS_WAITING`.
    word: AtomicUsize,
    /// 0 until it is first needed.
    key: AtomicU16,
    /// Its state is what the waiting readers lend.
    waiting: WaitLock<Boost, 2>,
}

/// A writer holds the lock, or waits for the readers to unlock.
const WRITE_LOCKED: usize = 1;
/// Readers may be waiting. It is set only under the lock, and only with `WRITE_LOCKED`.
const READERS_WAITING: usize = 2;
const READER: usize = 4;

/// The wait queues.
const READERS: usize = 0;
const WRITER: usize = 1;

impl State {
    pub const fn new() -> Self {
        Self {
            word: AtomicUsize::new(0),
            key: AtomicU16::new(0),
            waiting: WaitLock::new(Boost::NONE),
        }
    }

    pub fn is_unlocked(&self) -> bool {
        self.word.load(Relaxed) == 0
    }

    pub fn is_write_locked(&self) -> bool {
        self.word.load(Relaxed) & !READERS_WAITING == WRITE_LOCKED
    }

    fn has_readers(&self) -> bool {
        self.word.load(Acquire) >= READER
    }

    #[inline(always)]
    fn key(&self) -> ReadKey {
        NonZero::new(self.key.load(Relaxed)).map_or_else(|| self.assign_key(), ReadKey)
    }

    #[cold]
    fn assign_key(&self) -> ReadKey {
        let key = ReadKey::next();
        let other = self
            .key
            .compare_exchange(0, key.0.get(), Relaxed, Relaxed)
            .err();
        other.and_then(NonZero::new).map_or(key, ReadKey)
    }

    #[inline(always)]
    pub fn try_read_lock(&self) -> bool {
        let (me, key) = (CurrentG::get(), self.key());
        let slot = me.with(|g| g.held.add_reader(key));
        let read_lock = |word| (word & WRITE_LOCKED == 0).then_some(word + READER);
        // Release, so that a writer that sees the count finds the key.
        let taken = self.word.try_update(AcqRel, Relaxed, read_lock).is_ok();
        if !taken {
            // Another slot may be that of a read lock which the caller does hold.
            sched::read_lock_released(me, key, slot);
        }
        taken
    }

    /// `writers` is the mutex that serialises them.
    #[inline(always)]
    pub fn read_lock(&self, writers: &RawMutex, deadline: Option<u64>) -> bool {
        self.try_read_lock() || self.read_lock_slow(writers, deadline)
    }

    #[inline(never)]
    fn read_lock_slow(&self, writers: &RawMutex, deadline: Option<u64>) -> bool {
        let mut waiting = self.waiting.lock_for(READERS);
        loop {
            let flag = |word| (word & WRITE_LOCKED != 0).then_some(word | READERS_WAITING);
            let is_flagged = self.word.try_update(Acquire, Relaxed, flag).is_ok();
            let Some(writer) = writers.owner().filter(|_| is_flagged) else {
                waiting.lend_no_more_than_waiters();
                if self.try_read_lock() {
                    return true;
                }
                continue;
            };
            let mut options = WaitOptions::new(waiting.guard(), WaitReason::RwLockRead, deadline);
            // SAFETY: with the flag set, the writer needs `waiting` to unlock, and then ends the boost.
            // If it has ended without unlocking, its descriptor is kept.
            if !unsafe { waiting.lend(writer, &mut options) } {
                waiting = waiting.relock();
                continue;
            }
            waiting = match waiting.wait_once(0, options) {
                Ok(_) => return true,
                Err((Left::Interrupted, waiting)) => waiting,
                Err((Left::TimedOut, mut waiting)) => {
                    waiting.lend_no_more_than_waiters();
                    return false;
                }
            };
        }
    }

    #[inline(always)]
    pub fn read_unlock(&self) {
        let key = self.key();
        if self.word.fetch_sub(READER, Release) & !READERS_WAITING == READER | WRITE_LOCKED {
            self.wake_writer();
        }
        sched::read_lock_released(CurrentG::get(), key, Slots::ALL);
    }

    #[inline(never)]
    fn wake_writer(&self) {
        self.waiting.lock_for(WRITER).wake_one();
    }

    #[inline(always)]
    pub fn try_write_lock(&self) -> bool {
        self.replace_readers(0)
    }

    /// Takes the write lock in place of the caller's read lock, if that is the only one.
    #[inline(always)]
    pub fn try_upgrade(&self) -> bool {
        let taken = self.replace_readers(1);
        if taken {
            sched::read_lock_released(CurrentG::get(), self.key(), Slots::ALL);
        }
        taken
    }

    #[inline(always)]
    fn replace_readers(&self, count: usize) -> bool {
        // Release, so that a reader that sees the flag sees the owner of the mutex.
        self.word
            .compare_exchange(count * READER, WRITE_LOCKED, AcqRel, Relaxed)
            .is_ok()
    }

    /// Blocks new readers, and waits for the present ones. On a time-out it unblocks them again.
    #[inline(always)]
    pub fn write_lock(&self, deadline: Option<u64>) -> bool {
        self.word.fetch_or(WRITE_LOCKED, AcqRel) == 0 || self.wait_for_readers(deadline)
    }

    #[inline(never)]
    fn wait_for_readers(&self, deadline: Option<u64>) -> bool {
        let (mut lent, mut waiting) = (Priority::Normal, self.waiting.lock_for(WRITER));
        // A slow reader's wake may have been meant for an earlier writer, so look again each time.
        while self.has_readers() {
            let mut options = WaitOptions::new(waiting.guard(), WaitReason::RwLockWrite, deadline);
            if options.priority != lent {
                // Only a rise may be cut short, since the time-out then takes it all back.
                let until = deadline.filter(|_| options.priority > lent);
                waiting = self.lend_to_readers(waiting, lent, options.priority, until);
                lent = options.priority;
                continue;
            }
            options.lends = lent > Priority::Normal;
            waiting = match waiting.wait_once(0, options) {
                Ok(_) => self.waiting.lock_for(WRITER),
                Err((Left::Interrupted, waiting)) => waiting,
                Err((Left::TimedOut, waiting)) => {
                    drop(self.lend_to_readers(waiting, lent, Priority::Normal, None));
                    self.write_unlock_slow();
                    return false;
                }
            };
        }
        true
    }

    /// Changes what the readers are lent from `old` to `new`, with the lock released meanwhile. It stops
    /// at `deadline`.
    fn lend_to_readers<'a>(
        &'a self,
        waiting: Locked<'a, Boost, 2>,
        old: Priority,
        new: Priority,
        deadline: Option<u64>,
    ) -> Locked<'a, Boost, 2> {
        if old == new {
            return waiting;
        }
        // SAFETY: it is lowered below.
        let mut own = unsafe { Boost::keep_current(waiting.guard(), old) };
        drop(waiting);
        let is_in_time = || deadline.is_none_or(|deadline| clock::now() < deadline);
        sched::lend_to_readers(self.key(), new, || self.has_readers() && is_in_time());
        let waiting = self.waiting.lock_for(WRITER);
        own.lower_to(waiting.guard(), Priority::Normal);
        waiting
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
        let (key, waiting) = (self.key(), self.waiting.lock_for(READERS));
        // No writer can lock until this returns, so no reader joins the queue meanwhile.
        self.word
            .fetch_and(!(WRITE_LOCKED | READERS_WAITING), Release);
        let admit = |boost: &mut Boost, guard: &Guard, reader: &Claimed| {
            boost.lower_to(guard, reader.priority());
            reader.descriptor().held.add_reader(key);
            self.word.fetch_add(READER, Relaxed);
        };
        waiting
            .wake_while(|_, _| true, admit)
            .0
            .lend_no_more_than_waiters();
    }
}
