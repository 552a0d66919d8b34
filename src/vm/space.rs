//! Everything behind the lock of `vm`, and the accounting that its operations share.

#![forbid(unsafe_code)]

use core::fmt;

use super::PAGE;
use super::frame::Frame;
use super::hardware::invalidate_all;
use super::packing::Packer;
use super::pool::Pool;
use super::reclaim::ScanCursors;
use super::regions::Regions;
use super::running::RunningStacks;
use super::slots::Slots;
use super::stack::Stack;
use super::tables::Tables;
use super::watermark::Watermark;
use crate::cpu::MAX_CORES;

/// The most pages that one step maps or unmaps.
pub const STEP_PAGES: usize = 32;

/// This many retired frames force an invalidation, which makes them ready.
const MAX_RETIRED: usize = 1024;

/// There is not enough memory, even after reclaiming all that could be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory;

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("out of memory")
    }
}

impl core::error::Error for OutOfMemory {}

/// The priority of a request for frames, which decides how many it must leave in reserve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AllocPriority {
    /// The program's own request, which may be able to handle a refusal.
    Program,
    /// The runtime's records, without which a goroutine could not even block.
    Runtime,
    /// The stack of a goroutine that has to run.
    Stack,
}

impl AllocPriority {
    /// The frames that must stay free. For each core, the runtime leaves enough to start one stack
    /// and unpack another, with their tables, and the program leaves a few spans more.
    #[inline(always)]
    pub const fn reserve(self) -> usize {
        match self {
            Self::Stack => 0,
            Self::Runtime => 8 * MAX_CORES,
            Self::Program => 12 * MAX_CORES,
        }
    }
}

/// A step did nothing, because it needs this many frames to be free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shortage(pub usize);

/// What the frames are used for, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    pub total: usize,
    pub free: usize,
    /// Frames that the heap has cut into small blocks.
    pub spans: usize,
    /// Heap blocks larger than a page.
    pub regions: usize,
    /// The pages of stacks.
    pub stacks: usize,
    /// The store of packed stacks.
    pub packed: usize,
    /// Translation tables and the records of stacks.
    pub tables: usize,
}

pub struct AddressSpace {
    pub pool: Pool,
    pub tables: Tables,
    pub slots: Slots,
    pub packer: Packer,
    pub regions: Regions,
    pub cursors: ScanCursors,
    pub running: RunningStacks,
    pub watermark: Watermark,
    /// The first of the destroyed stacks that were too large to unmap in one step.
    pub dead: Option<&'static Stack>,
    pub dead_pages: usize,
    pub stack_pages: usize,
    pub spans: usize,
    /// All frames of RAM, in the pool or not.
    total: usize,
}

impl AddressSpace {
    pub const fn new() -> Self {
        Self {
            pool: Pool::new(),
            tables: Tables::new(),
            slots: Slots::new(),
            packer: Packer::new(),
            regions: Regions::new(),
            cursors: ScanCursors::new(),
            running: RunningStacks::new(),
            watermark: Watermark::new(),
            dead: None,
            dead_pages: 0,
            stack_pages: 0,
            spans: 0,
            total: 0,
        }
    }

    /// Notes how many frames the machine has.
    pub fn set_total(&mut self, frames: usize) {
        self.total = frames;
        self.watermark.set_total(frames);
    }

    /// How many frames can be had without reclaiming.
    #[inline(always)]
    pub fn free_frames(&self) -> usize {
        self.pool.ready() + self.pool.retired()
    }

    /// Makes sure that `count` frames are ready, beyond what `priority` must leave.
    #[inline(always)]
    pub fn ensure_free(&mut self, count: usize, priority: AllocPriority) -> Result<(), Shortage> {
        let wanted = count + priority.reserve();
        if self.pool.ready() < wanted {
            if self.free_frames() < wanted {
                return Err(Shortage(wanted));
            }
            if self.pool.ready() < count {
                self.invalidate();
            }
        }
        Ok(())
    }

    /// Invalidates every TLB, in constant time. Frames that were waiting for that are ready at once,
    /// and later steps release the rest.
    #[inline(never)]
    pub fn invalidate(&mut self) {
        invalidate_all();
        self.pool.release_retired();
        self.slots.invalidated();
        self.packer.invalidated();
        self.regions.invalidated();
    }

    /// Like [`invalidate`](Self::invalidate), and frees the empty tables too. That takes most of a
    /// step.
    #[inline(never)]
    pub fn prune_and_invalidate(&mut self) {
        self.tables.prune(&mut self.pool);
        self.invalidate();
    }

    /// Prunes the tables if that is due, and returns whether it was. A long unmapping calls it between
    /// its steps.
    pub fn prune_if_due(&mut self) -> bool {
        let is_due = self.tables.is_prune_due();
        if is_due {
            self.prune_and_invalidate();
        }
        is_due
    }

    /// Takes a step of unmapping the stacks and regions that have been freed. Returns false if there
    /// is none to take.
    pub fn unmap_freed(&mut self) -> bool {
        self.prune_if_due() || self.unmap_dead() || self.unmap_dead_region()
    }

    /// Whether anything is waiting for an invalidation.
    pub fn awaits_invalidation(&self) -> bool {
        self.pool.retired() > 0
            || self.tables.has_emptied()
            || self.slots.awaiting_invalidation() > 0
            || self.packer.awaiting_invalidation() > 0
    }

    /// Invalidates if a batch of deferred work is full. Called after each unmapping, so that the
    /// next one has room.
    #[inline(always)]
    pub fn invalidate_if_full(&mut self) {
        if self.tables.is_batch_full() || self.slots.is_batch_full() {
            self.prune_and_invalidate();
        } else if self.pool.retired() >= MAX_RETIRED {
            self.invalidate();
        }
    }

    /// Allocates a frame for the heap to divide into blocks.
    pub fn alloc_span(&mut self, priority: AllocPriority) -> Result<Frame, Shortage> {
        self.ensure_free(1, priority)?;
        self.spans += 1;
        Ok(self.pool.alloc())
    }

    pub fn free_span(&mut self, span: Frame) {
        self.spans -= 1;
        self.pool.free(span);
    }

    pub fn usage(&self) -> Usage {
        Usage {
            total: self.total * PAGE,
            free: (self.free_frames() + self.dead_pages + self.regions.dead_pages()) * PAGE,
            spans: self.spans * PAGE,
            regions: (self.regions.pages() - self.regions.dead_pages()) * PAGE,
            stacks: (self.stack_pages - self.dead_pages) * PAGE,
            packed: self.packer.store_pages() * PAGE,
            tables: (self.tables.count() + self.slots.groups()) * PAGE,
        }
    }
}
