//! Calls that hold a core for long: Go's `entersyscallblock` and `exitsyscall`. The core gives up its
//! P meanwhile.

use super::preempt::{StopReason, before_queueing_self};
use super::{core_priority, pin};
use crate::cpu::{AtomicCpuSet, CpuSet, Guard, GuardToken};
use crate::sched::m::ThisM;
use crate::sched::p::OwnedP;
use crate::sched::queue::{Place, enqueue};
use crate::sched::task::g::G;
use crate::sched::task::park::park;
use crate::sched::task::state::Runnable;
use crate::sched::{idle, trace};
use crate::upcall;

static BLOCKING: AtomicCpuSet = AtomicCpuSet::new();

/// The cores that have given up a P to run a goroutine inside [`blocking`].
#[inline(always)]
pub fn blocking_cores() -> CpuSet {
    BLOCKING.get()
}

/// Runs `f`, which holds its core for long, without holding up other goroutines: a slow firmware
/// call, say, or a device that must be polled with interrupts masked.
///
/// This core's P goes to an idle core, or else the other cores take over its goroutines; they serve
/// its timers too. If no other core can, `f` is still preempted unless it masks interrupts. `f` may
/// do anything that a goroutine may, including block.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use gobare::runtime::{blocking, without_interrupts};
///
/// # fn read_slow_sensor() -> u32 { 21 }
/// # #[gobare::main]
/// # fn main() {
/// let celsius = blocking(|| without_interrupts(read_slow_sensor));
/// # assert_eq!(celsius, 21);
/// # }
/// ```
pub fn blocking<T>(f: impl FnOnce() -> T) -> T {
    let entered = enter();
    let result = f();
    if entered {
        leave();
    }
    result
}

fn enter() -> bool {
    let guard = Guard::enter();
    let g = G::current(&guard);
    // A handler or a critical section could not wait for a P afterwards.
    if guard.is_nested() || g.is_blocking() {
        return false;
    }
    G::set_current_blocking(&guard, true);
    // SAFETY: the guard is the outermost and new, so no `OwnedP` exists.
    unsafe { handoff_p_for(guard.token(), g) };
    true
}

/// Gives up the P, since this core runs or is about to run `g` inside `blocking`.
///
/// # Safety
/// No [`OwnedP`] from before the call is used after it.
#[inline(never)]
pub unsafe fn handoff_p_for(token: GuardToken, g: &G) {
    let guard = &token.guard();
    trace::blocking_enter(guard, g);
    if let Some(p) = OwnedP::current(guard) {
        BLOCKING.insert(p.m().index());
        // SAFETY: the caller's promise.
        unsafe { idle::handoff_p(p) };
        upcall::update_timer_migration(guard);
    }
}

/// Takes this core out of the [`blocking_cores`], if it is one.
#[inline]
pub fn clear_core_blocking(guard: &Guard) {
    let core = ThisM::get(guard).index();
    if BLOCKING.contains(core) {
        BLOCKING.remove(core);
        upcall::update_timer_migration(guard);
    }
}

fn leave() {
    let mut guard = Guard::enter();
    let (m, g) = (ThisM::get(&guard), G::current(&guard));
    G::set_current_blocking(&guard, false);
    clear_core_blocking(&guard);
    let has_p = idle::acquire_p(&guard).is_some();
    trace::blocking_exit(&guard);
    if has_p {
        core_priority::publish(m, g.attrs.priority());
    } else if pin::is_reserved(m) && g.attrs.core().is_some() {
        trace::go_start(&guard, g);
    } else {
        wait_for_p(&mut guard, StopReason::NoP);
    }
}

/// Queues the running goroutine, which may not go on without a P, and returns when it is picked.
///
/// # Panics
/// If the guard is nested.
#[inline(always)]
pub(super) fn wait_for_p(guard: &mut Guard, reason: StopReason) {
    assert!(!guard.is_nested());
    trace::go_stop(guard, reason);
    before_queueing_self();
    // SAFETY: it parks at once, under its outermost guard.
    unsafe {
        enqueue(guard, Runnable::from_current(guard), Place::Global);
        park(guard);
    }
}
