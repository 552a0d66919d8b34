//! Physically contiguous memory, for devices.

use core::ops::Range;
use core::ptr::NonNull;

use super::kernel_map::{BLOCK, entry_for};
use super::lock::with_space;
use crate::arch::{cache, mmu, paging};
use crate::vm::PAGE;
use crate::vm::contiguous::FrameRun;
use crate::vm::frame::linear;
use crate::vm::relaxed::RelaxedAccess;

/// Whether the cores cache a range of RAM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caching {
    WriteBack,
    Off,
}

impl Caching {
    /// The size and alignment that such memory comes in multiples of.
    pub const fn granule(self) -> usize {
        match self {
            Self::WriteBack => PAGE,
            Self::Off => BLOCK,
        }
    }
}

/// Contiguous bytes with arbitrary contents. They go back to the pool when this is dropped.
#[derive(Debug)]
pub struct DeviceMemory {
    frames: FrameRun,
    caching: Caching,
}

impl DeviceMemory {
    /// At least `len` bytes, at the lowest physical addresses `within` that are free.
    pub fn new(len: usize, within: &Range<u64>, caching: Caching) -> Option<Self> {
        let len = len.max(1).checked_next_multiple_of(caching.granule())?;
        let frames = FrameRun::new(len, caching.granule(), within)?;
        let memory = Self { frames, caching };
        if caching == Caching::Off {
            memory.remap(paging::TYPE_UNCACHED);
            // After the remapping, since until then a core could fetch these lines again.
            cache::clean_invalidate(memory.start().addr().get(), len);
        }
        Some(memory)
    }

    pub fn start(&self) -> NonNull<u8> {
        linear(self.physical().start)
    }

    pub fn physical(&self) -> Range<u64> {
        self.frames.physical()
    }

    /// Changes the type of its blocks in the linear map itself, since a cached alias would be
    /// incoherent.
    fn remap(&self, memory_type: u64) {
        for physical in self.physical().step_by(BLOCK) {
            let address = linear(physical).addr().get();
            with_space(|space| {
                let entry = entry_for(&mut space.pool, address, 2).expect("the block is mapped");
                let block = entry.get();
                assert!(block & paging::TABLE_OR_PAGE == paging::VALID);
                // Break before make.
                entry.set(0);
                mmu::invalidate_all();
                entry.set(block & !paging::TYPE_UNCACHED | memory_type);
                mmu::publish_entries();
            });
        }
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        if self.caching == Caching::Off {
            self.remap(paging::TYPE_WRITE_BACK);
        }
    }
}
