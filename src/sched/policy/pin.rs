//! Pinning goroutines to cores (Go's `LockOSThread`), and reserving cores for pinned goroutines.

#![forbid(unsafe_code)]

use core::marker::PhantomData;

use super::blocking;
use super::preempt::StopReason;
use crate::cpu::atomic::Ordering::Relaxed;
use crate::cpu::{Guard, fatal};
use crate::machine::interrupt::send_ipi;
use crate::sched::idle::{self, reserved_cores};
use crate::sched::m::M;
use crate::sched::p::OwnedP;
use crate::sched::pending::Pending;
use crate::sched::task::g::G;
use crate::upcall;

/// Keeps the goroutine that made it on one core. See [`lock_os_thread`].
#[derive(Debug)]
#[must_use = "the goroutine is free to move again as soon as this is dropped"]
pub struct ThreadLock(PhantomData<*const ()>);

/// Pins the calling goroutine to the core that it is on, until the guard is dropped or the
/// goroutine ends. Calls nest. Other goroutines still run on that core.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use gobare::runtime::{core_id, lock_os_thread};
///
/// # #[gobare::main]
/// # fn main() {
/// let _pinned = lock_os_thread();
/// let core = core_id();
/// gobare::yield_now();
/// assert_eq!(core_id(), core);
/// # }
/// ```
pub fn lock_os_thread() -> ThreadLock {
    let guard = Guard::enter();
    if guard.in_interrupt() {
        fatal!("lock_os_thread in an interrupt handler");
    }
    let locks = &G::current_extras(&guard).thread_locks;
    locks.store(locks.load(Relaxed) + 1, Relaxed);
    G::current(&guard).attrs.set_core(Some(guard.core_index()));
    ThreadLock(PhantomData)
}

impl Drop for ThreadLock {
    fn drop(&mut self) {
        let mut guard = Guard::enter();
        let (g, extras) = (G::current(&guard), G::current_extras(&guard));
        let locks = extras.thread_locks.load(Relaxed) - 1;
        extras.thread_locks.store(locks, Relaxed);
        if locks == 0 {
            g.attrs.set_core(extras.core);
        }
        // Only its pin let it run on a reserved core, where no tick would move it.
        let needs_p = g.attrs.core().is_none() && OwnedP::current(&guard).is_none();
        if needs_p && !g.is_blocking() && !guard.is_nested() {
            blocking::wait_for_p(&mut guard, StopReason::Yield);
        }
    }
}

/// Has `core` run only the goroutines that are pinned to it, and do so without a P. Returns false,
/// and does nothing, if that would leave no core for the rest.
pub fn reserve_core(guard: &Guard, core: usize) -> bool {
    let m = M::of(core);
    let reserved = idle::try_reserve(guard, core);
    if reserved {
        m.request(Pending::RELEASE_P);
        send_ipi(core);
        idle::recheck_pinned(guard, m);
        idle::recheck_queues(guard);
        upcall::update_timer_migration(guard);
    }
    reserved
}

#[inline(always)]
pub fn is_reserved(m: &M) -> bool {
    reserved_cores().contains(m.index())
}

/// Interrupts `core` unless it is reserved, and returns whether it did.
pub fn interrupt_unless_reserved(core: usize) -> bool {
    let allowed = !is_reserved(M::of(core));
    if allowed {
        send_ipi(core);
    }
    allowed
}
