//! The card's memory: one block for both rings and every frame, so that nothing is bounced.

use core::ptr::NonNull;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use virtio_drivers::{BufferDirection, Hal, PAGE_SIZE, PhysAddr};

use crate::platform::dma::{Allocator, Coherent};
use crate::sync::OnceLock;

/// `Hal` has no `self`, so there can be one card.
static BLOCK: OnceLock<Coherent> = OnceLock::new();
static USED: AtomicUsize = AtomicUsize::new(0);

pub struct Memory;

impl Memory {
    /// Sets `pages` aside for good.
    pub fn reserve(allocator: &Allocator, pages: usize) -> Option<()> {
        BLOCK.set(allocator.coherent(pages * PAGE_SIZE).ok()?).ok()
    }

    /// Zeroed pages that nothing else has had.
    pub fn take(pages: usize) -> Option<NonNull<u8>> {
        let (block, len) = (BLOCK.get()?, pages * PAGE_SIZE);
        let offset = USED.fetch_add(len, Relaxed);
        // SAFETY: the offset lies within the block.
        (offset + len <= block.size()).then(|| unsafe { block.as_ptr().add(offset) })
    }

    #[inline]
    fn bus_address(start: NonNull<u8>) -> PhysAddr {
        let block = BLOCK.wait();
        let offset = start.addr().get().wrapping_sub(block.as_ptr().addr().get());
        assert!(offset < block.size(), "the card cannot reach this buffer");
        block.bus_address() + offset as u64
    }
}

// SAFETY: `take` gives zeroed, aligned pages once each. Only they are shared, and the cores and the
// card always agree on them.
unsafe impl Hal for Memory {
    fn dma_alloc(pages: usize, _: BufferDirection) -> (PhysAddr, NonNull<u8>) {
        let with_address = |start| (Self::bus_address(start), start);
        Self::take(pages).map_or((0, NonNull::dangling()), with_address)
    }

    unsafe fn dma_dealloc(_: PhysAddr, _: NonNull<u8>, _: usize) -> i32 {
        0
    }

    unsafe fn mmio_phys_to_virt(_: PhysAddr, _: usize) -> NonNull<u8> {
        unreachable!("only the PCI transport asks")
    }

    #[inline]
    unsafe fn share(buffer: NonNull<[u8]>, _: BufferDirection) -> PhysAddr {
        Self::bus_address(buffer.cast())
    }

    #[inline]
    unsafe fn unshare(_: PhysAddr, _: NonNull<[u8]>, _: BufferDirection) {}
}
