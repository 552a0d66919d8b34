//! The reader-writer lock, as `lock_api` sees it.
//!
//! As in Go's `RWMutex`, a mutex serialises writers, and its owner excludes readers through the
//! [`State`]. An upgradable reader is a reader that owns the mutex.

mod state;

use core::time::Duration;

use lock_api::{RawMutex as _, RawMutexTimed as _};

use self::state::State;
use super::RawMutex;
use crate::cpu::clock::{self, Instant};

/// Many readers of a value, or one writer. Neither side starves: a waiting writer holds new readers
/// back, and they all go before the next writer. So, as in Go, reading twice in one goroutine can
/// deadlock.
///
/// Whoever holds it inherits the [`Priority`](crate::Priority) of those who wait for it. A goroutine
/// inherits through at most three read locks at a time.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use gobare::{scope, sync::RwLock};
///
/// # #[gobare::main]
/// # fn main() {
/// let gain = RwLock::new(1);
/// scope(|s| {
///     s.go(|| *gain.write() = 2);
///     s.go(|| assert!(matches!(*gain.read(), 1 | 2)));
/// });
/// assert_eq!(*gain.read(), 2);
/// # }
/// ```
pub type RwLock<T> = lock_api::RwLock<RawRwLock, T>;
/// Shared access to the value of an [`RwLock`].
pub type RwLockReadGuard<'a, T> = lock_api::RwLockReadGuard<'a, RawRwLock, T>;
/// Exclusive access to the value of an [`RwLock`].
pub type RwLockWriteGuard<'a, T> = lock_api::RwLockWriteGuard<'a, RawRwLock, T>;
/// Shared access that can become exclusive with no other writer in between.
pub type RwLockUpgradableReadGuard<'a, T> = lock_api::RwLockUpgradableReadGuard<'a, RawRwLock, T>;
/// Shared access to a part of the value of an [`RwLock`].
pub type MappedRwLockReadGuard<'a, T> = lock_api::MappedRwLockReadGuard<'a, RawRwLock, T>;
/// Exclusive access to a part of the value of an [`RwLock`].
pub type MappedRwLockWriteGuard<'a, T> = lock_api::MappedRwLockWriteGuard<'a, RawRwLock, T>;

/// The lock inside an [`RwLock`], for crates that are generic over `lock_api`.
pub struct RawRwLock {
    writers: RawMutex,
    state: State,
}

impl RawRwLock {
    /// Unlocks the mutex unless the write lock `succeeded`, and returns `succeeded`.
    ///
    /// # Safety
    /// The caller owns the mutex.
    #[inline]
    unsafe fn keep_mutex_if(&self, succeeded: bool) -> bool {
        if !succeeded {
            // SAFETY: the caller's promise.
            unsafe { self.writers.unlock() };
        }
        succeeded
    }
}

// SAFETY: a reader is counted in the state, and a writer has set its flag and seen the count at
// zero. Only the mutex's owner sets or clears that flag.
unsafe impl lock_api::RawRwLock for RawRwLock {
    const INIT: Self = Self {
        writers: RawMutex::INIT,
        state: State::new(),
    };

    type GuardMarker = lock_api::GuardNoSend;

    #[inline]
    fn lock_shared(&self) {
        self.state.read_lock(&self.writers, None);
    }

    #[inline]
    fn try_lock_shared(&self) -> bool {
        self.state.try_read_lock()
    }

    #[inline]
    unsafe fn unlock_shared(&self) {
        self.state.read_unlock();
    }

    #[inline]
    fn lock_exclusive(&self) {
        self.writers.lock();
        self.state.write_lock(None);
    }

    #[inline]
    fn try_lock_exclusive(&self) -> bool {
        // SAFETY: the mutex has just been taken.
        self.writers.try_lock() && unsafe { self.keep_mutex_if(self.state.try_write_lock()) }
    }

    #[inline]
    unsafe fn unlock_exclusive(&self) {
        self.state.write_unlock();
        // SAFETY: a writer owns the mutex.
        unsafe { self.writers.unlock() };
    }

    fn is_locked(&self) -> bool {
        !self.state.is_unlocked()
    }

    fn is_locked_exclusive(&self) -> bool {
        self.state.is_write_locked()
    }
}

// SAFETY: as for `RawRwLock`.
unsafe impl lock_api::RawRwLockTimed for RawRwLock {
    type Duration = Duration;
    type Instant = Instant;

    fn try_lock_shared_for(&self, timeout: Duration) -> bool {
        self.state
            .read_lock(&self.writers, Some(clock::after(timeout)))
    }

    fn try_lock_shared_until(&self, deadline: Instant) -> bool {
        self.state
            .read_lock(&self.writers, Some(deadline.deadline()))
    }

    fn try_lock_exclusive_for(&self, timeout: Duration) -> bool {
        self.try_lock_exclusive_until(Instant::at_tick(clock::after(timeout)))
    }

    fn try_lock_exclusive_until(&self, deadline: Instant) -> bool {
        self.writers.try_lock_until(deadline)
            // SAFETY: the mutex has just been taken.
            && unsafe { self.keep_mutex_if(self.state.write_lock(Some(deadline.deadline()))) }
    }
}

// SAFETY: the writer is a reader before it gives the mutex up.
unsafe impl lock_api::RawRwLockDowngrade for RawRwLock {
    unsafe fn downgrade(&self) {
        self.state.write_unlock();
        self.state.read_lock(&self.writers, None);
        // SAFETY: a writer owns the mutex.
        unsafe { self.writers.unlock() };
    }
}

// SAFETY: owning the mutex keeps out writers and other upgradable readers.
unsafe impl lock_api::RawRwLockUpgrade for RawRwLock {
    fn lock_upgradable(&self) {
        self.writers.lock();
        self.state.read_lock(&self.writers, None);
    }

    fn try_lock_upgradable(&self) -> bool {
        self.writers.try_lock() && self.state.read_lock(&self.writers, None)
    }

    unsafe fn unlock_upgradable(&self) {
        self.state.read_unlock();
        // SAFETY: an upgradable reader owns the mutex.
        unsafe { self.writers.unlock() };
    }

    unsafe fn upgrade(&self) {
        self.state.read_unlock();
        self.state.write_lock(None);
    }

    unsafe fn try_upgrade(&self) -> bool {
        self.state.try_upgrade()
    }
}

// SAFETY: as for `RawRwLockUpgrade`.
unsafe impl lock_api::RawRwLockUpgradeDowngrade for RawRwLock {
    unsafe fn downgrade_upgradable(&self) {
        // SAFETY: an upgradable reader owns the mutex.
        unsafe { self.writers.unlock() };
    }

    unsafe fn downgrade_to_upgradable(&self) {
        self.state.write_unlock();
        self.state.read_lock(&self.writers, None);
    }
}
