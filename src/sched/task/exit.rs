//! The bottom of every goroutine's stack: running its closure, and ending it (Go's `goexit`).

use core::mem::ManuallyDrop;

use super::g::G;
use super::state::{CurrentG, GPtr};
use super::switch::Next;
use super::{registry, spawn, stacks};
use crate::arch::local;
use crate::arch::switch::{leave_for_scheduler, switch_and_restart};
use crate::cpu::Guard;
use crate::sched::m::ThisM;
use crate::sched::policy::pick;
use crate::sched::trace;

/// Runs one goroutine after another on this stack.
///
/// # Safety
/// It is entered by a switch to a goroutine that has not run, and so holds its guard.
pub(super) unsafe extern "C" fn run_goroutines() -> ! {
    loop {
        // SAFETY: the caller's promise the first time, and that of `exit` afterwards. `run` belongs
        // to this descriptor.
        unsafe {
            drop(Guard::adopt());
            let g = CurrentG::get();
            g.with(|g| g.vtable.run)(g.ptr());
            exit();
        }
    }
}

/// Ends the running goroutine. If the next one is new, it takes over the stack without a switch: this
/// then returns as that goroutine, guarded.
///
/// # Safety
/// Only [`run_goroutines`] calls it, once the goroutine's closures have returned.
// Inlined, its frame would lie under every goroutine.
#[inline(never)]
unsafe fn exit() {
    let guard = &*ManuallyDrop::new(Guard::enter());
    let g = GPtr::current(guard);
    // SAFETY: the goroutine is running, so it has a stack and is in the registry. A joiner that
    // cannot run next is left in the join word. No `OwnedP` exists.
    let (stack, next) = unsafe {
        let stack = G::current(guard).own_stack();
        registry::remove(guard, g);
        let joiner = G::current(guard).join.joiner();
        let next = joiner.and_then(|joiner| pick::bypass_queue(guard, joiner));
        (
            stack,
            next.map_or_else(|| finish_and_pick(guard, g), Next::from),
        )
    };

    // The descriptor may have been freed, and the old guard points into it.
    let guard = &guard.token().guard();
    if stacks::is_reusable(stack) {
        if next.g().needs_setup() && !next.g().is_blocking() {
            // SAFETY: this core owns `next`, which has not run and so is still guarded.
            return unsafe {
                next.g().set_stack(stack);
                local::set_task(next.into_raw().task());
            };
        }
        // SAFETY: the goroutine has finished. `switch_and_restart` suspends its stack at
        // `run_goroutines`, as the cache expects, and resumes `next` on a stack of its own.
        unsafe {
            if ThisM::get(guard).stack_cache.put(stack) {
                let next = next.set_up(guard);
                let (own_word, next_word) = (stack.state_word(), next.g().stack_word());
                let task = next.into_raw().task();
                switch_and_restart(own_word, stack.top(), run_goroutines, task, next_word)
            }
        }
    }
    // SAFETY: the guard is held, this core owns `next`, and the goroutine has finished.
    unsafe {
        let next = next.set_up(guard);
        ThisM::get(guard).stack_cache.destroy_later(stack);
        leave_for_scheduler(next.into_raw().task());
    }
}

/// Gives up the descriptor of `g`, the goroutine that is ending, and picks the next.
///
/// # Safety
/// `g` has left the registry, and no `OwnedP` exists.
#[inline(always)]
unsafe fn finish_and_pick(guard: &Guard, g: GPtr) -> Next {
    // SAFETY: G0 is static and guarded. It becomes the current task first, because the handle may
    // free the descriptor as soon as that is marked finished, and an interrupt would still read it.
    unsafe {
        local::set_task(Next::g0(ThisM::get(guard)).into_raw().task());
        let guard = &guard.token().guard();
        let id = g.as_ref().id;
        spawn::finish(guard, g);
        pick::next(guard, || trace::go_end(guard, id))
    }
}
