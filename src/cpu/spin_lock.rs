//! The runtime's spin lock.

use super::Guard;
use super::atomic::{SpinMutex, SpinMutexGuard};

/// A lock that can only be taken under the guard, so that no handler or preemption comes between
/// its holder and the unlock. It is unfair: a ticket lock stalls behind any waiter that is slow.
pub struct SpinLock<T>(SpinMutex<T, Relax>);

/// Access to what a [`SpinLock`] protects.
pub type SpinLockGuard<'a, T> = SpinMutexGuard<'a, T, Relax>;

/// Spins with [`relax`](super::relax).
pub struct Relax;

impl spin::RelaxStrategy for Relax {
    #[inline(always)]
    fn relax() {
        super::relax();
    }
}

/// For a core that has released a lock and must take it again: the lock is not fair, so this pauses for
/// long enough that a core which is spinning on it gets it first.
pub fn let_spinners_in() {
    if super::num_online() > 1 {
        (0..32).for_each(|_| super::relax());
    }
}

impl<T> SpinLock<T> {
    #[inline(always)]
    pub const fn new(value: T) -> Self {
        Self(SpinMutex::new(value))
    }

    #[inline(always)]
    pub fn lock<'a>(&'a self, _: &'a Guard) -> SpinLockGuard<'a, T> {
        self.0.lock()
    }

    /// Locks until [`unlock_raw`](Self::unlock_raw), for a caller that cannot keep a lock guard.
    #[inline(always)]
    pub fn lock_raw(&self, guard: &Guard) {
        core::mem::forget(self.lock(guard));
    }

    /// As [`lock_raw`](Self::lock_raw), if that needs no waiting.
    #[inline(always)]
    pub fn try_lock_raw(&self, guard: &Guard) -> bool {
        self.try_lock(guard).map(core::mem::forget).is_some()
    }

    /// # Safety
    /// The caller took the lock in one of those two ways, under a guard that it still holds.
    #[inline(always)]
    pub unsafe fn unlock_raw(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.0.force_unlock() }
    }

    #[inline(always)]
    pub fn data(&self) -> *mut T {
        self.0.as_mut_ptr()
    }

    #[inline(always)]
    pub fn try_lock<'a>(&'a self, _: &'a Guard) -> Option<SpinLockGuard<'a, T>> {
        self.0.try_lock()
    }
}
