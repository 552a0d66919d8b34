//! The memory behind DMA buffers.
//!
//! A pool cuts *chunks* into equal units, and gives a chunk back with its last unit. The pool of
//! pages has its chunks from `vm`, and the pool of lines has its own from the pool of pages. A search
//! takes the lock for one probe at a time, so fragmentation makes it longer but delays nobody else.

use alloc::boxed::Box;
use core::ops::Range;
use core::ptr::NonNull;

use intrusive_collections::{Bound, KeyAdapter, RBTree, RBTreeLink, intrusive_adapter};

use crate::arch::barrier;
use crate::cpu::{Guard, SpinLock};
use crate::heap;
use crate::machine::DmaRange;
use crate::vm::AllocPriority;
use crate::vm::{self, Bitmap, Caching, DeviceMemory, PAGE};

/// Linux's `ARCH_DMA_MINALIGN`: no two blocks share a cache line, on any core that it supports.
const LINE: usize = 128;
/// The units in a chunk, unless it is uncached or memory is scarce.
const CHUNK_UNITS: usize = 64;
const MAX_UNITS: usize = Caching::Off.granule() / PAGE;

static LINES: Pool = Pool::new(LINE);
static PAGES: Pool = Pool::new(PAGE);

/// Zeroed, contiguous memory that a device can reach.
#[derive(Debug)]
pub struct Block {
    pub start: NonNull<u8>,
    pub len: usize,
    pub bus_address: u64,
    _memory: Extent,
}

// SAFETY: the block owns its bytes.
unsafe impl Send for Block {}
// SAFETY: `Coherent` and `Buffer` write to it only through an exclusive borrow.
unsafe impl Sync for Block {}

impl Block {
    /// `ranges` are in the order of their physical addresses.
    pub fn new(len: usize, ranges: &[DmaRange], caching: Caching) -> Option<Self> {
        let size = len.max(1).checked_next_multiple_of(LINE)?;
        let attempt = || {
            let within = |range: &DmaRange| Extent::new(size, &range.physical, caching);
            ranges
                .iter()
                .find_map(|range| Some((within(range)?, range)))
        };
        let (memory, range) = attempt().or_else(|| {
            // A few stacks or cached blocks may be all that splits the free frames.
            heap::drain_all_caches();
            vm::reclaim_all();
            attempt()
        })?;
        let physical = memory.physical().start;
        let start = vm::linear(physical);
        // SAFETY: the extent is in the linear map and has this size, and nothing else refers to it.
        unsafe { start.write_bytes(0, size) };
        barrier::before_device_write();
        Some(Self {
            start,
            len,
            bus_address: range.bus_start + (physical - range.physical.start),
            _memory: memory,
        })
    }
}

/// Contiguous memory, which goes back to where it came from when this is dropped.
#[derive(Debug)]
enum Extent {
    Frames(DeviceMemory),
    Units(Units),
}

impl Extent {
    /// At least `size` bytes `within` a range of physical addresses, aligned to that size rounded up
    /// to a power of two, or to a page if that is less.
    fn new(size: usize, within: &Range<u64>, caching: Caching) -> Option<Self> {
        if size <= PAGE / 2 {
            LINES.alloc(size, within, caching, |size| {
                Self::new(size.max(PAGE), within, caching)
            })
        } else {
            let frames = |size| DeviceMemory::new(size, within, caching).map(Self::Frames);
            match size < caching.granule().max(CHUNK_UNITS * PAGE) {
                true => PAGES.alloc(size, within, caching, frames),
                false => frames(size),
            }
        }
    }

    fn physical(&self) -> Range<u64> {
        match self {
            Self::Frames(memory) => memory.physical(),
            Self::Units(units) => units.physical.clone(),
        }
    }
}

/// Some units of a chunk.
#[derive(Debug)]
struct Units {
    /// The size of a unit, which tells the pool.
    unit: usize,
    physical: Range<u64>,
}

impl Drop for Units {
    fn drop(&mut self) {
        let pool = if self.unit == LINE { &LINES } else { &PAGES };
        // An emptied chunk is dropped here, outside the lock.
        drop(pool.free(&self.physical));
    }
}

struct Chunk {
    memory: Extent,
    caching: Caching,
    used: Bitmap<{ MAX_UNITS / 64 }>,
    link: RBTreeLink,
}

intrusive_adapter!(ByEnd = Box<Chunk>: Chunk { link => RBTreeLink });

impl KeyAdapter<'_> for ByEnd {
    type Key = u64;

    fn get_key(&self, chunk: &Chunk) -> u64 {
        chunk.memory.physical().end
    }
}

struct Pool {
    unit: usize,
    chunks: SpinLock<RBTree<ByEnd>>,
}

impl Pool {
    const fn new(unit: usize) -> Self {
        let chunks = SpinLock::new(RBTree::new(ByEnd::NEW));
        Self { unit, chunks }
    }

    /// Takes the lowest units that suit, or else the first of a chunk from `new_chunk`.
    fn alloc(
        &self,
        size: usize,
        within: &Range<u64>,
        caching: Caching,
        new_chunk: impl Fn(usize) -> Option<Extent>,
    ) -> Option<Extent> {
        let (size, unit) = (size.next_multiple_of(self.unit), self.unit);
        let physical = self.take_free(size, within, caching).or_else(|| {
            let memory = new_chunk(CHUNK_UNITS * unit).or_else(|| new_chunk(size))?;
            let (start, used) = (memory.physical().start, Bitmap::new());
            used.fill(0..size / unit, true);
            let chunk = Chunk {
                memory,
                caching,
                used,
                link: RBTreeLink::new(),
            };
            let chunk = heap::try_box(chunk, AllocPriority::Program).ok()?;
            self.chunks.lock(&Guard::enter()).insert(chunk);
            Some(start..start + size as u64)
        })?;
        Some(Extent::Units(Units { unit, physical }))
    }

    fn take_free(&self, size: usize, within: &Range<u64>, caching: Caching) -> Option<Range<u64>> {
        let align = size.min(PAGE).next_power_of_two() as u64;
        let mut from = within.start;
        loop {
            let guard = Guard::enter();
            let chunks = self.chunks.lock(&guard);
            let chunk = chunks.lower_bound(Bound::Excluded(&from)).get()?;
            let bounds = chunk.memory.physical();
            let start = from.max(bounds.start).next_multiple_of(align);
            let wanted = start..start + size as u64;
            if wanted.end > within.end {
                return None;
            }
            if chunk.caching != caching || wanted.end > bounds.end {
                from = bounds.end;
                continue;
            }
            let units = self.units(chunk, &wanted);
            let Some(used) = chunk.used.next(units.start).filter(|&at| at < units.end) else {
                chunk.used.fill(units, true);
                return Some(wanted);
            };
            let free = chunk.used.next_zero(used).unwrap_or(MAX_UNITS);
            from = bounds.start + (free * self.unit) as u64;
        }
    }

    /// Returns the chunk if that is now empty.
    fn free(&self, physical: &Range<u64>) -> Option<Box<Chunk>> {
        let guard = Guard::enter();
        let mut chunks = self.chunks.lock(&guard);
        let mut cursor = chunks.lower_bound_mut(Bound::Excluded(&physical.start));
        let chunk = cursor.get()?;
        chunk.used.fill(self.units(chunk, physical), false);
        chunk.used.is_empty().then(|| cursor.remove())?
    }

    /// The numbers of the units at these addresses.
    fn units(&self, chunk: &Chunk, physical: &Range<u64>) -> Range<usize> {
        let number = |address| (address - chunk.memory.physical().start) as usize / self.unit;
        number(physical.start)..number(physical.end)
    }
}
