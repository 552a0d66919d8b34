//! The least that runs Rust on one core of QEMU's `virt` machine, with the MMU off.

use core::arch::{asm, global_asm};
use core::fmt::{self, Write};

const PL011_DATA: *mut u8 = 0x0900_0000 as _;
const PSCI_SYSTEM_OFF: u64 = 0x8400_0008;
const CPACR_FP_ENABLED: u64 = 0b11 << 20;
/// 128 MiB into RAM, far above the program.
const STACK_TOP: u64 = 0x4800_0000;

// QEMU's ELF loader has already zeroed .bss.
global_asm!(
    ".global _start",
    "_start:",
    "    mov x0, {stack}",
    "    mov sp, x0",
    "    mov x0, {cpacr}",
    "    msr cpacr_el1, x0",
    "    isb",
    "    b {main}",
    stack = const STACK_TOP,
    cpacr = const CPACR_FP_ENABLED,
    main = sym crate::main,
);

pub fn nanoseconds() -> usize {
    let (count, frequency): (u64, u64);
    // SAFETY: reading the counter and its frequency changes nothing.
    unsafe {
        asm!("isb", "mrs {}, cntvct_el0", out(reg) count);
        asm!("mrs {}, cntfrq_el0", out(reg) frequency);
    }
    (u128::from(count) * 1_000_000_000 / u128::from(frequency)) as usize
}

pub fn print_line(text: fmt::Arguments) {
    struct Console;
    impl Write for Console {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            // SAFETY: the UART is at this address, and QEMU's never has a full FIFO.
            let put = |byte| unsafe { PL011_DATA.write_volatile(byte) };
            text.bytes().for_each(put);
            Ok(())
        }
    }
    _ = writeln!(Console, "{text}");
}

pub fn power_off() -> ! {
    // SAFETY: the machine stops at this call.
    unsafe { asm!("hvc #0", in("x0") PSCI_SYSTEM_OFF, options(noreturn)) }
}

#[panic_handler]
fn panic(panic: &core::panic::PanicInfo) -> ! {
    print_line(format_args!("{panic}"));
    power_off()
}

struct OneCore;
critical_section::set_impl!(OneCore);

// SAFETY: with one core, nothing else runs while interrupts are masked.
unsafe impl critical_section::Impl for OneCore {
    unsafe fn acquire() -> u64 {
        let masks;
        // SAFETY: masking interrupts is always allowed.
        unsafe { asm!("mrs {}, daif", "msr daifset, #2", out(reg) masks) };
        masks
    }

    unsafe fn release(masks: u64) {
        // SAFETY: the caller passes what the matching `acquire` returned.
        unsafe { asm!("msr daif, {}", in(reg) masks) };
    }
}
