//! When stacks are packed and shrunk, and which.
//!
//! - The scavenger periodically *scans* the resident stacks, and takes those that have stayed idle.
//! - Below the low watermark, each request for frames first takes a few idle stacks of any age.
//!   That spreads the work evenly and keeps the batches full.
//! - A request that cannot be met does *direct reclaim*, until it can or nothing is left to take.
//!
//! All three work in steps of bounded cost, counted in units of roughly 40 instructions.

#![forbid(unsafe_code)]

use super::packing::BATCH;
use super::relaxed::RelaxedAccess;
use super::slots::Cursor;
use super::space::AddressSpace;
use super::stack::Stack;
use super::state::State;

const STEP_BUDGET: usize = 160;
const LOW_MEMORY_BUDGET: usize = 40;

/// A stack is packed by the first scan that finds it idle after this many others have.
const PACKING_AGE: u8 = 2;

/// The next stack that the background scan and that direct reclaim will look at.
pub struct ScanCursors {
    background: Cursor,
    direct: Cursor,
    /// Whether the current scan has passed over a stack that was too young to take.
    needs_rescan: bool,
}

impl ScanCursors {
    pub const fn new() -> Self {
        Self {
            background: Cursor::START,
            direct: Cursor::START,
            needs_rescan: false,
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

/// The progress of direct reclaim for one request.
pub struct DirectReclaim {
    wanted: usize,
    /// How often the cursor has wrapped. The first pass may have begun anywhere.
    passes: u8,
}

impl DirectReclaim {
    pub const fn new() -> Self {
        Self {
            wanted: 0,
            passes: 0,
        }
    }

    pub fn set_target(&mut self, frames: usize) {
        self.wanted = frames;
    }
}

impl AddressSpace {
    /// Packs a few stacks if memory is low.
    #[inline(always)]
    pub fn reclaim_if_low(&mut self) {
        if self.is_low() {
            self.reclaim_some();
        }
    }

    #[cold]
    fn reclaim_some(&mut self) {
        // A few resident stacks are probably the busy ones, and packing those would only thrash.
        if !self.process_pending(LOW_MEMORY_BUDGET) && self.slots.residents() >= BATCH {
            self.isolate_next(LOW_MEMORY_BUDGET);
        }
    }

    /// Takes a step towards having enough frames free, or returns false if it never will.
    ///
    /// `own_sp` is the stack pointer of the goroutine that is asking, whose stack is not idle but
    /// can be shrunk all the same.
    #[cold]
    pub fn reclaim(&mut self, request: &mut DirectReclaim, own_sp: Option<usize>) -> bool {
        let shortfall = request.wanted.saturating_sub(self.free_frames());
        if shortfall == 0 {
            return true;
        }
        if shortfall > self.stack_pages + self.tables.count() + self.slots.groups() {
            return false;
        }
        if self.process_pending(STEP_BUDGET) || own_sp.is_some_and(|sp| self.shrink_own(sp)) {
            return true;
        }
        if self.packer.awaiting_invalidation() >= shortfall.max(BATCH / 8) {
            self.invalidate();
        } else if request.passes == 3 {
            return false;
        } else if self.isolate_next(STEP_BUDGET) {
            request.passes += 1;
            self.invalidate_if_awaited();
        }
        true
    }

    /// Takes a step of the background scan.
    pub fn scan(&mut self) -> ScanStatus {
        if self.process_pending(STEP_BUDGET) {
            return ScanStatus::InProgress;
        }
        let mut spent = 0;
        while spent < STEP_BUDGET && self.packer.has_room() {
            let Some(stack) = self.slots.seek_resident(&mut self.cursors.background) else {
                let needs_rescan = core::mem::take(&mut self.cursors.needs_rescan);
                return if needs_rescan {
                    ScanStatus::NeedsRescan
                } else {
                    ScanStatus::Clean
                };
            };
            self.cursors.background.advance();
            spent += 2 + isolation_cost(self.age(stack));
        }
        ScanStatus::InProgress
    }

    /// Takes a step of the deferred unmapping, copying and invalidation. Returns false if there is
    /// none.
    pub fn flush_deferred(&mut self) -> bool {
        self.process_pending(STEP_BUDGET) || self.invalidate_if_awaited()
    }

    /// Packs or shrinks `stack` at once, if it is idle and can be.
    pub fn pack_now(&mut self, stack: &'static Stack) {
        while self.process_pending(STEP_BUDGET) {}
        if self.isolate_if_idle(stack) > 0 {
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

    /// Takes a step of the work that must be done before more stacks are isolated. Returns whether
    /// there was any.
    fn process_pending(&mut self, budget: usize) -> bool {
        if self.unmap_dead() || self.continue_isolation() {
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

    /// Isolates the idle stacks at the cursor of direct reclaim. Returns whether the cursor
    /// wrapped.
    fn isolate_next(&mut self, budget: usize) -> bool {
        let mut spent = 0;
        while spent < budget && self.packer.has_room() {
            let Some(stack) = self.slots.seek_resident(&mut self.cursors.direct) else {
                return true;
            };
            self.cursors.direct.advance();
            spent += 2 + isolation_cost(self.isolate_if_idle(stack));
        }
        false
    }

    /// Returns the number of pages unmapped.
    #[inline]
    fn isolate_if_idle(&mut self, stack: &'static Stack) -> usize {
        let state = stack.word.load();
        let State::Idle { sp, faulted, .. } = state else {
            return 0;
        };
        let needed = stack.pages_needed(sp);
        if needed == stack.mapped_pages() || faulted && self.packer.has_pending_access(stack) {
            return 0;
        }
        self.isolate(stack, state, needed)
    }

    /// Increments the age of an idle `stack`, or isolates it if it is old enough. Returns the
    /// number of pages unmapped.
    fn age(&mut self, stack: &'static Stack) -> usize {
        let state = stack.word.load();
        let State::Idle { sp, age, faulted } = state else {
            return 0;
        };
        let needed = stack.pages_needed(sp);
        let was_oversized = stack.oversized.get();
        stack.oversized.set(needed.max(1) < stack.mapped_pages());
        if needed == stack.mapped_pages() {
            return 0;
        }
        if age >= PACKING_AGE {
            return self.isolate(stack, state, needed);
        }
        self.cursors.needs_rescan = true;
        // The age of a goroutine that runs often is always 0, so its stack shrinks once two scans
        // in a row find it too large.
        if age == 0 && was_oversized && stack.oversized.get() {
            return self.isolate(stack, state, needed.max(1));
        }
        stack.word.exchange(
            state,
            State::Idle {
                sp,
                age: age + 1,
                faulted,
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
        stack.shrink_to_mapped();
        // This core's goroutine may grow into these addresses as soon as the step ends, so the
        // invalidation cannot be deferred.
        self.invalidate();
        true
    }
}

fn isolation_cost(pages: usize) -> usize {
    if pages == 0 { 0 } else { 4 + pages / 2 }
}
