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
        let g = GPtr::running();
        // SAFETY: a goroutine is started with its guard held, and `run` belongs to this descriptor.
        unsafe {
            drop(Guard::adopt());
            (g.shape.run)(g);
        }

        let guard = ManuallyDrop::new(Guard::enter());
        // SAFETY: the goroutine is running.
        let stack = unsafe { g.own_stack() };
        let reusable = stacks::is_reusable(stack);
        registry::remove(&guard, g);
        // SAFETY: G0 is static and guarded. Interrupts must stop looking at the descriptor now,
        // because its handle may free it as soon as it is marked finished.
        let guard = &unsafe {
            local::set_task(M::current(&guard).g0().task());
            ManuallyDrop::new(Guard::adopt())
        };
        let id = g.id;
        job::finish(guard, g);

        let next = pick::next_after(guard, || observe::finished(guard, id));
        if reusable && next.needs_setup.get() && !next.is_blocking() {
            next.set_stack(stack);
            // SAFETY: this core is its holder, and it is guarded until the top of the loop.
            unsafe { local::set_task(next.task()) };
            continue;
        }
        let next = set_up(guard, next);
        let warm_stacks = &M::current(guard).warm_stacks;
        // SAFETY: the guard is held, and this core is the holder of `next`. Nothing on this stack
        // is used after the switch: a new goroutine starts it afresh.
        unsafe {
            if reusable && warm_stacks.keep(stack) {
                switch_and_restart(
                    stack.state(),
                    stack.top(),
                    run_goroutines,
                    next.task(),
                    next.stack_word(),
                );
            } else {
                warm_stacks.abandon(stack);
                leave_for_scheduler(next.task());
            }
        }
    }
}
