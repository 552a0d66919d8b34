//! Barriers between memory and devices, which the fences of `core::sync::atomic` do not cover.
//!
//! QEMU runs correctly without any of them. Each is also a barrier to the compiler.

use core::arch::asm;

/// Makes earlier stores visible to other cores and to devices before a later write to a register.
#[inline(always)]
pub fn before_device_write() {
    // SAFETY: a barrier changes no state.
    unsafe { asm!("dmb oshst", options(nostack, preserves_flags)) }
}

/// Keeps later accesses from being made before an earlier read of a register.
#[inline(always)]
pub fn after_device_read() {
    // SAFETY: a barrier changes no state.
    unsafe { asm!("dmb oshld", options(nostack, preserves_flags)) }
}

/// Keeps every earlier access before every later one. Only this orders a read after a write.
#[inline(always)]
pub fn order_all() {
    // SAFETY: a barrier changes no state.
    unsafe { asm!("dmb osh", options(nostack, preserves_flags)) }
}

/// Waits until every earlier access and cache operation has completed, throughout the system.
#[inline(always)]
pub fn complete_all() {
    // SAFETY: a barrier changes no state.
    unsafe { asm!("dsb sy", options(nostack, preserves_flags)) }
}

/// Wakes the cores that wait in `WFE`, once they can see every earlier store.
#[inline(always)]
pub fn send_event() {
    // SAFETY: a core in `WFE` has to tolerate being woken.
    unsafe { asm!("dsb sy", "sev", options(nostack, preserves_flags)) }
}
