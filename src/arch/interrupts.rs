//! Masking interrupts on this core, and waiting for one.
//!
//! Written as assembly rather than with `aarch64-cpu`, whose accessors are `nomem`: masking
//! must also stop the compiler from moving memory accesses across it.

use core::arch::asm;

/// The I bit, at the same place in DAIF and SPSR.
pub(super) const IRQ_MASK: u64 = 1 << 7;

/// Masks interrupts, and returns whether they were masked already.
#[inline(always)]
pub fn mask() -> bool {
    let daif: u64;
    // SAFETY: masking only delays handlers.
    unsafe {
        asm!("mrs {}, daif", "msr daifset, #2", out(reg) daif, options(nostack, preserves_flags));
    }
    daif & IRQ_MASK != 0
}

#[inline(always)]
pub fn are_masked() -> bool {
    use aarch64_cpu::registers::{DAIF, Readable};
    DAIF.get() & IRQ_MASK != 0
}

/// Unmasks interrupts.
///
/// # Safety
/// The caller runs on a goroutine's stack, and nothing that is still running relies on the mask.
#[inline(always)]
pub unsafe fn unmask() {
    // SAFETY: the caller's promise.
    unsafe { asm!("msr daifclr, #2", options(nostack, preserves_flags)) }
}

/// Undoes a [`mask`].
///
/// # Safety
/// `was_masked` is the result of the innermost `mask` that has not been undone.
#[inline(always)]
pub unsafe fn restore(was_masked: bool) {
    if !was_masked {
        // SAFETY: interrupts were unmasked before the matching `mask`.
        unsafe { unmask() }
    }
}

/// Runs `f` with interrupts masked.
#[inline(always)]
pub fn with_masked<R>(f: impl FnOnce() -> R) -> R {
    let was_masked = mask();
    let result = f();
    // SAFETY: pairs with the `mask` above.
    unsafe { restore(was_masked) };
    result
}

/// Whether an interrupt is pending behind the mask.
#[inline(always)]
pub fn is_pending() -> bool {
    let status: u64;
    // SAFETY: reads a register.
    unsafe { asm!("mrs {}, isr_el1", out(reg) status, options(nostack, preserves_flags)) };
    status & IRQ_MASK != 0
}

/// Sleeps until an interrupt is pending, masked or not.
#[inline]
pub fn wait() {
    // SAFETY: both instructions only wait.
    unsafe { asm!("dsb sy", "wfi", options(nostack, preserves_flags)) }
}

/// Tells the core that this is a spin loop. An emulator that runs cores in turn moves to the next
/// on `yield`, but not on the `isb` of `core::hint::spin_loop`.
#[inline(always)]
pub fn cpu_relax() {
    // SAFETY: a hint.
    unsafe { asm!("yield", options(nostack, preserves_flags)) }
}
