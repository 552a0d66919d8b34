//! Free frames by address, for finding contiguous ones.
//!
//! The pool's lists are quick but know nothing of neighbours. So a request for contiguous memory
//! first moves the free frames here, where each 2 MiB *block* of RAM has a bitmap. They stay until
//! the pool has no others. Keeping every free frame here would slow down each fault and spawn.

use core::ops::Range;
use core::ptr;
use core::sync::atomic::AtomicU32;

use super::PAGE;
use super::bitmap::Bitmap;
use super::frame::Frame;
use super::hardware::block_info_base;
use super::hardware::paging::entry_span;
use super::relaxed::RelaxedAccess;

/// The size of a block in bytes.
pub const BLOCK: u64 = entry_span(2) as u64;
const FRAME: u64 = PAGE as u64;
const FRAMES: usize = (BLOCK / FRAME) as usize;
/// The number of no block.
const NONE: u32 = u32::MAX;
const PROBES_PER_STEP: usize = 12;

/// A block's record.
#[repr(C)]
pub struct BlockInfo {
    free: Bitmap<{ FRAMES / 64 }>,
    /// The next higher block that has RAM.
    above: AtomicU32,
    /// Its neighbours in the queue of blocks with free frames.
    previous: AtomicU32,
    next: AtomicU32,
}

fn info(block: u32) -> &'static BlockInfo {
    let address = block_info_base() + block as usize * size_of::<BlockInfo>();
    // SAFETY: numbers come only from the addresses of RAM, whose blocks' records are mapped
    // permanently. Any bits are a valid record.
    unsafe { &*ptr::with_exposed_provenance(address) }
}

/// The block that holds `frames`, and their numbers in it.
fn locate(frames: &Range<u64>) -> (u32, Range<usize>) {
    let first = (frames.start % BLOCK / FRAME) as usize;
    let count = ((frames.end - frames.start) / FRAME) as usize;
    ((frames.start / BLOCK) as u32, first..first + count)
}

/// Splits a range of physical addresses where it crosses from one block to the next.
pub fn by_block(mut rest: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    core::iter::from_fn(move || {
        let part = rest.start..rest.end.min((rest.start / BLOCK + 1) * BLOCK);
        rest.start = part.end;
        (!part.is_empty()).then_some(part)
    })
}

pub struct FreeMap {
    lowest: u32,
    highest: u32,
    /// The ends of the queue. Frames are allocated from its head, so that what a device has just
    /// given back is the last to be used.
    head: u32,
    tail: u32,
    /// Frames that have left their block together, so that allocating one is quick.
    current: Word,
}

/// A set of frames among the 64 from `start`.
#[derive(Clone, Copy)]
struct Word {
    start: u64,
    bits: u64,
}

/// The progress of a search for the lowest run of free frames.
pub struct Search {
    len: u64,
    align: u64,
    limit: u64,
    block: u32,
    /// The frames that were free when the search passed them. It starts aligned.
    run: Range<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SearchStatus {
    InProgress,
    /// Other cores may have taken some of these frames since an earlier step.
    Found(Range<u64>),
    NotFound,
}

impl Search {
    /// Gives up the present run, and goes on at `address`.
    pub fn restart(&mut self, address: u64) {
        let start = address.checked_next_multiple_of(self.align);
        self.run = start.map_or(u64::MAX..u64::MAX, |start| start..start);
    }
}

impl FreeMap {
    pub const fn new() -> Self {
        Self {
            lowest: NONE,
            highest: NONE,
            head: NONE,
            tail: NONE,
            current: Word { start: 0, bits: 0 },
        }
    }

    /// Makes room for the frames at these physical addresses, without adding them.
    ///
    /// # Safety
    ///
    /// They lie above all that were covered before, and their blocks' records are mapped.
    pub unsafe fn cover(&mut self, ram: Range<u64>) {
        for block in (ram.start / BLOCK) as u32..ram.end.div_ceil(BLOCK) as u32 {
            match core::mem::replace(&mut self.highest, block) {
                NONE => self.lowest = block,
                same if same == block => continue,
                below => info(below).above.set(block),
            }
            info(block).free.clear();
            info(block).above.set(NONE);
        }
    }

    /// Adds free frames of one block.
    pub fn insert(&mut self, frames: Range<u64>) {
        let (block, numbers) = locate(&frames);
        if info(block).free.is_empty() {
            info(block).previous.set(self.tail);
            info(block).next.set(NONE);
            match core::mem::replace(&mut self.tail, block) {
                NONE => self.head = block,
                previous => info(previous).next.set(block),
            }
        }
        info(block).free.fill(numbers, true);
    }

    /// Removes frames of one block if all of them are here, and returns whether they were.
    pub fn remove(&mut self, frames: Range<u64>) -> bool {
        let (block, numbers) = locate(&frames);
        let free = &info(block).free;
        if free.next_zero(numbers.start).unwrap_or(FRAMES) < numbers.end {
            return false;
        }
        free.fill(numbers, false);
        if free.is_empty() {
            self.dequeue(block);
        }
        true
    }

    /// Removes any frame.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<Frame> {
        if self.current.bits == 0 {
            self.current = self.pop_word()?;
        }
        let Word { start, bits } = self.current;
        self.current.bits &= bits - 1;
        // SAFETY: only the pool's frames are inserted.
        Some(unsafe { Frame::at(start + u64::from(bits.trailing_zeros()) * FRAME) })
    }

    #[cold]
    fn pop_word(&mut self) -> Option<Word> {
        let block = Some(self.head).filter(|&block| block != NONE)?;
        let first = info(block).free.next(0)? / 64 * 64;
        let bits = info(block).free.take_word(first);
        if info(block).free.is_empty() {
            self.dequeue(block);
        }
        let start = u64::from(block) * BLOCK + first as u64 * FRAME;
        Some(Word { start, bits })
    }

    /// Removes one of the frames that [`pop`](Self::pop) has set aside, which no search finds.
    pub fn pop_set_aside(&mut self) -> Option<Frame> {
        (self.current.bits != 0).then(|| self.pop())?
    }

    fn dequeue(&mut self, block: u32) {
        let (previous, next) = (info(block).previous.get(), info(block).next.get());
        match previous {
            NONE => self.head = next,
            _ => info(previous).next.set(next),
        }
        match next {
            NONE => self.tail = previous,
            _ => info(next).previous.set(previous),
        }
    }

    /// Starts a search for `len` bytes at a multiple of `align`, `within` a range of physical
    /// addresses. Both numbers are nonzero multiples of a frame.
    pub fn start_search(&self, len: u64, align: u64, within: &Range<u64>) -> Search {
        let mut search = Search {
            len,
            align,
            limit: within.end,
            block: self.lowest,
            run: 0..0,
        };
        search.restart(within.start);
        search
    }

    /// Takes a step of `search`.
    pub fn search(&self, search: &mut Search) -> SearchStatus {
        for _ in 0..PROBES_PER_STEP {
            let Range { start, end } = search.run;
            if search.limit.saturating_sub(start) < search.len {
                return SearchStatus::NotFound;
            } else if end - start >= search.len {
                return SearchStatus::Found(start..start + search.len);
            } else if search.block == NONE {
                return SearchStatus::NotFound;
            }
            let (block, base) = (info(search.block), u64::from(search.block) * BLOCK);
            let address = |number: Option<usize>| base + number.unwrap_or(FRAMES) as u64 * FRAME;
            if end < base {
                search.restart(base);
            } else if end >= base + BLOCK {
                search.block = block.above.get();
            } else {
                let number = ((end - base) / FRAME) as usize;
                match block.free.contains(number) {
                    true => search.run.end = address(block.free.next_zero(number)),
                    false => search.restart(address(block.free.next(number))),
                }
            }
        }
        SearchStatus::InProgress
    }
}
