//! How a P shares its time between woken goroutines, which go first, and the others.
//!
//! After [`STREAK`] woken goroutines in a row, another gets a turn. That is enough for bursts. Under
//! overload it would give a busy loop nearly all the time and a goroutine that switches often nearly
//! none, so then the two kinds get whole slices in turn.

#![forbid(unsafe_code)]

use crate::cpu::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

const STREAK: u32 = 32;

/// Only the P's owner uses it.
pub struct Turns {
    /// How many more woken goroutines may run in a row. It is `STREAK` while another is running.
    budget: AtomicU32,
    /// The others have this slice, so the budget stays at zero.
    others_have_slice: AtomicBool,
    /// Woken goroutines have been waiting ever since the last slice ended.
    is_backlogged: AtomicBool,
}

impl Turns {
    pub const fn new() -> Self {
        Self {
            budget: AtomicU32::new(STREAK),
            others_have_slice: AtomicBool::new(false),
            is_backlogged: AtomicBool::new(false),
        }
    }

    #[inline(always)]
    pub fn is_others_turn(&self) -> bool {
        self.budget.load(Relaxed) == 0
    }

    /// Takes a woken goroutine with `pick`, unless it is the others' turn.
    #[inline(always)]
    pub fn take_woken<T>(&self, pick: impl FnOnce() -> Option<T>) -> Option<T> {
        let left = self.budget.load(Relaxed).checked_sub(1)?;
        pick().inspect(|_| self.budget.store(left, Relaxed))
    }

    /// Takes another goroutine with `pick`, if it is their turn.
    #[inline(always)]
    pub fn take_other<T>(&self, pick: impl FnOnce() -> Option<T>) -> Option<T> {
        let found = self.is_others_turn().then(pick)?;
        if found.is_none() || !self.others_have_slice.load(Relaxed) {
            self.others_have_slice.store(false, Relaxed);
            self.budget.store(STREAK, Relaxed);
        }
        found
    }

    /// Notes that no woken goroutine was at hand, and whether more are to come.
    #[inline(always)]
    pub fn end_streak(&self, has_woken: bool) {
        self.budget.store(STREAK, Relaxed);
        self.is_backlogged.fetch_and(has_woken, Relaxed);
    }

    /// Gives the next turn to the kind that was not running.
    pub fn end_slice(&self, has_woken: bool) {
        let others_ran =
            self.others_have_slice.load(Relaxed) || self.budget.load(Relaxed) == STREAK;
        let was_backlogged = self.is_backlogged.load(Relaxed);
        self.is_backlogged.store(has_woken, Relaxed);
        self.others_have_slice
            .store(was_backlogged && !others_ran, Relaxed);
        let budget = match (others_ran, has_woken) {
            (false, _) => 0,
            (true, true) => u32::MAX,
            (true, false) => STREAK,
        };
        self.budget.store(budget, Relaxed);
    }
}
