//! The entry for CPU exceptions. A fault on a stack is handled, and anything else is fatal.

use crate::arch::vectors::{Frame, Syndrome, Trap};
use crate::cpu::{Cause, Exception, Guard, die};
use crate::vm::{Fault, handle_fault};

/// Grows or unpacks the stack that an access faulted on. The instruction then runs again.
///
/// # Safety
/// Only the exception vectors call it: masked, on the system stack, before an exception return.
pub unsafe extern "C" fn handle_exception(frame: &Frame, trap: Trap) {
    let syndrome = Syndrome::read();
    // The fault may have come just after the goroutine dropped its guard, with an interrupt still
    // deferred. Without this, the release of a guard further in would unmask.
    let guard = Guard::enter();
    let handled = if trap == Trap::Synchronous && syndrome.is_data_translation_fault() {
        handle_fault(syndrome.address)
    } else {
        Err(Fault::NotAStack)
    };
    let exception = match handled {
        // SAFETY: the caller's promise.
        Ok(()) => return unsafe { guard.release_masked() },
        Err(_) if trap == Trap::SystemStackOverflow => Exception::SystemStackOverflow,
        Err(Fault::Overflow { limit, bounds }) => Exception::StackOverflow { limit, bounds },
        Err(Fault::OutOfMemory) => Exception::NoMemoryForStack,
        Err(Fault::NotAStack) => Exception::Other(syndrome),
    };
    die(Cause::Exception(frame, exception))
}
