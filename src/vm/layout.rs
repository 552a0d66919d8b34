//! The layout of the virtual address space. The system stacks and the image lie above all of this.

#![forbid(unsafe_code)]

use core::ops::Range;

use super::hardware::paging::entry_span;

const TIB: usize = 1 << 40;

/// All usable RAM, at this offset from its physical address.
pub const LINEAR: Range<usize> = 0xffff_0000_0000_0000..0xffff_0000_0000_0000 + 4 * TIB;
/// An array with a record for each frame, mapped only where there is RAM.
pub const FRAME_INFO: usize = LINEAR.end;
/// Likewise, with a record for each 2 MiB.
#[cfg(not(test))]
pub const BLOCK_INFO: usize = FRAME_INFO + TIB / 64;
/// The device tree and device registers, in the order in which they were asked for.
pub const DEVICES: Range<usize> = FRAME_INFO + TIB..LINEAR.start + 8 * TIB;
/// Heap blocks larger than a page.
pub const REGIONS: Range<usize> = DEVICES.end..LINEAR.start + 24 * TIB;
/// Goroutine stacks.
pub const STACKS: Range<usize> = REGIONS.end..0usize.wrapping_sub(entry_span(0));
