//! The untyped timer that a queue links.

use core::cell::Cell;
use core::ptr::NonNull;

use intrusive_collections::RBTreeLink;

use crate::cpu::Guard;
use crate::cpu::clock::NEVER;

/// What a timer does. Both run under the lock of its core's timers, with the pointer that started it.
pub struct TimerOps {
    /// See [`Callback::expire`](super::Callback::expire). Once it has returned `None`, the queue does
    /// not touch the timer again.
    pub expire: unsafe fn(timer: NonNull<RawTimer>, guard: &Guard, now: u64) -> Option<u64>,
    /// See [`Callback::has_waiters`](super::Callback::has_waiters).
    pub has_waiters: unsafe fn(timer: NonNull<RawTimer>, guard: &Guard) -> bool,
}

/// A timer, to be embedded in whatever it wakes.
pub struct RawTimer {
    pub(super) link: RBTreeLink,
    pub(super) deadline: Cell<u64>,
    pub(super) ops: &'static TimerOps,
    /// The core whose queue it was last put on.
    pub(super) core: Cell<u8>,
    /// Deadlock detection counts it as able to wake a goroutine, without asking for its waiters.
    pub(super) foreground: bool,
}

// SAFETY: the link, the deadline and the core change only under the lock of the queue that the timer
// is on or is joining, and whoever starts and cancels a timer does so one call at a time.
unsafe impl Sync for RawTimer {}

impl RawTimer {
    #[inline(always)]
    pub const fn new(ops: &'static TimerOps, foreground: bool) -> Self {
        Self {
            link: RBTreeLink::new(),
            deadline: Cell::new(NEVER),
            ops,
            core: Cell::new(0),
            foreground,
        }
    }
}
