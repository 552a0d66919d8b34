//! Serving interrupts, and interrupting other cores.

use core::sync::atomic::{AtomicBool, Ordering::*};

use super::g::GPtr;
use super::m::{M, RESERVED};
use super::{alarm, clock, observe, preempt};
use crate::arch::firmware;
use crate::arch::vectors::Frame;
use crate::cpu::{Guard, Guarded, core_index, relax};
use crate::heap;
use crate::machine::{Controller, Source};

static CONTROLLER: spin::Once<Controller> = spin::Once::new();

/// The program is ending, and every core that sees this stops.
static STOPPING: AtomicBool = AtomicBool::new(false);

/// Called once, before any core comes online.
pub fn set_controller(controller: Controller) {
    CONTROLLER.call_once(|| controller);
}

#[inline(always)]
pub fn controller() -> &'static Controller {
    // SAFETY: boot sets it before any core comes online, and nothing calls this earlier.
    unsafe { CONTROLLER.get_unchecked() }
}

pub(super) fn send(core: usize) {
    controller().send_ipi(core);
    relax();
}

/// Gets a sleeping `core` to notice its grant. This core, if it is the one, is up already.
#[inline]
pub(super) fn wake(guard: &Guard, core: Option<usize>) {
    if let Some(core) = core.filter(|&core| core != guard.core_index()) {
        send(core);
    }
}

/// Gets `m` to consider preemption as soon as it is outside the guard.
#[inline]
pub(super) fn reschedule(guard: &Guard, m: &M) {
    let is_own = m.index() == guard.core_index();
    if is_own && guard.core().in_handler.load(Relaxed) {
        // A handler does so on its way out.
    } else if is_own && !GPtr::current(guard).is_stand_in() {
        guard.defer_preemption();
    } else {
        send(m.index());
    }
}

/// Interrupts `core` for a chore, unless it is reserved. Returns whether it did.
pub fn disturb(core: usize) -> bool {
    let may = !RESERVED.has(M::of(core));
    if may {
        send(core);
    }
    may
}

/// Asks every other core to stop for good, without waiting for it. The caller is masked.
pub fn stop_other_cores() {
    STOPPING.store(true, SeqCst);
    for m in M::all().iter().filter(|m| m.index() != core_index()) {
        send(m.index());
    }
}

/// Serves one interrupt, if one is pending. `interrupted` is `None` on a sleeping core.
#[inline(always)]
pub(super) fn serve(guard: &Guard, interrupted: Option<&Frame>) -> bool {
    unsafe extern "Rust" {
        safe fn gobare_device_interrupt(guard: &Guard, line: u32);
    }
    let Some(pending) = controller().acknowledge() else {
        return false;
    };
    guard.core().in_handler.store(true, Relaxed);
    observe::interrupt(guard, pending.source());
    match pending.source() {
        Source::Device(line) => gobare_device_interrupt(guard, line),
        Source::Timer => serve_timer(guard.proof(), interrupted),
        Source::Ipi => serve_ipi(guard.proof()),
    }
    controller().finish(pending);
    true
}

#[inline(never)]
fn serve_timer(proof: Guarded, interrupted: Option<&Frame>) {
    let (guard, now) = (&proof.guard(), clock::now());
    alarm::fire_due(guard, now);
    let deadline = &M::current(guard).alarm.own_deadline;
    if now >= deadline.get() {
        let tick = |frame| preempt::tick(guard, frame, deadline.get(), now);
        deadline.set(interrupted.map_or(clock::NEVER, tick));
    }
    alarm::rearm(guard);
}

#[inline(never)]
fn serve_ipi(proof: Guarded) {
    if STOPPING.load(Relaxed) {
        firmware::halt();
    }
    let guard = &proof.guard();
    if heap::handle_drain_request(guard) {
        // Step by step, so that other interrupts get in between.
        send(guard.core_index());
    }
    alarm::rearm(guard);
}

#[unsafe(no_mangle)]
extern "C" fn gobare_interrupt(frame: &Frame) -> bool {
    let guard = Guard::enter();
    serve(&guard, Some(frame));
    let mut preempt = preempt::is_called_for(&guard);
    // Only assembly can be caught with SP misaligned, and a frame cannot be put there.
    if preempt && !Frame::goroutine_stack_pointer().is_multiple_of(16) {
        preempt::disinherit(guard.proof());
        preempt = false;
    }
    guard.core().in_handler.store(false, Relaxed);
    if preempt {
        core::mem::forget(guard);
    } else {
        // SAFETY: an exception is masked, and returns to the mask that it found.
        unsafe { guard.release_masked() };
    }
    preempt
}
