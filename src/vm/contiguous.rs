//! Taking runs of neighbouring frames out of the pool, a step at a time, and giving them back.

#![forbid(unsafe_code)]

use core::ops::Range;

use super::PAGE;
use super::free_map::{SearchStatus, by_block};
use super::hardware::{with_space, yield_lock};
use super::operations::{flush_deferred, with_frames};
use super::space::AllocPriority;

/// Frames with neighbouring physical addresses. They go back to the pool when this is dropped.
#[derive(Debug)]
pub struct FrameRun(Range<u64>);

impl FrameRun {
    /// The lowest `len` free bytes at a multiple of `align`, `within` a range of physical addresses.
    /// Both numbers are nonzero multiples of a frame.
    pub fn new(len: usize, align: usize, within: &Range<u64>) -> Option<Self> {
        with_frames(|space| space.ensure_free(len / PAGE, AllocPriority::Program)).ok()?;
        sort_free_frames();
        let (len, align) = (len as u64, align as u64);
        let mut search = with_space(|space| space.pool.map.start_search(len, align, within));
        loop {
            yield_lock();
            match with_space(|space| space.pool.map.search(&mut search)) {
                SearchStatus::InProgress => {}
                SearchStatus::NotFound => return None,
                SearchStatus::Found(frames) => {
                    let run = Self::take_prefix(frames.clone())?;
                    if run.0 == frames {
                        return Some(run);
                    }
                    search.restart(run.0.end + PAGE as u64);
                }
            }
        }
    }

    /// Takes as many blocks' worth of `frames` as are still free. Fails if memory has run out.
    fn take_prefix(frames: Range<u64>) -> Option<Self> {
        let mut run = Self(frames.start..frames.start);
        for part in by_block(frames) {
            let count = (part.end - part.start) as usize / PAGE;
            yield_lock();
            let taken = with_frames(|space| {
                space.ensure_free(count, AllocPriority::Program)?;
                Ok(space.pool.alloc_range(part.clone()))
            });
            if !taken.ok()? {
                break;
            }
            run.0.end = part.end;
        }
        Some(run)
    }

    pub fn physical(&self) -> Range<u64> {
        self.0.clone()
    }
}

impl Drop for FrameRun {
    fn drop(&mut self) {
        for part in by_block(self.physical()) {
            yield_lock();
            with_space(|space| space.pool.free_range(part));
        }
    }
}

/// Moves every free frame to the map. Other goroutines may free frames for ever, so each loop ends
/// when it has done the work for all of RAM.
fn sort_free_frames() {
    let total = with_space(|space| space.usage().total) / PAGE;
    _ = (0..total).all(|_| flush_deferred());
    let mut sorted = 0;
    while sorted < total {
        yield_lock();
        match with_space(|space| space.pool.sort_some()) {
            0 => break,
            count => sorted += count,
        }
    }
}
