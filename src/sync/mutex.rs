//! The mutex.
//!
//! One word names the owner, and says whether an unlock must look at the queue. An unlock wakes one
//! waiter and leaves the lock free for whoever is first, because a goroutine that is already running
//! keeps the lock busy while the waiter is on its way; handing over every time makes a convoy. The
//! woken waiter answers for the rest of the queue: it sets the flag again. If it loses the race it
//! returns to the front, and once it has waited a millisecond it asks for the lock to be handed over.
//!
//! A waiter above Normal asks for that at once, so the lock is never left free while one is queued. It
//! lends the owner its priority, through the [`Boost`] that the queue's lock guards.

use core::num::NonZero;
use core::time::Duration;

use crate::cpu::atomic::{AtomicUsize, Ordering::*};
use crate::cpu::clock::{self, Instant};
use crate::cpu::{Guard, relax};
use crate::sched::{self, CurrentG, G, GPtr, Priority, WaitReason, gomaxprocs};
use crate::wait::{Boost, Claimed, Locked, WaitLock, WaitOptions};

/// Exclusive access to a value. A goroutine that finds it locked parks, and none is starved.
///
/// Waiters are served by [`Priority`], and the owner runs at that of the most urgent for as long as
/// that one waits.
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
    waiters: WaitLock<Boost>,
}

const CONTENDED: usize = 1;

// A waiter's tag. It sets one of the first two, and its waker may change that to the third.
const NORMAL: usize = 0;
const STARVING: usize = 1;
const HANDED_OFF: usize = 2;

const STARVATION: Duration = Duration::from_millis(1);
/// How often to look again before parking, if the owner may be running on another core.
const SPINS: usize = 16;

#[inline(always)]
fn owner_in(word: usize) -> Option<GPtr> {
    NonZero::new(word & !CONTENDED).map(GPtr::from_address)
}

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
        let taken = self.spin(me)
            || match deadline.is_none() && me.with(G::is_plain) {
                true => self.wait_for_lock(me, |_| WaitOptions::plain(WaitReason::Mutex, None)),
                false => self.wait_and_lend(me, deadline),
            };
        if taken {
            me.with(|g| g.held.add_mutex());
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

    #[inline(never)]
    fn wait_and_lend(&self, me: CurrentG, deadline: Option<u64>) -> bool {
        self.wait_for_lock(me, |guard| {
            WaitOptions::new(guard, WaitReason::Mutex, deadline)
        })
    }

    #[inline(always)]
    fn wait_for_lock(&self, me: CurrentG, options: impl Fn(&Guard) -> WaitOptions) -> bool {
        let (mut starves_at, mut waiters) = (None, self.waiters.lock());
        loop {
            let mine = me.ptr().address() | usize::from(waiters.has_waiters());
            let take_or_flag = |word| if word == 0 { mine } else { word | CONTENDED };
            let Some(owner) = owner_in(self.word.update(Acquire, Relaxed, take_or_flag)) else {
                return true;
            };
            let (now, mut options) = (clock::now(), options(waiters.guard()));
            if options.deadline.is_some_and(|deadline| deadline <= now) {
                waiters.lend_no_more_than_waiters();
                return false;
            }
            // SAFETY: with the flag set, the owner needs `waiters` to unlock, and then ends the boost.
            // If it has ended without unlocking, its descriptor is kept.
            if !unsafe { waiters.lend(owner, &mut options) } {
                waiters = waiters.relock();
                continue;
            }
            options.ahead = starves_at.is_some();
            let starves_at = *starves_at.get_or_insert_with(|| now + clock::ticks(STARVATION));
            let is_starving = now >= starves_at || options.priority > Priority::Normal;
            let tag = if is_starving { STARVING } else { NORMAL };
            waiters = match waiters.wait_once(tag, options) {
                Ok(HANDED_OFF) => return true,
                Ok(_) => self.waiters.lock(),
                Err((_, waiters)) => waiters,
            };
        }
    }

    /// The owner. The answer holds only while something keeps that from unlocking.
    pub(super) fn owner(&self) -> Option<GPtr> {
        owner_in(self.word.load(Relaxed))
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
        let (mut waiters, waiter) = self.waiters.lock().claim();
        let (boost, guard) = waiters.with_guard();
        boost.lower_to(guard, Priority::Normal);
        match waiter {
            Some(waiter) if fair || waiter.tag() == STARVING => self.hand_off(waiters, waiter),
            _ => {
                self.word.store(0, Release);
                waiters.unlock_and_wake(waiter);
            }
        }
    }

    #[inline(never)]
    fn hand_off(&self, mut waiters: Locked<Boost>, waiter: Claimed) {
        let (owner, highest) = (waiter.goroutine(), waiters.highest());
        waiter.set_tag(HANDED_OFF);
        self.word
            .store(owner.address() | usize::from(highest.is_some()), Release);
        let (boost, guard) = waiters.with_guard();
        // SAFETY: as in `wait_for_lock`. It came first, so this does not raise its priority.
        let _ = unsafe { boost.lend(guard, owner, highest.unwrap_or_default()) };
        // Under the lock, so that no new waiter boosts it on its way to a run queue.
        waiter.wake(guard);
    }
}

// SAFETY: a goroutine owns the lock only while the word names it, and the word leaves 0 only by an
// atomic update that saw 0. Taking it acquires, and giving it up releases.
unsafe impl lock_api::RawMutex for RawMutex {
    const INIT: Self = Self {
        word: AtomicUsize::new(0),
        waiters: WaitLock::new(Boost::NONE),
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
            me.with(|g| g.held.add_mutex());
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
