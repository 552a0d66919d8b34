//! Masking interrupts in hardware, unlike the guard, and the `critical-section` implementation.

use core::sync::atomic::{AtomicUsize, Ordering::*};

use critical_section::RawRestoreState;

use super::{Guard, core_index, relax};
use crate::arch::interrupts;

/// Runs `f` with interrupts masked on this core. Other cores go on: to exclude them too, use the
/// `critical-section` crate. `f` may allocate, print and wake goroutines, but blocking is fatal.
#[inline]
pub fn without_interrupts<T>(f: impl FnOnce() -> T) -> T {
    let _guard = Guard::enter_critical();
    interrupts::with_masked(f)
}

/// The core that is inside the critical section.
static OWNER: AtomicUsize = AtomicUsize::new(NOBODY);
const NOBODY: usize = usize::MAX;
/// What the outermost entry must put back. Only the owner touches it.
static mut OUTERMOST: Option<(Guard, bool)> = None;

struct AllCores;
critical_section::set_impl!(AllCores);

// SAFETY: the mask excludes this core's handlers and goroutines, and `OWNER` the other cores, with
// acquire and release ordering. Only the outermost entry and exit change either.
unsafe impl critical_section::Impl for AllCores {
    unsafe fn acquire() -> RawRestoreState {
        loop {
            let guard = Guard::enter_critical();
            let core = core_index();
            match OWNER.compare_exchange(NOBODY, core, Acquire, Relaxed) {
                Ok(_) => {
                    // SAFETY: this core is the owner.
                    unsafe { (&raw mut OUTERMOST).write(Some((guard, interrupts::mask()))) };
                    return true;
                }
                Err(owner) if owner == core => return false,
                // Wait unguarded, so that another core's long section delays no interrupt here.
                Err(_) => drop(guard),
            }
            relax();
        }
    }

    unsafe fn release(outermost: RawRestoreState) {
        if !outermost {
            return;
        }
        // SAFETY: this core is the owner.
        if let Some((guard, was_masked)) = unsafe { (&raw mut OUTERMOST).replace(None) } {
            OWNER.store(NOBODY, Release);
            // SAFETY: pairs with the `mask` of the outermost entry.
            unsafe { interrupts::restore(was_masked) };
            drop(guard);
        }
    }
}
