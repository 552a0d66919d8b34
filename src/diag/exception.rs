//! CPU exceptions: a stack's need for a page is served, and anything else is fatal.

use core::fmt;

use super::report::{crash, out_of_memory};
use crate::arch::vectors::{self, Frame, Trap};
use crate::cpu::Guard;
use crate::vm::{self, Fault};

/// The exception syndrome register.
#[derive(Clone, Copy)]
struct Syndrome(u64);

impl Syndrome {
    const INSTRUCTION_ABORT: u64 = 0x21;
    const DATA_ABORT: u64 = 0x25;

    fn class(self) -> u64 {
        self.0 >> 26 & 0x3f
    }

    /// Of an abort.
    fn status(self) -> u64 {
        self.0 & 0x3f
    }

    fn is_unmapped_data(self) -> bool {
        self.class() == Self::DATA_ABORT && matches!(self.status(), 0x04..=0x07)
    }
}

/// A syndrome and its fault address, in words.
struct Decoded(Syndrome, usize);

impl fmt::Display for Decoded {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self(syndrome, address) = *self;
        let access = match syndrome.class() {
            Syndrome::DATA_ABORT if syndrome.0 & 1 << 6 != 0 => "data abort writing",
            Syndrome::DATA_ABORT => "data abort reading",
            Syndrome::INSTRUCTION_ABORT => "instruction abort fetching",
            0x00 => return f.write_str("undefined instruction"),
            0x15 => return f.write_str("supervisor call"),
            0x18 => return f.write_str("trapped access to a system register"),
            0x22 => return write!(f, "misaligned program counter {address:#x}"),
            0x26 => return f.write_str("misaligned stack pointer"),
            0x2c => return f.write_str("floating-point exception"),
            0x2f => return f.write_str("system error (SError)"),
            0x3c => return f.write_str("breakpoint instruction"),
            class => return write!(f, "exception of class {class:#x}"),
        };
        let cause = match syndrome.status() {
            0x00..=0x03 => "address size fault",
            0x04..=0x07 => "translation fault",
            0x08..=0x0b => "access flag fault",
            0x0c..=0x0f => "permission fault",
            0x10..=0x1f => "external abort",
            0x21 => "alignment fault",
            0x30 => "TLB conflict",
            0x35 => "unsupported atomic access",
            _ => "unknown fault",
        };
        write!(f, "{access} address {address:#x}: {cause}")
    }
}

#[inline(always)]
pub fn serve(frame: &Frame, trap: Trap) {
    let (syndrome, address) = vectors::syndrome();
    let syndrome = Syndrome(syndrome);
    // The fault may have come just after the goroutine dropped its guard, with the core still marked.
    let guard = Guard::enter();
    let served = if trap == Trap::Synchronous && syndrome.is_unmapped_data() {
        vm::handle_fault(address)
    } else {
        Err(Fault::NotAStack)
    };
    match served {
        // SAFETY: an exception is masked, and returns to the mask that it found.
        Ok(()) => unsafe { guard.release_masked() },
        Err(fault) => report(frame, trap, Decoded(syndrome, address), fault),
    }
}

#[cold]
fn report(frame: &Frame, trap: Trap, decoded: Decoded, fault: Fault) -> ! {
    let (start, sp, Decoded(Syndrome(syndrome), _)) =
        (frame.record(), frame.stack_pointer(), &decoded);
    match fault {
        _ if trap == Trap::SystemStackOverflow => crash(
            format_args!(
                "fatal error: stack overflow on the system stack, which interrupt handlers use"
            ),
            start,
        ),
        Fault::Overflow { limit, bounds } => crash(
            format_args!(
                "fatal error: stack overflow\ngoroutine stack exceeds {limit}-byte limit\nsp={sp:#x} stack=[{:#x}, {:#x}]",
                bounds.start, bounds.end
            ),
            start,
        ),
        Fault::OutOfMemory => out_of_memory(format_args!("no room for a stack to grow"), start),
        Fault::NotAStack => crash(
            format_args!(
                "fatal error: {decoded}\nesr={syndrome:#x} sp={sp:#x} lr={:#x}",
                frame.link
            ),
            start,
        ),
    }
}
