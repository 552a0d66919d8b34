//! The core's random number generator (FEAT_RNG).

use core::arch::asm;

use aarch64_cpu::registers::{ID_AA64ISAR0_EL1, Readable};

/// 64 random bits, if the core has a generator and it has some ready.
pub fn word() -> Option<u64> {
    if ID_AA64ISAR0_EL1.read(ID_AA64ISAR0_EL1::RNDR) == 0 {
        return None;
    }
    let word: u64;
    // SAFETY: the register, RNDR, exists. Reading it changes only the flags.
    unsafe { asm!("mrs {}, s3_3_c2_c4_0", out(reg) word, options(nomem, nostack)) };
    // A failed read gives 0.
    Some(word).filter(|&word| word != 0)
}
