//! Physically contiguous memory, for devices.

use core::mem::MaybeUninit;
use core::ops::Range;
use core::slice;

use super::kernel_map::{BLOCK, entry_for};
use super::lock::with_space;
use crate::arch::{cache, mmu, paging};
use crate::vm::PAGE;
use crate::vm::frame::linear;
use crate::vm::relaxed::RelaxedAccess;
use crate::vm::space::AllocPriority;

/// Whether the cores cache a range of RAM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caching {
    WriteBack,
    Off,
}

/// Permanently takes at least `len` bytes out of the pool, from the physical addresses `within`.
/// Returns their virtual and physical addresses.
pub fn take_contiguous(
    len: usize,
    within: &Range<u64>,
    caching: Caching,
) -> Option<(&'static mut [MaybeUninit<u8>], Range<u64>)> {
    let unit = match caching {
        Caching::WriteBack => PAGE,
        Caching::Off => BLOCK,
    };
    let len = len.checked_next_multiple_of(unit)?;
    let start = with_space(|space| {
        let spare = space
            .free_frames()
            .saturating_sub(AllocPriority::Program.reserve());
        (len / PAGE <= spare)
            .then(|| space.pool.alloc_contiguous(len as u64, unit as u64, within))?
    })?;
    let address = linear(start).addr().get();
    if caching == Caching::Off {
        (address..address + len).step_by(BLOCK).for_each(uncache);
        // After the remapping, since until then a core could fetch these lines again.
        cache::clean_invalidate(address, len);
    }
    // SAFETY: the run is in the linear map, and has left the pool for good, so nothing else uses it.
    let memory = unsafe { slice::from_raw_parts_mut(linear(start).cast().as_ptr(), len) };
    Some((memory, start..start + len as u64))
}

/// Changes the type of a block in the linear map itself, since a cached alias would be incoherent.
fn uncache(address: usize) {
    with_space(|space| {
        let entry = entry_for(&mut space.pool, address, 2).expect("the block is mapped");
        let block = entry.get();
        assert!(block & paging::TABLE_OR_PAGE == paging::VALID);
        // Break before make.
        entry.set(0);
        mmu::invalidate_all();
        entry.set(block | paging::TYPE_UNCACHED);
        mmu::publish_entries();
    });
}
