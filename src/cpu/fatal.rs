//! Raising a fatal error from any floor. `diag` writes the report.

#![forbid(unsafe_code)]

use core::fmt::Arguments;
use core::ops::Range;

use crate::arch::vectors::{Frame, Syndrome};
use crate::upcall;

/// Why the program cannot go on.
pub enum Cause<'a> {
    /// The program has misused the runtime, or the machine cannot be booted.
    Message(Arguments<'a>),
    /// There is no memory for a goroutine's descriptor, or for the first page of its stack.
    NoMemoryForGoroutine,
    /// Every goroutine waits, and nothing can wake one. Every other core is in WFI.
    Deadlock,
    /// The code that was running in `frame` took an exception that cannot be handled.
    Exception(&'a Frame, Exception),
}

/// Why an exception is fatal.
pub enum Exception {
    /// A goroutine's stack, which may grow over `bounds`, has passed its `limit` in bytes.
    StackOverflow { limit: usize, bounds: Range<usize> },
    /// The core's system stack is full.
    SystemStackOverflow,
    /// There is no memory for a stack to grow.
    NoMemoryForStack,
    /// It has nothing to do with a stack.
    Other(Syndrome),
}

/// Reports `cause` and ends the program.
#[cold]
#[inline(always)]
pub fn die(cause: Cause) -> ! {
    upcall::fatal(cause)
}

/// Ends the program with a report that begins `fatal error: `.
macro_rules! fatal {
    ($($message:tt)*) => {
        $crate::cpu::die($crate::cpu::Cause::Message(format_args!($($message)*)))
    };
}
pub(crate) use fatal;
