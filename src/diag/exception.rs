//! Describing a CPU exception in words.

#![forbid(unsafe_code)]

use core::fmt;

use crate::arch::vectors::Syndrome;

/// Displays what the instruction did, and why that failed.
pub(super) struct Decoded(pub Syndrome);

impl fmt::Display for Decoded {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (syndrome, address) = (self.0, self.0.address);
        let access = match syndrome.class() {
            Syndrome::DATA_ABORT if syndrome.register & 1 << 6 != 0 => "data abort writing",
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
