//! Zeroing with 64-byte stores. The target's `memset` stores eight bytes at a time.

use core::arch::aarch64::{uint8x16x4_t, vdupq_n_u8, vst1q_u8_x4};

/// Zeroes `len` bytes at `start`.
///
/// # Safety
///
/// The bytes must be writable, and `start` and `len` multiples of 16.
#[inline(always)]
pub unsafe fn zero(mut start: *mut u8, len: usize) {
    // SAFETY: the stores add up to `len` bytes, and every AArch64 core has the vector unit.
    unsafe {
        let zeros = vdupq_n_u8(0);
        let mut store = |lines: usize| {
            for _ in 0..lines {
                vst1q_u8_x4(start, uint8x16x4_t(zeros, zeros, zeros, zeros));
                start = start.add(64);
            }
        };
        for _ in 0..len / 512 {
            store(8);
        }
        for lines in [4, 2, 1] {
            if len & (lines * 64) != 0 {
                store(lines);
            }
        }
        if len & 32 != 0 {
            start.cast::<[u128; 2]>().write([0; 2]);
            start = start.add(32);
        }
        if len & 16 != 0 {
            start.cast::<u128>().write(0);
        }
    }
}
