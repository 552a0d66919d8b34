//! The scheduler's slow path, on the system stack: Go's `schedule` and `findRunnable`.

use core::mem::ManuallyDrop;
use core::ptr::NonNull;

use super::state::{State, with_state};
use super::steal::steal_work;
use super::stop::stop_m;
use super::wake::recheck_queues;
use crate::arch::local::{self, TaskHead};
use crate::arch::switch;
use crate::cpu::Guard;
use crate::sched::m::ThisM;
use crate::sched::pending::Pending;
use crate::sched::policy::{blocking, pick, preempt};
use crate::sched::task::attrs::Priority;
use crate::sched::task::pack_always;
use crate::sched::task::state::{GPtr, Runnable};
use crate::sched::task::switch::Next;
use crate::sched::{stats, trace};

/// Turns this core over to running goroutines (Go's `mstart`).
///
/// # Safety
/// The core is online, masked and on its system stack, and nothing there is needed any more.
pub unsafe fn start_m() -> ! {
    // SAFETY: the caller's promise. A core's task is its own G0 until it has run a goroutine.
    unsafe { schedule(local::task().as_ptr()) }
}

/// Resumes `task`, or finds a goroutine to run if that is G0. A switch ends up here when it has no
/// goroutine to go to, or one whose stack is packed or still in use.
///
/// # Safety
/// It runs masked, on an empty system stack. `task` came from a [`Next`] that was set up.
pub unsafe extern "C" fn schedule(task: *const TaskHead) -> ! {
    // SAFETY: the caller's promise; a task is the head of a descriptor. G0 is static and guarded for
    // ever.
    let (chosen, guard) = unsafe {
        let chosen = GPtr(NonNull::new_unchecked(task.cast_mut().cast()));
        let g0 = Next::g0(ThisM::get(&ManuallyDrop::new(Guard::adopt())));
        local::set_task(g0.into_raw().task());
        (chosen, ManuallyDrop::new(Guard::adopt()))
    };
    let guard = &guard.token().guard();
    let m = ThisM::get(guard);
    preempt::clear_deferred(guard);
    m.stack_cache.destroy_pending();
    if m.has_pending(Pending::PACK_ALWAYS) {
        pack_always::pack_now(guard);
    }
    // SAFETY: this core owns `chosen` and then `g`, which are set up. No `OwnedP` exists.
    unsafe {
        let g = if chosen.as_ref().is_placeholder() {
            let g = find_runnable(guard);
            stats::charge_cpu_time(m, &m.g0);
            trace::go_start(guard, &g);
            Next::from(g).set_up(guard).into_raw()
        } else {
            chosen
        };
        switch::resume(g.task(), g.as_ref().own_stack().claim())
    }
}

/// Takes a goroutine from this core's queues, or steals one, or waits until there is one.
///
/// # Safety
/// The caller is G0, masked, with no lock and no [`OwnedP`](crate::sched::p::OwnedP).
pub unsafe fn find_runnable(guard: &Guard) -> Runnable {
    blocking::clear_core_blocking(guard);
    let mut spinning = false;
    loop {
        // SAFETY: the caller's promise.
        let found = unsafe {
            pick::slow(guard, Priority::Normal, false).or_else(|| steal_work(guard, &mut spinning))
        };
        if let Some(g) = found {
            if spinning {
                // Go's `resetspinning`.
                with_state(guard, State::stop_spinning);
                recheck_queues(guard);
            }
            return g;
        }
        // SAFETY: the caller's promise.
        spinning = unsafe { stop_m(guard, spinning) };
    }
}
