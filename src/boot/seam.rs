//! The one way up from the ground floors: they declare these functions, and the linker joins them to
//! the floors that can do the work.

use core::fmt::Arguments;
use core::panic::PanicInfo;

use crate::arch::vectors::{Frame, Trap};
use crate::cpu::Guard;
use crate::diag::{exception, report};
use crate::irq;

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    report::panic(info)
}

#[unsafe(no_mangle)]
fn gobare_fatal(message: Arguments) -> ! {
    report::fatal(message)
}

#[unsafe(no_mangle)]
fn gobare_deadlock() -> ! {
    report::deadlock()
}

#[unsafe(no_mangle)]
extern "C" fn gobare_exception(frame: &Frame, trap: Trap) {
    exception::serve(frame, trap);
}

#[unsafe(no_mangle)]
fn gobare_device_interrupt(guard: &Guard, line: u32) {
    irq::serve(guard, line);
}

#[unsafe(no_mangle)]
fn gobare_recall_cache(core: usize) -> bool {
    crate::sched::interrupt::disturb(core)
}
