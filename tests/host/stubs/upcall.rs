//! The upcalls of `cpu`.

use crate::cpu::Cause;

pub fn fatal(cause: Cause) -> ! {
    match cause {
        Cause::Message(message) => panic!("fatal error: {message}"),
        _ => panic!("fatal error"),
    }
}

pub fn deferred_preemption() {
    unreachable!("no test runs a goroutine that can be preempted")
}
