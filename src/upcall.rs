//! Upcalls: everything that a lower floor needs from a higher one.
//!
//! This is the only module that a lower floor may import from above. Each entry names its signature,
//! which the compiler checks against the definition. That matters most for the entries that assembly
//! calls, since nothing checks the calling side.

use core::panic::PanicInfo;
use core::ptr::NonNull;

use crate::arch::local::TaskHead;
use crate::arch::vectors::{Frame, Trap};
use crate::cpu::{Cause, Guard, GuardToken};
use crate::sched::{Priority, Waiting};
use crate::timer::RawTimer;
use crate::{boot, diag, irq, sched, timer, vm, wait};

macro_rules! upcalls {
    ($($(#[$doc:meta])* $name:ident: $signature:ty = $definition:path;)*) => {$(
        $(#[$doc])*
        pub(crate) use $definition as $name;
        const _: $signature = $name;
    )*};
}

// From the assembly in `arch`.
upcalls! {
    /// The first Rust on the first core. It takes the device tree's physical address.
    boot_primary: unsafe extern "C" fn(u64) -> ! = boot::primary::entry;
    /// The first Rust on each other core. It takes the core's index.
    boot_secondary: unsafe extern "C" fn(usize) -> ! = boot::cores::entry;
    /// Handles a fault, or does not return.
    exception: unsafe extern "C" fn(&Frame, Trap) = vm::fault::handle_exception;
    /// Handles an interrupt. Returns true, with the goroutine left guarded, to preempt it.
    interrupt: unsafe extern "C" fn(&Frame) -> bool = sched::interrupt_entry;
    /// Switches away from a preempted goroutine. Returns masked, with the guard released.
    preempted: unsafe extern "C" fn() = sched::preempted;
    /// Resumes the given goroutine, or finds one to run, on the system stack.
    schedule: unsafe extern "C" fn(*const TaskHead) -> ! = sched::schedule;
}

// From `cpu`.
upcalls! {
    /// Reports a fatal error and ends the program.
    fatal: fn(Cause) -> ! = diag::report::fatal;
    /// Carries out a preemption that had to wait for the guard's release.
    deferred_preemption: fn() = sched::deferred_preemption;
}

// From the interrupt dispatch in `machine`.
upcalls! {
    /// A device's line has fired.
    device_interrupt: fn(&Guard, u32) = irq::handle;
    /// The core's timer has fired. There is no frame if the core was idle.
    timer_interrupt: fn(GuardToken, Option<&Frame>) = timer::interrupt;
}

// From `heap` and `vm`.
upcalls! {
    /// Interrupts a core unless it is reserved, and returns whether it did.
    interrupt_unless_reserved: fn(usize) -> bool = sched::interrupt_unless_reserved;
}

// From `sched`.
upcalls! {
    /// Programs the core's hardware timer for its next timer or tick. `machine` calls it too.
    reprogram_timer: fn(&Guard) = timer::reprogram;
    /// Fires one of a core's timers that are due at a priority. It may return a goroutine to wake.
    fire_timer: fn(GuardToken, usize, Priority) -> Option<Waiting> = timer::fire;
    /// The set of blocking or reserved cores has changed.
    update_timer_migration: fn(&Guard) = timer::update_migration_target;
    /// Whether nothing can wake a goroutine, given that every core is in WFI.
    is_deadlocked: fn(&Guard) -> bool = wait::is_deadlocked;
}

// From `timer`.
upcalls! {
    /// The timer in a descriptor has expired. It may return the goroutine, for the caller to wake.
    expire_wait: unsafe fn(GuardToken, NonNull<RawTimer>) -> Option<Waiting> = wait::expire;
}

// Every descriptor embeds these, so that waiting never allocates. `sched` only creates them.
pub use wait::{WaitStorage, WakeClaim};

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    diag::report::panic(info)
}
