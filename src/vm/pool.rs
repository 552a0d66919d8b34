//! The pool of free frames, which serves stacks, tables and the heap alike.
//!
//! A frame that has just been unmapped may still be in some core's TLB. It is *retired*: free, but
//! not allocated until the next invalidation. Emptied tables are kept apart, because they need no
//! zeroing to become tables again. RAM is not touched before its first use.

use core::ops::Range;

use super::frame::{Frame, FreeList, linear};
use super::free_map::{BLOCK, FreeMap};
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
    pub map: FreeMap,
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
            map: FreeMap::new(),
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
    /// must be mapped, and the map must cover them, before any is freed or sorted.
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
        let frame = self.pop();
        if self.poison {
            poison(frame);
        }
        frame
    }

    /// Like [`alloc`](Self::alloc), for each of `places`.
    #[inline(always)]
    pub fn alloc_each<T>(&mut self, places: &[T], put: impl Fn(&T, Frame)) {
        if self.poison {
            return places.iter().for_each(|place| put(place, self.alloc()));
        }
        self.ready -= places.len();
        // A local list stays in registers.
        let (mut dirty, mut places) =
            (core::mem::replace(&mut self.dirty, FreeList::new()), places);
        while let [place, rest @ ..] = places
            && let Some(frame) = dirty.pop()
        {
            put(place, frame);
            places = rest;
        }
        self.dirty = dirty;
        places.iter().for_each(|place| put(place, self.pop()));
    }

    #[inline(always)]
    fn pop(&mut self) -> Frame {
        match self.dirty.pop() {
            Some(frame) => frame,
            None => self
                .alloc_unused()
                .or_else(|| self.map.pop())
                .or_else(|| self.zeroed.pop())
                .expect("a frame is ready"),
        }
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

    /// Moves some of the ready frames to the map. Returns how many, which is 0 once all are there.
    pub fn sort_some(&mut self) -> usize {
        const FRAMES_PER_STEP: usize = 12;
        let Extent { start, end } = self.unused;
        if start != end {
            let part = start.max((end - FRAME) / BLOCK * BLOCK)..end;
            self.unused.end = part.start;
            if part.start == start {
                // SAFETY: `add` wrote the next extent into this one's first frame.
                self.unused = unsafe { linear(start).cast().read() };
            }
            self.map.insert(part.clone());
            return ((part.end - part.start) / FRAME) as usize;
        }
        for count in 0..FRAMES_PER_STEP {
            let listed = self.dirty.pop().or_else(|| self.zeroed.pop());
            let Some(frame) = listed.or_else(|| self.map.pop_set_aside()) else {
                return count;
            };
            self.map.insert(frame.physical()..frame.physical() + FRAME);
        }
        FRAMES_PER_STEP
    }

    /// Allocates these frames of one block if all are in the map, and returns whether they were.
    pub fn alloc_range(&mut self, frames: Range<u64>) -> bool {
        let is_free = self.map.remove(frames.clone());
        if is_free {
            self.ready -= ((frames.end - frames.start) / FRAME) as usize;
        }
        is_free
    }

    /// Frees frames from [`alloc_range`](Self::alloc_range).
    pub fn free_range(&mut self, frames: Range<u64>) {
        self.ready += ((frames.end - frames.start) / FRAME) as usize;
        self.map.insert(frames);
    }

    /// Frees a frame that no core can reach but through the linear map.
    #[inline(always)]
    pub fn free(&mut self, frame: Frame) {
        self.dirty.push(frame);
        self.ready += 1;
    }

    /// Frees the `count` frames of a list, which have just been unmapped. They are ready after the next
    /// invalidation.
    #[inline(always)]
    pub fn retire_all(&mut self, mut frames: FreeList, count: usize) {
        self.retired_dirty.splice(&mut frames);
        self.retired += count;
    }

    /// Like [`retire_all`](Self::retire_all), for an empty table that has just been unlinked.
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
