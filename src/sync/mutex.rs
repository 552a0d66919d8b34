//! The mutex.
//!
//! One word names the owner, and says whether an unlock must look at the queue. An unlock wakes one
//! waiter and leaves the lock free for whoever is first, because a goroutine that is already running
//! keeps the lock busy while the waiter is on its way; handing over every time makes a convoy. The
//! woken waiter answers for the rest of the queue: it sets the flag again. If it loses the race it
//! returns to the front, and once it has waited a millisecond it asks for the lock to be handed over.
//!
//! A waiter above Normal queues by priority, asks for that at once, and lends the owner its priority.

use core::num::NonZero;
use core::time::Duration;

use crate::cpu::atomic::{AtomicUsize, Ordering::*};
use crate::cpu::clock::{self, Instant};
use crate::cpu::relax;
use crate::sched::{self, CurrentG, G, GPtr, Priority, WaitReason, gomaxprocs};
use crate::wait::{PriorityBoost, WaitLock};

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
    word: AtomicUsize,
    waiters: WaitLock<()>,
}

const CONTENDED: usize = 1;

// A waiter's tag. It sets one of the first two, and its waker may change that to the third.
const NORMAL: usize = 0;
const STARVING: usize = 1;
const HANDED_OFF: usize = 2;

const STARVATION: Duration = Duration::from_millis(1);
/// How often to look again before parking, if the owner may be running on another core.
const SPINS: usize = 16;

impl RawMutex {
    #[inline(always)]
    fn lock_by(&self, deadline: impl FnOnce() -> Option<u64>) -> bool {
        lock_api::RawMutex::try_lock(self) || self.lock_contended(deadline())
    }

    #[inline(always)]
    fn try_take(&self, me: CurrentG) -> bool {
        self.word
            .compare_exchange(0, me.ptr().address(), Acquire, Relaxed)
            .is_ok()
    }

    #[inline(never)]
    fn lock_contended(&self, deadline: Option<u64>) -> bool {
        let me = CurrentG::get();
        let taken = self.spin(me) || self.wait_for_lock(me, deadline);
        if taken {
            sched::mutex_acquired(me);
        }
        taken
    }

    #[inline(always)]
    fn spin(&self, me: CurrentG) -> bool {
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
    fn wait_for_lock(&self, me: CurrentG, deadline: Option<u64>) -> bool {
        let mut starves_at = None;
        let mut boost = PriorityBoost::default();
        loop {
            let waiters = self.waiters.lock();
            let mine = me.ptr().address() | usize::from(waiters.has_waiters());
            let take_or_flag = |word| if word == 0 { mine } else { word | CONTENDED };
            let owner = self.word.update(Acquire, Relaxed, take_or_flag) & !CONTENDED;
            let Some(owner) = NonZero::new(owner).map(GPtr::from_address) else {
                return true;
            };
            let now = clock::now();
            if deadline.is_some_and(|deadline| deadline <= now) {
                return false;
            }
            // SAFETY: with the flag set, the owner needs `waiters` to unlock. If it has ended without
            // unlocking, its descriptor is kept.
            let options = unsafe { boost.apply(waiters.guard(), owner, now, deadline) };
            let (priority, is_first_wait) = (me.with(|g| g.attrs.priority()), starves_at.is_none());
            let starves_at = *starves_at.get_or_insert_with(|| now + clock::ticks(STARVATION));
            let tag = if now >= starves_at || priority > Priority::Normal {
                STARVING
            } else {
                NORMAL
            };
            // One that has waited before goes ahead of its equals too.
            let overtakes = |other: &G| (other.attrs.priority(), is_first_wait) < (priority, true);
            let reply = if is_first_wait && priority == Priority::Normal {
                waiters.wait_with(WaitReason::Mutex, tag, options)
            } else {
                waiters.wait_ahead(WaitReason::Mutex, tag, options, overtakes)
            };
            if reply == Some(HANDED_OFF) {
                return true;
            }
        }
    }

    /// # Safety
    /// The caller owns the mutex.
    #[inline(always)]
    unsafe fn release(&self, fair: bool) {
        let me = CurrentG::get();
        if self
            .word
            .compare_exchange(me.ptr().address(), 0, Release, Relaxed)
            .is_err()
        {
            self.release_contended(fair);
        }
        // SAFETY: the word named this goroutine, and no longer does.
        unsafe { sched::mutex_released(me) };
    }

    #[inline(never)]
    fn release_contended(&self, fair: bool) {
        let mut waiters = self.waiters.lock();
        let waiter = waiters.claim();
        let next_owner = waiter
            .as_ref()
            .filter(|waiter| fair || waiter.tag() == STARVING);
        let word = next_owner.map_or(0, |next_owner| {
            next_owner.set_tag(HANDED_OFF);
            next_owner.goroutine().address() | usize::from(waiters.has_waiters())
        });
        self.word.store(word, Release);
        waiters.unlock_and_wake(waiter);
    }
}

// SAFETY: a goroutine owns the lock only while the word names it, and the word leaves 0 only by an
// atomic update that saw 0. Taking it acquires, and giving it up releases.
unsafe impl lock_api::RawMutex for RawMutex {
    const INIT: Self = Self {
        word: AtomicUsize::new(0),
        waiters: WaitLock::new(()),
    };

    type GuardMarker = lock_api::GuardNoSend;

    #[inline(always)]
    fn lock(&self) {
        self.lock_by(|| None);
    }

    #[inline(always)]
    fn try_lock(&self) -> bool {
        let me = CurrentG::get();
        let taken = self.try_take(me);
        if taken {
            sched::mutex_acquired(me);
        }
        taken
    }

    #[inline(always)]
    unsafe fn unlock(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.release(false) };
    }

    fn is_locked(&self) -> bool {
        self.word.load(Relaxed) != 0
    }
}

// SAFETY: as for `RawMutex`.
unsafe impl lock_api::RawMutexFair for RawMutex {
    #[inline]
    unsafe fn unlock_fair(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.release(true) };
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
