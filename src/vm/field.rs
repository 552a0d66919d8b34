//! Fields of records that live in frames rather than in Rust values.
//!
//! Such a record is reached through shared references and written under its owner's lock. Some are
//! also read without it, so the fields are atomics, used only for plain loads and stores.

use core::sync::atomic::{
    AtomicBool, AtomicU8, AtomicU16, AtomicU32, AtomicU64, AtomicUsize, Ordering,
};

/// A value with one writer at a time.
pub trait Field {
    type Value;
    fn get(&self) -> Self::Value;
    fn set(&self, value: Self::Value);

    #[inline(always)]
    fn change(&self, f: impl FnOnce(Self::Value) -> Self::Value) {
        self.set(f(self.get()));
    }
}

macro_rules! fields {
    ($($atomic:ty: $value:ty),*) => {$(
        impl Field for $atomic {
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

fields!(AtomicBool: bool, AtomicU8: u8, AtomicU16: u16, AtomicU32: u32, AtomicU64: u64, AtomicUsize: usize);
