//! Zeroing aligned blocks with unrolled 64-byte stores, for frames and the heap. `memset` must allow
//! for any length, and from intrinsics the compiler makes an addition for each store.

use core::arch::asm;

/// Stores 64 bytes for each `x`.
macro_rules! stores {
    () => { "" };
    (x $($more:tt)*) => { concat!("st1 {{v0.2d-v3.2d}}, [{start}], #64\n", stores!($($more)*)) };
}

/// Zeroes `len` bytes at `start`.
///
/// # Safety
///
/// The bytes must be writable, and `start` and `len` multiples of 16.
#[inline(always)]
pub unsafe fn zero(start: *mut u8, len: usize) {
    // SAFETY: the stores add up to `len` bytes.
    unsafe {
        asm!(
            "movi v0.2d, #0",
            "cmp {len}, #64",
            "b.lo 6f",
            "movi v1.2d, #0",
            "movi v2.2d, #0",
            "movi v3.2d, #0",
            "subs {len}, {len}, #512",
            "b.lo 3f",
            "2:",
            stores!(x x x x x x x x),
            "subs {len}, {len}, #512",
            "b.hs 2b",
            // The subtractions have left the low nine bits as they were.
            "3: tbz {len}, #8, 4f",
            stores!(x x x x),
            "4: tbz {len}, #7, 5f",
            stores!(x x),
            "5: tbz {len}, #6, 6f",
            stores!(x),
            "6: tbz {len}, #5, 7f",
            "stp q0, q0, [{start}], #32",
            "7: tbz {len}, #4, 8f",
            "str q0, [{start}]",
            "8:",
            start = inout(reg) start => _,
            len = inout(reg) len => _,
            out("v0") _, out("v1") _, out("v2") _, out("v3") _,
            options(nostack),
        );
    }
}
