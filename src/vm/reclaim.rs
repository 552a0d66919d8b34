//! When stacks are packed and shrunk, and which.
//!
//! - A *sweep* goes over the resident stacks now and then, and takes those that have stayed idle.
//! - When memory is low, each request for frames first *relieves* it a little, taking any idle
//!   stack. That spreads the work evenly and keeps the batches full.
//! - A request that cannot be met *reclaims* until it can, or until nothing is left to take.
//!
//! All three work in steps of bounded cost, counted in units of roughly 40 instructions.

use super::field::Field;
use super::packing::BATCH;
use super::slots::Cursor;
use super::space::Space;
use super::stack::Stack;
use super::state::State;

const STEP_BUDGET: usize = 160;
const RELIEF_BUDGET: usize = 40;

/// A stack is packed by the sweep that finds it idle after this many others have.
const PACKING_AGE: u8 = 2;

/// Where the sweep and the search for frames have got to.
pub struct Hands {
    scan: Cursor,
    search: Cursor,
    /// Whether this sweep has left anything for the next.
    unfinished: bool,
}

impl Hands {
    pub const fn new() -> Self {
        Self {
            scan: Cursor::START,
            search: Cursor::START,
            unfinished: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScanStatus {
    /// It needs more steps.
    InProgress,
    /// It has ended, and another would find stacks old enough to take.
    NeedsRescan,
    /// It has ended, and another would find nothing unless a goroutine runs.
    Clean,
}

/// One request's search for frames.
pub struct Search {
    wanted: usize,
    /// How often it has passed the last stack. The first pass may have begun anywhere.
    laps: u8,
}

impl Search {
    pub const fn new() -> Self {
        Self { wanted: 0, laps: 0 }
    }

    pub fn want(&mut self, frames: usize) {
        self.wanted = frames;
    }
}

impl Space {
    /// Packs a few stacks if memory is low.
    #[inline(always)]
    pub fn relieve(&mut self) {
        if self.is_low() {
            self.relieve_now();
        }
    }

    #[cold]
    fn relieve_now(&mut self) {
        // With few stacks resident, these would be the busy ones, packed and unpacked without end.
        if !self.catch_up(RELIEF_BUDGET) && self.slots.residents() >= BATCH {
            self.seal_any(RELIEF_BUDGET);
        }
    }

    /// Takes a step towards having enough frames free, or returns false if it never will.
    ///
    /// `own_sp` is the stack pointer of the goroutine that is asking, whose stack is not idle but
    /// can be shrunk all the same.
    #[cold]
    pub fn reclaim(&mut self, search: &mut Search, own_sp: Option<usize>) -> bool {
        let shortfall = search.wanted.saturating_sub(self.free());
        if shortfall == 0 {
            return true;
        }
        if shortfall > self.stack_pages + self.tables.count() + self.slots.groups() {
            return false;
        }
        if self.catch_up(STEP_BUDGET) || own_sp.is_some_and(|sp| self.shrink_own(sp)) {
            return true;
        }
        if self.packer.awaiting_invalidation() >= shortfall.max(BATCH / 8) {
            self.invalidate();
        } else if search.laps == 3 {
            return false;
        } else if self.seal_any(STEP_BUDGET) {
            search.laps += 1;
            self.invalidate_if_awaited();
        }
        true
    }

    /// Takes a step of the sweep.
    pub fn scan(&mut self) -> ScanStatus {
        if self.catch_up(STEP_BUDGET) {
            return ScanStatus::InProgress;
        }
        let mut spent = 0;
        while spent < STEP_BUDGET && self.packer.has_room() {
            let Some(stack) = self.slots.seek_resident(&mut self.hands.scan) else {
                let unfinished = core::mem::take(&mut self.hands.unfinished);
                return if unfinished {
                    ScanStatus::NeedsRescan
                } else {
                    ScanStatus::Clean
                };
            };
            self.hands.scan.advance();
            spent += 2 + sealing_cost(self.age(stack));
        }
        ScanStatus::InProgress
    }

    /// Takes a step of whatever has been put off. Returns false once there is nothing.
    pub fn flush_deferred(&mut self) -> bool {
        self.catch_up(STEP_BUDGET) || self.invalidate_if_awaited()
    }

    /// Packs or shrinks `stack` at once, if it is idle and can be.
    pub fn pack_now(&mut self, stack: &'static Stack) {
        while self.catch_up(STEP_BUDGET) {}
        if self.seal_if_idle(stack) > 0 {
            while self.flush_deferred() {}
        }
    }

    fn invalidate_if_awaited(&mut self) -> bool {
        let awaited = self.awaits_invalidation();
        if awaited {
            self.invalidate();
        }
        awaited
    }

    /// Takes a step of the work that must come before more sealing. Returns whether there was any.
    fn catch_up(&mut self, budget: usize) -> bool {
        if self.unmap_dying() || self.continue_sealing() {
            return true;
        }
        let mut spent = 0;
        while spent < budget
            && let Some(copied) = self.finish_next()
        {
            spent += 3 + copied / 128;
        }
        if spent == 0 && !self.packer.has_room() {
            self.invalidate();
            return true;
        }
        spent > 0
    }

    /// Seals the idle stacks that come next. Returns whether it passed the last.
    fn seal_any(&mut self, budget: usize) -> bool {
        let mut spent = 0;
        while spent < budget && self.packer.has_room() {
            let Some(stack) = self.slots.seek_resident(&mut self.hands.search) else {
                return true;
            };
            self.hands.search.advance();
            spent += 2 + sealing_cost(self.seal_if_idle(stack));
        }
        false
    }

    /// Returns the number of pages unmapped.
    #[inline]
    fn seal_if_idle(&mut self, stack: &'static Stack) -> usize {
        let state = stack.word.load();
        let State::Idle { sp, touched, .. } = state else {
            return 0;
        };
        let needed = stack.pages_needed(sp);
        if needed == stack.mapped_pages() || touched && self.packer.is_borrowed(stack) {
            return 0;
        }
        self.seal(stack, state, needed)
    }

    /// Marks `stack` as seen by the sweep, or seals it if it has been seen often enough. Returns
    /// the number of pages unmapped.
    fn age(&mut self, stack: &'static Stack) -> usize {
        let state = stack.word.load();
        let State::Idle { sp, age, touched } = state else {
            return 0;
        };
        let needed = stack.pages_needed(sp);
        let was_oversized = stack.oversized.get();
        stack.oversized.set(needed.max(1) < stack.mapped_pages());
        if needed == stack.mapped_pages() {
            return 0;
        }
        if age >= PACKING_AGE {
            return self.seal(stack, state, needed);
        }
        self.hands.unfinished = true;
        // A busy goroutine never gets old, but its stack should shrink all the same.
        if age == 0 && was_oversized && stack.oversized.get() {
            return self.seal(stack, state, needed.max(1));
        }
        stack.word.exchange(
            state,
            State::Idle {
                sp,
                age: age + 1,
                touched,
            },
        );
        0
    }

    /// Unmaps some of what the running goroutine no longer uses. Returns whether there was any.
    fn shrink_own(&mut self, sp: usize) -> bool {
        let Some(stack) = self.slots.find(sp - 1) else {
            return false;
        };
        let keep = stack.pages_needed(sp).max(1);
        if keep == stack.mapped_pages() {
            return false;
        }
        self.trim(stack, keep);
        stack.halve_to_mapped();
        // A handler runs on G0, so only this core's own goroutine could touch the pages. But it
        // may do so as soon as this step ends.
        self.invalidate();
        true
    }
}

fn sealing_cost(pages: usize) -> usize {
    if pages == 0 { 0 } else { 4 + pages / 2 }
}
