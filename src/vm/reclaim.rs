//! When stacks are packed and shrunk, and which.
//!
//! - The scavenger periodically *scans* the resident stacks, and takes those that have stayed idle.
//! - *Direct reclaim* takes idle stacks of any age, and last the dead pages of running ones, until
//!   enough frames are free or nothing is left to take. A request that cannot be met does it, and
//!   `watermark` starts it before that happens.
//!
//! Both work in steps of bounded cost, counted in units of roughly 60 instructions.

#![forbid(unsafe_code)]

use super::packing::BATCH;
use super::relaxed::RelaxedAccess;
use super::running::Wait;
use super::slots::Cursor;
use super::space::AddressSpace;
use super::stack::Stack;
use super::state::State;

const STEP_BUDGET: usize = 18;

/// A stack is packed by the first scan that finds it idle after this many others have.
const PACKING_AGE: u8 = 2;

/// The next stack that the background scan and that direct reclaim will look at.
pub struct ScanCursors {
    background: Cursor,
    direct: Cursor,
    /// Whether the current scan has passed over a stack that was too young to take.
    needs_rescan: bool,
    /// Whether direct reclaim has ended a pass, and has yet to invalidate what that isolated.
    has_wrapped: bool,
}

impl ScanCursors {
    pub const fn new() -> Self {
        Self {
            background: Cursor::START,
            direct: Cursor::START,
            needs_rescan: false,
            has_wrapped: false,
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
    /// Whether fewer frames than it wants are of use too.
    is_best_effort: bool,
    /// How often the cursor has wrapped. The first pass may have begun anywhere.
    passes: u8,
    /// `None` if it may not wait for other cores to shrink the stacks that they are running on.
    wait: Option<Wait>,
}

impl DirectReclaim {
    pub const fn new(may_wait: bool) -> Self {
        Self {
            wanted: 0,
            is_best_effort: false,
            passes: 0,
            wait: if may_wait { Some(Wait::new()) } else { None },
        }
    }

    /// One that gets as near to `frames` as it can.
    pub const fn best_effort(frames: usize, may_wait: bool) -> Self {
        Self {
            wanted: frames,
            is_best_effort: true,
            ..Self::new(may_wait)
        }
    }

    pub fn set_target(&mut self, frames: usize) {
        self.wanted = frames;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReclaimStatus {
    /// Enough frames are free, and the step did nothing.
    Done,
    InProgress,
    /// There will never be enough.
    Failed,
}

impl AddressSpace {
    /// Takes a step towards having enough frames free.
    ///
    /// `own_sp` is the stack pointer of this core's goroutine, whose stack is not idle but can be
    /// shrunk all the same.
    #[cold]
    pub fn reclaim(&mut self, request: &mut DirectReclaim, own_sp: Option<usize>) -> ReclaimStatus {
        let shortfall = request.wanted.saturating_sub(self.free_frames());
        if shortfall == 0 {
            return ReclaimStatus::Done;
        }
        if shortfall > self.most_reclaimable() && !request.is_best_effort {
            return ReclaimStatus::Failed;
        }
        if self.process_pending() || own_sp.is_some_and(|sp| self.shrink_own(sp)) {
            return ReclaimStatus::InProgress;
        }
        // Nobody is waiting for the first frames of a best effort, so it fills its batches.
        let batch = match request.is_best_effort {
            true => BATCH,
            false => shortfall.max(BATCH / 8),
        };
        let isolated = self.packer.awaiting_invalidation();
        if isolated >= batch || self.cursors.has_wrapped {
            self.cursors.has_wrapped = false;
            self.invalidate_if_awaited();
        } else if request.passes < 3 {
            self.cursors.has_wrapped = self.isolate_next();
            request.passes += u8::from(self.cursors.has_wrapped);
        } else if !self.invalidate_if_awaited()
            && !request
                .wait
                .as_mut()
                .is_some_and(|wait| self.shrink_running(wait))
        {
            return ReclaimStatus::Failed;
        }
        ReclaimStatus::InProgress
    }

    /// A bound on the frames that reclaiming could free.
    fn most_reclaimable(&self) -> usize {
        self.stack_pages + self.regions.dead_pages() + self.tables.count() + self.slots.groups()
    }

    /// Takes a step of the background scan.
    pub fn scan(&mut self) -> ScanStatus {
        if self.process_pending() {
            return ScanStatus::InProgress;
        }
        let mut spent = 0;
        while spent < STEP_BUDGET && self.may_isolate() {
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
        self.process_pending() || self.invalidate_if_awaited()
    }

    /// Packs or shrinks `stack` at once, if it is idle and can be.
    pub fn pack_now(&mut self, stack: &'static Stack) {
        while self.process_pending() {}
        if self.isolate_if_idle(stack) > 0 {
            while self.flush_deferred() {}
        }
    }

    #[inline(always)]
    fn may_isolate(&self) -> bool {
        self.packer.has_room() && !self.tables.is_prune_due()
    }

    fn invalidate_if_awaited(&mut self) -> bool {
        let awaited = self.awaits_invalidation();
        if awaited {
            self.prune_and_invalidate();
        }
        awaited
    }

    /// Takes a step of the work that must be done before more stacks are isolated. Returns whether
    /// there was any.
    fn process_pending(&mut self) -> bool {
        if self.unmap_freed()
            || self.slots.release_some(&mut self.pool)
            || self.continue_isolation()
        {
            return true;
        }
        let mut spent = 0;
        while spent < STEP_BUDGET
            && let Some(copied) = self.finish_next()
        {
            spent += 3 + copied / 128;
        }
        if spent == 0 && !self.packer.has_room() {
            self.prune_and_invalidate();
            return true;
        }
        spent > 0
    }

    /// Isolates the idle stacks at the cursor of direct reclaim. Returns whether the cursor
    /// wrapped.
    fn isolate_next(&mut self) -> bool {
        let mut spent = 0;
        while spent < STEP_BUDGET && self.may_isolate() {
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
    pub fn isolate_if_idle(&mut self, stack: &'static Stack) -> usize {
        let state = stack.word.load();
        let State::Idle { sp, faulted, .. } = state else {
            if state == State::InUse {
                self.running.note(stack);
            }
            return 0;
        };
        let needed = stack.pages_needed(sp);
        // A pending access is to a live word, which shrinking leaves mapped.
        let needed = match faulted && self.packer.has_pending_access(stack) {
            true => needed.max(1),
            false => needed,
        };
        if needed == stack.mapped_pages() {
            return 0;
        }
        let pages = self.isolate(stack, state, needed);
        if pages == 0 {
            self.running.note(stack);
        }
        pages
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
}

fn isolation_cost(pages: usize) -> usize {
    if pages == 0 { 0 } else { 5 + pages / 4 }
}
