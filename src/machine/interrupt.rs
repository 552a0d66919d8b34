//! Interrupt dispatch, and inter-processor interrupts (IPIs).

use core::sync::atomic::Ordering::Relaxed;

use super::stop::is_stopping;
use super::{Controller, Source};
use crate::arch::firmware;
use crate::arch::vectors::Frame;
use crate::cpu::events::{self, Event};
use crate::cpu::{Guard, GuardToken, relax};
use crate::upcall;

static CONTROLLER: spin::Once<Controller> = spin::Once::new();

/// Called once, before any core comes online.
pub fn set_controller(controller: Controller) {
    CONTROLLER.call_once(|| controller);
}

#[inline(always)]
pub fn controller() -> &'static Controller {
    CONTROLLER.get().expect("boot has opened the controller")
}

/// Interrupts `core`, which may be the caller's own.
pub fn send_ipi(core: usize) {
    controller().send_ipi(core);
    relax();
}

/// Handles one interrupt, if one is pending, and then runs `on_exit`, still in interrupt context.
/// `interrupted` is `None` on an idle core.
///
/// # Safety
/// The core is online and on its system stack. Interrupts are masked, and no lock is held.
#[inline(always)]
pub unsafe fn dispatch<R>(
    guard: &Guard,
    interrupted: Option<&Frame>,
    on_exit: impl FnOnce() -> R,
) -> R {
    // SAFETY: the controller is set before any core comes online.
    let controller = unsafe { CONTROLLER.get_unchecked() };
    if let Some(pending) = controller.acknowledge() {
        guard.core().in_interrupt.store(true, Relaxed);
        match pending.source() {
            Source::Device(line) => {
                // Other interrupts show in a trace through the samples and wake-ups that they cause.
                events::record_if_on(guard, move || Event::Interrupt {
                    number: line.into(),
                });
                upcall::device_interrupt(guard, line);
            }
            Source::Timer => upcall::timer_interrupt(guard.token(), interrupted),
            Source::Ipi => handle_ipi(guard.token()),
        }
        controller.finish(pending);
    }
    let result = on_exit();
    guard.core().in_interrupt.store(false, Relaxed);
    result
}

/// An IPI carries no message, so this checks every reason for one. Preemption and memory's
/// requests are checked on exit from any interrupt.
#[inline(never)]
fn handle_ipi(token: GuardToken) {
    if is_stopping() {
        firmware::halt();
    }
    upcall::reprogram_timer(&token.guard());
}
