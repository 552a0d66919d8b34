//! Ending the program.

use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, Ordering::*};

use crate::arch::firmware;
use crate::machine::{LastCore, Power, stop_other_cores};
use crate::{console, trace};

static POWER: spin::Once<Power> = spin::Once::new();
/// A debugger or an emulator is there to take the exit status.
static SEMIHOSTING: AtomicBool = AtomicBool::new(false);
static HOOK: AtomicPtr<()> = AtomicPtr::new(core::ptr::null_mut());
static ACTION: AtomicU8 = AtomicU8::new(FatalAction::PowerOff as u8);

const FATAL_STATUS: i32 = 2;

/// What follows the report of a fatal error.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use gobare::runtime::{FatalAction, on_fatal, set_fatal_action};
///
/// # fn motor_off() {}
/// # #[gobare::main]
/// # fn main() {
/// on_fatal(motor_off);
/// set_fatal_action(FatalAction::Reboot);
/// # }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FatalAction {
    /// Switch the machine off. Under `gobare run` the exit status is 2.
    #[default]
    PowerOff,
    /// Stop every core and stay so, for a debugger or a watchdog.
    Halt,
    /// Restart the machine.
    Reboot,
}

/// Chooses what follows the report of a fatal error.
pub fn set_fatal_action(action: FatalAction) {
    ACTION.store(action as u8, Relaxed);
}

/// Has `hook` run at a fatal error, before the report, to make outputs safe. It replaces any earlier
/// hook.
///
/// It runs once, with interrupts masked, while the other cores are being stopped wherever they are.
/// So it must not block, allocate or take a lock.
pub fn on_fatal(hook: fn()) {
    HOOK.store(hook as *mut (), Release);
}

pub fn set_power(power: Power) -> &'static Power {
    POWER.call_once(|| power)
}

pub fn set_semihosting(present: bool) {
    SEMIHOSTING.store(present, Relaxed);
}

pub(super) fn run_hook() {
    let hook = HOOK.swap(core::ptr::null_mut(), Acquire);
    if !hook.is_null() {
        // SAFETY: only `on_fatal` stores anything else than null.
        unsafe { core::mem::transmute::<*mut (), fn()>(hook)() };
    }
}

pub(super) fn after_report(last: LastCore) -> ! {
    match ACTION.load(Relaxed) {
        action if action == FatalAction::Reboot as u8 => restart(last),
        action if action == FatalAction::Halt as u8 => firmware::halt(),
        _ => shut_down(last, FATAL_STATUS),
    }
}

fn shut_down(last: LastCore, status: i32) -> ! {
    console::drain(last);
    if SEMIHOSTING.swap(false, Relaxed) {
        firmware::semihosting_exit(status);
    }
    POWER
        .get()
        .map_or_else(|| firmware::halt(), |power| power.power_off())
}

fn restart(last: LastCore) -> ! {
    console::drain(last);
    POWER
        .get()
        .map_or_else(|| firmware::halt(), |power| power.reboot())
}

/// Finishes any trace, and stops the other cores.
fn begin_exit() -> LastCore {
    trace::before_exit();
    let last = stop_other_cores();
    if !last.is_reentry {
        trace::emergency_flush(last, false);
    }
    last
}

/// Ends every goroutine, drains the console and switches the machine off. No destructor runs.
/// `gobare run` exits with `status`.
pub fn exit(status: i32) -> ! {
    shut_down(begin_exit(), status)
}

/// Ends every goroutine, drains the console and restarts the machine.
pub fn reboot() -> ! {
    restart(begin_exit())
}
