//! Memory that devices read and write by themselves.
//!
//! Stacks, statics and the heap are neither contiguous nor always mapped, so only these types have
//! a bus address. [`Coherent`] memory is shared with the device all the time, as a ring of
//! descriptors is. A [`Buffer`] belongs to one side at a time, and is always cached.
//!
//! ```
//! # #![no_std]
//! # #![no_main]
//! use gobare::platform::{self, dma};
//!
//! # #[gobare::main]
//! # fn main() {
//! let memory = dma::Allocator::for_device(platform::find_device("virtio,mmio").unwrap()).unwrap();
//! let mut ring = memory.coherent(4096).unwrap();
//! let mut packet = memory.buffer(1500).unwrap();
//! packet[..5].copy_from_slice(b"hello");
//!
//! let packet = packet.lend();
//! ring.write::<u64>(0, packet.bus_address());
//! // Tell the device, and wait for its interrupt.
//! let packet = packet.reclaim();
//! assert!(packet.starts_with(b"hello"));
//! # }
//! ```

mod pool;

use alloc::vec::Vec;
use core::fmt;
use core::mem::ManuallyDrop;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use pool::Block;

use crate::arch::{barrier, cache};
use crate::machine::{self, DmaRange, Node};
use crate::vm::Caching;

/// Allocates memory that one device can reach, and translates its addresses to bus addresses.
///
/// The memory is zeroed, and aligned to its size rounded up to a power of two, at most 4096. It comes
/// from the lowest free addresses, and goes back to the heap and the stacks when it is dropped.
/// Finding it takes a search, so a driver should reuse its buffers.
#[derive(Clone, Debug)]
pub struct Allocator {
    ranges: Vec<DmaRange>,
    coherent: bool,
}

/// There is not this much contiguous memory within the device's reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AllocError(usize);

impl fmt::Display for AllocError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "no {} contiguous bytes are free within the device's reach",
            self.0
        )
    }
}

impl core::error::Error for AllocError {}

impl Allocator {
    /// Follows the `dma-ranges` and `dma-coherent` of the node and of the buses above it.
    pub fn for_device(node: Node<'static>) -> Result<Self, machine::Error<'static>> {
        Ok(Self::new(node.dma_ranges()?, node.is_dma_coherent()))
    }

    /// For a device that the tree does not describe, or that can address less than its bus can.
    /// `coherent` says whether it snoops the cores' caches.
    pub fn new(ranges: impl IntoIterator<Item = DmaRange>, coherent: bool) -> Self {
        let mut ranges = Vec::from_iter(ranges);
        ranges.sort_by_key(|range| range.physical.start);
        Self { ranges, coherent }
    }

    /// `len` bytes that need no cache maintenance, like Linux's `dma_alloc_coherent`. They are
    /// uncached unless the device snoops the caches.
    pub fn coherent(&self, len: usize) -> Result<Coherent, AllocError> {
        let caching = if self.coherent {
            Caching::WriteBack
        } else {
            Caching::Off
        };
        self.block(len, caching).map(Coherent)
    }

    /// `len` bytes that the cores and the device own in turn, like Linux's streaming DMA.
    pub fn buffer(&self, len: usize) -> Result<Buffer, AllocError> {
        let (block, coherent) = (self.block(len, Caching::WriteBack)?, self.coherent);
        Ok(Buffer { block, coherent })
    }

    fn block(&self, len: usize, caching: Caching) -> Result<Block, AllocError> {
        Block::new(len, &self.ranges, caching).ok_or(AllocError(len))
    }
}

/// Memory that the device may use at any time. Stop the device before dropping it.
///
/// Its reads and writes keep their order, among themselves and with accesses to registers.
#[derive(Debug)]
pub struct Coherent(Block);

impl Coherent {
    /// The address of the first byte, as the device sees it.
    pub fn bus_address(&self) -> u64 {
        self.0.bus_address
    }

    /// The first byte, for a driver that does its own volatile accesses and barriers.
    pub fn as_ptr(&self) -> NonNull<u8> {
        self.0.start
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.0.len
    }

    /// Reads the number at a byte offset.
    ///
    /// # Panics
    /// If that is misaligned or out of bounds.
    #[inline]
    #[track_caller]
    pub fn read<T: Word>(&self, offset: usize) -> T {
        let word = self.at::<T>(offset);
        // SAFETY: `at` has checked the bounds and alignment, and any bit pattern is a `Word`.
        with_barriers(|| unsafe { word.read_volatile() })
    }

    /// Writes a number at a byte offset.
    ///
    /// # Panics
    /// If that is misaligned or out of bounds.
    #[inline]
    #[track_caller]
    pub fn write<T: Word>(&mut self, offset: usize, value: T) {
        let word = self.at::<T>(offset);
        // SAFETY: `at` has checked the bounds and alignment, and the borrow is exclusive.
        with_barriers(|| unsafe { word.write_volatile(value) });
    }

    #[inline]
    #[track_caller]
    fn at<T: Word>(&self, offset: usize) -> *mut T {
        let (size, len) = (size_of::<T>(), self.0.len);
        assert!(
            offset.is_multiple_of(size) && len.saturating_sub(offset) >= size,
            "no aligned {size} bytes at offset {offset} of {len}"
        );
        self.0.start.as_ptr().wrapping_add(offset).cast()
    }
}

/// Puts a full barrier on each side of `access`. Register accesses have no barriers of their own, and
/// one may come before or after it.
#[inline(always)]
fn with_barriers<T>(access: impl FnOnce() -> T) -> T {
    barrier::order_all();
    let outcome = access();
    barrier::order_all();
    outcome
}

/// `u8`, `u16`, `u32` or `u64`: what a core reads or writes in one access.
pub trait Word: Copy + sealed::Sealed {}

impl<T: Copy + sealed::Sealed> Word for T {}

mod sealed {
    pub trait Sealed {}

    impl Sealed for u8 {}
    impl Sealed for u16 {}
    impl Sealed for u32 {}
    impl Sealed for u64 {}
}

/// Bytes that the cores own, until they are [lent](Self::lend) to the device.
#[derive(Debug)]
pub struct Buffer {
    block: Block,
    coherent: bool,
}

impl Buffer {
    /// Hands the bytes to the device, which sees all that has been written.
    #[inline]
    pub fn lend(self) -> Lent {
        self.flush_caches();
        barrier::before_device_write();
        Lent(ManuallyDrop::new(self))
    }

    #[inline]
    fn flush_caches(&self) {
        if !self.coherent {
            cache::clean_invalidate(self.block.start.addr().get(), self.block.len);
        }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised, and the device may access them only through a `Lent`.
        unsafe { NonNull::slice_from_raw_parts(self.block.start, self.block.len).as_ref() }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and the borrow is exclusive.
        unsafe { NonNull::slice_from_raw_parts(self.block.start, self.block.len).as_mut() }
    }
}

/// A [`Buffer`] that the device owns. If it is dropped its memory is never used again, since the
/// device may still write there.
#[derive(Debug)]
#[must_use = "only `reclaim` gets the memory back"]
pub struct Lent(ManuallyDrop<Buffer>);

impl Lent {
    /// The address of the first byte, as the device sees it.
    #[inline]
    pub fn bus_address(&self) -> u64 {
        self.0.block.bus_address
    }

    /// The size in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.block.len
    }

    /// Takes the bytes back, with all that the device wrote, once it has signalled completion.
    #[inline]
    pub fn reclaim(self) -> Buffer {
        if self.0.coherent {
            barrier::after_device_read();
        } else {
            // A core may have prefetched stale lines while the device was writing.
            barrier::complete_all();
            self.0.flush_caches();
        }
        ManuallyDrop::into_inner(self.0)
    }
}
