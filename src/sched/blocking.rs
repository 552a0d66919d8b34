//! Calls that hold a core for long, like Go's system calls: the core gives up its P meanwhile.

use core::sync::atomic::Ordering::Relaxed;

use super::g::GPtr;
use super::m::{BLOCKING, M, RESERVED};
use super::observe::{self, Stop};
use super::p::Held;
use super::ready::{Place, enqueue};
use super::{alarm, park};
use crate::cpu::{Guard, Guarded};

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
    let g = GPtr::current(&guard);
    // A handler or a critical section could not wait for a P afterwards.
    if guard.is_nested() || g.is_blocking() {
        return false;
    }
    g.blocking.store(true, Relaxed);
    g.needs_setup.set(true);
    detach(guard.proof(), g);
    true
}

/// Gives up the P, since this core runs or is about to run `g` inside `blocking`.
#[inline(never)]
pub(super) fn detach(proof: Guarded, g: GPtr) {
    let guard = &proof.guard();
    observe::blocking_entered(guard, g);
    if let Some(held) = Held::current(guard) {
        BLOCKING.add(held.m);
        held.hand_off();
        alarm::brief_deputy(guard);
    }
}

/// Notes that this core is not, or no longer, inside `blocking`.
#[inline]
pub(super) fn core_returns(guard: &Guard) {
    let m = M::current(guard);
    if BLOCKING.has(m) {
        BLOCKING.remove(m);
        alarm::brief_deputy(guard);
    }
}

fn leave() {
    let mut guard = Guard::enter();
    let (m, g) = (M::current(&guard), GPtr::current(&guard));
    g.blocking.store(false, Relaxed);
    g.needs_setup.set(false);
    core_returns(&guard);
    let may_stay = Held::acquire(&guard).is_some() || RESERVED.has(m) && g.route.core().is_some();
    observe::blocking_left(&guard);
    if may_stay {
        if m.proc().is_some() {
            m.set_rank(g.route.priority());
        } else {
            observe::started(&guard, g);
        }
        return;
    }
    wait_for_proc(&mut guard, Stop::NoProc);
}

/// Queues the running goroutine, which may not go on without a P, and returns when it is picked.
#[inline(always)]
pub(super) fn wait_for_proc(guard: &mut Guard, stop: Stop) {
    let g = GPtr::current(guard);
    observe::stopped(guard, g, stop);
    enqueue(guard, g, Place::Global);
    park::park(guard);
}
