//! Data cache maintenance, for memory shared with something that does not see the caches.
//!
//! QEMU has no caches, so no test notices a missing call.

use core::arch::asm;

use super::barrier;

/// The size in bytes of the smallest line in any data cache.
pub fn line_size() -> usize {
    let cache_type: usize;
    // SAFETY: reading an identification register has no effect.
    unsafe {
        asm!("mrs {}, ctr_el0", out(reg) cache_type, options(nomem, nostack, preserves_flags))
    }
    4 << (cache_type >> 16 & 0xf)
}

/// Writes the lines that hold `len` bytes from the virtual `address` to the point of coherency, and
/// drops them from every cache. Returns when that is done. The range must be mapped.
///
/// There is no plain clean, which early Cortex-A53s mishandle (errata 819472, 824069, 826319 and
/// 827319), and no plain invalidate, which would lose a neighbour's stores.
pub fn clean_invalidate(address: usize, len: usize) {
    let line_size = line_size();
    for line in (address & !(line_size - 1)..address + len).step_by(line_size) {
        // SAFETY: nothing is discarded, so the cores see the same contents as before.
        unsafe { asm!("dc civac, {}", in(reg) line, options(nostack, preserves_flags)) }
    }
    barrier::complete_all();
}
