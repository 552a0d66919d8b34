//! The runtime's short locks.

use super::Guard;

/// A lock that can only be taken under the guard, so that no handler or preemption comes between
/// its holder and the unlock. It is unfair: a ticket lock stalls behind any waiter that is slow.
pub struct SpinLock<T>(Inner<T>);

#[cfg(not(all(loom, test)))]
type Inner<T> = spin::mutex::SpinMutex<T, GiveWay>;
/// Access to what a [`SpinLock`] protects.
#[cfg(not(all(loom, test)))]
pub type SpinLockGuard<'a, T> = spin::mutex::SpinMutexGuard<'a, T, GiveWay>;

#[cfg(all(loom, test))]
type Inner<T> = super::modelled::SpinMutex<T>;
#[cfg(all(loom, test))]
pub type SpinLockGuard<'a, T> = super::modelled::SpinMutexGuard<'a, T>;

pub struct GiveWay;

impl spin::RelaxStrategy for GiveWay {
    #[inline(always)]
    fn relax() {
        super::relax();
    }
}

impl<T> SpinLock<T> {
    #[inline(always)]
    pub const fn new(value: T) -> Self {
        Self(Inner::new(value))
    }

    #[inline(always)]
    pub fn lock<'a>(&'a self, _: &'a Guard) -> SpinLockGuard<'a, T> {
        self.0.lock()
    }

    /// For one who holds a number of locks that is not known when compiling.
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
