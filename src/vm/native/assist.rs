//! Having a core work for `vm` before its goroutine goes on.
//!
//! Code that cannot be interrupted leaves long work to an *assist*, by interrupting its own core.
//! That interrupt arrives once the guard is free, and the scheduler then takes [`step`]s until the
//! work is done or another interrupt is pending. `watermark` says what the work is.
//!
//! An urgent goroutine is held up only for frames that it took itself, and only when few are left.

#![forbid(unsafe_code)]

use core::sync::atomic::{AtomicBool, AtomicUsize};

use super::lock::{with_space, yield_lock};
use crate::arch::local;
use crate::arch::vectors::Frame;
use crate::cpu::{self, Guard, MAX_CORES, PerCore};
use crate::machine::interrupt::send_ipi;
use crate::upcall;
use crate::vm::relaxed::RelaxedAccess;

// These are written under the lock of `vm`, and are only hints to those who read them without it.
static WANTED: AtomicBool = AtomicBool::new(false);
/// The address of the task that last took scarce frames on each core, or 0.
static DEBTORS: PerCore<AtomicUsize> = PerCore::new([const { AtomicUsize::new(0) }; MAX_CORES]);

/// Under the lock: asks this core to assist. `is_debtor` holds up the running goroutine whatever
/// its priority.
#[cold]
pub fn request_assist(is_debtor: bool) {
    let core = cpu::core_index();
    if is_debtor && !cpu::in_interrupt() {
        DEBTORS.of(core).set(local::task().addr().get());
    }
    WANTED.set(true);
    send_ipi(core);
}

/// Under the lock: asks every core to assist that is not reserved.
pub fn request_assist_from_all() {
    WANTED.set(true);
    for core in 0..cpu::num_online() {
        upcall::interrupt_unless_reserved(core);
    }
}

/// Whether there may be work for some core.
#[inline(always)]
pub fn is_wanted() -> bool {
    WANTED.get()
}

/// Whether the running goroutine must assist even if it is urgent.
pub fn is_debtor(guard: &Guard) -> bool {
    DEBTORS.get(guard).get() == guard.task().addr().get()
}

/// Takes a step, at the end of an interrupt of a goroutine. Returns whether to call again.
pub fn step(_interrupted: &Frame) -> bool {
    yield_lock();
    with_space(|space| {
        let more = space.assist(Some(Frame::goroutine_stack_pointer()));
        if !space.needs_assist() {
            WANTED.set(false);
            DEBTORS.iter().for_each(|debtor| debtor.set(0));
        }
        more
    })
}
