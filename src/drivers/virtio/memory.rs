//! The card's DMA memory: one block for both virtqueues and every frame, so that no bounce buffers
//! are needed.

use core::ptr::NonNull;
use core::slice;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use virtio_drivers::{BufferDirection, Hal, PAGE_SIZE, PhysAddr};

use crate::platform::dma::{Allocator, Coherent};
use crate::sync::OnceLock;

/// A static because `Hal`'s methods have no `self`. That limits the driver to one card.
static BLOCK: OnceLock<Coherent> = OnceLock::new();
/// How many bytes of `BLOCK` have been handed out.
static USED: AtomicUsize = AtomicUsize::new(0);

pub struct Memory;

impl Memory {
    /// Allocates the block, which is never freed. It succeeds at most once.
    pub fn reserve(allocator: &Allocator, pages: usize) -> Result<(), &'static str> {
        let block = allocator.coherent(pages * PAGE_SIZE);
        let block = block.or(Err("there is no memory for its rings"))?;
        BLOCK.set(block).or(Err("it can be opened only once"))
    }

    /// The next zeroed pages of the block.
    pub fn take(pages: usize) -> Option<&'static mut [u8]> {
        let (block, len) = (BLOCK.get()?, pages.checked_mul(PAGE_SIZE)?);
        let advance = |used: usize| used.checked_add(len).filter(|&end| end <= block.size());
        let offset = USED.try_update(Relaxed, Relaxed, advance).ok()?;
        // SAFETY: the range lies within the block, which is zeroed and never freed. `USED` only
        // grows, so no byte is handed out twice.
        Some(unsafe { slice::from_raw_parts_mut(block.as_ptr().add(offset).as_ptr(), len) })
    }

    #[inline]
    fn bus_address(start: NonNull<u8>) -> PhysAddr {
        let block = BLOCK.wait();
        let offset = start.addr().get().wrapping_sub(block.as_ptr().addr().get());
        assert!(offset < block.size(), "the card cannot reach this buffer");
        block.bus_address() + offset as u64
    }
}

// SAFETY: `take` hands out zeroed, aligned pages, each only once. `share` accepts no others, and they
// are DMA-coherent, so sharing needs no copy or cache maintenance.
unsafe impl Hal for Memory {
    fn dma_alloc(pages: usize, _: BufferDirection) -> (PhysAddr, NonNull<u8>) {
        // virtio-drivers takes address 0 for failure.
        Self::take(pages).map_or((0, NonNull::dangling()), |bytes| {
            let start = NonNull::from_mut(bytes).cast();
            (Self::bus_address(start), start)
        })
    }

    unsafe fn dma_dealloc(_: PhysAddr, _: NonNull<u8>, _: usize) -> i32 {
        0
    }

    unsafe fn mmio_phys_to_virt(_: PhysAddr, _: usize) -> NonNull<u8> {
        unreachable!("only the PCI transport calls this")
    }

    #[inline]
    unsafe fn share(buffer: NonNull<[u8]>, _: BufferDirection) -> PhysAddr {
        Self::bus_address(buffer.cast())
    }

    #[inline]
    unsafe fn unshare(_: PhysAddr, _: NonNull<[u8]>, _: BufferDirection) {}
}
