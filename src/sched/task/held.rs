//! The locks that a goroutine holds, and the priorities that their waiters lend it.
//!
//! A mutex names its owner, and lends through a [`Boost`](crate::wait::Boost), which is counted here.
//! An `RwLock` has any number of readers and names none. So a reader notes the lock's [`ReadKey`] in
//! one of its own slots, where a writer searches for it. A key is never dereferenced, since a guard
//! can be forgotten and its lock dropped.

#![forbid(unsafe_code)]

use core::num::NonZero;

use super::attrs::Priority;
use crate::cpu::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use crate::cpu::fatal;

/// The read locks that a goroutine holds beyond this many lend it nothing.
const SLOTS: u32 = 3;
/// A slot is a key, above two bits for the priority that is lent through it.
const SLOT_BITS: u32 = 14;
const SLOT: u64 = (1 << SLOT_BITS) - 1;
const SLOT_PRIORITY: u64 = 0b11;

const ONE_LOCK: u64 = 1 << (SLOTS * SLOT_BITS);
const MAX_LOCKS: u64 = u64::MAX / ONE_LOCK;

const COUNTER_BITS: u32 = 10;
const COUNTER: u32 = (1 << COUNTER_BITS) - 1;

/// Tells an `RwLock` from the 4,094 that were first read before it, and after.
#[derive(Clone, Copy)]
pub struct ReadKey(pub NonZero<u16>);

impl ReadKey {
    pub fn next() -> Self {
        static TAKEN: AtomicU32 = AtomicU32::new(0);
        let number = TAKEN.fetch_add(1, Relaxed) % (SLOT >> 2) as u32;
        Self(NonZero::<u16>::MIN.saturating_add(number as u16))
    }

    #[inline(always)]
    fn as_slot(self) -> u64 {
        u64::from(self.0.get()) << 2
    }

    /// The [`HeldLocks`] of a goroutine that holds nothing else, and is lent nothing.
    #[inline(always)]
    fn as_only_lock(self) -> u64 {
        ONE_LOCK | self.as_slot()
    }
}

/// A set of slots: the lowest bit of each.
#[derive(Clone, Copy)]
pub struct Slots(u64);

impl Slots {
    pub const ALL: Self = Self((ONE_LOCK - 1) / SLOT);
}

/// The shifts of the slots in `word` that are `wanted`, apart from their priorities.
#[inline(always)]
fn find_slots(word: u64, wanted: u64) -> impl Iterator<Item = u32> {
    let shifts = (0..SLOTS).map(|slot| slot * SLOT_BITS);
    shifts.filter(move |shift| word >> shift & SLOT & !SLOT_PRIORITY == wanted)
}

/// A count of locks, above the slots. Every change is atomic, since a handler that takes a lock
/// counts it for the goroutine that it interrupted.
pub struct HeldLocks(AtomicU64);

impl HeldLocks {
    pub(super) const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.load(Relaxed) == 0
    }

    /// Notes that a mutex names the goroutine as its owner.
    #[inline(always)]
    pub fn add_mutex(&self) {
        check_count(self.0.fetch_add(ONE_LOCK, Relaxed));
    }

    /// Returns whether that was the last lock.
    #[inline(always)]
    pub(in crate::sched) fn remove_mutex(&self) -> bool {
        self.0.fetch_sub(ONE_LOCK, Relaxed) == ONE_LOCK
    }

    /// Notes that the goroutine holds a read lock, or is about to. Returns the slot, if one was free.
    #[inline(always)]
    pub fn add_reader(&self, key: ReadKey) -> Slots {
        match self
            .0
            .compare_exchange(0, key.as_only_lock(), Relaxed, Relaxed)
        {
            Ok(_) => Slots(1),
            Err(_) => self.add_reader_to_others(key),
        }
    }

    #[inline(never)]
    fn add_reader_to_others(&self, key: ReadKey) -> Slots {
        let free = |word| find_slots(word, 0).next();
        let add = |word: u64| {
            word.wrapping_add(ONE_LOCK) | free(word).map_or(0, |shift| key.as_slot() << shift)
        };
        let before = self.0.update(Relaxed, Relaxed, add);
        check_count(before);
        Slots(free(before).map_or(0, |shift| 1 << shift))
    }

    /// Clears the first slot `among` these that has `key`. Returns whether a priority was lent through
    /// any slot.
    #[inline(always)]
    pub(in crate::sched) fn remove_reader(&self, key: ReadKey, among: Slots) -> bool {
        let only = self
            .0
            .compare_exchange(key.as_only_lock(), 0, Relaxed, Relaxed);
        only.is_err() && self.remove_reader_from_others(key, among)
    }

    #[inline(never)]
    fn remove_reader_from_others(&self, key: ReadKey, among: Slots) -> bool {
        let slot = |word| {
            find_slots(word, key.as_slot())
                .find(|shift| among.0 >> shift & 1 != 0)
                .map_or(0, |shift| SLOT << shift)
        };
        let remove = |word: u64| word.wrapping_sub(ONE_LOCK) & !slot(word);
        self.0.update(Relaxed, Relaxed, remove) & (Slots::ALL.0 * SLOT_PRIORITY) != 0
    }

    /// Sets what is lent through every slot with `key`, and returns whether there is one.
    #[inline]
    pub(in crate::sched) fn lend_to_reader(&self, key: ReadKey, priority: Priority) -> bool {
        let lend = |word| {
            let lowest_bits: u64 = find_slots(word, key.as_slot())
                .map(|shift| 1 << shift)
                .sum();
            let others = word & !(lowest_bits * SLOT_PRIORITY);
            (lowest_bits != 0).then_some(others | (lowest_bits * priority as u64))
        };
        self.0.try_update(Relaxed, Relaxed, lend).is_ok()
    }

    /// The highest priority that is lent through a slot.
    pub(in crate::sched) fn lent(&self) -> Priority {
        let word = self.0.load(Relaxed);
        let lent =
            (0..SLOTS).map(|slot| Priority::from_bits((word >> (slot * SLOT_BITS)) as usize));
        lent.max().unwrap_or_default()
    }
}

/// At a count of zero, a descriptor would be freed while mutexes still name it.
#[inline(always)]
fn check_count(before: u64) {
    if before.checked_add(ONE_LOCK).is_none() {
        fatal!("a goroutine holds more than {MAX_LOCKS} locks");
    }
}

/// For each urgent priority, how many locks lend it to the goroutine.
pub struct Boosts(AtomicU32);

impl Boosts {
    pub(super) const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    /// What one lock that lends `priority` adds to the word.
    fn unit(priority: Priority) -> u32 {
        (1 << (priority as u32 * COUNTER_BITS)) >> COUNTER_BITS
    }

    /// Returns false, and counts nothing, if `priority` is Normal or 1,023 locks lend it already.
    pub fn add(&self, priority: Priority) -> bool {
        let unit = Self::unit(priority);
        let add = |word: u32| (!word & (unit * COUNTER) != 0).then(|| word + unit);
        self.0.try_update(Relaxed, Relaxed, add).is_ok()
    }

    /// Undoes an [`add`](Self::add) that returned true.
    pub fn remove(&self, priority: Priority) {
        self.0.fetch_sub(Self::unit(priority), Relaxed);
    }

    pub(in crate::sched) fn highest(&self) -> Priority {
        let bits = u32::BITS - self.0.load(Relaxed).leading_zeros();
        Priority::from_bits(bits.div_ceil(COUNTER_BITS) as usize)
    }
}
