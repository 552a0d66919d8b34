//! The heap's pages: frames for spans, and regions, which are mapped and unmapped step by step.

use core::ptr::{self, NonNull};

use super::hardware::{is_guarded, request_assist};
use super::lock::{with_space, yield_lock};
use crate::cpu::events;
use crate::vm::PAGE;
use crate::vm::frame::Frame;
use crate::vm::operations::with_frames;
use crate::vm::regions::{Backing, slot_size};
use crate::vm::space::{AddressSpace, AllocPriority, OutOfMemory, STEP_PAGES};

/// Allocates a frame for the heap to divide into small blocks.
pub fn alloc_span(priority: AllocPriority) -> Result<Frame, OutOfMemory> {
    with_frames(move |space| space.alloc_span(priority)).inspect(|_| record_heap_size())
}

/// Frees frames from [`alloc_span`].
///
/// # Safety
///
/// Nothing may use them any more.
pub unsafe fn free_spans(spans: &[Frame]) {
    with_space(|space| spans.iter().for_each(|&span| space.free_span(span)));
    record_heap_size();
}

/// Maps `size` bytes with arbitrary contents, at a multiple of `align`.
pub fn allocate_region(size: usize, align: usize) -> Result<NonNull<u8>, OutOfMemory> {
    let (slot, pages) = (slot_size(size, align).ok_or(OutOfMemory)?, pages_in(size));
    reclaim_ahead(pages)?;
    let first = pages.min(STEP_PAGES);
    let region = Region::new(slot, first)?;
    region
        .extend(first, pages, Backing::Own)
        .inspect_err(|_| region.truncate(first, 0, Backing::Own))?;
    Ok(region.start())
}

/// Changes the size of a region, and returns where it is now. If it has to move, its frames move
/// with it, so that it is neither copied nor in memory twice. On failure it is unchanged.
///
/// # Safety
///
/// `start` must be a region of `size` bytes that was allocated with `align`, and not in use.
pub unsafe fn resize_region(
    start: NonNull<u8>,
    size: usize,
    align: usize,
    new_size: usize,
) -> Result<NonNull<u8>, OutOfMemory> {
    let (old, pages, new_pages) = (
        Region(start.addr().get()),
        pages_in(size),
        pages_in(new_size),
    );
    let slot = slot_size(new_size, align).ok_or(OutOfMemory)?;
    reclaim_ahead(new_pages.saturating_sub(pages))?;
    if slot_size(size, align) == Some(slot) {
        old.shrink(pages, new_pages, Backing::Own);
        return old.extend(pages, new_pages, Backing::Own).map(|()| start);
    }

    // The first page is copied rather than moved, because a mapped first page is what marks a slot
    // as taken.
    let (new, kept) = (Region::new(slot, 1)?, pages.min(new_pages));
    let shared = Backing::SharedWith(old.0);
    new.extend(1, kept, shared)
        .and_then(|()| {
            new.extend(kept, new_pages, Backing::Own)
                .inspect_err(|_| new.truncate(kept, 1, shared))
        })
        .inspect_err(|_| new.truncate(1, 0, Backing::Own))?;
    // SAFETY: both first pages are mapped, to different frames.
    unsafe { start.copy_to_nonoverlapping(new.start(), PAGE) };
    old.truncate(pages, kept, Backing::Own);
    old.truncate(kept, 1, Backing::SharedWith(new.0));
    old.truncate(1, 0, Backing::Own);
    Ok(new.start())
}

/// Frees a region. Under the guard, a large one is unmapped afterwards.
///
/// # Safety
///
/// `start` must be a region of `size` bytes that nothing uses any more.
#[inline(never)]
pub unsafe fn free_region(start: NonNull<u8>, size: usize) {
    let (start, pages) = (start.addr().get(), pages_in(size));
    if pages <= STEP_PAGES || !is_guarded() {
        return Region(start).truncate(pages, 0, Backing::Own);
    }
    with_space(|space| {
        // SAFETY: the caller's promise.
        unsafe { space.abandon_region(start, pages) };
        request_assist(false);
    });
    record_heap_size();
}

fn pages_in(size: usize) -> usize {
    size.div_ceil(PAGE).max(1)
}

/// Reclaims every frame of a multi-step mapping first. Otherwise a request that cannot succeed
/// would use up the pool, and make other cores' requests fail, before failing itself.
fn reclaim_ahead(pages: usize) -> Result<(), OutOfMemory> {
    if pages <= STEP_PAGES {
        return Ok(());
    }
    // A little over one table for each 512 pages.
    with_frames(|space| space.ensure_free(pages + pages / 500, AllocPriority::Program))
}

/// The address of a slot that has been taken.
#[derive(Clone, Copy)]
struct Region(usize);

impl Region {
    fn new(slot_size: usize, pages: usize) -> Result<Self, OutOfMemory> {
        loop {
            if let Some(start) = with_frames(|space| space.new_region(slot_size, pages))? {
                return Ok(Self(start));
            }
        }
    }

    fn start(self) -> NonNull<u8> {
        NonNull::new(ptr::with_exposed_provenance_mut(self.0))
            .expect("regions lie in the upper half")
    }

    /// Maps the pages from `from` up to `to`, or none of them.
    fn extend(self, from: usize, to: usize, backing: Backing) -> Result<(), OutOfMemory> {
        for mapped in (from..to).step_by(STEP_PAGES) {
            let pages = mapped..to.min(mapped + STEP_PAGES);
            yield_lock();
            with_frames(|space| space.extend_region(self.0, pages.clone(), backing))
                .inspect_err(|_| self.shrink(mapped, from, backing))?;
        }
        record_heap_size();
        Ok(())
    }

    /// Unmaps the pages from `from` down to `to` and invalidates, so that they can be mapped again.
    fn shrink(self, from: usize, to: usize, backing: Backing) {
        if from > to {
            self.truncate(from, to, backing);
            with_space(AddressSpace::invalidate);
        }
    }

    /// Unmaps the pages from `from` down to `to` with no invalidation, for a slot that is being
    /// freed.
    fn truncate(self, mut from: usize, to: usize, backing: Backing) {
        while from > to {
            let pages = from.saturating_sub(STEP_PAGES).max(to)..from;
            yield_lock();
            with_space(|space| {
                if !space.prune_if_due() {
                    from = pages.start;
                    space.truncate_region(self.0, pages, backing);
                }
            });
        }
        record_heap_size();
    }
}

/// Records the size of the heap in the trace, if one is on.
#[inline(always)]
pub fn record_heap_size() {
    #[cold]
    #[inline(never)]
    fn record() {
        with_space(|space| {
            let usage = space.usage();
            events::record_heap_size(usage.spans + usage.regions);
        });
    }
    if events::is_on() {
        record();
    }
}
