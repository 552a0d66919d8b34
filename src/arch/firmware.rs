//! Calls to whatever lies beneath the kernel: a hypervisor, a secure monitor or a debugger.

use core::arch::asm;

use aarch64_cpu::registers::{MPIDR_EL1, Readable};
pub use smccc::{Hvc, Smc};

/// The calling core's `MPIDR_EL1`, by which firmware and interrupt controllers know it.
#[inline(always)]
pub fn mpidr() -> u64 {
    MPIDR_EL1.get()
}

/// Stops the calling core for good.
pub fn halt() -> ! {
    // SAFETY: nothing runs on this core again.
    unsafe {
        asm!(
            "msr daifset, #0xf",
            "2: wfi",
            "b 2b",
            options(noreturn, nostack)
        )
    }
}

/// Ends the emulator or debugging session with `status`.
///
/// Without one attached the instruction is undefined, so call this only when the boot arguments
/// ask for semihosting.
pub fn semihosting_exit(status: i32) -> ! {
    const SYS_EXIT: u64 = 0x18;
    const APPLICATION_EXIT: u64 = 0x2_0026;
    let arguments = [APPLICATION_EXIT, status as u64];
    // SAFETY: the host only reads the two words.
    unsafe {
        asm!(
            "hlt #0xf000",
            inout("x0") SYS_EXIT => _,
            in("x1") &arguments,
            options(nostack, readonly),
        );
    }
    halt()
}
