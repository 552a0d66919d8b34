//! The memory behind DMA buffers: contiguous chunks, taken from `vm` as needed and never returned.

use alloc::vec::Vec;
use core::alloc::Layout;
use core::ops::Range;
use core::ptr::NonNull;

use linked_list_allocator::Heap;

use crate::arch::barrier;
use crate::cpu::{Guard, SpinLock};
use crate::machine::DmaRange;
use crate::vm::{self, Caching, PAGE};

/// Linux's `ARCH_DMA_MINALIGN`: no two blocks share a cache line, on any core that it supports.
const MIN_ALIGN: usize = 128;
const MIN_CHUNK: usize = 256 << 10;

static CHUNKS: SpinLock<Vec<Chunk>> = SpinLock::new(Vec::new());

struct Chunk {
    heap: Heap,
    physical: Range<u64>,
    caching: Caching,
}

/// Zeroed, contiguous memory that a device can reach.
#[derive(Debug)]
pub struct Block {
    pub start: NonNull<u8>,
    pub len: usize,
    pub bus_address: u64,
    layout: Layout,
    chunk: usize,
}

// SAFETY: the block owns its bytes.
unsafe impl Send for Block {}
// SAFETY: `Coherent` and `Buffer` write to it only through an exclusive borrow.
unsafe impl Sync for Block {}

impl Block {
    pub fn new(len: usize, ranges: &[DmaRange], caching: Caching) -> Option<Self> {
        let size = len.max(1).checked_next_multiple_of(MIN_ALIGN)?;
        let layout = Layout::from_size_align(size, size.min(PAGE).next_power_of_two()).ok()?;
        let block = loop {
            if let Some(block) = Self::from_chunks(len, layout, ranges, caching) {
                break block;
            }
            let (memory, physical) = [size.max(MIN_CHUNK), size].into_iter().find_map(|size| {
                let take = |range: &DmaRange| vm::take_contiguous(size, &range.physical, caching);
                ranges.iter().find_map(take)
            })?;
            let chunk = Chunk {
                heap: Heap::from_slice(memory),
                physical,
                caching,
            };
            CHUNKS.lock(&Guard::enter()).push(chunk);
        };
        // SAFETY: the block was just allocated with this size, so nothing else refers to it.
        unsafe { block.start.write_bytes(0, size) };
        barrier::before_device_write();
        Some(block)
    }

    fn from_chunks(
        len: usize,
        layout: Layout,
        ranges: &[DmaRange],
        caching: Caching,
    ) -> Option<Self> {
        let guard = Guard::enter();
        let mut chunks = CHUNKS.lock(&guard);
        let candidates = chunks.iter_mut().enumerate();
        let mut candidates = candidates.filter(|(_, chunk)| chunk.caching == caching);
        candidates.find_map(|(index, Chunk { heap, physical, .. })| {
            let window = ranges.iter().find(|range| {
                range.physical.start <= physical.start && physical.end <= range.physical.end
            })?;
            let start = heap.allocate_first_fit(layout).ok()?;
            let physical = physical.start + (start.addr().get() - heap.bottom().addr()) as u64;
            Some(Self {
                start,
                len,
                bus_address: window.bus_start + (physical - window.physical.start),
                layout,
                chunk: index,
            })
        })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let guard = Guard::enter();
        // SAFETY: the block was allocated from this chunk's heap, with this layout.
        unsafe {
            CHUNKS.lock(&guard)[self.chunk]
                .heap
                .deallocate(self.start, self.layout)
        };
    }
}
