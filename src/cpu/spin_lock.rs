//! The runtime's short locks.

use super::Guard;
use super::atomic::const_unless_loom;

/// A lock that can only be taken under the guard, so that no handler or preemption comes between
/// its holder and the unlock. It is unfair: a ticket lock stalls behind any waiter that is slow.
pub struct SpinLock<T>(Inner<T>);

#[cfg(not(all(loom, test)))]
type Inner<T> = spin::mutex::SpinMutex<T, GiveWay>;
/// Access to what a [`SpinLock`] protects.
#[cfg(not(all(loom, test)))]
pub type SpinLockGuard<'a, T> = spin::mutex::SpinMutexGuard<'a, T, GiveWay>;

#[cfg(all(loom, test))]
type Inner<T> = loom::sync::Mutex<T>;
#[cfg(all(loom, test))]
pub type SpinLockGuard<'a, T> = loom::sync::MutexGuard<'a, T>;

pub struct GiveWay;

impl spin::RelaxStrategy for GiveWay {
    #[inline(always)]
    fn relax() {
        super::relax();
    }
}

impl<T> SpinLock<T> {
    const_unless_loom! {
        #[inline(always)]
        pub fn new(value: T) -> Self {
            Self(Inner::new(value))
        }
    }

    #[inline(always)]
    pub fn lock<'a>(&'a self, _: &'a Guard) -> SpinLockGuard<'a, T> {
        let locked = self.0.lock();
        #[cfg(all(loom, test))]
        let locked = locked.unwrap();
        locked
    }

    /// For one who holds a number of locks that is not known when compiling.
    #[cfg(not(all(loom, test)))]
    #[inline(always)]
    pub fn lock_raw(&self, guard: &Guard) {
        core::mem::forget(self.lock(guard));
    }

    /// # Safety
    /// The caller took the lock with [`lock_raw`](Self::lock_raw), under a guard that it still holds.
    #[cfg(not(all(loom, test)))]
    #[inline(always)]
    pub unsafe fn unlock_raw(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.0.force_unlock() }
    }

    #[cfg(not(all(loom, test)))]
    #[inline(always)]
    pub fn data(&self) -> *mut T {
        self.0.as_mut_ptr()
    }

    #[inline(always)]
    pub fn try_lock<'a>(&'a self, _: &'a Guard) -> Option<SpinLockGuard<'a, T>> {
        let locked = self.0.try_lock();
        #[cfg(all(loom, test))]
        let locked = locked.ok();
        locked
    }
}
