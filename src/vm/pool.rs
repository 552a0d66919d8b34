//! The pool of free frames, which serves stacks, tables and the heap alike.
//!
//! A frame that has just been unmapped may still be in some core's TLB. It is *retired*: free, but
//! not allocated until the next invalidation. Emptied tables are kept apart, because they need no
//! zeroing to become tables again. RAM is not touched before its first use.

use core::ops::Range;

use super::frame::{Frame, FreeList, linear};
use super::hardware::zero;
use super::{PAGE, POISON};

const FRAME: u64 = PAGE as u64;

/// A range of frames that have never been allocated. They are used from the top down, which leaves
/// low addresses for devices that can reach no others.
#[derive(Clone, Copy)]
struct Extent {
    start: u64,
    end: u64,
}

pub struct Pool {
    dirty: FreeList,
    zeroed: FreeList,
    retired_dirty: FreeList,
    retired_zeroed: FreeList,
    /// The head of a list: the first frame of each extent holds the next extent.
    unused: Extent,
    ready: usize,
    retired: usize,
    /// Whether frames are filled with [`POISON`] as they are allocated.
    pub poison: bool,
}

impl Pool {
    pub const fn new() -> Self {
        Self {
            dirty: FreeList::new(),
            zeroed: FreeList::new(),
            retired_dirty: FreeList::new(),
            retired_zeroed: FreeList::new(),
            unused: Extent { start: 0, end: 0 },
            ready: 0,
            retired: 0,
            poison: false,
        }
    }

    /// Adds the frames at these physical addresses.
    ///
    /// # Safety
    ///
    /// They must be whole, unused frames in the linear map, other than frame zero. Their records
    /// must be mapped before any of them is freed.
    pub unsafe fn add(&mut self, Range { start, end }: Range<u64>) {
        self.ready += ((end - start) / FRAME) as usize;
        if start == self.unused.end {
            self.unused.end = end;
        } else if start < end {
            // SAFETY: the frame is the pool's now.
            unsafe { linear(start).cast().write(self.unused) };
            self.unused = Extent { start, end };
        }
    }

    /// How many frames can be allocated now.
    #[inline(always)]
    pub fn ready(&self) -> usize {
        self.ready
    }

    /// How many frames await an invalidation.
    #[inline(always)]
    pub fn retired(&self) -> usize {
        self.retired
    }

    /// Allocates a frame with arbitrary contents. One must be [`ready`](Self::ready).
    #[inline(always)]
    pub fn alloc(&mut self) -> Frame {
        self.ready -= 1;
        let frame = match self.dirty.pop() {
            Some(frame) => frame,
            None => self
                .alloc_unused()
                .or_else(|| self.zeroed.pop())
                .expect("a frame is ready"),
        };
        if self.poison {
            poison(frame);
        }
        frame
    }

    /// Allocates a zeroed frame. One must be [`ready`](Self::ready).
    #[inline]
    pub fn alloc_zeroed(&mut self) -> Frame {
        if let Some(frame) = self.zeroed.pop() {
            self.ready -= 1;
            return frame;
        }
        let frame = self.alloc();
        // SAFETY: the frame has no other owner.
        unsafe { zero(frame.start().as_ptr(), PAGE) };
        frame
    }

    #[inline(always)]
    fn alloc_unused(&mut self) -> Option<Frame> {
        let Extent { start, end } = self.unused;
        if start == end {
            return None;
        }
        let last = end - FRAME;
        self.unused.end = last;
        // SAFETY: `add` was given these frames, and wrote the next extent into the first.
        unsafe {
            if last == start {
                self.unused = linear(start).cast().read();
            }
            Some(Frame::at(last))
        }
    }

    /// Allocates `len` contiguous bytes of frames that have never been used, at a multiple of
    /// `align` and `within` a range of physical addresses. Both numbers are multiples of a frame.
    pub fn alloc_contiguous(&mut self, len: u64, align: u64, within: &Range<u64>) -> Option<u64> {
        let mut extent = &mut self.unused;
        while extent.start != extent.end {
            // The first frame stays, because it holds the link.
            let start = (extent.start + FRAME)
                .max(within.start)
                .checked_next_multiple_of(align)?;
            let end = start.saturating_add(len);
            if end <= extent.end.min(within.end) {
                let above = Extent {
                    start: end,
                    ..*extent
                };
                extent.end = start;
                if above.start != above.end {
                    // SAFETY: the frame is the pool's, and now the first of an extent.
                    unsafe { linear(above.start).cast().write(*extent) };
                    *extent = above;
                }
                self.ready -= (len / FRAME) as usize;
                return Some(start);
            }
            // SAFETY: `add` wrote the next extent into this one's first frame.
            extent = unsafe { linear(extent.start).cast().as_mut() };
        }
        None
    }

    /// Frees a frame that no core can reach but through the linear map.
    #[inline(always)]
    pub fn free(&mut self, frame: Frame) {
        self.dirty.push(frame);
        self.ready += 1;
    }

    /// Frees a frame that has just been unmapped. It is ready after the next invalidation.
    #[inline(always)]
    pub fn retire(&mut self, frame: Frame) {
        self.retired_dirty.push(frame);
        self.retired += 1;
    }

    /// Like [`retire`](Self::retire), for an empty table that has just been unlinked.
    #[inline(always)]
    pub fn retire_table(&mut self, table: Frame) {
        self.retired_zeroed.push(table);
        self.retired += 1;
    }

    /// Makes the retired frames ready. Every TLB must have been invalidated since the last retired.
    pub fn release_retired(&mut self) {
        self.dirty.splice(&mut self.retired_dirty);
        self.zeroed.splice(&mut self.retired_zeroed);
        self.ready += core::mem::take(&mut self.retired);
    }
}

#[cold]
fn poison(frame: Frame) {
    // SAFETY: the frame has left the pool, and its new owner does not have it yet.
    unsafe { frame.start().write_bytes(POISON, PAGE) };
}
