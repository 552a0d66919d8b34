//! The attention word: everything rare that a core must think of before it switches.
//!
//! The fast paths test the word once and go the slow way unless it is zero. Any core may set a
//! bit, after it has made the thing true. Only the word's own core clears one, and then looks at
//! the thing again.

use core::sync::atomic::{AtomicU32, Ordering::*};

/// The core has no P.
pub const NO_PROC: u32 = 1 << 0;
/// Scheduling is being observed.
pub const TRACE: u32 = 1 << 1;
/// The core is firing timers, so whoever it wakes goes first.
pub const FIRING: u32 = 1 << 2;
/// Goroutines that timers woke may be waiting, on the core's P or on none.
pub const DUE: u32 = 1 << 3;
/// Goroutines pinned to the core may be waiting.
pub const PINNED: u32 = 1 << 4;
/// A goroutine above Normal may be waiting, or is running.
pub const URGENT: u32 = 1 << 5;
/// Another core may want a P for its pinned goroutines.
pub const PROC_WANTED: u32 = 1 << 6;
/// The core may have to give up its P now, without waiting for the end of the slice.
pub const SURRENDER: u32 = 1 << 7;
/// Every stack is packed when its goroutine parks. It is never cleared.
pub const PACK: u32 = 1 << 16;

pub struct Attention(AtomicU32);

impl Attention {
    pub const fn new(bits: u32) -> Self {
        Self(AtomicU32::new(bits))
    }

    #[inline(always)]
    pub fn get(&self) -> u32 {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    pub fn has(&self, bits: u32) -> bool {
        self.get() & bits != 0
    }

    #[inline(always)]
    pub fn set(&self, bits: u32) {
        self.0.fetch_or(bits, Release);
    }

    /// Whatever a core did before it set one of `bits` is visible afterwards.
    #[inline(always)]
    pub fn clear(&self, bits: u32) {
        self.0.fetch_and(!bits, Acquire);
    }
}
