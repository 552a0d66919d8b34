//! Fixed-size bitmaps.

#![forbid(unsafe_code)]

use core::ops::Range;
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
        self.find(from, |word| word)
    }

    /// The least number that is at least `from` and is not a member.
    #[inline(always)]
    pub fn next_zero(&self, from: usize) -> Option<usize> {
        self.find(from, |word| !word)
    }

    #[inline(always)]
    fn find(&self, from: usize, select: impl Fn(u64) -> u64) -> Option<usize> {
        let mut index = from / 64;
        let mut word = select(self.0.get(index)?.get()) & u64::MAX << (from % 64);
        while word == 0 {
            index += 1;
            word = select(self.0.get(index)?.get());
        }
        Some(index * 64 + word.trailing_zeros() as usize)
    }

    /// Removes the members of the word that starts with the number `first`, and returns its bits.
    pub fn take_word(&self, first: usize) -> u64 {
        let bits = self.0[first / 64].get();
        self.0[first / 64].set(0);
        bits
    }

    pub fn clear(&self) {
        self.0.iter().for_each(|word| word.set(0));
    }

    /// Adds the numbers in `range` if `is_member`, and otherwise removes them.
    pub fn fill(&self, mut range: Range<usize>, is_member: bool) {
        while !range.is_empty() {
            let (index, first) = (range.start / 64, range.start % 64);
            let count = range.len().min(64 - first);
            let bits = u64::MAX >> (64 - count) << first;
            self.0[index].modify(|word| if is_member { word | bits } else { word & !bits });
            range.start += count;
        }
    }
}

/// A [`Bitmap`] with a summary of its words, so that a search skips 64 empty ones at a time.
/// `SUMMARY_WORDS` is at least `WORDS / 64`.
pub struct SummaryBitmap<const WORDS: usize, const SUMMARY_WORDS: usize> {
    members: Bitmap<WORDS>,
    nonempty_words: Bitmap<SUMMARY_WORDS>,
}

impl<const WORDS: usize, const SUMMARY_WORDS: usize> SummaryBitmap<WORDS, SUMMARY_WORDS> {
    pub const fn new() -> Self {
        Self {
            members: Bitmap::new(),
            nonempty_words: Bitmap::new(),
        }
    }

    #[inline]
    pub fn insert(&self, number: usize) {
        self.members.insert(number);
        self.nonempty_words.insert(number / 64);
    }

    #[inline]
    pub fn remove(&self, number: usize) {
        self.members.remove(number);
        if self.members.0[number / 64].get() == 0 {
            self.nonempty_words.remove(number / 64);
        }
    }

    /// The least member that is at least `from`.
    pub fn next(&self, from: usize) -> Option<usize> {
        if self.members.0.get(from / 64)?.get() >> (from % 64) != 0 {
            return self.members.next(from);
        }
        let index = self.nonempty_words.next(from / 64 + 1)?;
        self.members.next(index * 64)
    }
}
