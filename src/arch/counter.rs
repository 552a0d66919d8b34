//! The generic timer: the virtual counter, and this core's virtual timer.

#![forbid(unsafe_code)]

use aarch64_cpu::asm::barrier::{SY, isb};
use aarch64_cpu::registers::{
    CNTFRQ_EL0, CNTV_CTL_EL0, CNTV_CVAL_EL0, CNTVCT_EL0, Readable, Writeable,
};

/// The counter, which all cores share.
#[inline(always)]
pub fn now() -> u64 {
    // Without the barrier the read may be hoisted above earlier instructions.
    isb(SY);
    CNTVCT_EL0.get()
}

/// Like [`now`], but the core may read it some instructions early or late.
#[inline(always)]
pub fn roughly_now() -> u64 {
    CNTVCT_EL0.get()
}

/// Counts per second.
#[inline(always)]
pub fn frequency() -> u64 {
    CNTFRQ_EL0.get() & u64::from(u32::MAX)
}

/// Turns this core's timer on or off.
#[inline]
pub fn enable_timer(on: bool) {
    CNTV_CTL_EL0.write(CNTV_CTL_EL0::ENABLE.val(on.into()));
    isb(SY);
}

/// Holds this core's timer interrupt raised whenever the counter is at or past `deadline`.
#[inline(always)]
pub fn set_timer(deadline: u64) {
    CNTV_CVAL_EL0.set(deadline);
    // The line is level-triggered, so it must have dropped before the interrupt is finished.
    isb(SY);
}
