//! Ending the program.

use core::ptr;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, Ordering::*};

use crate::arch::{firmware, system_stack};
use crate::machine::{LastCore, Power, stop_other_cores};
use crate::{console, trace};

static POWER: spin::Once<Power> = spin::Once::new();
/// A debugger or an emulator is there to take the exit status.
static SEMIHOSTING: AtomicBool = AtomicBool::new(false);
static HOOK: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());
/// While the hook runs: the `&dyn Fn()` that reports the error that it runs for. Only the last core
/// uses this and the next.
static POSTPONED: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());
/// That report, or something that it borrows, lies on the system stack.
static POSTPONED_ON_SYSTEM_STACK: AtomicBool = AtomicBool::new(false);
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
/// So it must not block, allocate or take a lock. It may print, but that waits for the UART to send
/// all earlier output, so see to the outputs first. The error is reported even if the hook
/// panics, exits or reboots.
pub fn on_fatal(hook: fn()) {
    HOOK.store(hook as *mut (), Release);
}

pub fn set_power(power: Power) -> &'static Power {
    POWER.call_once(|| power)
}

pub fn set_semihosting(present: bool) {
    SEMIHOSTING.store(present, Relaxed);
}

/// Runs the hook, unless it has run, and then `report`. Should the hook fail or end the program,
/// [`run_postponed_report`] still runs `report`.
pub(super) fn run_hook_and_report(last: LastCore, report: &dyn Fn()) {
    run_postponed_report(last);
    POSTPONED_ON_SYSTEM_STACK.store(!system_stack::on_goroutine_stack(), Relaxed);
    POSTPONED.store((&raw const report).cast_mut().cast(), Relaxed);
    let hook = HOOK.swap(ptr::null_mut(), Acquire);
    if !hook.is_null() {
        // SAFETY: only `on_fatal` stores anything else than null.
        let hook = unsafe { core::mem::transmute::<*mut (), fn()>(hook) };
        last.on_system_stack(|| console::run_fatal_hook(last, hook));
    }
    run_postponed_report(last);
}

fn run_postponed_report(last: LastCore) {
    let report = POSTPONED.swap(ptr::null_mut(), Relaxed).cast::<&dyn Fn()>();
    // SAFETY: `run_hook_and_report` takes the pointer back before it returns, and nothing unwinds,
    // so its frame and its callers' are still there. Only an overflow of the system stack writes
    // over frames, and `system_stack_overflowed` has then cleared the pointer if they lay there.
    if let Some(report) = unsafe { report.as_ref() } {
        last.on_system_stack(report);
    }
}

/// Forgets a postponed report that lay on the system stack, which has been started afresh.
pub(super) fn system_stack_overflowed(_: LastCore) {
    if POSTPONED_ON_SYSTEM_STACK.load(Relaxed) {
        POSTPONED.store(ptr::null_mut(), Relaxed);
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
    run_postponed_report(last);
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
