//! Regions: heap blocks larger than a page, as scattered frames behind a range of addresses.
//!
//! Each power of two has an area of slots of that size. A slot is taken exactly when its first page
//! is mapped, so the tables are the only record. The search goes on from the last slot taken, and
//! since an area is hundreds of times larger than RAM, nearly every slot that it tries is free.

use core::ops::Range;
use core::ptr::NonNull;

use super::PAGE;
use super::hardware::paging::entry_span;
use super::layout::REGIONS;
use super::space::{AddressSpace, AllocPriority, STEP_PAGES, Shortage};
use super::tables::{MAX_NEW_TABLES, frame_at};

const AREA: usize = entry_span(0);
const MIN_ORDER: usize = PAGE.ilog2() as usize + 1;
const AREAS: usize = AREA.ilog2() as usize - MIN_ORDER + 1;
const PROBES_PER_STEP: usize = 8;

const _: () = assert!(AREAS * AREA <= REGIONS.end - REGIONS.start && AREAS <= 32);

/// The size of slot for a block, if there is one large enough.
pub fn slot_size(size: usize, align: usize) -> Option<usize> {
    size.max(align)
        .max(1 << MIN_ORDER)
        .checked_next_power_of_two()
        .filter(|&slot| slot <= AREA)
}

/// A region that has been freed, and the pages that it still has mapped.
#[derive(Clone, Copy)]
struct Dead {
    start: usize,
    pages: usize,
}

pub struct Regions {
    /// The offset of the next slot to try in each area.
    next: [usize; AREAS],
    /// A bit for each area whose search could come to a slot that is still in some TLB.
    stale: u32,
    pages: usize,
    /// The head of a list.
    dead: Option<Dead>,
    dead_pages: usize,
}

impl Regions {
    pub const fn new() -> Self {
        Self {
            next: [0; AREAS],
            stale: 0,
            pages: 0,
            dead: None,
            dead_pages: 0,
        }
    }

    /// How many pages are mapped.
    pub fn pages(&self) -> usize {
        self.pages
    }

    /// How many of those belong to regions that have been freed.
    pub fn dead_pages(&self) -> usize {
        self.dead_pages
    }

    /// Notes that every TLB has just been invalidated.
    pub fn invalidated(&mut self) {
        self.stale = 0;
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
            if self.regions.stale & 1 << index != 0 {
                self.invalidate();
            }
            let next = &mut self.regions.next[index];
            let start = REGIONS.start + index * AREA + *next;
            *next = (*next + slot_size) % AREA;
            self.regions.stale |= u32::from(*next == 0) << index;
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
        let (address, count) = (start + pages.start * PAGE, pages.len());
        match backing {
            Backing::Own => {
                self.ensure_free(count + MAX_NEW_TABLES, AllocPriority::Program)?;
                self.tables.map(&mut self.pool, address, count);
                self.regions.pages += count;
            }
            Backing::SharedWith(owner) => {
                self.ensure_free(MAX_NEW_TABLES, AllocPriority::Program)?;
                // Slots are aligned to their sizes, so both cross to another table at the same page.
                let source = owner + pages.start * PAGE;
                self.tables
                    .map_shared(&mut self.pool, address, count, source);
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
                self.tables.unmap_and_retire(&mut self.pool, address, count);
                self.regions.pages -= count;
            }
            Backing::SharedWith(_) => self.tables.unmap(&mut self.pool, address, count, |_| {}),
        }
        let offset = start - REGIONS.start;
        let is_ahead = offset % AREA >= self.regions.next[offset / AREA];
        self.regions.stale |= u32::from(is_ahead) << (offset / AREA);
        self.invalidate_if_full();
    }

    /// Frees the region at `start`, and leaves its `pages` to later steps.
    ///
    /// # Safety
    ///
    /// It has that many pages, and nothing uses it any more.
    pub unsafe fn abandon_region(&mut self, start: usize, pages: usize) {
        let next = self.regions.dead.replace(Dead { start, pages });
        // SAFETY: the caller's promise.
        unsafe { next_dead(start).write(next) };
        self.regions.dead_pages += pages;
    }

    /// Unmaps some pages of an abandoned region. Returns whether there were any.
    pub fn unmap_dead_region(&mut self) -> bool {
        let Some(Dead { start, pages }) = self.regions.dead else {
            return false;
        };
        let left = pages.saturating_sub(STEP_PAGES);
        self.regions.dead = match left {
            // SAFETY: `abandon_region` wrote this, and the first page is still mapped.
            0 => unsafe { next_dead(start).read() },
            pages => Some(Dead { start, pages }),
        };
        self.regions.dead_pages -= pages - left;
        self.truncate_region(start, left..pages, Backing::Own);
        true
    }
}

/// Where the abandoned region at `start` links to the next: in its first page, by the linear map.
fn next_dead(start: usize) -> NonNull<Option<Dead>> {
    let first_page = frame_at(start).expect("the slot is taken");
    first_page.start().cast()
}
