//! `memcpy`, through which every large value moves.
//!
//! This target forbids unaligned access, so its own takes over two instructions a byte when source and
//! destination are out of step, as an array of bytes inside an `Option` is. `ld1` and `st1` of bytes
//! need no alignment. It is assembly because the optimiser may drop or rewrite a function that is
//! only called by code it has yet to generate.

core::arch::global_asm!(
    ".pushsection .text.memcpy, \"ax\"",
    ".global memcpy",
    ".type memcpy, %function",
    ".balign 16",
    "memcpy:",
    "   mov     x3, x0",
    "   cmp     x2, #64",
    "   b.lo    2f",
    "   lsr     x4, x2, #6",
    "1: ld1     {{v0.16b-v3.16b}}, [x1], #64",
    "   subs    x4, x4, #1",
    "   st1     {{v0.16b-v3.16b}}, [x3], #64",
    "   b.ne    1b",
    "2: tbz     x2, #5, 3f",
    "   ld1     {{v0.16b, v1.16b}}, [x1], #32",
    "   st1     {{v0.16b, v1.16b}}, [x3], #32",
    "3: tbz     x2, #4, 4f",
    "   ld1     {{v0.16b}}, [x1], #16",
    "   st1     {{v0.16b}}, [x3], #16",
    "4: tbz     x2, #3, 5f",
    "   ld1     {{v0.8b}}, [x1], #8",
    "   st1     {{v0.8b}}, [x3], #8",
    "5: ands    x2, x2, #7",
    "   b.eq    7f",
    "6: ldrb    w4, [x1], #1",
    "   subs    x2, x2, #1",
    "   strb    w4, [x3], #1",
    "   b.ne    6b",
    "7: ret",
    ".size memcpy, . - memcpy",
    ".popsection",
);
