//! Relaxed loads and stores, like Linux's `READ_ONCE` and `WRITE_ONCE`.
//!
//! Records that live in frames are reached through shared references and written under their
//! owner's lock. Some are also read without the lock, so their fields are atomics.

#![forbid(unsafe_code)]

use core::sync::atomic::{
    AtomicBool, AtomicU8, AtomicU16, AtomicU32, AtomicU64, AtomicUsize, Ordering,
};

/// An atomic with one writer at a time. `modify` is a load and a store, not an atomic update.
pub trait RelaxedAccess {
    type Value;
    fn get(&self) -> Self::Value;
    fn set(&self, value: Self::Value);

    #[inline(always)]
    fn modify(&self, f: impl FnOnce(Self::Value) -> Self::Value) {
        self.set(f(self.get()));
    }
}

macro_rules! relaxed_access {
    ($($atomic:ty: $value:ty),*) => {$(
        impl RelaxedAccess for $atomic {
            type Value = $value;

            #[inline(always)]
            fn get(&self) -> $value {
                self.load(Ordering::Relaxed)
            }

            #[inline(always)]
            fn set(&self, value: $value) {
                self.store(value, Ordering::Relaxed);
            }
        }
    )*};
}

relaxed_access!(AtomicBool: bool, AtomicU8: u8, AtomicU16: u16, AtomicU32: u32, AtomicU64: u64, AtomicUsize: usize);
