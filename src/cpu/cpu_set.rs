//! Sets of cores, like Linux's `cpumask`.

#![forbid(unsafe_code)]

use core::ops::Sub;

use super::atomic::{AtomicU8, Ordering::*};

/// The most cores that the runtime uses.
pub const MAX_CORES: usize = 8;
const _: () = assert!(MAX_CORES == u8::BITS as usize);

/// The cores that have come up. They are numbered from zero without gaps.
pub static ONLINE: AtomicCpuSet = AtomicCpuSet::new();

/// How many cores have come up.
#[inline(always)]
pub fn num_online() -> usize {
    ONLINE.get().0.trailing_ones() as usize
}

/// A set of cores, or of Ps, which have the same range of numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuSet(u8);

impl CpuSet {
    pub const EMPTY: Self = Self(0);

    /// The numbers whose bits are set.
    #[inline(always)]
    pub fn from_bits(bits: u8) -> Self {
        Self(bits)
    }

    /// The numbers below `count`.
    pub fn first(count: usize) -> Self {
        Self(((1u32 << count) - 1) as u8)
    }

    #[inline(always)]
    pub fn contains(self, index: usize) -> bool {
        self.0 & 1 << index != 0
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    #[inline(always)]
    pub fn insert(&mut self, index: usize) {
        self.0 |= 1 << index;
    }

    #[inline(always)]
    pub fn remove(&mut self, index: usize) {
        self.0 &= !(1 << index);
    }

    /// The first member at or after `index`, wrapping round.
    #[inline]
    pub fn next_from(self, index: usize) -> Option<usize> {
        let distance = self.0.rotate_right(index as u32).trailing_zeros() as usize;
        (!self.is_empty()).then_some((index + distance) % MAX_CORES)
    }

    /// The members, lowest first.
    #[inline]
    pub fn iter(mut self) -> impl Iterator<Item = usize> {
        core::iter::from_fn(move || self.next_from(0).inspect(|&index| self.remove(index)))
    }
}

impl Sub for CpuSet {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

/// A [`CpuSet`] that is read without a lock.
pub struct AtomicCpuSet(AtomicU8);

impl AtomicCpuSet {
    pub const fn new() -> Self {
        Self(AtomicU8::new(0))
    }

    #[inline(always)]
    pub fn get(&self) -> CpuSet {
        CpuSet(self.0.load(Acquire))
    }

    #[inline(always)]
    pub fn contains(&self, core: usize) -> bool {
        self.get().contains(core)
    }

    pub fn insert(&self, core: usize) {
        self.0.fetch_or(1 << core, AcqRel);
    }

    pub fn remove(&self, core: usize) {
        self.0.fetch_and(!(1 << core), AcqRel);
    }
}
