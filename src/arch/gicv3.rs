//! The calling core's interface to a GICv3, which is made of system registers.

use core::arch::asm;

/// Lets group 1 interrupts more urgent than `priority_mask` through to this core. Returns false if
/// a higher exception level does not allow the interface to be used.
pub fn enable(priority_mask: u32) -> bool {
    let granted: u64;
    // SAFETY: these registers govern only the delivery of interrupts, which PSTATE still masks.
    unsafe {
        asm!(
            "mrs {0}, icc_sre_el1",
            "orr {0}, {0}, #1",
            "msr icc_sre_el1, {0}",
            "isb",
            "mrs {0}, icc_sre_el1",
            "tbz {0}, #0, 2f",
            "msr icc_pmr_el1, {1}",
            "msr icc_bpr1_el1, xzr",
            // One write both drops the priority and deactivates.
            "msr icc_ctlr_el1, xzr",
            // The loader may have left an interrupt active.
            "msr icc_ap1r0_el1, xzr",
            "isb",
            "msr icc_igrpen1_el1, {2}",
            "isb",
            "2:",
            out(reg) granted,
            in(reg) u64::from(priority_mask),
            in(reg) 1u64,
            options(nostack, preserves_flags),
        );
    }
    granted & 1 != 0
}

/// Takes the most urgent pending interrupt and returns its number.
#[inline(always)]
pub fn acknowledge() -> u32 {
    let id: u64;
    // SAFETY: this changes only the controller's state. The DSB keeps the handler's accesses from
    // being made before the acknowledgement.
    unsafe {
        asm!("mrs {}, icc_iar1_el1", "dsb sy", out(reg) id, options(nostack, preserves_flags))
    }
    id as u32
}

/// Ends the interrupt that [`acknowledge`] returned.
#[inline(always)]
pub fn end_of_interrupt(id: u32) {
    // SAFETY: this changes only the controller's state.
    unsafe {
        asm!("msr icc_eoir1_el1, {}", "isb", in(reg) u64::from(id), options(nostack, preserves_flags));
    }
}

/// Sends the software-generated interrupt that `request` describes, after every earlier store.
#[inline(always)]
pub fn generate_interrupt(request: u64) {
    // SAFETY: this only interrupts. A DMB would not order stores before a system register write.
    unsafe {
        asm!(
            "dsb ishst",
            "msr icc_sgi1r_el1, {}",
            "isb",
            in(reg) request,
            options(nostack, preserves_flags),
        );
    }
}
