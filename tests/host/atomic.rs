//! Loom's lock and atomic in the shapes that the kernel uses. Loom cannot make its objects in a
//! `const`, so these make theirs at first use.

use core::cell::UnsafeCell;
use core::mem::replace;
use core::ops::{Deref, DerefMut};
use std::sync::OnceLock;

use loom::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use loom::sync::{Condvar, Mutex, MutexGuard};

/// Not loom's mutex alone, whose `try_lock` can block.
pub struct SpinMutex<T> {
    held: OnceLock<(Mutex<bool>, Condvar)>,
    value: UnsafeCell<T>,
}

// SAFETY: it is a mutex.
unsafe impl<T: Send> Sync for SpinMutex<T> {}

pub struct SpinMutexGuard<'a, T>(&'a SpinMutex<T>);

impl<T> SpinMutex<T> {
    pub const fn new(value: T) -> Self {
        Self {
            held: OnceLock::new(),
            value: UnsafeCell::new(value),
        }
    }

    fn held(&self) -> (MutexGuard<'_, bool>, &Condvar) {
        let (held, released) = self.held.get_or_init(Default::default);
        (held.lock().unwrap(), released)
    }

    pub fn lock(&self) -> SpinMutexGuard<'_, T> {
        let (mut held, released) = self.held();
        while replace(&mut *held, true) {
            held = released.wait(held).unwrap();
        }
        SpinMutexGuard(self)
    }

    pub fn try_lock(&self) -> Option<SpinMutexGuard<'_, T>> {
        (!replace(&mut *self.held().0, true)).then(|| SpinMutexGuard(self))
    }

    /// # Safety
    /// The caller holds the lock.
    pub unsafe fn force_unlock(&self) {
        // Loom cannot be entered again once a model has failed.
        if !std::thread::panicking() {
            let (mut held, released) = self.held();
            *held = false;
            drop(held);
            released.notify_one();
        }
    }

    pub fn as_mut_ptr(&self) -> *mut T {
        self.value.get()
    }
}

impl<T> Deref for SpinMutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the lock is held.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for SpinMutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the lock is held.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for SpinMutexGuard<'_, T> {
    fn drop(&mut self) {
        // SAFETY: the lock is held.
        unsafe { self.0.force_unlock() }
    }
}

macro_rules! atomic {
    ($name:ident, $atomic:ident, $value:ty) => {
        /// A model must use it once before sharing it.
        pub struct $name {
            initial: $value,
            atomic: OnceLock<$atomic>,
        }

        impl $name {
            pub const fn new(initial: $value) -> Self {
                Self {
                    initial,
                    atomic: OnceLock::new(),
                }
            }

            pub fn try_update(
                &self,
                set: Ordering,
                fetch: Ordering,
                f: impl FnMut($value) -> Option<$value>,
            ) -> Result<$value, $value> {
                self.fetch_update(set, fetch, f)
            }

            pub fn update(
                &self,
                set: Ordering,
                fetch: Ordering,
                mut f: impl FnMut($value) -> $value,
            ) -> $value {
                self.fetch_update(set, fetch, |old| Some(f(old))).unwrap()
            }
        }

        impl Deref for $name {
            type Target = $atomic;

            fn deref(&self) -> &$atomic {
                self.atomic.get_or_init(|| $atomic::new(self.initial))
            }
        }
    };
}

atomic!(Word, AtomicUsize, usize);
atomic!(HalfWord, AtomicU32, u32);
