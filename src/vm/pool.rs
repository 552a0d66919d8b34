//! The pool of free frames, which serves stacks, tables and the heap alike.
//!
//! A frame that has just been unmapped may still be in some core's TLB. It is *retired*: free, but
//! not handed out until the next invalidation. Emptied tables are kept apart, because they need no
//! zeroing to become tables again. RAM is not touched before its first use.

use core::ops::Range;

use super::frame::{Frame, Pile, linear};
use super::hardware::zero;
use super::{PAGE, POISON};

const FRAME: u64 = PAGE as u64;

/// Frames that have never been handed out. They go from the top down, which leaves low addresses
/// for devices that can reach no others.
#[derive(Clone, Copy)]
struct Run {
    start: u64,
    end: u64,
}

pub struct Pool {
    dirty: Pile,
    zeroed: Pile,
    retired_dirty: Pile,
    retired_zeroed: Pile,
    /// The first frame of each run holds the run to continue with.
    untouched: Run,
    ready: usize,
    retired: usize,
    /// Whether frames are filled with [`POISON`] as they are handed out.
    pub poison: bool,
}

impl Pool {
    pub const fn new() -> Self {
        Self {
            dirty: Pile::new(),
            zeroed: Pile::new(),
            retired_dirty: Pile::new(),
            retired_zeroed: Pile::new(),
            untouched: Run { start: 0, end: 0 },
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
    /// must be mapped before any of them is given back.
    pub unsafe fn add(&mut self, Range { start, end }: Range<u64>) {
        self.ready += ((end - start) / FRAME) as usize;
        if start == self.untouched.end {
            self.untouched.end = end;
        } else if start < end {
            // SAFETY: the frame is the pool's now.
            unsafe { linear(start).cast().write(self.untouched) };
            self.untouched = Run { start, end };
        }
    }

    /// How many frames can be taken now.
    #[inline(always)]
    pub fn ready(&self) -> usize {
        self.ready
    }

    /// How many frames await an invalidation.
    #[inline(always)]
    pub fn retired(&self) -> usize {
        self.retired
    }

    /// Takes a frame with arbitrary contents. One must be [`ready`](Self::ready).
    #[inline(always)]
    pub fn take(&mut self) -> Frame {
        self.ready -= 1;
        let frame = match self.dirty.pop() {
            Some(frame) => frame,
            None => self
                .take_untouched()
                .or_else(|| self.zeroed.pop())
                .expect("a frame is ready"),
        };
        if self.poison {
            poison(frame);
        }
        frame
    }

    /// Takes a frame that holds only zeros. One must be [`ready`](Self::ready).
    #[inline]
    pub fn take_zeroed(&mut self) -> Frame {
        if let Some(frame) = self.zeroed.pop() {
            self.ready -= 1;
            return frame;
        }
        let frame = self.take();
        // SAFETY: the frame has no other owner.
        unsafe { zero(frame.start().as_ptr(), PAGE) };
        frame
    }

    #[inline(always)]
    fn take_untouched(&mut self) -> Option<Frame> {
        let Run { start, end } = self.untouched;
        if start == end {
            return None;
        }
        let last = end - FRAME;
        self.untouched.end = last;
        // SAFETY: `add` was given these frames, and wrote the next run into the first.
        unsafe {
            if last == start {
                self.untouched = linear(start).cast().read();
            }
            Some(Frame::at(last))
        }
    }

    /// Takes `len` bytes of frames that have never been handed out, from a multiple of `align`
    /// and `within` a range of physical addresses. Both numbers are multiples of a frame.
    pub fn take_run(&mut self, len: u64, align: u64, within: &Range<u64>) -> Option<u64> {
        let mut run = &mut self.untouched;
        while run.start != run.end {
            // The first frame stays, because it holds the link.
            let start = (run.start + FRAME)
                .max(within.start)
                .checked_next_multiple_of(align)?;
            let end = start.saturating_add(len);
            if end <= run.end.min(within.end) {
                let above = Run { start: end, ..*run };
                run.end = start;
                if above.start != above.end {
                    // SAFETY: the frame is the pool's, and now the first of a run.
                    unsafe { linear(above.start).cast().write(*run) };
                    *run = above;
                }
                self.ready -= (len / FRAME) as usize;
                return Some(start);
            }
            // SAFETY: `add` wrote the next run into this one's first frame.
            run = unsafe { linear(run.start).cast().as_mut() };
        }
        None
    }

    /// Takes back a frame that no core can reach but through the linear map.
    #[inline(always)]
    pub fn give(&mut self, frame: Frame) {
        self.dirty.push(frame);
        self.ready += 1;
    }

    /// Takes back a frame that has just been unmapped.
    #[inline(always)]
    pub fn retire(&mut self, frame: Frame) {
        self.retired_dirty.push(frame);
        self.retired += 1;
    }

    /// Takes back an empty table that has just been unlinked.
    #[inline(always)]
    pub fn retire_table(&mut self, table: Frame) {
        self.retired_zeroed.push(table);
        self.retired += 1;
    }

    /// Makes the retired frames ready. Every TLB must have been invalidated since the last retired.
    pub fn release_retired(&mut self) {
        self.dirty.absorb(&mut self.retired_dirty);
        self.zeroed.absorb(&mut self.retired_zeroed);
        self.ready += core::mem::take(&mut self.retired);
    }
}

#[cold]
fn poison(frame: Frame) {
    // SAFETY: the frame is between owners.
    unsafe { frame.start().write_bytes(POISON, PAGE) };
}
