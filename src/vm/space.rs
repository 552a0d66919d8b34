//! Everything behind the lock of `vm`, and the accounting that its operations share.

use core::fmt;

use super::PAGE;
use super::frame::Frame;
use super::packing::Packer;
use super::pool::Pool;
use super::reclaim::Hands;
use super::regions::Regions;
use super::slots::Slots;
use super::stack::Stack;
use super::tables::Tables;
use crate::cpu::MAX_CORES;

/// The most pages that one step maps or unmaps.
pub const STEP_PAGES: usize = 128;

/// Retired frames are brought back into use once there are this many.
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

/// How badly frames are needed, which decides how many a request must leave for others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AllocPriority {
    /// The program's own request, whose refusal it may be ready for.
    Program,
    /// The runtime's records, without which a goroutine could not even block.
    Runtime,
    /// The stack of a goroutine that has to run.
    Stack,
}

impl AllocPriority {
    /// The frames that must stay free: for each core, a first run and an unpacking with all their
    /// tables, and then a few spans.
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
pub struct Short(pub usize);

/// Where the frames are, in bytes.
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

pub struct Space {
    pub pool: Pool,
    pub tables: Tables,
    pub slots: Slots,
    pub packer: Packer,
    pub regions: Regions,
    pub hands: Hands,
    /// The first of the destroyed stacks that were too large to unmap in one step.
    pub dying: Option<&'static Stack>,
    pub dying_pages: usize,
    pub stack_pages: usize,
    pub spans: usize,
    /// All frames of RAM, in the pool or not.
    total: usize,
    /// With fewer frames free than this, stacks are packed ahead of need.
    low: usize,
}

impl Space {
    pub const fn new() -> Self {
        Self {
            pool: Pool::new(),
            tables: Tables::new(),
            slots: Slots::new(),
            packer: Packer::new(),
            regions: Regions::new(),
            hands: Hands::new(),
            dying: None,
            dying_pages: 0,
            stack_pages: 0,
            spans: 0,
            total: 0,
            low: 0,
        }
    }

    /// Notes how many frames the machine has.
    pub fn set_total(&mut self, frames: usize) {
        self.total = frames;
        self.low = AllocPriority::Program.reserve() + (frames / 16).min(1024);
    }

    /// How many frames can be had without reclaiming.
    #[inline(always)]
    pub fn free(&self) -> usize {
        self.pool.ready() + self.pool.retired()
    }

    #[inline(always)]
    pub fn is_low(&self) -> bool {
        self.free() < self.low
    }

    /// Makes sure that `count` frames are ready, beyond what `priority` must leave.
    #[inline(always)]
    pub fn secure(&mut self, count: usize, priority: AllocPriority) -> Result<(), Short> {
        let wanted = count + priority.reserve();
        if self.pool.ready() < wanted {
            if self.free() < wanted {
                return Err(Short(wanted));
            }
            if self.pool.ready() < count {
                self.invalidate();
            }
        }
        Ok(())
    }

    /// Invalidates every TLB, and releases all that was waiting for that.
    #[inline(never)]
    pub fn invalidate(&mut self) {
        self.tables.invalidate(&mut self.pool);
        self.slots.release_retired(&mut self.pool);
        self.packer.invalidated();
        self.regions.invalidated();
    }

    /// Whether anything is waiting for an invalidation.
    pub fn awaits_invalidation(&self) -> bool {
        self.pool.retired() > 0
            || self.tables.has_emptied()
            || self.slots.has_retired()
            || self.packer.awaiting_invalidation() > 0
    }

    /// Follows each unmapping, so that the next has room to put off its invalidation too.
    #[inline(always)]
    pub fn limit_backlog(&mut self) {
        if self.pool.retired() >= MAX_RETIRED
            || self.tables.is_backlogged()
            || self.slots.is_backlogged()
        {
            self.invalidate();
        }
    }

    /// Takes a frame for the heap to cut up.
    pub fn take_span(&mut self, priority: AllocPriority) -> Result<Frame, Short> {
        self.relieve();
        self.secure(1, priority)?;
        self.spans += 1;
        Ok(self.pool.take())
    }

    pub fn give_span(&mut self, span: Frame) {
        self.spans -= 1;
        self.pool.give(span);
    }

    pub fn usage(&self) -> Usage {
        Usage {
            total: self.total * PAGE,
            free: (self.free() + self.dying_pages) * PAGE,
            spans: self.spans * PAGE,
            regions: self.regions.pages() * PAGE,
            stacks: (self.stack_pages - self.dying_pages) * PAGE,
            packed: self.packer.store_pages() * PAGE,
            tables: (self.tables.count() + self.slots.groups()) * PAGE,
        }
    }
}
