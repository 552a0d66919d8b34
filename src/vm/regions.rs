//! Regions: heap blocks larger than a page, as scattered frames behind a range of addresses.
//!
//! Each power of two has an area of slots of that size. A slot is taken exactly when its first page
//! is mapped, so the tables are the only record. The search goes on from the last slot taken, and
//! since an area is hundreds of times larger than RAM, nearly every slot that it tries is free.

#![forbid(unsafe_code)]

use core::ops::Range;

use super::PAGE;
use super::hardware::paging::entry_span;
use super::layout::REGIONS;
use super::pool::Pool;
use super::space::{AddressSpace, AllocPriority, Shortage};
use super::tables::{MAX_NEW_TABLES, frame_at};

const AREA: usize = entry_span(0);
const MIN_ORDER: usize = PAGE.ilog2() as usize + 1;
const AREAS: usize = AREA.ilog2() as usize - MIN_ORDER + 1;
const PROBES_PER_STEP: usize = 64;

const _: () = assert!(AREAS * AREA <= REGIONS.end - REGIONS.start);

/// The size of slot for a block, if there is one large enough.
pub fn slot_size(size: usize, align: usize) -> Option<usize> {
    size.max(align)
        .max(1 << MIN_ORDER)
        .checked_next_power_of_two()
        .filter(|&slot| slot <= AREA)
}

#[derive(Clone, Copy)]
struct Area {
    /// The offset of the next slot to try.
    next: usize,
    /// Whether the search could come to a slot that is still in some TLB.
    stale: bool,
}

pub struct Regions {
    areas: [Area; AREAS],
    pages: usize,
}

impl Regions {
    pub const fn new() -> Self {
        Self {
            areas: [Area {
                next: 0,
                stale: false,
            }; AREAS],
            pages: 0,
        }
    }

    /// How many pages are mapped.
    pub fn pages(&self) -> usize {
        self.pages
    }

    /// Notes that every TLB has just been invalidated.
    pub fn invalidated(&mut self) {
        self.areas.iter_mut().for_each(|area| area.stale = false);
    }
}

/// Who owns the frames that some pages of a region map.
#[derive(Clone, Copy)]
pub enum Backing {
    /// This region. They come from the pool, and go back to it.
    Own,
    /// The region at this address, which maps them at the same offsets.
    SharedWith(usize),
}

impl AddressSpace {
    /// Takes a slot of `slot_size` bytes and maps its first `pages`, one step's worth at most.
    /// Returns `None` if the slots that it tried were taken.
    pub fn new_region(
        &mut self,
        slot_size: usize,
        pages: usize,
    ) -> Result<Option<usize>, Shortage> {
        let index = slot_size.ilog2() as usize - MIN_ORDER;
        for _ in 0..PROBES_PER_STEP {
            if self.regions.areas[index].stale {
                self.invalidate();
            }
            let area = &mut self.regions.areas[index];
            let start = REGIONS.start + index * AREA + area.next;
            area.next = (area.next + slot_size) % AREA;
            area.stale = area.next == 0;
            if frame_at(start).is_none() {
                self.extend_region(start, 0..pages, Backing::Own)?;
                return Ok(Some(start));
            }
        }
        Ok(None)
    }

    /// Maps the next `pages` of the slot at `start`, one step's worth at most.
    pub fn extend_region(
        &mut self,
        start: usize,
        pages: Range<usize>,
        backing: Backing,
    ) -> Result<(), Shortage> {
        self.reclaim_if_low();
        let (address, count) = (start + pages.start * PAGE, pages.len());
        match backing {
            Backing::Own => {
                self.ensure_free(count + MAX_NEW_TABLES, AllocPriority::Program)?;
                self.tables.map(&mut self.pool, address, count, Pool::alloc);
                self.regions.pages += count;
            }
            Backing::SharedWith(owner) => {
                self.ensure_free(MAX_NEW_TABLES, AllocPriority::Program)?;
                let mut frames = pages.map_while(|page| frame_at(owner + page * PAGE));
                let next = |_: &mut Pool| frames.next().expect("the owner has these pages");
                self.tables.map(&mut self.pool, address, count, next);
            }
        }
        Ok(())
    }

    /// Unmaps the last `pages` of the slot at `start`, one step's worth at most. Unless the slot is
    /// being freed, an invalidation must come before it is extended again.
    pub fn truncate_region(&mut self, start: usize, pages: Range<usize>, backing: Backing) {
        let (address, count) = (start + pages.start * PAGE, pages.len());
        match backing {
            Backing::Own => {
                self.tables
                    .unmap(&mut self.pool, address, count, Pool::retire);
                self.regions.pages -= count;
            }
            Backing::SharedWith(_) => self.tables.unmap(&mut self.pool, address, count, |_, _| {}),
        }
        let offset = start - REGIONS.start;
        let area = &mut self.regions.areas[offset / AREA];
        area.stale |= offset % AREA >= area.next;
        self.invalidate_if_full();
    }
}
