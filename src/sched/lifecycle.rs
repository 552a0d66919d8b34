//! A goroutine's first and last moments on a core.

use core::mem::ManuallyDrop;

use super::g::GPtr;
use super::m::M;
use super::{blocking, job, observe, pick, registry, stacks};
use crate::arch::local;
use crate::arch::switch::{leave_for_scheduler, switch_and_restart};
use crate::cpu::{Guard, Guarded, fatal};

/// Does what `g`, which this core has just taken, needs before it can be switched to.
#[inline(always)]
pub(super) fn set_up(guard: &Guard, g: GPtr) -> GPtr {
    if g.needs_setup.get() {
        set_up_slowly(guard.proof(), g)
    } else {
        g
    }
}

#[inline(never)]
fn set_up_slowly(proof: Guarded, g: GPtr) -> GPtr {
    let guard = &proof.guard();
    if g.is_blocking() {
        blocking::detach(proof, g);
    } else if !bind_warm_stack(guard, g) {
        g.set_stack(stacks::create().unwrap_or_else(|_| fatal!("out of memory")));
    }
    g
}

/// Sets `g` up, if all that it needs is a stack and this core has one at hand.
#[inline(always)]
pub(super) fn bind_warm_stack(guard: &Guard, g: GPtr) -> bool {
    let stack = (!g.is_blocking()).then(|| M::current(guard).warm_stacks.take());
    stack.flatten().map(|stack| g.set_stack(stack)).is_some()
}

/// The bottom of every goroutine stack. It runs one goroutine after another.
pub(super) extern "C" fn run_goroutines() -> ! {
    loop {
        // SAFETY: a goroutine is started with its guard held.
        drop(unsafe { Guard::adopt() });
        let g = GPtr::running();
        // SAFETY: `run` belongs to this descriptor.
        unsafe { (g.shape.run)(g) };
        exit();
    }
}

/// Ends the running goroutine. It returns only as a new one that has taken over the stack, guarded.
// Inlined, its frame would lie under every goroutine.
#[inline(never)]
fn exit() {
    let guard = &*ManuallyDrop::new(Guard::enter());
    let g = GPtr::current(guard);
    // SAFETY: the goroutine is running.
    let stack = unsafe { g.own_stack() };
    registry::remove(guard, g);
    let next = job::joiner(g)
        .and_then(|joiner| pick::directly(guard, joiner))
        .unwrap_or_else(|| finish_and_pick(guard, g));

    let guard = &guard.proof().guard();
    if stacks::is_reusable(stack) {
        if next.needs_setup.get() && !next.is_blocking() {
            next.set_stack(stack);
            // SAFETY: this core is its holder, and it has been guarded since it was made.
            return unsafe { local::set_task(next.task()) };
        }
        if M::current(guard).warm_stacks.keep(stack) {
            let next = set_up(guard, next);
            // SAFETY: only the switch writes to the word.
            let (word, top) = (unsafe { stack.state_word() }, stack.top());
            // SAFETY: the guard is held, and this core is the holder of `next`, which has a stack
            // of its own. Nothing on this one is used again: a new goroutine starts it afresh.
            unsafe { switch_and_restart(word, top, run_goroutines, next.task(), next.stack_word()) }
        }
    }
    let next = set_up(guard, next);
    // SAFETY: the guard is held, this core is the holder of `next`, and the goroutine has finished.
    unsafe {
        M::current(guard).warm_stacks.abandon(stack);
        leave_for_scheduler(next.task());
    }
}

/// Lets go of the descriptor of `g`, the goroutine that is ending, and picks the next.
#[inline(always)]
fn finish_and_pick(guard: &Guard, g: GPtr) -> GPtr {
    // SAFETY: G0 is static and guarded. Interrupts must stop looking at the descriptor now, because
    // its handle may free it as soon as it is marked finished.
    unsafe { local::set_task(M::current(guard).g0().task()) };
    let guard = &guard.proof().guard();
    let id = g.id;
    job::finish(guard, g);
    pick::next_after(guard, || observe::finished(guard, id))
}
