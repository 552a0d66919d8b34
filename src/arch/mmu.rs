//! The instructions that go with changing and inspecting translation tables.
//!
//! QEMU has no table walk cache and never fills its TLB ahead of need, so it forgives a missing
//! barrier here. Silicon does not.

use core::arch::asm;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use aarch64_cpu::registers::{MIDR_EL1, Readable};

use super::interrupts;
use super::paging::{self, ENTRIES, PAGE};

/// Whether some core may still be using a translation after a broadcast invalidation of it has
/// completed (Cortex-A55 erratum 2441007, Cortex-A76 erratum 4193800, and their like).
static REPEAT_INVALIDATION: AtomicBool = AtomicBool::new(false);

/// The table at the root of the upper half of the address space. Nothing is mapped in the lower.
///
/// # Safety
/// The caller answers for every mapping that is changed through it.
#[inline(always)]
pub unsafe fn root_table() -> &'static [AtomicU64; ENTRIES] {
    unsafe extern "C" {
        safe static __gobare_boot_tables: [AtomicU64; ENTRIES];
    }
    &__gobare_boot_tables
}

/// Runs once on each core, before any other Rust code.
pub(super) extern "C" fn detect_errata() {
    const ARM: u64 = 0x41;
    /// Cortex-A53, A57 and A72. Any other core is assumed to need the workaround.
    const UNAFFECTED: [u64; 3] = [0xd03, 0xd07, 0xd08];
    if MIDR_EL1.read(MIDR_EL1::Implementer) != ARM
        || !UNAFFECTED.contains(&MIDR_EL1.read(MIDR_EL1::PartNum))
    {
        REPEAT_INVALIDATION.store(true, Ordering::SeqCst);
    }
}

/// Makes entries that have gone from invalid to valid usable by the next instruction.
#[inline(always)]
pub fn publish_entries() {
    // SAFETY: barriers change no state.
    unsafe { asm!("dsb ishst", "isb", options(nostack, preserves_flags)) }
}

/// Returns once no core holds or uses a translation or table that has been removed.
pub fn invalidate_all() {
    // SAFETY: dropping cached translations changes nothing that the tables say.
    unsafe {
        asm!(
            "dsb ishst",
            "tlbi vmalle1is",
            "dsb ish",
            options(nostack, preserves_flags)
        );
        if REPEAT_INVALIDATION.load(Ordering::Relaxed) {
            asm!(
                "tlbi vale1is, xzr",
                "dsb ish",
                options(nostack, preserves_flags)
            );
        }
        asm!("isb", options(nostack, preserves_flags));
    }
}

/// The physical address behind `address`, if ordinary memory is mapped there. Never faults.
pub fn physical_address(address: usize) -> Option<u64> {
    const FAULT: u64 = 1;
    /// Both bits are clear in the type of device memory, and of no other that is in use.
    const NOT_DEVICE: u64 = 0b11 << 62;
    let result: u64;
    // A handler could overwrite the result register.
    let was_masked = interrupts::mask();
    // SAFETY: a translation changes only PAR_EL1.
    unsafe {
        asm!(
            "at s1e1r, {0}",
            "isb",
            "mrs {0}, par_el1",
            inout(reg) address as u64 => result,
            options(nostack, preserves_flags),
        );
    }
    // SAFETY: pairs with the `mask` above.
    unsafe { interrupts::restore(was_masked) };
    (result & FAULT == 0 && result & NOT_DEVICE != 0)
        .then_some(result & paging::ADDRESS | (address % PAGE) as u64)
}
