//! Holding up a goroutine while its core works for the heap and `vm`: draining its cache, shrinking
//! the goroutine's stack, reclaiming and scavenging. Go's mutator assists have the same purpose.
//!
//! The work is done at the end of an interrupt, where the goroutine holds no lock and its stack
//! pointer is known. It stops as soon as another interrupt is pending, and goes on at the end of
//! that one, or when a goroutine that was preempted is resumed.

#![forbid(unsafe_code)]

use super::attrs::Priority;
use super::g::G;
use crate::arch::interrupts;
use crate::arch::vectors::Frame;
use crate::cpu::{Guard, GuardToken};
use crate::heap;
use crate::machine::interrupt::send_ipi;
use crate::sched::m::ThisM;
use crate::sched::policy::pin;
use crate::vm::{self, scavenger};

/// For the end of an interrupt that does not preempt the `interrupted` goroutine.
#[inline(always)]
pub fn work(guard: &Guard, interrupted: &Frame) {
    #[cold]
    #[inline(never)]
    fn steps(token: GuardToken, interrupted: &Frame) {
        let guard = &token.guard();
        let step = || {
            heap::handle_drain_request(guard)
                || vm::assist::is_wanted() && vm::assist::step(interrupted)
                || scavenger::assist(guard, heap::drain_own_cache)
        };
        while must_assist(guard) && !interrupts::is_pending() && step() {}
    }
    if is_wanted(guard) {
        steps(guard.token(), interrupted);
    }
}

/// For a goroutine that is resumed after a preemption, which may have cut its [`work`] short.
#[inline(always)]
pub fn resume(guard: &Guard) {
    #[cold]
    #[inline(never)]
    fn interrupt_again(token: GuardToken) {
        let guard = &token.guard();
        if must_assist(guard) {
            send_ipi(guard.core_index());
        }
    }
    if is_wanted(guard) {
        interrupt_again(guard.token());
    }
}

#[inline(always)]
fn is_wanted(guard: &Guard) -> bool {
    vm::assist::is_wanted() || heap::is_drain_requested(guard) || scavenger::has_steps_left(guard)
}

/// An urgent goroutine, or one on a reserved core, does not wait for other goroutines' needs.
fn must_assist(guard: &Guard) -> bool {
    let is_normal = G::current(guard).attrs.priority() == Priority::Normal;
    is_normal && !pin::is_reserved(ThisM::get(guard)) || vm::assist::is_debtor(guard)
}
