//! Each core's system stack, G0, and running code on it.
//!
//! Goroutines run on SP_EL0. SP_EL1 is at the top of the system stack whenever one does, so
//! entering G0 takes only a change of the stack pointer's selection.

use core::arch::asm;
use core::mem::{ManuallyDrop, MaybeUninit};
use core::ops::Range;

use super::interrupts;
use super::paging::entry_span;

/// The start of the 2 MiB that hold every system stack, each above a guard.
pub const AREA: usize = 0xffff_ff80_0000_0000;
/// The size of one stack.
pub const SIZE: usize = 64 << 10;
/// The size of one stack and its guard.
pub const STRIDE: usize = 2 * SIZE;
/// How many stacks there is room for. The last stride stays empty, below the image.
pub const COUNT: usize = entry_span(2) / STRIDE - 1;

/// The addresses of the system stack of core `index`.
pub const fn bounds(index: usize) -> Range<usize> {
    let top = AREA + (index + 1) * STRIDE;
    top - SIZE..top
}

/// Runs `f` on this core's system stack with interrupts masked, from a goroutine or from G0: Go's
/// `systemstack`.
///
/// The caller's whole stack is mapped meanwhile, so `f` can use its locals without a fault.
///
/// # Safety
/// `f` does not switch goroutines.
#[inline(always)]
pub unsafe fn on_system_stack<F: FnOnce() -> R, R>(f: F) -> R {
    struct Call<F, R> {
        f: ManuallyDrop<F>,
        result: MaybeUninit<R>,
    }

    unsafe extern "C" fn run<F: FnOnce() -> R, R>(call: &mut Call<F, R>) {
        // SAFETY: `run` is called once for each `Call`.
        let f = unsafe { ManuallyDrop::take(&mut call.f) };
        call.result.write(f());
    }

    let mut call = Call {
        f: ManuallyDrop::new(f),
        result: MaybeUninit::<R>::uninit(),
    };
    let was_masked = interrupts::mask();
    // SAFETY: with interrupts masked nothing else uses this core's system stack below SP_EL1. The
    // callee preserves x20, and writes the result before it returns.
    let result = unsafe {
        asm!(
            // A stack is mapped from its top to the lowest address touched.
            "ldr xzr, [sp]",
            "mrs x20, spsel",
            "msr spsel, #1",
            "bl {run}",
            "msr spsel, x20",
            run = sym run::<F, R>,
            in("x0") &raw mut call,
            out("x20") _,
            clobber_abi("C"),
        );
        call.result.assume_init()
    };
    // SAFETY: pairs with the `mask` above.
    unsafe { interrupts::restore(was_masked) };
    result
}

/// Whether the calling code runs on a goroutine's stack.
#[inline(always)]
pub fn on_goroutine_stack() -> bool {
    let selection: usize;
    // SAFETY: reading the register has no effect.
    unsafe { asm!("mrs {}, spsel", out(reg) selection, options(nostack, preserves_flags)) }
    selection == 0
}

/// The stack pointer of the goroutine that entered G0 last. Only G0 may ask.
#[inline(always)]
pub fn goroutine_stack_pointer() -> usize {
    let pointer;
    // SAFETY: reading the register has no effect.
    unsafe { asm!("mrs {}, sp_el0", out(reg) pointer, options(nostack, preserves_flags)) }
    pointer
}
