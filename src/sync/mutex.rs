//! The mutex.
//!
//! One word names the owner, and says whether an unlock must look at the queue. An unlock wakes one
//! waiter and leaves the lock free for whoever is first, because a goroutine that is already running
//! keeps the lock busy while the waiter is on its way; handing over every time makes a convoy. The
//! woken waiter answers for the rest of the queue: it sets the flag again. If it loses the race it
//! returns to the front, and once it has waited a millisecond it asks for the lock to be handed over.
//!
//! A waiter above Normal queues by priority, asks for that at once, and lends the owner its priority.

use core::ptr;
use core::time::Duration;

use crate::cpu::atomic::{Ordering::*, Word};
use crate::cpu::{Guard, SpinLock, relax};
use crate::sched::clock::{self, Instant};
use crate::sched::inherit::{self, Loan};
use crate::sched::p::gomaxprocs;
use crate::sched::priority::Priority;
use crate::sched::wait_queue::WaitQueue;
use crate::sched::{GPtr, WaitReason};

/// Exclusive access to a value. A goroutine that finds it locked parks, and none is starved.
///
/// Waiters are served by [`Priority`], and the owner runs at that of the highest until it holds no
/// mutex.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use gobare::{scope, sync::Mutex};
///
/// # #[gobare::main]
/// # fn main() {
/// let total = Mutex::new(0);
/// scope(|s| {
///     for _ in 0..10 {
///         s.go(|| *total.lock() += 1);
///     }
/// });
/// assert_eq!(total.into_inner(), 10);
/// # }
/// ```
pub type Mutex<T> = lock_api::Mutex<RawMutex, T>;
/// Access to the value of a locked [`Mutex`]. Dropping it unlocks.
pub type MutexGuard<'a, T> = lock_api::MutexGuard<'a, RawMutex, T>;
/// Access to a part of the value of a locked [`Mutex`].
pub type MappedMutexGuard<'a, T> = lock_api::MappedMutexGuard<'a, RawMutex, T>;

/// The lock inside a [`Mutex`], for crates that are generic over `lock_api`.
pub struct RawMutex {
    /// The owner's address and `CONTENDED`, or 0.
    word: Word,
    waiters: SpinLock<WaitQueue>,
}

const CONTENDED: usize = 1;

/// What a waiter and its waker tell each other through the node's slot.
const PATIENT: *mut () = ptr::without_provenance_mut(0);
const STARVING: *mut () = ptr::without_provenance_mut(1);
const HANDED_OVER: *mut () = ptr::without_provenance_mut(2);

const STARVATION: Duration = Duration::from_millis(1);
/// How often to look again before parking, if the owner may be running on another core.
const SPINS: usize = 16;

impl RawMutex {
    #[inline(always)]
    fn lock_by(&self, deadline: impl FnOnce() -> Option<u64>) -> bool {
        lock_api::RawMutex::try_lock(self) || self.lock_contended(deadline())
    }

    #[inline(always)]
    fn try_take(&self, me: GPtr) -> bool {
        self.word
            .compare_exchange(0, me.address(), Acquire, Relaxed)
            .is_ok()
    }

    #[inline(never)]
    fn lock_contended(&self, deadline: Option<u64>) -> bool {
        let me = GPtr::running();
        let taken = self.spin(me) || self.queue_up(me, deadline);
        if taken {
            inherit::locked(me);
        }
        taken
    }

    #[inline(always)]
    fn spin(&self, me: GPtr) -> bool {
        for _ in 0..if gomaxprocs() > 1 { SPINS } else { 0 } {
            match self.word.load(Relaxed) {
                0 if self.try_take(me) => return true,
                word if word & CONTENDED != 0 => break,
                _ => relax(),
            }
        }
        false
    }

    #[inline(always)]
    fn queue_up(&self, me: GPtr, deadline: Option<u64>) -> bool {
        let mut starves_at = None;
        let mut loan = Loan::default();
        loop {
            let mut guard = Guard::enter();
            let mut waiters = self.waiters.lock(&guard);
            let mine = me.address() | usize::from(!waiters.is_empty());
            let take_or_flag = |word| if word == 0 { mine } else { word | CONTENDED };
            let owner = self.word.update(Acquire, Relaxed, take_or_flag) & !CONTENDED;
            if owner == 0 {
                return true;
            }
            let now = clock::now();
            if deadline.is_some_and(|deadline| deadline <= now) {
                return false;
            }
            // SAFETY: with the flag set, the owner needs `waiters` to unlock. If it has ended without
            // unlocking, its descriptor is kept.
            let owner = unsafe { GPtr::from_address(owner) };
            let terms = loan.renew(&guard, owner, now, deadline);
            let (priority, is_newcomer) = (me.route.priority(), starves_at.is_none());
            let starves_at = *starves_at.get_or_insert_with(|| now + clock::ticks(STARVATION));
            let plea = if now >= starves_at || priority > Priority::Normal {
                STARVING
            } else {
                PATIENT
            };
            let enqueued = if is_newcomer && priority == Priority::Normal {
                waiters.append(&guard, WaitReason::Mutex, plea, terms)
            } else {
                let overtakes =
                    |other: GPtr| (other.route.priority(), is_newcomer) < (priority, true);
                waiters.insert(&guard, WaitReason::Mutex, plea, terms, overtakes)
            };
            drop(waiters);
            let reply = enqueued.park(&mut guard, |guard, leave| {
                leave(&mut self.waiters.lock(guard))
            });
            if reply == Some(HANDED_OVER) {
                return true;
            }
        }
    }

    #[inline(always)]
    fn release(&self, fair: bool) {
        let me = GPtr::running();
        if self
            .word
            .compare_exchange(me.address(), 0, Release, Relaxed)
            .is_err()
        {
            self.release_contended(fair);
        }
        inherit::unlocked(me);
    }

    #[inline(never)]
    fn release_contended(&self, fair: bool) {
        let guard = Guard::enter();
        let mut waiters = self.waiters.lock(&guard);
        let waiter = waiters.claim();
        let heir = waiter
            .as_ref()
            .filter(|waiter| fair || waiter.slot() == STARVING);
        let word = heir.map_or(0, |heir| {
            heir.set_slot(HANDED_OVER);
            heir.goroutine().address() | usize::from(!waiters.is_empty())
        });
        self.word.store(word, Release);
        drop(waiters);
        if let Some(waiter) = waiter {
            waiter.wake(&guard);
        }
    }
}

// SAFETY: a goroutine owns the lock only while the word names it, and the word leaves 0 only by an
// atomic update that saw 0. Taking it acquires, and giving it up releases.
unsafe impl lock_api::RawMutex for RawMutex {
    const INIT: Self = Self {
        word: Word::new(0),
        waiters: SpinLock::new(WaitQueue::new()),
    };

    type GuardMarker = lock_api::GuardNoSend;

    #[inline(always)]
    fn lock(&self) {
        self.lock_by(|| None);
    }

    #[inline(always)]
    fn try_lock(&self) -> bool {
        let me = GPtr::running();
        let taken = self.try_take(me);
        if taken {
            inherit::locked(me);
        }
        taken
    }

    #[inline(always)]
    unsafe fn unlock(&self) {
        self.release(false);
    }

    fn is_locked(&self) -> bool {
        self.word.load(Relaxed) != 0
    }
}

// SAFETY: as for `RawMutex`.
unsafe impl lock_api::RawMutexFair for RawMutex {
    #[inline]
    unsafe fn unlock_fair(&self) {
        self.release(true);
    }
}

// SAFETY: as for `RawMutex`.
unsafe impl lock_api::RawMutexTimed for RawMutex {
    type Duration = Duration;
    type Instant = Instant;

    #[inline]
    fn try_lock_for(&self, timeout: Duration) -> bool {
        self.lock_by(|| Some(clock::after(timeout)))
    }

    #[inline]
    fn try_lock_until(&self, deadline: Instant) -> bool {
        self.lock_by(|| Some(deadline.deadline()))
    }
}
