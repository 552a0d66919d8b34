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
    semihosting(SYS_EXIT, &[APPLICATION_EXIT, status as u64]);
    halt()
}

/// The standard output of the debugger or emulator.
pub struct HostOutput(u64);

impl HostOutput {
    /// As for [`semihosting_exit`], one must be attached.
    pub fn open() -> Option<Self> {
        const SYS_OPEN: u64 = 0x01;
        const FOR_WRITING: u64 = 4;
        let name = c":tt";
        let arguments = [name.as_ptr() as u64, FOR_WRITING, name.count_bytes() as u64];
        Some(Self(semihosting(SYS_OPEN, &arguments))).filter(|opened| opened.0 != u64::MAX)
    }

    /// Writes `bytes`, which must be mapped: the host takes no stack fault.
    pub fn write(&self, mut bytes: &[u8]) {
        const SYS_WRITE: u64 = 0x05;
        while !bytes.is_empty() {
            let unwritten = semihosting(
                SYS_WRITE,
                &[self.0, bytes.as_ptr() as u64, bytes.len() as u64],
            );
            bytes = &bytes[bytes.len().saturating_sub(unwritten as usize)..];
        }
    }
}

fn semihosting(operation: u64, arguments: &[u64]) -> u64 {
    let result;
    // SAFETY: for the operations above, the host only reads memory.
    unsafe {
        asm!(
            "hlt #0xf000",
            inout("x0") operation => result,
            in("x1") arguments.as_ptr(),
            options(nostack, readonly),
        );
    }
    result
}
