//! A fixed-size bitmap.

#![forbid(unsafe_code)]

use core::sync::atomic::AtomicU64;

use super::relaxed::RelaxedAccess;

/// A set of the numbers below `64 * WORDS`.
#[repr(transparent)]
pub struct Bitmap<const WORDS: usize>([AtomicU64; WORDS]);

impl<const WORDS: usize> Bitmap<WORDS> {
    pub const fn new() -> Self {
        Self([const { AtomicU64::new(0) }; WORDS])
    }

    #[inline(always)]
    pub fn contains(&self, number: usize) -> bool {
        self.0[number / 64].get() & 1 << (number % 64) != 0
    }

    #[inline(always)]
    pub fn insert(&self, number: usize) {
        self.0[number / 64].modify(|word| word | 1 << (number % 64));
    }

    #[inline(always)]
    pub fn remove(&self, number: usize) {
        self.0[number / 64].modify(|word| word & !(1 << (number % 64)));
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|word| word.get() == 0)
    }

    /// The least member that is at least `from`.
    #[inline(always)]
    pub fn next(&self, from: usize) -> Option<usize> {
        let mut index = from / 64;
        let mut word = self.0.get(index)?.get() & u64::MAX << (from % 64);
        while word == 0 {
            index += 1;
            word = self.0.get(index)?.get();
        }
        Some(index * 64 + word.trailing_zeros() as usize)
    }

    /// The least number that is not a member.
    #[inline(always)]
    pub fn first_zero(&self) -> Option<usize> {
        self.0.iter().enumerate().find_map(|(index, word)| {
            let ones = word.get().trailing_ones() as usize;
            (ones < 64).then_some(index * 64 + ones)
        })
    }
}
